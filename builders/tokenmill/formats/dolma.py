"""dolma and OLMo: a `.npy` with no header, and a `.csv.gz` of each document's start and end.

The table has no random access, so it is parsed whole, when first needed, to 8 bytes a document.
"""

import gzip
import zlib

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats import raw
from tokenmill.formats.layout import Layout, UnknownFile, check_size
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Offsets
from tokenmill.storage import shown

TABLE = ".csv.gz"
_PARSED_ON_OPENING = 1 << 25  # bytes of tables


class DolmaIndex:
    def __init__(self, table: storage.File, data: storage.File) -> None:
        self.table, self._data = table, data

    @property
    def num_documents(self) -> int:
        return len(self._bounds) - 1

    @property
    def tokens(self) -> int:
        return int(self._bounds[-1])

    def bounds(self, first: int, last: int) -> Offsets:
        return self._bounds[first : last + 1].copy()

    @lazy
    def _bounds(self) -> Offsets:
        import pyarrow as pa
        from pyarrow import csv

        found, rows = [np.zeros(1, np.int64)], 0
        columns = {"f0": pa.int64(), "f1": pa.int64()}
        try:
            with storage.open_read(self.table) as packed, gzip.open(packed) as text:
                batches = text.peek(1) and csv.open_csv(
                    text,
                    csv.ReadOptions(autogenerate_column_names=True, use_threads=False),
                    csv.ParseOptions(newlines_in_values=True),
                    csv.ConvertOptions(
                        column_types=columns, include_columns=list(columns), null_values=[]
                    ),
                )
                for batch in filter(len, batches or ()):
                    starts, ends = (column.to_numpy() for column in batch.columns)
                    wrong = (starts != np.append(found[-1][-1], ends[:-1])) | (ends < starts)
                    if wrong.any():
                        row = rows + int(wrong.argmax()) + 1
                        raise self._damaged(f"row {row:,} does not start where the last one ends")
                    found.append(ends.copy())
                    rows += len(ends)
                    if rows > self._data.size + 1:
                        raise self._damaged(
                            f"it has more rows than {shown(self._data.url)} has bytes"
                        )
        except (pa.ArrowException, gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
            raise self._damaged(str(error)[:200]) from None
        return np.concatenate(found)

    def _damaged(self, cause: str) -> DataError:
        return DataError(
            f"{shown(self.table.url)} is damaged: {cause}. Fetch it again, or move it aside."
        )


def read(found: UnknownFile) -> Layout | None:
    """Take a `.npy` with no NumPy header for dolma's, whether or not its table is beside it."""
    if found.suffix != ".npy":
        return None
    raw.refuse_other_content(found)
    table = found.beside(found.stem + TABLE)
    index = DolmaIndex(table, found.file) if table else None
    return Layout(found.file, "dolma", None, bounds=index, index_file=table)


def with_widths(layouts: list[Layout]) -> list[Layout]:
    """Work out each file's width from its table, smallest first, for up to 32 MiB of tables."""
    indexes = {n: one.bounds for n, one in enumerate(layouts) if isinstance(one.bounds, DolmaIndex)}
    layouts, budget = list(layouts), _PARSED_ON_OPENING
    for number, index in sorted(indexes.items(), key=lambda item: item[1].table.size):
        if (budget := budget - index.table.size) < 0:
            break
        file = layouts[number].file
        if file.size or index.tokens:
            dtype = np.dtype("<u4" if file.size > 2 * index.tokens else "<u2")
            check_size(file, index.tokens, dtype, "its .csv.gz")
            layouts[number] = layouts[number]._replace(dtype=dtype, stated_by="the .csv.gz")
    return layouts
