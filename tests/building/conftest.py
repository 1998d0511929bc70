import pytest

import tokenmill
from tests.support import builds, small_units
from tokenmill import documents
from tokenmill.documents import limits


@pytest.fixture(scope="session")
def tok(tmp_path_factory):
    return builds.train(tmp_path_factory.mktemp("bpe") / "bpe")


@pytest.fixture(autouse=True)
def tiny_units(monkeypatch):
    monkeypatch.setattr(documents, "UNIT_BYTES", small_units.UNIT_BYTES)
    monkeypatch.setattr(limits, "BATCH_BYTES", small_units.BATCH_BYTES)


@pytest.fixture
def docs():
    return builds.texts(300)


@pytest.fixture
def corpus(tmp_path, docs):
    return builds.write_jsonl(tmp_path / "in" / "corpus.jsonl", docs)


@pytest.fixture
def build(tmp_path, tok, corpus):
    """Build the corpus into `tmp_path / name`, with a tenth for validation and small shards."""

    def run(name="out", inputs=corpus, **options):
        options = {"tokenizer": tok, "shard_tokens": 2500} | options
        try:
            tokenmill.build(inputs, tmp_path / name, **{"val_ratio": 0.1} | options)
        except tokenmill.UsageError as error:
            if "val_ratio" in options or "--val-ratio has no effect" not in str(error):
                raise
            tokenmill.build(inputs, tmp_path / name, **options)  # ids keep their own splits
        return tmp_path / name

    return run
