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

import numpy as np

from tokenmill.documents import read_ahead
from tokenmill.documents.documents import Documents
from tokenmill.errors import DataError
from tokenmill.formats.manifest import add_histograms
from tokenmill.formats.shard_writer import first_outside, id_limit
from tokenmill.materialize.build import Build
from tokenmill.materialize.feed import Lane
from tokenmill.materialize.records import (
    END,
    Record,
    checkpointer,
    forget_lost_shards,
    load_record,
    save_record,
)
from tokenmill.materialize.replay import Skipper
from tokenmill.materialize.results import Outcome
from tokenmill.materialize.shards import LaneWriter, reaching, trim
from tokenmill.materialize.task import Drops, Routed, Task, positions
from tokenmill.ragged import Ragged
from tokenmill.tokenizer import Encoder

Watch = Callable[[int, int], None]  # is told input bytes and training tokens so far; may raise

_CHECK_BYTES = 1 << 16  # that a process encodes a second time, with the reference engine
_CHECK_BYTES_IN_ALL = 1_000_000


class Worker:
    """One to a process. Units take turns to read, and to tokenise, and flush side by side.

    It is one of `processes`, and its tokenizer may use `threads`.
    """

    def __init__(self, build: Build, processes: int = 1, threads: int | None = None) -> None:
        self.build, self._threads = build, threads
        self._check_bytes = min(_CHECK_BYTES, _CHECK_BYTES_IN_ALL // processes)
        self._next, self._turn = threading.Lock(), threading.Lock()
        self._encoding = threading.Lock()
        self._encoder: Encoder | None = None

    def run(self, task: Task, watch: Watch | None = None) -> Outcome:
        build, outcome = self.build, Outcome()
        record = load_record(build, task)
        saved = deepcopy(record)
        forget_lost_shards(build, record)
        if task.in_memory:  # nothing but reading it again shows that it is unchanged
            for progress in record.lanes.values():
                progress.keep_full()
        while unfinished := _trim_to_caps(build, task, record):
            self._read(task, record, unfinished, outcome.work, watch)
        if record.hashes is None:
            record.hashes = task.unit.hashes()
        if record != saved:
            save_record(build, task, record)

        for lane, progress in record.lanes.items():
            outcome.shards[lane] = [stored.shard for stored in progress.shards]
            outcome.lengths[lane] = add_histograms(*(stored.lengths for stored in progress.shards))
            outcome.columns.update(*(stored.columns for stored in progress.shards))
        outcome.hashes = record.hashes
        # Only what a build that stopped exactly at the cap would have met.
        limits = _limits(task, record)
        outcome.drops = [d for d in record.drops if any(d.seen[s] < limits[s] for s in limits)]
        return outcome

    def _read(
        self, task: Task, record: Record, lanes: list[Lane], work: Counter[str], watch: Watch | None
    ) -> None:
        """Read the unit from its start until `lanes`, main ones first, have what they lack."""
        with ExitStack() as stack:
            writers, skips, checkpoint = {}, {}, checkpointer(self.build, task, record)
            for lane in lanes:
                progress = record.lanes[lane]
                progress.keep_full()
                skips[lane] = Skipper(progress.shards)
                writer = LaneWriter(self.build, task, lane, progress, checkpoint)
                writers[lane] = stack.enter_context(writer)
            mains = [writers[lane] for lane in lanes if lane.split == task.split]
            limits = _limits(task, record)
            seen = dict.fromkeys(limits, 0)
            drops: list[Drops] = []
            reached: dict[Lane, int] = {}  # lanes that need no more, and what they cover

            def store(lane: Lane, documents: Documents) -> None:
                documents = skips[lane].rest(documents)
                wanted = documents.span(0, positions(documents).searchsorted(limits[lane.source]))
                if (end := self._fill(writers[lane], wanted, task.caps[lane], work)) is not None:
                    reached[lane] = end
                    if lane.split == task.split:
                        limits[lane.source] = end

            with closing(read_ahead(self._in_turn(task, watch), Routed.nbytes)) as batches:
                for batch in batches:
                    if batch.drops:
                        drops.append(batch.drops)
                        # Every read of a unit meets the same drops in order, so the longer list
                        # holds the shorter.
                        record.drops = max(drops, record.drops, key=len)
                    for lane in batch.lanes:
                        seen[lane.source] += len(batch.lanes[lane])
                    for lane in lanes:
                        if lane in batch.lanes and lane not in reached:
                            store(lane, batch.lanes[lane])
                        if seen[lane.source] >= limits[lane.source]:
                            reached.setdefault(lane, limits[lane.source])
                    batch.lanes.clear()  # a huge document must not stay on while the next is read
                    if watch:
                        watch(batch.consumed, sum(writer.tokens for writer in mains))
                    if len(reached) == len(lanes):
                        break
            for lane, writer in writers.items():
                if lane not in reached:
                    skips[lane].finish()
                writer.finish()
                progress = record.lanes[lane]
                progress.covered = max(progress.covered, reached.get(lane, END))

    def _in_turn(self, task: Task, watch: Watch | None) -> Generator[Routed, None, None]:
        """The unit's batches. Its turn ends with its input, so the next one's reading overlaps.

        Only the unit that is next may prefetch, and only if no cap can stop it early: a stored
        token takes a byte or more, so a unit's size bounds its tokens.
        """
        caps = (task.caps[lane] for lane in task.main_lanes)
        with self._next:
            if all(cap is None or cap >= task.unit.size for cap in caps):
                task.unit.prefetch()
            self._turn.acquire()
        try:
            if watch:  # the build may have been stopped while this unit waited
                watch(0, 0)
            yield from task.read()
        finally:
            self._turn.release()

    def _fill(
        self, writer: LaneWriter, documents: Documents, cap: int | None, work: Counter[str]
    ) -> int | None:
        """Store documents up to `cap`. If it is reached, the position after the last of them."""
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

    def tokenise(self, documents: Documents, work: Counter[str]) -> Documents:
        if not documents.is_text:
            work["copied"] += len(documents)
            return documents.with_ids(self._checked_ids(documents.content))
        with self._encoding:
            encoder = self._encoder = self._encoder or self._checked_encoder(documents)
            slow_before = encoder.slow
            ids = encoder.tokenise(documents.content)
            slow = encoder.slow - slow_before
            engine = f"{encoder.engine} ({encoder.reason})" if encoder.reason else encoder.engine
            work[engine] += len(documents) - slow
            work["tokenizers"] += slow
        return documents.with_ids(ids)

    def _checked_encoder(self, sample: Documents) -> Encoder:
        build = self.build
        assert build.tokenizer is not None
        encoder = Encoder(
            build.tokenizer, dtype=build.info.dtype, bos=build.spec.bos, threads=self._threads
        )
        fitting = int(np.searchsorted(sample.content.offsets[1:], self._check_bytes))
        encoder.cross_check(sample.span(0, max(fitting, 1)).content)
        return encoder

    def _checked_ids(self, ids: Ragged) -> Ragged:
        dtype, vocab_size = self.build.info.dtype, self.build.info.vocab_size
        if (at := first_outside(ids.values, id_limit(dtype, vocab_size))) is not None:
            what = f"the vocabulary of {vocab_size:,}" if vocab_size else f"{dtype.name} shards"
            raise DataError(
                f"The input holds the id {ids.values[at]:,}, which is outside {what}. Check that "
                "this is the column of token ids, and that --tokenizer and --dtype fit it."
            )
        return ids.astype(dtype)


def _limits(task: Task, record: Record) -> dict[str, int]:
    return {lane.source: _end(task, record, lane.source) for lane in task.main_lanes}


def _end(task: Task, record: Record, source: str) -> int:
    """The position at which a source's main lane reached its cap, or END."""
    main = Lane(task.split, source)
    cap, progress = task.caps[main], record.lanes[main]
    if cap is None or progress.tokens < cap:
        return END
    return progress.shards[-1].last + 1 if progress.shards else 0


def _trim_to_caps(build: Build, task: Task, record: Record) -> list[Lane]:
    """Cut off what the task does not want, and list the lanes that lack something, main first."""
    unfinished = []
    for lane in sorted(task.caps, key=lambda lane: lane.split != task.split):
        cap, progress = task.caps[lane], record.lanes[lane]
        # Validation by hash stops where its source's training documents do.
        limit = END if lane.split == task.split else _end(task, record, lane.source)
        trim(build, task, lane, progress, limit)
        if progress.covered < limit and (cap is None or progress.tokens < cap):
            unfinished.append(lane)
    return unfinished
