"""The record, kept beside the data, of which files and which card metadata tokenmill wrote."""

import json
from typing import Any, NamedTuple

from tokenmill.errors import DataError
from tokenmill.formats.manifest import (
    MANIFEST,
    TOKENIZER_FILES,
    Manifest,
    is_shard_file,
    manifest_of,
)
from tokenmill.publish.parquet import is_parquet_file

LEDGER = ".tokenmill-push.json"

_VERSION = 1


class Ledger(NamedTuple):
    files: frozenset[str]
    metadata: dict[str, Any]
    # While a push is unfinished there is no manifest, so this describes the splits that stay.
    untouched: Manifest | None = None

    def to_bytes(self) -> bytes:
        values = {"version": _VERSION, "metadata": self.metadata, "files": sorted(self.files)}
        if self.untouched:
            values["untouched"] = json.loads(self.untouched.to_bytes())
        return (json.dumps(values, indent=0) + "\n").encode()


def _could_be_ours(name: str) -> bool:
    return name in (MANIFEST, *TOKENIZER_FILES) or is_shard_file(name) or is_parquet_file(name)


def _is_config(entry: Any) -> bool:
    names = [entry["config_name"], *(file["path"] for file in entry["data_files"])]
    return all(isinstance(name, str) for name in names)


def parse_ledger(data: bytes, location: str) -> Ledger:
    """Read a ledger. A name that tokenmill never writes is left out, so it is never removed."""
    try:
        values = json.loads(data)
        files, metadata = values["files"], values["metadata"]
        tags, configs = metadata.get("tags", []), metadata.get("configs", [])
        lists = type(files) is type(tags) is type(configs) is list
        if values["version"] == _VERSION and lists and all(map(_is_config, configs)):
            untouched = None
            if stated := values.get("untouched"):
                del stated["checksum"]
                untouched = manifest_of(stated, location)
            return Ledger(frozenset(filter(_could_be_ours, files)), metadata, untouched)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        pass
    raise DataError(
        f"{location}, the record of the last push, is damaged or from a newer tokenmill. "
        "Restore it from the repository's history, or upgrade."
    )
