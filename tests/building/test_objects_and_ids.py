import json

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support import builds
from tests.support.builds import inodes, reference, stored
from tests.support.kills import published
from tokenmill import DataError, UsageError

ROWS = [[5, 0, 7], [70_000], [1, 2, 3, 4], [9, 9]]


@pytest.fixture(autouse=True)
def few_rows(monkeypatch):
    monkeypatch.setattr("tokenmill.building.dataset_feeds.UNIT_ROWS", 64)
    monkeypatch.setattr("tokenmill.building.dataset_feeds._ROWS_A_READ", 16)
    monkeypatch.setattr("tokenmill.documents.limits.CHUNK_BYTES", 4000)


def stream(texts, fail_at=None):
    def rows():
        for number, text in enumerate(texts):
            if number == fail_at:
                raise ConnectionError
            yield {"Text": text, "n": number}

    return datasets.IterableDataset.from_generator(rows)


def test_datasets_of_text_give_what_the_files_do(build, docs, tok):
    table = datasets.Dataset.from_dict({"text": docs[::-1], "n": range(len(docs))})
    reordered = table.select(range(len(docs))[::-1]).with_format("numpy")
    for name, dataset in {"map": reordered, "stream": stream(docs)}.items():
        out = build(name, dataset)
        for split, documents in reference(tok, docs, 0.1).items():
            assert stored(out, split) == documents


def test_a_stream_resumes_past_its_finished_shards(build, docs, tmp_path):
    with pytest.raises(ConnectionError):
        build(inputs=stream(docs, fail_at=200))
    before = inodes(tmp_path / "out")
    assert len(before) > 3
    with pytest.raises(UsageError, match=r"has changed.*--overwrite"):
        build(inputs=stream(["other", *docs]))
    out = build(inputs=stream(docs))
    assert before.items() <= inodes(out).items()
    assert published(out) == published(build("fresh", stream(docs)))


def test_a_finished_build_is_held_to_the_object_that_it_came_from(build, docs):
    before = published(out := build(inputs=stream(docs)))
    assert published(build(inputs=stream(docs))) == before
    for other in (docs[:-1], [*docs, "more"], [*docs[:-1], "changed"]):
        with pytest.raises(UsageError, match="has changed"):
            build(inputs=stream(other))
        assert published(out) == before


def test_an_endless_stream_stops_at_the_budget_and_extends(build):
    def rows():
        for number in range(10**12):
            yield {"text": f"the mill {number}"}

    endless = datasets.IterableDataset.from_generator(rows)
    build(inputs=endless, tokens=3000)
    out = build(inputs=endless, tokens=6000)
    assert published(out) == published(build("fresh", endless, tokens=6000))
    assert 6000 <= len(tokenmill.open_tokens(out)) < 6020


def test_ids_are_copied_verbatim_with_their_own_splits(tmp_path):
    rows = {"train": ROWS, "validation": [[5, 0]], "test": [[1, 2], [9]]}
    splits = {split: datasets.Dataset.from_dict({"input_ids": ids}) for split, ids in rows.items()}
    (tmp_path / "files").mkdir()
    for split, ids in rows.items():
        pq.write_table(pa.table({"tokens": ids}), tmp_path / "files" / f"{split}-00000.parquet")
    for name, inputs in {"a": datasets.DatasetDict(splits), "b": tmp_path / "files"}.items():
        out = tokenmill.build(inputs, tmp_path / name)
        assert {split: stored(out, split) for split in rows} == rows
        assert json.loads((tmp_path / name / "manifest.json").read_text())["verbatim"]
        assert tokenmill.open_tokens(out).eos_id is None


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        (ROWS, {"dtype": "uint16"}, "70,000"),
        ([[1, -100]], {}, "-100"),
        ([[1, None]], {}, "null"),
        ([[2**31]], {}, "2,147,483,648"),
        ([[0.5]], {}, "double values, where token ids should be"),
    ],
)
def test_ids_that_cannot_be_stored_are_an_error(tmp_path, rows, options, words):
    with pytest.raises(DataError, match=words):
        tokenmill.build(datasets.Dataset.from_dict({"tokens": rows}), tmp_path / "out", **options)


def test_ids_past_the_given_tokenizers_vocabulary_are_an_error(build):
    with pytest.raises(DataError, match="vocabulary of 320"):
        build(inputs=datasets.Dataset.from_dict({"tokens": [[320, 0]]}))


def test_a_token_loader_gives_its_windows_and_a_text_loader_its_documents(build, corpus, tok):
    plain = build("plain", val_ratio=0.01)
    text = build(
        "text", "loaders/text_corpus", config="512", data_dir=corpus.parent, val_ratio=0.01
    )
    assert stored(text) == stored(plain)
    out = build("windows", "loaders/token_bin", config="512", data_dir=plain, tokenizer=None)
    flat = np.concatenate(stored(plain))
    assert stored(out) == flat[: len(flat) // 512 * 512].reshape(-1, 512).tolist()
    assert (out / "tokenizer.json").read_bytes() == (plain / "tokenizer.json").read_bytes()
    with pytest.raises(UsageError, match="another tokenizer"):
        other = builds.train(plain.with_name("other"), vocab_size=300)
        build("x", "loaders/token_bin", config="512", data_dir=plain, tokenizer=other)


def test_a_tokens_is_copied_by_document_across_units(build, monkeypatch):
    monkeypatch.setattr("tokenmill.building.token_feeds.UNIT_TOKENS", 5000)
    monkeypatch.setattr("tokenmill.building.token_feeds._BATCH_TOKENS", 700)
    first = build("first")
    assert stored(build("copy", tokenmill.open_tokens(first), workers=2)) == stored(first)


def plain(rows):
    return datasets.IterableDataset.from_generator(lambda: (yield from rows))


def test_a_dataset_gives_what_iterating_over_it_gives(build, docs, tok):
    table = datasets.Dataset.from_dict({"text": docs[:100], "input_ids": [[7, 8]] * 100})
    shuffled = table.to_iterable_dataset(4).shuffle(seed=1, buffer_size=10)
    shuffled.set_epoch(3)
    for name, dataset in {
        "transformed": table.with_transform(lambda b: {"text": [t.upper() for t in b["text"]]}),
        "shuffled": shuffled,
        "mapped": table.to_iterable_dataset().map(lambda row: {"text": row["text"][::-1]}),
    }.items():
        expected = builds.encode(tok, [row["text"] for row in dataset])
        assert stored(build(name, dataset, val_ratio=0)) == expected, name
    assert stored(build("ids", table.with_format("numpy", columns=["input_ids"]))) == [[7, 8]] * 100


def test_a_generators_rows_are_read_as_lines_of_json_are(build, tok):
    rows = [{"text": None}] * 20 + [{"n": 1}, {"text": "a", "n": "one"}, {"text": float("nan")}]
    out = build(inputs=plain([*rows, {"text": "b\ud800", "n": object()}]), val_ratio=0)
    assert stored(out) == builds.encode(tok, ["a", "b\ufffd"])
    assert json.loads((out / "manifest.json").read_text())["dropped"] == {
        "null": 22,
        "surrogates": 1,
    }


@pytest.mark.parametrize("values", [["a", 1], ["a", [1]], [[1], "a"], [[2**64]], [object()]])
def test_a_field_of_mixed_kinds_is_an_error(build, values):
    with pytest.raises(DataError, match=f"the dataset, row {len(values)}: "):
        build(inputs=plain([{"text": value} for value in values]))


@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_a_bad_row_is_treated_alike_in_files_and_datasets(tmp_path, on_error):
    rows = [{"input_ids": ids} for ids in ([1, 2], [3, -4], [5])]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    ways = [tmp_path / "a.jsonl", tmp_path / "a.parquet", datasets.Dataset.from_list(rows)]
    for number, given in enumerate([*ways, plain(rows)]):
        out = tmp_path / str(number)
        if on_error == "skip":
            assert stored(tokenmill.build(given, out, on_error="skip")) == [[1, 2], [5]]
            continue
        with pytest.raises(DataError, match=r"(line|row) 2: it holds -4"):
            tokenmill.build(given, out)


def test_a_generator_may_give_arrays_tuples_and_bytes(build, tok):
    rows = [np.array([1, 2]), (3,), [np.int32(4)]]
    assert stored(build("ids", plain([{"tokens": row} for row in rows]), no_eos=True)) == [
        [1, 2],
        [3],
        [4],
    ]
    out = build("text", plain([{"text": "é".encode()}]), val_ratio=0)
    assert stored(out) == builds.encode(tok, ["é"])


def test_rows_of_no_ids_are_kept_and_make_no_empty_shard(tmp_path):
    rows = [[]] * 600 + [[1, 2, 3], [], [4, 5, 6], [], [7], []]
    out = tokenmill.build(plain([{"tokens": r} for r in rows]), tmp_path / "out", shard_tokens=2)
    assert stored(out) == rows
    assert [path.stat().st_size for path in sorted(tmp_path.rglob("*.bin"))] == [12, 12, 4]


def test_no_split_of_a_dataset_dict_is_lost(tmp_path):
    rows = {"train": ROWS, "val": [[5, 0]], "validation": [[1, 2], [9]], "test": []}
    splits = {split: datasets.Dataset.from_dict({"tokens": ids}) for split, ids in rows.items()}
    out = tokenmill.build(datasets.DatasetDict(splits), tmp_path / "out")
    assert {split: stored(out, split) for split in rows} == rows
    with pytest.raises(UsageError, match="only train_sft"):
        tokenmill.build(datasets.DatasetDict(train_sft=splits["train"]), tmp_path / "x", tokens=3)


@pytest.mark.parametrize("aside", [False, True])
def test_overwriting_starts_again_when_an_interrupted_stream_has_changed(build, docs, aside):
    if aside:
        build()
    with pytest.raises(ConnectionError):
        build(inputs=stream(docs, fail_at=200), overwrite=True)
    out = build(inputs=stream(docs[::-1]), overwrite=True)
    assert published(out) == published(build("fresh", stream(docs[::-1])))


def test_ids_with_no_index_are_cut_at_their_eos_which_the_tokenizer_must_share(build, tmp_path):
    np.array([5, 6, 7, 8, 7, 9], "<u2").tofile(tmp_path / "raw.bin")
    tokens = tokenmill.open_tokens(tmp_path / "raw.bin", dtype="uint16", eos_id=7)
    assert stored(build(inputs=tokens, tokenizer=None)) == [[5, 6, 7], [8, 7], [9]]
    with pytest.raises(UsageError, match="end their documents with 7"):
        build("other", tokens)


def test_a_filter_on_files_of_ids_is_refused_and_not_ignored(build, tmp_path):
    pq.write_table(pa.table({"tokens": [[1], [2]], "n": [1, 2]}), tmp_path / "ids.parquet")
    recipe = tmp_path / "mix.toml"
    recipe.write_text('[sources.a]\nfiles = "ids.parquet"\nfilters = [{field = "n", equals = 1}]\n')
    with pytest.raises(UsageError, match="holds ids"):
        build(inputs=recipe)


@pytest.mark.parametrize("word", ["val", "validation", "dev", "eval", "heldout", "holdout"])
def test_files_of_ids_that_are_named_as_held_out_stay_out_of_training(tmp_path, word):
    (tmp_path / "in").mkdir()
    for name, rows in {"train": [[1, 2, 3]], word: [[4, 5]]}.items():
        pq.write_table(pa.table({"tokens": rows}), tmp_path / "in" / f"{name}-00000.parquet")
    out = tokenmill.build(tmp_path / "in", tmp_path / "out", workers=1)
    assert tokenmill.open_tokens(out)[:].tolist() == [1, 2, 3]
    assert tokenmill.open_tokens(out, "validation")[:].tolist() == [4, 5]
