from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.hf.rows.row_ranges import dealt_evenly, even_part


def rows(spans):
    return [row for span in spans for row in range(*span)]


@pytest.mark.parametrize("deal", [dealt_evenly, even_part])
@given(st.lists(st.integers(1, 30), min_size=1, max_size=20), st.integers(1, 9), st.randoms())
def test_readers_get_each_row_once_and_differ_by_at_most_one(deal, sizes, readers, random):
    spans = list(pairwise(accumulate(sizes, initial=0)))
    random.shuffle(spans)
    parts = [rows(deal(spans, readers, index)) for index in range(readers)]
    assert sorted(row for part in parts for row in part) == list(range(sum(sizes)))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_only_the_last_spans_are_cut():
    spans = list(pairwise(range(0, 101, 10)))
    assert dealt_evenly(spans, 4, 0) == [(0, 10), (40, 50), (80, 85)]
    assert dealt_evenly(spans, 4, 2) == [(20, 30), (60, 70), (85, 90)]
