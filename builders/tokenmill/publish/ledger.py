"""The record, kept beside the data, of which files and which card metadata tokenmill wrote."""

import json
from typing import Any, NamedTuple

from tokenmill.errors import DataError
from tokenmill.formats.manifest import MANIFEST, TOKENIZER_FILES, is_shard_file
from tokenmill.publish.parquet import is_parquet_file

LEDGER = ".tokenmill-push.json"

_VERSION = 1


class Ledger(NamedTuple):
    files: frozenset[str]
    metadata: dict[str, Any]

    def to_bytes(self) -> bytes:
        values = {"version": _VERSION, "metadata": self.metadata, "files": sorted(self.files)}
        return (json.dumps(values, indent=0) + "\n").encode()


def _could_be_ours(name: str) -> bool:
    return name in (MANIFEST, *TOKENIZER_FILES) or is_shard_file(name) or is_parquet_file(name)


def parse_ledger(data: bytes, location: str) -> Ledger:
    """Whatever the record says, a file with a name that we never write is not ours to remove."""
    try:
        values = json.loads(data)
        files, metadata = values["files"], values["metadata"]
        tags, configs = metadata.get("tags", []), metadata.get("configs", [])
        lists = type(files) is type(tags) is type(configs) is list
        if values["version"] == _VERSION and lists and all(type(c) is dict for c in configs):
            return Ledger(frozenset(filter(_could_be_ours, files)), metadata)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        pass
    raise DataError(
        f"{location}, the record of the last push, is damaged or from a newer tokenmill. "
        "Restore it from the repository's history, or upgrade."
    )
