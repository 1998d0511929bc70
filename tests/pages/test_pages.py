import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest

import tokenmill
from tests.support import builds
from tests.support.streams import saved_at, write_counting
from tokenmill import UsageError
from tokenmill.search.step import repetition


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", ["data.html", "step.html"])
def test_text_stays_text_and_nothing_is_fetched(site, markup, name):
    page = Page(site[0] / name)
    assert markup in page.text
    assert not {"script", "img", "iframe"} & {tag for tag, _ in page.tags}
    assert not [key for _, own in page.tags for key in own if key == "src" or key[:2] == "on"]
    links = {own["href"] for _, own in page.tags if "href" in own}
    assert links == {"data:,", "https://a.example/page?q=1&r=2"}


def test_a_step_has_a_strip_for_each_row_with_its_edges_and_mask(site):
    folder, stream = site
    batch, places = stream[20], stream.locate(20)
    tokens = {n: tokenmill.open_tokens(folder / "clean", source=n) for n in stream.sources}
    rows = re.findall(
        r'<details class="row c(\d)" id="row-(\d+)">(.*?)</summary>',
        (folder / "step.html").read_text(),
        re.S,
    )
    assert sorted(int(number) for _, number, _ in rows) == list(range(64))
    scores = []
    for colour, number, strip in rows:
        place, drawn = places[int(number)], np.zeros(512, bool)
        assert int(colour) == batch["source"][int(number)]
        for start, stop in re.findall(r"M(\d+) 0H(\d+)", strip):
            drawn[int(start) : int(stop)] = True
        assert (drawn == (batch["targets"][int(number)] == -100)).all()
        ids = [tokens[place.source][span.start : span.stop] for span in place.spans]
        edges = np.cumsum(list(map(len, ids)))[:-1].tolist()
        assert [*map(int, re.findall(r"M(\d+) 0v1", strip))] == edges
        scores.append(repetition(np.concatenate(ids)))
    assert scores == sorted(scores, reverse=True)


def test_the_chart_follows_the_schedule(site):
    boxes = re.findall(
        r"(\w+): ([\d.]+)% of steps (\d+) to (\d+)", Page(site[0] / "step.html").text
    )
    web = [(int(start), float(share)) for name, share, start, _ in boxes if name == "web"]
    assert all(share == (100 if start < 10 else 75) for start, share in web)
    assert web[0][0] == 0 and boxes[-1][3] == "40"


def test_a_view_s_page_says_what_went_and_why(site):
    text = Page(site[0] / "data.html").text
    assert "web, document 150: 100.0% like train, web, document 3" in text
    assert "The two have the same tokens." in text
    assert re.search(r"web, document 152: holds .*quiz", text)
    assert "Its twin: document 3," in text and "how may it be answered?" in text
    assert re.search(r"score double\s+0 to under 0\.05", text)


def test_bare_ids_have_pages_too_and_data_is_never_overwritten(cli, tmp_path):
    data = write_counting(tmp_path / "a.bin", 5000)
    assert "Wrote" in cli("inspect", data, "--html", tmp_path / "new" / "a.html").stdout
    assert "0 1 2 3" in Page(tmp_path / "new" / "a.html").text
    state = saved_at(tokenmill.TokenStream(data, 16, 4, shuffle=False), 1)
    assert "Wrote" in tokenmill.show(data, state=state, html=tmp_path / "b.html")
    assert "16 17 18" in Page(tmp_path / "b.html").text
    with pytest.raises(UsageError, match="is not a page"):
        tokenmill.inspect(data, html=data)
    assert data.stat().st_size == 10_000


def marked(path):
    return re.findall(r'<mark class="found">([^<]*)</mark>(?! is marked)', path.read_text(), re.S)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Sources `a` and `b`, each of 100 documents that name their own `n`."""
    folder = tmp_path_factory.mktemp("scored")
    for name in "ab":
        rows = [{"text": f"Text {n} of {name}.", "n": n, "score": n % 4} for n in range(100)]
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {name: folder / f"{name}.jsonl" for name in "ab"}
    given = {"source": files, "keep": ["n", "score"], "val_ratio": 0}
    return tokenmill.build(None, folder / "data", builds.train(folder / "tok"), **given)


def test_each_command_has_its_own_count_and_examples(scored, tmp_path):
    first = tokenmill.select(scored, tmp_path / "first", where="n >= 10 OR source = 'a'")
    view = tokenmill.select(first, tmp_path / "view", where="n < 97")
    found = tokenmill.inspect(view, html=tmp_path / "all.html")["view"]["removed_by"]
    assert [one["where"]["documents"] for one in found] == [10, 6]
    _, one, two = Page(tmp_path / "all.html").text.split("tokenmill select")
    assert "where 10 documents" in one and "where 6 documents" in two
    assert re.findall(r"Text (\d+) of b", one) == [str(n) for n in range(8)]
    assert re.findall(r"Text (\d+) of a", two.split("Sample")[0]) == ["97", "98", "99"]

    tokenmill.inspect(view, source="a", html=tmp_path / "a.html")
    text = Page(tmp_path / "a.html").text
    assert "Only the source a is shown" in text and "3 from the sources shown" in text
    assert "Text 98 of a" in text and " of b." not in text


def test_each_level_of_a_score_opens_to_its_own_documents(scored, tmp_path):
    tokenmill.inspect(scored, html=tmp_path / "page.html")
    chart = (tmp_path / "page.html").read_text().split("<bdi>score")[1].split("</section>")[0]
    levels = chart.split("<details>")[1:]
    assert len(levels) == 4
    for score, level in enumerate(levels):
        assert [int(n) % 4 for n in re.findall(r"Text (\d+)", level)] == [score] * 3
        assert ">50<" in level and (f"{25 * score}.0% of the documents" in level or not score)


def test_a_joined_document_shows_each_part_with_its_columns(scored, tmp_path):
    view = tokenmill.select(scored, tmp_path / "v", where="n < 3", concat_by="source")
    state = saved_at(tokenmill.TokenStream(view, 64, 2, packing="documents"), 1)
    tokenmill.inspect(view, html=tmp_path / "data.html")
    tokenmill.show(view, state=state, html=tmp_path / "step.html")
    for name in ("data.html", "step.html"):
        assert re.search(
            r"(?s)part 3 of 3.{,40}\nn2\nscore2.{,60}Text 2 ", Page(tmp_path / name).text
        )
    assert re.search(r'"n": 2.*\nText 2 ', tokenmill.show(view, state=state))


def test_a_late_difference_and_a_cut_passage_are_marked(scored, tmp_path):
    long = " ".join(builds.texts(40))
    footer = "This footer is repeated under two pages of this site, word for word and in full.\n"
    own = [f"{text}\n" for text in builds.texts(2, seed=5, longest=200)]
    texts = [f"{long} XXX end", f"{long} ЖЖЖ end", *(text * 3 + footer for text in own)]
    file = builds.write_jsonl(tmp_path / "a.jsonl", texts)
    data = tokenmill.build(file, tmp_path / "data", scored.path, val_ratio=0)
    tokenmill.inspect(tokenmill.dedup(data, tmp_path / "u", workers=1), html=tmp_path / "u.html")
    assert marked(tmp_path / "u.html")[-2:] == ["ЖЖЖ", "XXX"]

    texts = [
        f"The {word} page has a line that is all its own.\n{footer}" for word in ("1st", "2nd")
    ]
    texts = [f"{text[4:7] * 30}\n{text}" for text in texts] + [footer]
    data = tokenmill.build(builds.write_jsonl(file, texts), tmp_path / "d", data.path, val_ratio=0)
    cut = tokenmill.dedup(data, tmp_path / "c", passages=True, workers=1)
    tokenmill.inspect(cut, html=tmp_path / "c.html")
    assert [text.strip() for text in marked(tmp_path / "c.html")].count(footer.strip()) >= 2
    text = Page(tmp_path / "c.html").text
    assert "passage 1 cut" in text and "document 2: mostly repeated, in part from train" in text


def test_a_leak_is_marked_beside_its_item(site):
    question = "What is the one question that this benchmark asks, and how may it be answered"
    assert question in marked(site[0] / "data.html")[-1]
    assert re.search(rf"The item: \S*quiz.*\s+{question}", Page(site[0] / "data.html").text)


def test_one_row_is_not_presented_as_the_step(site, tmp_path):
    folder, stream = site
    given = {"state": saved_at(stream, 40), "step": 20, "html": tmp_path / "row.html"}
    said = tokenmill.show(folder / "clean", row=5, **given)
    whole, one = (Page(path).text for path in (folder / "step.html", tmp_path / "row.html"))
    assert whole.split("Rows, the most")[0] == one.split("Rows, the most")[0]
    assert all("--row 5 keeps 1 of this step's 64 rows" in text for text in (said, one))
    assert "Step 20: 64 rows" in said and one.count("Pass ") == 1


@pytest.mark.parametrize("packing", ["concat", "best-fit", "documents"])
def test_the_marked_targets_are_those_of_the_batch(site, packing):
    data = tokenmill.open_tokens(site[0] / "clean", source="chat")
    overlong = {} if packing == "concat" else {"overlong": "split"}
    stream = tokenmill.TokenStream(data, 24, 32, packing=packing, **overlong)
    rows = tokenmill.show(data, state=saved_at(stream, 1), ids=True, json=True)["rows"]
    for row, targets in zip(rows, stream[0]["targets"], strict=True):
        texts = [text for passage in row["passages"] for text in passage["targets"]]
        assert [*map(int, " ".join(texts).split())] == targets[targets != -100].tolist()
    assert packing != "concat" or any(data.mask[row["passages"][0]["start"]] for row in rows)


def test_another_tokenizer_is_refused(scored, site):
    for look in (tokenmill.inspect, lambda *a, **k: tokenmill.show(*a, document=0, **k)):
        with pytest.raises(UsageError, match="Leave out --tokenizer"):
            look(scored, tokenizer=site[0] / "tokenizer")


def test_looking_at_a_later_pass_warns_of_nothing(scored, caplog):
    state = saved_at(tokenmill.TokenStream(scored, 64, 4), 500)
    assert re.search(r"pass \d\d", tokenmill.show(scored, state=state)) and not caplog.records
