import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from tokenizers import Tokenizer

import tokenmill
from tests.support import token_files, views
from tests.support.views import removed
from tokenmill import DataError, TokenmillError, UsageError


@pytest.fixture(scope="module")
def rows(built):
    return views.rows(built)


@pytest.fixture
def select(built, tmp_path):
    def run(name="view", path=built, **flags):
        return tokenmill.select(path, tmp_path / name, **{"overwrite": True} | flags)

    return run


@pytest.mark.parametrize(
    ("where", "stays"),
    [
        ("score >= 3", lambda row: (row["score"] or 0) >= 3),
        ("SCORE IS NULL -- unscored", lambda row: row["score"] is None),
        ("tokens > 40 AND source = 'web'", lambda r: r["tokens"] > 40 and r["source"] == "web"),
        ("document % 2 = 0", lambda row: row["document"] % 2 == 0),
        ("meta.url LIKE 'https://a.%'", lambda row: "//a." in row["meta.url"]),
        ("\"meta.url\".contains('b.ex')", lambda row: "b.ex" in row["meta.url"]),
        ("about.year < 2005", lambda row: row["about"]["year"] < 2005),
        ("about.url = meta.url AND input_row < 9", lambda row: row["input_row"] < 9),
        ("lang.upper() IN ('DE', 'FR')", lambda row: row["lang"] != "en"),
        ("score = max(score) OVER ()", lambda row: row["score"] == 4.9),
    ],
)
def test_where_keeps_the_documents_that_python_would(select, rows, built, where, stays):
    view, wanted = select(where=where, keep_validation=True), list(filter(stays, rows))
    assert 0 < len(wanted) < len(rows)
    found = views.rows(view)
    assert [row | {"document": 0} for row in found] == [row | {"document": 0} for row in wanted]
    gone = [(row["source"], row["document"], "where") for row in rows if not stays(row)]
    assert [(row["source"], row["document"], row["reason"]) for row in removed(view)] == gone
    assert views.ids(view, "validation") == views.ids(built, "validation")
    assert sum(view.tokens.values()) == sum(row["tokens"] for row in wanted)
    assert sum(view.removed_documents.values()) == len(gone)


def test_a_struct_s_field_is_written_with_a_dot(tok, tmp_path):
    table = pa.table({"text": ["a", "b"], "meta": [{"url": "x"}, {"url": "y"}]})
    pq.write_table(table, tmp_path / "a.parquet")
    data = tokenmill.build(tmp_path / "a.parquet", tmp_path / "data", tok, keep="meta", val_ratio=0)
    view = tokenmill.select(data, tmp_path / "view", where="meta.url = 'y'")
    assert [row["meta"] for row in views.rows(view)] == [{"url": "y"}]


def test_groups_become_sources_to_weigh(select, rows):
    view = select(group_by="lang", where="lang != 'fr'")
    assert [(row["source"], row["id"]) for row in views.rows(view)] == [
        (lang, row["id"]) for lang in ("de", "en") for row in rows if row["lang"] == lang
    ]
    stream = tokenmill.TokenStream(view, 16, 8, weights={"de": 3, "en": 1})
    assert (stream.sources, stream[0]["source"].sum()) == (["de", "en"], 2)
    again = select("again", view, group_by="CASE WHEN score > 2 THEN 'high' ELSE 'low' END")
    assert sorted(row["id"] for row in views.rows(again)) == sorted(
        r["id"] for r in views.rows(view)
    )


def test_a_view_of_a_view_points_at_the_base_and_lists_all_that_went(select, rows, tmp_path):
    first = select("first", where="lang = 'en'", keep_validation=True)
    second = select("second", first, where="score > 2", keep_validation=True)
    (tmp_path / "first").rename(tmp_path / "elsewhere")
    wanted = [row for row in rows if row["lang"] == "en" and (row["score"] or 0) > 2]
    assert views.ids(second) == [row["ids"] for row in wanted]
    gone = sorted((row["source"], row["document"]) for row in removed(second))
    assert gone == [(row["source"], row["document"]) for row in rows if row not in wanted]
    about = tokenmill.inspect(second)["view"]
    assert len(about["commands"]) == 2 and about["removed"]["where"]["documents"] == len(gone)


def test_a_smaller_sample_is_part_of_a_larger(select, rows, caplog):
    def sample(tokens, **flags):
        view = select(tokens=tokens, **flags)
        assert 0 <= sum(view.tokens.values()) - tokens < max(row["tokens"] for row in rows)
        return {row["id"] for row in views.rows(view)}

    assert sample(2000) < sample(5000) < sample(12_000) != sample(12_000, seed=1)
    assert {name.split("-")[0] for name in sample(3000, where="source = 'code'")} == {"code"}
    assert select(tokens="1B").removed_tokens == {"code": 0, "web": 0}
    assert "There are only" in caplog.text


def test_skip_drops_the_documents_that_overlap_found(select, built, rows, tmp_path):
    against = token_files.write_megatron(tmp_path / "b.bin", [rows[n]["ids"] for n in (3, 4, 300)])
    tokenmill.overlap(built, tmp_path / "ranges.jsonl", against=against, eos_id=0)
    view = select(skip=tmp_path / "ranges.jsonl")
    assert views.ids(view) == [row["ids"] for n, row in enumerate(rows) if n not in (3, 4, 300)]
    (tmp_path / "part.jsonl").write_text('{"token_start": 1, "token_end": 2}\n')
    assert views.ids(select(skip=tmp_path / "part.jsonl")) == [row["ids"] for row in rows[1:]]


@pytest.mark.parametrize("write", [token_files.write_megatron, token_files.write_raw])
def test_length_selects_from_anyone_s_token_files(select, tmp_path, write):
    docs = token_files.documents(300)
    write(path := tmp_path / "theirs.bin", docs)
    view = select(path=path, where="tokens >= 30", eos_id=token_files.EOS, dtype="uint16")
    assert views.ids(view) == [list(doc) for doc in docs if len(doc) >= 30]
    assert tokenmill.verify(view)["documents"] == view.documents["default"]


@pytest.mark.parametrize("name", ["a[1].parquet", "a.jsonl.gz", "a.csv", "excel.csv", "a.tsv"])
def test_join_brings_in_later_scores(select, rows, tmp_path, name, caplog):
    scores = [{"id": row["id"], "quality": n % 7} for n, row in enumerate(rows[5:])][::-1]
    lines = ["ID,quality", *(f"{row['id']},{row['quality']}" for row in scores)]
    path = tmp_path / name
    if name.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(scores), path)
    elif name.endswith("gz"):
        path.write_bytes(gzip.compress("\n".join(map(json.dumps, scores)).encode()))
    else:
        delimiter = {"a.csv": ",", "excel.csv": ";", "a.tsv": "\t"}[name]
        text = "\r\n".join(lines).replace(",", delimiter)
        path.write_bytes(text.encode("utf-16" if name == "a.tsv" else "utf-8-sig"))
    view = select(join=path, on="id", where="quality > 4", keep_validation=True)
    assert views.ids(view) == [row["ids"] for n, row in enumerate(rows[5:]) if n % 7 > 4]
    assert "5 documents have no row" in caplog.text


def test_a_line_of_spaces_is_no_row_but_may_be_in_a_value(select, rows, tmp_path):
    first, second = rows[0]["id"], rows[1]["id"]
    (path := tmp_path / "a.csv").write_text(f'id,note\n  \n{first},"a\n \nb"\n \n{second},a\n')
    where = "note = concat_ws(chr(10), 'a', ' ', 'b')"
    view = select(join=path, on="id", where=where, keep_validation=True)
    assert views.ids(view) == [rows[0]["ids"]]


@pytest.mark.parametrize("score", ["score", "meta.inner.score", "later"])
def test_a_score_that_is_nan_passes_no_threshold(tok, tmp_path, score):
    scores = [1.0, float("nan"), 3.0, None, float("inf")]
    meta = [{"n": 1, "inner": {"score": value}} for value in scores]
    table = pa.table({"text": list("abcde"), "score": pa.array(scores, pa.float32()), "meta": meta})
    pq.write_table(table, file := tmp_path / "a.parquet")
    data = tokenmill.build(file, tmp_path / "data", tok, keep=["score", "meta"], val_ratio=0)
    (later := tmp_path / "later.csv").write_text("document,later\n0,1\n1,NaN\n2,3.0\n3,\n4,inf\n")
    for out, (test, gone) in enumerate([("> 2", [0, 1, 3]), ("IS NULL", [0, 2, 4])]):
        flags = {"where": f"{score} {test}", "join": later, "on": "document"}
        view = tokenmill.select(data, tmp_path / str(out), **flags)
        assert [row["document"] for row in removed(view)] == gone


def test_a_join_by_number_names_the_source_too(select, rows, tmp_path):
    (path := tmp_path / "a.csv").write_text("source,document,good\nweb,2,true\ncode,2,false\n")
    view = select(join=path, on=["source", "document"], where="good", keep_validation=True)
    assert views.ids(view) == [r["ids"] for r in rows if (r["source"], r["document"]) == ("web", 2)]
    with pytest.raises(UsageError, match="--on source as well"):
        select(join=path, on="document", where="good")
    with pytest.raises(UsageError, match="--on split as well"):
        select(join=path, on=["source", "document"], where="good")
    path.write_text("split,source,document,good\ntrain,web,2,true\nvalidation,web,1,true\n")
    view = select(join=path, on=["split", "source", "document"], where="good")
    assert len(views.ids(view)) == len(views.ids(view, "validation")) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,q\nweb-1,1\nweb-1,2\n", "several rows for 'web-1'"),
        ("key,q\nweb-1,1\n", "no column 'id' to join on"),
        ("", "a.csv has no rows"),
        ("id,q\n", "a.csv has no rows"),
        ("id,q\nother,1\n", "No document has a row"),
        ("id,q,score\nweb-1,1,1\n", "Both the data and the file"),
    ],
)
def test_a_join_that_is_unclear_is_refused(select, tmp_path, text, words):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(TokenmillError, match=words):
        select(join=path, on="id", where="q > score")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"where": "scor > 3"}, "scor.* The columns are: source, document, tokens, id, score"),
        ({"where": "about.ur = 'x'"}, "no field 'ur'.* 'url', 'year'"),
        ({"where": "score >"}, "not valid SQL"),
        ({"where": "score"}, "gives DOUBLE, not true or false"),
        ({"where": "true; SELECT 1"}, "one SQL expression"),
        ({"where": "true FROM 'a.csv'"}, "one SQL expression"),
        ({"where": "true LIMIT 1"}, "one SQL expression"),
        ({"where": "id IN (SELECT * FROM read_text('a.txt'))"}, "reads no file"),
        ({"where": "lang::INT > 1"}, "failed on a document"),
        ({"where": "score > 99"}, "None of the .* documents would stay"),
        ({"group_by": "CASE WHEN score > 1 THEN 'a' END"}, "document \\d+ of \\w+ is null"),
        ({"group_by": "meta.url"}, "It names a folder"),
        ({"group_by": "if(document = 0, 'a', 'A')"}, "would share a folder"),
        ({"where": "unnest([lang, 'x']) = 'x'"}, "several rows.*list_contains"),
        ({"where": "random() < 0.5"}, "random.*--seed"),
        ({"where": "DATE '2020-01-01' < current_date"}, "current_date.*clock"),
        ({"where": "age(TIMESTAMP '2020-01-01') > INTERVAL 1 DAY"}, "clock"),
        ({"where": "words > 50"}, "tokenmill annotate --signals"),
        ({"where": "true", "tokenizer": "gpt2"}, "no expression names"),
        ({"order_by": "1"}, "constant"),
        ({"order_by": "score LIMIT 3"}, "one SQL expression"),
        ({"repeat": "score"}, "--repeat is null for document"),
        ({"repeat": -1}, "from 0 to 10,000"),
        ({"repeat": "1 + document % 2", "concat_by": "lang"}, "all the parts one number"),
        ({"repeat": 2, "tokens": 100}, "Run `select` twice"),
        ({}, "Say what to select"),
        ({"where": "true", "seed": 1}, "--seed chooses"),
        ({"where": "true", "on": "id"}, "Pass both"),
    ],
)
def test_a_selection_that_cannot_be_made_says_why_and_writes_nothing(
    select, tmp_path, flags, words
):
    with pytest.raises(TokenmillError, match=words):
        select(**flags)
    assert not (tmp_path / "view").exists()


def test_a_damaged_column_file_is_named(base, tmp_path):
    path = max(base.glob("train/web/*/*.parquet"))
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with pytest.raises(DataError, match=f"{path.name} fails its checksum"):
        tokenmill.select(base, tmp_path / "view", where="score > 1")


def test_the_command_prints_what_stays_and_what_goes_by_source(cli, built, rows, tmp_path):
    said = cli("select", built, "--out", tmp_path / "view", "--where", "lang = 'en'").stdout
    web = [row for row in rows if row["source"] == "web"]
    kept, gone = ([r["tokens"] for r in web if (r["lang"] == "en") == k] for k in (True, False))
    counts = [f"{count:,}" for each in (kept, gone) for count in (len(each), sum(each))]
    assert ["web", *counts] in [line.split() for line in said.splitlines()]
    assert "tokenmill select --where" in cli("inspect", tmp_path / "view").stdout


def without_numbers(rows):
    return [row | {"document": 0} for row in rows]


def test_a_filter_and_groups_apply_to_validation_too(select, built):
    view = select(where=["score >= 2", "lang != 'fr'"], group_by="lang")
    held = views.rows(built, "validation")
    stay = [row for row in held if (row["score"] or 0) >= 2 and row["lang"] != "fr"]
    wanted = sorted((row | {"source": row["lang"]} for row in stay), key=lambda r: r["source"])
    assert without_numbers(views.rows(view, "validation")) == without_numbers(wanted)
    assert sum(row["split"] == "validation" for row in removed(view)) == len(held) - len(stay)
    for later in (select("sample", view, tokens=500), tokenmill.dedup(view, view.path + "-unique")):
        assert views.ids(later, "validation") == [row["ids"] for row in wanted]
    assert tokenmill.verify(view)


def test_a_split_that_was_emptied_does_not_come_back(select, caplog):
    again = select("again", select(where="split = 'train'"), where="score > 1")
    assert list(tokenmill.inspect(again)["splits"]) == ["train"]
    assert "--keep-validation" in caplog.text


def test_ranges_are_skipped_in_the_split_that_they_were_found_in(select, built, rows, tmp_path):
    held = views.ids(built, "validation")
    against = token_files.write_megatron(tmp_path / "b.bin", held[:2])
    tokenmill.overlap(built, tmp_path / "r.jsonl", against=against, eos_id=0, split="validation")
    view = select(skip=tmp_path / "r.jsonl")
    assert (len(views.ids(view)), views.ids(view, "validation")) == (len(rows), held[2:])


def test_groups_share_their_source_s_weight(select):
    view = select(group_by="source || '-' || lang", where="score > 1")
    weights = tokenmill.inspect(view)["weights"]
    for source, weight in {"web": 3, "code": 1}.items():
        own = {name: size for name, size in view.tokens.items() if name.startswith(source)}
        wanted = {name: weight * size / sum(own.values()) for name, size in own.items()}
        assert {name: weights[name] for name in own} == pytest.approx(wanted)


def test_only_a_rerun_or_overwrite_replaces_a_view(built, base, rows, tmp_path):
    def run(path=built, **flags):
        flags = {"where": "good", "join": scores, "on": "id", "keep_validation": True} | flags
        return views.ids(tokenmill.select(path, tmp_path / "view", **flags))

    (scores := tmp_path / "a.csv").write_text(f"id,good\n{rows[0]['id']},true\n")
    assert run() == run() == [rows[0]["ids"]]
    hashes = json.loads((tmp_path / "view" / "manifest.json").read_text())["view"]["chosen_by"]
    assert hashes == [["a.csv", xxhash.xxh3_64_hexdigest(scores.read_bytes())]]
    scores.write_text(f"id,good\n{rows[1]['id']},true\n")
    for other in ({}, {"where": "good OR good"}, {"path": base}):
        with pytest.raises(UsageError, match=r"different view.*--overwrite"):
            run(**other)
    assert views.ids(tmp_path / "view") == [rows[0]["ids"]]
    assert run(overwrite=True) == [rows[1]["ids"]]


def test_text_is_decoded_for_an_expression_that_names_it(select, rows, built):
    tokenizer = Tokenizer.from_file(str(built / "tokenizer.json"))
    texts = [tokenizer.decode(row["ids"][:-1]) for row in rows]
    word = texts[0].split()[1]
    view = select(where=f"length(text) % 2 = 0 AND text NOT ILIKE '%{word.upper()}%'")
    stay = [len(text) % 2 == 0 and word.lower() not in text.lower() for text in texts]
    assert views.ids(view) == [row["ids"] for row, stays in zip(rows, stay, strict=True) if stays]


def test_an_empty_part_among_joined_files_adds_no_rows(select, built, tmp_path):
    first = views.rows(built)[0]
    (folder := tmp_path / "scores").mkdir()
    (folder / "a.csv").write_text("")
    (folder / "b.csv").write_text(f"id,q\n{first['id']},1\n")
    view = select(join=folder, on="id", where="q = 1", keep_validation=True)
    assert views.ids(view) == [first["ids"]]
