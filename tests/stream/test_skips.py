"""Passing over the rows of some steps."""

from copy import copy

import pytest

from tests.support.streams import (
    counting,
    firsts,
    plain,
    saved_at,
    targets,
    three_sources,
    unspread,
)
from tokenmill import TokenStream, UsageError


def test_a_skip_passes_over_rows_and_leaves_steps_schedules_and_counts_alone():
    sizes = {0: 2, 10: 4, 12: 8}
    stream, whole = unspread(three_sources(), 4, sizes), unspread(three_sources(), 4, 1)
    stream.seek(10)
    stream.skip(5)
    assert stream.step == 10 and stream.tokens_before(13) == 4 * 36
    assert firsts(stream, range(13)) == firsts(whole, [*range(20), *range(40, 56)])
    assert sum(entry["skipped"] for entry in stream.plan(13)) == 80


def test_a_skip_takes_the_context_and_the_weights_of_its_step():
    options = {"context_size": {0: 2, 5: 4}, "batch_size": 3, "weights": {0: None, 5: {"b": 1}}}
    stream, whole = (TokenStream(three_sources(), **options) for _ in range(2))
    stream.skip(7, at=5)
    assert targets(stream, range(9)) == targets(whole, [*range(5), *range(12, 16)])


@pytest.mark.parametrize("limit", ["max_passes", "epochs"])
def test_skipped_rows_count_towards_the_end(limit):
    stream = TokenStream(counting(401), 4, 5, **{limit: 1})
    stream.skip(3, at=4)
    assert len(stream) == 17
    stream.skip(99, at=10)
    assert len(list(stream)) == 10


@pytest.mark.parametrize("saved_step", [2, 6, 9])
@pytest.mark.parametrize("skip_first", [False, True])
def test_a_requeued_script_may_repeat_its_skip_before_or_after_loading(saved_step, skip_first):
    first, second = (TokenStream(three_sources(), 4, 3) for _ in range(2))
    if saved_step > 2:
        first.skip(4, at=6)
    state = saved_at(first, saved_step)
    first.skip(4, at=6)
    if skip_first:
        second.skip(4, at=6)
    second.load_state_dict(state)
    if not skip_first:
        second.skip(4, at=6)
    assert second.state_dict() == first.state_dict()
    assert firsts(second, range(20)) == firsts(first, range(20))


def test_a_skip_cannot_change_the_past_but_can_be_changed_until_then():
    stream = TokenStream(three_sources(), 4, 3)
    before, twin = saved_at(stream, 9), copy(stream)
    with pytest.raises(UsageError, match="seek back"):
        stream.skip(2, at=8)
    stream.skip(2)
    stream.skip(3)
    assert plain(stream[9]) == plain(twin[12]) and twin.state_dict() == before
    with pytest.raises(UsageError, match="skipped 0 there"):
        stream.load_state_dict(saved_at(twin, 10))
    stream.skip(0)
    assert stream.state_dict() == before
