"""Write the shards of one destination of one unit, and trim the last of them to a budget.

Ids go straight to a temporary file and are hashed on the way, while the next batch is tokenised.
Memory is 40 bytes a document of the open shard, its kept columns and its mask. Where shards are cut
depends on the documents alone, never on how they are batched.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import numpy as np

from tokenmill import storage
from tokenmill.building.build import Build
from tokenmill.building.feed import Destination, is_reserve
from tokenmill.building.rereading import InputHash
from tokenmill.building.task import POSITION, SPELLS_SPECIAL, Task, positions
from tokenmill.building.work_records import Progress, Stored
from tokenmill.documents.documents import MASK, Documents
from tokenmill.errors import NotFoundError, StorageError, UsageError
from tokenmill.formats import manifest
from tokenmill.formats.built import record_as_checked
from tokenmill.formats.manifest import COLUMN_FILES, KEPT, shard_path
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.formats.shard_writer import MAX_SHARD_DOCUMENTS, ShardWriter
from tokenmill.ragged import Ragged
from tokenmill.storage import pool
from tokenmill.storage.checksums import BLOCK, ENTRY, block_sums, digest
from tokenmill.storage.locations import TEMPORARY

MAX_SHARDS = 100_000  # of one unit in one destination: the names have five digits for them
MAX_OPEN_SHARDS = 32  # of one unit. Three units run at once, and macOS allows 256 open files.
_COPY = 16 * BLOCK
_WORTH_A_THREAD = range(BLOCK, 64 * BLOCK)  # bytes; more would hold two huge documents

# The columns of a shard's table, which has a row for each document. Trimming needs it.
_TOKENS, _TEXT_BYTES, _POSITION, _SPELLS_SPECIAL = range(4)


class _OpenShard:
    """One shard being written. Nothing has its final name before `finish`."""

    def __init__(self, build: Build, task: Task, dest: Destination, part: int) -> None:
        if part >= MAX_SHARDS:
            raise UsageError(
                f"One unit of {dest} needs more than {MAX_SHARDS:,} shards. Raise --shard-tokens."
            )
        path = shard_path(*dest, task.number, part)
        capped = any(cap is not None for cap in task.caps.values())
        self._stem, self._build = build.path(path), build
        self._table_path = _table_path(build, task, dest, part) if capped else None
        self.stack = ExitStack()
        if len(task.caps) > MAX_OPEN_SHARDS:
            write = self.stack.enter_context(_without_holding_open(f"{self._stem}.bin"))
        else:
            file = storage.atomic_write(f"{self._stem}.bin", more_follow=True)
            write = self.stack.enter_context(file).write
        self.stack.callback(self._wait)
        self.writer = ShardWriter(path, build.info.dtype, write)
        self._writing: pool.Call[None] | None = None
        self._tables: list[Offsets] = []

    def write(self, ids: Ids) -> None:
        """Append ids, which must not change afterwards. A failure may come at the next call."""
        self._wait()
        if ids.nbytes in _WORTH_A_THREAD:
            self._writing = pool.submit(partial(self.writer.write, ids))
        else:
            self.writer.write(ids)

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def describe(self, table: Offsets, columns: Mapping[str, Any]) -> None:
        self._tables.append(table)
        self.writer.describe(table[:, _TOKENS], columns, int(table[:, _TEXT_BYTES].sum()))

    def finish(self, full: bool, input_hash: str | None) -> Stored:
        self.stack.close()
        shard, files, lengths, columns = self.writer.finish()
        for suffix, data in files.items():  # the `.sum` comes last, and flushes the folder for all
            storage.write_bytes(self._stem + suffix, data, more_follow=suffix != ".sum")
        record_as_checked(self._build.folder, shard, self._build.info.dtype.itemsize, columns)
        table, table_hash = np.concatenate(self._tables), None
        if self._table_path:
            storage.write_bytes(self._table_path, table.tobytes())
            table_hash = digest(table)
        last, spelling = int(table[-1, _POSITION]), int(table[:, _SPELLS_SPECIAL].sum())
        return Stored(shard, lengths, last, full, input_hash, table_hash, columns, spelling)


@contextmanager
def _without_holding_open(location: str) -> Iterator[Callable[[memoryview], object]]:
    """Write atomically, through a scratch file that is open only while it is appended to."""
    folder = None if storage.is_remote(location) else storage.parent(location)
    with _scratch_errors(location):
        if folder:
            os.makedirs(folder, exist_ok=True)
        descriptor, scratch = tempfile.mkstemp(TEMPORARY, ".", folder)
        os.close(descriptor)

    def append(data: memoryview) -> None:
        # Not mode "a", which would start the file anew if something had removed it.
        with _scratch_errors(location), open(scratch, "r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(data)

    try:
        yield append
        with (
            _scratch_errors(location),
            open(scratch, "rb") as ids,
            storage.atomic_write(location) as file,
        ):
            shutil.copyfileobj(ids, file, _COPY)
    finally:
        storage.remove(scratch)


@contextmanager
def _scratch_errors(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write a scratch file for {storage.shown(location)}: {error}. Fix that, then "
            "run the same command again."
        ) from error


def _table_path(build: Build, task: Task, dest: Destination, part: int) -> str:
    return build.path(f"{task.stem}-{str(dest).replace('/', '-')}-{part}.table")


class ShardSeries:
    """Writes shard after shard. It appends each to `progress`, and then calls `checkpoint`."""

    def __init__(
        self,
        build: Build,
        task: Task,
        dest: Destination,
        progress: Progress,
        checkpoint: Callable[[], None],
    ) -> None:
        self._progress, self._checkpoint = progress, checkpoint
        self._keeps_columns = not is_reserve(dest.split)
        self._shard_tokens = build.spec.shard_tokens
        self._open = partial(_OpenShard, build, task, dest)
        self._shard: _OpenShard | None = None
        self._new_hash = partial(InputHash, task.in_memory)
        self._input_hash = self._new_hash()
        self.tokens = progress.tokens

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        if self._shard:
            self._shard.stack.__exit__(*failure)

    def add(self, read: Documents, tokenised: Documents) -> None:
        """Store `tokenised`. `read` is the same documents as the input had them."""
        while len(read):
            shard = self._shard = self._shard or self._open(len(self._progress.shards))
            if not (count := self._fitting(shard.writer, tokenised)):
                self.finish(full=True)
                self._checkpoint()
                continue
            source, read = read.split(count)
            head, tokenised = tokenised.split(count)
            text_bytes = source.lengths if source.is_text else np.zeros(count, np.int64)
            columns = {name: values for name, values in head.columns.items() if name != POSITION}
            spells = np.asarray(columns.pop(SPELLS_SPECIAL, np.zeros(count, np.int64)))
            if not self._keeps_columns:
                columns = {MASK: columns[MASK]} if MASK in columns else {}
            shard.write(head.content.values)
            table = np.stack([head.lengths, text_bytes, positions(head), spells], 1)
            shard.describe(table, columns)
            self._input_hash.update(source)
            self.tokens += len(head.content.values)

    def _fitting(self, shard: ShardWriter, documents: Documents) -> int:
        """Count the documents that fit. Those of no ids always do, so no shard is left empty."""
        room = max(self._shard_tokens - shard.tokens, 0)
        count = int(np.searchsorted(documents.content.offsets[1:], room, "right"))
        if not shard.tokens:
            count = max(count, 1)
        return min(count, MAX_SHARD_DOCUMENTS - shard.documents)

    def finish(self, full: bool = False) -> None:
        if self._shard:
            self._progress.shards.append(self._shard.finish(full, str(self._input_hash)))
            self._progress.keep(len(self._progress.shards))
            self._shard, self._input_hash = None, self._new_hash()


def reaching(lengths: Offsets, wanted: int | None) -> int:
    """Count the first documents that add up to `wanted` tokens, or all if they fall short."""
    if wanted is None:
        return len(lengths)
    if wanted <= 0:
        return 0
    return min(int(np.searchsorted(np.cumsum(lengths), wanted)) + 1, len(lengths))


def trim(build: Build, task: Task, dest: Destination, progress: Progress, limit: int) -> None:
    """Drop what lies past the destination's cap, or at position `limit` or later.

    The shard that is cut is copied from itself, so the input is not read again. If that cannot be
    done safely it is dropped whole, and the caller finds the destination unfinished.
    """
    wanted = task.caps[dest]
    for part, stored in enumerate(progress.shards):
        if stored.last < limit and (wanted is None or stored.shard.tokens < wanted):
            wanted = None if wanted is None else wanted - stored.shard.tokens
            continue
        covered = progress.covered
        progress.keep(part)
        table = _table(_table_path(build, task, dest, part), stored) if wanted != 0 else None
        if table is None:
            return
        before_limit = int(np.searchsorted(table[:, _POSITION], limit))
        count = min(reaching(table[:, _TOKENS], wanted), before_limit)
        if count == len(table):
            progress.shards.append(stored)
            progress.keep(part + 1)
            return
        if count:
            try:
                progress.shards.append(_prefix(build, task, dest, part, stored, table[:count]))
            except _Damaged:
                return
        progress.covered = min(covered, int(table[count, _POSITION]))
        return


def _table(location: str, stored: Stored) -> Offsets | None:
    try:
        data = storage.read_bytes(location)
    except NotFoundError:
        return None
    if digest(data) != stored.table:
        return None
    return np.frombuffer(data, np.int64).reshape(stored.shard.documents, -1)


class _Damaged(Exception):
    """A shard's file does not match its checksums."""


def _prefix(
    build: Build, task: Task, dest: Destination, part: int, stored: Stored, table: Offsets
) -> Stored:
    """Write a shard again with only the documents of `table`, which are its first."""
    stem, dtype = build.path(stored.shard.path), build.info.dtype
    sums = storage.read_bytes(f"{stem}.sum")
    columns: dict[str, Any] = {}
    for name in stored.columns:
        suffix, kind = COLUMN_FILES[name]
        data = storage.read_bytes(stem + suffix)
        if len(data) != stored.shard.documents * kind.itemsize or block_sums(data) not in sums:
            raise _Damaged
        columns[name] = np.frombuffer(data, kind, len(table))
    if stored.shard.target_tokens is not None:
        data = storage.read_bytes(stem + manifest.MASK)
        if len(data) != stored.shard.tokens or block_sums(data) not in sums:
            raise _Damaged
        mask = np.frombuffer(data, np.uint8, int(table[:, _TOKENS].sum()))
        columns[MASK] = Ragged.from_lengths(mask, table[:, _TOKENS])
    if stored.shard.column_bytes:
        from tokenmill.formats.column_file import parse_columns  # a slow import

        data = storage.read_bytes(stem + KEPT)
        if len(data) != stored.shard.column_bytes or not sums.endswith(block_sums(data)):
            raise _Damaged
        kept = parse_columns(data).slice(0, len(table))
        columns |= {name: kept[name].combine_chunks() for name in kept.column_names}
    size = int(table[:, _TOKENS].sum()) * dtype.itemsize
    shard = _OpenShard(build, task, dest, part)
    with shard.stack:
        for start in range(0, size, _COPY):
            data = storage.read_bytes(f"{stem}.bin", start, start + _COPY)
            if not sums.startswith(block_sums(data), start // BLOCK * ENTRY):
                raise _Damaged
            shard.write(np.frombuffer(memoryview(data)[: size - start], dtype))
    shard.describe(table, columns)
    return shard.finish(full=False, input_hash=None)
