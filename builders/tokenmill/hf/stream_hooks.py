"""The two methods of `datasets.IterableDataset` that loaders replace, and the tree under a stream.

A stream is a tree of iterables: `.map()`, `.take()` and their kin each wrap the one before. Each of
them returns a stock `IterableDataset`, and so does `split_dataset_by_node`, so a subclass would not
last until `.shuffle()`. The methods are therefore replaced on the stock class, when the first
loader's stream is made. A dataset that holds no loader's rows goes straight to the stock method.

With `internals.py`, this is all that tokenmill takes from `datasets` beyond its public interface.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import datasets
import numpy as np

from tokenmill.errors import UsageError
from tokenmill.hf import internals

VERSION_KEY, STATE_VERSION = "tokenmill_state", 2

_stock = datasets.iterable_dataset
_STOCK_SHUFFLE = datasets.IterableDataset.shuffle
_STOCK_PREPARE = datasets.IterableDataset._prepare_ex_iterable_for_iteration
# `datasets` 3 puts off reordering a shuffled stream until it is read, and ignores the epoch of an
# unshuffled one. Later releases reorder at once, and again for each epoch.
_REORDERS_LATE = "shuffling" in inspect.signature(datasets.IterableDataset).parameters
_FIXED_ORDER = getattr(_stock, "DataSourcesShufflingDisallowed", ())


class LoaderIterable(internals.ExamplesIterable):
    """A node of the tree that tokenmill made: a loader's rows, or a shuffle above them."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        # Unpickling comes this way too, so a spawned DataLoader worker also gets the methods.
        datasets.IterableDataset.shuffle = _shuffle
        datasets.IterableDataset._prepare_ex_iterable_for_iteration = _prepare
        return object.__new__(cls)

    def changed(self, **attributes: Any) -> Self:
        """Return a copy that has these attributes, and no state yet."""
        other = copy.copy(self)
        other.__dict__.update(attributes, _state_dict=None)
        return other

    def as_released(self) -> Any:
        """Return what tokenmill 0.2 had in this node's place, to continue a state that it saved."""
        raise NotImplementedError


def nodes(tree: Any) -> Iterator[Any]:
    """Yield every iterable of the tree, each before those that it wraps."""
    yield tree
    inner = [tree.ex_iterable] if hasattr(tree, "ex_iterable") else []
    for child in getattr(tree, "ex_iterables", inner):
        yield from nodes(child)


def replaced(tree: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Return a copy of the tree in which `replace` has replaced the topmost nodes of `kind`."""
    if isinstance(tree, kind):
        return replace(tree)
    tree = copy.copy(tree)
    if hasattr(tree, "ex_iterables"):
        tree.ex_iterables = [replaced(child, kind, replace) for child in tree.ex_iterables]
    elif hasattr(tree, "ex_iterable"):
        tree.ex_iterable = replaced(tree.ex_iterable, kind, replace)
    return tree


def released_tree(tree: Any) -> Any:
    """Return the tree that tokenmill 0.2 made for the same calls."""
    return replaced(tree, LoaderIterable, lambda node: node.as_released())


def works_row_by_row(node: Any) -> bool:
    """Tell whether shuffling a stock node's input is as good as shuffling its output."""
    if isinstance(node, _stock.MappedExamplesIterable):
        return isinstance(node, _stock.FilteredExamplesIterable) or not node.batched
    plain = _stock.FormattedExamplesIterable | _stock.RebatchedArrowExamplesIterable
    return isinstance(node, plain | _stock.SelectColumnsIterable)


def reordered(tree: Any, generator: np.random.Generator) -> Any:
    """Reorder the tree's sources, unless a `.skip()` or `.take()` in it depends on their order."""
    try:
        return tree.shuffle_data_sources(generator)
    except _FIXED_ORDER:
        return tree


def stock_shuffle(tree: Any, arguments: Mapping[str, Any]) -> Any:
    """Return the tree that the stock `.shuffle()` makes, which has a buffer on top."""
    return _STOCK_SHUFFLE(datasets.IterableDataset(tree), **arguments)._ex_iterable


def stock_buffer_input(tree: Any, arguments: Mapping[str, Any]) -> Any:
    """Return what feeds the stock buffer: reordered shards, and of late several read in turn."""
    inner = stock_shuffle(tree, arguments).ex_iterable
    return reordered(inner, arguments["generator"]) if _REORDERS_LATE else inner


def _holds_loader(dataset: Any) -> bool:
    return any(isinstance(node, LoaderIterable) for node in nodes(dataset._ex_iterable))


@functools.wraps(_STOCK_SHUFFLE)
def _shuffle(dataset: Any, *arguments: Any, **keywords: Any) -> Any:
    from tokenmill.hf.shuffling import shuffled

    result = _STOCK_SHUFFLE(dataset, *arguments, **keywords)
    if _holds_loader(dataset):
        given = inspect.signature(_STOCK_SHUFFLE).bind(dataset, *arguments, **keywords)
        given.apply_defaults()
        del given.arguments["self"]
        result._ex_iterable = shuffled(dataset._ex_iterable, given.arguments)
        _prepare(result)  # which sets the state that `state_dict` gives before the first row
    return result


@functools.wraps(_STOCK_PREPARE)
def _prepare(dataset: Any, batch_size: int = 1, drop_last_batch: bool = False) -> Any:
    """Make the tree that one pass reads: for the epoch, the rank, and any state that was loaded."""
    if not _holds_loader(dataset):
        return _STOCK_PREPARE(dataset, batch_size, drop_last_batch)
    from tokenmill.hf.iterable import TablesIterable, check_state
    from tokenmill.hf.shuffling import refuse_unseeded

    tree, saved = dataset._ex_iterable, dataset._starting_state_dict
    if saved and saved["epoch"] > dataset.epoch:
        _take_up_epoch(dataset, saved)
    if dataset._distributed and dataset._distributed.world_size > 1:
        refuse_unseeded(tree)
    converts = dataset._formatting or (dataset.features and tree.features != dataset.features)
    batch = batch_size if converts else 0
    stand_in = object.__new__(datasets.IterableDataset)
    vars(stand_in).update(vars(dataset))
    if saved and not _is_current(saved):
        tree = released_tree(tree)
    else:
        tree = replaced(tree, TablesIterable, lambda node: node.changed(batch=batch))
        if _REORDERS_LATE:
            stand_in._shuffling = None
            tree = reordered(tree, np.random.default_rng(dataset.epoch)) if dataset.epoch else tree
    stand_in._ex_iterable = tree
    resumes = saved and saved["epoch"] == dataset.epoch
    try:
        tree = _STOCK_PREPARE(stand_in, batch_size, drop_last_batch)
    except (KeyError, IndexError) as error:  # the state has another shape than the tree's
        if not resumes:
            raise
        raise UsageError(
            "This state was saved for a stream that was shuffled, split, mapped or formatted "
            "otherwise, or by another release of datasets. Make the stream as it was made then."
        ) from error
    if resumes:
        rows = [node for node in nodes(tree) if isinstance(node, TablesIterable)]
        for state in _dicts(saved):
            check_state(state, rows, batch)
    dataset._state_dict = stand_in._state_dict
    return tree


def _take_up_epoch(dataset: Any, saved: dict[str, Any]) -> None:
    """Move on to the state's epoch. Left behind it, `datasets` would ignore the state."""
    if getattr(dataset, "_tokenmill_took_up", None) is saved:
        raise UsageError(
            f"The state that was loaded is from epoch {saved['epoch']}, so epoch {dataset.epoch} "
            f"would repeat rows. Count the epochs on from {saved['epoch']}."
        )
    dataset._tokenmill_took_up = saved
    if hasattr(dataset._epoch, "fill_"):  # workers share it, and `set_epoch` adds to it
        dataset._epoch.fill_(saved["epoch"])
    else:
        dataset.set_epoch(saved["epoch"])


def _is_current(saved: Any) -> bool:
    """Tell whether a state is of this release. Those of 0.1 and 0.2 have no version."""
    versions = {state[VERSION_KEY] for state in _dicts(saved) if VERSION_KEY in state}
    if versions - {STATE_VERSION}:
        raise UsageError("This state was saved by a later tokenmill. Upgrade tokenmill to load it.")
    return bool(versions)


def _dicts(state: Any) -> Iterator[dict[str, Any]]:
    if isinstance(state, dict):
        yield state
        state = list(state.values())
    for inner in state if isinstance(state, list) else ():
        yield from _dicts(inner)
