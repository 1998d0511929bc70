import functools
import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets.distributed import split_dataset_by_node
from tokenizers import Tokenizer

import tokenmill
from tests.support.loading import column, copied, cut, prose, resumed, write_jsonl
from tokenmill import DataError, UsageError
from tokenmill.documents import plan_units
from tokenmill.hf import text_builder
from tokenmill.hf.rows import text
from tokenmill.tokenizer import Encoder

TEXTS = prose(600)


@pytest.fixture
def corpus(load, tmp_path, monkeypatch):
    """Three kinds of file, in several units and many tables."""
    monkeypatch.setattr(
        text_builder, "plan_units", functools.partial(plan_units, unit_bytes=20_000)
    )
    monkeypatch.setattr(text, "TABLE_TOKENS", 1000)
    write_jsonl(tmp_path / "d" / "a.jsonl", [*TEXTS[:300], "", None])
    lines = write_jsonl(tmp_path / "b.jsonl", TEXTS[300:450]).read_bytes()
    (tmp_path / "d" / "b.jsonl.gz").write_bytes(gzip.compress(lines))
    pq.write_table(pa.table({"text": TEXTS[450:]}), tmp_path / "d" / "c.parquet", row_group_size=40)
    given = {"data_dir": tmp_path / "d", "split": "train", "streaming": True}
    return lambda **more: load("loaders/text_corpus", **given | more)


@pytest.fixture
def windows(corpus, small_tokenizer):
    return functools.partial(corpus, context_size=100, tokenizer=small_tokenizer)


@pytest.mark.parametrize("streaming", [True, False])
def test_text_is_every_document_in_order(corpus, streaming):
    both = corpus(split=None, val_ratio=0, streaming=streaming)
    assert list(both) == ["train"]
    assert list(both["train"]) == [{"text": text} for text in TEXTS]


def test_windows_are_the_tokenizers_ids_with_an_eos_after_each_document(windows, small_tokenizer):
    tokenizer = Tokenizer.from_file(str(small_tokenizer / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    eos = tokenizer.token_to_id("<|endoftext|>")
    ids = [token for text in TEXTS for token in [*tokenizer.encode(text).ids, eos]]
    rows = list(copied(windows(val_ratio=0)))
    assert rows == [{"tokens": row, "input_ids": [eos, *row[:-1]]} for row in cut(ids, 100)]


@pytest.mark.parametrize("more", [{}, {"streaming": False, "num_proc": 2}])
def test_windows_equal_those_of_a_build(windows, load, tmp_path, small_tokenizer, more):
    tokenmill.build(tmp_path / "d", tmp_path / "out", tokenizer=small_tokenizer, workers=1)
    built = load("loaders/token_bin", data_dir=tmp_path / "out", context_size=100, streaming=True)
    ours = windows(split=None, **more)
    for split in ("train", "validation"):
        assert list(ours[split]) == list(built[split]) != []


def test_building_the_loader_stores_its_documents(corpus, tmp_path, small_tokenizer):
    given = {"tokenizer": small_tokenizer, "workers": 1}
    tokenmill.build(tmp_path / "d", tmp_path / "a", **given)
    tokenmill.build(
        "loaders/text_corpus", tmp_path / "b", config="1k", data_dir=tmp_path / "d", **given
    )
    assert np.array_equal(*(tokenmill.open_tokens(tmp_path / name)[:] for name in "ab"))


def test_named_splits_are_exactly_their_files(corpus):
    both = corpus(data_files={"train": "a.jsonl", "test": ["b*", "c.parquet"]}, split=None)
    assert column(both["train"], "text") == TEXTS[:300]
    assert column(both["test"], "text") == TEXTS[300:]


def test_reading_options_reach_the_reader(corpus, tmp_path, caplog):
    (tmp_path / "x.txt").write_bytes("café\n--\nthé\n".encode("latin-1"))
    found = corpus(data_dir=tmp_path / "x.txt", encoding="latin-1", separator="--", val_ratio=0)
    assert [row["text"].strip() for row in found] == ["café", "thé"]
    (tmp_path / "x.jsonl").write_text('{"body": "a"}\n{oops\n{"body": "b"}\n')
    given = {"data_dir": tmp_path / "x.jsonl", "text_field": "body", "val_ratio": 0}
    with pytest.raises(DataError, match="line 2"):
        corpus(streaming=False, **given)
    assert column(corpus(on_error="skip", **given), "text") == ["a", "b"]
    assert "line 2" in caplog.text


def test_a_tiny_corpus_is_prepared_without_its_empty_validation_split(corpus, tmp_path, caplog):
    given = {"data_dir": write_jsonl(tmp_path / "x.jsonl", ["one", "two"]), "streaming": False}
    for _ in ("prepared", "found in the cache"):
        assert list(corpus(split=None, **given)) == ["train"]
        with pytest.raises(UsageError, match="no rows in split 'validation'"):
            corpus(split="validation", **given)
    assert "validation split has no rows" in caplog.text


def test_edited_text_or_another_tokenizer_makes_the_cache_stale(corpus, tmp_path, small_tokenizer):
    for word in ("aaa", "bbb"):
        file = write_jsonl(tmp_path / "x.jsonl", [word])
        assert column(corpus(data_dir=file, val_ratio=0, streaming=False), "text") == [word]
    tokenizer = Tokenizer.from_file(str(small_tokenizer / "tokenizer.json"))
    given = {"data_dir": file, "context_size": 1, "streaming": False, "eos": "<|endoftext|>"}
    assert len(corpus(tokenizer=tokenizer, val_ratio=0, **given)) == 4
    tokenizer.add_tokens(["bbb"])
    assert len(corpus(tokenizer=tokenizer, val_ratio=0, **given)) == 2


@pytest.mark.parametrize("kind", [None, "numpy"])
def test_a_resume_is_exact(corpus, windows, kind):
    for make, name in ((corpus, "text"), (windows, "tokens")):
        found = resumed(lambda make=make: make().with_format(kind) if kind else make(), [1, 9, 250])
        assert column(found, name) == column(make(), name)


def test_a_resume_does_not_tokenise_what_it_skips(windows, monkeypatch):
    first, second = windows(), windows()
    expected = list(windows())
    for _ in zip(range(len(expected) - 5), first, strict=False):
        pass
    second.load_state_dict(first.state_dict())
    seen, tokenise = [], Encoder.tokenise

    def watched(self, texts):
        seen.extend(texts.row(number).tobytes() for number in range(len(texts)))
        return tokenise(self, texts)

    monkeypatch.setattr(Encoder, "tokenise", watched)
    assert list(second) == expected[-5:]
    assert 0 < len(set(seen)) < 40


def test_a_document_longer_than_many_tables_resumes_inside_itself(windows, tmp_path):
    given = {"data_dir": write_jsonl(tmp_path / "x.jsonl", [" ".join(TEXTS[:80])]), "val_ratio": 0}
    assert resumed(lambda: windows(**given), [10, 25]) == list(windows(**given))


def test_ranks_share_the_documents(corpus):
    assert corpus().num_shards == 8
    parts = [column(split_dataset_by_node(corpus(val_ratio=0), r, 2), "text") for r in range(2)]
    assert all(parts)
    assert sorted(parts[0] + parts[1]) == sorted(TEXTS)


def test_max_rows_bounds_a_split_however_it_is_shared(corpus, windows):
    for make in (corpus, windows):
        parts = [list(split_dataset_by_node(make(max_rows=131), rank, 2)) for rank in range(2)]
        assert parts == [list(make())[rank:131:2] for rank in range(2)]
        assert len(resumed(lambda make=make: make(max_rows=131), [100, 31])) == 131


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "1k"}, "Pass tokenizer"),
        ({"name": "1k", "data_files": {"test": "a.jsonl"}}, "Pass tokenizer"),
        ({"seed": 0}, "no argument 'seed'"),
        ({"val_ratio": 1}, "val_ratio is 1"),
        ({"columns": "hf"}, "columns is for windows"),
    ],
)
def test_wrong_arguments_are_named(corpus, arguments, message):
    with pytest.raises(UsageError, match=message):
        corpus(**arguments)
