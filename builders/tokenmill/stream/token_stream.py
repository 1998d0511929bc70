"""`TokenStream`: batches as a pure function of the step.

Nothing is buffered or replayed, so step 10**9 costs what step 0 does, and a state is little more
than a number. This module keeps the position; `row_order` says which
rows a step takes, and `reader` reads them.
"""

import dataclasses
import operator
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Self, SupportsIndex

from numpy.typing import DTypeLike

from tokenmill.counts import Count, parse_count
from tokenmill.errors import UsageError
from tokenmill.order import rank_slice
from tokenmill.order.weights import Weights
from tokenmill.report import log
from tokenmill.splits import TRAIN
from tokenmill.stream.batches import Batch, micro_batches
from tokenmill.stream.inputs import Data, Input, Location, follows_a_branch, open_inputs, shares
from tokenmill.stream.packing import Packing
from tokenmill.stream.read_ahead import check_cache
from tokenmill.stream.reader import RowPlace
from tokenmill.stream.resume import resume
from tokenmill.stream.row_order import RowOrder
from tokenmill.stream.source import Cutter
from tokenmill.stream.spec import DEFAULT_BATCH_SIZE, ShuffleMode, StreamSpec
from tokenmill.stream.state import StreamState, read_state, write_state


class TokenStream:
    """Training batches from a weighted mix of sources, the same on any number of ranks.

    `data` is a path or URL, a `Tokens`, or a dict of names to either. `batch_size` counts the rows
    of all ranks together. It and `weights` may be schedules, `{first step: value}`. A batch holds
    `input_ids`, `targets` (one token ahead, -100 where there is none) and each row's `source`;
    `boundaries=True` adds `position_ids`, `document_ids` and `cu_seqlens`.

    Iterating goes on from `step` and advances it. Indexing leaves it alone.
    """

    micro_batches = staticmethod(micro_batches)

    def __init__(
        self,
        data: Data,
        context_size: Count = 1024,
        batch_size: Count | Mapping[int, Count] = DEFAULT_BATCH_SIZE,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        split: str = "train",
        weights: Weights | Mapping[int, Weights | None] | None = None,
        shuffle: ShuffleMode = True,
        epochs: float | Fraction | None = None,
        packing: Packing | None = None,
        *,
        boundaries: bool = False,
        source: str | None = None,
        dtype: DTypeLike | None = None,
        eos_id: int | None = None,
        partial: bool = False,
        cache_dir: Location | None = None,
        cache_limit: Count | None = None,
    ) -> None:
        self._spec = StreamSpec.parse(
            context_size=context_size,
            batch_size=batch_size,
            weights=weights,
            seed=seed,
            shuffle=shuffle,
            epochs=epochs,
            packing=packing,
            boundaries=boundaries,
            split=split or TRAIN,  # in a spec, no split means the held-out one
            source=source,
            dtype=dtype,
            eos_id=eos_id,
            partial=partial,
            cache_dir=cache_dir,
            cache_limit=cache_limit,
        )
        self.context_size = self._spec.context_size
        for size in self._spec.batch_size.values:
            rank_slice(size, rank, world_size)
        self.rank, self.world_size = int(rank or 0), int(world_size or 1)
        self._data = data
        self._cutters, self._fresh = self._start(open_inputs(data, self._spec))
        self._order = RowOrder(self._fresh, self._cutters, self.rank, self.world_size)
        self._check_length()
        check_cache(self._order.in_use, self._spec.boundaries)
        self._reader = self._order.reader()
        self._step = 0

    @property
    def sources(self) -> list[str]:
        """The names that a batch's `source` indexes."""
        return [cutter.input.name for cutter in self._cutters]

    @property
    def vocab_size(self) -> int | None:
        return max(cutter.input.tokens.vocab_size or 0 for cutter in self._cutters) or None

    @property
    def step(self) -> int:
        """The step that iterating gives next."""
        return self._step

    @property
    def steps(self) -> int | None:
        """How many steps there are in all. None: it runs for ever."""
        return self._order.steps

    def __len__(self) -> int:
        if self.steps is None:
            raise TypeError("This stream runs for ever, so it has no length. Pass epochs.")
        return self.steps

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, step: SupportsIndex) -> Batch:
        return self._reader.read(operator.index(step))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        if self.steps is not None and self._step >= self.steps:
            raise StopIteration
        batch = self._reader.read(self._step)
        self._step += 1
        return batch

    def seek(self, step: Count) -> None:
        step = parse_count(step, "step", 0)
        self._order.check_step(step, past_the_end=True)
        self._step = step

    def locate(self, step: Count) -> list[RowPlace]:
        """The source, pass, files and documents of each of this rank's rows at `step`."""
        return self._reader.locate(parse_count(step, "step", 0))

    def batch_size_at(self, step: Count) -> int:
        """The rows of `step`, on all ranks together."""
        return self._order.timeline.batch_size.at(parse_count(step, "step", 0))

    def tokens_before(self, step: Count) -> int:
        """Rows times context in all steps before `step`, on all ranks. Padding counts."""
        return self._order.timeline.rows_before(parse_count(step, "step", 0)) * self.context_size

    def passes(self, steps: Count) -> dict[str, float]:
        """How many times the first `steps` steps go through each source."""
        cursors = self._order.timeline.cursors(parse_count(steps, "steps", 0))
        made = {s.name: cursors[n] / max(s.rows, 1) for n, s in self._order.sources.items()}
        return dict(sorted(made.items()))

    def state_dict(self) -> dict[str, Any]:
        """Small, JSON-safe, and the same on every rank."""
        rows = self._order.timeline.rows_before(self._step)
        return write_state(dataclasses.replace(self._order.state, step=self._step), rows)

    def load_state_dict(self, state: Mapping[str, Any], remix: bool = False) -> None:
        """Go on from a saved state, or raise an error that names what differs and change nothing.

        With `remix`, the sources, weights and batch size may differ. They apply from the state's
        step on, and each source that the state knows continues where it was.
        """
        saved = read_state(state)
        cutters, fresh = self._cutters, self._fresh
        wanted = [one for one in saved.sources if one.revision and not one.dropped]
        if remix:  # the newer commit may hold the very sources that are being added
            at_hand = {one.identity for one in fresh.sources}
            wanted = [one for one in wanted if one.identity not in at_hand]
        revisions = {one.revision for one in wanted if one.revision}
        if revisions - {one.revision for one in fresh.sources} and follows_a_branch(self._data):
            cutters, fresh = self._start(open_inputs(self._data, self._spec, sorted(revisions)))
        order = RowOrder(resume(saved, fresh, remix), cutters, self.rank, self.world_size)
        order.check_step(saved.step, past_the_end=True)
        check_cache(order.in_use, self._spec.boundaries)
        if remix and all(one.dropped for one in order.state.sources[: len(saved.sources)]):
            log.warning("None of the state's sources is in this stream: all begin from the start.")
        self._cutters, self._fresh = cutters, fresh
        self._order, self._reader, self._step = order, order.reader(), saved.step

    def _start(self, inputs: list[Input]) -> tuple[list[Cutter], StreamState]:
        """The sources, and the state of a run over them that has not begun."""
        cutters = [Cutter(one, self._spec) for one in inputs]
        records = tuple(cutter.record() for cutter in cutters)
        rows = [record.rows for record in records]
        schedule = self._spec.weights.map(lambda given: shares(inputs, rows, given))
        for phase in schedule.values:
            for record, share in zip(records, phase, strict=True):
                if not record.rows and (share or not any(rows)):
                    raise UsageError(
                        f"The source {record.name!r} is too short: its {record.tokens:,} "
                        f'tokens make no row of {self.context_size:,} with packing="'
                        f'{record.packing}". Lower context_size'
                        + (", or give it weight 0." if any(rows) else ".")
                    )
        return cutters, StreamState(self._spec, records, schedule)

    def _check_length(self) -> None:
        rows, largest = self._order.rows, max(self._spec.batch_size.values)
        if rows < largest:
            raise UsageError(
                f"The data is too short for one batch: it makes {rows:,} rows of "
                f"{self.context_size:,} tokens, and batch_size is {largest:,}. Lower one of them."
            )
        if self.steps == 0:
            raise UsageError(
                f"{float(self._spec.epochs or 0):g} epochs of {rows:,} rows are too short for "
                f"one batch of {self._spec.batch_size.at(0):,}. Raise epochs, or lower batch_size."
            )
