from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.order import Mix, exact_weights

mixes = st.lists(st.integers(0, 20) | st.integers(0, 10**12), min_size=1, max_size=12).filter(any)


def test_mixes_are_pinned():
    assert (
        "".join(map(str, Mix([450, 350, 54, 146]).pick(range(40))[0]))
        == "1030101020130101030110301010201301010301"
    )
    assert "".join(map(str, Mix([1, 1, 0, 1]).pick(range(9))[0])) == "031031031"
    assert Mix([450, 350, 54, 146]).counts(10**15 + 7) == [
        450000000000003,
        350000000000003,
        54000000000000,
        146000000000001,
    ]


@given(mixes)
def test_in_every_prefix_each_source_is_within_two_rows_of_its_share(weights):
    sources, ordinals = Mix(weights).pick(range(2000))
    for source, weight in enumerate(weights):
        mine = sources == source
        assert ordinals[mine].tolist() == list(range(mine.sum()))
        assert abs(mine.cumsum() - np.arange(1, 2001) * (weight / sum(weights))).max() < 1.7
        assert weight or not mine.any()


@given(mixes, st.integers(0, 2**60))
def test_far_rows_agree_with_counts_in_unbounded_integers(weights, row):
    mix = Mix(weights)
    (source,), (ordinal,) = mix.pick([row])
    before, after = mix.counts(row), mix.counts(row + 1)
    assert (before[source], after[source]) == (ordinal, ordinal + 1)
    for count, weight in zip(before, weights, strict=True):
        assert abs(count - Fraction(row * weight, sum(weights))) < 2


@given(mixes)
def test_weights_by_size_give_each_row_once_an_epoch(sizes):
    assert Mix(sizes).counts(3 * sum(sizes)) == [3 * size for size in sizes]


def test_a_weight_of_one_in_a_million_gets_its_rows():
    mix = Mix(list(exact_weights({"web": 0.999999, "rare": 1e-6}).values()))
    assert mix.counts(5_000_000) == [4_999_995, 5]


def test_only_ratios_matter():
    small, large = Mix([Fraction(1, 10), Fraction(3, 10)]), Mix([np.int64(10**15), 3 * 10**15])
    assert (small.pick(range(50))[0] == large.pick(range(50))[0]).all()


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=6), st.integers(0, 2**60))
def test_the_row_of_an_ordinal_is_the_inverse_of_picking(weights, row):
    mix = Mix(weights)
    (source,), (ordinal,) = mix.pick([row])
    asked = [int(ordinal) if number == source else None for number in range(len(weights))]
    assert mix.first_row(asked) == row
    assert mix.first_row(mix.counts(row)) == row
    assert mix.first_row([None] * len(weights)) is None
