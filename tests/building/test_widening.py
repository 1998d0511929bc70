import json

import datasets
import pytest

import tokenmill
from tests.support.builds import inodes
from tests.support.kills import published
from tokenmill.building import widening
from tokenmill.documents import limits


@pytest.fixture(autouse=True)
def small_surveys(monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 500)
    monkeypatch.setattr(limits, "SURVEY_BYTES", 500)
    monkeypatch.setattr("tokenmill.building.dataset_feeds._ROWS_A_READ", 16)


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def kept(out, names):
    tokens = tokenmill.open_tokens(out)
    return tokens.column_table(0, tokens.num_documents, names).to_pylist()


@pytest.mark.parametrize("way", ["one worker", "processes", "generator"])
def test_a_late_row_widens_the_columns_of_a_build(build, tmp_path, docs, way, caplog):
    caplog.set_level("INFO", "tokenmill")
    rows = [{"text": text, "score": 1, "meta": {"id": 1}} for text in docs[:80]]
    rows[70] |= {"score": 2.5, "meta": {"id": 2**64 - 1}, "late": [1]}
    options = {"keep": "*", "val_ratio": 0, "workers": 2 if way == "processes" else 1}
    if way == "generator":
        options["inputs"] = datasets.IterableDataset.from_generator(lambda: iter(rows))
    else:
        options["inputs"] = write(tmp_path / "a.jsonl", rows)
    out, names = build(**options), ["late", "meta", "score"]
    assert kept(out, names) == [{name: row.get(name) for name in names} for row in rows]
    assert "starts again" in caplog.text
    tokenmill.verify(out)
    before = published(out), inodes(out)
    assert (published(build(**options)), inodes(out)) == before


def test_a_build_that_stored_objects_as_json_text_stays_up_to_date(build, tmp_path, monkeypatch):
    options = {"inputs": write(tmp_path / "a.jsonl", [{"text": "a", "meta": {"id": 1}}])}
    options |= {"keep": "meta", "val_ratio": 0}
    with monkeypatch.context() as patch:
        patch.setattr("tokenmill.documents.kept_types._MOST_DEPTH", 0)
        build(**options)
    assert kept(build(**options), ["meta"]) == [{"meta": '{"id": 1}'}]
    assert kept(build(**options, overwrite=True), ["meta"]) == [{"meta": {"id": 1}}]


def test_recorded_types_are_read_back_whatever_a_field_is_called():
    texts = ["a=b (c) (int64)", "m=m (struct<a (x): list<item: decimal128(38, 0)>, b: null>)"]
    types = widening.KnownTypes.recorded({"in": {"keep": texts}}).by_input["in"]
    assert [
        f"{name}={field} ({types[field]})" for name, field in zip("am", types, strict=True)
    ] == texts


@pytest.mark.parametrize("streaming", [False, True])
def test_a_loader_keeps_what_a_build_keeps(build, tmp_path, streaming):
    folder, keep = tmp_path / "parts", ["s=score", "*"]
    write(folder / "a.jsonl", [{"text": "a", "score": 1, "meta": {"id": 2**63}}])
    write(folder / "b.jsonl", [{"text": "b", "score": 2.5, "tags": ["x"]}])
    write(folder / "c.jsonl", [{"text": "c", "score": 3}])
    loaded = tokenmill.load_dataset(
        "loaders/text_corpus",
        data_dir=str(folder),
        keep=keep,
        val_ratio=0,
        split="train",
        streaming=streaming,
        cache_dir=str(tmp_path / "cache"),
    )
    built = kept(build(inputs=folder, keep=keep, val_ratio=0), ["s", "meta", "tags"])
    assert list(loaded) == [{"text": text} | row for text, row in zip("abc", built, strict=True)]
    assert [row["s"] for row in built] == [1.0, 2.5, 3.0]
