"""Spread a budget over an input's units, so that it is a fair sample of the whole input.

A compressed file can be read only from its start, and one of them may hold the whole budget. So
the budget is dealt out in small draws, and each unit gives as many tokens from its start as its
draws add up to: its quota.

The units lie in name order, where the parts of a mix are neighbours. A draw halves that list again
and again, and each time goes to the half that is behind its share by size. So every part, at any
depth of folders, gets its share to within a few draws.

The draws do not depend on the budget, which only says how many of them count. A higher budget
therefore keeps the order of the units, and lowers no quota. Stored builds depend on every number
here, so the arithmetic is in integers.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from tokenmill.documents.kinds import named_compressed, table_kind
from tokenmill.documents.units import PieceRun
from tokenmill.order import derive_key, permute

# A draw is a 16th of the tokens before it, until it reaches _USUAL_DRAW. Once that is less than a
# 128th of them, it grows again. Smaller draws would be fairer, but each may open another file.
_SMALLEST_DRAW = 64_000
_SMALLEST_TABLE_DRAW = 4_000_000  # opening a Parquet file costs its footer, which can be megabytes
_USUAL_DRAW = 1_000_000
_MOST_DRAWS = 2048  # a budget that needs more takes whole units, and so many are a fair sample


class _Draw(NamedTuple):
    number: int  # the unit's place in the reading order
    tokens: int
    takes_all: bool  # the unit is thought to hold no more than this, so it has no quota


@dataclass(frozen=True)
class Sample:
    """The order in which a budget reads an input's units, and how much it takes from each."""

    order: Sequence[int]  # the units' places in name order
    draws: Sequence[_Draw]

    @classmethod
    def of(cls, sizes: Sequence[int], smallest_draw: int, key: int) -> "Sample":
        """Plan the draws from units that are thought to hold `sizes` tokens. `key` seeds them."""
        numbers: dict[int, int] = {}
        draws = [
            _Draw(numbers.setdefault(place, len(numbers)), tokens, takes_all)
            for place, tokens, takes_all in islice(_deal(sizes, smallest_draw, key), _MOST_DRAWS)
        ]
        shuffled = permute(np.arange(len(sizes)), len(sizes), key).tolist()
        return cls([*numbers, *(place for place in shuffled if place not in numbers)], draws)

    def quotas(self, budget: int) -> dict[int, int]:
        """Return the most tokens that each unit may give, by its number in the reading order.

        A unit that is left out may give all that it has. One that the budget does not reach gets
        its first draw, in case those before it run out.
        """
        drawn: Counter[int] = Counter()
        firsts: dict[int, _Draw] = {}
        whole = set()
        for draw in self.draws:
            first = firsts.setdefault(draw.number, draw)
            if draw.takes_all and (draw is first or budget > 0):
                whole.add(draw.number)
            drawn[draw.number] += max(0, min(draw.tokens, budget))
            budget -= draw.tokens
        if budget > 0:
            return {}
        return {n: max(drawn[n], first.tokens) for n, first in firsts.items() if n not in whole}


def sample_of(units: Sequence[PieceRun], key: int) -> Sample:
    """Plan the draws from units of files, by their names and sizes alone."""
    sizes, in_tables = [], 0
    for unit in units:
        tenths = 0
        for piece in unit.pieces:  # a byte of English holds about so many tenths of a token
            size, name = piece.stop - piece.start, piece.file.name
            if table_kind(name):
                tenths, in_tables = tenths + 4 * size, in_tables + size
            else:
                tenths += 7 * size if named_compressed(name) else 5 * size // 2
        sizes.append(tenths // 10)
    is_mostly_tables = 2 * in_tables > sum(unit.size for unit in units)
    return Sample.of(sizes, _SMALLEST_TABLE_DRAW if is_mostly_tables else _SMALLEST_DRAW, key)


def _deal(sizes: Sequence[int], smallest: int, key: int) -> Iterator[tuple[int, int, bool]]:
    """Yield the place of each draw's unit, its tokens, and whether it takes all of the unit."""
    edges = [0, *accumulate(max(size, 1) for size in sizes)]
    everything = _Neighbours(0, len(sizes), edges, key)
    while everything.open_units:
        total = everything.tokens
        tokens = max(smallest, min(total // 16, _USUAL_DRAW), total // 128)
        path = [everything]
        while path[-1].stop - path[-1].start > 1:
            path.append(path[-1].half_behind(tokens))
        unit = path[-1]
        if takes_all := unit.size <= tokens:
            tokens = max(unit.size - unit.tokens, 0)
        for span in path:
            span.tokens += tokens
            span.taken_whole += takes_all
        yield unit.start, tokens, takes_all


@dataclass
class _Neighbours:
    """Neighbouring units, and what has been drawn from them."""

    start: int
    stop: int
    edges: Sequence[int]  # the expected tokens before each unit of the input
    key: int
    tokens: int = 0
    taken_whole: int = 0  # how many of its units
    _halves: "tuple[_Neighbours, _Neighbours] | None" = field(default=None, init=False)
    _offset: int = field(default=0, init=False)

    @property
    def size(self) -> int:
        return self.edges[self.stop] - self.edges[self.start]

    @property
    def open_units(self) -> int:
        return self.stop - self.start - self.taken_whole

    def half_behind(self, draw: int) -> "_Neighbours":
        """Choose the half that the next `draw` tokens go to."""
        if self._halves is None:
            middle = (self.start + self.stop) // 2
            self._halves = (
                _Neighbours(self.start, middle, self.edges, self.key),
                _Neighbours(middle, self.stop, self.edges, self.key),
            )
            self._offset = derive_key(self.key, self.start, self.stop)
        first, second = self._halves
        if not (first.open_units and second.open_units):
            return first if first.open_units else second
        # A seeded fraction of the draw rounds the share up or down, so that neither is favoured.
        rounding = draw * self._offset >> 64
        is_behind = (first.tokens + rounding) * self.size < (self.tokens + draw) * first.size
        return first if is_behind else second
