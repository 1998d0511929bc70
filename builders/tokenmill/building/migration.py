"""Read the plans that release 0.1.0 saved, which named each setting as its messages did.

Its work records bear a hash of those names and values. The new plan takes that hash as its key,
so no record is rewritten, and a kill during the upgrade loses nothing.
"""

import json
import re
from typing import Any

from tokenmill.storage.checksums import digest

_FIELDS = {"settings", "files", "lanes", "tokens", "skip_errors", "revisions"}
_NAMES = {
    "the tokenizer's content hash": "tokenizer",
    "the EOS id": "eos_id",
    "the BOS id": "bos_id",
    "the row length": "row_length",
    "the version": "revision",
}
_OF_AN_INPUT = re.compile(r"(--.+?|the version) of (.*)", re.DOTALL)
_FEED = re.compile(r"(.*) \((.*)\)", re.DOTALL)


def upgrade_plan(old: dict[str, Any]) -> dict[str, Any] | None:
    if old.keys() != _FIELDS:
        return None
    hashed = {name: value for name, value in old["settings"].items() if name != "the BOS id"}
    feeds = old["settings"].pop("the list of sources")
    settings = {"feeds": [list(_FEED.findall(feed)[0]) for feed in feeds]}
    inputs: dict[str, dict[str, Any]] = {}
    for name, value in old["settings"].items():
        if match := _OF_AN_INPUT.fullmatch(name):
            inputs.setdefault(match[2], {})[_field(match[1], settings["feeds"])] = value
        else:
            settings[_field(name, [])] = value
    return {
        "settings": settings,
        "inputs": inputs,
        "key": digest(json.dumps(hashed, sort_keys=True).encode()),
        "files": [old["files"][feed] for feed in feeds],
        "destinations": old["lanes"],
        "tokens": old["tokens"],
        "on_error": "skip" if old["skip_errors"] else "fail",
        "revisions": old["revisions"],
        "version": 2,
    }


def _field(name: str, feeds: list[list[str]]) -> str:
    """A dataset's count of rows is named for its split, which may have a hyphen of its own."""
    row_counts = {f"--{split.replace('_', '-')} rows": f"{split} rows" for _, split in feeds}
    return _NAMES.get(name) or row_counts.get(name) or name.removeprefix("--").replace("-", "_")
