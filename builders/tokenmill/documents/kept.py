"""`--keep`: which fields become columns of the documents, and under what names."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from tokenmill.errors import DataError, UsageError

# Every dataset that keeps a field also says where each document was read.
INPUT_FILE, INPUT_ROW = "input_file", "input_row"
RESERVED = ("source", "document", "tokens", INPUT_FILE, INPUT_ROW)
EVERY_OTHER = "*"
_MOST_COLUMNS = 1000

Keep = tuple[tuple[str, str], ...]  # the name of each column, and the field that fills it


class ColumnsOutgrown(DataError):
    """A row has a value that its column's type cannot hold, or a field that `*` has not met."""

    cause = ""  # the message without its way out
    types: Mapping[str, pa.DataType] = {}  # by field: those that would hold the row
    input = ""  # in a build, the name of the input that has the row


@dataclass(frozen=True, eq=False)
class KeptFields(Mapping[str, pa.DataType]):
    """The fields that become columns. As a mapping, it gives each column's type by its name."""

    named: Keep = ()  # the columns that the user named
    rest: bool = False  # whether every other field becomes a column too
    reserved: Sequence[str] = RESERVED  # names that such a column may not take
    types: Mapping[str, pa.DataType] = dataclasses.field(default_factory=dict)  # by field

    @classmethod
    def untyped(cls, keep: Keep, reserved: Sequence[str] = RESERVED) -> "KeptFields":
        """Begin from what `parse_keep` gave. Every type is null until values have been seen."""
        named = tuple(pair for pair in keep if pair != (EVERY_OTHER, EVERY_OTHER))
        return cls(named, len(named) < len(keep), reserved, {f: pa.null() for _, f in named})

    @property
    def is_wanted(self) -> bool:
        return bool(self.named or self.rest)

    @cached_property
    def columns(self) -> dict[str, str]:
        """The field of each column. One that `*` adds gets `kept_` in front of a taken name."""
        columns = dict(self.named)
        taken = {name.casefold() for name in (*self.reserved, *columns)}
        for other in sorted(self.types.keys() - set(columns.values())):
            name = "".join(c if c.isprintable() and c != "=" else "_" for c in other)
            while name.casefold() in taken or name.startswith("."):
                name = f"kept_{name}"
            columns[name] = other
            taken.add(name.casefold())
        return columns

    def widened(self, types: Mapping[str, pa.DataType]) -> "KeptFields":
        """Give these fields these types."""
        wide = replace(self, types={**self.types, **types})
        if len(wide.types) > max(_MOST_COLUMNS, len(self.named)):
            raise UsageError(
                f"'*' would keep more than {_MOST_COLUMNS:,} fields. Name the ones to keep."
            )
        return wide

    def __getitem__(self, name: str) -> pa.DataType:
        return self.types[self.columns[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


def parse_keep(given: Any, what: str = "--keep", reserved: Sequence[str] = RESERVED) -> Keep:
    """Parse `FIELD`, `NAME=FIELD` or `*`, a list of those, or a dict of fields by name."""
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
        if folded in reserved or name.startswith(".") or not name.isprintable():
            taken = ", ".join([*reserved, "names that begin with a dot"])
            raise UsageError(
                f"{what} cannot make a column called {name!r}: {taken} are taken. "
                f"Rename it, as in my_{name.strip('.')}={field}."
            )
        if seen.setdefault(folded, (name, field)) != (name, field):
            raise UsageError(f"{what} makes two columns called {name!r}. Rename one: NAME=FIELD.")
    return tuple(seen.values())
