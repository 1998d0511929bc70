import csv
import gzip
import json
import pickle

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support import builds
from tests.support.builds import stored
from tests.support.kills import published
from tokenmill import DataError, TokenmillError, UsageError
from tokenmill.tokens.compose import concatenate, span

KEEP = ["id", "url=meta.url", "origin=source", "score"]


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr("tokenmill.formats.column_file.GROUP_ROWS", 7)


@pytest.fixture
def rows(docs):
    return [
        {
            "text": None if n % 31 == 5 else "" if n % 37 == 3 else text,
            "id": n,
            "meta": {"url": f"https://é.example/{n}"},
            "source": None if n % 7 == 1 else "crawl",
            "score": n / 4,
        }
        for n, text in enumerate(docs)
    ]


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=40)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    else:
        data = "".join(json.dumps(row) + "\r\n" for row in rows).encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def columns_of(out, split="train"):
    tokens = tokenmill.open_tokens(out, split)
    return [tokens.columns(i) for i in range(tokens.num_documents)]


def assert_kept(out, tok, rows, **place):
    """Each stored document has the columns of the row that its ids came from."""
    seen = []
    for split in ("train", "validation"):
        found = columns_of(out, split)
        origins = [rows[columns["input_row"]] for columns in found]
        assert stored(out, split) == builds.encode(tok, [row["text"] for row in origins])
        assert found == [
            {"id": r["id"], "url": r["meta"]["url"], "origin": r["source"], "score": r["score"]}
            | {"input_row": r["id"], **place}
            for r in origins
        ]
        seen += [row["id"] for row in origins]
    return sorted(seen)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.json", "a.parquet"])
def test_columns_stay_with_their_documents(build, tok, tmp_path, rows, name):
    out = build(inputs=write(tmp_path / name, rows), keep=KEEP)
    assert assert_kept(out, tok, rows, input_file=name) == [r["id"] for r in rows if r["text"]]
    tokenmill.verify(out)
    manifest = json.loads((out / "manifest.json").read_text())
    assert (manifest["version"], manifest["kept"]["default"]["score"]) == (3, "double")
    tables = [pq.read_table(path) for path in sorted(out.glob("train/*/*/*.parquet"))]
    assert pa.concat_tables(tables).to_pylist() == columns_of(out)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_python_dataset_keeps_columns_and_notices_a_change_in_them(build, tok, rows, streamed):
    def given():
        if streamed:
            return datasets.IterableDataset.from_generator(lambda: iter(rows))
        return datasets.Dataset.from_list(rows)

    assert_kept(build(inputs=given(), keep=KEEP), tok, rows)
    rows[0]["score"] = 99.5
    with pytest.raises(UsageError, match="input has changed"):
        build(inputs=given(), keep=KEEP)


def test_the_ids_are_those_of_a_build_without_columns(build, tmp_path, rows):
    source = write(tmp_path / "a.jsonl", rows)
    plain, kept = published(build("plain", source)), published(build("kept", source, keep=KEEP))
    names = [name for name in plain if name.endswith((".bin", ".idx"))]
    assert [plain[name] for name in names] == [kept[name] for name in names]
    assert columns_of(tmp_path / "plain")[0] == {}
    with pytest.raises(UsageError, match="--keep of default was not given"):
        build("plain", source, keep="id")


def test_a_row_is_its_line_whatever_is_blank_or_damaged_before_it(build, tmp_path, docs):
    lines = [json.dumps({"text": text, "n": n}) for n, text in enumerate(docs)]
    lines[3], lines[100], lines[200] = "", "{broken", " "
    (source := tmp_path / "a.jsonl").write_text("\n".join(lines))
    found = columns_of(build(inputs=source, keep="n", on_error="skip", val_ratio=0))
    assert [c["input_row"] for c in found] == [c["n"] for c in found] and len(found) == 297


def test_a_csv_keeps_its_cells_as_text(build, tmp_path):
    with (source := tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text", "zip"], ["two\nlines", "007"], ["one", "1"]])
    found = columns_of(build(inputs=source, keep="zip", val_ratio=0))
    assert [(c["zip"], c["input_row"]) for c in found] == [("007", 0), ("1", 1)]


def test_any_history_of_budgets_and_workers_gives_the_same_bytes(
    build, tok, tmp_path, rows, monkeypatch
):
    options = {"inputs": write(tmp_path / "a.jsonl", rows), "keep": KEEP}
    fresh = published(build("fresh", tokens=9000, **options))
    assert_kept(tmp_path / "fresh", tok, rows, input_file="a.jsonl")
    build(tokens=3000, **options)
    out = build(tokens=9000, **options)
    assert published(out) == fresh
    next(out.glob("train/*/*/*.parquet")).unlink()
    assert published(build(tokens=9000, **options)) == fresh
    # Units that start early overshoot the budget, and are trimmed.
    early = "tokenmill.building.dispatch._Queue._worth_starting_early"
    monkeypatch.setattr(early, lambda *_: True)
    assert published(build("trimmed", tokens=9000, **options)) == fresh
    assert published(build("processes", tokens=9000, workers=2, **options)).keys() == fresh.keys()


def test_a_damaged_column_file_fails_verify(build, tmp_path, rows):
    out = build(inputs=write(tmp_path / "a.jsonl", rows), keep=KEEP)
    path = min(out.glob("train/*/*/*.parquet"))
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with pytest.raises(TokenmillError, match="parquet fails its checksum"):
        tokenmill.verify(out)
    with pytest.raises(DataError, match=path.name):
        columns_of(out)


def test_views_and_copies_of_a_dataset_have_its_columns(build, tmp_path, rows):
    out = build(inputs=write(tmp_path / "a.jsonl", rows), keep=KEEP)
    tokens, whole = tokenmill.open_tokens(out), columns_of(out)
    assert pickle.loads(pickle.dumps(tokens)).columns(-1) == whole[-1]
    start, stop = tokens.bounds(4, 90)[[0, -1]].tolist()
    assert span(tokens, start + 1, stop).column_table(0, 86).to_pylist() == whole[4:90]
    both = concatenate([tokens, tokenmill.open_tokens(build("plain"))])
    edge = both.column_table(len(whole) - 1, len(whole) + 1).to_pylist()
    assert edge == [whole[-1], dict.fromkeys(whole[-1])]
    assert columns_of(build("copy", out, tokenizer=None, shard_tokens="1M")) == whole
    with pytest.raises(IndexError):
        tokens.columns(len(whole))


def test_a_recipe_keeps_columns_for_all_sources_or_for_one(build, tmp_path, rows):
    write(tmp_path / "a.jsonl", rows)
    (recipe := tmp_path / "mix.toml").write_text(
        'keep = "id"\n[sources.a]\nfiles = "a.jsonl"\nfilters = [{field = "id", min = 100}]\n'
        '[sources.b]\nfiles = "a.jsonl"\nkeep = ["meta.url"]\n'
    )
    out = build(inputs=recipe, val_ratio=0)
    a, b = (tokenmill.open_tokens(out, source=name).columns(0) for name in "ab")
    assert a == {"id": 100, "input_file": "a.jsonl", "input_row": 100}
    assert b == {"meta.url": rows[0]["meta"]["url"], "input_file": "a.jsonl", "input_row": 0}


@pytest.mark.parametrize(
    ("keep", "words"),
    [
        ("source", "my_source=source"),
        ("scor", "no field 'scor' to keep; its fields are 'text', 'id', 'meta.url'"),
        (["a=id", "A=score"], "two columns"),
        ("a=", "Write FIELD or NAME=FIELD"),
    ],
)
def test_a_column_that_cannot_be_kept_is_refused(build, tmp_path, rows, keep, words):
    with pytest.raises(UsageError, match=words):
        build(inputs=write(tmp_path / "a.jsonl", rows), keep=keep)
