"""Interleave sources by weight until they run out, with random access.

Rows follow a `Mix` until it picks a source that has none left. That source drops out, and the
others start a new mix. Where each of these stretches ends is arithmetic, so no row is replayed.
"""

from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tokenmill.order.mix import Mix
from tokenmill.order.shuffle import Numbers


class _Stretch(NamedTuple):
    """A run of rows during which no source drops out."""

    members: Numbers  # the sources that take part, in the order that `mix` knows them
    given: Numbers  # how many rows each source gave before the stretch
    mix: Mix


class CappedMix:
    """A `Mix` whose sources drop out once they have given `sizes` rows. None is no limit.

    `rows` is how many there are in all, or None if they never end. `drops` holds, in order, the
    row before which a source drops out, and that source. Rows from `most` on are never asked for,
    so what happens there is not worked out.
    """

    def __init__(
        self, sizes: Sequence[int | None], weights: Sequence[Fraction | int], most: int = 2**62
    ) -> None:
        self.drops: list[tuple[int, int]] = []
        self.rows: int | None = None
        self._starts: list[int] = []
        self._stretches: list[_Stretch] = []
        members = [source for source, weight in enumerate(weights) if weight]
        start, given = 0, [0] * len(sizes)
        while members:
            mix = Mix([weights[source] for source in members])
            self._starts.append(start)
            self._stretches.append(_Stretch(np.array(members), np.array(given, np.int64), mix))
            left = [None if (size := sizes[n]) is None else size - given[n] for n in members]
            length = mix.first_row(left)
            if length is None or start + length >= most:
                return
            counts, after = mix.counts(length), mix.counts(length + 1)
            for source, count in zip(members, counts, strict=True):
                given[source] += count
            start += length
            picked = next(n for n, count in enumerate(counts) if after[n] > count)
            self.drops.append((start, members.pop(picked)))
        self.rows, self._all = start, given

    def pick(self, rows: ArrayLike) -> tuple[Numbers, Numbers]:
        """Return the source of each of `rows` (1-D), and how many rows it gave before."""
        numbers = np.asarray(rows, np.int64)
        if not numbers.size:
            return numbers.copy(), numbers.copy()
        first, last = (self._stretch_of(int(row)) for row in (numbers.min(), numbers.max()))
        if first == last:
            return self._pick_in(first, numbers)
        sources, ordinals = np.empty((2, len(numbers)), np.int64)
        stretches = np.searchsorted(self._starts, numbers, "right") - 1
        for stretch in np.unique(stretches).tolist():
            inside = stretches == stretch
            sources[inside], ordinals[inside] = self._pick_in(stretch, numbers[inside])
        return sources, ordinals

    def counts(self, n: int) -> list[int]:
        """Count how many of the first `n` rows each source gives."""
        if self.rows is not None and n >= self.rows:
            return list(self._all)
        stretch = self._stretch_of(n)
        members, given, mix = self._stretches[stretch]
        counts: list[int] = given.tolist()
        more = mix.counts(n - self._starts[stretch])
        for source, count in zip(members.tolist(), more, strict=True):
            counts[source] += count
        return counts

    def row_of(self, source: int, ordinal: int) -> int:
        """Find when a source gives one of its rows. This is the inverse of `pick`."""
        at = bisect_right(self._stretches, ordinal, key=lambda one: one.given[source]) - 1
        members, given, mix = self._stretches[at]
        own = ordinal - int(given[source])
        row = mix.first_row([own if member == source else None for member in members.tolist()])
        assert row is not None
        return self._starts[at] + row

    def _stretch_of(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def _pick_in(self, stretch: int, rows: Numbers) -> tuple[Numbers, Numbers]:
        members, given, mix = self._stretches[stretch]
        picked, ordinals = mix.pick(rows - self._starts[stretch])
        sources = members[picked]
        return sources, ordinals + given[sources]
