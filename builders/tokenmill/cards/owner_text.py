"""Put a generated card into an existing one, keeping all that its owner wrote.

In the text, only the part between the markers is ours. In the metadata, a value is ours only while
it still equals the one that was generated last time. Values that do not change stay as they were
typed, since loading and dumping YAML drops comments and turns the language `no` into `false`.
"""

import contextlib
import io
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import yaml

from tokenmill.cards.render import END, dump_yaml
from tokenmill.errors import DataError

Metadata = dict[str, Any]

_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_MARKER = re.compile(rf"^(?:(<!-- tokenmill:begin\b)|{END})", re.MULTILINE)


class Writing(NamedTuple):
    """The owner's part of a card."""

    metadata: Metadata
    before: str = ""
    after: str = ""
    typed: Mapping[Any, str] = MappingProxyType({})  # the YAML of each key, with its comments
    default: str | None = None  # the generated config that is marked as the default

    def over(self, other: "Writing") -> "Writing":
        """Lay this writing over `other`, which supplies the keys and the text that this lacks."""
        text = self if (self.before + self.after).strip() else other
        return self._replace(
            metadata=other.metadata | self.metadata,
            before=text.before,
            after=text.after,
            typed={**other.typed, **self.typed},
        )


def split_card(card: str, name: str = "The card") -> tuple[Metadata, str]:
    match = _FRONT.match(card)
    if not match:
        return {}, card
    try:
        metadata = yaml.safe_load(match[1]) or {}
    except (yaml.YAMLError, AttributeError, LookupError, RecursionError, ValueError) as error:
        raise DataError(f"{name} has metadata that is not valid YAML. Mend it.\n{error}") from None
    if not isinstance(metadata, dict):
        raise DataError(f"{name} has metadata that is not a YAML mapping. Mend it.")
    return metadata, card[match.end() :]


def owners_part(data: bytes, generated: Metadata, name: str) -> Writing:
    """Extract what the owner wrote in a card. `generated` is the metadata last generated for it."""
    try:
        card = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise DataError(
            f"{name} is not UTF-8 (at byte {error.start:,}). Save it as UTF-8."
        ) from None
    metadata, text = split_card(card, name)
    typed = _by_key(front[1]) if (front := _FRONT.match(card)) else {}
    own = {key: value for key, value in metadata.items() if value != generated.get(key, ...)}
    if "tags" in own:
        own["tags"] = [tag for tag in _listed(own["tags"]) if tag not in generated.get("tags", ())]
    default = None
    if "configs" in own:
        files = [entry.get("data_files") for entry in generated.get("configs", ())]
        entries, own["configs"] = _listed(own["configs"]), []
        for entry in entries:
            if not isinstance(entry, dict):
                raise DataError(f"{name} has an entry of `configs` that is not a mapping. Mend it.")
            if entry.get("data_files") not in files:
                own["configs"].append(entry)
            elif entry.get("default"):
                default = entry.get("config_name")

    # If the end marker was deleted, what follows the begin marker may be the owner's: keep it.
    begin = None
    for marker in _MARKER.finditer(text):
        if marker[1]:
            begin = marker.start()
        elif begin is not None:
            return Writing(own, text[:begin], text[marker.end() :], typed, default)
    return Writing(own, text.rstrip("\n") + "\n\n" if text.strip() else "", "", typed, default)


def merge_card(generated: str, owner: Writing, name: str) -> str:
    fresh, block = split_card(generated)
    metadata = fresh | owner.metadata
    tags = [tag for tag in owner.metadata.get("tags", ()) if tag not in fresh["tags"]]
    metadata["tags"] = fresh["tags"] + tags
    theirs = owner.metadata.get("configs", [])
    if theirs and "viewer" not in owner.metadata:
        metadata.pop("viewer", None)
    metadata["configs"] = _configs(fresh.get("configs", []), theirs, owner.default, name)
    if not metadata["configs"]:
        del metadata["configs"]
    text = (owner.before or "\n") + block.strip() + (owner.after or "\n")
    keys = dict.fromkeys([*(key for key in owner.typed if key in metadata), *metadata])
    front = "".join(_entry(key, metadata[key], owner.typed.get(key, "")) for key in keys)
    if not _means(front, metadata):  # YAML anchors can make one key's text depend on another's
        front = dump_yaml(metadata)
    return f"---\n{front}---\n{text}"


def _by_key(front: str) -> dict[Any, str]:
    """Cut valid YAML before each top-level key, and before the comments above that key."""
    root = yaml.compose(front, yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode) or root.flow_style:
        return {}
    lines = front.splitlines(keepends=True)
    starts = [0]
    for key, _ in root.value[1:]:
        starts.append(key.start_mark.line)
        while lines[starts[-1] - 1].startswith("#"):
            starts[-1] -= 1
    spans = zip(root.value, starts, [*starts[1:], None], strict=True)
    return {str(key.value): "".join(lines[start:stop]) for (key, _), start, stop in spans}


def _means(text: str, metadata: Metadata) -> bool:
    with contextlib.suppress(DataError, RecursionError):
        return split_card(f"---\n{text}---\n")[0] == metadata
    return False


def _entry(key: Any, value: Any, typed: str) -> str:
    if _means(typed, {key: value}):
        return typed
    return "".join(re.findall("^#.*\n", typed, re.MULTILINE)) + dump_yaml({key: value})


def _configs(
    ours: list[Metadata], theirs: list[Metadata], default: str | None, name: str
) -> list[Metadata]:
    names = [entry["config_name"] for entry in ours]
    for entry in theirs:
        if entry.get("config_name") in names:
            raise DataError(
                f"{name} has a config {entry['config_name']!r} that is not as tokenmill wrote it. "
                "Rename or remove it, or publish somewhere else."
            )
    if theirs or default in names:  # the owner's choice of a default config stands
        for entry in ours:
            entry.pop("default", None)
            if entry["config_name"] == default:
                entry["default"] = True
    return theirs + ours


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
