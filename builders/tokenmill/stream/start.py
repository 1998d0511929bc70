"""The state of a run that has not begun, and the checks that it can be trained on as asked."""

import dataclasses
import functools
from collections.abc import Sequence
from fractions import Fraction

from tokenmill.errors import UsageError
from tokenmill.report import log
from tokenmill.stream.cache_size import check_cache
from tokenmill.stream.inputs import OpenedSource, by_source, shares
from tokenmill.stream.packing.conversations import overlong_rule, refuse_unused_overlong
from tokenmill.stream.packing.packers import default_packing
from tokenmill.stream.row_order import RowOrder
from tokenmill.stream.schedule import Schedule
from tokenmill.stream.source import Context, RowCutter
from tokenmill.stream.spec import StreamSpec
from tokenmill.stream.state import Shares, StreamState


def make_cutters(
    inputs: list[OpenedSource], spec: StreamSpec
) -> tuple[list[RowCutter], StreamSpec]:
    """Make each source's cutter. The spec that is returned says whether there are boundaries."""
    packings, rules, spec = choose_packings(inputs, spec)
    return [RowCutter(*each, spec) for each in zip(inputs, packings, rules, strict=True)], spec


def choose_packings(
    inputs: list[OpenedSource], spec: StreamSpec
) -> tuple[list[str], list[str | None], StreamSpec]:
    """Return each source's packing and `overlong` rule, and `spec` with `boundaries` decided."""
    packings = [
        given or ("concat" if spec.shuffle == "offsets" else default_packing(one.tokens))
        for one, given in zip(inputs, by_source(inputs, spec.packing), strict=True)
    ]
    choices = zip(inputs, packings, by_source(inputs, spec.overlong), strict=True)
    rules = [overlong_rule(one.tokens, packing, given) for one, packing, given in choices]
    refuse_unused_overlong(spec.overlong, rules)
    if spec.boundaries is None:
        spec = dataclasses.replace(spec, boundaries=any(rules))
    return packings, rules, spec


def new_state(cutters: Sequence[RowCutter], spec: StreamSpec) -> StreamState:
    """Make the state at step 0: count the rows of each source in use, and work out its share."""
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
                if share == 1 or not any(mix):
                    raise UsageError(f"{fault}.")
                # Less than a row may be left out, as the end of any source is.
                if share or len(cutter.input.tokens) > spec.longest_context:
                    raise UsageError(f"{fault}, or give it weight 0.")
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
    if record.overlong:
        return (
            f"The source {record.name!r} has no conversation with a target that fits in a row of "
            f"{size:,} tokens. Raise {option}"
        )
    return (
        f"The source {record.name!r} is too short: its {record.tokens:,} tokens make no row of "
        f'{size:,} with packing="{record.packing}". Lower {option}'
    )


def check_length(order: RowOrder) -> None:
    """Refuse a run that has too few rows for one batch."""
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
    """Check the cache's size for every context from `step` on, so that a run cannot fail late."""
    later = [phase.context for phase in order.timeline.phases if phase.step > step]
    state = order.state
    sizes = state.contexts.combine(state.spec.batch_size, lambda one, rows: one.size * rows)
    for context in dict.fromkeys([order.timeline.phase(step).context, *later]):
        sources = list(order.sources(context).values())
        check_cache(sources, bool(state.spec.boundaries), max(sizes.values))


def warn_of_an_early_end(order: RowOrder) -> None:
    """Warn if `max_passes` ends a source in mid-pass, or the run before a source's turn."""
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
