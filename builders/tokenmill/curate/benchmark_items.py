"""Find the items among a benchmark's rows, and the texts in each, however they are nested."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

# Words that name the question of an item, the likeliest first.
QUESTION_NAMES = ("question", "stem", "query", "q", "problem", "prompt", "goal", "instruction")

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\da-zA-Z_]+")
_SCORED_CHOICES = frozenset({"target", "targets", "choices", "options", "answers"})
_SENTENCE = 20  # characters; a list of shorter strings is one of keywords, and not of items


class Value(NamedTuple):
    field: str  # the keys that lead to it, joined by dots
    text: str
    is_number: bool = False  # or a boolean, in the file
    is_inherited: bool = False  # it stands beside the item's list, as a passage does


Item = list[Value]


@functools.lru_cache(maxsize=1 << 12)
def name_words(name: str) -> tuple[str, ...]:
    """Split a field's name, such as `answerKey` or `sol_1`, into lower-case words."""
    return tuple(word.lower() for word in _NAME_WORD.findall(name))


def items_of(rows: list[Any]) -> list[Item]:
    """Return the items of a file. A row is one, unless it only groups others.

    A file that is one object, as BIG-bench's are, holds the items of all its lists. So does a row
    whose questions lie in a list, as SQuAD's do. What stands beside the lists joins the first item.
    """
    if len(rows) == 1 and isinstance(rows[0], list):
        rows = rows[0]
    return [item for row in rows for item in _items(row, len(rows) == 1)]


def _items(row: Any, is_whole_file: bool = False) -> list[Item]:
    if not isinstance(row, dict) or _asks(row):
        if is_whole_file and _is_keyed(row):
            return [item for inner in row.values() for item in _items(inner)]
        return [list(_values(row, ""))]
    items: list[Item] = []
    rest = _take_lists(row, is_whole_file, items)
    if not items:
        return [list(_values(row, ""))]
    items[0] += [value._replace(is_inherited=True) for value in _values(rest, "")]
    return items


def _take_lists(group: dict[str, Any], is_whole_file: bool, items: list[Item]) -> dict[str, Any]:
    """Add the items of a group's lists to `items`, and return the rest of the group."""
    rest = {}
    for key, value in group.items():
        if isinstance(value, dict):
            rest[key] = _take_lists(value, is_whole_file, items)
        elif isinstance(value, list) and any(
            _holds_question(inner) or (is_whole_file and _may_be_item(inner)) for inner in value
        ):
            items += [item for inner in value for item in _items(inner)]
        else:
            rest[key] = value
    return rest


def _may_be_item(value: Any) -> bool:
    return isinstance(value, dict | list) or (isinstance(value, str) and len(value) > _SENTENCE)


def _is_keyed(row: Any) -> bool:
    """Tell whether an object holds items under their ids."""
    values = list(row.values()) if isinstance(row, dict) else []
    return len(values) > 1 and all(isinstance(each, dict) and _asks(each) for each in values)


def _asks(row: dict[str, Any]) -> bool:
    """Tell whether a row has a field that is named as a question, outside its lists."""
    return any(
        _asks(value) if isinstance(value, dict) else isinstance(value, str) and _is_question(key)
        for key, value in row.items()
    )


def _is_question(key: Any) -> bool:
    return "".join(name_words(str(key))) in QUESTION_NAMES


def _holds_question(value: Any) -> bool:
    if isinstance(value, dict):
        return _asks(value) or any(map(_holds_question, value.values()))
    return isinstance(value, list) and any(map(_holds_question, value))


def _values(value: Any, name: str) -> Iterator[Value]:
    if isinstance(value, str):
        yield Value(name or "text", value)
    elif isinstance(value, bool):
        yield Value(name or "text", "yes" if value else "no", is_number=True)
    elif isinstance(value, int | float):
        yield Value(name or "text", str(value).removesuffix(".0"), is_number=True)
    elif isinstance(value, dict):
        are_scores = all(isinstance(inner, int | float) for inner in value.values())
        if are_scores and _SCORED_CHOICES.intersection(name_words(name)):
            yield from (Value(name, str(choice)) for choice in value)
            return
        for key, inner in value.items():
            yield from _values(inner, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _values(inner, name)
