"""Flags of the form NAME=VALUE, which may be repeated."""

import json
from collections.abc import Sequence
from typing import Any

from tokenmill.errors import UsageError


def grouped(flag: str, words: Sequence[str]) -> dict[str, list[str]]:
    """Read NAME=VALUE words into a list of values for each name."""
    found: dict[str, list[str]] = {}
    for word in words:
        name, _, value = word.partition("=")
        if not (name and value):
            raise UsageError(f"{flag} is {word!r}; write it as NAME=VALUE.")
        found.setdefault(name, []).append(value)
    return found


def pairs(flag: str, words: Sequence[str]) -> dict[str, str]:
    """Read NAME=VALUE words into a dict, and refuse a name that comes twice."""
    found = grouped(flag, words)
    for name, values in found.items():
        if len(values) > 1:
            raise UsageError(f"{flag} is given twice for {name!r}.")
    return {name: value for name, (value,) in found.items()}


def typed_pairs(flag: str, words: Sequence[str]) -> dict[str, Any]:
    """Read NAME=VALUE words whose values may be JSON, so that `3` is a number."""
    return {name: _typed(value) for name, value in pairs(flag, words).items()}


def _typed(value: str) -> Any:
    try:
        return json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return value
