"""Everything that tokenises holds the fast engine to `tokenizers` before it trusts it."""

import pytest

import tokenmill
from tests.support.loading import prose, write_jsonl
from tokenmill.tokenizer.fast import Fast


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Some text, and a fast engine that gets the first id of every batch wrong."""
    right = Fast.encode

    def wrong(self, texts):
        rows, again = right(self, texts)
        values = rows.values.copy()
        values[0] ^= 1
        return type(rows)(values, rows.offsets), again

    monkeypatch.setattr(Fast, "encode", wrong)
    return write_jsonl(tmp_path / "a.jsonl", [f"plain words {text}" for text in prose(40)])


def test_a_build_stops_at_a_wrong_engine(corpus, small_tokenizer, tmp_path):
    with pytest.raises(tokenmill.DataError, match="different ids"):
        tokenmill.build(corpus, tmp_path / "out", small_tokenizer, workers=1)
    assert not list(tmp_path.rglob("*.bin"))


def test_a_text_loader_stops_at_a_wrong_engine(corpus, small_tokenizer, load):
    options = {"data_files": corpus, "tokenizer": small_tokenizer, "streaming": True}
    with pytest.raises(tokenmill.DataError, match="different ids"):
        next(iter(load("loaders/text_corpus", "512", split="train", **options)))


def test_preprocess_stops_at_a_wrong_engine(corpus, small_tokenizer, tmp_path):
    with pytest.raises(tokenmill.DataError, match="different ids"):
        tokenmill.preprocess(corpus, tmp_path / "out", small_tokenizer / "tokenizer.json")
