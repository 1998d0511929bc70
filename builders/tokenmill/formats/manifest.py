"""`manifest.json`: what a built dataset holds.

The file is JSON with one shard or input file a line. It ends with a hash of its own values (not of
its bytes, so line ends and indentation may change), which makes any other edit an error.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError
from tokenmill.storage.checksums import BLOCK, digest

VERSION = 3  # the one that is written. Versions 1 and 2 have fewer fields, and are read too.
MANIFEST = "manifest.json"
WORK = ".tokenmill"
VIEW = "view"  # the key under which the manifest of a view holds all that it says
CHAT_TEMPLATE = "chat_template.jinja"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", CHAT_TEMPLATE)
MAX_MANIFEST_BYTES = 1 << 30

TARGET = "target"  # the column that holds a sparse position's score
KEPT = ".parquet"  # the suffix of the file that holds all other columns
MASK = ".mask"  # the suffix of the file with a byte for each token: 1 if it is a target
COLUMN_FILES = {TARGET: (".tgt", np.dtype("<f4"))}  # the suffix and type that each is stored with

_DAMAGED = "Restore it, or run the command that made it again (a build with --overwrite)."

NAME = re.compile(r"\w[\w.+-]{0,99}")  # of a split or a source: safe as a folder everywhere
_SHARD = re.compile(rf"{NAME.pattern}/{NAME.pattern}/[0-9]{{4,}}/[0-9]{{7,}}-[0-9]{{5}}")
_SHARD_FILE = re.compile(rf"{_SHARD.pattern}\.(bin|idx|sum|tgt|mask|parquet)")


def shard_path(split: str, source: str, unit: int, part: int) -> str:
    return f"{split}/{source}/{unit // 1000:04d}/{unit:07d}-{part:05d}"


def is_shard_file(name: str) -> bool:
    return _SHARD_FILE.fullmatch(name) is not None


def blocks(size: int) -> int:
    """Count the entries of a `.sum` that cover `size` bytes."""
    return -(-size // BLOCK)


class Shard(NamedTuple):
    path: str  # relative, without a suffix
    tokens: int
    documents: int
    text_bytes: int
    checksum: str  # of the `.sum`, which holds the hashes of the other files' blocks
    column_bytes: int = 0  # the size of its Parquet file, if it has one
    target_tokens: int | None = None  # None if all are targets. It then has no mask file.

    def sizes(self, width: int, columns: Collection[str] = ()) -> dict[str, int]:
        """Return each file's size by suffix, in the order of the `.sum`, and then its own."""
        sizes = {".bin": self.tokens * width, ".idx": 42 + 20 * self.documents}
        for name, (suffix, dtype) in COLUMN_FILES.items():
            if name in columns:
                sizes[suffix] = dtype.itemsize * self.documents
        if self.target_tokens is not None:
            sizes[MASK] = self.tokens
        if self.column_bytes:
            sizes[KEPT] = self.column_bytes
        return sizes | {".sum": 8 * sum(map(blocks, sizes.values()))}


@dataclass(frozen=True)
class StoredSource:
    shards: list[Shard]
    # Entry k counts the documents of 2**(k-1) to 2**k - 1 tokens; entry 0, those of none.
    lengths: list[int] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return sum(shard.tokens for shard in self.shards)

    @property
    def documents(self) -> int:
        return sum(shard.documents for shard in self.shards)

    @property
    def text_bytes(self) -> int:
        return sum(shard.text_bytes for shard in self.shards)

    @property
    def target_tokens(self) -> int:
        return sum(s.tokens if s.target_tokens is None else s.target_tokens for s in self.shards)


def add_histograms(*histograms: Sequence[int]) -> list[int]:
    """Add up the histograms of document lengths of several shards or sources."""
    return list(map(sum, zip_longest(*histograms, fillvalue=0)))


class InputFile(NamedTuple):
    name: str
    size: int
    hash: str  # of the part that was read, or the server's ETag


@dataclass(frozen=True)
class InputRecord:
    """One read of some files, and the sources that it fed."""

    name: str
    sources: list[str]
    files: list[InputFile] = field(default_factory=list)  # those that were read, in that order
    holdout: list[InputFile] = field(default_factory=list)
    listed: int = 0  # files on offer; a token budget reads fewer
    repo: str | None = None
    revision: str | None = None  # a commit, or for other token data a hash of its content
    license: str | None = None


@dataclass(frozen=True)
class Manifest:
    dtype: str
    splits: dict[str, dict[str, StoredSource]]
    verbatim: bool = False  # the input was ids, copied with no EOS added and nothing dropped
    tokenizer_name: str | None = None
    tokenizer: str | None = None  # a hash of its content
    vocab_size: int | None = None
    eos_id: int | None = None
    bos_id: int | None = None  # only if every document starts with it
    row_length: int | None = None  # only if every document is this long
    columns: list[str] = field(default_factory=list)  # that each shard stores beside its ids
    kept: dict[str, dict[str, str]] = field(default_factory=dict)  # by source: name and type
    weights: dict[str, str] | None = None  # exact fractions, such as "9/20"
    options: dict[str, Any] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)  # rebuilds it, less `--out`; may be empty
    inputs: list[InputRecord] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)  # by cause, as `ReadReport` counts
    losses: list[str] = field(default_factory=list)  # what `--on-error skip` passed over
    files: dict[str, str] = field(default_factory=dict)  # checksums of the tokenizer's files

    @property
    def width(self) -> int:
        return 2 if self.dtype == "uint16" else 4

    @property
    def targets(self) -> bool:
        """Whether its documents are sparse positions, each with a target."""
        return TARGET in self.columns

    @property
    def omits_eos(self) -> bool:
        """Whether its documents are known to end with no EOS, as against not saying which."""
        return self.eos_id is None and (self.bos_id is not None or bool(self.options.get("no_eos")))

    @property
    def is_masked(self) -> bool:
        return any(shard.target_tokens is not None for shard in self.shards())

    def shards(self) -> Iterator[Shard]:
        for sources in self.splits.values():
            for source in sources.values():
                yield from source.shards

    def shard_files(self) -> dict[str, int]:
        """Return the size of every file of every shard, by relative name."""
        return {
            shard.path + suffix: size
            for shard in self.shards()
            for suffix, size in shard.sizes(self.width, self.columns).items()
        }

    def to_bytes(self) -> bytes:
        values: dict[str, Any] = {"format": "tokenmill", "version": VERSION}
        for name, value in _plain(self).items():
            # There is one such column, so the file says only whether the shards have it.
            values |= {"targets": self.targets} if name == "columns" else {name: value}
        values["splits"] = values.pop("splits")  # the long part goes last
        return signed_bytes(values)


def signed_bytes(values: dict[str, Any]) -> bytes:
    return (_layout(values | {"checksum": _checksum(values)}, "") + "\n").encode()


def _plain(value: Any) -> Any:
    if isinstance(value, Shard | InputFile):
        unused = value._field_defaults.items()  # left out, to keep each line short
        return dict(item for item in value._asdict().items() if item not in unused)
    if isinstance(value, Manifest | StoredSource | InputRecord):
        return _plain(vars(value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _layout(value: Any, indent: str) -> str:
    """Write JSON in which a container that holds no other stays on one line."""
    items = value.values() if isinstance(value, dict) else value
    if not isinstance(value, dict | list) or {dict, list}.isdisjoint(map(type, items)):
        return json.dumps(value)
    inner = indent + " "
    if isinstance(value, dict):
        lines = (f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + _layout(item, inner) for item in value) + f"\n{indent}]"


def _checksum(values: dict[str, Any]) -> str:
    return digest(json.dumps(values, sort_keys=True, separators=(",", ":")).encode())


def _parse_values(data: bytes, location: str) -> dict[str, Any] | None:
    try:
        values = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{location} is not valid JSON ({error}). {_DAMAGED}") from None
    if not isinstance(values, dict):
        return None
    if values.get("format") != "tokenmill" and not {"verbatim", "splits"} <= values.keys():
        return None
    version = values.get("version")
    if type(version) is int and version > VERSION:
        raise DataError(
            f"{location} has format version {version}; this tokenmill reads up to {VERSION}. "
            "Upgrade tokenmill."
        )
    if values.pop("checksum", None) != _checksum(values):
        raise DataError(f"{location} fails its checksum: it was edited or damaged. {_DAMAGED}")
    return values


def manifest_of(values: dict[str, Any], location: str) -> Manifest:
    if VIEW in values:
        raise DataError(f"{location} is that of a view, which holds no shards of its own.")
    try:
        return _checked(_typed(values))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{location} is not a valid manifest: {error}. {_DAMAGED}") from None


def _typed(values: dict[str, Any]) -> Manifest:
    del values["format"], values["version"]
    values["columns"] = [TARGET] if values.pop("targets", False) else []
    for entry in values["inputs"]:
        for key in ("files", "holdout"):
            entry[key] = [InputFile(**file) for file in entry[key]]
    values["inputs"] = [InputRecord(**entry) for entry in values["inputs"]]
    for sources in values["splits"].values():
        for name, source in sources.items():
            sources[name] = StoredSource([Shard(**s) for s in source["shards"]], source["lengths"])
    return Manifest(**values)


def _checked(manifest: Manifest) -> Manifest:
    """Refuse impossible values. A valid checksum shows only that the writer meant them."""
    if manifest.dtype not in ("uint16", "uint32"):
        raise ValueError(f"its dtype is {manifest.dtype!r}")
    for name in ("vocab_size", "eos_id", "bos_id", "row_length"):
        value = getattr(manifest, name)
        if value is not None and (type(value) is not int or not 0 <= value <= 1 << 32):
            raise ValueError(f"its {name} is {value!r}")
    for types in manifest.kept.values():
        if not all(isinstance(kind, str) for kind in types.values()):
            raise ValueError(f"it has the columns {types!r:.100}")
    for name in manifest.files.keys() - set(TOKENIZER_FILES):
        raise ValueError(f"the path {name!r} is not one of the dataset's own")
    check_weights(manifest.weights)
    for split, sources in manifest.splits.items():
        for name, source in sources.items():
            if not (NAME.fullmatch(split) and NAME.fullmatch(name) and source.shards):
                raise ValueError(f"the source {name!r} of split {split!r} is misnamed or empty")
            for path, tokens, documents, text_bytes, _, column_bytes, targets in source.shards:
                if type(column_bytes) is not int or (column_bytes > 0) != (name in manifest.kept):
                    raise ValueError(f"the columns of {path} are not as its source's")
                if not _SHARD.fullmatch(path):
                    raise ValueError(f"the path {path!r} is not one of the dataset's own")
                if not type(tokens) is type(documents) is type(text_bytes) is int or not (
                    0 <= tokens < 1 << 42 and 0 < documents < 1 << 40 and text_bytes >= 0
                ):
                    raise ValueError(f"the counts of {path} are impossible")
                if targets is not None and not (type(targets) is int and 0 <= targets <= tokens):
                    raise ValueError(f"the count of targets in {path} is impossible")
    return manifest


def check_weights(weights: dict[str, str] | None) -> None:
    for weight in (weights or {}).values():
        if not re.fullmatch(r"[0-9]{1,400}(/[1-9][0-9]{0,400})?", weight):
            raise ValueError(f"it has the weight {weight!r}")


def read_manifest(folder: str) -> Manifest | None:
    """Read the manifest in `folder`, finished or not. Return None if it has none of ours."""
    values = read_values(folder)
    return None if values is None else manifest_of(values, storage.join(folder, MANIFEST))


def read_values(folder: str) -> dict[str, Any] | None:
    """Read the manifest of a built dataset or a view as plain values, or return None."""
    location = storage.join(folder, MANIFEST)
    file = storage.stat(location)
    if file is None:
        return None
    if file.size > MAX_MANIFEST_BYTES:
        raise DataError(f"{location} is {file.size:,} bytes; a manifest may be at most 1 GiB.")
    try:
        return _parse_values(storage.read_bytes(location), location)
    except NotFoundError:
        return None
