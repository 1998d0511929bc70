"""Find the documents for a small sample of huge data that has no index.

One scan counts the EOS in each stretch of the data, and a stretch is scanned again when one of its
documents is asked for. Memory is 8 bytes a stretch, where `compose.with_bounds` takes 8 a document.
"""

import numpy as np

from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.report import progress
from tokenmill.tokens.compose import Restated, scan, span

_MOST_AT_ONCE = 1 << 20


class Rescanned(Restated):
    """Tokens cut after each EOS, as by `compose.with_bounds`. `base` must state its EOS."""

    def __init__(self, base: Tokens, stretches: int) -> None:
        super().__init__(base, base.info)
        self._size = size = -(-len(base) // stretches)
        self._before = np.zeros(stretches + 1, np.int64)  # how many EOS precede each stretch
        with progress("finding documents", len(base)) as advance:
            for start, ids in scan(base, _MOST_AT_ONCE):
                counts = np.bincount(
                    (np.flatnonzero(ids == base.eos_id) + start) // size - start // size
                )
                self._before[start // size + 1 :][: len(counts)] += counts
                advance(len(ids))
        np.cumsum(self._before, out=self._before)
        self._count = int(self._before[-1]) + int(base[-1] != base.eos_id)

    @property
    def num_documents(self) -> int:
        return self._count

    def bounds(self, first: int, last: int) -> Offsets:
        # Document n starts behind the nth EOS, counting from 1.
        low, high = np.searchsorted(self._before, [max(first, 1), last]).tolist()
        start = min((low - 1) * self._size, len(self))
        stop = max(start, min(high * self._size, len(self)))
        ends = [
            np.flatnonzero(ids == self.eos_id) + (start + at + 1)
            for at, ids in scan(span(self.base, start, stop))
        ]
        # The 0 stands in for the last EOS before `start`. It is a bound only if there is none.
        found: Offsets = np.concatenate([[0], *ends, [len(self)]])
        return found[first - int(self._before[low - 1]) :][: last - first + 1]

    document_at = Tokens.document_at
