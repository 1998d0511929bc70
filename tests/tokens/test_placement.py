import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.tokens.placement import Placement, edges_of, runs


def offsets_held(placement):
    """The offsets in the base that each document holds."""
    flat, edges = runs(placement.starts, placement.sizes), edges_of(placement.lengths)
    return [flat[edges[n] : edges[n + 1]].tolist() for n in range(len(placement))]


@given(st.lists(st.integers(0, 6), min_size=1, max_size=12), st.data())
def test_taking_joining_and_cutting_do_as_lists_do(lengths, data):
    sizes = np.array(lengths)
    placement = Placement(edges_of(sizes)[:-1], sizes, np.arange(len(sizes)))
    wanted = offsets_held(placement)
    for _ in range(2):
        picks = data.draw(st.lists(st.integers(0, len(wanted) - 1), min_size=1, max_size=12))
        continues = [False, *(data.draw(st.booleans()) for _ in picks[1:])]
        placement = placement.take(np.array(picks)).joined(np.array(continues))
        joined = []
        for pick, goes_on in zip(picks, continues, strict=True):
            joined.append([*(joined.pop() if goes_on else ()), *wanted[pick]])
        edges = sorted(data.draw(st.sets(st.integers(0, sum(map(len, joined))), max_size=8)))
        starts, stops = np.array(edges[: len(edges) // 2 * 2], np.int64).reshape(-1, 2).T
        placement, cut = placement.without(starts, stops), set(runs(starts, stops - starts))
        counter = iter(range(10**6))
        wanted = [[offset for offset in each if next(counter) not in cut] for each in joined]
        assert offsets_held(Placement.concatenate([placement, placement])) == wanted * 2
