"""Write the shards of one lane of one unit, and trim the last of them to a budget.

Ids go straight to a temporary file and are hashed on the way, while the next batch is tokenised.
Memory is 24 bytes a document of the open shard. Where shards are cut depends on the documents
alone, never on how they are batched.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.errors import NotFoundError, UsageError
from tokenmill.formats.manifest import Shard, shard_path
from tokenmill.formats.megatron import index_bytes
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.materialize.feed import Chunk, Lane
from tokenmill.materialize.job import Job, Task
from tokenmill.materialize.records import Progress, Stored
from tokenmill.storage.checksums import BLOCK, ENTRY, block_sums, digest

MAX_SHARD_DOCUMENTS = 1 << 22
MAX_SHARDS = 100_000  # of one unit in one lane: the names have five digits for them
_COPY = 16 * BLOCK
_WORTH_A_THREAD = range(BLOCK, 64 * BLOCK)  # a huge document must not stay on beside the next


class Seal:
    """A hash of a run of input documents that does not depend on how they were batched."""

    def __init__(self) -> None:
        self._data, self._lengths = xxhash.xxh3_64(), xxhash.xxh3_64()

    def update(self, chunk: Chunk) -> None:
        self._data.update(np.ascontiguousarray(chunk.data).data)
        self._lengths.update(np.ascontiguousarray(chunk.lengths).data)

    def __str__(self) -> str:
        return self._data.hexdigest() + self._lengths.hexdigest()


class _ShardFiles:
    """One shard being written. Nothing has its final name before `finish`."""

    def __init__(self, job: Job, task: Task, lane: Lane, part: int) -> None:
        if part >= MAX_SHARDS:
            raise UsageError(
                f"One unit of {lane} needs more than {MAX_SHARDS:,} shards. Raise --shard-tokens."
            )
        self.job, self.path = job, shard_path(*lane, task.number, part)
        capped = any(cap is not None for cap in task.caps.values())
        self.table_path = _table_path(job, task, lane, part) if capped else None
        self.stack = ExitStack()
        self._bin = self.stack.enter_context(storage.atomic_write(job.path(f"{self.path}.bin")))
        self._writer = self.stack.enter_context(ThreadPoolExecutor(1, "tokenmill-write"))
        self._writing: Future[None] | None = None
        self.stack.callback(self._settle)
        self._sums, self._tail = bytearray(), b""
        self._tables: list[Offsets] = []
        self._targets: list[NDArray[np.float32]] = []
        self.tokens = self.documents = 0

    def write(self, data: Any) -> None:
        """`data` must not change afterwards. A failure may surface at the next call."""
        self._settle()
        view = memoryview(data).cast("B")
        if len(view) in _WORTH_A_THREAD:
            self._writing = self._writer.submit(self._store, view)
        else:
            self._store(view)

    def _settle(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _store(self, view: memoryview) -> None:
        self._bin.write(view)
        head = -len(self._tail) % BLOCK
        self._tail += view[:head]
        if len(self._tail) % BLOCK == 0:
            whole = head + (len(view) - head) // BLOCK * BLOCK
            self._sums += block_sums(self._tail) + block_sums(view[head:whole])
            self._tail = bytes(view[whole:])

    def describe(self, table: Offsets, targets: NDArray[np.float32] | None) -> None:
        """`table` has a row for each document written: tokens, text bytes and position."""
        self._tables.append(table)
        self.tokens += int(table[:, 0].sum())
        self.documents += len(table)
        if targets is not None:
            self._targets.append(targets)

    def finish(self, full: bool, seal: str | None) -> Stored:
        self.stack.close()
        table = np.concatenate(self._tables)
        lengths = np.ascontiguousarray(table[:, 0])
        files = {".idx": index_bytes(lengths, np.dtype(self.job.dtype))}
        if self._targets:
            files[".tgt"] = np.concatenate(self._targets).astype("<f4").tobytes()
        files[".sum"] = b"".join([self._sums, *map(block_sums, [self._tail, *files.values()])])
        for suffix, data in files.items():
            storage.write_bytes(self.job.path(self.path + suffix), data)
        if self.table_path:
            storage.write_bytes(self.table_path, table.tobytes())
        text_bytes = int(table[:, 1].sum())
        return Stored(
            shard=Shard(self.path, self.tokens, self.documents, text_bytes, digest(files[".sum"])),
            lengths=np.bincount(np.frexp(lengths)[1]).tolist(),
            last=int(table[-1, 2]),
            full=full,
            seal=seal,
            table=digest(table) if self.table_path else None,
            targets=bool(self._targets),
        )


def _table_path(job: Job, task: Task, lane: Lane, part: int) -> str:
    return job.path(f"{task.stem}-{lane.split}-{lane.source}-{part}.table")


class LaneWriter:
    """Appends to `progress`, and calls `checkpoint` whenever a shard fills."""

    def __init__(
        self, job: Job, task: Task, lane: Lane, progress: Progress, checkpoint: Callable[[], None]
    ) -> None:
        self._job, self._progress, self._checkpoint = job, progress, checkpoint
        self._open = partial(_ShardFiles, job, task, lane)
        self._files: _ShardFiles | None = None
        self._seal = Seal()
        self.tokens = progress.tokens

    def __enter__(self) -> "LaneWriter":
        return self

    def __exit__(self, *failure: Any) -> None:
        if self._files:
            self._files.stack.__exit__(*failure)

    def add(self, source: Chunk, ids: Ids, lengths: Offsets) -> None:
        """Store `source`, whose documents became `ids`."""
        while len(source):
            files = self._files = self._files or self._open(len(self._progress.shards))
            ends = np.cumsum(lengths)
            # Rows of no ids join the shard beside them, even an overfull one: none is left empty.
            room = max(self._job.shard_tokens - files.tokens, 0)
            count = int(np.searchsorted(ends, room, "right"))
            count = min(count, MAX_SHARD_DOCUMENTS - files.documents)
            if not count and (files.tokens or files.documents == MAX_SHARD_DOCUMENTS):
                self.finish(full=True)
                self._checkpoint()
                continue
            count = max(count, 1)
            head, source = source.split(count)
            size = int(ends[count - 1])
            text_bytes = head.lengths if self._job.tokenizer else np.zeros(count, np.int64)
            if size:
                files.write(ids[:size])
            files.describe(np.stack([lengths[:count], text_bytes, head.positions], 1), head.targets)
            self._seal.update(head)
            self.tokens += size
            ids, lengths = ids[size:], lengths[count:]

    def finish(self, full: bool = False) -> None:
        if self._files:
            self._progress.shards.append(self._files.finish(full, str(self._seal)))
            self._progress.keep(len(self._progress.shards))
            self._files, self._seal = None, Seal()


def reaching(lengths: Offsets, wanted: int | None) -> int:
    """How many documents make the shortest run with `wanted` tokens; all, if there is none."""
    if wanted is None:
        return len(lengths)
    return min(int(np.searchsorted(np.cumsum(lengths), wanted)) + 1, len(lengths)) * (wanted > 0)


def trim(job: Job, task: Task, lane: Lane, progress: Progress, limit: int) -> None:
    """Drop what lies past the lane's cap, or at position `limit` or later.

    The shard that is cut is copied from itself, so the input is not read again. If that cannot be
    done safely it is dropped whole, and the caller finds the lane unfinished.
    """
    wanted = task.caps[lane]
    for part, stored in enumerate(progress.shards):
        if stored.last < limit and (wanted is None or stored.shard.tokens < wanted):
            wanted = None if wanted is None else wanted - stored.shard.tokens
            continue
        covered = progress.covered
        progress.keep(part)
        table = _table(_table_path(job, task, lane, part), stored) if wanted != 0 else None
        if table is None:
            return
        count = min(reaching(table[:, 0], wanted), int(np.searchsorted(table[:, 2], limit)))
        if count == len(table):
            progress.shards.append(stored)
            progress.keep(part + 1)
            return
        if count:
            cut = _prefix(job, task, lane, part, stored, table[:count])
            if cut is None:
                return
            progress.shards.append(cut)
        progress.covered = min(covered, int(table[count, 2]))
        return


def _table(location: str, stored: Stored) -> Offsets | None:
    try:
        data = storage.read_bytes(location)
    except NotFoundError:
        return None
    return np.frombuffer(data, np.int64).reshape(-1, 3) if digest(data) == stored.table else None


class _Damaged(Exception):
    pass


def _prefix(
    job: Job, task: Task, lane: Lane, part: int, stored: Stored, table: Offsets
) -> Stored | None:
    stem = job.path(stored.shard.path)
    sums = storage.read_bytes(f"{stem}.sum")
    size = int(table[:, 0].sum()) * job.width
    files = _ShardFiles(job, task, lane, part)
    try:
        with files.stack:
            for start in range(0, size, _COPY):
                data = storage.read_bytes(f"{stem}.bin", start, start + _COPY)
                if not sums.startswith(block_sums(data), start // BLOCK * ENTRY):
                    raise _Damaged
                files.write(memoryview(data)[: size - start])
            targets = None
            if stored.targets:
                data = storage.read_bytes(f"{stem}.tgt")
                if not sums.endswith(block_sums(data)):
                    raise _Damaged
                targets = np.frombuffer(data, "<f4", len(table))
            files.describe(table, targets)
    except _Damaged:
        return None
    return files.finish(full=False, seal=None)
