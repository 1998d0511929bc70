from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill import UsageError
from tokenmill.order import Shuffle


def test_shuffles_are_pinned():
    assert Shuffle(6, True, 4).rows(range(12)).tolist() == [1, 0, 5, 3, 4, 2, 5, 1, 3, 0, 2, 4]
    assert Shuffle(10**9, True, 4).rows([0, 10**15]).tolist() == [55498539, 545038479]
    blocks = Shuffle(11, "blocks", 4, 2, 2).rows(range(22)).tolist()
    assert blocks == [6, 1, 7, 0, 8, 3, 9, 2, 5, 10, 4, 7, 6, 9, 8, 1, 0, 4, 5, 3, 2, 10]
    assert Shuffle(10**9 + 7, "blocks", 4, 4096, 8).rows([0, 1, 10**15]).tolist() == [
        526116688,
        703188028,
        887478547,
    ]


def test_no_shuffle_cycles_in_order():
    assert Shuffle(3, False, 1).rows(range(7)).tolist() == [0, 1, 2, 0, 1, 2, 0]


@pytest.mark.parametrize("mode", [True, "blocks"])
def test_each_pass_is_a_new_order_of_every_row(mode):
    passes = Shuffle(1003, mode, 5, 10, 4).rows(range(3009)).reshape(3, 1003)
    assert (np.sort(passes) == np.arange(1003)).all()
    assert (passes[0] == passes[1]).mean() < 0.02 > (passes[1] == passes[2]).mean()


@given(st.integers(1, 200), st.integers(1, 40), st.integers(1, 6), st.integers(0, 2**64 - 1))
def test_windows_tile_a_pass_and_read_only_their_own_aligned_blocks(n, block_rows, window, key):
    shuffle = Shuffle(n, "blocks", key, block_rows, window)
    rows, ordinal, starts = shuffle.rows(range(2 * n)), n, []
    while ordinal < 2 * n:
        ordinals, blocks = shuffle.window_at(ordinal)
        assert ordinals.start == ordinal and len(blocks) <= window
        assert sorted(rows[ordinals]) == sorted(row for block in blocks for row in block)
        starts += [block.start for block in blocks]
        ordinal = ordinals.stop
    assert sorted(starts) == list(range(0, n, block_rows))


def test_a_short_last_block_can_come_at_any_time():
    shuffle = Shuffle(9, "blocks", 0, 2, 1)
    places = shuffle.rows(range(9 * 200)).reshape(200, 9).argmax(axis=1)
    assert set(places.tolist()) == {0, 2, 4, 6, 8}


def test_an_unknown_mode_is_refused():
    with pytest.raises(UsageError, match="blocks"):
        Shuffle(5, "block", 0)


@pytest.mark.parametrize("mode", [True, False, "blocks"])
@pytest.mark.parametrize("n", [1, 7, 250, 1013])
def test_at_the_edge_of_a_part_window_the_same_rows_are_done_whatever_the_parts(mode, n):
    whole = Shuffle(n, mode, 5, 13, 3)
    rows = whole.rows(np.arange(2 * n))
    edges = sorted({whole.next_edge(ordinal) for ordinal in range(2 * n + 1)})
    assert n in edges and max(np.diff(edges)) <= max(n // 100, 1)
    for parts in (2, 12):
        cut = Shuffle(n, mode, 5, 13, 3, parts)
        taken = cut.rows(np.arange(2 * n * parts))
        for start, stop in pairwise(edges):
            expected = (rows[start:stop, None] * parts + np.arange(parts)).ravel()
            assert sorted(taken[start * parts : stop * parts]) == sorted(expected)
        for start, stop in list(pairwise(edges))[::17]:
            assert cut.next_edge(start * parts) == start * parts
            assert cut.next_edge(start * parts + 1) == stop * parts


def test_a_part_window_holds_at_most_4096_rows_and_mixes_them():
    order = Shuffle(10**9, True, 0, parts=16)
    assert order.next_edge(1) == 4096 * 16
    assert len(set((order.rows(np.arange(256)) // 16).tolist())) > 235


def test_parts_stay_within_the_window_of_a_block_shuffle():
    order, ordinal = Shuffle(1013, "blocks", 5, 13, 3, parts=4), 0
    while ordinal < 2 * 1013 * 4:
        ordinals, blocks = order.window_at(ordinal)
        assert ordinals.start == ordinal
        assert sorted(order.rows(ordinals)) == sorted(row for block in blocks for row in block)
        ordinal = ordinals.stop
