"""The formats of documents, how a file's format is told, and which listed files are data."""

import enum
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tokenmill.splits import TRAIN, token_file_splits
from tokenmill.storage import File, signatures


class TextFormat(NamedTuple):
    """What the rest of the library knows of one format of documents."""

    label: str  # its name in messages
    reader: str  # its `FileReader`, as `module.Class` in this package
    suffixes: tuple[str, ...]
    # What its reader is given: "file" is the `Reading` alone, for random access. The others add the
    # head and the chunks of the decompressed file, as they are ("bytes") or as UTF-8 ("text").
    takes: Literal["file", "bytes", "text"]
    signature: str | None = None  # its key in `storage/signatures.py`, if its first bytes tell it
    has_fields: bool = True
    has_lists: bool = False  # whether a field can hold token ids, or a list to explode
    cut_at: Literal["lines", "row groups"] | None = None  # where workers can share a big file


class Kind(enum.Enum):
    """Every format that documents are read from. A new one needs a reader, and an entry here."""

    TEXT = TextFormat("plain text", "plain.TextReader", (".txt", ".text"), "text", has_fields=False)
    JSON = TextFormat(
        "JSON",
        "json_files.JsonReader",
        (".jsonl", ".ndjson", ".json", ".jsonlines", ".ldjson"),
        "text",
        has_lists=True,
        cut_at="lines",
    )
    CSV = TextFormat("CSV", "delimited.CsvReader", (".csv", ".tsv", ".tab"), "text")
    PARQUET = TextFormat(
        "Parquet",
        "parquet.ParquetTable",
        (".parquet", ".parq", ".pq"),
        "file",
        "parquet",
        has_lists=True,
        cut_at="row groups",
    )
    ARROW = TextFormat(
        "Arrow",
        "arrow_files.ArrowTable",
        (".arrow", ".arrows", ".feather", ".ipc"),
        "file",
        "arrow",
        has_lists=True,
    )
    ORC = TextFormat("ORC", "arrow_files.OrcTable", (".orc",), "file", "orc", has_lists=True)
    WET = TextFormat("WET", "wet.WetReader", (".wet", ".warc"), "bytes", "warc")
    # Source code, Markdown, or no suffix at all. Once opened, such a file is TEXT or another kind.
    OTHER = TextFormat("other", "", (), "text", has_fields=False, has_lists=True, cut_at="lines")


TOKEN_SUFFIXES = (".bin", ".npy", ".ds")

_COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2")
_KINDS = {suffix: kind for kind in Kind for suffix in kind.value.suffixes}
_SIGNED = {kind.value.signature: kind for kind in Kind if kind.value.signature}
_CLUTTER = re.compile(
    r"(^|/)(\.|__macosx/|__pycache__/|_temporary/|_delta_log/|~\$|cache-[0-9a-f]{16}.*\.arrow$)"
    r"|(^|/)(_success|_metadata|_common_metadata|_(started|committed)_\d+|thumbs\.db|desktop\.ini)$"
    r"|(~|\.(crc|tmp|lock|part|crdownload|incomplete|swp))$"
)
_ABOUT = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|(md5|sha\d+)sums?)(\.(md|txt|rst|cff|bib))?"
)
_SIDECARS = re.compile(
    r"(dataset_infos?|dataset_dict|state|manifest|croissant|vocab|special_tokens_map"
    r"|tokenizer(_config)?)\.json|preprocess_meta\.txt|chat_template\.jinja"
)
_BINARY = re.compile(
    r"\.(png|jpe?g|gif|webp|ico|bmp|tiff?|pdf|mp[34]|wav|flac|ogg|woff2?|ttf|py[co]|so|dll|exe|o"
    r"|bin|idx|sum|tgt|mask|np[yz]|pkl|pt|safetensors|db|sqlite3?|md5|sha\d+)"
)
_NUMBERED = re.compile(r"\d\d[^/]*$")
_TOOLING = re.compile(r"\.(py|sh|ipynb|ya?ml|toml|cfg|ini|log)")
_CODE = re.compile(
    r"\.(py|sh|c|h|cc|cpp|hpp|cu|cs|go|rs|java|kt|scala|swift|[jt]sx?|rb|php|lua|jl|hs|sql|css)"
)
_MARKUP = re.compile(r"\.(md|mdx|rst|tex|html?|xml|svg|jinja2?|j2|map|vue|diff|patch|r|pl|m)")


def named_compressed(name: str) -> bool:
    return name.lower().endswith(_COMPRESSED)


def suffix(name: str) -> str:
    """Give the suffix that tells a file's content: `.jsonl` for `a.JSONL.gz`."""
    name = name.rpartition("/")[2].lower()
    if named_compressed(name):
        name = name.rpartition(".")[0]
    _, dot, last = name.rpartition(".")
    return dot + last if dot else ""


def named_kind(name: str) -> Kind:
    return _KINDS.get(suffix(name), Kind.OTHER)


def table_kind(name: str, head: bytes = b"") -> Kind | None:
    """Tell which stored table a file is, by its name or else by its first bytes."""
    kinds = (named_kind(name), _signed_kind(head))
    return next((kind for kind in kinds if kind and kind.value.takes == "file"), None)


def binary_kind(name: str, head: bytes) -> Kind | None:
    """Tell which stream of binary records a file is. `head` is its start, decompressed.

    A format that has a signature is told by that alone, and any other by its name.
    """
    named = named_kind(name)
    kind = _signed_kind(head) if named.value.signature or named.value.takes != "bytes" else named
    return kind if kind and kind.value.takes == "bytes" else None


def _signed_kind(head: bytes) -> Kind | None:
    found = signatures.by_content(head) if head else None
    return _SIGNED.get(found.key) if found else None


def is_source(name: str) -> bool:
    """Tell whether a file is named as source code, configuration or a markup language."""
    ending = suffix(name)
    return ending != ".log" and any(each.fullmatch(ending) for each in (_CODE, _TOOLING, _MARKUP))


def holds_records(name: str) -> bool:
    """Tell whether a file's name promises many documents, as `.jsonl` or `part-00000` does."""
    if named_kind(name) is Kind.OTHER:
        return not suffix(name) and bool(_NUMBERED.search(name))
    return named_kind(name) is not Kind.TEXT


def is_text_tree(files: Sequence[File]) -> bool:
    """Tell whether these are plain files, among which records are only fixtures or settings."""
    records = [file for file in files if holds_records(file.name)]
    if TRAIN in token_file_splits([file.name for file in records]):
        return False
    return 2 * len(records) < len(files) and 2 * _size(records) <= _size(files)


def is_mostly_code(files: Sequence[File]) -> bool:
    """Tell whether most of these files are named as source code."""
    return 2 * sum(bool(_CODE.fullmatch(suffix(file.name))) for file in files) > len(files)


def is_code_tree(files: Sequence[File]) -> bool:
    """Tell whether these files are source code, with no dataset among them."""
    return is_mostly_code(files) and is_text_tree(files)


def data_files(files: Sequence[File], *, chosen: bool = False) -> tuple[list[File], list[File]]:
    """Divide a folder's or a glob's listing into the data and the files that are passed over.

    `chosen` says that a glob asked for this suffix, so a README.md or a script is meant too.
    """
    data = [file for file in files if not _CLUTTER.search(file.name.lower())]
    names = {file.name for file in data}
    built = tuple(
        name.removesuffix("manifest.json")
        for name in names
        if name.endswith("/manifest.json")
        and name.replace("manifest.json", "tokenizer.json") in names
    )
    views = tuple(n.removesuffix("view.rows") for n in names if n.rpartition("/")[2] == "view.rows")
    data = [file for file in data if not file.name.startswith(built + views)]
    data = [file for file in data if not _SIDECARS.fullmatch(_base(file))] or data
    if not chosen:
        data = [file for file in data if not _BINARY.fullmatch(suffix(file.name))]
        records = [file for file in data if named_kind(file.name) not in (Kind.TEXT, Kind.OTHER)]
        tooling = [file for file in data if _TOOLING.fullmatch(suffix(file.name))]
        data = [file for file in data if not _ABOUT.fullmatch(file.name.lower())]
        # In a tree of source code, a few JSON files do not make the scripts any less the data.
        if records and (len(records) >= len(tooling) or _size(records) > _size(tooling)):
            beside = set(tooling)
            data = [f for f in data if f not in beside and not _ABOUT.fullmatch(_base(f))]
    kept = set(data)
    return data, [file for file in files if file not in kept]


def _base(file: File) -> str:
    return file.name.rpartition("/")[2].lower()


def _size(files: Sequence[File]) -> int:
    return sum(file.size for file in files)
