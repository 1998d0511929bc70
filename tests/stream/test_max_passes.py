"""Caps on how often a source repeats."""

from collections import Counter

import numpy as np
import pytest

from tests.support.streams import GROWING, documents, firsts, saved_at, three_sources
from tokenmill import TokenStream, UsageError


def test_a_capped_source_drops_out_and_the_others_go_on_in_proportion():
    weights = {"a": 1, "b": 3, "c": 4}
    stream = TokenStream(three_sources(), 4, 8, weights=weights, max_passes={"c": 2})
    rows = np.array(firsts(stream, range(50)))
    assert set(Counter(rows[rows >= 2 * 10**6].tolist()).values()) == {2}
    assert np.bincount(rows[-160:] // 10**6).tolist() == [40, 120] and stream.steps is None
    assert [entry["drops_out"] for entry in stream.plan(50)] == [None, None, 25]


def test_the_stream_ends_when_every_source_has_reached_its_cap():
    stream = TokenStream(three_sources(), 4, 9, weights={"a": 1, "b": 1, "c": 9}, max_passes=2)
    assert len(list(stream)) == stream.steps == 78
    assert set(Counter(firsts(stream, range(78))).values()) == {2}
    assert stream.passes(10**6) == {"a": 2, "b": 2, "c": 2}
    with pytest.raises(IndexError, match="Raise max_passes"):
        stream[78]
    assert len(TokenStream(three_sources(), 4, 9, max_passes=2, epochs=1)) == 39


def test_caps_that_end_a_stream_before_its_next_mix_are_a_warning(caplog):
    weights = {0: {"c": 1}, 100: {"a": 1}}
    assert len(TokenStream(three_sources(), 4, 3, weights=weights, max_passes=1)) == 17
    assert "never gets to step 100" in caplog.text


def test_a_new_pass_that_the_cap_forbids_is_a_warning(caplog):
    stream = TokenStream(documents([5, 9, 2] * 99), GROWING, 2, packing="best-fit", max_passes=1)
    assert len(stream) == 5 and "'default' drops out at step 5" in caplog.text


def test_caps_change_freely_until_one_is_reached_and_then_by_a_remix():
    def make(cap):
        return TokenStream(three_sources(), 4, 6, weights={"a": 1, "c": 1}, max_passes={"c": cap})

    early, late, raised = saved_at(make(1), 10), saved_at(make(1), 30), make(2)
    raised.load_state_dict(early)
    assert firsts(raised, range(60)) == firsts(make(2), range(60))
    with pytest.raises(UsageError, match=r"max_passes=1 .*'c'.*remix=True"):
        raised.load_state_dict(late)
    raised.load_state_dict(late, remix=True)
    assert firsts(raised, range(30)) == firsts(make(1), range(30))
    assert raised.passes(99)["c"] == 2
    for cap in (2, 3):
        again = make(cap)
        again.load_state_dict(saved_at(raised, 35))
        assert firsts(again, range(40)) == firsts(raised, range(40))
