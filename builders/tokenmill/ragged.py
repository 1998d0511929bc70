"""Many strings, or many rows of ids, as one flat buffer and the offsets at which each begins.

Arrow, gigatoken and the shards all hold data this way, so moving between them copies little.
Arrow is imported only by the methods that use it, since a training stream does without it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import numpy.typing as npt

from tokenmill.errors import DataError, UsageError

if TYPE_CHECKING:
    import pyarrow as pa

Offsets = npt.NDArray[np.int64]


def arrow_numbers(values: npt.NDArray[Any]) -> pa.Array:
    """Wrap integers or floats as an Arrow array, where `pa.array` would import pandas."""
    import pyarrow as pa

    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def batches_by_size(offsets: Offsets, size: int) -> Iterator[slice]:
    """Cut rows, given by their offsets, into runs of about `size` values."""
    firsts = np.searchsorted(offsets, np.arange(size, offsets[-1], size))
    edges = sorted({0, *firsts.tolist(), len(offsets) - 1})
    return map(slice, edges, edges[1:])


@dataclass(frozen=True)
class Ragged:
    values: npt.NDArray[Any]  # UTF-8 bytes, or ids
    offsets: Offsets  # from 0 to len(values), one more than there are rows

    @classmethod
    def from_lengths(cls, values: npt.NDArray[Any], lengths: npt.ArrayLike) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_rows(cls, rows: Sequence[npt.NDArray[Any]]) -> Self:
        return cls.from_lengths(np.concatenate(rows), [len(row) for row in rows])

    @classmethod
    def from_bytes(cls, rows: Sequence[bytes]) -> Self:
        return cls.from_lengths(np.frombuffer(b"".join(rows), np.uint8), list(map(len, rows)))

    @classmethod
    def from_arrow(cls, texts: pa.Array) -> Self:
        """Take the bytes of Arrow strings, after checking that they are text."""
        import pyarrow as pa

        if isinstance(texts, pa.ChunkedArray):
            texts = texts.cast(pa.large_string()).combine_chunks()
        if texts.type not in (pa.string(), pa.large_string()) or texts.null_count:
            raise UsageError(f"Only strings can be tokenised, not nulls or {texts.type}.")
        try:
            texts.validate(full=True)  # gigatoken takes any bytes for UTF-8
        except pa.ArrowInvalid as error:
            raise DataError(f"A document to tokenise is not valid text: {error}") from error
        return cls.from_valid_arrow(texts)

    @classmethod
    def from_valid_arrow(cls, texts: pa.Array) -> Self:
        """Take the bytes of one Arrow array that is known to hold UTF-8 and no null."""
        import pyarrow as pa

        if len(texts) == 0:
            return cls.from_lengths(np.empty(0, np.uint8), [])
        _, ends, data = texts.buffers()
        width = np.dtype(np.int32 if texts.type == pa.string() else np.int64)
        offsets = np.frombuffer(ends, width, len(texts) + 1, texts.offset * width.itemsize)
        values = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
        return cls(values, offsets.astype(np.int64) - offsets[0])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        # NumPy would make floats of int64 beside uint64.
        dtypes = {part.values.dtype for part in parts}
        dtype = np.uint64 if np.dtype(np.uint64) in dtypes else np.result_type(*dtypes)
        values = np.concatenate([part.values for part in parts], dtype=dtype, casting="unsafe")
        return cls.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Offsets:
        return np.diff(self.offsets)

    def row(self, i: int) -> npt.NDArray[Any]:
        return self.values[self.offsets[i] : self.offsets[i + 1]]

    def rows_at(self, positions: npt.NDArray[Any]) -> Offsets:
        """Find the rows that hold these positions of `values`."""
        return np.searchsorted(self.offsets, positions, side="right") - 1

    def span(self, first: int, last: int) -> Self:
        """Give a view of rows `first` to `last - 1`."""
        offsets = self.offsets[first : last + 1]
        return type(self)(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def batches(self, size: int) -> Iterator[Self]:
        """Cut into runs of whole rows, each of about `size` values."""
        for rows in batches_by_size(self.offsets, size):
            yield self.span(rows.start, rows.stop)

    def astype(self, dtype: np.dtype[Any]) -> Self:
        return type(self)(self.values.astype(dtype, copy=False), self.offsets)

    # Arrow does what follows with one memcpy a row.

    def take(self, rows: npt.ArrayLike) -> Self:
        return self._like(self._binary().take(arrow_numbers(np.asarray(rows, np.int64))))

    def even_rows(self) -> Self:
        """Copy rows 0, 2, 4 and so on. This filter takes two thirds of the time of `take`."""
        import pyarrow as pa

        bits = pa.py_buffer(b"\x55" * (len(self) // 8 + 1))
        return self._like(
            self._binary().filter(pa.Array.from_buffers(pa.bool_(), len(self), [None, bits]))
        )

    def framed(self, before: npt.NDArray[Any], after: npt.NDArray[Any]) -> Self:
        """Put `before` and `after` around each row."""
        left, right = (self.from_rows([edge])._binary()[0] for edge in (before, after))
        return self._joined(left, self._binary(), right)

    def splice(self, starts: Offsets, stops: Offsets, new: Self) -> npt.NDArray[Any]:
        """Copy `values`, with each range replaced by a row of `new`. The ranges must ascend."""
        edges = np.concatenate([[0], np.stack([starts, stops], 1).ravel(), [len(self.values)]])
        kept = type(self)(self.values, edges).even_rows()
        padded = type(self)(new.values, np.append(new.offsets, len(new.values)))
        return self._joined(kept._binary(), padded._binary()).values

    def replace(self, rows: Sequence[int], new: Self) -> Self:
        """Make a copy in which `rows`, which must ascend, are replaced by the rows of `new`."""
        lengths, index = self.lengths, np.array(rows, np.int64)
        lengths[index] = new.lengths
        values = self.splice(self.offsets[index], self.offsets[index + 1], new)
        return self.from_lengths(values, lengths)

    def _joined(self, *columns: pa.Array | pa.Scalar) -> Self:
        import pyarrow.compute as pc

        nothing = self.from_rows([self.values[:0]])._binary()[0]
        return self._like(pc.binary_join_element_wise(*columns, nothing))

    def _binary(self) -> pa.Array:
        import pyarrow as pa

        return self.to_arrow(pa.large_binary())

    def _like(self, rows: pa.Array) -> Self:
        _, ends, data = rows.buffers()
        offsets = np.frombuffer(ends, np.int64, len(rows) + 1) // self.values.itemsize
        return type(self)(np.frombuffer(data, self.values.dtype, offsets[-1]), offsets)

    def to_arrow(self, kind: pa.DataType) -> pa.Array:
        """Give the rows' bytes as Arrow's large strings or binaries."""
        import pyarrow as pa

        ends = self.offsets * self.values.itemsize
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(np.ascontiguousarray(self.values))]
        return pa.Array.from_buffers(kind, len(self), buffers)
