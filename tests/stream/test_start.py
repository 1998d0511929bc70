import numpy as np
import pytest

from tests.support.streams import counting, documents, firsts, saved_at
from tokenmill import TokenStream

HALVES = {"a": counting(4001), "b": counting(4001, 10**6)}


def test_a_rank_that_would_get_one_source_for_ever_keeps_its_order_and_warns(caplog):
    stream = TokenStream(HALVES, 4, 8, rank=3, world_size=8)
    assert len({int(stream[step]["source"][0]) for step in range(50)}) == 1
    (message,) = caplog.messages
    assert "rank 3" in message and "spread_sources=True" in message


@pytest.mark.parametrize(
    "options",
    [
        {"world_size": 4},
        {"weights": {"a": 2, "b": 1}},
        {"weights": {"a": 10**6, "b": 1}},
        {"spread_sources": True},
    ],
)
def test_ranks_that_get_their_share_do_not_warn(caplog, options):
    TokenStream(HALVES, 4, 8, **{"rank": 3, "world_size": 8, **options})
    assert not caplog.messages


def test_spreading_gives_each_rank_every_source_and_each_step_the_same_rows():
    ranks = [TokenStream(HALVES, 4, 8, 0, rank, 8, spread_sources=True) for rank in range(8)]
    rows = np.array([firsts(rank, range(200)) for rank in ranks])
    assert abs((rows >= 10**6).mean(axis=1) - 0.5).max() < 0.1
    assert rows.T.ravel().tolist() == firsts(
        TokenStream(HALVES, 4, 8, spread_sources=True), range(200)
    )
    unspread = np.reshape(firsts(TokenStream(HALVES, 4, 8), range(200)), (200, 8))
    assert (np.sort(rows.T) == np.sort(unspread)).all()


def test_spreading_can_be_turned_on_at_a_resume_and_leaves_the_past():
    first, spread = TokenStream(HALVES, 4, 8), TokenStream(HALVES, 4, 8, spread_sources=True)
    expected = firsts(first, range(5)) + firsts(spread, range(5, 20))
    spread.load_state_dict(saved_at(first, 5))
    spread.load_state_dict(saved_at(spread, 12))
    assert firsts(spread, range(20)) == expected


def test_packing_and_ignore_index_reach_each_source():
    data = {"chat": documents([3] * 50), "web": documents([3] * 50, 10**6)}
    batch = TokenStream(data, 8, 12, packing={"chat": "documents"}, ignore_index=-1)[0]
    padding = (batch["targets"] == -1).sum(axis=1)
    assert dict(zip(batch["source"].tolist(), padding.tolist(), strict=True)) == {0: 6, 1: 0}


def test_the_index_of_a_source_of_weight_0_is_not_read_at_the_start(monkeypatch):
    data = {"a": documents([3] * 50), "b": documents([3] * 70, 10**6)}
    options = {"packing": "best-fit", "weights": {"a": 1, "b": 0}}
    with monkeypatch.context() as patch:
        patch.setattr(data["b"], "bounds", None)
        stream = TokenStream(data, 8, 4, **options)
        next(stream)
    state = stream.state_dict()
    assert state["version"] == 1 and [one["rows"] for one in state["sources"]] == [25, 35]
    monkeypatch.setattr(data["b"], "bounds", None)
    resumed = TokenStream(data, 8, 4, **options)
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state


def test_a_source_that_makes_no_long_row_is_left_out_with_a_warning(caplog):
    stream = TokenStream({"a": counting(4001), "b": counting(99, 10**6)}, 4, 8, max_context=100)
    assert stream.passes(9)["b"] == 0
    assert "'b' is too short" in caplog.text and "left out" in caplog.text
