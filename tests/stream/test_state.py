import copy
import json
import random

import numpy as np
import pytest

from tests.support.streams import (
    counting,
    documents,
    firsts,
    plain,
    saved_at,
    three_sources,
    unspread,
)
from tokenmill import DataError, TokenmillError, UsageError
from tokenmill.stream.state import _checksum


def make(data=None, **options):
    return unspread(data or three_sources(), **{"context_size": 4, "batch_size": 12, **options})


def loaded(state, data=None, remix=False, **options):
    stream = make(data, **options)
    stream.load_state_dict(state, remix)
    return stream


def of_source(rows, millions):
    return [row for row in rows if row // 10**6 == millions]


def alone(name, count):
    return firsts(make(source=name, batch_size=1), range(count))


def test_the_format_of_a_state_is_pinned():
    stream = make({"web": counting(801)}, batch_size={0: 2, 3: 4}, shuffle="blocks", epochs=1.5)
    cut = {"rows": 200, "block_rows": 1047267, "window_blocks": 2}
    cut |= {"overlong": 0, "lost_tokens": 0, "lost_targets": 0}
    state = saved_at(stream, 5)
    assert state.pop("checksum") == _checksum(state)
    assert state == {
        "format": "tokenmill-stream",
        "version": 3,
        "step": 5,
        "rows": 14,
        "context_size": [[0, 4]],
        "longest_context": [[0, 4]],
        "max_context": None,
        "seed": 0,
        "shuffle": "blocks",
        "split": "train",
        "ignore_index": -100,
        "epochs": "3/2",
        "boundaries": False,
        "dtype": None,
        "eos_id": None,
        "partial": False,
        "train_on_all": False,
        "batch_size": [[0, 2], [3, 4]],
        "weights": [[0, ["1"]]],
        "max_passes": [[0, [None]]],
        "skips": [],
        "spread_sources": [[0, False]],
        "remixed_at": 0,
        "sources": [
            {
                "name": "web",
                "first_name": "web",
                "identity": "5973d3b0ac8e5901",
                "tokens": 801,
                "packing": "concat",
                "overlong": None,
                "divisible": True,
                "cuts": [[4, cut]],
                "aliases": [],
                "restrictions": [],
                "eos_id": None,
                "revision": None,
                "dropped": False,
            }
        ],
    }


def test_a_state_is_small_json_and_the_same_on_every_rank():
    stream = make(rank=0, world_size=2)
    assert saved_at(stream, 10**9) == stream.state_dict() == saved_at(make(), 10**9)
    assert len(json.dumps(stream.state_dict())) < 2000


@pytest.mark.parametrize("packing", ["concat", "windows", "documents", "best-fit"])
def test_resuming_twice_on_other_numbers_of_ranks_continues_the_same_batches(packing):
    data = {"a": documents([3, 11, 6] * 20), "b": documents([9] * 30, 10**6)}
    options = {
        "packing": packing,
        "batch_size": {0: 6, 4: 12},
        "weights": {0: {"a": 2, "b": 1}, 9: {"a": 1, "b": 4}},
    }
    unbroken = make(data, **options)
    state, step = unbroken.state_dict(), 0
    for world_size in (2, 3, 1):
        ranks = [
            loaded(state, data, rank=rank, world_size=world_size, **options)
            for rank in range(world_size)
        ]
        for _ in range(7):
            together = np.concatenate([next(rank)["targets"] for rank in ranks])
            assert (together == unbroken[step]["targets"]).all()
            step += 1
        state = json.loads(json.dumps(ranks[-1].state_dict()))


def test_schedules_may_differ_from_the_states_step_on():
    state = saved_at(make(weights={"a": 1, "b": 2}), 10)
    options = {"weights": {0: {"a": 2, "b": 4}, 10: {"c": 1}}, "batch_size": {0: 12, 10: 3}}
    assert firsts(loaded(state, **options), range(20)) == firsts(make(**options), range(20))


def test_a_run_can_be_given_more_epochs():
    short = make(epochs=1)
    list(short)
    assert len(list(loaded(short.state_dict(), epochs=1))) == 0
    assert plain(next(loaded(short.state_dict(), epochs=2))) == plain(make()[29])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "seed=0.*seed=1"),
        ({"shuffle": "blocks"}, "shuffle=True"),
        ({"split": "val"}, "split='train'"),
        ({"packing": "best-fit", "eos_id": 7}, "packing='concat'"),
        ({"data": three_sources() | {"b": counting(403, 5)}}, "'b' is other data"),
    ],
)
@pytest.mark.parametrize("remix", [False, True])
def test_a_state_for_other_rows_is_refused_with_the_difference(options, message, remix):
    with pytest.raises(UsageError, match=message):
        loaded(saved_at(make(), 10), remix=remix, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_size": 5}, "context_size=4.*context_size=5"),
        ({"max_passes": 0.2}, "max_passes=None for the source '.', .* max_passes=0.2"),
        ({"batch_size": 6}, r"batch_size=\{0: 12, 10: 6\}"),
        ({"batch_size": {0: 12, 9: 6}}, "batch_size 12 at step 9"),
        ({"weights": {0: None, 4: {"a": 1}}}, r"at step 4, but this stream has \{a: 1\}"),
        ({"source": "a"}, "sources a, b, c, but this stream has a"),
        ({"data": three_sources() | {"d": counting(9, 7)}}, "has a, b, c, d"),
        ({"data": dict(zip("bac", three_sources().values(), strict=True))}, "'a' is now 'b'"),
    ],
)
def test_another_mix_needs_remix_and_a_refusal_changes_nothing(options, message):
    stream, state = make(**options), saved_at(make(), 10)
    before = saved_at(stream, 3)
    with pytest.raises(UsageError, match=message + ".*remix=True"):
        stream.load_state_dict(state)
    assert stream.state_dict() == before
    stream.load_state_dict(state, remix=True)
    assert stream.step == 10 and stream.tokens_before(10) == 480


def test_a_remix_adds_a_source_and_the_old_ones_continue_where_they_were():
    first = make({name: three_sources()[name] for name in "bc"}, batch_size=7)
    second = loaded(saved_at(first, 9), remix=True, weights={"a": 2, "b": 1, "c": 1})
    assert firsts(second, range(9)) == firsts(first, range(9))
    rows = firsts(second, range(50))
    assert np.bincount(np.array(rows[63:]) // 10**6).tolist() == [246, 123, 123]
    for millions, name in enumerate("abc"):
        assert of_source(rows, millions) == alone(name, len(of_source(rows, millions)))
    batch = next(second)
    assert (batch["source"] == batch["input_ids"][:, 0] // 10**6).all()


def test_a_source_that_a_remix_renames_keeps_its_order():
    first = make(counting(801))
    data = {"old": counting(801), "default": counting(403, 10**6)}
    second = loaded(saved_at(first, 5), data, remix=True)
    old = of_source(firsts(second, range(40)), 0)
    assert old == firsts(first, range(40))[: len(old)]


@pytest.mark.parametrize("remix", [False, True])
@pytest.mark.parametrize("step", [3, 9, 14])
def test_a_remixed_run_resumes_with_the_script_that_remixed_it(remix, step):
    options = {"weights": {"a": 5, "c": 2}, "batch_size": 5}
    second = loaded(saved_at(make(source="c"), 9), remix=True, **options)
    third = loaded(saved_at(second, step), remix=remix, **options)
    assert firsts(third, range(30)) == firsts(second, range(30))
    assert third.state_dict() == second.state_dict()


def test_a_state_saved_after_seeking_back_before_a_remix_still_guards_the_remixed_mix():
    second = loaded(saved_at(make(), 9), remix=True, weights={"a": 5, "c": 2})
    state = saved_at(second, 3)
    with pytest.raises(UsageError, match="at step 9"):
        loaded(state, weights={"b": 1})
    assert of_source(firsts(loaded(state, remix=True, weights={"b": 1}), range(3, 9)), 0) == []


@pytest.mark.parametrize("field", ["block_rows", "window_blocks"])
def test_the_same_tokens_in_blocks_of_another_shape_are_refused(field):
    # Blocks of 40 and 41 tokens both hold 10 rows, but not as many of them make a window.
    # Blocks of 2**24 tokens and of 4,000 fewer hold other rows, but two of either make a window.
    then, now = {"block_rows": (2**24, 2**24 - 4000), "window_blocks": (40, 41)}[field]
    state = saved_at(make(counting(801, block_tokens=then)), 5)
    with pytest.raises(UsageError, match=field):
        loaded(state, counting(801, block_tokens=now))


def test_a_dropped_source_can_come_back_and_continue():
    first = make()
    second = loaded(saved_at(first, 4), remix=True, source="a")
    with pytest.raises(UsageError, match="reads the source 'b'"):
        second[0]
    second = loaded(saved_at(second, 6), source="a")
    rows = firsts(loaded(saved_at(second, 8), remix=True), range(20))
    assert rows[:96] == firsts(first, range(4)) + firsts(second, range(4, 8))
    assert of_source(rows, 1) == alone("b", len(of_source(rows, 1)))


def test_the_same_data_under_two_names_resumes():
    data = {"x": counting(801), "y": counting(801)}
    assert plain(next(loaded(saved_at(make(data), 5), data))) == plain(make(data)[5])


def test_a_state_holds_no_path_and_follows_moved_data(tmp_path):
    np.arange(999, dtype="<u2").tofile(tmp_path / "here.bin")
    stream = make(tmp_path / "here.bin", dtype="uint16")
    state, expected = saved_at(stream, 5), plain(stream[5])
    assert "here" not in json.dumps(state).replace("where", "")
    (tmp_path / "here.bin").rename(tmp_path / "there.bin")
    assert plain(next(loaded(state, tmp_path / "there.bin", dtype="uint16"))) == expected


def test_what_is_no_state_or_a_newer_one_is_told_apart():
    for wrong in (None, [], {}, {"step": 3}, "state.json"):
        with pytest.raises(UsageError, match="not the state"):
            loaded(wrong)
    with pytest.raises(DataError, match="Upgrade"):
        loaded({**make().state_dict(), "version": 4})
    with pytest.raises(DataError, match="seek"):
        loaded({**make().state_dict(), "step": 2})


JUNK = [None, True, -1, 0, 1, 7, 2**62, 10**30, 1.5, "", "x", "1/0", "1e999999999", "1/2", [], {}]
JUNK += [[[]], [0], [[0, 0]], [[0, ["1"]]], {"name": 1}, b"x"]


def mutated(state, rng):
    state = holder = copy.deepcopy(state)
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if isinstance(holder[key], list) or isinstance(key, int):
            if isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.9:
                holder = holder[key]
                continue
        elif holder is state and rng.random() < 0.6:
            continue
        if rng.random() < 0.15:
            del holder[key]
        else:
            holder[key] = rng.choice(JUNK)
        return state


@pytest.fixture(scope="module", params=["plain", "growing"])
def remixed(request):
    first = make(source="c", batch_size={0: 3, 2: 5})
    if request.param == "growing":
        first = make(source="c", batch_size=3, context_size={0: 1, 4: 2}, max_passes=0.9)
        first.skip(2, at=3)
    stream = loaded(saved_at(first, 9), remix=True)
    return stream, saved_at(stream, 20)


def test_a_mutated_state_gives_the_right_batches_or_an_error(remixed):
    (stream, state), rng, refused = remixed, random.Random(0), 0
    for _ in range(750):
        other = make()
        try:
            other.load_state_dict(mutated(state, rng), rng.random() < 0.5)
        except TokenmillError:
            refused += 1
        else:
            assert plain(next(other)) == plain(stream[20])
    assert refused > 600


def test_a_mutated_state_under_a_fresh_checksum_raises_only_our_errors(remixed):
    (_, state), rng, accepted = remixed, random.Random(1), 0
    for _ in range(1000):
        changed = mutated(state, rng)
        changed.pop("checksum", None)
        other = make()
        try:
            changed["checksum"] = "" if "b'x'" in str(changed) else _checksum(changed)
            other.load_state_dict(changed, rng.random() < 0.5)
            assert other.context_size == next(other)["targets"].shape[1]
            other.passes(30)
            str(other.plan(30))
            accepted += 1
        except TokenmillError:
            pass
    assert 50 < accepted < 500
