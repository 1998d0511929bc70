from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.array_tokens import ArrayTokens
from tokenmill.exporters import arrangement, copying
from tokenmill.exporters.arrangement import DocumentOrder, in_order, shuffled
from tokenmill.tokens import compose


def numbered(lengths, first=0):
    return ArrayTokens(np.arange(first, first + sum(lengths), dtype="u4"), lengths)


def ids_of(arranged):
    return [i for ids in copying.read_ids(arranged, np.dtype("u4")) for i in ids.tolist()]


def reference(sources, weights, limit):
    weights = weights or {name: len(tokens) for name, tokens in sources.items()}
    end = min(Fraction(len(tokens)) / weights[name] for name, tokens in sources.items())
    timed = []
    for name, tokens in sources.items():
        done = 0
        for document in map(tokens.document, range(tokens.num_documents)):
            timed.append(((done + Fraction(len(document), 2)) / weights[name], document.tolist()))
            done += len(document)
    ids = []
    for due, document in sorted(timed, key=lambda pair: pair[0]):
        if due <= end and len(ids) < (limit or np.inf):
            ids += document
    return ids


lengths = st.lists(st.integers(1, 30), min_size=1, max_size=25)


@given(st.lists(lengths, min_size=1, max_size=3), st.none() | st.integers(1, 400))
def test_the_order_equals_sorting_every_document_by_when_it_is_due(sizes, limit):
    sources = {f"s{i}": numbered(size, 1000 * i) for i, size in enumerate(sizes)}
    # Large primes, so that no two documents fall due together.
    weights = dict(zip(sources, map(Fraction, (1009, 3001, 7919)), strict=False))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compose, "_SCAN_DOCUMENTS", 4)
        patch.setattr(copying, "BUFFER_TOKENS", 17)
        arranged = DocumentOrder({k: in_order(v) for k, v in sources.items()}, weights, limit)
        ids = ids_of(arranged)
    assert ids == reference(sources, weights, limit)
    assert arranged.size == len(ids) == sum(map(sum, arranged.lengths()))


def test_any_stretch_holds_its_shares_whatever_the_document_lengths():
    rng = np.random.default_rng(0)
    sizes = {"tweets": rng.integers(1, 20, 90_000), "books": rng.integers(500, 2000, 900)}
    feeds = {name: shuffled(numbered(size), 0, name) for name, size in sizes.items()}
    arranged = DocumentOrder(feeds, {"tweets": Fraction(3, 10), "books": Fraction(7, 10)})
    is_book = np.concatenate([np.repeat(s.source, s.lengths) for s in arranged.spans()])
    drift = np.cumsum(is_book - 0.7)
    assert drift.max() - drift.min() < 2000
    assert arranged.ran_out == "books"
    assert arranged.taken["books"] == sizes["books"].sum()


@given(st.lists(lengths, min_size=1, max_size=3))
def test_without_weights_every_token_is_there_once_even_when_shuffled(sizes):
    sources = {f"s{i}": numbered(size, 1000 * i) for i, size in enumerate(sizes)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrangement, "PAGE", 3)
        arranged = DocumentOrder({k: shuffled(v, 1, k) for k, v in sources.items()})
        ids = ids_of(arranged)
    assert sorted(ids) == [i for tokens in sources.values() for i in tokens[:].tolist()]
    assert arranged.ran_out is None


def test_a_weight_of_a_millionth_is_kept():
    feeds = {"a": in_order(numbered([1000] * 3000)), "b": in_order(numbered([1] * 50))}
    arranged = DocumentOrder(feeds, {"a": Fraction(1), "b": Fraction(1, 10**6)})
    assert arranged.taken == {"a": 3_000_000, "b": 3}


@given(lengths, st.integers(1, 400))
def test_a_sample_is_the_start_of_the_whole_shuffle(sizes, limit):
    tokens = numbered(sizes)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_SAMPLE_SHARE": 0, "_FIRST_DRAW": 2, "_NEIGHBOURS": 4}.items():
            patch.setattr(arrangement, name, value)
        sample = ids_of(DocumentOrder({"a": shuffled(tokens, 1, "a", limit)}, None, limit))
    assert sample == ids_of(DocumentOrder({"a": shuffled(tokens, 1, "a")}, None, limit))
