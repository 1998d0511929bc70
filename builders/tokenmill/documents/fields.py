"""Find the text, the list to explode and the filtered and kept fields in a file's rows.

A row here is nested dicts and lists: a parsed JSON value, a CSV header, or the shape of an Arrow
schema. Names are resolved once for each file, to the keys as that file spells them.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tokenmill.chat_fields import ROW_FIELDS
from tokenmill.documents.reading import Damage, Reading, Refusal

KeyPath = tuple[str, ...]

ID_NAMES = ("tokens", "input_ids", "token_ids")
LABELS, PADDING_MASK = "labels", "attention_mask"
_LOSS_MASKS = (
    *("assistant_masks", "completion_mask", "loss_mask", "label_mask", "assistant_mask"),
    *("loss_masks", "labels_mask", "response_mask", "target_mask", "loss_weights"),
)
MASK_FIELDS = (LABELS, *_LOSS_MASKS, PADDING_MASK)
MESSAGES = ".messages"  # the name of a conversation's own field among its `Rows.extras`
# The usual names of a prompt's fields, each with its completion's.
_PROMPT_FORMS = (
    (("prompt",), "completion"),
    (("instruction", "input"), "output"),
    (("instruction", "context"), "response"),
    (("prompt",), "response"),
)
_LISTED_KEYS = 30


@dataclass(frozen=True)
class FieldPaths:
    """The keys that lead to each needed field in the rows of one file."""

    explode: KeyPath | None
    text: KeyPath  # within an element when exploding; empty if the elements are the text
    fields: Mapping[
        str, tuple[bool, KeyPath]
    ]  # filtered or kept: whether within an element, and where
    bare: bool = False  # no row is an object, so a row that is a string is the text


def fold(key: str) -> str:
    return "".join(key.split()).casefold()


def find(name: str, row: Any) -> KeyPath | None:
    """Find the keys that `name` means: itself, itself but for case and spaces, or a dotted path."""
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


def follow(row: Any, path: KeyPath) -> Any:
    """Give the value that `path` leads to in a row, or None."""
    for key in path:
        row = row.get(key) if isinstance(row, dict) else None
    return row


def text_name(reading: Reading) -> str:
    return reading.options.messages or reading.options.text_field or "text"


def extra_names(reading: Reading) -> list[str]:
    """List the fields that belong with the content, such as a prompt, tools or the masks of ids."""
    outer, dot, _ = (name := text_name(reading)).rpartition(".")
    if reading.options.messages:
        prompts = reading.options.prompt or ()
        named = [fold(field) for field in (*prompts, name)]
        # Nested messages, such as `body.messages`, may have their fields beside them or at the top.
        levels = dict.fromkeys(("", outer + dot))
        fields = (level + field for level in levels for field in ROW_FIELDS)
        return [*prompts, *(field for field in fields if fold(field) not in named)]
    if not reading.ids:
        return []
    return [field for mask in MASK_FIELDS if (field := outer + dot + mask) != name]


def find_paths(reading: Reading, rows: Iterable[Any]) -> FieldPaths:
    """Look at rows until every name is found. With no rows at all, names stand as given.

    So does that of a kept or extra field which no row has, since it is then null.
    """
    name, listed = text_name(reading), reading.options.explode
    filtered = dict.fromkeys(test.field for test in reading.filters)
    prompts = dict.fromkeys(reading.options.prompt or ())
    wanted = filtered | prompts | dict.fromkeys(reading.keep)
    explode: KeyPath | None = None
    text: KeyPath | None = None
    fields: dict[str, tuple[bool, KeyPath]] = {}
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
            for field in wanted.keys() - fields.keys():
                if path := find(field, element):
                    fields[field] = (True, path)
                elif path := find(field, row):
                    fields[field] = (False, path)
            if text is not None and len(fields) == len(wanted):
                return FieldPaths(explode, text, _extras(reading, element) | fields)

    if any_row and listed is not None and explode is None:
        raise _absent(listed, row_keys, "Name the list in the recipe's `explode`")
    if any_element and text is None:
        raise _absent(name, element_keys, _naming_advice(reading, element_keys))
    if any_element and (missing := [field for field in filtered if field not in fields]):
        raise _absent(missing[0], element_keys | row_keys, "Correct the filter")
    if any_element and (missing := [field for field in prompts if field not in fields]):
        raise _absent(missing[0], element_keys | row_keys, "Correct --prompt")
    explode = explode or (None if listed is None else (listed,))
    fields = {field: (True, (field,)) for field in wanted} | _extras(reading, {}) | fields
    return FieldPaths(explode, (name,) if text is None else text, fields, bare=not any_row)


def _extras(reading: Reading, row: Any) -> dict[str, tuple[bool, KeyPath]]:
    """Find the fields that go with the content. One that `row` lacks may come in a later row.

    A field that is named as a mask but holds no list of numbers is something else, and left out.
    """
    paths = {name: find(name, row) or tuple(name.split(".")) for name in extra_names(reading)}
    return {
        name: (True, path)
        for name, path in paths.items()
        if not reading.ids or _may_be_mask(follow(row, path))
    }


def _may_be_mask(value: Any) -> bool:
    if not isinstance(value, list):
        return value is None
    return not any(isinstance(item, str | list | dict) for item in value[:1])


def _naming_advice(reading: Reading, keys: Collection[str]) -> str:
    if reading.options.prompt:
        return "Name the one that holds the answer with --completion"
    is_chat = any(key in keys for key in ("messages", "conversations", "conversation"))
    for prompt, completion in () if is_chat else _PROMPT_FORMS:
        if prompt[0] in keys and completion in keys:
            flags = " ".join(f"--prompt {name}" for name in prompt if name in keys)
            return f"To train on the answers, pass {flags} --completion {completion}" + (
                "" if reading.options.messages else ". Otherwise name the text with --text-field"
            )
    if reading.options.messages:
        return "Name the one that holds the conversation with --messages"
    for key in {"messages", "conversations", "conversation"}.intersection(keys):
        return f"For chat, pass --messages {key}. Otherwise name the text with --text-field"
    return "Name the one that holds the text with --text-field"


def not_text(name: str, kind: str, inner: str | None = None, place: str = "") -> Damage:
    """Make the error for a text field that holds a `kind` of value, or a list of `inner`."""
    way_out = "Name the field that holds the text with --text-field; `a.b` is a nested one"
    if inner == "ids":
        way_out = "Build text and token ids separately"
    elif inner:
        way_out = (
            f'To make each element a document, use a recipe with explode = "{name}". '
            "To make the list one document, join it first"
        )
        if inner != "strings":
            way_out += f". If it is a conversation, pass --messages {name}"
    return Refusal(
        f"{name!r} holds {kind}{f' of {inner}' if inner else ''}, not text", way_out, place
    )


def not_ids(cause: str, place: str) -> Damage:
    way_out = "Token ids are copied as they are, so remove or mend such rows first"
    return Damage(f"{cause}, where token ids should be", way_out, place)


def field_names(rows: Iterable[Any]) -> str:
    keys: dict[str, None] = {}
    for row in rows:
        _collect(row, keys)
    return _listed(keys)


def _collect(row: Any, keys: dict[str, None], prefix: str = "") -> None:
    for key, value in row.items() if isinstance(row, dict) else ():
        if len(keys) > _LISTED_KEYS:
            return
        if isinstance(value, dict) and value and prefix.count(".") < 2:
            _collect(value, keys, f"{prefix}{key}.")
        else:
            keys[f"{prefix}{key}"] = None


def _listed(keys: Iterable[str]) -> str:
    names = [repr(key[:60]) for key in keys] or ["none"]
    return ", ".join(names[:_LISTED_KEYS]) + (" and more" if len(names) > _LISTED_KEYS else "")


def _absent(name: str, keys: Iterable[str], way_out: str) -> Damage:
    return Refusal(f"it has no field {name!r}; its fields are {_listed(keys)}", way_out)
