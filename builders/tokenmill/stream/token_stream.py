"""`TokenStream`: batches as a pure function of the step.

Nothing is buffered or replayed, so step 10**9 costs what step 0 does, and a state is little more
than a number. This module keeps the position. `timeline` says how far each source has got at a
step, `row_order` which rows this rank takes, and `reader` reads them.
"""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

from numpy.typing import DTypeLike

from tokenmill.counts import Count, Passes, parse_count
from tokenmill.errors import TokenmillError, UsageError
from tokenmill.order.loops import second_loop_error
from tokenmill.order.ranks import parse_ranks, rank_slice, refuse_process_group
from tokenmill.order.weights import Weights
from tokenmill.report import log
from tokenmill.splits import TRAIN, Naming
from tokenmill.storage import pool
from tokenmill.stream import start
from tokenmill.stream.batches import IGNORE, Batch, micro_batches
from tokenmill.stream.inputs import Data, Location, follows_a_branch, open_inputs
from tokenmill.stream.matching import count_missing
from tokenmill.stream.packing.conversations import Overlong
from tokenmill.stream.packing.packers import Packing
from tokenmill.stream.places import RowPlace
from tokenmill.stream.plan import RunPlan, make_plan
from tokenmill.stream.resume import adopt_options, resume
from tokenmill.stream.row_order import RowOrder
from tokenmill.stream.source import RowCutter
from tokenmill.stream.spec import DEFAULT_BATCH_SIZE, Counts, ShuffleMode, StreamSpec, options_among
from tokenmill.stream.state import StreamState, read_state, write_state

_SOURCES_NAMED = 5  # in the `repr`


class TokenStream:
    """Training batches from a weighted mix of sources, the same on any number of ranks.

    `data` is a path or URL, a `Tokens`, or a dict of names to either. `batch_size` counts the rows
    of all ranks together. It, `batch_tokens`, `context_size` and `weights` may be schedules,
    `{first step: value}`; `max_passes`, `packing` and `overlong` may be dicts by source. A batch
    holds `input_ids`, `targets` (one token ahead, `ignore_index` where there is none) and each
    row's `source`; `boundaries=True` adds `position_ids`, `document_ids` and `cu_seqlens`.

    A source with a loss mask is packed as whole conversations, with boundaries. If some are longer
    than the context, `overlong` must say whether to "drop", "truncate" or "split" them.

    `restrict={step: view}` takes documents out in mid-run. From that step on, whatever the view
    lacks is padding, and every other token stays where it was.

    Iterating goes on from `step` and advances it. Indexing leaves it alone.
    """

    micro_batches = staticmethod(micro_batches)

    def __init__(
        self,
        data: Data,
        context_size: Counts = 1024,
        batch_size: Counts = DEFAULT_BATCH_SIZE,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        split: str = "train",
        weights: Weights | Mapping[int, Weights | None] | None = None,
        shuffle: ShuffleMode = True,
        epochs: Passes | None = None,
        packing: Packing | Mapping[str, Packing | None] | None = None,
        *,
        max_context: Count | None = None,
        batch_tokens: Counts | None = None,
        max_passes: Passes | Mapping[str, Passes | None] | None = None,
        overlong: Overlong | Mapping[str, Overlong | None] | None = None,
        boundaries: bool | None = None,
        ignore_index: int = IGNORE,
        spread_sources: bool | None = None,
        source: str | None = None,
        dtype: DTypeLike | None = None,
        eos_id: int | None = None,
        partial: bool = False,
        cache_dir: Location | None = None,
        cache_limit: Count | None = None,
        check: bool = True,
        train_on_all: bool = False,
        restrict: Mapping[int, Location | Sequence[Location]] | None = None,
    ) -> None:
        split = split or TRAIN  # in a spec, no split means the held-out one
        self._spec = StreamSpec.parse(**options_among(locals()))
        self.rank, self.world_size = parse_ranks(rank, world_size)
        self._has_rank = rank is not None and world_size is not None
        for size in self._spec.batch_size.values:
            rank_slice(size, self.rank, self.world_size)
        self.ignore_index = self._spec.ignore_index
        self._data = data
        self._cutters, spec = start.make_cutters(open_inputs(data, self._spec), self._spec)
        self._new_cutters = self._cutters  # as the options ask, whatever a loaded state says
        self._asked_skips: Mapping[int, int] = {}  # by calls of `skip`, and not by a loaded state
        self._has_ended = False  # whether a loop has reached the end, so another would be empty
        state = start.new_state(self._cutters, spec)
        order = RowOrder(state, self._cutters, self.rank, self.world_size)
        start.check_length(order)
        start.check_caches(order, 0)
        start.warn_of_an_early_end(order)
        self._order, self._reader, self._step = order, order.reader(), 0

    @property
    def sources(self) -> list[str]:
        """The names that a batch's `source` indexes."""
        return [cutter.input.name for cutter in self._cutters]

    @property
    def vocab_size(self) -> int | None:
        return max(cutter.input.tokens.vocab_size or 0 for cutter in self._cutters) or None

    @property
    def boundaries(self) -> bool:
        """Whether batches say where documents begin."""
        return bool(self._order.state.spec.boundaries)

    @property
    def step(self) -> int:
        """The step that iterating gives next."""
        return self._step

    @property
    def steps(self) -> int | None:
        """The number of steps in all, or None if the stream runs for ever."""
        timeline = self._order.timeline
        return timeline.stop if timeline.ended_by else None

    @property
    def context_size(self) -> int:
        """The context of the next step."""
        return self.context_size_at(self._step)

    @property
    def context_sizes(self) -> dict[int, int]:
        """The contexts, by the step at which each begins."""
        return dict(self._order.state.spec.context_size.items())

    @property
    def batch_sizes(self) -> dict[int, int]:
        """Rows a step on all ranks together, by the step at which each size begins."""
        return dict(self._order.state.spec.batch_size.items())

    @property
    def skips(self) -> dict[int, int]:
        """How many steps' rows are passed over, by the step before which that happens."""
        return dict(sorted(self._order.state.skips.items()))

    @property
    def order_key(self) -> object:
        """An object that is replaced by any skip or load, which makes batches read ahead stale."""
        return self._order

    def __repr__(self) -> str:
        names = [repr(name) for name in self.sources]
        if len(names) > _SOURCES_NAMED:
            names[_SOURCES_NAMED:] = [f"and {len(names) - _SOURCES_NAMED:,} more"]
        spec, end = self._order.state.spec, "" if self.steps is None else f" of {self.steps:,}"
        rows, context = spec.batch_size.at(self._step), spec.context_size.at(self._step)
        return (
            f"<TokenStream: step {self._step:,}{end}, {rows:,} rows of {context:,} tokens, "
            f"rank {self.rank} of {self.world_size}, sources {', '.join(names)}>"
        )

    def __len__(self) -> int:
        if self.steps is None:
            raise TypeError("This stream runs for ever, so it has no length. Pass epochs.")
        return self.steps

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, step: SupportsIndex) -> Batch:
        if not self._has_rank:
            refuse_process_group()
        return self._reader.read(operator.index(step))

    def __iter__(self) -> Iterator[Batch]:
        if self._has_ended:
            raise second_loop_error(self.steps)
        return iter(self.__next__, None)

    def __next__(self) -> Batch:
        if self._step == self.steps:
            self._has_ended = True
            raise StopIteration
        batch = self[self._step]
        self._advance()
        return batch

    def _advance(self) -> None:
        self._step += 1
        self._has_ended = self._step == self.steps

    def _read_ahead(self, depth: int) -> Generator[Batch, None, None]:
        """Iterate as `iter(self)` does, while threads read the next `depth` batches.

        What was read is dropped if, between two batches, the stream seeks, skips or loads a state.
        """
        if self._has_ended:
            raise second_loop_error(self.steps)
        tasks: dict[int, pool.Call[Batch]] = {}
        order = self._order
        try:
            while steps := self._steps_from(self._step)[: depth + 1]:
                kept, order = tasks if self._order is order else {}, self._order
                tasks = {
                    step: kept.get(step) or pool.submit(functools.partial(self.__getitem__, step))
                    for step in steps
                }
                batch = tasks.pop(steps[0]).result()
                self._advance()
                yield batch
            self._has_ended = True
        finally:
            for task in tasks.values():
                task.cancel()

    def _steps_from(self, first: int, stride: int = 1) -> range:
        return range(first, self._order.timeline.stop, stride)

    def seek(self, step: Count) -> None:
        """Make `step` the next batch that iterating gives."""
        step = parse_count(step, "step", 0)
        self._order.check_step(step, past_the_end=True)
        self._has_ended = self._has_ended and step == self.steps
        self._step = step

    def locate(self, step: Count) -> list[RowPlace]:
        """List the source, pass, files and documents of each of this rank's rows at `step`."""
        return self._reader.locate(parse_count(step, "step", 0))

    def batch_size_at(self, step: Count) -> int:
        """Count the rows of `step`, on all ranks together."""
        return self._order.state.spec.batch_size.at(parse_count(step, "step", 0))

    def context_size_at(self, step: Count) -> int:
        return self._order.state.spec.context_size.at(parse_count(step, "step", 0))

    def tokens_before(self, step: Count) -> int:
        """Count the tokens of all steps before `step`, on all ranks, padding included."""
        return self._order.timeline.tokens_before(parse_count(step, "step", 0))

    def passes(self, steps: Count) -> dict[str, float]:
        """Say how far the first `steps` steps get through each source, skipped rows included."""
        cursors = self._order.timeline.cursors(parse_count(steps, "steps", 0))
        pairs = zip(self._order.state.sources, cursors, strict=True)
        return dict(sorted((one.name, cursor.progress) for one, cursor in pairs if not one.dropped))

    def plan(self, steps: Count | None = None) -> RunPlan:
        """Count tokens and passes by phase and source, in the first `steps` steps or in all."""
        if steps is None and self.steps is None:
            raise UsageError("This stream runs for ever, so say how many steps to plan.")
        most = self._order.timeline.stop if steps is None else parse_count(steps, "steps", 0)
        return make_plan(self._order, most)

    def skip(self, n: Count, at: Count | None = None) -> None:
        """Before step `at`, by default the next, pass over the rows of `n` steps like that one.

        Step numbers, schedules and token counts stay. A step has one skip: asking for it again does
        nothing, and until that step is taken another `n` replaces it.
        """
        steps, state = parse_count(n, "n", 0), self._order.state
        step = self._step if at is None else parse_count(at, "at", 0)
        if steps != (old := state.skips.get(step, 0)):
            if step < self._step:
                raise UsageError(
                    f"The stream is at step {self._step:,}, so a skip at step {step:,} would "
                    "change batches that it has given. Load a state from before then, or seek back."
                )
            self._order.check_step(step, past_the_end=True)
            if old:
                log.warning("The skip at step %d is now of %d steps, not %d.", step, steps, old)
            skips = {first: size for first, size in {**state.skips, step: steps}.items() if size}
            state = dataclasses.replace(state, skips=skips)
            order = RowOrder(state, self._cutters, self.rank, self.world_size)
            self._order, self._reader = order, order.reader()
        self._asked_skips = {**self._asked_skips, step: steps}

    def state_dict(self) -> dict[str, Any]:
        """Return the stream's state, which is small, JSON-safe, and the same on every rank."""
        rows = self._order.timeline.rows_before(self._step)
        return write_state(dataclasses.replace(self._order.state, step=self._step), rows)

    def load_state_dict(self, state: Mapping[str, Any], remix: bool = False) -> None:
        """Go on from a saved state, or raise an error that names what differs and change nothing.

        With `remix`, the sources, weights, batch size, caps and context may differ. They apply from
        the state's step on. Each source that the state knows continues where it was, unless the
        run had not planned for the context, which begins a new pass.
        """
        saved = read_state(state)
        new_cutters = self._opened_as_saved(saved, remix)
        cutters, spec = adopt_options(new_cutters, self._spec, saved)
        fresh = dataclasses.replace(start.new_state(cutters, spec), skips=self._asked_skips)
        views = {one.input.name: one.input.view for one in cutters if one.input.view}
        order = RowOrder(resume(saved, fresh, remix, views), cutters, self.rank, self.world_size)
        order.check_step(saved.step, past_the_end=True)
        start.check_caches(order, saved.step)
        self._cutters, self._new_cutters, self._has_ended = cutters, new_cutters, False
        self._order, self._reader, self._step = order, order.reader(), saved.step

    def _opened_as_saved(self, saved: StreamState, remix: bool) -> list[RowCutter]:
        """Open the data again, if the saved run read another Hub commit or other files of it."""
        cutters = self._new_cutters
        at_hand = [cutter.record() for cutter in cutters]
        wanted = [one for one in saved.sources if one.revision and not one.dropped]
        if remix:  # the newer commit may hold the very sources that are being added
            identities = {one.identity for one in at_hand}
            wanted = [one for one in wanted if one.identity not in identities]
        revisions = sorted({one.revision for one in wanted if one.revision})

        def reopened(naming: Naming | None) -> list[RowCutter]:
            inputs = open_inputs(self._data, self._spec, revisions, naming)
            return start.make_cutters(inputs, self._spec)[0]

        def missing(found: list[RowCutter]) -> int:
            return count_missing(saved, [cutter.record() for cutter in found])

        if set(revisions) - {one.revision for one in at_hand} and follows_a_branch(self._data):
            cutters = reopened(None)
        if missing(cutters):  # 0.2 trained on some files whose names now hold them out
            with contextlib.suppress(TokenmillError):
                cutters = min(cutters, reopened(Naming.AS_IN_0_2), key=missing)
        return cutters
