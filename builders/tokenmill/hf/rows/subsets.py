"""Shuffle some of a split's rows among themselves, as after `max_rows` or `.shard()`.

The rows are given as spans, which are laid end to end. Nothing is stored for each row.
"""

import bisect
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from tokenmill.formats.protocol import Offsets
from tokenmill.hf.rows.row_ranges import Span
from tokenmill.order import Shuffle, derive_key


class ShuffledSubset:
    """Spans of rows, shuffled as one run by `shuffle`, or if that is None each within itself."""

    def __init__(self, spans: Sequence[Span], key: int, shuffle: Shuffle | None) -> None:
        self.spans, self.key, self._shuffle = list(spans), key, shuffle
        self._starts, stops = np.array(spans, np.int64).T
        self.edges = np.concatenate([[0], np.cumsum(stops - self._starts)])  # places of the spans

    @classmethod
    def by_block(cls, spans: Sequence[Span], block_starts: Sequence[int], key: int) -> Self:
        """Cut the spans where blocks start, and shuffle so that one block is read at a time."""
        pieces = []
        for start, stop in spans:
            first, last = bisect.bisect(block_starts, start), bisect.bisect_left(block_starts, stop)
            pieces += list(pairwise([start, *block_starts[first:last], stop]))
        order = Shuffle(len(pieces), True, key).rows(np.arange(len(pieces)))
        return cls([pieces[number] for number in order], key, None)

    def rows(self, places: Offsets) -> Offsets:
        """Return the numbers, in the split, of the rows that come at these places."""
        if self._shuffle is not None:
            places = self._shuffle.rows(places)
        span = np.searchsorted(self.edges, places, "right") - 1
        inside = places - self.edges[span]
        if self._shuffle is None:
            for number in np.unique(span).tolist():
                start, stop = self.spans[number]
                within = Shuffle(stop - start, True, derive_key(self.key, start))
                inside[span == number] = within.rows(inside[span == number])
        rows: Offsets = self._starts[span] + inside
        return rows
