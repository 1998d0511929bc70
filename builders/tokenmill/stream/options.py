"""A stream's options, checked once."""

import math
import operator
import os
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count, parse_count
from tokenmill.counts import parse_context as parse_context
from tokenmill.errors import UsageError
from tokenmill.formats.layout import parse_cache, parse_dtype, parse_id

ShuffleMode = bool | Literal["blocks", "offsets"]
Packing = Literal["concat", "windows", "documents", "best-fit"]

PACKINGS = ("concat", "windows", "documents", "best-fit")
MAX_BATCH_SIZE = 1 << 22


@dataclass(frozen=True)
class Reading:
    """Which tokens to open, and how."""

    split: str | None  # None: the validation split, or the one file that was named
    source: str | None = None
    dtype: str | None = None
    eos_id: int | None = None
    partial: bool = False
    cache: storage.Cache = storage.Cache()  # noqa: RUF009


@dataclass(frozen=True)
class Options:
    """How tokens become a sequence of rows."""

    context_size: int
    seed: int = 0
    shuffle: ShuffleMode = True
    packing: Packing | None = None
    boundaries: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.shuffle, bool) and self.shuffle not in ("blocks", "offsets"):
            raise UsageError(
                f'shuffle is {self.shuffle!r}; it must be True, False, "blocks" or "offsets".'
            )
        if self.packing not in (None, *PACKINGS):
            raise UsageError(
                f"packing is {self.packing!r}; it must be one of: {', '.join(PACKINGS)}."
            )
        if self.shuffle == "offsets" and self.packing not in (None, "concat"):
            raise UsageError(
                f'shuffle="offsets" starts rows anywhere, which packing="{self.packing}" cannot. '
                'Use packing="concat", or another shuffle.'
            )


def parse_batch_size(value: Count) -> int:
    if (size := parse_count(value, "batch_size")) > MAX_BATCH_SIZE:
        raise UsageError(
            f"batch_size is {size:,}; the most is {MAX_BATCH_SIZE:,}. It counts rows, not tokens."
        )
    return size


def parse_seed(seed: int) -> int:
    try:
        return operator.index(seed)
    except TypeError:
        raise UsageError(f"seed is {seed!r}; it must be a whole number.") from None


def parse_epochs(epochs: float | Fraction | None) -> Fraction | None:
    if epochs is None:
        return None
    try:
        if not isinstance(epochs, bool) and 0 < float(epochs) < math.inf:
            return Fraction(str(epochs))
    except (TypeError, ValueError, OverflowError):
        pass
    raise UsageError(f"epochs is {epochs!r}; it must be above 0, or None to run for ever.")


def parse_reading(
    split: str | None,
    source: str | None,
    dtype: DTypeLike | None,
    eos_id: int | None,
    partial: bool,
    cache_dir: str | os.PathLike[str] | None,
    cache_limit: Count | None,
) -> Reading:
    width = parse_dtype(dtype)
    cache = parse_cache(cache_dir, cache_limit)
    name = None if width is None else width.name
    return Reading(split, source, name, parse_id(eos_id, "eos_id"), bool(partial), cache)
