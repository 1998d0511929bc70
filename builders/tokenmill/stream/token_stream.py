"""`TokenStream`: batches as a pure function of the step.

Nothing is buffered or replayed, so step 10**9 costs what step 0 does, and a state is little more
than a number. This module checks the arguments and keeps the position; `reader` does the reading.
"""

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
from tokenmill.stream.batches import Batch, micro_batches
from tokenmill.stream.inputs import (
    Data,
    Input,
    Location,
    follows_a_branch,
    open_inputs,
    shares,
)
from tokenmill.stream.options import (
    Options,
    Packing,
    ShuffleMode,
    parse_batch_size,
    parse_context,
    parse_epochs,
    parse_reading,
    parse_seed,
)
from tokenmill.stream.reader import Reader, RowPlace
from tokenmill.stream.source import Source, make_sources
from tokenmill.stream.state import Record, Run, Settings, read_state, resume, write_state
from tokenmill.stream.timeline import Schedule, parse_schedule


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
        batch_size: Count | Mapping[int, Count] = 512,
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
        self.context_size = parse_context(context_size)
        self._options = Options(
            self.context_size, parse_seed(seed), shuffle, packing, bool(boundaries)
        )
        split = split or "train"  # to `Reading`, no split means the held-out one
        self._reading = parse_reading(split, source, dtype, eos_id, partial, cache_dir, cache_limit)
        self._epochs = parse_epochs(epochs)
        sizes = batch_size if isinstance(batch_size, Mapping) else {0: batch_size}
        self._sizes = parse_schedule(sizes, "batch_size", parse_batch_size)
        for size in self._sizes.values:
            rank_slice(size, rank, world_size)
        self.rank, self.world_size = int(rank or 0), int(world_size or 1)
        scheduled = isinstance(weights, Mapping) and any(
            isinstance(value, Mapping) or (value is None and key in (0, "0"))
            for key, value in weights.items()
        )
        self._weights: Schedule[Any] = parse_schedule(
            weights if scheduled and weights else {0: weights}, "weights", lambda value: value
        )
        self._data = data
        self._inputs = open_inputs(data, self._reading)
        self._sources, self._fresh = self._plan(self._inputs)
        self._reader = Reader(self._fresh, self._sources, self.rank, self.world_size)
        self._check_length()
        self._reader.read_ahead()
        self._step = 0

    @property
    def sources(self) -> list[str]:
        """The names that a batch's `source` indexes."""
        return [source.name for source in self._sources]

    @property
    def vocab_size(self) -> int | None:
        return max(source.tokens.vocab_size or 0 for source in self._sources) or None

    @property
    def step(self) -> int:
        """The step that iterating gives next."""
        return self._step

    @property
    def steps(self) -> int | None:
        """How many steps there are in all. None: it runs for ever."""
        return self._reader.steps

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
        self._reader.check_step(step, past_the_end=True)
        self._step = step

    def locate(self, step: Count) -> list[RowPlace]:
        """The source, pass, files and documents of each of this rank's rows at `step`."""
        return self._reader.locate(parse_count(step, "step", 0))

    def batch_size_at(self, step: Count) -> int:
        """The rows of `step`, on all ranks together."""
        return self._reader.timeline.batch_size.at(parse_count(step, "step", 0))

    def tokens_before(self, step: Count) -> int:
        """Rows times context in all steps before `step`, on all ranks. Padding counts."""
        return self._reader.timeline.rows_before(parse_count(step, "step", 0)) * self.context_size

    def passes(self, steps: Count) -> dict[str, float]:
        """How many times the first `steps` steps go through each source."""
        cursors = self._reader.timeline.cursors(parse_count(steps, "steps", 0))
        made = {s.name: cursors[n] / max(s.rows, 1) for n, s in self._reader.sources.items()}
        return dict(sorted(made.items()))

    def state_dict(self) -> dict[str, Any]:
        """Small, JSON-safe, and the same on every rank."""
        rows = self._reader.timeline.rows_before(self._step)
        return write_state(self._reader.run, self._step, rows)

    def load_state_dict(self, state: Mapping[str, Any], remix: bool = False) -> None:
        """Go on from a saved state, or raise an error that names what differs and change nothing.

        With `remix`, the sources, weights and batch size may differ. They apply from the state's
        step on, and each source that the state knows continues where it was.
        """
        saved, step = read_state(state)
        inputs, sources, fresh = self._inputs, self._sources, self._fresh
        wanted = [one for one in saved.sources if one.revision and not one.dropped]
        if remix:  # the newer commit may hold the very sources that are being added
            at_hand = {one.identity for one in fresh.sources}
            wanted = [one for one in wanted if one.identity not in at_hand]
        revisions = {one.revision for one in wanted if one.revision}
        if revisions - {one.revision for one in inputs} and follows_a_branch(self._data):
            inputs = open_inputs(self._data, self._reading, sorted(revisions))
            sources, fresh = self._plan(inputs)
        run = resume(saved, step, fresh, remix)
        reader = Reader(run, sources, self.rank, self.world_size)
        reader.check_step(step, past_the_end=True)
        reader.read_ahead()
        if remix and all(one.dropped for one in run.sources[: len(saved.sources)]):
            log.warning("None of the state's sources is in this stream: all begin from the start.")
        self._inputs, self._sources, self._fresh = inputs, sources, fresh
        self._reader, self._step = reader, step

    def _plan(self, inputs: list[Input]) -> tuple[list[Source], Run]:
        sources = make_sources(inputs, self._options, self._reading.cache)
        rows = [source.rows for source in sources]
        weights = self._weights.map(lambda given: shares(inputs, rows, given))
        for phase in weights.values:
            for source, share in zip(sources, phase, strict=True):
                if not source.rows and (share or not any(rows)):
                    raise UsageError(
                        f"The source {source.name!r} is too short: its {len(source.tokens):,} "
                        f'tokens make no row of {self.context_size:,} with packing="'
                        f'{source.packing}". Lower context_size'
                        + (", or give it weight 0." if any(rows) else ".")
                    )
        reading = self._reading
        settings = Settings(
            **vars(self._options),
            split="validation" if reading.split == "val" else str(reading.split),
            epochs=None if self._epochs is None else str(self._epochs),
            dtype=reading.dtype,
            eos_id=reading.eos_id,
            partial=reading.partial,
        )
        return sources, Run(settings, tuple(map(Record.of, sources)), self._sizes, weights)

    def _check_length(self) -> None:
        rows, largest = self._reader.rows, max(self._sizes.values)
        if rows < largest:
            raise UsageError(
                f"The data is too short for one batch: it makes {rows:,} rows of "
                f"{self.context_size:,} tokens, and batch_size is {largest:,}. Lower one of them."
            )
        if self.steps == 0:
            raise UsageError(
                f"{float(self._epochs or 0):g} epochs of {rows:,} rows are too short for one batch "
                f"of {self._sizes.at(0):,}. Raise epochs, or lower batch_size."
            )
