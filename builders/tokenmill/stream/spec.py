"""`StreamSpec`: a stream's options, checked once, where the user gives them."""

import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, TypeVar

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count, Passes, parse_context, parse_count, parse_passes
from tokenmill.errors import UsageError
from tokenmill.formats.options import parse_cache, parse_dtype, parse_id
from tokenmill.order.weights import Weights, exact_weights
from tokenmill.stream.batches import IGNORE, parse_ignore_index
from tokenmill.stream.packing.packers import PACKINGS, Packing
from tokenmill.stream.schedule import Schedule, parse_schedule

T = TypeVar("T")

Counts = Count | Mapping[int, Count]  # one for all steps, or {first step: count}
ShuffleMode = bool | Literal["blocks", "offsets"]

MAX_BATCH_SIZE = 1 << 22


class _Default(int):
    """A default that can be told from the same number given by hand."""


DEFAULT_BATCH_SIZE: int = _Default(512)


@dataclass(frozen=True)
class StreamSpec:
    """The arguments of `TokenStream`, but for the data and the rank. `parse` makes one."""

    context_size: Schedule[int]
    max_context: int | None
    batch_size: Schedule[int]  # as given, or what `batch_tokens` comes to
    batch_tokens: Schedule[int] | None
    weights: Schedule[dict[str, Fraction] | None]  # by name, as asked for. None: the default mix.
    seed: int
    shuffle: ShuffleMode
    epochs: Fraction | None
    max_passes: Fraction | dict[str, Fraction | None] | None
    packing: Packing | dict[str, Packing | None] | None
    boundaries: bool
    ignore_index: int
    spread_sources: Schedule[bool]  # a resumed run may have turned it on late

    split: str | None  # None: the validation split, or the one file that was named
    source: str | None
    dtype: str | None
    eos_id: int | None
    partial: bool
    cache: storage.Cache

    @property
    def longest_context(self) -> int:
        return self.max_context or max(self.context_size.values)

    @staticmethod
    def parse(
        *,
        context_size: Counts = 1024,
        max_context: Count | None = None,
        batch_size: Counts = DEFAULT_BATCH_SIZE,
        batch_tokens: Counts | None = None,
        weights: Weights | Mapping[int, Weights | None] | None = None,
        seed: int = 0,
        shuffle: ShuffleMode = True,
        epochs: Passes | None = None,
        max_passes: Passes | Mapping[str, Passes | None] | None = None,
        packing: Packing | Mapping[str, Packing | None] | None = None,
        boundaries: bool = False,
        ignore_index: int = IGNORE,
        spread_sources: bool = False,
        split: str | None = "train",
        source: str | None = None,
        dtype: DTypeLike | None = None,
        eos_id: int | None = None,
        partial: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_limit: Count | None = None,
    ) -> "StreamSpec":
        if not isinstance(shuffle, bool) and shuffle not in ("blocks", "offsets"):
            raise UsageError(
                f'shuffle is {shuffle!r}; it must be True, False, "blocks" or "offsets".'
            )
        width = parse_dtype(dtype)
        contexts = parse_schedule(context_size, "context_size", parse_context)
        longest = None if max_context is None else parse_context(max_context, "max_context")
        _check_contexts(contexts.values, longest)
        if batch_tokens is None:
            tokens, rows = None, parse_schedule(batch_size, "batch_size", parse_batch_size)
        elif isinstance(batch_size, _Default):
            tokens = parse_schedule(batch_tokens, "batch_tokens", _parse_batch_tokens)
            rows = tokens.combine(contexts, _rows_of)
        else:
            raise UsageError("Pass either batch_size (rows a step) or batch_tokens, but not both.")
        return StreamSpec(
            context_size=contexts,
            max_context=longest,
            batch_size=rows,
            batch_tokens=tokens,
            weights=_parse_weights(weights),
            seed=_parse_seed(seed),
            shuffle=shuffle,
            epochs=parse_passes(epochs, "epochs"),
            max_passes=_by_source(max_passes, lambda one: parse_passes(one, "max_passes")),
            packing=_by_source(packing, lambda one: _parse_packing(one, shuffle)),
            boundaries=bool(boundaries),
            ignore_index=parse_ignore_index(ignore_index),
            spread_sources=Schedule.of({0: bool(spread_sources)}),
            split=split,
            source=source,
            dtype=None if width is None else width.name,
            eos_id=parse_id(eos_id, "eos_id"),
            partial=bool(partial),
            cache=parse_cache(cache_dir, cache_limit),
        )


def parse_batch_size(value: Count) -> int:
    if (size := parse_count(value, "batch_size")) > MAX_BATCH_SIZE:
        raise UsageError(
            f"batch_size is {size:,}; the most is {MAX_BATCH_SIZE:,}. It counts rows, not tokens."
        )
    return size


def _parse_batch_tokens(value: Count) -> int:
    return parse_count(value, "batch_tokens")


def _rows_of(tokens: int, context: int) -> int:
    rows, left_over = divmod(tokens, context)
    if left_over:
        raise UsageError(
            f"batch_tokens is {tokens:,}, which is no whole number of rows of {context:,}. "
            f"Use a multiple of every context, such as {(rows + 1) * context:_} for this one."
        )
    if rows > MAX_BATCH_SIZE:
        raise UsageError(
            f"batch_tokens is {tokens:,}, or {rows:,} rows of {context:,}; "
            f"the most is {MAX_BATCH_SIZE:,} rows."
        )
    return rows


def _check_contexts(contexts: tuple[int, ...], max_context: int | None) -> None:
    longest = max_context or max(contexts)
    for context in contexts:
        if context > longest:
            raise UsageError(
                f"context_size {context:,} is above max_context, which is {longest:,}. "
                "Raise max_context, or leave it out."
            )
        if longest % context:
            raise UsageError(
                f"context_size {context:,} does not divide the longest context, {longest:,}. "
                "Shorter rows are equal parts of the longest, so use contexts that divide it."
            )


def _by_source(given: Any, parse: Callable[[Any], T]) -> T | dict[str, T]:
    """One value for all sources, or a dict of them by name."""
    if isinstance(given, Mapping):
        return {name: parse(value) for name, value in given.items()}
    return parse(given)


def _parse_weights(weights: Any) -> Schedule[dict[str, Fraction] | None]:
    scheduled = isinstance(weights, Mapping) and any(
        isinstance(value, Mapping) or (value is None and key in (0, "0"))
        for key, value in weights.items()
    )
    return parse_schedule(
        weights if scheduled else {0: weights},
        "weights",
        lambda value: None if value is None else exact_weights(value),
    )


def _parse_seed(seed: int) -> int:
    try:
        return operator.index(seed)
    except TypeError:
        raise UsageError(f"seed is {seed!r}; it must be a whole number.") from None


def _parse_packing(packing: Packing | None, shuffle: ShuffleMode) -> Packing | None:
    if packing not in (None, *PACKINGS):
        raise UsageError(f"packing is {packing!r}; it must be one of: {', '.join(PACKINGS)}.")
    if shuffle == "offsets" and packing not in (None, "concat"):
        raise UsageError(
            f'shuffle="offsets" starts rows anywhere, which packing="{packing}" cannot. '
            'Use packing="concat", or another shuffle.'
        )
    return packing
