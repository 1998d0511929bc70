"""The first half of `dedup`: a file of hashes for each unit of documents. A rerun is a resume.

A document's rank is its place in the order of who stays: held-out splits, preferred sources, and
then the rest. A unit's file has two columns for a 128-bit hash of each body, and one for each band.
Each column is followed by its checksum.
"""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from tokenmill import storage
from tokenmill.counts import cores
from tokenmill.curate.shingles import BINS, SHINGLE, Bands, Hashes, bodies
from tokenmill.errors import DataError
from tokenmill.formats.manifest import WORK
from tokenmill.formats.protocol import Tokens
from tokenmill.parallel.processes import worker_processes
from tokenmill.ragged import Ragged
from tokenmill.report import progress
from tokenmill.storage.checksums import digest
from tokenmill.tokens.blocks import Side

UNIT_TOKENS, UNIT_DOCUMENTS = 1 << 23, 1 << 18
EXACT_COLUMNS = 2

_VERSION = 1
_SKETCHED_TOGETHER = 1024  # documents
_TOKENS_A_PROCESS = 1 << 24  # fewer are done sooner than a process can start


class Unit(NamedTuple):
    source: int  # its place in `Signatures.sources`
    first: int
    last: int
    rank: int  # of its first document
    tokens: int


@dataclass(frozen=True)
class Signatures:
    """What a worker needs. `sources` are in the order of their ranks."""

    sources: Sequence[Tokens]
    dtype: np.dtype[Any]
    bands: Bands | None  # None if only exact copies are sought
    folder: str

    @classmethod
    def plan(cls, sources: Sequence[Tokens], bands: Bands | None, out: str) -> "Signatures":
        dtype = np.result_type(np.uint16, *(tokens.dtype for tokens in sources))
        data = [(tokens.identity(), tokens.eos_id, tokens.backing().version) for tokens in sources]
        settings = _VERSION, SHINGLE, BINS, UNIT_TOKENS, UNIT_DOCUMENTS, bands, dtype.name
        key = digest(ascii((settings, data)).encode())
        return cls(sources, dtype, bands, os.path.join(out, WORK, f"signatures-{key}"))

    @property
    def columns(self) -> int:
        return EXACT_COLUMNS + (len(self.bands) if self.bands else 0)

    def units(self) -> list[Unit]:
        units, rank = [], 0
        for place, tokens in enumerate(self.sources):
            count = tokens.num_documents or 0
            firsts = map(tokens.document_at, range(UNIT_TOKENS, len(tokens), UNIT_TOKENS))
            edges = sorted({*firsts, *range(0, count, UNIT_DOCUMENTS), count})
            starts = {edge: int(tokens.bounds(edge, edge)[0]) for edge in edges}
            units += [
                Unit(place, a, b, rank + a, starts[b] - starts[a]) for a, b in pairwise(edges)
            ]
            rank += count
        return units

    def side(self, source: int) -> Side:
        return Side(self.sources[source], self.dtype, self.sources[source].eos_id)

    def path(self, unit: Unit) -> str:
        return os.path.join(self.folder, f"{unit.rank >> 28:04d}", f"{unit.rank:012d}")

    def is_done(self, unit: Unit) -> bool:
        file = storage.stat(self.path(unit))
        return file is not None and file.size == 8 * self.columns * (unit.last - unit.first + 1)

    def column(self, unit: Unit, number: int) -> Hashes:
        """0 for a document that cannot be compared."""
        size, path = 8 * (unit.last - unit.first + 1), self.path(unit)
        words = np.frombuffer(storage.read_bytes(path, number * size, (number + 1) * size), "<u8")
        if 8 * len(words) != size or words[-1] != xxh3_64_intdigest(words[:-1].data):
            storage.remove(path)
            raise DataError(f"{path} was damaged, and is removed. Run the same command again.")
        return words[:-1]


def write_unit(job: Signatures, unit: Unit) -> None:
    side, parts = job.side(unit.source), []
    for block in side.blocks(unit.first, unit.last):
        found = bodies(block, side.tokens.mask)
        for first in range(0, len(found), _SKETCHED_TOGETHER):
            some = found.span(first, min(first + _SKETCHED_TOGETHER, len(found)))
            parts.append(np.vstack([_exact(some), *([job.bands.of(some)] if job.bands else [])]))
    with storage.atomic_write(job.path(unit)) as file:
        for column in np.ascontiguousarray(np.hstack(parts), "<u8"):
            file.write(column.data)
            file.write(xxh3_64_intdigest(column.data).to_bytes(8, "little"))


def _exact(documents: Ragged) -> Hashes:
    edges = documents.offsets.tolist()
    rows = map(documents.values.data.__getitem__, map(slice, edges, edges[1:]))
    hashes = np.frombuffer(b"".join(map(xxh3_128_digest, rows)), "<u8").reshape(-1, 2)
    return np.asarray(hashes.T * (documents.lengths > 0))


_job: Signatures | None = None


def _start(job: Signatures) -> None:
    global _job
    _job = job


def _write(unit: Unit) -> None:
    assert _job is not None
    write_unit(_job, unit)


Submit = Callable[[Unit], Future[None]]


@contextlib.contextmanager
def _executor(
    job: Signatures, units: Sequence[Unit], workers: int | None, ray: str | None
) -> Iterator[tuple[Submit, Callable[[], int]] | None]:
    """How to start a unit, and how many are worth having in flight. None is this process."""
    if ray:
        from tokenmill.parallel import cluster

        with cluster.connect(ray), cluster.ray_pool(job, workers) as pool:
            cluster.check_nodes(os.path.dirname(job.folder))
            yield (lambda unit: pool.submit(write_unit, unit)), (lambda: pool.slots)
        return
    work = sum(unit.tokens + BINS * (unit.last - unit.first) for unit in units)
    usual = min(cores(), work // (_TOKENS_A_PROCESS * (1 if job.bands else 16)))
    if (count := min(workers or usual, len(units))) <= 1:
        yield None
        return
    with worker_processes(count, _start, (job,)) as processes:
        yield (lambda unit: processes.submit(_write, unit)), (lambda: 2 * count)


def write_missing(
    job: Signatures, units: Sequence[Unit], workers: int | None, ray: str | None
) -> None:
    missing = deque(unit for unit in units if not job.is_done(unit))
    total = sum(unit.tokens for unit in missing)
    with _executor(job, missing, workers, ray) as executor, progress("hashing", total) as advance:
        running: dict[Future[None], Unit] = {}
        while missing and executor is None:
            write_unit(job, missing[0])
            advance(missing.popleft().tokens)
        while executor and (missing or running):
            submit, slots = executor
            while missing and len(running) < slots():
                running[submit(missing[0])] = missing[0]
                missing.popleft()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                advance(running.pop(future).tokens)
