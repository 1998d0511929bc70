"""The files that a build would make, for a caller that never has them on disk whole.

One pass makes every unit, to learn the manifest. Only the latest units stay in the scratch folder,
and an earlier one is made again when its files are sent or compared, which gives the same bytes.
So data that fits in `KEPT_BYTES` is tokenised once, and any other twice.
"""

import functools
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from tokenmill import storage
from tokenmill.building.build import Build
from tokenmill.building.dispatch import run_feeds
from tokenmill.building.reserve import with_held_out, without_reserve
from tokenmill.building.results import Outcome, make_manifest
from tokenmill.building.task import Task
from tokenmill.building.worker import Watch, Worker
from tokenmill.errors import DataError
from tokenmill.formats.manifest import Manifest
from tokenmill.output.commit import NewFile

KEPT_BYTES = 1 << 30


class _MadeUnit(NamedTuple):
    task: Task
    outcome: Outcome
    files: dict[str, int]


class _ScratchExecutor:
    """An executor of one task at a time, which can make the files of any of them again."""

    slots = 1  # nothing runs ahead, so each task has its true caps and runs once

    def __init__(self, build: Build) -> None:
        self.units: list[_MadeUnit] = []
        self._build, self._worker = build, Worker(build)
        self._kept: dict[int, int] = {}  # the bytes of the units on disk, oldest first
        self._lock = threading.Lock()

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        outcome = self._worker.run(task, watch)
        self.units.append(_MadeUnit(task, outcome, dict(self._files(outcome))))
        self._keep(len(self.units) - 1)
        done: Future[Outcome] = Future()
        done.set_result(outcome)
        return done

    def write(self, number: int, name: str, file: BinaryIO) -> None:
        task, outcome, files = self.units[number]
        with self._lock:
            if number not in self._kept:
                if self._worker.run(task).shards != outcome.shards:
                    raise DataError(
                        f"{next(iter(task.unit.files), 'The input')} changed while it was being "
                        "published. Run this again once nothing writes to it."
                    )
                self._keep(number)
            NewFile.copy_of(name, self._build.path(name), files[name]).write(file)

    def _files(self, outcome: Outcome) -> Iterator[tuple[str, int]]:
        width = self._build.info.dtype.itemsize
        for shards in outcome.shards.values():
            for shard in shards:
                for suffix, size in shard.sizes(width, outcome.columns).items():
                    yield shard.path + suffix, size

    def _keep(self, number: int) -> None:
        self._kept[number] = sum(self.units[number].files.values())
        while len(self._kept) > 1 and sum(self._kept.values()) > KEPT_BYTES:
            oldest = next(iter(self._kept))
            del self._kept[oldest]
            for name in self.units[oldest].files:
                storage.remove(self._build.path(name))


def as_if_built(build: Build, scratch: str) -> tuple[Manifest, list[NewFile]]:
    """Return the manifest and the files, which are made again as they are written in order."""
    build = without_reserve(with_held_out(replace(build, folder=scratch)))
    executor = _ScratchExecutor(build)
    manifest = make_manifest(build, run_feeds(build, executor))
    if not manifest.splits:
        raise DataError("The loader gives no documents, so there is nothing to publish.")
    files = [
        NewFile(name, functools.partial(executor.write, number, name), size)
        for number, unit in enumerate(executor.units)
        for name, size in unit.files.items()
    ]
    extras = [NewFile.of_bytes(name, data) for name, data in build.tokenizer_files.items()]
    return manifest, files + extras
