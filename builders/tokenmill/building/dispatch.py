"""Hand out units and commit them in order.

Under a budget, what a unit may add depends on the units before it. One that starts early is given
all that is still wanted as its cap, and only if all of it is likely to be needed: the unit that
holds the cut waits for its true cap, so that it reads, and downloads, no further than the cut.
If a unit's turn shows that its cap was too high, it runs again with the true one, which trims it.
So the result is that of running the units one by one, however many run at once.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass, field, replace

from tokenmill import storage
from tokenmill.building.build import Build
from tokenmill.building.executors import Executor
from tokenmill.building.feed import Destination
from tokenmill.building.results import Outcome
from tokenmill.building.task import Task
from tokenmill.building.work_records import record_path
from tokenmill.report import progress
from tokenmill.splits import TRAIN

_TOKENS_A_BYTE = 4.0  # assumed until a unit is done: compressed text gives one or two


class _Meter:
    """One bar for all tasks: tokens under a budget, else input bytes."""

    def __init__(self, advance: Callable[[int], object], by_tokens: bool) -> None:
        self._advance, self._by_tokens = advance, by_tokens
        self._shown: dict[tuple[int, int], int] = {}
        self._lock = threading.Lock()

    def show(self, task: Task, position: int, tokens: int) -> None:
        trained = tokens if task.split == TRAIN else 0
        amount = trained if self._by_tokens else min(position, task.unit.size)
        with self._lock:
            self._advance(amount - self._shown.get((task.feed, task.number), 0))
            self._shown[task.feed, task.number] = amount


class _Queue:
    """The units of one feed: those in flight, in order, and those to come."""

    def __init__(self, dispatcher: "_Dispatcher", index: int) -> None:
        self._dispatcher, self._index, self._feed = dispatcher, index, dispatcher.build.feeds[index]
        self._coming = deque(range(len(self._feed.units)))
        self._flight: deque[tuple[Task, Future[Outcome]]] = deque()
        destinations = self._feed.caps
        self._mains = [dest for dest in destinations if dest.split == self._feed.split]
        self._rates: dict[Destination, float] = {}  # the most tokens a byte that a unit has given
        self._wanted = dict(destinations)  # what is left of each cap
        self.total = Outcome()  # of the units that are committed

    def _task(self, number: int) -> Task:
        return self._dispatcher.build.task(self._index, number, self._wanted)

    def _satisfied(self) -> bool:
        return all(self._wanted[dest] == 0 for dest in self._mains)

    def start_next(self) -> bool:
        """Submit the next unit if it is wanted now, and return whether one was submitted."""
        if not self._coming or self._satisfied():
            return False
        task = self._task(self._coming[0])
        if self._flight and self._feed.capped and not self._worth_starting_early(task):
            return False
        self._coming.popleft()
        self._flight.append((task, self._dispatcher.submit(task)))
        return True

    def _worth_starting_early(self, task: Task) -> bool:
        """Tell whether all of a unit is likely to be needed, before its true cap is known."""
        if self._feed.in_memory:  # a trimmed shard has no hash to check its input against
            return False
        ahead = task.unit.size + sum(started.unit.size for started, _ in self._flight)
        for dest in self._mains:
            if (cap := task.caps[dest]) and ahead * self._rates.get(dest, _TOKENS_A_BYTE) >= cap:
                return False
        # A cap that is too high would undo the trim of an earlier run.
        return storage.stat(record_path(self._dispatcher.build, task)) is None

    def commit(self) -> None:
        """Add finished units to the total in order. One that overshot its cap runs again."""
        while self._flight and self._flight[0][1].done():
            task, future = self._flight.popleft()
            if self._satisfied():
                continue
            exact = self._task(task.number)
            failure = future.exception()
            if isinstance(failure, BrokenExecutor) or (failure and task.caps == exact.caps):
                raise failure
            if not failure:
                self.total.work += future.result().work
            # A fault that lies past the true cap is no fault of this build.
            if failure or not _fits(future.result(), task, exact):
                self._flight.appendleft((exact, self._dispatcher.submit(exact)))
                continue
            outcome = future.result()
            self.total.add(outcome)
            for dest, cap in self._wanted.items():
                self._wanted[dest] = cap and max(cap - outcome.tokens(dest), 0)
            if tokens := sum(map(outcome.tokens, self._mains)):
                for dest in self._mains:
                    rate = outcome.tokens(dest) / max(task.unit.size, 1)
                    self._rates[dest] = max(self._rates.get(dest, 0), rate)
            self._dispatcher.meter.show(task, task.unit.size, tokens)


def _fits(outcome: Outcome, given: Task, exact: Task) -> bool:
    """Tell whether a run under the `given` caps is what the `exact` ones would have made."""
    return all(
        cap is None or cap == given.caps[dest] or outcome.tokens(dest) < cap
        for dest, cap in exact.caps.items()
    )


@dataclass
class _Dispatcher:
    """Submits the tasks of all feeds, and tracks those that are running."""

    build: Build
    executor: Executor
    meter: _Meter
    running: set[Future[Outcome]] = field(default_factory=set)

    def submit(self, task: Task) -> Future[Outcome]:
        task = replace(task, unit=task.unit.for_task())
        future = self.executor.submit(task, lambda *done: self.meter.show(task, *done))
        self.running.add(future)
        return future


def run_feeds(build: Build, executor: Executor) -> list[Outcome]:
    """Run the units of every feed, and return each feed's total."""
    size, budget = sum(feed.size for feed in build.feeds), build.spec.tokens
    with progress("build", budget or size or None, "tok" if budget else "B") as advance:
        dispatcher = _Dispatcher(build, executor, _Meter(advance, by_tokens=bool(budget)))
        queues = [_Queue(dispatcher, index) for index in range(len(build.feeds))]
        while True:
            slots = executor.slots
            for queue in queues:
                while len(dispatcher.running) < slots and queue.start_next():
                    pass
            if not dispatcher.running:
                return [queue.total for queue in queues]
            dispatcher.running = wait(dispatcher.running, return_when=FIRST_COMPLETED).not_done
            for queue in queues:
                queue.commit()


def run_part(build: Build, executor: Executor, part: int, parts: int) -> int:
    """Run every `parts`-th unit that depends on no other, and say how many those are."""
    tasks = [
        build.task(index, number)
        for index, feed in enumerate(build.feeds)
        if all(cap is None for dest, cap in feed.caps.items() if dest.split == feed.split)
        for number in range(len(feed.units))
    ][part::parts]
    with progress("build", sum(task.unit.size for task in tasks), "B") as advance:
        dispatcher = _Dispatcher(build, executor, _Meter(advance, by_tokens=False))
        coming, started = deque(tasks), {}
        while coming or dispatcher.running:
            while coming and len(dispatcher.running) < executor.slots:
                task = coming.popleft()
                started[dispatcher.submit(task)] = task
            done, dispatcher.running = wait(dispatcher.running, return_when=FIRST_COMPLETED)
            for future in done:
                future.result()
                task = started.pop(future)
                dispatcher.meter.show(task, task.unit.size, 0)
    return len(tasks)
