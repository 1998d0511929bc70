import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.array_tokens import ArrayTokens
from tokenmill import DataError, UsageError
from tokenmill.curate import overlap_exact, overlap_ngram
from tokenmill.curate.overlap import find_overlap
from tokenmill.tokens import blocks

EOS = 0


def stored(bodies, indexed=True, dtype="uint16", **info):
    ids = np.array([i for body in bodies for i in (*body, EOS)], dtype)
    return ArrayTokens(ids, [len(body) + 1 for body in bodies] if indexed else None, **info)


def found(tokens, against, ngram=None, eos_id=EOS):
    batches = find_overlap(tokens, against, ngram, eos_id)
    return [tuple(row) for batch in batches for row in np.column_stack(batch).tolist()]


def reference(bodies, others, ngram):
    def pieces(body):
        if ngram is None:
            return [(0, tuple(body))] if len(body) else []
        return [(i, tuple(body[i : i + ngram])) for i in range(len(body) - ngram + 1)]

    first_place, offset = {}, 0
    for body in others:
        for at, piece in pieces(body):
            first_place.setdefault(piece, offset + at)
        offset += len(body) + 1
    rows, offset = [], 0
    for number, body in enumerate(bodies):
        if places := [first_place[piece] for _, piece in pieces(body) if piece in first_place]:
            rows.append((number, offset, offset + len(body) + 1, places[0]))
        offset += len(body) + 1
    return rows


documents = st.lists(st.lists(st.integers(1, 3), max_size=14), max_size=12)
ngrams = st.sampled_from([None, None, 1, 2, 3, 5, 13])


@settings(max_examples=150)
@given(documents, documents, ngrams, st.booleans(), st.booleans(), st.sampled_from(["u2", "i4"]))
def test_matches_equal_a_plain_reference_across_block_edges(a, b, ngram, index_a, index_b, dtype):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_TOKENS", 9)
        patch.setattr(overlap_exact, "_SHORT", 3)
        patch.setattr(overlap_ngram, "_ROUNDS", (1, 3, 1 << 20))
        got = found(stored(a, index_a), stored(b, index_b, dtype), ngram)
    assert got == reference(a, b, ngram)


@given(documents, documents, ngrams)
def test_hash_collisions_neither_add_nor_hide_a_match(a, b, ngram):
    chunks = overlap_ngram.RunHasher.chunks

    def two_values(self, ids):
        return ((start, hashes & np.uint64(1 << 63)) for start, hashes in chunks(self, ids))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overlap_exact, "hash_bodies", lambda block: np.ones(len(block.starts), "u8"))
        patch.setattr(overlap_ngram.RunHasher, "chunks", two_values)
        assert found(stored(a), stored(b), ngram) == reference(a, b, ngram)


@pytest.mark.parametrize("ngram", [None, 13])
@pytest.mark.parametrize("smaller", ["own", "other"])
def test_every_planted_copy_is_found_and_near_misses_are_not(ngram, smaller):
    rng = np.random.default_rng(0)
    sizes = (600, 3000) if smaller == "own" else (3000, 600)
    a, b = ([rng.integers(1, 50_000, rng.integers(60, 900)) for _ in range(n)] for n in sizes)
    copies, runs, short_runs, across = rng.permutation(600)[:200].reshape(4, 50)
    for i in copies:
        a[i] = b[i]
    for i in runs:
        a[i][-13:] = b[i][:13]
    for i in short_runs:
        a[i][20:32] = b[i][30:42]
    for i in across:  # 13 equal ids, but with a document's end among them
        a[i][5:18] = [*b[i - 1][-6:], EOS, *b[i][:6]] if i else a[i][5:18]
    expected = sorted([*copies, *(runs if ngram else [])])
    assert [row[0] for row in found(stored(a), stored(b), ngram)] == expected


@pytest.mark.parametrize("padding", [0, 3_000_000])
def test_a_run_is_found_at_every_seam_of_a_document_longer_than_a_block(padding):
    rng = np.random.default_rng(1)
    long = rng.integers(1, 50_000, 2_200_000)
    places = [0, 2**16 - 6, 2**16, 2**20 - 13, 2**20 - 1, 2**20, 2**21 - 5, len(long) - 13]
    probes = [long[at : at + 13] for at in places] + [np.full(padding, 7)]
    got = found(stored(probes), stored([long], indexed=False), 13)
    assert [row[3] for row in got] == places


def test_boilerplate_is_stored_once():
    side = blocks.Side(stored([[5] * 200_000] * 3), np.dtype("u2"), EOS)
    assert len(overlap_ngram.RunTable(side, 13)) == 1


def test_an_index_keeps_a_document_with_an_eos_inside_it_whole():
    assert found(stored([[1, EOS, 2], [2]]), stored([[2], [3]])) == [(1, 4, 6, 0)]


def test_documents_that_follow_their_delimiter_match_those_that_precede_it():
    delimiter_first = ArrayTokens(np.array([EOS, 1, 2, EOS, 3, 4], "u2"))
    assert [row[0] for row in found(stored([[3, 4], [9], [1, 2]]), delimiter_first)] == [0, 2]


def test_a_wrong_eos_in_a_small_file_is_refused_and_not_taken_for_no_overlap():
    with pytest.raises(DataError, match=r"no EOS \(id 9\).*--eos-id"):
        found(stored([[1], [2]], indexed=False), stored([[1]]), eos_id=9)


def test_a_wrong_eos_is_refused_rather_than_loading_the_whole_file(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_TOKENS", 8)
    monkeypatch.setattr(blocks, "MAX_UNDELIMITED", 64)
    with pytest.raises(DataError, match=r"no EOS \(id 9\).*--eos-id"):
        found(stored([[1] * 100], indexed=False), stored([[1]]), eos_id=9)


@pytest.mark.parametrize(
    ("a", "b", "ngram", "message"),
    [
        (stored([[1]], tokenizer="a"), stored([[1]], tokenizer="b"), None, "different tokenizers"),
        (stored([[1]], eos_id=0), stored([[1]], eos_id=2), None, "different EOS"),
        (stored([[1]], indexed=False), stored([[1]]), None, "--eos-id"),
        (stored([[1]]), stored([[1]]), 5000, "--ngram"),
    ],
)
def test_sides_that_cannot_be_compared_are_refused_at_once(a, b, ngram, message):
    with pytest.raises(UsageError, match=message):
        find_overlap(a, b, ngram)
