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
from dataclasses import dataclass, field

import numpy as np

from tokenmill.documents import read_ahead
from tokenmill.errors import DataError
from tokenmill.formats.manifest import InputFile, Shard
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.materialize.feed import Batch, Chunk, Drops, Lane
from tokenmill.materialize.job import Job, Task
from tokenmill.materialize.records import (
    END,
    Record,
    checkpointer,
    forget_lost_shards,
    load_record,
    save_record,
)
from tokenmill.materialize.replay import Skipper
from tokenmill.materialize.shards import LaneWriter, reaching, trim
from tokenmill.materialize.text_feeds import as_texts
from tokenmill.tokenizer import Encoder

Watch = Callable[[int, int], None]  # is told input bytes and training tokens so far; may raise


@dataclass
class Outcome:
    """What a finished task adds to the dataset."""

    shards: dict[Lane, list[Shard]] = field(default_factory=dict)
    lengths: dict[Lane, list[list[int]]] = field(default_factory=dict)
    drops: list[Drops] = field(default_factory=list)
    hashes: list[InputFile] = field(default_factory=list)
    targets: bool = False
    work: Counter[str] = field(default_factory=Counter)  # documents made now, by engine

    def tokens(self, lane: Lane) -> int:
        return sum(shard.tokens for shard in self.shards[lane])


class Worker:
    """One to a process. Units take turns to read, and to tokenise, and flush side by side."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._next, self._turn = threading.Lock(), threading.Lock()
        self._encoding = threading.Lock()
        self._encoder: Encoder | None = None

    def run(self, task: Task, watch: Watch | None = None) -> Outcome:
        job, outcome = self.job, Outcome()
        record = load_record(job, task)
        saved = deepcopy(record)
        forget_lost_shards(job, record)
        if task.in_memory:  # nothing but reading it again shows that it is unchanged
            for progress in record.lanes.values():
                progress.keep_full()
        while unfinished := _trim_to_caps(job, task, record):
            self._read(task, record, unfinished, outcome.work, watch)
        if record.hashes is None:
            record.hashes = task.unit.hashes()
        if record != saved:
            save_record(job, task, record)

        limits = {lane.source: _end(task, record, lane.source) for lane in task.caps}
        for lane, progress in record.lanes.items():
            outcome.shards[lane] = [stored.shard for stored in progress.shards]
            outcome.lengths[lane] = [stored.lengths for stored in progress.shards]
            outcome.targets |= any(stored.targets for stored in progress.shards)
        outcome.hashes = record.hashes
        # Only what a build that stopped exactly at the cap would have met.
        outcome.drops = [d for d in record.drops if any(d.seen[s] < limits[s] for s in limits)]
        return outcome

    def _read(
        self, task: Task, record: Record, lanes: list[Lane], work: Counter[str], watch: Watch | None
    ) -> None:
        with ExitStack() as stack:
            writers, skips, checkpoint = {}, {}, checkpointer(self.job, task, record)
            for lane in lanes:
                progress = record.lanes[lane]
                progress.keep_full()
                skips[lane] = Skipper(progress.shards)
                writer = LaneWriter(self.job, task, lane, progress, checkpoint)
                writers[lane] = stack.enter_context(writer)
            mains = [lane for lane in task.caps if lane.split == task.split]
            limits = {lane.source: _end(task, record, lane.source) for lane in mains}
            seen = dict.fromkeys(limits, 0)
            drops: list[Drops] = []
            reached: dict[Lane, int] = {}  # lanes that need no more, and what they cover

            with closing(read_ahead(self._in_turn(task, watch), Batch.size)) as batches:
                for chunks, position, dropped, _ in batches:
                    if dropped:
                        drops.append(dropped)
                        record.drops = max(drops, record.drops, key=len)  # one starts the other
                    for lane, chunk in chunks.items():
                        seen[lane.source] += len(chunk)
                    for lane, writer in writers.items():
                        if lane in chunks and lane not in reached:
                            chunk = skips[lane].rest(chunks[lane]).before(limits[lane.source])
                            end = self._fill(writer, chunk, task.caps[lane], work)
                            if end is not None:
                                reached[lane] = end
                                if lane.split == task.split:
                                    limits[lane.source] = end
                        if seen[lane.source] >= limits[lane.source]:
                            reached.setdefault(lane, limits[lane.source])
                    chunks.clear()  # a huge document must not stay on while the next is read
                    chunk = None  # type: ignore[assignment]
                    if watch:
                        watch(position, sum(writers[m].tokens for m in mains if m in writers))
                    if len(reached) == len(writers):
                        break
            for lane, writer in writers.items():
                if lane not in reached:
                    skips[lane].finish()
                writer.finish()
                progress = record.lanes[lane]
                progress.covered = max(progress.covered, reached.get(lane, END))

    def _in_turn(self, task: Task, watch: Watch | None) -> Generator[Batch, None, None]:
        """The unit's batches. Its turn ends with its input, so the next one's reading overlaps.

        Only the unit that is next may prefetch, and only if no cap can stop it early: a stored
        token takes a byte or more, so a unit's size bounds its tokens.
        """
        caps = (cap for lane, cap in task.caps.items() if lane.split == task.split)
        with self._next:
            if all(cap is None or cap >= task.unit.size for cap in caps):
                task.unit.prefetch()
            self._turn.acquire()
        try:
            if watch:  # the build may have been stopped while this unit waited
                watch(0, 0)
            yield from task.unit.read()
        finally:
            self._turn.release()

    def _fill(
        self, writer: LaneWriter, chunk: Chunk, cap: int | None, work: Counter[str]
    ) -> int | None:
        """Store documents up to `cap`. If it is reached, the position after the last of them."""
        while len(chunk):
            wanted = None if cap is None else cap - writer.tokens
            # Text has some four bytes a token: near the cap, tokenise little more than is needed.
            piece, chunk = chunk.split(reaching(chunk.lengths, wanted and 4 * wanted))
            ids, lengths = self.tokenise(piece, work)
            count = reaching(lengths, wanted)
            piece, _ = piece.split(count)
            writer.add(piece, ids, lengths[:count])
            if cap is not None and writer.tokens >= cap:
                return int(piece.positions[-1]) + 1
        return None

    def tokenise(self, chunk: Chunk, work: Counter[str]) -> tuple[Ids, Offsets]:
        job = self.job
        if job.tokenizer is None:
            work["copied"] += len(chunk)
            return _as_stored(chunk.data, job), chunk.lengths
        with self._encoding:
            return self._encode(chunk, work)

    def _encode(self, chunk: Chunk, work: Counter[str]) -> tuple[Ids, Offsets]:
        job, texts = self.job, as_texts(chunk)
        assert job.tokenizer is not None
        if self._encoder is None:
            encoder = Encoder(
                job.tokenizer, dtype=np.dtype(job.dtype), bos=job.bos, threads=job.threads
            )
            fitting = int(np.searchsorted(np.cumsum(chunk.lengths), job.check_bytes))
            encoder.cross_check(texts[: max(fitting, 1)])
            self._encoder = encoder
        encoded = self._encoder.encode(texts)
        engine, reason = self._encoder.engine, self._encoder.reason
        work[f"{engine} ({reason})" if reason else engine] += len(chunk) - encoded.slow
        work["tokenizers"] += encoded.slow
        return encoded.ids, encoded.lengths


def _as_stored(ids: Ids, job: Job) -> Ids:
    # A Megatron index calls four-byte ids int32.
    limit = job.vocab_size or (1 << 16 if job.dtype == "uint16" else 1 << 31)
    least = int(ids.min(initial=0)) if ids.dtype.kind == "i" else 0
    for extreme in (least, int(ids.max(initial=0))):
        if not 0 <= extreme < limit:
            what = f"the vocabulary of {limit:,}" if job.vocab_size else f"{job.dtype} shards"
            raise DataError(
                f"The input holds the id {extreme:,}, which is outside {what}. Check that this "
                "is the column of token ids, and that --tokenizer and --dtype fit it."
            )
    return np.ascontiguousarray(ids, job.dtype)


def _end(task: Task, record: Record, source: str) -> int:
    """The position at which a source's main lane reached its cap, or END."""
    main = Lane(task.split, source)
    cap, progress = task.caps[main], record.lanes[main]
    if cap is None or progress.tokens < cap:
        return END
    return progress.shards[-1].last + 1 if progress.shards else 0


def _trim_to_caps(job: Job, task: Task, record: Record) -> list[Lane]:
    """Cut off what the task does not want, and list the lanes that lack something, main first."""
    unfinished = []
    for lane in sorted(task.caps, key=lambda lane: lane.split != task.split):
        cap, progress = task.caps[lane], record.lanes[lane]
        # Validation by hash stops where its source's training documents do.
        limit = END if lane.split == task.split else _end(task, record, lane.source)
        trim(job, task, lane, progress, limit)
        if progress.covered < limit and (cap is None or progress.tokens < cap):
            unfinished.append(lane)
    return unfinished
