"""Cut tokens into non-overlapping windows, and present the windows as documents.

Window *i* is found by arithmetic, so the view holds nothing. Flat data is cut from its start. Data
with rows of one length is cut row by row, never across rows. Remainders are dropped.
"""

import copy
import dataclasses

import numpy as np

from tokenmill.errors import UsageError
from tokenmill.formats.lazy import lazy
from tokenmill.formats.masks import mask_info
from tokenmill.formats.protocol import Backing, Ids, Offsets, Place, Tokens
from tokenmill.storage.checksums import digest

ORDERS = ("rows", "rectangles")


class Windows(Tokens):
    """`order="rectangles"` goes by row block, then by band of columns, then by row.

    A band is the fewest whole windows that are at least one chunk wide.
    """

    def __init__(self, tokens: Tokens, context: int, order: str = "rows") -> None:
        if order not in ORDERS:
            raise UsageError(f"order is {order!r}; it must be 'rows' or 'rectangles'.")
        info = tokens.info
        if context < 1:
            raise UsageError(f"The context size is {context}; it must be at least 1.")
        if info.row_length and context > info.row_length:
            raise UsageError(
                f"A context of {context:,} tokens is longer than the data's rows of "
                f"{info.row_length:,}, and a window never crosses rows. Choose a smaller one."
            )
        self.tokens = tokens
        self.context = context
        self._row_length = info.row_length or context
        self._rows = len(tokens) // self._row_length
        self._per_row = self._row_length // context
        self._block_rows = max(1, info.block_tokens // self._row_length) if info.block_tokens else 0
        self._band = self._per_row
        if order == "rectangles" and self._block_rows:
            width = getattr(tokens, "chunk_columns", self._row_length)
            self._band = min(self._per_row, -(-width // context))
        self._contiguous = self._row_length % context == 0 and self._band == self._per_row
        self.info = dataclasses.replace(
            info,
            row_length=context,
            rows_are_samples=info.rows_are_samples and context == info.row_length,
            block_tokens=self._block_rows * self._per_row * context or None,
        )

    def __len__(self) -> int:
        return self.num_documents * self.context

    @property
    def num_documents(self) -> int:
        return self._rows * self._per_row

    def identity(self) -> str:
        return digest(f"windows {self.tokens.identity()} {self.context} {self._band}".encode())

    def bounds(self, first: int, last: int) -> Offsets:
        return np.arange(first, last + 1, dtype=np.int64) * self.context

    def document_at(self, offset: int) -> int:
        return offset // self.context

    @lazy
    def mask(self) -> Tokens | None:
        if (mask := self.tokens.mask) is None:
            return None
        windows = copy.copy(self)
        windows.tokens, windows.info = mask, mask_info(self.info)
        return windows

    def backing(self) -> Backing:
        return self.tokens.backing()

    def locate(self, offset: int) -> Place:
        return self.tokens.locate(self._stored_at(offset))

    def starts(self, windows: Offsets) -> Offsets:
        """Return where each of these windows begins in the underlying tokens."""
        if self._band == self._per_row:
            row, column = np.divmod(windows, self._per_row)
        else:
            block, rest = np.divmod(windows, self._block_rows * self._per_row)
            top = block * self._block_rows
            height = np.minimum(self._block_rows, self._rows - top)
            band, rest = np.divmod(rest, height * self._band)
            left = band * self._band
            row, column = np.divmod(rest, np.minimum(self._band, self._per_row - left))
            row, column = row + top, column + left
        return np.asarray(row * self._row_length + column * self.context, np.int64)

    def take(self, windows: Offsets) -> Ids:
        """Read these windows, one a row."""
        out = np.empty((len(windows), self.context), self.dtype)
        if len(windows) and self._contiguous and (np.diff(windows) == 1).all():
            self.tokens.read_into(out.reshape(-1), int(windows[0]) * self.context)
        elif len(windows):
            self.tokens.gather(self.starts(windows), out)
        return out

    def read_into(self, out: Ids, start: int) -> None:
        if self._contiguous:
            self.tokens.read_into(out, start)
            return
        head = min(len(out), -start % self.context)
        whole = (len(out) - head) // self.context
        tail = head + whole * self.context
        if head:
            self.tokens.read_into(out[:head], self._stored_at(start))
        if whole:
            windows = (start + head) // self.context + np.arange(whole, dtype=np.int64)
            self.tokens.gather(self.starts(windows), out[head:tail].reshape(whole, -1))
        if tail < len(out):
            self.tokens.read_into(out[tail:], self._stored_at(start + tail))

    def prefetch(self, start: int, stop: int) -> None:
        stop = min(stop, len(self))
        if start >= stop:
            return
        if self._band != self._per_row and self.info.block_tokens:
            # A run of rectangles is scattered over its blocks.
            size = self.info.block_tokens
            start, stop = start // size * size, min(len(self), -(-stop // size) * size)
        self.tokens.prefetch(self._stored_at(start), self._stored_at(stop - 1) + 1)

    def _stored_at(self, offset: int) -> int:
        window, inside = divmod(offset, self.context)
        return int(self.starts(np.array([window], np.int64))[0]) + inside
