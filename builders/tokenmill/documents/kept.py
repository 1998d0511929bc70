"""`--keep`: which fields become columns of the documents, and under what names."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tokenmill.errors import UsageError

# Every dataset that keeps a field also says where each document was read.
INPUT_FILE, INPUT_ROW = "input_file", "input_row"
PLACES = {INPUT_FILE: ".file", INPUT_ROW: ".row"}  # as a reader names them, apart from any field
_RESERVED = ("source", "document", "tokens", INPUT_FILE, INPUT_ROW)

Keep = tuple[tuple[str, str], ...]  # the name of each column, and the field that fills it


def parse_keep(given: Any, what: str = "--keep") -> Keep:
    """From `FIELD` or `NAME=FIELD`, a list of those, or a dict of fields by name."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        words = given if isinstance(given, list | tuple) else [given]
        pairs = [
            (word.partition("=")[::2] if isinstance(word, str) and "=" in word else (word, word))
            for word in words
        ]
    seen: dict[str, tuple[str, str]] = {}
    for name, field in pairs:
        if not (isinstance(name, str) and isinstance(field, str) and field and name.strip()):
            raise UsageError(f"{what} is {given!r:.100}. Write FIELD or NAME=FIELD.")
        # SQL tells no upper case from lower, and a leading dot marks a column of our own.
        folded = name.casefold()
        if folded in _RESERVED or name.startswith(".") or not name.isprintable():
            raise UsageError(
                f"{what} cannot make a column called {name!r}: {', '.join(_RESERVED)} and names "
                f"that begin with a dot are taken. Rename it, as in my_{name.strip('.')}={field}."
            )
        if seen.setdefault(folded, (name, field)) != (name, field):
            raise UsageError(f"{what} makes two columns called {name!r}. Rename one: NAME=FIELD.")
    return tuple(seen.values())


def wide_type(*kinds: pa.DataType) -> pa.DataType:
    """The type for a column that begins with these, with room for what later rows may hold."""
    if all(pa.types.is_integer(kind) for kind in kinds):
        return pa.uint64() if pa.uint64() in kinds else pa.int64()
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        return pa.float64()
    return kinds[0]
