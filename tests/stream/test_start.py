import numpy as np
import pytest

from tests.support.streams import counting, documents, firsts, loaded, saved_at, unspread
from tokenmill import TokenStream, UsageError

HALVES = {"a": counting(4001), "b": counting(4001, 10**6)}


def test_by_default_each_rank_gets_every_source_and_each_step_the_same_rows():
    ranks = [TokenStream(HALVES, 4, 8, 0, rank, 8) for rank in range(8)]
    rows = np.array([firsts(rank, range(200)) for rank in ranks])
    assert abs((rows >= 10**6).mean(axis=1) - 0.5).max() < 0.1
    assert rows.T.ravel().tolist() == firsts(TokenStream(HALVES, 4, 8), range(200))
    in_order = np.reshape(firsts(unspread(HALVES, 4, 8), range(200)), (200, 8))
    assert (np.sort(rows.T) == np.sort(in_order)).all()


def test_spreading_can_be_turned_on_at_a_resume_and_leaves_the_past():
    first, spread = unspread(HALVES, 4, 8), TokenStream(HALVES, 4, 8, spread_sources=True)
    expected = firsts(first, range(5)) + firsts(spread, range(5, 20))
    spread.load_state_dict(saved_at(first, 5))
    spread.load_state_dict(saved_at(spread, 12))
    assert firsts(spread, range(20)) == expected


def test_a_state_keeps_its_own_spreading_unless_the_stream_names_one():
    first = unspread(HALVES, 4, 8)
    assert firsts(loaded(saved_at(first, 5), HALVES, 4, 8), range(20)) == firsts(first, range(20))


def test_a_single_source_is_not_spread_until_a_remix_adds_another():
    first = TokenStream({"a": HALVES["a"]}, 4, 8, shuffle=False)
    assert firsts(first, [0]) == list(range(0, 32, 4))
    mixed = loaded(saved_at(first, 1), HALVES, 4, 8, 0, 3, 8, shuffle=False, remix=True)
    assert {int(mixed[step]["source"][0]) for step in range(1, 50)} == {0, 1}


def test_packing_and_ignore_index_reach_each_source():
    data = {"chat": documents([3] * 50), "web": documents([3] * 50, 10**6)}
    batch = TokenStream(data, 8, 12, packing={"chat": "documents"}, ignore_index=-1)[0]
    padding = (batch["targets"] == -1).sum(axis=1)
    assert dict(zip(batch["source"].tolist(), padding.tolist(), strict=True)) == {0: 6, 1: 0}


def test_the_index_of_a_source_of_weight_0_is_never_read(monkeypatch):
    data = {"a": documents([3] * 50), "b": documents([3] * 70, 10**6)}
    options = {"packing": "best-fit", "weights": {"a": 1, "b": 0}}
    monkeypatch.setattr(data["b"], "bounds", None)
    stream = TokenStream(data, 8, 4, **options)
    next(stream)
    state = stream.state_dict()
    resumed = TokenStream(data, 8, 4, **options)
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state


def test_a_source_that_makes_no_long_row_is_left_out_with_a_warning(caplog):
    stream = TokenStream({"a": counting(4001), "b": counting(99, 10**6)}, 4, 8, max_context=100)
    assert stream.passes(9)["b"] == 0
    assert "'b' is too short" in caplog.text and "left out" in caplog.text


def test_a_source_that_would_lose_more_than_a_row_is_refused():
    data = {"a": documents([90] * 9), "b": documents([3] * 500, 10**6)}
    with pytest.raises(UsageError, match=r"'b' is too short.*weight 0"):
        TokenStream(data, 8, 2, packing="windows")
