"""What people see while a job runs: notes and progress on stderr, and data made safe to print."""

import contextlib
import json
import logging
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

log = logging.getLogger("tokenmill")

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECONDS_BETWEEN_LINES = 30


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey. Tabs and newlines stay."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shell_quoted(word: str) -> str:
    """Quote a word for a shell. One that holds `'`, as SQL does, gets double quotes if it can."""
    is_literal_in_double_quotes = not re.search(r'["$`\\!]', word)
    return f'"{word}"' if "'" in word and is_literal_in_double_quotes else shlex.quote(word)


@contextlib.contextmanager
def progress(label: str, total: int | None, unit: str = "tok") -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar on a terminal, or logs a line now and then."""
    if sys.stderr is not None and sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(desc=label, total=total, unit=unit, unit_scale=True, leave=False) as bar:
            yield bar.update
        return

    done, logged = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, logged
        done += amount
        if time.monotonic() - logged >= _SECONDS_BETWEEN_LINES:
            logged = time.monotonic()
            log.info("%s: %s%s %s", label, f"{done:,}", f" of {total:,}" if total else "", unit)

    yield advance


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Lay out an indented table, with the first `left` columns aligned left and the rest right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "".join(
            "  " + (cell.ljust(width) if number < left else cell.rjust(width))
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def plain(value: Any) -> Any:
    """Convert a value for JSON: an array or a tensor to a list, and a date or the like to text."""
    if isinstance(value := value.tolist() if hasattr(value, "tolist") else value, dict):
        return {str(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value if isinstance(value, str | int | float | None) else str(value)


def as_one_line(values: Any) -> str:
    return json.dumps(plain(values), ensure_ascii=False)


def columns_in_brief(columns: dict[str, Any]) -> str:
    """Write a document's columns on one line, leaving out the middle of a great many.

    The first ones say where it came from, and the last ones are the scores that were added to it.
    """
    items = list(columns.items())
    if len(items) <= 16:
        return as_one_line(columns)
    first, last = as_one_line(dict(items[:6])), as_one_line(dict(items[-4:]))
    return f"{first[:-1]}, ... {len(items) - 10} more in --json ..., {last[1:]}"


def flag(name: str) -> str:
    """Spell a keyword argument as its command-line flag."""
    return f"--{name.replace('_', '-')}"
