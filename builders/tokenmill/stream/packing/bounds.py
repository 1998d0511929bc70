"""Documents for data that has no index: one ends after each EOS.

Finding them reads every token, so for a large source their bounds are kept in the cache folder.
They are read from there a page at a time. Each page's first bound and checksum stay in memory.
"""

from typing import BinaryIO

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.storage.checksums import digest
from tokenmill.stream.packing.cache import SavedWork
from tokenmill.stream.packing.pieces import Numbers
from tokenmill.tokens.compose import Restated, eos_bounds, with_bounds

_SAVED_FROM = 1 << 28  # tokens; fewer are scanned again in a fraction of a second
_PAGE = 512  # bounds
_BOUND = np.dtype("<i8")


def with_documents(tokens: Tokens, cache: storage.Cache) -> Tokens:
    """Find documents as `with_bounds` does, but scan a large source only once."""
    if tokens.num_documents is not None or tokens.eos_id is None or len(tokens) < _SAVED_FROM:
        return with_bounds(tokens)
    return _SavedBounds(tokens, tokens.eos_id, cache)


class _SavedBounds(Restated):
    def __init__(self, base: Tokens, eos_id: int, cache: storage.Cache) -> None:
        super().__init__(base, base.info)
        self._eos_id = eos_id
        self._saved = SavedWork(base, f"bounds after {eos_id}", cache, self._write)
        self._count = int(self._saved.summary[0])
        self._page_starts, self._checksums = self._saved.summary[1:].reshape(2, -1)

    @property
    def num_documents(self) -> int:
        return self._count - 1

    def bounds(self, first: int, last: int) -> Offsets:
        pages = range(first // _PAGE, last // _PAGE + 1)
        found = self._saved.read(lambda words: self._read(words, pages))
        return found[first % _PAGE :][: last - first + 1]

    def document_at(self, offset: int) -> int:
        first = (int(self._page_starts.searchsorted(offset, "right")) - 1) * _PAGE
        page = self.bounds(first, first + _PAGE - 1)
        return first + int(page.searchsorted(offset, "right")) - 1

    def identity(self) -> str:
        return Restated(self.base, self.info, np.zeros(1, np.int64)).identity()

    def _read(self, words: Tokens, pages: range) -> Offsets:
        found: Offsets = words[2 * _PAGE * pages.start : 2 * _PAGE * pages.stop].view(_BOUND)
        if _page_checksums(found) != self._checksums[pages.start : pages.stop].tolist():
            raise DataError(f"{words.locate(0).file} is damaged. Pass a cache_dir on another disk.")
        return found

    def _write(self, file: BinaryIO) -> Numbers:
        count, starts, checksums = 0, [], []

        def write(pages: Offsets) -> None:
            file.write(pages.astype(_BOUND).data)
            starts.extend(pages[::_PAGE].tolist())
            checksums.extend(_page_checksums(pages))

        left = np.empty(0, np.int64)
        for bounds in eos_bounds(self.base, self._eos_id):
            count += len(bounds)
            left = np.append(left, bounds)
            pages, left = np.split(left, [len(left) - len(left) % _PAGE])
            write(pages)
        write(left)
        return np.array([count, *starts, *checksums], np.int64)


def _page_checksums(bounds: Offsets) -> list[int]:
    """Compute a checksum for each page of bounds, in 63 bits so that it fits in a summary."""
    pages = (bounds[at : at + _PAGE] for at in range(0, len(bounds), _PAGE))
    return [int(digest(page.data), 16) >> 1 for page in pages]
