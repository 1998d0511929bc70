"""Bring one unit's shards to what its task asks, whatever state they are in.

This is the only code that makes shards, in the driver's threads, in worker processes and on Ray.
It trims what is too long, rereads the unit if something is missing (passing over finished shards
without tokenising them), and does nothing if all is there. Running it twice does no harm.
"""

import threading
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from copy import deepcopy

from tokenmill.building.build import Build
from tokenmill.building.feed import NOT_HASHED, Destination, is_reserve
from tokenmill.building.rereading import Skipper
from tokenmill.building.results import Outcome
from tokenmill.building.shards import ShardSeries, reaching, trim
from tokenmill.building.task import Drops, Routed, Task, positions
from tokenmill.building.tokenising import Done, Tokeniser
from tokenmill.building.work_records import (
    END,
    WorkRecord,
    checkpointer,
    forget_lost_shards,
    save_record,
    usable_record,
)
from tokenmill.documents import read_ahead
from tokenmill.documents.documents import Documents
from tokenmill.formats.manifest import InputFile, add_histograms

Watch = Callable[[int, int], None]  # is told input bytes and training tokens so far; may raise

_COPIED_WITHOUT_A_THREAD = 128 << 10  # bytes of ids; a reading thread costs more than it saves


class Worker:
    """Runs tasks in one process. Units take turns to read and tokenise, and flush side by side.

    The build has `processes` workers in all, and this one's tokenizer may use `threads`.
    """

    def __init__(self, build: Build, processes: int = 1, threads: int | None = None) -> None:
        self.build, self.tokenise = build, Tokeniser(build, processes, threads)
        self._next, self._turn = threading.Lock(), threading.Lock()

    def run(self, task: Task, watch: Watch | None = None) -> Outcome:
        build, outcome = self.build, Outcome()
        record = usable_record(build, task)
        saved = deepcopy(record)
        forget_lost_shards(build, record)
        if task.in_memory:  # nothing but reading it again shows that it is unchanged
            for progress in record.destinations.values():
                progress.keep_full()
        while unfinished := _trim_to_caps(build, task, record):
            self._read(task, record, unfinished, outcome.work, watch)
        limits = _limits(task, record)
        record.hashes = _hashes(task, record, is_cut_short=END not in limits.values())
        if record != saved:
            save_record(build, task, record)

        for dest, progress in record.destinations.items():
            outcome.shards[dest] = [stored.shard for stored in progress.shards]
            outcome.lengths[dest] = add_histograms(*(stored.lengths for stored in progress.shards))
            if is_reserve(dest.split):
                continue
            outcome.columns.update(*(stored.columns for stored in progress.shards))
            outcome.spelling += sum(stored.spelling for stored in progress.shards)
        outcome.hashes = record.hashes
        # Count only the drops that a build which stopped exactly at the cap would have met.
        outcome.drops = [d for d in record.drops if any(d.seen[s] < limits[s] for s in limits)]
        return outcome

    def _read(
        self,
        task: Task,
        record: WorkRecord,
        destinations: list[Destination],
        work: Counter[str],
        watch: Watch | None,
    ) -> None:
        """Read the unit from its start until `destinations` (main ones first) lack nothing."""
        with ExitStack() as stack:
            writers, skips, checkpoint = {}, {}, checkpointer(self.build, task, record)
            for dest in destinations:
                progress = record.destinations[dest]
                progress.keep_full()
                skips[dest] = Skipper(progress.shards, task)
                writer = ShardSeries(self.build, task, dest, progress, checkpoint)
                writers[dest] = stack.enter_context(writer)
            mains = [writers[dest] for dest in destinations if dest.split == task.split]
            limits = _limits(task, record)
            seen = dict.fromkeys(limits, 0)
            drops: list[Drops] = []
            reached: dict[Destination, int] = {}  # those that need no more, and what they cover

            def store(dest: Destination, documents: Documents) -> None:
                documents = skips[dest].rest(documents)
                count = int(positions(documents).searchsorted(limits[dest.source]))
                wanted = documents.span(0, count)
                if (end := self._fill(writers[dest], wanted, task.caps[dest], work)) is not None:
                    reached[dest] = end
                    if dest.split == task.split:
                        limits[dest.source] = end

            batches = self._in_turn(task, watch)
            if not (self.build.verbatim and 0 < task.unit.size <= _COPIED_WITHOUT_A_THREAD):
                batches = read_ahead(batches, Routed.nbytes)
            pairs: Generator[tuple[Routed, Done], None, None] = ((batch, {}) for batch in batches)
            if self._takes_all(task, record, destinations):
                pairs = self.tokenise.overlapped(batches, work)
            with closing(batches), closing(pairs):
                for batch, done in pairs:
                    if batch.drops:
                        drops.append(batch.drops)
                        # Every read of a unit meets the same drops in order, so the longer list
                        # holds the shorter.
                        record.drops = max(drops, record.drops, key=len)
                    seen |= _seen(batch)
                    for dest in destinations:
                        if dest in done:
                            writers[dest].add(batch.destinations[dest], done.pop(dest))
                        elif dest in batch.destinations and dest not in reached:
                            store(dest, batch.destinations[dest])
                        if seen[dest.source] >= limits[dest.source]:
                            reached.setdefault(dest, limits[dest.source])
                    batch.destinations.clear()  # free a huge document before the next is read
                    if watch:
                        watch(batch.consumed, sum(writer.tokens for writer in mains))
                    if len(reached) == len(destinations):
                        break
            for dest, writer in writers.items():
                if dest not in reached:
                    skips[dest].finish()
                writer.finish()
                progress = record.destinations[dest]
                progress.covered = max(progress.covered, reached.get(dest, END))

    def _takes_all(self, task: Task, record: WorkRecord, destinations: list[Destination]) -> bool:
        """Tell whether every document will be tokenised, so that batches can start early."""
        return not self.build.verbatim and all(
            cap is None and dest in destinations and not record.destinations[dest].shards
            for dest, cap in task.caps.items()
        )

    def _in_turn(self, task: Task, watch: Watch | None) -> Generator[Routed, None, None]:
        """Yield the unit's batches when its turn comes. The next unit reads while it flushes.

        Only the unit that is next may prefetch, and only if no cap can stop it early: a stored
        token takes a byte or more, so a unit's size bounds its tokens.
        """
        caps = (task.caps[dest] for dest in task.main_destinations)
        with self._next:
            if all(cap is None or cap >= task.unit.size for cap in caps):
                task.unit.prefetch()
            self._turn.acquire()
        try:
            if watch:  # the build may have been stopped while this unit waited
                watch(0, 0)
            yield from task.read(self.build.held_out)
        finally:
            self._turn.release()

    def _fill(
        self, writer: ShardSeries, documents: Documents, cap: int | None, work: Counter[str]
    ) -> int | None:
        """Store documents up to `cap`. If it is reached, return the position after the last."""
        while len(documents):
            wanted = None if cap is None else cap - writer.tokens
            # Text has some four bytes a token: near the cap, tokenise little more than is needed.
            read, documents = documents.split(reaching(documents.lengths, wanted and 4 * wanted))
            tokenised = self.tokenise(read, work)
            count = reaching(tokenised.lengths, wanted)
            writer.add(read.span(0, count), tokenised.span(0, count))
            if cap is not None and writer.tokens >= cap:
                return int(positions(read)[count - 1]) + 1
        return None


def _hashes(task: Task, record: WorkRecord, is_cut_short: bool) -> list[InputFile]:
    """Hash the unit's input, unless its record has the hashes or too little of it was read."""
    if is_cut_short and (stand_ins := task.unit.hashes_if_cut_short()) is not None:
        return stand_ins
    if record.hashes is None or NOT_HASHED in (value for _, _, value in record.hashes):
        return task.unit.hashes()
    return record.hashes


def _seen(batch: Routed) -> dict[str, int]:
    """Count the documents of each of the batch's sources, from the unit's start to its end."""
    seen: dict[str, int] = {}
    for dest, documents in batch.destinations.items():
        if len(documents):
            seen[dest.source] = max(seen.get(dest.source, 0), int(positions(documents)[-1]) + 1)
    return seen


def _limits(task: Task, record: WorkRecord) -> dict[str, int]:
    return {dest.source: _end(task, record, dest.source) for dest in task.main_destinations}


def _end(task: Task, record: WorkRecord, source: str) -> int:
    """Find the position at which a source's main destination reached its cap, or END."""
    main = Destination(task.split, source)
    cap, progress = task.caps[main], record.destinations[main]
    if cap is None or progress.tokens < cap:
        return END
    return progress.shards[-1].last + 1 if progress.shards else 0


def _trim_to_caps(build: Build, task: Task, record: WorkRecord) -> list[Destination]:
    """Cut off what the task does not want, and list what lacks something, main ones first."""
    unfinished = []
    for dest in sorted(task.caps, key=lambda dest: dest.split != task.split):
        cap, progress = task.caps[dest], record.destinations[dest]
        # Validation by hash stops where its source's training documents do.
        limit = END if dest.split == task.split else _end(task, record, dest.source)
        trim(build, task, dest, progress, limit)
        if progress.covered < limit and (cap is None or progress.tokens < cap):
            unfinished.append(dest)
    return unfinished
