"""Counts and sizes as people type and read them."""

import math
import operator
import re
from decimal import Decimal
from fractions import Fraction
from typing import SupportsIndex

from tokenmill.errors import UsageError

Count = int | float | str
Passes = float | Fraction

# The context sizes that every loader has a config for.
CONTEXTS = {"512": 512} | {f"{k}k": k * 1024 for k in (1, 2, 4, 8, 16, 32, 64, 128)}
MAX_CONTEXT_SIZE = 1 << 28

_CONTEXT_IN_K = re.compile(r"(\d{1,18})[kK]", re.ASCII)
_COUNT = re.compile(r"(\d+\.?\d*(?:e\+?\d{1,2})?) ?(k|m|b|g|t|[kmgt]i?b)?", re.ASCII)
_POWERS = {"k": 1, "m": 2, "b": 3, "g": 3, "t": 4}


def parse_count(value: Count, name: str, minimum: int = 1) -> int:
    """Read `100M`, `1.5B`, `1e9`, `1_000`, `2GB` or `2GiB`. `name` is the option, for errors."""
    if isinstance(value, SupportsIndex) and not isinstance(value, bool):
        count = Decimal(operator.index(value))
    elif match := _COUNT.fullmatch(str(value).strip().lower().replace("_", "")):
        count = Decimal(match[1])
        if suffix := match[2]:
            count *= (1024 if "i" in suffix else 1000) ** _POWERS[suffix[0]]
    else:
        raise UsageError(f"{name} is {value!r}, not a count. Write it as 5000, 100M, 1.5B or 1e9.")
    if count != count.to_integral_value() or not minimum <= count < 2**63:
        raise UsageError(f"{name} is {value!r}; it must be a whole number of at least {minimum}.")
    return int(count)


def parse_context(value: Count, name: str = "context_size", most: int = MAX_CONTEXT_SIZE) -> int:
    """Read a length in tokens. As in the names of configs, and unlike in counts, "2k" is 2,048."""
    if isinstance(value, str) and (match := _CONTEXT_IN_K.fullmatch(value.strip())):
        value = int(match[1]) * 1024
    if (size := parse_count(value, name)) > most:
        raise UsageError(f"{name} is {size:,}; the most is {most:,}.")
    return size


def parse_passes(passes: Passes | None, name: str) -> Fraction | None:
    """Read a number of passes exactly: 0.1 is a tenth, not the nearest float. None is no limit."""
    if passes is None:
        return None
    try:
        if not isinstance(passes, bool) and 0 < float(passes) < math.inf:
            return Fraction(str(passes))
    except (TypeError, ValueError, OverflowError):
        pass
    raise UsageError(f"{name} is {passes!r}; it must be above 0, or None to run for ever.")


def parse_part(part: str | tuple[int, int]) -> tuple[int, int]:
    text = "/".join(map(str, part)) if isinstance(part, tuple | list) else str(part)
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"--part is {part!r}. Write I/N, with I from 0 to N - 1, such as 0/8.")
    return int(match[1]), int(match[2])


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.0f} {unit}" if unit == "B" or size >= 99.95 else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def cores() -> int:
    """Count the cores that this process may use, by its affinity and its container's CPU quota."""
    import loky

    return int(loky.cpu_count())
