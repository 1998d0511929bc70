"""Read input again, and check it against the shards made from it, without tokenising."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import xxhash

from tokenmill.building.build import Build
from tokenmill.building.copies import HeldOut
from tokenmill.building.feed import Destination
from tokenmill.building.task import Task
from tokenmill.building.work_records import END, Stored, WorkRecord, load_record
from tokenmill.documents.documents import Documents
from tokenmill.errors import UsageError
from tokenmill.ragged import Ragged
from tokenmill.splits import VALIDATION


class ChangedInputError(UsageError):
    """The shards in the folder were made from other input, which only rereading it showed."""


def _changed(what: str) -> ChangedInputError:
    return ChangedInputError(
        f"The input has changed: {what}. Pass --overwrite to build from the start."
    )


class InputHash:
    """A hash of a run of input documents that does not depend on how they were batched.

    Kept columns are hashed only for a Python object, since a file's own hash covers them.
    """

    def __init__(self, with_columns: bool) -> None:
        self._with_columns = with_columns
        self._columns: dict[str, xxhash.xxh3_64] = {}
        self._content, self._lengths = xxhash.xxh3_64(), xxhash.xxh3_64()
        self._masked: xxhash.xxh3_64 | None = None  # of the places of the ids that are no targets
        self._size = 0

    def update(self, documents: Documents) -> None:
        self._content.update(np.ascontiguousarray(documents.content.values).data)
        self._lengths.update(documents.lengths.data)
        if self._with_columns:
            for name, column in documents.columns.items():
                if isinstance(column, pa.Array):
                    state = self._columns.setdefault(name, xxhash.xxh3_64())
                    state.update("".join(f"{value!a}," for value in column.to_pylist()).encode())
                elif isinstance(column, Ragged) and not column.values.all():
                    self._masked = self._masked or xxhash.xxh3_64()
                    self._masked.update((np.flatnonzero(column.values == 0) + self._size).data)
        self._size += len(documents.content.values)

    def __str__(self) -> str:
        states = self._content, self._lengths, *self._columns.values(), self._masked
        return "".join(state.hexdigest() for state in states if state)


class Skipper:
    """Passes over the documents that finished shards hold, checking that they are the same."""

    def __init__(self, shards: list[Stored], task: Task) -> None:
        self.left, self._in_memory = shards[::-1], task.in_memory
        self._hash, self._passed = InputHash(self._in_memory), 0

    def rest(self, documents: Documents) -> Documents:
        while self.left and len(documents):
            stored = self.left[-1]
            head, documents = documents.split(stored.shard.documents - self._passed)
            self._hash.update(head)
            self._passed += len(head)
            if self._passed == stored.shard.documents:
                if stored.input_hash not in (None, str(self._hash)):
                    raise _changed(f"{stored.shard.path}.bin was made from other documents")
                self.left.pop()
                self._hash, self._passed = InputHash(self._in_memory), 0
        return documents

    def finish(self) -> None:
        if self.left:
            raise _changed(f"it ends before the documents of {self.left[-1].shard.path}.bin do")


def confirm_unchanged(build: Build, everything: bool) -> list[Task]:
    """Read finished units again, and raise `ChangedInputError` if one gives other documents.

    Those of a Python object are always read, since it has no size or mtime to compare. Return the
    tasks that cannot be confirmed, because a shard was trimmed and so has no hash of its input.
    """
    doubtful = []
    for index, feed in enumerate(build.feeds):
        for number in range(len(feed.units) if everything or feed.in_memory else 0):
            task = build.task(index, number)
            if (record := load_record(build, task)).hashes is None:
                continue
            if record.held_out not in (None, build.held_out.identity):
                raise _changed("it holds out other documents")
            _confirm_unit(task, record, build.held_out if record.held_out else HeldOut())
            shards = (stored for each in record.destinations.values() for stored in each.shards)
            if everything and any(stored.input_hash is None for stored in shards):
                doubtful.append(task)
    return doubtful


def as_recorded(task: Task, record: WorkRecord) -> Task:
    """Return a task that routes its documents as they were routed when `record` was written."""
    if (
        record.held_out is None
        and Destination(VALIDATION, task.main_destinations[0].source) not in task.caps
    ):
        return replace(task, val_ratio=0)  # release 0.2 hashed only sources that lacked validation
    return task


def _confirm_unit(task: Task, record: WorkRecord, held_out: HeldOut) -> None:
    task = as_recorded(task, record)
    skips = {dest: Skipper(progress.shards, task) for dest, progress in record.destinations.items()}
    whole = {dest for dest, progress in record.destinations.items() if progress.covered == END}
    with closing(task.read(held_out)) as batches:
        for batch in batches:
            for dest, documents in batch.destinations.items():
                if len(skips[dest].rest(documents)) and dest in whole:
                    raise _changed(f"it has more documents for {dest}")
            if not whole and not any(skip.left for skip in skips.values()):
                break
    for skip in skips.values():
        skip.finish()
