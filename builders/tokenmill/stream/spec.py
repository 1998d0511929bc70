"""`StreamSpec`: a stream's options, checked once, where the user gives them."""

# ruff: noqa: RUF009  (`_option` returns a dataclass field, and no shared default)

import dataclasses
import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, Literal, TypeVar

from tokenmill import storage
from tokenmill.counts import Count, parse_context, parse_count, parse_passes
from tokenmill.errors import UsageError
from tokenmill.formats.options import parse_cache, parse_dtype, parse_id
from tokenmill.order.weights import exact_weights
from tokenmill.splits import TRAIN
from tokenmill.stream.batches import IGNORE, parse_ignore_index
from tokenmill.stream.packing.conversations import Overlong, parse_overlong
from tokenmill.stream.packing.packers import Packing, parse_packing
from tokenmill.stream.restrict import parse_restrict
from tokenmill.stream.schedule import Schedule, parse_schedule

T = TypeVar("T")

Counts = Count | Mapping[int, Count]  # one for all steps, or {first step: count}
ShuffleMode = bool | Literal["blocks", "offsets"]

MAX_BATCH_SIZE = 1 << 22


class _Default(int):
    """A default that can be told from the same number given by hand."""


DEFAULT_BATCH_SIZE: int = _Default(512)


def _option(parse: Callable[[Any], T], default: object = None) -> T:
    """Declare a field of `StreamSpec`, with the function that checks what the user gave for it."""
    field: T = dataclasses.field(metadata={"parse": parse, "default": default})
    return field


def _optional(parse: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else parse(value)


def _scheduled(name: str, parse: Callable[[Any, str], T]) -> Callable[[Any], Schedule[T]]:
    """Make the parser of an option that is one value, or a dict of them by step."""
    return lambda given: parse_schedule(given, name, lambda value: parse(value, name))


def _by_source(parse: Callable[[Any], T]) -> Callable[[Any], T | dict[str, T]]:
    """Make the parser of an option that is one value, or a dict of them by source."""
    return lambda given: (
        {name: parse(value) for name, value in given.items()}
        if isinstance(given, Mapping)
        else parse(given)
    )


def parse_batch_size(value: Count, name: str = "batch_size") -> int:
    if (size := parse_count(value, name)) > MAX_BATCH_SIZE:
        raise UsageError(
            f"{name} is {size:,}; the most is {MAX_BATCH_SIZE:,}. It counts rows, not tokens."
        )
    return size


def _parse_weights(weights: Any) -> Schedule[dict[str, Fraction] | None]:
    scheduled = isinstance(weights, Mapping) and any(
        isinstance(value, Mapping) or (value is None and key in (0, "0"))
        for key, value in weights.items()
    )
    changes = weights if scheduled else {0: weights}
    return parse_schedule(changes, "weights", _optional(exact_weights))


def _parse_seed(seed: int) -> int:
    try:
        return operator.index(seed)
    except TypeError:
        raise UsageError(f"seed is {seed!r}; it must be a whole number.") from None


def _parse_shuffle(shuffle: ShuffleMode) -> ShuffleMode:
    if not isinstance(shuffle, bool) and shuffle not in ("blocks", "offsets"):
        raise UsageError(f'shuffle is {shuffle!r}; it must be True, False, "blocks" or "offsets".')
    return shuffle


def _parse_spread(spread: bool | None) -> Schedule[bool | None]:
    return Schedule.of({0: None if spread is None else bool(spread)})


def _parse_dtype(dtype: Any) -> str | None:
    width = parse_dtype(dtype)
    return None if width is None else width.name


def _as_given(value: Any) -> Any:
    return value


_parse_tokens = partial(parse_context, most=2**62)
_parse_cap = partial(parse_passes, name="max_passes")


@dataclass(frozen=True)
class StreamSpec:
    """The arguments of `TokenStream`, but for the data and the rank. `parse` makes one."""

    context_size: Schedule[int] = _option(_scheduled("context_size", parse_context), 1024)
    max_context: int | None = _option(_optional(partial(parse_context, name="max_context")))
    # As it was given, or what `batch_tokens` comes to.
    batch_size: Schedule[int] = _option(
        _scheduled("batch_size", parse_batch_size), DEFAULT_BATCH_SIZE
    )
    batch_tokens: Schedule[int] | None = _option(
        _optional(_scheduled("batch_tokens", _parse_tokens))
    )
    # By name, as they were given. None is the default mix.
    weights: Schedule[dict[str, Fraction] | None] = _option(_parse_weights)
    seed: int = _option(_parse_seed, 0)
    shuffle: ShuffleMode = _option(_parse_shuffle, True)
    epochs: Fraction | None = _option(partial(parse_passes, name="epochs"))
    max_passes: Fraction | dict[str, Fraction | None] | None = _option(_by_source(_parse_cap))
    packing: Packing | dict[str, Packing | None] | None = _option(_by_source(parse_packing))
    overlong: Overlong | dict[str, Overlong | None] | None = _option(_by_source(parse_overlong))
    restrict: dict[int, list[Any]] = _option(parse_restrict)  # views, by their first step
    # None leaves it to the data, or to a saved state. The spec of a `StreamState` has a bool.
    boundaries: bool | None = _option(_optional(bool))
    ignore_index: int = _option(parse_ignore_index, IGNORE)
    # None spreads wherever sources are mixed. It is a schedule because a resume may change it.
    spread_sources: Schedule[bool | None] = _option(_parse_spread)

    # None is the validation split, or the one file that was named.
    split: str | None = _option(_as_given, TRAIN)
    source: str | None = _option(_as_given)
    dtype: str | None = _option(_parse_dtype)
    eos_id: int | None = _option(partial(parse_id, name="eos_id"))
    cache_dir: str | os.PathLike[str] | None = _option(_as_given)
    cache_limit: Count | None = _option(_as_given)
    train_on_all: bool = _option(bool, False)
    check: bool = _option(bool, True)
    partial: bool = _option(bool, False)

    @property
    def longest_context(self) -> int:
        return self.max_context or max(self.context_size.values)

    @property
    def cache(self) -> storage.Cache:
        return parse_cache(self.cache_dir, self.cache_limit, self.check)

    @staticmethod
    def parse(**given: Any) -> "StreamSpec":
        """Check the options that are given by name, alone and together, and fill in the rest."""
        values = {
            field.name: field.metadata["parse"](given.get(field.name, field.metadata["default"]))
            for field in dataclasses.fields(StreamSpec)
        }
        spec = StreamSpec(**given | values)
        _check_contexts(spec.context_size.values, spec.max_context)
        _check_offsets(spec)
        if spec.batch_tokens is None:
            return spec
        if not isinstance(given.get("batch_size", DEFAULT_BATCH_SIZE), _Default):
            raise UsageError("Pass either batch_size (rows a step) or batch_tokens, but not both.")
        rows = spec.batch_tokens.combine(spec.context_size, _rows_of)
        return dataclasses.replace(spec, batch_size=rows)


def options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the options of a `StreamSpec` out of a function's arguments, as `locals()` has them."""
    names = {field.name for field in dataclasses.fields(StreamSpec)}
    return {name: value for name, value in arguments.items() if name in names}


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


def _check_offsets(spec: StreamSpec) -> None:
    packings = spec.packing.values() if isinstance(spec.packing, dict) else [spec.packing]
    for packing in packings:
        if spec.shuffle == "offsets" and packing not in (None, "concat"):
            raise UsageError(
                f'shuffle="offsets" starts rows anywhere, which packing="{packing}" cannot. '
                'Use packing="concat", or another shuffle.'
            )
