"""Map a function over units of work: on threads, in processes, on Ray or as part of a job array.

    spread = Spread.parse(workers, ray, part)
    with resumable(work, spread.part), spread.connected(work):
        records = records_for(work, "scores", key, units)
        map_units(Step("scoring", score, shared, units, sizes), records, spread)

Each unit's result is a record, written by whoever ran the unit. A unit that has one is skipped, so
a rerun is a resume, and any of the four ways can finish what another began.
"""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from tokenmill.counts import Count, cores, parse_count, parse_part
from tokenmill.errors import UsageError
from tokenmill.parallel import cluster
from tokenmill.parallel.pools import Pool, process_pool, thread_pool
from tokenmill.parallel.records import Record, Sections
from tokenmill.report import progress

T = TypeVar("T")

_MOST_THREADS = 4  # more would queue for the GIL between their calls into compiled code


@dataclass(frozen=True)
class Spread:
    """Where a job runs, as `--workers`, `--ray` and `--part` say."""

    workers: int | None = None
    ray: str | None = None
    part: tuple[int, int] | None = None

    @classmethod
    def parse(
        cls, workers: Count | None, ray: str | None, part: str | tuple[int, int] | None
    ) -> "Spread":
        if ray and part is not None:
            raise UsageError("--ray and --part are two ways to spread one job. Choose one.")
        return cls(
            None if workers is None else parse_count(workers, "--workers"),
            ray or None,
            None if part is None else parse_part(part),
        )

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Return those of `items` that this run is to do: all, or every N-th for a part."""
        return items[self.part[0] :: self.part[1]] if self.part else items

    @contextlib.contextmanager
    def connected(self, *folders: str) -> Iterator[None]:
        """Stay connected to Ray, if it is asked for. Every node must see `folders`."""
        with cluster.connect(self.ray) if self.ray else contextlib.nullcontext():
            for folder in folders if self.ray else ():
                cluster.check_nodes(folder)
            yield


@dataclass(frozen=True)
class Step(Generic[T]):
    """The calls `function(shared, unit)` for each of `units`. All three must pickle."""

    label: str  # of the progress bar
    function: Callable[[Any, Any], T]
    shared: Any
    units: Sequence[Any]
    sizes: Sequence[int]  # the work in each unit
    counted_in: str = "tok"
    size_a_process: int = 1 << 27  # less work than this is done sooner than a process can start
    threads: bool = True  # False if the function holds the GIL, or is not safe on threads

    def only(self, numbers: Sequence[int]) -> "Step[T]":
        """Return the same step over some of its units."""
        units, sizes = [self.units[n] for n in numbers], [self.sizes[n] for n in numbers]
        return replace(self, units=units, sizes=sizes)


def map_units(step: Step[Sections], records: Sequence[Record], spread: Spread) -> None:
    """Write each unit's result to its record, unless that exists.

    A part does only its share of the units.
    """
    share = spread.share(range(len(records)))
    missing = [number for number in share if not records[number].exists()]
    recorded: Step[Any] = replace(
        step.only(missing),
        function=functools.partial(_record, step.function),
        units=[(step.units[number], records[number]) for number in missing],
    )
    run_units(recorded, spread)


def _record(function: Callable[[Any, Any], Sections], shared: Any, task: tuple[Any, Record]) -> Any:
    unit, record = task
    record.write(function(shared, unit))


def run_units(step: Step[T], spread: Spread) -> list[T]:
    """Return the result of every unit, in order. Nothing is recorded, and a part is ignored."""
    results: dict[int, T] = {}
    with (
        _pool(step, spread) as pool,
        progress(step.label, sum(step.sizes), step.counted_in) as advance,
    ):
        for number, result in _completed(step, pool):
            results[number] = result
            advance(step.sizes[number])
    return [results[number] for number in range(len(step.units))]


def part_is_done(what: str, count: int | None = None) -> str:
    """Return the summary of a part. `what` was done to its units, such as "hashed"."""
    units = "units" if count is None else f"{count:,} units"
    return (
        f"This part's {units} are {what}. When every part has ended, run the command once more "
        "without --part."
    )


def _pool(step: Step[Any], spread: Spread) -> AbstractContextManager[Pool | None]:
    """Choose where the units run. None stands for the calling thread."""
    if spread.ray and step.units:
        return cluster.ray_pool(step.shared, spread.workers)
    if len(step.units) < 2:
        return contextlib.nullcontext()
    processes = spread.workers or min(cores(), sum(step.sizes) // step.size_a_process)
    threads = min(cores(), _MOST_THREADS) if step.threads and not spread.workers else 1
    if processes > threads:
        return process_pool(step.shared, min(processes, len(step.units)))
    return thread_pool(step.shared, threads) if threads > 1 else contextlib.nullcontext()


def _completed(step: Step[T], pool: Pool | None) -> Iterator[tuple[int, T]]:
    """Yield each unit's number and result as it ends. The first failure starts no more units."""
    if pool is None:
        for number, unit in enumerate(step.units):
            yield number, step.function(step.shared, unit)
        return
    coming = deque(range(len(step.units)))
    running: dict[Future[T], int] = {}
    while coming or running:
        while coming and len(running) < pool.slots:
            number = coming.popleft()
            running[pool.submit(step.function, step.units[number])] = number
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()
