"""`--join`: load a file of scores, or a folder or glob of its parts, as one table of DuckDB."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.curate import sql_values
from tokenmill.curate.database import ArrowScan, literal, quoted
from tokenmill.documents import arrays, read_lines
from tokenmill.documents.arrow_files import arrow_file
from tokenmill.documents.kinds import Kind, data_files, named_kind, table_kind
from tokenmill.errors import DataError, NotFoundError, UsageError
from tokenmill.formats.concat import joined_columns
from tokenmill.ragged import Ragged
from tokenmill.storage import shown, signatures
from tokenmill.storage.numbering import refuse_missing_numbers
from tokenmill.tokens.kept_columns import conformed

TABLE = "joined"

_NEWLINE = np.frombuffer(b"\n", np.uint8)
_ROWS = 1 << 14


@dataclass(frozen=True)
class Join:
    location: str  # pinned
    on: Sequence[str]
    encoding: str | None = None

    @classmethod
    def given(
        cls,
        join: str | os.PathLike[str] | None,
        on: str | Sequence[str] | None,
        encoding: str | None,
    ) -> "Join | None":
        """Check a command's three arguments for a join."""
        keys = [on] if isinstance(on, str) else list(on or ())
        if (join is None) != (not keys):
            raise UsageError("--join names a file, and --on the column to match it by. Pass both.")
        if join is None and encoding is not None:
            raise UsageError("--encoding is that of the file of --join. Pass both, or neither.")
        return None if join is None else cls(storage.pin(join), keys, encoding)

    def files(self) -> list[storage.File]:
        if file := storage.stat(self.location):
            return [file]
        files, _ = data_files(storage.list_files(self.location), chosen=True)
        if not files:
            raise NotFoundError(f"--join names {shown(self.location)}, where there is no file.")
        if not storage.is_glob(self.location):
            refuse_missing_numbers([file.url for file in files], "pass a glob of them")
        return files


def load(database: Any, scratch: str, join: Join, keys: Sequence[str]) -> list[str]:
    """Make `TABLE`, and return the names of its columns. The columns `keys` are never retyped."""
    import duckdb

    files = join.files()
    kinds = {_kind(file) for file in files}
    if len(kinds) > 1:
        raise UsageError(
            f"{shown(join.location)} holds files of several formats. Pass a glob, such as "
            "'scores/*.parquet'."
        )
    copies: dict[str, storage.File] = {}
    try:
        if kinds == {Kind.PARQUET}:
            _load_parquet(database, files, join)
        else:
            for number, file in enumerate(files):
                copies[path := os.path.join(scratch, f"joined-{number}.")] = file
                _copy_as_utf8(file, path, join.encoding)
                if not os.path.getsize(path):  # a job that scored nothing leaves an empty part
                    del copies[path]
                    os.remove(path)
            if not copies:
                raise _no_rows(join)
            patterns = (
                p.replace("[", "[[]").replace("*", "[*]").replace("?", "[?]") for p in copies
            )
            paths = f"[{', '.join(map(literal, patterns))}]"
            if kinds == {Kind.CSV}:
                _load_csv(database, paths, keys)
            else:
                _load_json(database, paths)
    except (duckdb.IOException, duckdb.OutOfMemoryException):
        raise  # the scratch disk or the memory is at fault, and not the file
    except (duckdb.Error, pa.ArrowException) as error:
        cause = " ".join(str(error).split("\n")[:3])
        for path, file in copies.items():
            cause = cause.replace(path, file.name)
        raise DataError(f"{shown(join.location)} cannot be read: {cause[:300]}") from None
    for path in copies:
        os.remove(path)
    names: list[str] = database.table(TABLE).columns
    for key in keys:
        if key.casefold() not in map(str.casefold, names):
            raise UsageError(
                f"{shown(join.location)} has no column {key!r} to join on. "
                f"It has: {', '.join(names)}."
            )
    if not database.execute(f"SELECT 1 FROM {TABLE} LIMIT 1").fetchall():
        raise _no_rows(join)
    return names


def _no_rows(join: Join) -> DataError:
    return DataError(f"{shown(join.location)} has no rows to join. Write the file again.")


def _kind(file: storage.File) -> Kind:
    head = storage.read_bytes(file.url, 0, min(file.size, signatures.HEAD_BYTES))
    kind = table_kind(file.name, head) or named_kind(file.name)
    if kind not in (Kind.PARQUET, Kind.CSV, Kind.JSON):
        raise UsageError(f"--join takes Parquet, CSV, TSV or JSON, and {file.name} is none.")
    return kind


def _load_parquet(database: Any, files: Sequence[storage.File], join: Join) -> None:
    if join.encoding:
        raise UsageError("--encoding is for CSV and JSON, but the file of --join is Parquet.")

    @contextlib.contextmanager
    def opened(file: storage.File, ranges: Sequence[tuple[int, int]]) -> Iterator[pq.ParquetFile]:
        try:
            with arrow_file(file, ranges) as source:
                yield pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{shown(file.url)} cannot be read: {error}") from None

    empties = []
    for file in files:
        with opened(file, ()) as part:
            empties.append((sql_values.scannable_schema(part.schema_arrow).empty_table(), 0))
    together = joined_columns(empties)
    assert together is not None
    fields = [field.with_nullable(True) for field in together.schema]

    def batches() -> Iterator[pa.RecordBatch]:
        for file in files:
            with opened(file, [(0, file.size)]) as part:
                for batch in part.iter_batches(_ROWS, use_threads=False):
                    table = sql_values.scannable(pa.Table.from_batches([batch]))
                    yield from conformed(table, fields, len(table)).to_batches()

    with ArrowScan(pa.schema(fields), batches).scanned(database, "given"):
        database.execute(f"CREATE TEMP TABLE {TABLE} AS FROM given")


def _copy_as_utf8(file: storage.File, path: str, encoding: str | None) -> None:
    """Write a copy that is unpacked and decoded, as any input of a build would be.

    It lacks the lines of spaces that lie between rows, which DuckDB would take for short rows.
    """
    quotes = np.zeros(1, np.int64)  # up to the end of each line
    with open(path, "wb") as copy:
        for lines in read_lines(file.url, encoding):
            if not copy.tell() and len(lines) and re.fullmatch("sep=.", lines[0].as_py()):
                lines = lines[1:]  # Excel's note of the delimiter, which DuckDB finds itself
            counts = arrays.integers(pc.count_substring(lines, '"'))
            quotes = np.cumsum(np.append(quotes[-1], counts))
            is_blank = arrays.integers(pc.binary_length(pc.ascii_ltrim(lines, " "))) == 0
            text = Ragged.from_valid_arrow(arrays.keep(lines, ~is_blank | (quotes[1:] % 2 == 1)))
            copy.write(text.framed(text.values[:0], _NEWLINE).values.data)


def _load_csv(database: Any, paths: str, keys: Sequence[str]) -> None:
    options = "header = true, all_varchar = true"
    database.execute(
        f"CREATE TEMP TABLE cells AS FROM read_csv({paths}, {options}, union_by_name = true)"
    )
    ((delimiter,),) = database.execute(
        f"SELECT delimiter FROM sniff_csv({paths}[1], {options})"
    ).fetchall()
    as_text = set(map(str.casefold, keys))  # since 007 and 7 may be two ids
    outputs = [
        quoted(name)
        if name.strip().casefold() in as_text
        else sql_values.typed_cells(database, "cells", name, decimal_comma=delimiter == ";")
        for name in database.table("cells").columns
    ]
    names = (quoted(name.strip() or name) for name in database.table("cells").columns)
    named = ", ".join(f"{sql} AS {name}" for sql, name in zip(outputs, names, strict=True))
    database.execute(f"CREATE TEMP VIEW {TABLE} AS SELECT {named} FROM cells")


def _load_json(database: Any, paths: str) -> None:
    rows = f"read_json_objects({paths}, format = 'auto')"
    structure = sql_values.json_structure(database, "json", rows)
    if not isinstance(structure, dict):
        raise UsageError(
            "The JSON of --join must have an object for each row, on lines or in a list."
        )
    typed = sql_values.from_json("json", structure)
    database.execute(f"CREATE TEMP TABLE {TABLE} AS SELECT unnest({typed}) FROM {rows}")
