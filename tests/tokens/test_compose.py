import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.array_tokens import ArrayTokens
from tests.support.token_files import all_documents, flat
from tokenmill import UsageError
from tokenmill.tokens.compose import concatenate, repeat, scan, skip, span, with_bounds


def numbered(lengths):
    """Each token is its own offset."""
    return ArrayTokens(np.arange(sum(lengths), dtype=np.uint32), lengths)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=12), st.data())
def test_skipping_leaves_the_other_tokens_and_the_pieces_of_their_documents(lengths, data):
    tokens = numbered(lengths)
    place = st.integers(0, len(tokens))
    ranges = data.draw(st.lists(st.tuples(place, place).map(sorted), max_size=4))
    kept = [n for n in range(len(tokens)) if not any(a <= n < b for a, b in ranges)]
    owner = np.repeat(range(len(lengths)), lengths)
    runs = itertools.groupby(enumerate(kept), lambda pair: (owner[pair[1]], pair[1] - pair[0]))
    view = pickle.loads(pickle.dumps(skip(tokens, ranges)))
    assert view[:].tolist() == kept
    assert all_documents(view) == [[token for _, token in run] for _, run in runs]
    assert [view.locate(offset).offset for offset in range(len(view))] == kept
    out = np.empty((max(len(kept) - 2, 0), 3), view.dtype)
    view.gather(np.arange(len(out)), out)
    assert out.tolist() == [kept[at : at + 3] for at in range(len(out))]


def test_the_published_merge_example_comes_out_of_the_views():
    corpus, web, books = (ArrayTokens(list(t)) for t in (b"CCcc", b"0123456789abcdefghij", b"Oo"))
    kept = skip(web, [(12, 14), (2, 6), (4, 8), (8, 10), (2, 6)])
    merged = concatenate([corpus, kept, repeat(books, 4)])
    assert bytes(merged[:].tolist()) == b"CCcc01abefghijOoOoOoOo"


def test_a_span_of_many_documents_finds_its_own():
    view = span(numbered([3] * 50_000), 100_000, 100_007)
    assert [len(doc) for doc in all_documents(view)] == [2, 3, 2]


def test_rows_stay_rows_only_if_whole_ones_are_cut():
    rows = ArrayTokens(np.arange(12).reshape(3, 4))
    assert skip(rows, [(4, 8)]).info.row_length == 4
    assert span(rows, 0, 6).info.row_length is None


def test_repeating_no_times_gives_nothing():
    view = repeat(numbered([2, 1]), 0)
    assert (len(view), view.num_documents, view.bounds(0, 0).tolist()) == (0, 0, [0])


@pytest.mark.parametrize("wrong", [(-1, 2), (3, 2), (0, 7), (0, 2**70)])
def test_a_range_outside_the_tokens_is_refused(wrong):
    with pytest.raises(UsageError, match="reversed or outside the 6 tokens"):
        skip(numbered([6]), [(0, 1), wrong])


def test_tokens_of_two_tokenizers_are_not_joined():
    with pytest.raises(UsageError, match="different tokenizers"):
        concatenate([ArrayTokens([1], tokenizer="a"), ArrayTokens([1], tokenizer="b")])


@pytest.mark.parametrize("docs", [[[1, 9], [9], [2, 3, 9]], [[9], [1, 9], [2, 3]], [[1, 2]]])
def test_without_an_index_a_document_ends_after_each_eos(docs):
    cut = with_bounds(ArrayTokens(flat(docs)), 9)
    assert (all_documents(cut), cut.eos_id) == (docs, 9)


def test_an_index_wins_over_an_eos_inside_a_document():
    assert all_documents(with_bounds(ArrayTokens([1, 9, 2, 9], [4]), 9)) == [[1, 9, 2, 9]]


def test_finding_documents_needs_an_eos():
    with pytest.raises(UsageError, match="--eos-id"):
        with_bounds(ArrayTokens([1, 2]))


def test_a_scan_gives_every_token_once():
    steps = [(start, ids.tolist()) for start, ids in scan(numbered([5]), 2)]
    assert steps == [(0, [0, 1]), (2, [2, 3]), (4, [4])]


def test_views_that_differ_have_different_identities():
    tokens = ArrayTokens(np.arange(8))
    views = [tokens, span(tokens, 0, 4), span(tokens, 4, 8), repeat(tokens, 2)]
    views += [with_bounds(tokens, 2), with_bounds(tokens, 3)]
    assert len({view.identity() for view in views}) == len(views)
