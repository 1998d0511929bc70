"""`TokenRanges`: a set of token offsets, held as ascending ranges that do not touch."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tokenmill.storage.checksums import digest
from tokenmill.stream.packing.pieces import Numbers
from tokenmill.tokens.placement import edges_of, joined_ranges

_NONE = np.zeros(0, np.int64)


class TokenRanges(NamedTuple):
    starts: Numbers = _NONE
    stops: Numbers = _NONE

    @staticmethod
    def of(starts: Numbers, stops: Numbers) -> "TokenRanges":
        """Join ranges that may be empty, touch, overlap and come in any order."""
        return TokenRanges(*joined_ranges(starts, stops))

    @staticmethod
    def union(sets: Iterable["TokenRanges"]) -> "TokenRanges":
        starts, stops = zip(TokenRanges(), *sets, strict=True)
        return TokenRanges.of(np.concatenate(starts), np.concatenate(stops))

    @property
    def tokens(self) -> int:
        return int((self.stops - self.starts).sum())

    def checksum(self) -> str:
        return digest(np.concatenate(self).astype("<i8").data)

    def gaps(self, start: int, stop: int) -> "TokenRanges":
        """Return the offsets from `start` to `stop - 1` that are not in this set."""
        near = slice(self.stops.searchsorted(start, "right"), self.starts.searchsorted(stop))
        starts, stops = np.append(start, self.stops[near]), np.append(self.starts[near], stop)
        return TokenRanges(starts[starts < stops], stops[starts < stops])

    def overlaps(self, starts: Numbers, lengths: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """Find where this set meets some other ranges, at two bisections for each of those.

        For each overlap, return the number of the other range, and the offsets within it at which
        the overlap starts and stops.
        """
        firsts = self.stops.searchsorted(starts, "right")
        counts = self.starts.searchsorted(starts + lengths) - firsts
        if not counts.any():
            return _NONE, _NONE, _NONE
        others = np.repeat(np.arange(len(starts)), counts)
        own = np.arange(len(others)) + (firsts - edges_of(counts)[:-1])[others]
        lows, highs = self.starts[own] - starts[others], self.stops[own] - starts[others]
        return others, np.maximum(lows, 0), np.minimum(highs, lengths[others])
