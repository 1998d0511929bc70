"""`TorchStream`: a `TokenStream` as a torch `IterableDataset` of whole batches.

Worker w of W reads steps w, w + W and so on from where the stream stands, and a `DataLoader`
takes from its workers in turn, so the order is the same for any W. With no workers, a thread
reads ahead. A state counts the batches handed out, never those read ahead.
"""

import copy
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset, get_worker_info

from tokenmill.counts import Count, parse_count
from tokenmill.errors import UsageError
from tokenmill.order.ranks import process_group_size
from tokenmill.stream.batches import Batch, micro_batches
from tokenmill.stream.inputs import Data
from tokenmill.stream.spec import DEFAULT_BATCH_SIZE, Counts
from tokenmill.stream.state import FORMAT
from tokenmill.stream.token_stream import TokenStream
from tokenmill.stream.trainers import wrappers

Tensors = dict[str, torch.Tensor]

_ENDLESS = 10**9  # the length that Lightning is told
_SECOND_LOOP = (
    "DataLoader workers have read this dataset already, and a new loop would repeat their batches "
    "or give none. For several passes, set epochs and loop once. Or call seek(step) on the "
    "dataset before each loop, with the step to go on from."
)


def as_tensors(batch: Batch) -> Tensors:
    """Wrap a batch's arrays as tensors, without copying them."""
    return {name: torch.from_numpy(array) for name, array in batch.items()}


class _Shared:
    """A number that a dataset shares with the copies of it that DataLoader workers read."""

    def __init__(self, value: int = 0) -> None:
        self._cell = torch.tensor(value).share_memory_()

    def get(self) -> int:
        return int(self._cell)

    def set(self, value: int) -> None:
        self._cell.fill_(value)


class TorchStream(IterableDataset):
    """Batches of tensors for this rank. Give a `DataLoader` `batch_size=None`.

    Rank and world size come from `group`, else from the default process group if there is one.
    `prefetch` batches are read ahead. The other keywords are those of `TokenStream`.
    """

    micro_batches = staticmethod(micro_batches)

    def __init__(
        self,
        data: Data,
        context_size: Counts = 1024,
        batch_size: Counts = DEFAULT_BATCH_SIZE,
        *,
        group: "dist.ProcessGroup | None" = None,
        prefetch: int = 2,
        **options: Any,
    ) -> None:
        by_hand = any(options.get(name) is not None for name in ("rank", "world_size"))
        if group is not None and by_hand:
            raise UsageError("Pass either group, or rank and world_size, but not both.")
        if group is not None or (not by_hand and dist.is_available() and dist.is_initialized()):
            options.update(rank=dist.get_rank(group), world_size=dist.get_world_size(group))
            if options["rank"] < 0:
                raise UsageError("This process is not in group. Pass its data-parallel group.")
        elif not by_hand and os.environ.get("WORLD_SIZE", "").strip() not in ("", "1"):
            raise UsageError(
                "WORLD_SIZE is above 1 but there is no process group, so every process would get "
                "the same batch. Call init_process_group first, or pass rank and world_size."
            )
        self.stream = TokenStream(data, context_size, batch_size, **options)
        self._prefetch = parse_count(prefetch, "prefetch", 0)
        self._has_rank = by_hand or "rank" in options
        self._placed = False  # whether it was given a position
        self._loaded = 0  # how many states were loaded outside the workers
        self._accelerate: Any = None  # the loader that `accelerator.prepare` made of this
        self._held = 0  # how many steps past the position accelerate has taken
        self._share()

        # These matter only in a worker.
        self._origin: int | None = None  # a step that worker 0 reads, from which the others count
        self._advanced = False  # whether this worker has read a batch since it was placed
        self._end: int | None = None  # where the stream ended when the loaded state was saved
        self._copied: int | None = None  # the original's `_own_version` when it was copied

    def _share(self) -> None:
        # The original is the dataset in the main process, of which each worker has a copy.
        # It tells persistent workers its step, and a version number of its order.
        self._step, self._version = _Shared(self.stream.step), _Shared(self._own_version())
        # Workers tell the original the version that they read, which makes its position stale.
        self._workers_version = _Shared(-1)
        # Workers that reach the end tell their successors, which are fresh copies of the original,
        # and say whether they were in another order than its own.
        self._finished_at, self._other_order = _Shared(-1), _Shared()
        # Whether such successors are due. Any other new loop after workers have read is refused.
        self._successors_due = _Shared()

    def _copy_at(self, step: int) -> "TorchStream":
        """Make an independent dataset at `step`, for a caller that has checked the ranks itself."""
        other = copy.copy(self)
        other.stream, other._has_rank = copy.copy(self.stream), True
        other.stream.seek(step)
        other.stream._has_rank = True
        other._share()
        return other

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_accelerate": None}

    @property
    def sources(self) -> list[str]:
        return self.stream.sources

    def __len__(self) -> int:
        """Count the steps from step 0. Lightning always gets a length, or it would read ahead."""
        self._check_ranks()
        if trainer := wrappers.lightning_trainer():
            placed = self._placed or self.stream.step > 0
            wrappers.check_lightning(trainer, self, self.stream, placed)
            return _ENDLESS if self.stream.steps is None else self.stream.steps
        return len(self.stream)

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Note that accelerate is starting a loop. The order does not depend on `epoch`."""
        if (loader := wrappers.accelerate_loader(self)) is not None:
            wrappers.check_accelerate(loader, self.stream)
        self._accelerate = loader

    def __iter__(self) -> Iterator[Tensors]:
        if (worker := get_worker_info()) is None:
            self._check_ranks()
            if self._workers_version.get() >= 0:
                raise UsageError(_SECOND_LOOP)
            return self._in_this_process()
        if self._advanced:  # a persistent worker: what it had read ahead was thrown away
            if self._version.get() != self._copied_version():
                return _failing(
                    "A state was loaded, or steps were skipped, after these persistent workers "
                    "took their copies of the dataset. Make a new DataLoader."
                )
            self.stream.seek(self._step.get())
            self._origin, self._advanced = None, False
        if self._origin is None:
            if (finished_at := self._finished_at.get()) >= 0:
                if self._other_order.get() and self._end is None:
                    return _failing(
                        "torchdata drops the state of a loader that had finished, and this one "
                        "holds a remix or a skip. Call load_state_dict on the dataset instead."
                    )
                self.stream.seek(finished_at)
            self._origin = self.stream.step
            if worker.id == 0:
                if self._workers_version.get() >= 0 and not self._successors_due.get():
                    self._advanced = True  # so that a persistent worker follows the next seek
                    return _failing(_SECOND_LOOP)
                self._successors_due.set(0)
                self._workers_version.set(self._copied_version())
        behind = (self._origin + worker.id - self.stream.step) % worker.num_workers
        return self._in_worker(self.stream.step + behind, worker.num_workers)

    def seek(self, step: Count) -> None:
        self.stream.seek(step)
        self._placed = True
        self._step.set(self.stream.step)
        self._version.set(self._own_version())
        self._workers_version.set(-1)
        self._finished_at.set(-1)
        self._successors_due.set(0)

    def skip(self, n: Count, at: Count | None = None) -> None:
        """Skip rows as `TokenStream.skip` does. It is refused while workers are running."""
        skipping = copy.copy(self.stream)
        skipping.seek(self.stream.step + self._held)
        skipping.skip(n, at)
        if self._workers_version.get() >= 0 and skipping.skips != self.stream.skips:
            raise UsageError(
                "DataLoader workers read copies of this dataset, which would not skip. Call "
                "seek(step) with the next step, then skip, then iterate over a new DataLoader."
            )
        self.stream.skip(n, skipping.step if at is None else at)
        self._version.set(self._own_version())

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """Return the stream's state. Under a `DataLoader` with workers, pass the next `step`."""
        if get_worker_info() is not None:
            origin = self.stream.step if self._origin is None else self._origin
            return {"stream": self.stream.state_dict(), "origin": origin, "end": self.stream.steps}
        read = self._workers_version.get()
        if step is None and read >= 0:
            raise UsageError(
                "DataLoader workers read copies of this dataset, so it does not know how far they "
                "got. Call state_dict(step) with the next step, or save a StatefulDataLoader."
            )
        if read not in (-1, self._own_version()):
            raise UsageError(
                "The stream skipped steps after DataLoader workers took their copies of it, and "
                "they did not. Call seek(step), then skip, then iterate over a new DataLoader."
            )
        stream = copy.copy(self.stream)
        stream.seek(stream.step if step is None else step)
        return stream.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], remix: bool = False) -> None:
        """Take a stream's state, or a `StatefulDataLoader`'s, saved with any number of workers."""
        latest = max(_states_in(state), key=_step_of, default=state)
        original = copy.copy(self.stream)
        if get_worker_info() is not None:
            self._workers_version.set(self._copied_version())
        self.stream.load_state_dict(latest, remix)
        if get_worker_info() is None:
            self._loaded += 1
            self.seek(self.stream.step + state.get("_steps_since_snapshot", 0))
            return
        self._origin, self._advanced = state.get("origin"), False
        self._end = state.get("end", self.stream.steps)
        if self._end is not None:
            self._other_order.set(not _same_order(original, self.stream))
            self._note_progress()

    def _own_version(self) -> int:
        """Return a number that changes whenever the order of batches may have changed."""
        return hash((self._loaded, *sorted(self.stream.skips.items()))) % 2**62

    def _copied_version(self) -> int:
        if self._copied is None:
            self._copied = self._own_version()
        return self._copied

    def _check_ranks(self) -> None:
        if (ranks := process_group_size()) > 1 and not self._has_rank:
            raise UsageError(
                f"This stream was made before the {ranks} processes formed their group, so all "
                "would get the same batch. Make it afterwards (in Lightning, in "
                "train_dataloader), or pass rank and world_size."
            )

    def _in_this_process(self) -> Iterator[Tensors]:
        """Give the batches. Under accelerate, the position lags by what it reads ahead."""
        loader, self._accelerate = self._accelerate, None
        behind = 0 if loader is None else wrappers.accelerate_lead(loader, self.stream)
        first = self.stream.step
        try:
            for batch in self.stream._read_ahead(self._prefetch):
                following = self.stream.step
                self.stream.seek(position := max(first, following - behind))
                self._held = following - position
                yield as_tensors(batch)
                if self.stream.step == position:
                    self.stream.seek(following)
                else:
                    first = self.stream.step
        finally:
            self._held = 0

    def _in_worker(self, first: int, stride: int) -> Iterator[Tensors]:
        self._advanced = True
        for step in self.stream._steps_from(first, stride):
            batch = self.stream[step]
            self.stream.seek(step + 1)
            self._note_progress()
            yield as_tensors(batch)

    def _note_progress(self) -> None:
        """Tell new workers where to begin, since torchdata replaces those of a finished state."""
        if self._advanced and self.stream.step == self.stream.steps:
            self._successors_due.set(0)
        elif self.stream.step == self._end:
            self._finished_at.set(self.stream.step)
            self._successors_due.set(1)


def _same_order(original: TokenStream, loaded: TokenStream) -> bool:
    if original.steps != loaded.steps:
        return False
    original.seek(loaded.step)
    return original.state_dict() == loaded.state_dict()


def _failing(message: str) -> Iterator[Tensors]:
    """Make an iterator that fails when read. An error in `__iter__` would only kill the worker."""
    yield from ()
    raise UsageError(message)


def _states_in(state: object, depth: int = 6) -> Iterator[Mapping[str, Any]]:
    if isinstance(state, Mapping) and depth:
        if state.get("format") == FORMAT:
            yield state
        else:
            for value in state.values():
                yield from _states_in(value, depth - 1)


def _step_of(state: Mapping[str, Any]) -> float:
    """Return a state's step. A damaged one sorts last, so it is the one loaded and reported."""
    step = state.get("step")
    return step if isinstance(step, int) else float("inf")
