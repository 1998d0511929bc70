"""`removed.parquet`: each document of the base that a view leaves out, why, and the evidence."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.curate.candidates import Candidates
from tokenmill.documents import arrays
from tokenmill.documents.arrow_files import arrow_file
from tokenmill.errors import DataError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Offsets
from tokenmill.formats.view import REMOVED
from tokenmill.ragged import arrow_numbers
from tokenmill.tokens.kept_columns import conformed
from tokenmill.tokens.view import checksum_of

SCHEMA = pa.schema(
    [
        ("split", pa.string()),
        ("source", pa.string()),
        ("document", pa.int64()),
        ("reason", pa.string()),
        ("twin_split", pa.string()),
        ("twin_source", pa.string()),
        ("twin_document", pa.int64()),
        ("similarity", pa.float64()),
        ("benchmark", pa.string()),
        ("item", pa.string()),
        ("offset", pa.int64()),
        ("stop", pa.int64()),
        ("twin_path", pa.string()),
        ("twin_offset", pa.int64()),
        ("item_text", pa.string()),
    ]
)

_GROUP_ROWS = 1 << 14  # fewer wait for more, since each row group has a cost of its own


def words(vocabulary: Sequence[str], places: Offsets) -> pa.Array:
    """Make a column with the word at each of `places`."""
    known = arrays.from_bytes([word.encode(errors="replace") for word in vocabulary])
    return arrays.take(known, np.ascontiguousarray(places, np.int64))


def named(candidates: Candidates, numbers: Offsets) -> dict[str, Any]:
    """Make the columns that name these documents of the base: split, source and number."""
    sources, documents = candidates.by_base_source(numbers)
    return {
        "split": words([candidates.split], np.zeros_like(numbers)),
        "source": words([*candidates.base.splits[candidates.split]], sources),
        "document": documents,
    }


@contextlib.contextmanager
def writing(file: BinaryIO) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that adds rows. A column that it is not given is null."""
    strings = [field.name for field in SCHEMA if field.type == pa.string()]
    with pq.ParquetWriter(
        file,
        SCHEMA,
        compression="zstd",
        use_dictionary=strings,
        column_encoding={"document": "DELTA_BINARY_PACKED"},
    ) as writer:
        waiting: list[pa.Table] = []  # tables with the same columns
        rows = 0

        def flush() -> None:
            nonlocal rows
            if waiting:
                writer.write_table(conformed(pa.concat_tables(waiting), list(SCHEMA), rows))
            waiting.clear()
            rows = 0

        def add(columns: Mapping[str, Any]) -> None:
            nonlocal rows
            table = pa.table({name: _as_arrow(values) for name, values in columns.items()})
            if waiting and (rows >= _GROUP_ROWS or table.schema != waiting[0].schema):
                flush()
            waiting.append(table)
            rows += len(table)

        yield add
        flush()


def _as_arrow(values: Any) -> Any:
    return arrow_numbers(values.copy()) if isinstance(values, np.ndarray) else values


def read_removed(corpus: Corpus) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a view's file, some at a time. Other data has none."""
    if corpus.view is None:
        return
    location = storage.join(corpus.location, REMOVED)
    if (file := storage.stat(location)) is None:
        raise DataError(f"{storage.shown(location)} is missing. Make the view again.")
    if checksum_of(file) != corpus.view.files[REMOVED]:
        raise DataError(f"{storage.shown(location)} fails its checksum. Make the view again.")
    try:
        with arrow_file(file, ()) as source:
            table = pq.ParquetFile(source, pre_buffer=False)
            yield from table.iter_batches(1 << 18, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise DataError(
            f"{storage.shown(location)} cannot be read ({error}). Make the view again."
        ) from None
