from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.order import CappedMix, Mix

MOST = 150


def one_by_one(sizes, weights):
    live = [source for source, weight in enumerate(weights) if weight]
    used, rows, turn = [0] * len(sizes), [], 0
    while live and len(rows) < MOST:
        source = live[Mix([weights[each] for each in live]).pick([turn])[0][0]]
        if used[source] == sizes[source]:
            live.remove(source)
            turn = 0
        else:
            rows.append((source, used[source]))
            used[source] += 1
            turn += 1
    return rows


@given(
    st.lists(
        st.tuples(st.none() | st.integers(0, 25), st.integers(0, 1000)), min_size=1, max_size=5
    )
)
def test_random_access_equals_dealing_rows_one_by_one(sources):
    sizes, weights = zip(*sources, strict=True)
    mix, expected = CappedMix(sizes, weights), one_by_one(sizes, weights)
    assert mix.rows == (len(expected) if len(expected) < MOST else None)
    for start in (0, len(expected) // 2, len(expected)):
        picked = mix.pick(np.arange(start, len(expected)))
        assert list(zip(*picked, strict=True)) == expected[start:]
        before = [source for source, _ in expected[:start]]
        assert mix.counts(start) == [before.count(source) for source in range(len(sizes))]


def test_the_last_rows_of_a_trillion_are_reached_without_replay():
    mix = CappedMix([10**12, 5], [Fraction(1), Fraction(1, 10**6)])
    source, ordinal = mix.pick([mix.rows - 2, mix.rows - 1])
    assert not np.any(source)
    assert ordinal.tolist() == [10**12 - 2, 10**12 - 1]
    assert [source for _, source in mix.drops] == [1, 0]
