"""Find the file that is missing from a run of numbered shards, from names alone.

The number of a shard is the last one in its name. Names that differ only in that number form a run.
A run counts shards if it states its total (`-00003-of-00020`), if its numbers are padded to three
digits or more, or if over half of the numbers in its range are there. Dates never count.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tokenmill.errors import DataError
from tokenmill.storage.locations import shown

_NUMBERED = re.compile(
    r"(?P<before>.*?)(?<![0-9])(?P<number>[0-9]{1,9})"
    r"(?P<after>(?:[-_]of[-_](?P<total>[0-9]{1,9}))?[^0-9/]*(?:\.bz2)?)"
)
_ENDS_IN_A_DATE = re.compile(r"(?<![0-9])(19|20)[0-9]{2}([-_./]?[0-9]{2}){0,2}$")
_HASH = re.compile(r"(?<=-of-[0-9]{5})-[0-9a-f]{16}")  # which `push_to_hub` used to append
_MOST_SOUGHT = 100_000  # missing numbers of one run, of which a glob may ask for none


def missing_names(names: Iterable[str]) -> Iterator[str]:
    """Yield the names that the numbering of `names` implies, and that are not among them."""
    runs = defaultdict(list)
    for name in names:
        if match := _NUMBERED.fullmatch(_HASH.sub("-*", name)):
            runs[match.group("before", "after", "total")].append(match["number"])
    for (before, after, total), digits in runs.items():
        numbers, width = set(map(int, digits)), min(map(len, digits))
        for number in _expected(before, digits, total)[: len(numbers) + _MOST_SOUGHT]:
            if number not in numbers:
                yield f"{before}{number:0{width}}{after}"


def _expected(before: str, digits: list[str], total: str | None) -> range:
    """Return the numbers that a run must have, which is none if they do not count shards."""
    numbers = set(map(int, digits))
    if total is not None:
        # Some tools count from 0 and some from 1. From 0, the total may be the last number too.
        starts_at_one = 0 not in numbers and int(total) in numbers
        return range(1, int(total) + 1) if starts_at_one else range(int(total))
    if all(_ENDS_IN_A_DATE.search(before + number) for number in digits):
        return range(0)
    between = range(min(numbers), max(numbers) + 1)
    is_padded = any(len(number) >= 3 and number.startswith("0") for number in digits)
    return between if is_padded or len(between) < 2 * len(numbers) else range(0)


def refuse_missing_numbers(
    locations: Iterable[str],
    way_out: str = "name them one by one",
    is_asked_for: Callable[[str], bool] = bool,
) -> None:
    """Raise a `DataError` if a file is missing from the numbered runs among `locations`.

    `way_out` says how to read the files that are there. A glob may leave numbers out on purpose,
    so `is_asked_for` tells whether it would have matched a missing location.
    """
    if missing := next(filter(is_asked_for, missing_names(locations)), None):
        raise DataError(
            f"{shown(missing)} is missing, though the numbers of the files beside it call for it. "
            f"Fetch it. To read only the files that are there, {way_out}."
        )
