"""What each character folds to, as arrays for compiled loops.

The table is filled a page of characters at a time, since folding all of Unicode would take seconds.
A loop marks the pages that it met and the table lacks, and is run again once they are learnt.
"""

import threading

import numpy as np
from numpy.typing import NDArray

from tokenmill.curate.folding import fold_character

PAGE = 256
PAGES = 0x110000 // PAGE
LONGEST_FOLD = 32  # the most characters that one folds to is 18


class FoldTable:
    """`folded` holds characters as `point << 2 | role`, and `spans` says which are a point's."""

    def __init__(self) -> None:
        self.spans = np.zeros(0x110000, np.uint32)  # `start << 5 | count`, or 0 until it is known
        self.folded = np.zeros(2 * 0x110000, np.uint32)
        self._used, self._lock = 1, threading.Lock()
        self._learn_page(0)

    def learn(self, wanted: NDArray[np.bool_]) -> None:
        """Fill in the pages that are marked in `wanted`."""
        for page in np.flatnonzero(wanted).tolist():
            self._learn_page(page)

    def _learn_page(self, page: int) -> None:
        with self._lock:
            if self.spans[page * PAGE]:
                return
            folds = [fold_character.__wrapped__(chr(page * PAGE + at)) for at in range(PAGE)]
            values = [ord(character) << 2 | role for fold in folds for character, role in fold]
            counts = np.array(list(map(len, folds)))
            self.folded[self._used :][: len(values)] = values
            starts = self._used + np.cumsum(counts) - counts
            self.spans[page * PAGE :][:PAGE] = starts << 5 | counts
            self._used += len(values)


TABLE = FoldTable()
