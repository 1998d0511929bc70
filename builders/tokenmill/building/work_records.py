"""The work record of a unit: which shards it has finished. A rerun trusts nothing else.

A record is written after the files that it names. One that is missing, damaged or from other
settings counts as empty, and a shard whose files no longer match it counts as not done.
"""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tokenmill import storage
from tokenmill.building.build import Build
from tokenmill.building.feed import Destination
from tokenmill.building.task import Drops, Task
from tokenmill.errors import NotFoundError
from tokenmill.formats.manifest import InputFile, Shard
from tokenmill.splits import TRAIN
from tokenmill.storage.checksums import digest

END = 1 << 62  # a position after every document
_SHORT_RECORD = 256  # shards


@dataclass(frozen=True)
class Stored:
    """A finished shard."""

    shard: Shard
    lengths: list[int]  # a histogram, as in the manifest
    last: int  # the position of its last document
    full: bool  # the next document did not fit, so no larger cap would change it
    input_hash: str | None  # of the input that it holds; None once it was trimmed
    table: str | None  # the checksum of its per-document table, which trimming needs
    columns: list[str]
    spelling: int = 0  # documents in it that spell out a special token


@dataclass
class Progress:
    """The shards of one destination hold all its documents at positions below `covered`."""

    shards: list[Stored] = field(default_factory=list)
    covered: int = 0

    @property
    def tokens(self) -> int:
        return sum(stored.shard.tokens for stored in self.shards)

    def keep(self, count: int) -> None:
        self.shards = self.shards[:count]
        self.covered = self.shards[-1].last + 1 if self.shards else 0

    def keep_full(self) -> None:
        self.keep(sum(stored.full for stored in self.shards))


@dataclass
class WorkRecord:
    destinations: dict[Destination, Progress]
    drops: list[Drops] = field(default_factory=list)
    hashes: list[InputFile] | None = None  # None until the unit is finished
    held_out: str | None = None  # the identity of the held-out documents that it dropped


def record_path(build: Build, task: Task) -> str:
    return build.path(f"{task.stem}.json")


def _key(build: Build, task: Task) -> str:
    return digest(f"{build.key} {task.unit.key}".encode(errors="backslashreplace"))


def save_record(build: Build, task: Task, record: WorkRecord) -> None:
    values = {
        "key": _key(build, task),
        "lanes": {str(dest): progress for dest, progress in record.destinations.items()},
        "drops": record.drops,
        "hashes": record.hashes,
        "held_out": record.held_out,
    }
    write_checked(record_path(build, task), values)


def write_checked(location: str, values: object) -> None:
    body = json.dumps(values, default=vars).encode()
    storage.write_bytes(location, body + b"\n" + digest(body).encode())


def read_checked(location: str) -> Any:
    """Read what `write_checked` wrote. Return None if it is missing or damaged."""
    try:
        body, _, checksum = storage.read_bytes(location).rpartition(b"\n")
    except NotFoundError:
        return None
    return json.loads(body) if digest(body).encode() == checksum else None


def checkpointer(build: Build, task: Task, record: WorkRecord) -> Callable[[], None]:
    """Make the function that saves the record after a shard: a long one, once a second."""
    saved = time.monotonic()

    def checkpoint() -> None:
        nonlocal saved
        shards = sum(len(progress.shards) for progress in record.destinations.values())
        if shards <= _SHORT_RECORD or time.monotonic() - saved >= 1:
            save_record(build, task, record)
            saved = time.monotonic()

    return checkpoint


def load_record(build: Build, task: Task) -> WorkRecord:
    """Load the record as it was saved, without checking its shards."""
    record = WorkRecord({dest: Progress() for dest in task.caps})
    values = read_checked(record_path(build, task))
    if values is None or values["key"] != _key(build, task):
        return record
    try:
        found = {
            name: Progress(list(map(_stored, saved["shards"])), saved["covered"])
            for name, saved in values["lanes"].items()
        }
    except TypeError:  # its fields are those of another release
        return record
    record.destinations = {dest: found.get(str(dest), Progress()) for dest in task.caps}
    record.held_out = values.get("held_out")
    record.drops = [Drops(**drops) for drops in values["drops"]]
    if values["hashes"] is not None:
        record.hashes = [InputFile(*entry) for entry in values["hashes"]]
    return record


def usable_record(build: Build, task: Task) -> WorkRecord:
    """Load the record, or start a new one if it was made with other held-out documents."""
    record = load_record(build, task)
    held_out = build.held_out.identity if task.split == TRAIN else None
    if record.held_out == held_out:
        return record
    return WorkRecord({dest: Progress() for dest in task.caps}, held_out=held_out)


def _stored(values: dict[str, Any]) -> Stored:
    return Stored(Shard(*values.pop("shard")), **values)


def forget_lost_shards(build: Build, record: WorkRecord) -> None:
    for progress in record.destinations.values():
        for count, stored in enumerate(progress.shards):
            if not _in_place(build, stored):
                progress.keep(count)
                break


def _in_place(build: Build, stored: Stored) -> bool:
    shard = stored.shard
    for suffix, size in shard.sizes(build.info.dtype.itemsize, stored.columns).items():
        file = storage.stat(build.path(shard.path + suffix))
        if file is None or file.size != size:
            return False
    return digest(storage.read_bytes(build.path(f"{shard.path}.sum"))) == shard.checksum
