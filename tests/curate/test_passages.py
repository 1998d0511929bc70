"""`dedup --passages`, held to a plain search of every window and to a suffix array."""

import json
import random
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

import tokenmill
from tests.support import builds, chats, views
from tests.support.streams import plain
from tokenmill import TokenStream, UsageError
from tokenmill.curate import key_ranges
from tokenmill.curate.passages import claims, job, kernels
from tokenmill.stream.packing.packers import PACKINGS
from tokenmill.tokens import cutting as units

WINDOW = 20


def sentences(count, seed):
    rng = random.Random(seed)
    words = list(filter(str.isalpha, " ".join(builds.texts(30, seed=0)).split()))
    return [
        f"S{seed}x{n} {' '.join(rng.choices(words, k=rng.randint(6, 14)))}." for n in range(count)
    ]


def build(folder, tok, held_out=(), **sources):
    files = {}
    for name, texts in sources.items():
        files[name] = Path(folder, name)
        files[name].mkdir()
        builds.write_jsonl(files[name] / "train.jsonl", texts)
        if held_out:
            builds.write_jsonl(files[name] / "test.jsonl", held_out)
    return tokenmill.build(None, f"{folder}/data", tok, source=files, val_ratio=0)


def texts_of(data, tok):
    tokenizer = Tokenizer.from_file(str(Path(tok) / "tokenizer.json"))
    return [tokenizer.decode(ids) for ids in views.ids(data)]


def passages(data, out, **flags):
    return tokenmill.dedup(data, out, passages=True, **{"min_tokens": WINDOW} | flags)


def covered_by_search(documents, window):
    """The offsets of all tokens in a window that an earlier place has too."""
    seen, covered, origin = set(), set(), 0
    for ids in documents:
        for at in range(len(ids) - window):  # the EOS is in no window
            if (run := tuple(ids[at : at + window])) in seen:
                covered.update(range(origin + at, origin + at + window))
            seen.add(run)
        origin += len(ids)
    return covered


def covered_by_suffix_array(documents, window):
    divsufsort = pytest.importorskip("pydivsufsort")
    ids = np.concatenate([[*ids[:-1], 1_000_000 + n] for n, ids in enumerate(documents)])
    suffixes = divsufsort.divsufsort(ids := ids.astype(np.uint32))
    groups = np.cumsum(np.append(True, divsufsort.kasai(ids, suffixes)[:-1] < window))
    firsts = np.full(groups[-1] + 1, len(ids))
    np.minimum.at(firsts, groups, suffixes)
    later = suffixes[suffixes > firsts[groups]]
    return set(np.unique(later[:, None] + np.arange(window)).tolist())


def check_against(reference, data, out, window):
    """Every repeat is found, every cut lies in one, and the view is what is left."""
    found = set()

    def noting(*arguments, real=claims._true_repeats):
        starts, stops, _ = result = real(*arguments)
        found.update(at for low, high in zip(starts, stops, strict=True) for at in range(low, high))
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(claims, "_true_repeats", noting)
        view = passages(data, out, min_tokens=window)
    documents = views.ids(data)
    covered = reference(documents, window)
    assert found == covered
    edges, flat = np.cumsum([0, *map(len, documents)]), np.concatenate(documents)
    stays = np.ones(len(flat), bool)
    for row in views.removed(view):
        start = edges[row["document"]]
        if row["reason"] != "passage":
            stays[start : edges[row["document"] + 1]] = False
            continue
        cut = range(start + row["offset"], start + row["stop"])
        twin = edges[row["twin_document"]] + row["twin_offset"]
        assert covered.issuperset(cut) and twin < cut.start and flat[twin] == flat[cut.start]
        stays[cut] = False
    assert np.concatenate(views.ids(view)).tolist() == flat[stays].tolist()
    return view


@settings(max_examples=12)
@given(st.data())
def test_every_repeat_is_found_and_nothing_else_is_cut(tok, data):
    pool = [*sentences(6, 1), "ab " * 40, "\n" * 30, "x"]
    pieces = st.tuples(st.sampled_from(pool), st.sampled_from([" ", "\n", "\r\n"]))
    documents = data.draw(
        st.lists(st.lists(pieces, min_size=1, max_size=9), min_size=1, max_size=9)
    )
    texts = ["".join(a + b for a, b in parts) + "!" for parts in documents]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "BLOCK_TOKENS", data.draw(st.sampled_from([37, 500, 1 << 19])))
        patch.setattr(units, "UNIT_TOKENS", data.draw(st.sampled_from([200, 1 << 22])))
        patch.setattr(key_ranges, "RANGE_ENTRIES", 64)
        patch.setattr(job, "_MANY", data.draw(st.sampled_from([1, 4, 48])))
        window = data.draw(st.sampled_from([8, 21, 50]))
        built = build(folder, tok, a=texts)
        view = check_against(covered_by_search, built, f"{folder}/view", window)
        left = " ".join(texts_of(view, tok))
    assert all(sentence in left for sentence in pool[:6] if any(sentence in t for t in texts))


def test_real_text_agrees_with_a_suffix_array(tmp_path, tok):
    files = sorted((Path(json.__file__).parents[1] / "encodings").glob("cp8*.py"))[:4]
    files += sorted((Path(json.__file__).parents[1] / "email" / "mime").glob("*.py"))
    built = build(tmp_path, tok, a=[path.read_text("utf-8") for path in files])
    view = check_against(covered_by_suffix_array, built, tmp_path / "view", 50)
    assert view.removed_tokens["a"] > 10_000
    lines = [{ln for text in texts_of(each, tok) for ln in text.split()} for each in (built, view)]
    assert lines[0] == lines[1]


@pytest.mark.parametrize("between", [" ", "\n", "\r\n"])
def test_whole_sentences_and_lines_go_and_the_rest_reads_as_text(tmp_path, tok, between):
    own, shared = sentences(6, 2), sentences(3, 3)
    texts = [
        between.join([own[n], "Shared " + shared[0], *shared[1:], own[n + 3]]) for n in range(3)
    ]
    texts[2] = texts[2].replace("Shared", "Other")
    view = passages(build(tmp_path, tok, a=texts), tmp_path / "view")
    second, third = [own[1], own[4]], [own[2], "Other " + shared[0], own[5]]
    assert texts_of(view, tok) == [texts[0], between.join(second), between.join(third)]
    assert re.search(r"Passages cut: 2,", view.summary) and view.report["passages"][0]["times"] == 1


@pytest.mark.parametrize("block", [37, 1 << 19])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_heading_does_not_run_into_the_rest_of_a_cut_line(tmp_path, tok, monkeypatch, end, block):
    monkeypatch.setattr(job, "BLOCK_TOKENS", block)
    own, shared = sentences(2, 2), " ".join(sentences(3, 3))
    texts = [f"Chapter {n}{end}{shared} {own[n]}" for n in range(2)]
    view = passages(build(tmp_path, tok, a=texts), tmp_path / "view")
    assert texts_of(view, tok)[1] == f"Chapter 1{end} {own[1]}"


def test_no_character_is_split(tmp_path, tok):
    shared = "水車が川の流れで回り続けている。" * 2
    texts = [f"{first}の話です。{shared}{last}" for first, last in ["一丁", "丂七"]]
    texts = [text + "".join(sentences(1, n)) for n, text in enumerate(texts)]
    view = passages(build(tmp_path, tok, a=texts), tmp_path / "view")
    assert texts_of(view, tok)[1] == "丂の話です。七" + sentences(1, 1)[0]


def test_a_document_with_next_to_nothing_left_goes_unless_it_holds_a_first_copy(tmp_path, tok):
    page, (long, other) = "\n".join(sentences(3, 4)), sentences(2, 5)
    texts = [page, page, f"{page}\nQ\n \n\n\n\n\n", f"{page}\nZ\n", f"{long}\n{page}\nZ\n{other}"]
    view = passages(build(tmp_path, tok, a=texts), tmp_path / "view")
    assert [text.split() for text in texts_of(view, tok)] == [
        text.split() for text in (page, "Z", f"{long} {other}")
    ]
    gone = [row for row in views.removed(view) if row["reason"] == "repeated passages"]
    assert [(row["document"], row["twin_document"]) for row in gone] == [(1, 0), (2, 0)]
    assert page.split()[0] in view.summary and view.report["passages"][0]["times"] > 1


def test_held_out_and_preferred_copies_come_first_and_spared_ones_stay(tmp_path, tok):
    own, (held, shared) = sentences(3, 6), ("\n".join(sentences(2, n)) for n in (7, 8))
    texts = {name: [f"{held}\n{text}\n{shared}"] for name, text in zip("abc", own, strict=True)}
    data = build(tmp_path, tok, held_out=[held], **texts)
    view = passages(data, tmp_path / "view", prefer="b", spare="c")
    wanted = [own[0], f"{own[1]}\n{shared}", texts["c"][0]]
    assert [text.strip() for text in texts_of(view, tok)] == wanted


def test_new_data_is_cut_against_old_which_is_hashed_once(tmp_path, tok, monkeypatch):
    shared, own = "\n".join(sentences(2, 9)), sentences(2, 10)
    (tmp_path / "old").mkdir(), (tmp_path / "new").mkdir()
    old = build(tmp_path / "old", tok, a=[f"{own[0]}\n{shared}"])
    new = build(tmp_path / "new", tok, a=[f"{shared}\n{own[1]}"])
    view = passages(new, tmp_path / "view", against=old)
    assert [text.strip() for text in texts_of(view, tok)] == [own[1]]
    (row,) = views.removed(view)
    assert (row["twin_path"], row["twin_document"]) == (old.path, 0)
    hashed, blocks = [], job.PassageJob.block
    monkeypatch.setattr(
        job.PassageJob, "block", lambda s, u, *a: hashed.append(u) or blocks(s, u, *a)
    )
    assert views.ids(passages(new, tmp_path / "again", against=old)) == views.ids(view)
    assert {unit.source for unit in hashed} == {1}


def test_nothing_is_cut_on_a_hash_alone(tmp_path, tok, monkeypatch):
    def alike(*arguments):
        keys, offsets, checks, claims = kernels.list_spans(*arguments)
        return keys & np.uint64(0xFFF), offsets, checks * np.uint64(0), claims

    monkeypatch.setattr("tokenmill.curate.passages.spans.list_spans", alike)
    data = build(tmp_path, tok, a=["\n".join(sentences(5, n)) for n in range(20, 30)])
    assert not views.removed(passages(data, tmp_path / "view", min_tokens=50))


def test_masked_documents_are_never_cut(tmp_path):
    data = chats.build_mix(tmp_path)[0]
    twice = tokenmill.select(data, tmp_path / "twice", repeat=2, group_by="'all'")
    view = passages(twice, tmp_path / "view", min_tokens=8)
    masked = [[d for d in chats.masked_documents(v) if not all(d[1])] for v in (twice, view)]
    assert masked[0] == masked[1] and masked[0] and view.removed_documents["all"]


@pytest.fixture(scope="module")
def cut_view(tmp_path_factory, tok):
    folder, rng, shared = tmp_path_factory.mktemp("cut"), random.Random(0), sentences(12, 11)
    own = iter(sentences(600, 12))
    lines = [[rng.choice([next(own), rng.choice(shared)]) for _ in range(6)] for _ in range(60)]
    texts = list(map("\n".join, lines))
    data = build(folder, tok, a=texts[:40], b=texts[40:])
    return passages(data, folder / "view")


@pytest.mark.parametrize("boundaries", [False, True])
@pytest.mark.parametrize("packing", [name for name in PACKINGS if name != "rows"])
def test_a_cut_view_gives_the_batches_of_its_copy(cut_view, tmp_path, packing, boundaries):
    view = cut_view
    if boundaries:
        view = tokenmill.select(view, tmp_path / "more", concat_by="document // 3", repeat=1.5)
    copy = tokenmill.build(view, tmp_path / "copy")
    options = {"context_size": 64, "batch_size": 4, "packing": packing, "boundaries": boundaries}
    ours, theirs = TokenStream(view, **options), TokenStream(copy, **options)
    assert [plain(ours[n]) for n in range(20)] == [plain(theirs[n]) for n in range(20)]
    assert tokenmill.verify(view)


def test_workers_and_parts_give_the_same_view(cut_view, tmp_path, monkeypatch):
    data = Path(cut_view).parent / "data"
    monkeypatch.setattr(units, "UNIT_TOKENS", 2000)
    for part in ["0/2", "1/2"] * 3:
        assert "part" in passages(data, tmp_path / "view", part=part).summary
    monkeypatch.setattr(claims, "_cut_unit", None)  # the parts left nothing to do
    view = passages(data, tmp_path / "view", workers=1)
    assert views.ids(view) == views.ids(cut_view) and not (tmp_path / "view/.tokenmill").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"passages": True, "threshold": 0.9}, "--threshold"),
        ({"passages": True, "exact": True}, "--exact"),
        ({"passages": True, "min_tokens": 3}, "from 8 to"),
        ({"passages": True, "spare": "none"}, "no source 'none'"),
        ({"min_tokens": 20}, "--passages"),
        ({"spare": "web"}, "--passages"),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused(built, tmp_path, flags, words):
    with pytest.raises(UsageError, match=words):
        tokenmill.dedup(built, tmp_path / "view", **flags)
