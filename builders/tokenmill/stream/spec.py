"""`StreamSpec`: a stream's options, checked once, where the user gives them."""

import math
import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count, parse_context, parse_count
from tokenmill.errors import UsageError
from tokenmill.formats.layout import parse_cache, parse_dtype, parse_id
from tokenmill.order.weights import Weights, exact_weights
from tokenmill.stream.packing import PACKINGS, Packing
from tokenmill.stream.schedule import Schedule, parse_schedule

ShuffleMode = bool | Literal["blocks", "offsets"]

MAX_BATCH_SIZE = 1 << 22


class _Default(int):
    """A default that can be told from the same number given by hand."""


DEFAULT_BATCH_SIZE: int = _Default(512)


@dataclass(frozen=True)
class StreamSpec:
    """The arguments of `TokenStream`, but for the data and the rank. `parse` makes one."""

    context_size: int
    batch_size: Schedule[int]
    weights: Schedule[dict[str, Fraction] | None]  # by name, as asked for. None: the default mix.
    seed: int
    shuffle: ShuffleMode
    epochs: Fraction | None
    packing: Packing | None
    boundaries: bool

    split: str | None  # None: the validation split, or the one file that was named
    source: str | None
    dtype: str | None
    eos_id: int | None
    partial: bool
    cache: storage.Cache

    @staticmethod
    def parse(
        *,
        context_size: Count = 1024,
        batch_size: Count | Mapping[int, Count] = DEFAULT_BATCH_SIZE,
        weights: Weights | Mapping[int, Weights | None] | None = None,
        seed: int = 0,
        shuffle: ShuffleMode = True,
        epochs: float | Fraction | None = None,
        packing: Packing | None = None,
        boundaries: bool = False,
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
        return StreamSpec(
            context_size=parse_context(context_size),
            batch_size=parse_schedule(batch_size, "batch_size", parse_batch_size),
            weights=_parse_weights(weights),
            seed=_parse_seed(seed),
            shuffle=shuffle,
            epochs=_parse_passes(epochs, "epochs"),
            packing=_parse_packing(packing, shuffle),
            boundaries=bool(boundaries),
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


def _parse_passes(passes: float | Fraction | None, name: str) -> Fraction | None:
    if passes is None:
        return None
    try:
        if not isinstance(passes, bool) and 0 < float(passes) < math.inf:
            return Fraction(str(passes))
    except (TypeError, ValueError, OverflowError):
        pass
    raise UsageError(f"{name} is {passes!r}; it must be above 0, or None to run for ever.")


def _parse_packing(packing: Packing | None, shuffle: ShuffleMode) -> Packing | None:
    if packing not in (None, *PACKINGS):
        raise UsageError(f"packing is {packing!r}; it must be one of: {', '.join(PACKINGS)}.")
    if shuffle == "offsets" and packing not in (None, "concat"):
        raise UsageError(
            f'shuffle="offsets" starts rows anywhere, which packing="{packing}" cannot. '
            'Use packing="concat", or another shuffle.'
        )
    return packing
