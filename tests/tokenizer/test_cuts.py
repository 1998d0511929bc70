import logging

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Tokenizer

from tests.support import tokenizers as made
from tests.support.tokenizers import (
    added,
    any_added_tokens,
    assemble,
    assert_exact,
    published,
    soup,
)
from tokenmill.tokenizer import Encoder, cuts, encoder
from tokenmill.tokenizer.cuts import SafeCuts
from tokenmill.tokenizer.reference import Reference
from tokenmill.tokenizer.spec import backend


def as_bytes(text):
    return np.frombuffer(text.encode(), np.uint8)


def count_cuts(spec, text, size=1):
    return len(list(SafeCuts(backend(spec.json, False)).cuts(as_bytes(text), size)))


def assert_every_cut_is_safe(spec, seed=0, documents=60, parse_special=False):
    """Cut wherever that is allowed. Returns the number of pieces."""
    engine = Reference(spec, parse_special)
    cutter, pieces = SafeCuts(engine.tokenizer), 0
    texts = soup(seed, documents, 200)
    for text, whole in zip(texts, made.reference(spec, texts, parse_special), strict=True):
        parts = list(cutter.encode(as_bytes(text), 1, engine.encode))
        assert np.concatenate(parts).tolist() == whole[:-1], ascii(text)
        pieces += len(parts)
    return pieces


@pytest.mark.parametrize("name", made.SPLITTERS)
def test_cuts_are_safe_under_each_split_pattern(name):
    assert assert_every_cut_is_safe(assemble(made.greedy_bytes(), made.SPLITTERS[name])) > 500


@pytest.mark.parametrize("name", made.SENTENCEPIECE)
@pytest.mark.parametrize("splitter", ["words", "anything"])
def test_cuts_are_safe_where_merges_may_cross_words(name, splitter):
    spec = assemble(made.greedy_pieces(splitter), *made.SENTENCEPIECE[name])
    assert assert_every_cut_is_safe(spec) > 100


@pytest.mark.parametrize("kind", ["NFC", "NFKC", "NFD", "Lowercase", "StripAccents", "Nmt"])
def test_cuts_are_safe_under_normalizers(kind):
    for spec in (
        assemble(made.greedy_bytes(), made.byte_level(), {"type": kind}),
        assemble(made.greedy_pieces(), made.metaspace("first", False), {"type": kind}),
    ):
        assert assert_every_cut_is_safe(spec) > 200


@pytest.mark.parametrize("name", ["pythia", "smollm2", "t5", "bert"])
def test_cuts_are_safe_for_published_tokenizers(name):
    assert assert_every_cut_is_safe(published(name)) > 150


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 400), marks=pytest.mark.full)])
def test_cuts_are_safe_around_added_tokens(seeds):
    pieces = [assert_every_cut_is_safe(any_added_tokens(s), s, 15, s % 2 == 0) for s in seeds]
    assert sum(pieces) > 40 * len(seeds)


def test_a_pipeline_that_is_not_understood_is_never_cut():
    whole_lines = made.sequence(made.split(r"[^\n]+"), made.byte_level(regex=False))
    across_words = {"type": "Replace", "pattern": {"Regex": "a.*b"}, "content": ""}
    text = "a word, and more words\n" * 5
    assert count_cuts(assemble(made.greedy_bytes(), made.byte_level()), text) > 20
    assert count_cuts(assemble(made.greedy_bytes(), whole_lines), text) == 0
    assert count_cuts(assemble(made.greedy_bytes(), made.byte_level(), across_words), text) == 0


def test_an_added_token_that_holds_a_space_is_not_cut_in_two():
    spec = assemble(made.greedy_bytes(), made.byte_level(), None, [added("New York")])
    assert count_cuts(spec, "New York" * 9) == 0


@pytest.mark.parametrize("text", ["日本語の文。\n", '{"key":12}', "QUJD9xyz", "слово ", "नमस्ते "])
def test_text_without_english_words_can_be_cut(text):
    assert count_cuts(published("gpt2"), text * 1000, size=500) >= 10


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "t5"])
def test_long_documents_among_short_ones_get_the_ids_of_the_whole(name, monkeypatch):
    sizes = {"BATCH_BYTES": 900, "LONG_DOCUMENT": 4000, "FAST_PIECE": 300, "SLOW_PIECE": 100}
    for constant, size in (sizes | {"NARROW_PIECE": 20}).items():
        monkeypatch.setattr(encoder, constant, size)
    bits = [*made.BITS * 9, "\u088f"]
    texts = [
        "".join(soup(0, 900, bits=bits)),
        *soup(1, 40, 400, bits),
        *soup(2, 3, 5000, bits),
        "a",
    ]
    assert_exact(Encoder(published(name)), texts)


@pytest.mark.full
def test_a_document_of_several_megabytes_gets_the_ids_of_the_whole():
    text = "Some words, 12 345\n\n    indented 日本語。\n" * 50_000 + "\u088f1"
    spec = published("gpt2")
    whole = Tokenizer.from_str(spec.json).encode(text).ids
    encoded = Encoder(spec, bos=True).tokenise(pa.array([text]))
    assert len(text.encode()) > encoder.LONG_DOCUMENT
    assert encoded.values.tolist() == [50256, *whole, 50256]
    assert encoded.lengths.tolist() == [len(whole) + 2]


def test_a_long_run_with_no_safe_cut_is_encoded_whole_with_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(encoder, "LONG_DOCUMENT", 1000)
    monkeypatch.setattr(cuts, "_WORTH_A_WARNING", 1000)
    monkeypatch.setattr(logging.getLogger("tokenmill"), "propagate", True)
    assert_exact(Encoder(published("gpt2")), ["ACGT" * 2000])
    assert "8,000 bytes of a document have no place" in caplog.text
