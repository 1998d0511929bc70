"""Where some documents of a view lie in its base: each is one or more pieces of it.

Dropping, ordering, repeating, joining and cutting documents are all arithmetic on these arrays.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.protocol import Offsets


def joined_ranges(starts: Offsets, stops: Offsets) -> tuple[Offsets, Offsets]:
    """Join ranges that may be empty, touch, overlap and come in any order."""
    order = np.argsort(starts, kind="stable")
    order = order[starts[order] < stops[order]]
    starts, reach = starts[order], np.maximum.accumulate(stops[order])
    is_edge = np.ones(len(starts) + 1, np.bool_)
    is_edge[1:-1] = starts[1:] > reach[:-1]
    return starts[is_edge[:-1]], reach[is_edge[1:]]


def runs(firsts: Offsets, counts: Offsets) -> Offsets:
    """Count up from each of `firsts`, as many numbers as `counts` says, and join the runs."""
    shifts = firsts - np.cumsum(counts) + counts
    return np.arange(int(counts.sum())) + np.repeat(shifts, counts)


def edges_of(sizes: Offsets) -> Offsets:
    """Return where each of `sizes` begins when they lie end to end, and then their total."""
    edges = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=edges[1:])
    return edges


def around(bounds: Offsets, starts: Offsets, stops: Offsets) -> tuple[Offsets, Offsets]:
    """Find the last of `bounds` that is not past each start, and the first not before each stop."""
    order = starts.argsort()  # searches in order share their cache lines
    lows, highs = np.empty((2, len(starts)), np.int64)
    lows[order] = bounds.searchsorted(starts[order], "right") - 1
    highs[order] = bounds.searchsorted(stops[order])
    return lows, highs


@dataclass(frozen=True)
class Placement:
    """The pieces that make some documents. The first four arrays have an entry for each piece."""

    starts: Offsets  # in the base's split
    sizes: Offsets
    numbers: Offsets  # of the base's document that holds the piece
    rows: Offsets | None = None  # in the view's own columns, if it has any
    firsts: Offsets | None = None  # each document's first piece, then the total; None if one each

    def __len__(self) -> int:
        return len(self.starts) if self.firsts is None else len(self.firsts) - 1

    @property
    def piece_bounds(self) -> Offsets:
        return np.arange(len(self) + 1) if self.firsts is None else self.firsts

    @property
    def lengths(self) -> Offsets:
        """The number of tokens in each document."""
        return self.sizes if self.firsts is None else np.diff(edges_of(self.sizes)[self.firsts])

    @property
    def owners(self) -> Offsets:
        """The document that each piece belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.piece_bounds))

    @property
    def leads(self) -> Offsets:
        """The base's number for the first piece of each document."""
        return self.numbers if self.firsts is None else self.numbers[self.firsts[:-1]]

    def part_starts(self) -> Offsets:
        """Return the first piece of each part: a run of pieces of one document of the base."""
        begins = np.diff(self.numbers, prepend=-1) != 0
        begins[self.piece_bounds[:-1]] = True
        return np.flatnonzero(begins)

    def take(self, documents: Offsets) -> "Placement":
        """Return these documents, in the order given and as often as they are named."""
        if self.firsts is None:
            return self._of_pieces(documents, None)
        counts = np.diff(self.firsts)[documents]
        return self._of_pieces(runs(self.firsts[documents], counts), edges_of(counts))

    def joined(self, continues: NDArray[np.bool_]) -> "Placement":
        """Make each document for which `continues` is true a part of the one before it."""
        return replace(self, firsts=self.piece_bounds[np.append(~continues, True)])

    def without(self, starts: Offsets, stops: Offsets) -> "Placement":
        """Cut out ranges, which ascend, are disjoint and count through these documents' tokens.

        A document that is cut away whole is left with no piece.
        """
        edges = edges_of(self.sizes)
        # Gap n lies before cut n. Each piece keeps what it shares with the gaps that it meets.
        first = stops.searchsorted(edges[:-1], "right")
        counts = np.maximum(starts.searchsorted(edges[1:]) - first, 0) + 1
        pieces, gaps = np.repeat(np.arange(len(counts)), counts), runs(first, counts)
        low = np.maximum(edges[pieces], np.append(0, stops)[gaps])
        high = np.minimum(edges[pieces + 1], np.append(starts, edges[-1])[gaps])
        stays = (high > low) | (self.sizes[pieces] == 0)
        pieces, low, high = pieces[stays], low[stays], high[stays]
        kept = self._of_pieces(pieces, pieces.searchsorted(self.piece_bounds))
        sizes = np.maximum(high - low, 0)
        return replace(kept, starts=kept.starts + low - edges[pieces], sizes=sizes)

    def _of_pieces(self, pieces: Offsets, firsts: Offsets | None) -> "Placement":
        rows = None if self.rows is None else self.rows[pieces]
        return Placement(
            self.starts[pieces], self.sizes[pieces], self.numbers[pieces], rows, firsts
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Placement"]) -> "Placement":
        if len(parts) == 1:
            return parts[0]
        rows = [part.rows for part in parts if part.rows is not None]
        firsts = None
        if any(part.firsts is not None for part in parts):
            firsts = edges_of(np.concatenate([np.diff(part.piece_bounds) for part in parts]))
        return cls(
            np.concatenate([part.starts for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.numbers for part in parts]),
            np.concatenate(rows) if rows else None,
            firsts,
        )
