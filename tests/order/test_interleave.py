import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.order.interleave import SizeMix, interleave_spans

SOURCES = st.lists(
    st.tuples(st.lists(st.integers(0, 6), max_size=12), st.integers(0, 30)), min_size=1, max_size=4
)


def batches(lengths, size):
    lengths = np.array(lengths, np.int64)
    starts = np.cumsum(lengths) - lengths
    return [(starts[at : at + size], lengths[at : at + size]) for at in range(0, 13, size)]


@given(SOURCES, st.integers(1, 12))
def test_spans_come_as_their_middles_fall_due_wherever_batches_are_cut(sources, size):
    timed = [
        ((sum(lengths[:n]) + length / 2) / pace, source, n, sum(lengths[:n]), length)
        for source, (lengths, pace) in enumerate(sources)
        for n, length in enumerate(lengths if pace else ())
    ]
    expected = [(source, *span) for due, source, _, *span in sorted(timed) if due <= 1]
    found = interleave_spans([batches(s, size) for s, _ in sources], [p for _, p in sources])
    assert [span for batch in found for span in zip(*batch, strict=True)] == expected


def test_a_mix_made_again_from_what_was_given_goes_on_alike():
    mix = SizeMix([1, 3], "start")
    mix.offer(0, np.array([4, 4, 4]))
    mix.offer(1, np.array([6, 6, 6]))
    assert mix.take().sources.tolist() == [0, 1, 1, 0, 1]
    again = SizeMix([1, 3], "start", mix.given)
    again.offer(0, np.array([4]))
    for each in (mix, again):
        each.offer(1, np.array([9, 9]))
        assert each.take().sources.tolist() == [1, 0, 1]
