"""Whole runs: contexts that change, alone and together with caps and skips."""

import json
import pickle
import random
from collections import Counter

import numpy as np
import pytest

from tests.support.array_tokens import ArrayTokens
from tests.support.longcrawl import write_array
from tests.support.streams import (
    EOS,
    GROWING,
    counting,
    documents,
    firsts,
    loaded,
    plain,
    saved_at,
    targets,
    three_sources,
)
from tokenmill import TokenStream, UsageError
from tokenmill.stream import source


def random_run(rng):
    """Data whose every token is unique, the options of a stream over it, and its skips."""
    lengths = [rng.randint(2, 30) for _ in range(rng.randint(30, 60))]
    data = {
        "concat": counting(rng.choice([300, 700, 3000]), block_tokens=rng.choice([None, 100])),
        "windows": ArrayTokens(
            10**6 + np.arange(rng.randint(8, 20) * 26).reshape(-1, 26), eos_id=EOS
        ),
        "other": documents(lengths, 2 * 10**6),
    }

    def schedule(value):
        return {step: value() for step in [0, *rng.sample(range(1, 24), rng.randint(0, 3))]}

    def weights():
        mix = {name: rng.choice([0, 1, 2, 5]) for name in data}
        return mix if any(mix.values()) else None

    options = {
        "context_size": schedule(lambda: rng.choice([2, 3, 4, 6, 12])),
        "max_context": 12,
        "weights": schedule(weights),
        "packing": {"other": rng.choice(["documents", "best-fit", "windows", "concat"])},
        "max_passes": rng.choice([None, 2, {name: rng.choice([0.5, 1, 3, None]) for name in data}]),
        "shuffle": rng.choice([True, True, False, "blocks"]),
        "spread_sources": rng.random() < 0.3,
        "seed": rng.randrange(100),
    }
    if rng.random() < 0.5:
        options["batch_size"] = schedule(lambda: rng.choice([6, 12]))
    else:
        options["batch_tokens"] = 72
    return data, options, {rng.randrange(24): rng.randint(1, 4) for _ in range(rng.randint(0, 2))}


@pytest.mark.parametrize("seed", range(25))
def test_a_random_run_repeats_nothing_in_a_pass_and_resumes_to_the_same_batches(seed):
    rng = random.Random(seed)
    data, options, skips = random_run(rng)
    unbroken = TokenStream(data, **options)
    for at, n in sorted(skips.items()):
        if at < (unbroken.steps or 30) - 1:
            unbroken.skip(n, at + 1)
    steps = min(unbroken.steps or 30, 30)

    seen, trained, caps = Counter(), Counter(), options["max_passes"]
    batches = [unbroken[step] for step in range(steps)]
    for step, batch in enumerate(batches):
        assert batch["targets"].shape == (
            unbroken.batch_size_at(step),
            unbroken.context_size_at(step),
        )
        for place, row in zip(unbroken.locate(step), batch["targets"].tolist(), strict=True):
            seen.update((place.passes, token) for token in row if token >= 0)
            trained[place.source] += len(row)
            cap = caps[place.source] if isinstance(caps, dict) else caps
            assert cap is None or place.passes < cap
    assert set(seen.values()) == {1}
    plan = unbroken.plan(steps)
    assert +Counter(plan.tokens) == trained and trained.total() == unbroken.tokens_before(steps)
    assert plan.passes.items() <= unbroken.passes(steps).items()

    state, stops = None, sorted({*rng.sample(range(1, 31), 3), steps})
    for start, stop in zip([0, *stops], stops[: stops.index(steps) + 1], strict=False):
        # Each job knows only the contexts and the skips that come before its own end.
        contexts = {at: size for at, size in options["context_size"].items() if at < stop}
        ranks, parts = rng.choice([1, 2, 3]), []
        for rank in range(ranks):
            job = {**options, "context_size": contexts, "rank": rank, "world_size": ranks}
            stream = loaded(state, data, **job) if state else TokenStream(data, **job)
            for at, n in unbroken.skips.items():
                if at < stop:
                    stream.skip(n, at)
            parts.append([next(stream) for _ in range(start, stop)])
        for step, *mine in zip(range(start, stop), *parts, strict=True):
            for name, array in batches[step].items():
                assert np.array_equal(np.concatenate([part[name] for part in mine]), array)
        state = json.loads(json.dumps(stream.state_dict()))


@pytest.mark.parametrize("seed", range(15))
def test_a_run_remixed_at_random_keeps_its_past_and_repeats_nothing_in_a_pass(seed):
    rng = random.Random(seed)
    data, options, _ = random_run(rng)
    stream, past, seen = TokenStream(data, **options), [], Counter()
    for _ in range(4):
        for _, batch in zip(range(rng.randint(0, 6)), stream, strict=False):
            for place, row in zip(stream.locate(len(past)), batch["targets"].tolist(), strict=True):
                seen.update((place.passes, token) for token in row if token >= 0)
            past.append(plain(batch))
        state = json.loads(json.dumps(stream.state_dict()))
        assert loaded(state, data, **options).state_dict() == state
        kept = {name: options[name] for name in ("packing", "shuffle", "seed")}
        options = random_run(rng)[1] | kept
        if rng.random() < 0.5:
            options |= {"context_size": rng.choice([2, 4, 12]), "max_context": None}
        stream = loaded(state, data, remix=True, **options)
        stream.skip(rng.randint(0, 1))
        assert [plain(stream[step]) for step in range(len(past))] == past
        assert sum(stream.plan(len(past)).tokens.values()) == stream.tokens_before(len(past))
    assert set(seen.values()) == {1}


def test_the_order_of_a_growing_run_is_pinned():
    stream = TokenStream(counting(8001), GROWING, 3)
    assert firsts(stream, [0, 4, 5, 9, 10**9]) == [
        5600,
        676,
        614,
        6014,
        1172,
        2128,
        7936,
        16,
        6444,
        944,
        3672,
        2040,
        3560,
        4344,
        8,
    ]
    data = {"a": counting(8001, block_tokens=2**23), "b": documents([5, 9, 2] * 99, 10**6)}
    options = {"packing": {"b": "best-fit"}, "max_passes": {"b": 2.1}, "spread_sources": True}
    stream = TokenStream(data, GROWING, batch_tokens=16, weights={"a": 1, "b": 1}, **options)
    stream.skip(2, at=6)
    assert firsts(stream, [4]) == [1000500, 5658, 1001337, 3050, 1000932, 7070, 1000729, 290]
    assert firsts(stream, [6, 9, 99]) == [1001492, 6964, 1000916, 2696, 1000688, 7216, 1568, 2816]
    assert saved_at(stream, 7)["checksum"] == "a081ed8eb56e9e64"


def test_at_the_longest_context_the_order_is_that_of_a_plain_stream():
    planned = TokenStream(three_sources(), {0: 4, 30: 2}, 6)
    assert firsts(planned, range(30)) == firsts(TokenStream(three_sources(), 4, 6), range(30))


@pytest.mark.parametrize("batch_size", [1, 50])
@pytest.mark.parametrize("shuffle", [True, False, "blocks"])
def test_a_change_passes_over_less_than_a_hundredth_of_the_long_rows(batch_size, shuffle):
    stream = TokenStream(counting(8001), GROWING, batch_size, shuffle=shuffle, max_passes=1)
    passed_over = [entry["passed_over"] for entry in stream.plan()]
    assert passed_over[0] == 0 and max(passed_over) < 80
    seen = targets(stream, range(len(stream)))
    assert len(set(seen)) == len(seen)
    assert 0 <= 8000 - len(seen) - sum(passed_over) < 8 * batch_size


def test_one_epoch_of_a_growing_run_repeats_nothing():
    stream = TokenStream(counting(8001), GROWING, 3, epochs=1)
    assert len(stream) == len(TokenStream(counting(8001), GROWING, 3, max_passes=1))


def test_a_short_window_is_behind_an_eos_and_within_its_document():
    data = ArrayTokens(np.arange(180).reshape(10, 18), eos_id=EOS)
    stream = TokenStream(data, {0: 2, 4: 8}, 2, max_passes=1)
    assert all((batch["input_ids"][:, 0] == EOS).all() for batch in stream)
    assert sorted(targets(stream, range(len(stream)))) == [t for t in range(180) if t % 18 < 16]


@pytest.mark.parametrize("options", [{"packing": "best-fit"}, {"shuffle": "offsets"}])
def test_other_packings_begin_a_new_pass_at_each_change_and_the_plan_says_so(options):
    stream = TokenStream(documents([5, 9, 2] * 99), GROWING, 2, **options)
    assert [stream.locate(step)[0].passes for step in (4, 5, 8, 9)] == [0, 1, 1, 2]
    assert [entry["new_pass"] for entry in stream.plan(12)] == [False, True, True]
    assert str(stream.plan(12)).count("begins a new pass") == 2


def test_batch_tokens_hold_steady_and_may_ramp():
    stream = TokenStream(counting(999), GROWING, batch_tokens={0: 8, 2: 32})
    assert [stream[step]["targets"].shape for step in (0, 2, 5, 9)] == [
        (4, 2),
        (16, 2),
        (8, 4),
        (4, 8),
    ]
    assert stream.tokens_before(12) == 2 * 8 + 10 * 32
    assert stream.batch_sizes == {0: 4, 2: 16, 5: 8, 9: 4} and stream.context_sizes == GROWING
    stream.seek(5)
    assert stream.context_size == 4


@pytest.mark.parametrize("again", [{"max_context": 8}, {}])
def test_max_context_lets_a_resumed_run_choose_its_contexts(again):
    data = counting(8001)
    state = saved_at(TokenStream(data, 2, 3, max_context=8), 5)
    unbroken = TokenStream(data, {0: 2, 5: 4}, 3, max_context=8)
    resumed = loaded(state, data, {0: 2, 5: 4}, 3, **again)
    assert targets(resumed, range(20)) == targets(unbroken, range(20))
    with pytest.raises(UsageError, match=r"pass context_size=\{0: 2, 5: 4\}"):
        loaded(state, data, 4, 3, **again)
    remixed = loaded(state, data, 4, 3, remix=True, **again)
    assert targets(remixed, range(20)) == targets(unbroken, range(20))


@pytest.mark.parametrize("context", [8, {0: 2, 100: 8}, 5])
def test_a_remix_to_an_unplanned_context_begins_a_new_pass_and_says_what_repeats(context, caplog):
    data, first = counting(1601), TokenStream(counting(1601), 2, 2)
    state = saved_at(first, 100)
    with pytest.raises(UsageError, match=r"context_size=2.*remix=True"):
        loaded(state, data, context, 2)
    second = loaded(state, data, context, 2, remix=True)
    assert "400 tokens, 25% of the pass" in caplog.text
    assert targets(second, range(100)) == targets(first, range(100))
    one_pass = range(100, 100 + 800 // second.context_size)
    assert sorted(targets(second, one_pass)) == list(range(1, 1601))
    third = loaded(saved_at(second, 110), data, context, 2)
    assert targets(third, range(90, 120)) == targets(second, range(90, 120))


def test_a_source_that_was_dropped_while_the_context_grew_goes_on_without_repeats():
    data = {"a": counting(8001), "b": counting(8001, 10**6)}
    options = {"context_size": GROWING, "batch_size": 3}
    state = saved_at(TokenStream(data, **options), 3)
    state = saved_at(loaded(state, data, source="a", remix=True, **options), 12)
    seen = targets(loaded(state, data, remix=True, **options), range(100))
    assert len(set(seen)) == len(seen)


def test_a_plan_is_plain_data_that_prints_as_a_table():
    stream = TokenStream(three_sources(), {0: 2, 10: 4}, 8, weights={"a": 3, "c": 1}, max_passes=1)
    stream.skip(1, at=12)
    plan = stream.plan()
    assert json.loads(json.dumps(plan)) == plan == pickle.loads(pickle.dumps(plan))
    assert str(plan).splitlines() == [
        "  steps     source  context  batch  tokens  passes",
        "  0 to 9    a             2      8     120    0.15",
        "            c             2      8      40    0.20",
        "  10 to 34  a             4      8     644    0.98  skips 24 tokens",
        "            c             4      8     156    1.00  skips 8 tokens, drops out at step 29",
        "  all       a                          764    0.98",
        "            c                          196    1.00",
        "35 steps, 960 tokens. Then max_passes ends the stream.",
    ]
    assert stream.plan(10**9) == plan and stream.plan(0) == []
    with pytest.raises(UsageError, match="how many steps"):
        TokenStream(three_sources(), 4, 8).plan()


def test_any_step_of_a_long_run_is_reached_at_once():
    stream = TokenStream(three_sources(), {0: 1, 10**12: 4}, 8, max_passes={"c": 10**6})
    stream.skip(10**9, at=10**10)
    assert stream[10**15]["targets"].shape == (8, 4) and stream.passes(10**15)["c"] == 10**6
    assert sum(stream.plan(10**15).tokens.values()) == stream.tokens_before(10**15)


@pytest.mark.parametrize(
    "options",
    [
        {"context_size": {0: 2, 9: 4}},
        {"max_context": 8},
        {"batch_tokens": 16},
        {"max_passes": 3},
        {"packing": {"a": "concat"}},
        {"ignore_index": -1},
        {"spread_sources": True},
    ],
)
def test_a_state_with_a_new_option_resumes(options):
    options = (
        {"context_size": 4} | ({} if "batch_tokens" in options else {"batch_size": 4}) | options
    )
    stream = TokenStream(three_sources(), **options)
    state = saved_at(stream, 12)
    resumed = loaded(state, three_sources(), **options)
    assert resumed.state_dict() == state
    assert plain(next(resumed)) == plain(stream[12])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_size": {0: 3, 5: 4}}, "3 does not divide the longest context, 4"),
        ({"max_context": 6}, "4 does not divide"),
        ({"max_context": 2}, "above max_context"),
        ({"max_context": 900}, "'a' is too short.*no row of 900.*Lower max_context"),
        ({"context_size": {3: 4}}, "begin at step 0"),
        ({"context_size": {0: 1, 5: 200}}, "too short for one batch"),
        ({"batch_tokens": 16}, "not both"),
        ({"max_passes": 0}, "max_passes"),
        ({"max_passes": {"d": 1}}, "no source 'd'"),
        ({"max_passes": 0.01}, "Raise max_passes"),
        ({"packing": {"d": "concat"}}, "no source 'd'"),
        ({"packing": {"a": "bestfit"}}, "best-fit"),
        ({"ignore_index": 0}, "ignore_index"),
    ],
)
def test_a_run_that_cannot_be_is_refused_when_the_stream_is_made(options, message):
    with pytest.raises(UsageError, match=message):
        TokenStream(three_sources(), **{"context_size": 4, "batch_size": 8, **options})


def test_batch_tokens_must_be_whole_rows_on_every_rank():
    with pytest.raises(UsageError, match="no whole number of rows of 8"):
        TokenStream(counting(999), GROWING, batch_tokens=20)
    with pytest.raises(UsageError, match="2 ranks cannot divide"):
        TokenStream(counting(999), GROWING, batch_tokens=24, rank=0, world_size=2)


def test_a_growing_run_over_a_remote_array_requests_each_chunk_once(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_DECODED_WINDOW_TOKENS", 1)
    rows = np.arange(500 * 64, dtype=np.uint16).reshape(500, 64)
    path = write_array(tmp_path / "own.zarr", rows, chunks=(101, 32))
    options = {"batch_tokens": 128, "max_passes": 1, "eos_id": 50256}
    contexts = {0: 4, 71: 16, 143: 32}
    remote, local = (TokenStream(at, contexts, **options) for at in (hub.serve(path), path))
    seen = targets(remote, range(len(remote)))
    assert seen == targets(local, range(len(local)))
    assert len(set(seen)) == len(seen) > 0.97 * rows.size
    # Each block is read to its end before the next, so one decoded block at a time is enough.
    assert np.count_nonzero(np.diff(np.array(seen) // (101 * 64))) == 4
    chunks = Counter(r.file for r in hub.requests if r.file and r.file[-1].isdigit() and r.sent)
    assert len(chunks) == 10 and set(chunks.values()) == {1}


def test_boundaries_hold_in_rows_that_are_parts_of_longer_ones():
    stream = TokenStream(documents([7] * 99), GROWING, 6, boundaries=True)
    for step in (0, 5, 9):
        batch = stream[step]
        assert (batch["document_ids"] == batch["input_ids"] // 7).all()
        assert ((batch["targets"] < 0) == (batch["input_ids"] % 7 == 6)).all()
