"""Tokens that are already in memory."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Ids, Offsets, TokenInfo, Tokens
from tokenmill.storage.checksums import digest


class ArrayTokens(Tokens):
    """A 1-D array with optional document `lengths`, or a 2-D one with a document a row.

    The other keywords are the fields of `TokenInfo`.
    """

    def __init__(self, ids: ArrayLike, lengths: ArrayLike | None = None, **info: Any) -> None:
        array = np.asarray(ids, info.pop("dtype", None))
        if array.dtype.kind not in "iu" or array.ndim not in (1, 2):
            raise UsageError(
                f"Token ids are a 1-D or 2-D array of integers, not {array.ndim}-D {array.dtype}."
            )
        if array.ndim == 2 and array.shape[1]:
            info["row_length"] = array.shape[1]
        self._ids = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1)
        self.info = TokenInfo(self._ids.dtype, **info)
        if lengths is None and (row := self.info.row_length):
            lengths = np.full(len(self) // row, row)
        self._bounds: Offsets | None = None
        if lengths is not None:
            sizes = np.asarray(lengths, np.int64)
            if sizes.sum() != len(self) or (sizes < 0).any():
                raise UsageError(f"The document lengths do not add up to {len(self):,} tokens.")
            self._bounds = np.concatenate([[0], np.cumsum(sizes)])

    def __len__(self) -> int:
        return len(self._ids)

    def read_into(self, out: Ids, start: int) -> None:
        out[:] = self._ids[start : start + len(out)]

    def gather(self, starts: Offsets, out: Ids) -> None:
        if out.size:
            out[:] = sliding_window_view(self._ids, out.shape[1])[starts]

    @property
    def num_documents(self) -> int | None:
        return None if self._bounds is None else len(self._bounds) - 1

    def bounds(self, first: int, last: int) -> Offsets:
        if self._bounds is None:
            return super().bounds(first, last)
        return self._bounds[first : last + 1].copy()

    def identity(self) -> str:
        bounds = "" if self._bounds is None else digest(self._bounds.data)
        return digest(f"{self.dtype} {digest(self._ids.data)} {bounds}".encode())
