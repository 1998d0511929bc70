"""The state of a run that has not begun, and the checks that it can be trained on as asked."""

import functools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from tokenmill.errors import UsageError
from tokenmill.report import log
from tokenmill.stream.cache_size import check_cache
from tokenmill.stream.inputs import Input, by_source, shares
from tokenmill.stream.row_order import RowOrder
from tokenmill.stream.schedule import Schedule
from tokenmill.stream.source import Context, RowCutter
from tokenmill.stream.spec import StreamSpec
from tokenmill.stream.state import Shares, StreamState

# A rank is starved of a source if it gets none of its rows where it is due at least this many.
_STARVED_OF = 8
_ALWAYS_SERVED = 4  # a run of rows that is due this many of a source holds one, as `Mix` is even


def make_cutters(inputs: list[Input], spec: StreamSpec) -> list[RowCutter]:
    packings = by_source(inputs, spec.packing)
    return [RowCutter(one, packing, spec) for one, packing in zip(inputs, packings, strict=True)]


def new_state(cutters: Sequence[RowCutter], spec: StreamSpec) -> StreamState:
    inputs, by_name = [one.input for one in cutters], {one.input.name: one for one in cutters}
    contexts = spec.context_size.map(lambda size: Context(size, spec.longest_context))

    @functools.cache
    def rows(context: Context, name: str) -> int:
        return by_name[name].record([context]).rows(context)

    def mix_at(context: Context, weights: dict[str, Fraction] | None) -> tuple[Context, Shares]:
        mix = shares(inputs, functools.partial(rows, context), weights)
        for cutter, share in zip(cutters, mix, strict=True):
            by_size = weights is None and cutter.input.weight is None
            if (share or by_size or not any(mix)) and not rows(context, cutter.input.name):
                fault = _too_short(cutter, context, spec)
                if share or not any(mix):
                    raise UsageError(fault + (", or give it weight 0." if 0 < share < 1 else "."))
                log.warning("%s, or it is left out.", fault)
        return context, mix

    mixes = contexts.combine(spec.weights, mix_at)
    records = tuple(
        cutter.record({context for context, mix in mixes.values if mix[slot]})
        for slot, cutter in enumerate(cutters)
    )
    return StreamState(
        spec,
        records,
        shares=mixes.map(lambda pair: pair[1]),
        caps=Schedule.of({0: tuple(by_source(inputs, spec.max_passes))}),
        longest=Schedule.of({0: spec.longest_context}),
        skips={},
    )


def _too_short(cutter: RowCutter, context: Context, spec: StreamSpec) -> str:
    record = cutter.record([context])
    size = record.shuffled_at(context)
    option = "max_context" if size == spec.max_context else "context_size"
    return (
        f"The source {record.name!r} is too short: its {record.tokens:,} tokens make no row of "
        f'{size:,} with packing="{record.packing}". Lower {option}'
    )


def check_length(order: RowOrder) -> None:
    state, timeline = order.state, order.timeline
    for context, size in state.contexts.combine(state.spec.batch_size, lambda *pair: pair).values:
        if (rows := timeline.epoch_rows(context)) < size:
            raise UsageError(
                f"The data is too short for one batch: it makes {rows:,} rows of "
                f"{context.size:,} tokens, and batch_size is {size:,}. Lower one of them."
            )
    if timeline.stop == 0:
        raise UsageError(
            f"With this {timeline.ended_by}, the data is too short for one batch of "
            f"{state.spec.batch_size.at(0):,} rows. Raise {timeline.ended_by}, or lower batch_size."
        )


def check_caches(order: RowOrder, step: int) -> None:
    """For every context from `step` on, so that a run does not fail when it has grown."""
    later = [phase.context for phase in order.timeline.phases if phase.step > step]
    state = order.state
    sizes = state.contexts.combine(state.spec.batch_size, lambda one, rows: one.size * rows)
    for context in dict.fromkeys([order.timeline.phase(step).context, *later]):
        check_cache(list(order.sources(context).values()), state.spec.boundaries, max(sizes.values))


def warn_of_an_early_end(order: RowOrder) -> None:
    """Caps can end a source with part of a pass unread, or the stream with a source unread."""
    state, timeline = order.state, order.timeline
    for phase in timeline.phases:
        for slot in phase.spent:
            if phase.cursors[slot].abandoned:
                log.warning(
                    "The source %r drops out at step %d. With its packing a change of context "
                    "begins a new pass, and max_passes allows it no more.",
                    *(state.sources[slot].name, phase.step),
                )
    if timeline.ended_by != "max_passes":
        return
    spent = {slot for _, slot in timeline.phases[-1].drop_outs()}
    for step, mix in state.shares.items():
        waiting = [slot for slot, share in enumerate(mix) if share and slot not in spent]
        if step > timeline.stop and waiting:
            log.warning(
                "The stream ends after %d steps, when every source with a weight has reached "
                "max_passes. It never gets to step %d, where the source %r has a weight.",
                *(timeline.stop, step, state.sources[waiting[0]].name),
            )
            return


def warn_of_a_starved_rank(order: RowOrder) -> None:
    """A mix that repeats with the batch, as 1:1 does on 8 ranks of a row each, deals every rank
    the same sources at every step.
    """
    state, timeline = order.state, order.timeline
    if order.world_size == 1 or state.spec.spread_sources.values[-1]:
        return
    for step in timeline.changes:
        if step >= timeline.stop:
            return
        phase, mix = timeline.phase(step), state.shares.at(step)
        mine = state.spec.batch_size.at(step) // order.world_size
        if min(mix[slot] for slot in phase.slots) * mine >= _ALWAYS_SERVED:
            continue
        slots, _ = order.draw(step)
        first = timeline.drawn_before(step)
        before, after = phase.counts(first), phase.counts(first + slots.size * order.world_size)
        for slot in sorted(set(phase.slots) - set(np.unique(slots).tolist())):
            if after[slot] - before[slot] >= _STARVED_OF * order.world_size:
                log.warning(
                    "From step %d on, rank %d gets no row of the source %r, because the mix of "
                    "sources repeats with the batch. Each step as a whole has the right mix. "
                    "Pass spread_sources=True to give every rank every source.",
                    *(step, order.rank, state.sources[slot].name),
                )
                return
