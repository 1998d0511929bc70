"""DuckDB, set up for one command: bounded memory, a scratch folder to spill to, and no network."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from tokenmill.counts import cores
from tokenmill.errors import StorageError

# Each thread needs memory of its own, so a large machine's further cores are left idle.
_MEMORY_BYTES, _MOST_THREADS = 512 << 20, 3


@contextlib.contextmanager
def connect(near: str | None = None) -> Iterator[tuple[Any, str]]:
    """Yield a connection and its scratch folder, which is made in `near` if that is given."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix=".tokenmill-", dir=near) as scratch:
        settings: dict[str, Any] = {
            "threads": min(cores(), _MOST_THREADS),
            "memory_limit": f"{_MEMORY_BYTES}B",
            "temp_directory": f"{scratch}/spill",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "preserve_insertion_order": False,
        }
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            try:
                yield database, scratch
            except duckdb.OutOfMemoryException as error:
                raise MemoryError(str(error).partition("\n")[0]) from None
            except (duckdb.IOException, OSError) as error:
                raise StorageError(
                    f"Cannot write temporary files in {os.path.dirname(scratch)}: {error}. "
                    f"Free some space there{'' if near else ', or set TMPDIR to another disk'}."
                ) from None


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def batches_of(database: Any, query: str, rows: int) -> pa.RecordBatchReader:
    """Stream the result as it is made. `execute` would hold all of it first."""
    return database.sql(query).to_arrow_reader(rows)


class ArrowScan:
    """Arrow batches that DuckDB can scan, as often as it likes."""

    def __init__(self, schema: pa.Schema, batches: Callable[[], Iterator[pa.RecordBatch]]) -> None:
        self._schema, self._batches = schema, batches
        self._failure: BaseException | None = None

    @contextlib.contextmanager
    def scanned(self, database: Any, name: str) -> Iterator[None]:
        """Register as the table `name`, and raise any failure in making a batch as it was.

        DuckDB would turn that failure into text.
        """
        database.register(name, self)
        try:
            yield
        except Exception:
            if self._failure:
                raise self._failure from None
            raise
        database.unregister(name)

    def __arrow_c_schema__(self) -> Any:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        reader = pa.RecordBatchReader.from_batches(self._schema, self._watched())
        return reader.__arrow_c_stream__(requested_schema)

    def _watched(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._batches()
        except (Exception, KeyboardInterrupt) as error:
            self._failure = error
            raise
