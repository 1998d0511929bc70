"""Hand out units and commit them in order.

Under a budget, what a unit may add depends on the units before it. One that starts early is given
all that is still wanted as its cap, and only if all of it is likely to be needed: the unit that
holds the cut waits for its true cap, so that it reads, and downloads, no further than the cut.
If a unit's turn shows that its cap was too high, it runs again with the true one, which trims it.
So the result is that of running the units one by one, however many run at once.

In a sample (`sampling.py`), a unit's quota caps it too. If the units run out before the budget is
met, the quotas are raised and the feed is gone through again.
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
        self._flight: deque[tuple[Task, Future[Outcome]]] = deque()
        self._mains = [dest for dest in self._feed.caps if dest.split == self._feed.split]
        self._rates: dict[Destination, float] = {}  # the most tokens a byte that a unit has given
        self._dealt = {dest: self._feed.caps[dest] or 0 for dest in self._mains}  # as quotas
        self._rounds = 0
        self.total = Outcome()  # of the units that are committed
        self._begin_round()

    def _begin_round(self) -> None:
        """Start from the first unit. One whose caps are as in the last round has nothing to do."""
        sample = self._feed.sample
        self._quotas = {dest: sample.quotas(n) if sample else {} for dest, n in self._dealt.items()}
        self._held_back: set[Destination] = set()  # a quota stopped a unit that may have had more
        self._coming = deque(range(len(self._feed.units)))
        self._wanted = dict(self._feed.caps)  # what is left of each cap
        self.total = Outcome(work=self.total.work)

    def _raise_quotas(self) -> None:
        """Deal out what is still wanted, and more in each round, so that the rounds are few."""
        short = {dest: wanted for dest in self._held_back if (wanted := self._wanted[dest])}
        if short:
            for dest, wanted in short.items():
                self._dealt[dest] += wanted * 2**self._rounds
            self._rounds += 1
            self._begin_round()

    def _task(self, number: int) -> Task:
        caps = dict(self._wanted)
        for dest, quotas in self._quotas.items():
            if (wanted := caps[dest]) and number in quotas:
                caps[dest] = min(wanted, quotas[number])
        task = self._dispatcher.build.task(self._index, number, caps)
        if self._feed.sample:
            return replace(task, unit=task.unit.expecting(sum(caps[d] or 0 for d in self._mains)))
        return task

    def _satisfied(self) -> bool:
        return all(self._wanted[dest] == 0 for dest in self._mains)

    def fill(self, slots: int) -> bool:
        """Submit units until `slots` tasks run. Return False once the feed has no more to do."""
        while len(self._dispatcher.running) < slots:
            if not self._start_next():
                return bool(self._flight)
        return True

    def _start_next(self) -> bool:
        """Submit the next unit if it is wanted now, and return whether one was submitted."""
        if not (self._coming or self._flight):
            self._raise_quotas()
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
        tasks = [task, *(started for started, _ in self._flight)]
        for dest in self._mains:
            wanted = self._wanted[dest]
            if wanted and sum(self._likely_tokens(each, dest) for each in tasks) >= wanted:
                return False
        if all(task.number in quotas for quotas in self._quotas.values()):
            return True  # its quotas are its true caps
        # A cap that is too high would undo the trim of an earlier run.
        return storage.stat(record_path(self._dispatcher.build, task)) is None

    def _likely_tokens(self, task: Task, dest: Destination) -> float:
        by_size = task.unit.size * self._rates.get(dest, _TOKENS_A_BYTE)
        return self._quotas[dest].get(task.number, by_size)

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
            tokens = sum(map(outcome.tokens, self._mains))
            for dest, quotas in self._quotas.items():
                if task.number in quotas and outcome.tokens(dest) >= quotas[task.number]:
                    self._held_back.add(dest)
                elif tokens:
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
        coming, begun = deque(queues), list[_Queue]()  # a turn visits only the feeds in progress
        while True:
            slots = executor.slots
            begun = [queue for queue in begun if queue.fill(slots)]
            while coming and len(dispatcher.running) < slots:
                if (queue := coming.popleft()).fill(slots):
                    begun.append(queue)
            if not dispatcher.running:
                return [queue.total for queue in queues]
            dispatcher.running = wait(dispatcher.running, return_when=FIRST_COMPLETED).not_done
            for queue in begun:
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
