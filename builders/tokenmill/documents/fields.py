"""Find the text, the list to explode and the filtered fields in a file's rows.

A row here is nested dicts and lists: a parsed JSON value, a CSV header, or the shape of an Arrow
schema. Names are resolved once for each file, to the keys as that file spells them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tokenmill.documents.reading import Damage, Reading

Path = tuple[str, ...]

ID_NAMES = ("tokens", "input_ids", "token_ids")
_LISTED_KEYS = 30


@dataclass(frozen=True)
class Layout:
    explode: Path | None
    text: Path  # within an element when exploding; empty if the elements are the text
    filters: Mapping[str, tuple[bool, Path]]  # whether it is within an element, and the path


def fold(key: str) -> str:
    return "".join(key.split()).casefold()


def find(name: str, row: Any) -> Path | None:
    """The keys that `name` means: itself, itself but for case and spaces, or a dotted path."""
    if not isinstance(row, dict):
        return None
    if name in row:
        return (name,)
    if len(alike := [key for key in row if fold(key) == fold(name)]) == 1:
        return (alike[0],)
    for dot in (index for index, character in enumerate(name) if character == "."):
        if (outer := find(name[:dot], row)) and len(outer) == 1:  # noqa: SIM102
            if inner := find(name[dot + 1 :], row[outer[0]]):
                return outer + inner
    return None


def follow(row: Any, path: Path) -> Any:
    for key in path:
        row = row.get(key) if isinstance(row, dict) else None
    return row


def text_name(reading: Reading) -> str:
    return reading.options.text_field or "text"


def find_layout(reading: Reading, rows: Iterable[Any]) -> Layout:
    """Look at rows until every name is found. With no rows at all, names stand as given."""
    name, listed = text_name(reading), reading.options.explode
    wanted = dict.fromkeys(test.field for test in reading.filters)
    explode: Path | None = None
    text: Path | None = None
    filters: dict[str, tuple[bool, Path]] = {}
    row_keys: dict[str, None] = {}
    element_keys: dict[str, None] = {}
    any_row = any_element = False
    for row in rows:
        any_row = True
        _collect(row, row_keys)
        elements = [row]
        if listed is not None:
            explode = explode or find(listed, row)
            value = follow(row, explode) if explode else None
            elements = value if isinstance(value, list) else [] if value is None else [value]
        for element in elements:
            any_element = True
            _collect(element, element_keys)
            if text is None:
                bare = listed is not None and not isinstance(element, dict | None)
                text = () if bare else find(name, element)
            for field in wanted.keys() - filters.keys():
                if path := find(field, element):
                    filters[field] = (True, path)
                elif path := find(field, row):
                    filters[field] = (False, path)
            if text is not None and len(filters) == len(wanted):
                return Layout(explode, text, filters)

    if any_row and listed is not None and explode is None:
        raise _absent(listed, row_keys, "Name the list in the recipe's `explode`.")
    if any_element and text is None:
        raise _absent(name, element_keys, "Name the one that holds the text with --text-field.")
    if any_element:
        missing = next(field for field in wanted if field not in filters)
        raise _absent(missing, element_keys | row_keys, "Correct the filter in the recipe.")
    explode = explode or (None if listed is None else (listed,))
    return Layout(explode, (name,), {field: (True, (field,)) for field in wanted})


def _collect(row: Any, keys: dict[str, None], prefix: str = "") -> None:
    for key, value in row.items() if isinstance(row, dict) else ():
        if len(keys) > _LISTED_KEYS:
            return
        if isinstance(value, dict) and value and prefix.count(".") < 2:
            _collect(value, keys, f"{prefix}{key}.")
        else:
            keys[f"{prefix}{key}"] = None


def _absent(name: str, keys: Iterable[str], way_out: str) -> Damage:
    names = [repr(key[:60]) for key in keys]
    listing = ", ".join(names[:_LISTED_KEYS]) + (" and more" if len(names) > _LISTED_KEYS else "")
    return Damage(f"it has no field {name!r}; its fields are {listing or 'none'}", way_out)
