"""A run's order backwards: from some tokens of a source to the steps and rows that read them.

Each stage of the order has an inverse, so the time grows with the phases and with the answer, and
never with the number of steps.
"""

from dataclasses import dataclass

import numpy as np

from tokenmill.errors import UsageError
from tokenmill.stream.row_order import RowOrder

_MOST_TRIED = 1 << 20  # rows times passes, in one phase


@dataclass(frozen=True, order=True)
class Visit:
    step: int
    row: int  # in the batch of all ranks together
    whole: bool  # False if the row holds only a part of the tokens


def visits(order: RowOrder, name: str, start: int, stop: int, steps: int) -> list[Visit]:
    """List the rows of the first `steps` steps that hold any of these tokens of source `name`."""
    records = order.state.sources
    slot = next(n for n, one in enumerate(records) if one.name == name and not one.dropped)
    found = []
    for phase, cursors in order.timeline.phases_before(steps):
        first, end = phase.cursors[slot].ordinal, cursors[slot].ordinal
        if first == end:
            continue
        source = order.sources(phase.context)[slot]
        rows, is_whole = source.packer.rows_holding(start, stop)
        if not len(rows):
            continue
        size = source.order.n * source.order.parts
        passes = range(first // size, (end - 1) // size + 1)
        if len(passes) * len(rows) > _MOST_TRIED:
            raise UsageError(
                f"In {steps:,} steps the run reads this text about {len(passes) * len(rows):,} "
                "times, which is too many to list. Ask about fewer, with --steps."
            )
        each_pass = np.arange(passes.start, passes.stop).repeat(len(rows))
        ordinals = source.order.ordinals(np.tile(rows, len(passes)), each_pass)
        for at in np.flatnonzero((ordinals >= first) & (ordinals < end)).tolist():
            drawn = phase.mix.row_of(phase.slots.index(slot), int(ordinals[at]) - first)
            if place := order.place_of(phase.first_row + drawn):
                whole = bool(is_whole[at % len(rows)])
                if (removed := order.removed(slot, place[0])) is not None:
                    pieces = source.packer.locate(rows[[at % len(rows)]])
                    kept = removed.gaps(start, stop)
                    if not len(kept.overlaps(pieces.starts, pieces.lengths)[0]):
                        continue
                    whole = whole and kept.tokens == stop - start
                found.append(Visit(*place, whole))
    return sorted(found)
