"""What `build` would make of an input, published without ever being on disk whole.

One pass makes every unit, to learn the manifest. Only the latest units stay in the scratch folder,
and an earlier one is made again when its files are sent or compared, which gives the same bytes.
So data that fits in `KEPT_BYTES` is tokenised once, and any other twice.
"""

import functools
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import BinaryIO, NamedTuple

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.manifest import Manifest
from tokenmill.materialize.job import Job, Task
from tokenmill.materialize.request import Request
from tokenmill.materialize.schedule import run_feeds
from tokenmill.materialize.worker import Outcome, Watch, Worker
from tokenmill.publish.shards import within_folder_limit
from tokenmill.storage.commit import NewFile

KEPT_BYTES = 1 << 30


class _Unit(NamedTuple):
    task: Task
    outcome: Outcome
    files: dict[str, int]


class _Workshop:
    """An executor of one task at a time, which can make the files of any of them again."""

    slots = 1  # nothing runs ahead, so each task has its true caps and runs once

    def __init__(self, job: Job) -> None:
        self.units: list[_Unit] = []
        self._job, self._worker = job, Worker(job)
        self._kept: dict[int, int] = {}  # the bytes of the units on disk, oldest first
        self._lock = threading.Lock()

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        outcome = self._worker.run(task, watch)
        self.units.append(_Unit(task, outcome, dict(self._files(outcome))))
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
            NewFile.copy_of(name, self._job.path(name), files[name]).write(file)

    def _files(self, outcome: Outcome) -> Iterator[tuple[str, int]]:
        for shards in outcome.shards.values():
            for shard in shards:
                for suffix, size in shard.sizes(self._job.width, outcome.targets).items():
                    yield shard.path + suffix, size

    def _keep(self, number: int) -> None:
        self._kept[number] = sum(self.units[number].files.values())
        while len(self._kept) > 1 and sum(self._kept.values()) > KEPT_BYTES:
            oldest = next(iter(self._kept))
            del self._kept[oldest]
            for name in self.units[oldest].files:
                storage.remove(self._job.path(name))


def as_if_built(request: Request, scratch: str) -> tuple[Manifest, list[NewFile]]:
    """The items come unit by unit, so that sending them in order makes each unit once more."""
    job = request.job(scratch)
    workshop = _Workshop(job)
    manifest = request.manifest(run_feeds(job, request.feeds, workshop, request.shape.tokens))
    if not manifest.splits:
        raise DataError("The loader gives no documents, so there is nothing to publish.")
    manifest, names = within_folder_limit(manifest)
    items = [
        NewFile(names[name], functools.partial(workshop.write, number, name), size)
        for number, unit in enumerate(workshop.units)
        for name, size in unit.files.items()
    ]
    return manifest, items + [NewFile.of_bytes(name, data) for name, data in request.extras.items()]
