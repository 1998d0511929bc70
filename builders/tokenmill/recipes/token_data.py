"""Tell token data from text, by names and first bytes."""

import os
from collections.abc import Sequence

from tokenmill import catalogue, storage
from tokenmill.documents import kinds
from tokenmill.formats.manifest import is_shard_file
from tokenmill.formats.zarr import METADATA_FILES
from tokenmill.storage import File, signatures
from tokenmill.tokens import names
from tokenmill.tokens.files import last_name

_MOST_BESIDE = 3  # files; more are a corpus or a project in their own right
_SMALLER_BY = 100


def named_as_tokens(path: str) -> bool:
    """Tell by its name whether a path holds tokens. Text or Parquet called `.bin` does not."""
    name = last_name(path)
    if catalogue.is_token_corpus(path) or name.endswith(".zarr") or names.described_by(name):
        return True
    if not names.holds_tokens(name):
        return False
    if (file := storage.stat(storage.pin(path))) is None or not file.size:
        return storage.is_glob(path)
    head = storage.read_bytes(file.url, 0, min(file.size, 1024))
    if found := signatures.recognise(name, head):
        return found.role not in ("documents", "compressed")
    return not signatures.is_plain_text(head)


def listed_as_tokens(data: Sequence[File], others: Sequence[File]) -> bool:
    """Tell whether all that a listing takes for `data` is token files, or describes them."""
    listed = [file.name for file in (*data, *others)]
    parts = [name.rpartition("/") for name in listed]
    arrays = tuple(folder + slash for folder, slash, last in parts if last in METADATA_FILES)
    stems = {name.rpartition(".")[0] for name in listed if names.holds_tokens(name)}

    def is_token_data(file: File) -> bool:
        if names.holds_tokens(file.name) or is_shard_file(file.name):
            return True
        if file.name.rpartition(".")[0] in stems and _lies_in_a_dataset(file):
            return True  # the kept columns of a shard, listed from below the dataset's folder
        if names.is_sidecar(file.name):  # web.ds.index and web.csv.gz describe web.*
            return file.name.rsplit(".", 2)[0] in stems
        is_index = bool(stems) and file.name.rpartition("/")[2] == "index.json"
        return is_index or file.name.startswith(arrays)

    first = next((file for file in data if names.holds_tokens(file.name)), None)
    return all(map(is_token_data, data)) and (first is None or named_as_tokens(first.url))


def _lies_in_a_dataset(file: File) -> bool:
    return is_shard_file("/".join(file.url.replace(os.sep, "/").split("/")[-4:]))


def only_beside_tokens(data: Sequence[File], others: Sequence[File]) -> bool:
    """Tell whether `data` is just a script or a note beside token files, as `prepare.py` is."""
    tokens = [file for file in others if names.holds_tokens(file.name)]
    if not tokens or len(data) > _MOST_BESIDE or any(kinds.holds_records(f.name) for f in data):
        return False
    is_tiny = _SMALLER_BY * sum(file.size for file in data) < sum(file.size for file in tokens)
    return is_tiny or kinds.is_code_tree(data)
