"""Write a dense BINPACK file from batches of positions, through a buffer of fixed size.

The count in the header is filled in last, and the file gets its name only when it is whole.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenmill import storage
from tokenmill.counts import parse_count
from tokenmill.errors import UsageError
from tokenmill.sparse.dense import HEADER, MAGIC, TARGET

_BUFFER_BYTES = 4 << 20


class Writer:
    """Appends positions to a BINPACK file. A call that raises `UsageError` has written nothing."""

    def __init__(self, file: BinaryIO, features: int) -> None:
        self._file, self._features = file, features
        self._step = max(1, _BUFFER_BYTES // (features + TARGET.itemsize))
        self.count = 0

    def write(self, indices: Iterable[ArrayLike], targets: ArrayLike) -> None:
        """Append positions, each given as the indices of its features, in any order."""
        rows = [np.asarray(row) for row in indices]
        values = _checked_targets(targets, len(rows))
        if any(row.ndim != 1 or (row.size and row.dtype.kind not in "iu") for row in rows):
            raise UsageError("indices must hold one list of whole numbers for each position.")
        flat = np.concatenate([np.empty(0, int), *rows], dtype=np.int64, casting="unsafe")
        owners = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        if len(bad := np.flatnonzero((flat < 0) | (flat >= self._features))):
            raise UsageError(
                f"Position {self.count + owners[bad[0]]:,} has feature {flat[bad[0]]:,}, but the "
                f"file's features are 0 to {self._features - 1:,}. Remove any padding first."
            )
        for first, features in self._records(values):
            mine = slice(*owners.searchsorted([first, first + len(features)]))
            features[owners[mine] - first, flat[mine]] = 1

    def write_dense(self, rows: ArrayLike, targets: ArrayLike) -> None:
        """Append positions given as a matrix of positions x features, with values 0 to 255."""
        matrix = np.asarray(rows)
        if matrix.ndim != 2 or matrix.shape[1] != self._features:
            raise UsageError(f"rows has shape {matrix.shape}, not (positions, {self._features}).")
        values = _checked_targets(targets, len(matrix))
        if matrix.dtype not in (np.uint8, np.bool_):
            with np.errstate(invalid="ignore"):
                if matrix.dtype.kind not in "iuf" or (matrix.astype(np.uint8) != matrix).any():
                    raise UsageError("rows must hold whole numbers from 0 to 255.")
        for first, features in self._records(values):
            features[:] = matrix[first : first + len(features)]

    def _records(self, targets: NDArray[np.float32]) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        """Yield blocks of zeroed features for the caller to set, and write each afterwards."""
        for first in range(0, len(targets), self._step):
            lot = targets[first : first + self._step]
            records = np.zeros((len(lot), self._features + TARGET.itemsize), np.uint8)
            records[:, self._features :] = lot[:, None].view(np.uint8)
            yield first, records[:, : self._features]
            self._file.write(records.data)
            self.count += len(lot)


def _checked_targets(targets: ArrayLike, count: int) -> NDArray[np.float32]:
    given = np.asarray(targets)
    if given.dtype.kind not in "biuf" or given.shape not in ((count,), (count, 1)):
        raise UsageError(f"targets must be one number for each of the {count:,} positions.")
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(given.reshape(-1), TARGET)
    if not np.isfinite(values).all():
        raise UsageError("A target is NaN, or is not finite as a float32. Leave its position out.")
    return values


@contextlib.contextmanager
def open_writer(path: str | os.PathLike[str], features: int) -> Iterator[Writer]:
    """Write a BINPACK file of `features` features. If the block fails, `path` is left as it was."""
    features = parse_count(features, "features")
    if features >= 2**31:
        raise UsageError(f"features is {features:,}; the header holds at most {2**31 - 1:,}.")
    location = os.fspath(path)
    if storage.is_remote(location):
        raise UsageError("A BINPACK file's header is written last, so its path must be local.")
    with storage.atomic_write(location) as file:
        file.write(HEADER.pack(MAGIC, features, 0))
        writer = Writer(file, features)
        yield writer
        file.seek(0)
        file.write(HEADER.pack(MAGIC, features, writer.count))
