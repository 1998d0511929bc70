"""A loader's rows as Parquet files, each of which can be made on its own in bounded memory.

The files of one split lie in a folder that is named by a hash of their rows. So a rerun knows what
exists without making it again, and an older card never points at newer files.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from tokenmill import storage
from tokenmill.cards import ParquetConfig
from tokenmill.errors import DataError, UsageError
from tokenmill.hf.rows.protocol import Cursor, NumberedTables, SplitTables
from tokenmill.output.commit import NewFile
from tokenmill.report import progress
from tokenmill.storage import pool
from tokenmill.storage.checksums import digest

FILE_BYTES = 512 << 20  # of Arrow data; the file is about a third of that
ROW_GROUP_BYTES = 64 << 20

_FILE = re.compile(r"parquet/(\w+)/([\w.]+)-[0-9a-f]{16}/[0-9]{4,}/[0-9]{7,}\.parquet")
_SPLIT = re.compile(r"\w+(\.\w+)*")  # all that `datasets` accepts

_FileRows = Callable[[], Iterator[pa.Table]]


def is_parquet_file(name: str) -> bool:
    return _FILE.fullmatch(name) is not None


def config_and_split(name: str) -> tuple[str, str]:
    match = _FILE.fullmatch(name)
    assert match is not None
    return match[1], match[2]


def stored_rows(folder: str, names: Sequence[str]) -> tuple[tuple[str, ...], int]:
    """Read the column names and the total of rows from the footers of published files."""

    def footer(name: str) -> pq.FileMetaData:
        file = storage.stat(url := storage.join(folder, name))
        assert file is not None
        length = int.from_bytes(
            storage.read_bytes(url, max(0, file.size - 8), file.size)[:4], "little"
        )
        tail = storage.read_bytes(url, max(0, file.size - 8 - length), file.size)
        try:
            return pq.read_metadata(pa.BufferReader(tail))
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                f"{storage.shown(url)} is damaged ({error}). Pass --prune to delete its config."
            ) from None

    footers = pool.each(footer, names)
    return tuple(footers[0].schema.to_arrow_schema().names), sum(one.num_rows for one in footers)


def plan_config(
    name: str, splits: Mapping[str, SplitTables], content: Mapping[str, str]
) -> tuple[ParquetConfig, list[NewFile]]:
    """Plan one config's files. `content` has a hash of each split's tokens, where one is known."""
    rows, patterns, items = {}, {}, []
    for split, offered in splits.items():
        if not _SPLIT.fullmatch(split):
            raise UsageError(f"`datasets` cannot load a split named {split!r}. Use letters and _.")
        if isinstance(offered, NumberedTables) and split in content:
            count, key, files = _by_number(offered, content[split])
        else:
            count, key, files = _by_reading(offered)
        if not count:
            continue
        folder = f"parquet/{name}/{split}-{digest(f'{key} {FILE_BYTES}'.encode())}"
        rows[split], patterns[split] = count, f"{folder}/*/*.parquet"
        for number, tables in enumerate(files):
            path = f"{folder}/{number // 1000:04d}/{number:07d}.parquet"
            items.append(NewFile(path, functools.partial(_write, offered.schema, tables)))
    if not rows:
        raise UsageError(
            f"The data is too short for one row of config {name}. Choose a smaller one."
        )
    return ParquetConfig(name, tuple(offered.schema.names), rows, patterns), items


def _by_number(offered: NumberedTables, content: str) -> tuple[int, str, list[_FileRows]]:
    """Divide rows that can be read by number among files, without reading any."""

    def tables(start: int, stop: int) -> _FileRows:
        return lambda: (table for table, _ in offered.read([(start, stop)]))

    step = max(1, FILE_BYTES * offered.rows // max(1, offered.nbytes))
    files = [
        tables(start, min(start + step, offered.rows)) for start in range(0, offered.rows, step)
    ]
    # `identity` covers the rows' options but only samples other tools' files, so `content` joins.
    return offered.rows, f"{content} {offered.identity()} {offered.schema}", files


def _by_reading(offered: SplitTables) -> tuple[int, str, list[_FileRows]]:
    """Read the rows once, to find their hash and the cursor at which each file begins."""

    def tables(cursor: Cursor | None, count: int) -> _FileRows:
        return lambda: (table for table, _ in islice(offered.read(offered.shards, cursor), count))

    hasher = xxhash.xxh3_64(str(offered.schema).encode())
    files, start = [], None
    rows = count = size = 0
    with progress("Counting", None, "rows") as advance:
        for table, cursor in offered.read(offered.shards):
            for batch in table.to_batches():
                hasher.update(batch.serialize())
            rows, count, size = rows + len(table), count + 1, size + table.nbytes
            if size >= FILE_BYTES:
                files.append(tables(start, count))
                start, count, size = list(cursor), 0, 0
            advance(len(table))
    if count:
        files.append(tables(start, count))
    return rows, hasher.hexdigest(), files


def _write(schema: pa.Schema, tables: _FileRows, file: BinaryIO) -> None:
    with pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        use_dictionary=["src"],  # on ids, zstd alone is both smaller and faster
        write_page_index=True,
        use_content_defined_chunking=True,
    ) as writer:
        for group in _row_groups(tables()):
            writer.write_table(group, row_group_size=len(group))


def _row_groups(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    size = 0
    for table in tables:
        if held and size + table.nbytes > ROW_GROUP_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
        held.append(table)
        size += table.nbytes
    yield pa.concat_tables(held)
