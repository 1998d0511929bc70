"""Match a saved state with the stream at hand, or say what differs.

After a remix, the schedules before `remixed_at` are history, which a later resume takes from the
state. From there to the state's step, the stream's own schedules must agree with the state's.
"""

import dataclasses
import operator
from collections.abc import Mapping
from fractions import Fraction

from tokenmill.errors import UsageError
from tokenmill.report import log
from tokenmill.splits import split_of
from tokenmill.stream.inputs import by_source
from tokenmill.stream.matching import match_sources, merge_sources
from tokenmill.stream.packing.conversations import UNSET
from tokenmill.stream.schedule import Schedule
from tokenmill.stream.source import RowCutter, SourceRecord
from tokenmill.stream.spec import StreamSpec
from tokenmill.stream.state import Caps, Shares, StreamState
from tokenmill.stream.timeline import Timeline


def adopt_options(
    cutters: list[RowCutter], spec: StreamSpec, saved: StreamState
) -> tuple[list[RowCutter], StreamSpec]:
    """Take from a saved state each option that the user, whose options are `spec`, left open.

    So a run goes on in its order even if a default has changed since it began.
    """
    inputs = [cutter.input for cutter in cutters]
    slots = match_sources(saved.sources, [cutter.record() for cutter in cutters])
    if spec.boundaries is None:
        added = [cutter for number, cutter in enumerate(cutters) if number not in slots]
        boundaries = saved.spec.boundaries or any(cutter.overlong for cutter in added)
        spec = dataclasses.replace(spec, boundaries=boundaries)
    if spec.spread_sources.values == (None,):
        spread = Schedule.of({0: saved.spec.spread_sources.values[-1]})
        spec = dataclasses.replace(spec, spread_sources=spread)
    continuing = []
    for number, packing in enumerate(by_source(inputs, spec.packing)):
        cutter = cutters[number]
        record = saved.sources[slots[number]] if number in slots else cutter.record()
        continuing.append(cutter.continuing(record, spec, keep_packing=packing is not None))
        if cutter.overlong not in (continuing[-1].overlong, UNSET):
            log.warning(
                'The source %r goes on with the packing "%s" of its saved state, to which '
                "overlong does not apply.",
                *(cutter.input.name, record.packing),
            )
    return continuing, _with_planned_context(spec, saved)


def _with_planned_context(spec: StreamSpec, saved: StreamState) -> StreamSpec:
    """Give `spec` the longest context that the saved run had planned for, if it names none."""
    longest = saved.longest.values[-1]
    planned = saved.spec.max_context or len(saved.spec.context_size.values) > 1
    fits = not any(longest % size for size in spec.context_size.values)
    if planned and fits and spec.max_context is None and spec.longest_context != longest:
        return dataclasses.replace(spec, max_context=longest)
    return spec


def resume(
    saved: StreamState, fresh: StreamState, remix: bool, views: Mapping[str, str]
) -> StreamState:
    """Make the state that has the past of `saved`, and goes on from its step as `fresh` asks.

    `views` is as `merge_sources` takes it.
    """
    step, then, now = saved.step, saved.spec, fresh.spec
    for option in ("seed", "shuffle", "split"):
        old, new = getattr(then, option), getattr(now, option)
        if old != new and not (option == "split" and split_of(old) == split_of(new)):
            raise UsageError(
                f"The state was saved with {option}={old!r}, but this stream has "
                f"{option}={new!r}, which gives other rows. Make it with {option}={old!r}."
            )
    since = saved.remixed_at
    until = step if step >= since else since + 1  # the state was saved after seeking back
    other_context = _context_difference(saved, now, since, until)
    if other_context and not remix:
        raise UsageError(other_context)

    records, slots = merge_sources(saved, fresh.sources, remix, views)
    numbers = {slot: number for number, slot in enumerate(slots)}
    added = len(records) - len(saved.sources)
    past = saved.shares.map(lambda shares: shares + (Fraction(0),) * added)
    weights = fresh.shares.map(
        lambda shares: tuple(
            shares[numbers[slot]] if slot in numbers else Fraction(0)
            for slot in range(len(records))
        )
    )
    other_mix = _size_difference(saved, now, since, until) or _weight_difference(
        records, past, weights, step, since, until
    )
    if other_mix and not remix:
        raise UsageError(other_mix)
    if other_context or other_mix:
        since = step

    caps = [(at, old + (None,) * added) for at, old in saved.caps.items() if at <= since]
    state = StreamState(
        dataclasses.replace(
            now,
            context_size=then.context_size.then(since, now.context_size),
            batch_size=then.batch_size.then(since, now.batch_size),
            spread_sources=_spread(saved, now),
        ),
        records,
        shares=past.then(since, weights),
        caps=Schedule(*zip(*caps, strict=True)),
        longest=saved.longest.then(since, fresh.longest),
        skips=_merge_skips(saved, fresh, remix),
        remixed_at=since,
        step=step,
    )
    wanted = tuple(
        fresh.caps.values[0][numbers[slot]] if slot in numbers else old
        for slot, old in enumerate(state.caps.values[-1])
    )
    state = _with_caps(state, wanted, remix)
    if other_context:
        _warn_of_repeats(state)
    _warn_of_restarts(saved, state)
    return state


def _context_difference(saved: StreamState, now: StreamSpec, since: int, until: int) -> str | None:
    contexts, longest, step = saved.spec.context_size, saved.longest.values[-1], saved.step
    differs_at = contexts.first_difference(now.context_size, since, until)
    if longest != now.longest_context:
        return (
            f"The state was saved with {_contexts(saved.spec, since)}, but this stream has "
            f"{_contexts(now, 0)}. Its rows are shuffled for a longest context of "
            f"{now.longest_context:,}, not {longest:,}, so they are other rows. Keep the longest "
            f"context at {longest:,}; or load with remix=True, which begins a new pass over each "
            "source, so that what has been read will repeat."
        )
    if differs_at is None:
        return None
    wanted = dict(contexts.then(step, now.context_size).items())
    return (
        f"The state was saved with context_size={contexts.at(differs_at)} at step {differs_at:,}, "
        f"but this stream has context_size={now.context_size.at(differs_at)} there. To change it "
        f"from step {step:,} on, pass context_size={_from(since, wanted)}, or load with remix=True."
    )


def _size_difference(saved: StreamState, now: StreamSpec, since: int, until: int) -> str | None:
    sizes, step = saved.spec.batch_size, saved.step
    if (at := sizes.first_difference(now.batch_size, since, until)) is None:
        return None
    option, old, new = "batch_size", sizes, now.batch_size
    if now.batch_tokens is not None:
        option, new = "batch_tokens", now.batch_tokens
        old = sizes.combine(saved.spec.context_size, operator.mul)
    return (
        f"The state was saved with {option} {old.at(at)} at step {at:,}, but this stream has "
        f"{new.at(at)} there. {option} counts all ranks together. To change it from step {step:,} "
        f"on, pass {option}={_from(since, dict(old.then(step, new).items()))}, or load with "
        "remix=True."
    )


def _weight_difference(
    records: tuple[SourceRecord, ...],
    past: Schedule[Shares],
    weights: Schedule[Shares],
    step: int,
    since: int,
    until: int,
) -> str | None:
    if (at := past.first_difference(weights, since, until)) is None:
        return None
    old, new = (_describe(records, schedule.at(at)) for schedule in (past, weights))
    return (
        f"The state was saved with the weights {old} at step {at:,}, but this stream has {new} "
        f"there. To change them from step {step:,} on, give a schedule that keeps the old ones "
        "until then, or load with remix=True."
    )


def _from(since: int, changes: dict[int, int]) -> dict[int, int]:
    """Write a schedule as a script should give it, without the steps before the last remix."""
    first = max(at for at in changes if at <= since)
    return {0: changes[first]} | {at: value for at, value in changes.items() if at > since}


def _contexts(spec: StreamSpec, since: int) -> str:
    sizes = _from(since, dict(spec.context_size.items()))
    most = f" and max_context={spec.max_context}" if spec.max_context else ""
    return f"context_size={sizes if len(sizes) > 1 else sizes[0]}{most}"


def _spread(saved: StreamState, now: StreamSpec) -> Schedule[bool | None]:
    old = saved.spec.spread_sources
    unchanged = old.values[-1] == now.spread_sources.values[-1]
    return old if unchanged else old.then(saved.step, now.spread_sources)


def _merge_skips(saved: StreamState, fresh: StreamState, remix: bool) -> dict[int, int]:
    """Add the skips that a script asked for before it loaded the state, as under a `Trainer`."""
    skips = dict(saved.skips)
    for at, steps in fresh.skips.items():
        if at >= saved.step:
            skips[at] = steps
        elif skips.get(at, 0) != steps:
            fault = (
                f"This stream skips {steps:,} steps at step {at:,}, but the state, which is at "
                f"step {saved.step:,}, skipped {skips.get(at, 0):,} there."
            )
            if not remix:
                raise UsageError(f"{fault} Load a state from before then, or drop the skip.")
            log.warning("%s The state's past stands.", fault)
    return {at: steps for at, steps in skips.items() if steps}


def _with_caps(state: StreamState, wanted: Caps, remix: bool) -> StreamState:
    """Apply new `max_passes`. They need a remix only if other sources would have dropped out."""
    (steps, values), step = (state.caps.steps, state.caps.values), state.step
    if wanted == values[-1]:
        return state
    changed = dataclasses.replace(state, caps=Schedule(steps, (*values[:-1], wanted)))
    old, new = (set(Timeline(one).drop_outs_before(step)) for one in (state, changed))
    if old == new:
        return changed
    if not remix:
        slot = min(old ^ new)[1]
        then, now = (cap and f"{float(cap):g}" for cap in (values[-1][slot], wanted[slot]))
        raise UsageError(
            f"The state was saved with max_passes={then} for the source "
            f"{state.sources[slot].name!r}, but this stream has max_passes={now}, which gives "
            f"other rows before step {step:,}. To change it from there on, load with remix=True."
        )
    caps = Schedule((*steps, step), (*values, wanted))
    return dataclasses.replace(state, caps=caps, remixed_at=max(state.remixed_at, step))


def _warn_of_repeats(state: StreamState) -> None:
    """Say how much will repeat at the next change of context that ends a pass early."""
    timeline = Timeline(state)
    for phase in timeline.phases:
        if phase.step < state.step or not any(cursor.abandoned for cursor in phase.cursors):
            continue
        before = timeline.cursors(phase.step)
        for slot, (record, cursor) in enumerate(zip(state.sources, phase.cursors, strict=True)):
            if cursor.abandoned and not record.dropped:
                log.warning(
                    "At step %d the source %r begins a new pass for the new context. %s tokens, "
                    "%.3g%% of the pass that it was in, had been read and %s.",
                    *(phase.step, record.name, f"{cursor.abandoned:,}"),
                    100 * before[slot].place / before[slot].rows,
                    "would repeat, but it has now reached max_passes and drops out"
                    if slot in phase.spent
                    else "will repeat",
                )
        return


def _warn_of_restarts(saved: StreamState, state: StreamState) -> None:
    """Say how much may repeat if a remix puts new sources in the place of some that were read."""
    added = [one.name for one in state.sources[len(saved.sources) :]]
    if not added:
        return
    step = saved.step
    context, cursors = saved.contexts.at(max(step - 1, 0)), Timeline(saved).cursors(step)
    for slot, (old, cursor) in enumerate(zip(saved.sources, cursors, strict=True)):
        is_replaced = saved.shares.at(step)[slot] and not state.shares.at(step)[slot]
        if is_replaced and cursor.ordinal:
            log.warning(
                "The run had read %s tokens of the source %r, %.3g%% of a pass, and now reads %s "
                "from the start instead. Whatever they share of that text will repeat. To take "
                "documents out of a source and keep its place, pass restrict={%d: view}.",
                *(f"{cursor.ordinal * context.size:,}", old.name, 100 * cursor.progress),
                *(", ".join(map(repr, added)), step),
            )


def _describe(records: tuple[SourceRecord, ...], shares: Shares) -> str:
    pairs = zip(records, shares, strict=True)
    return "{" + ", ".join(f"{one.name}: {float(share):.9g}" for one, share in pairs if share) + "}"
