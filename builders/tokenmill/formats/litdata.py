"""litdata's token chunks, as litgpt trains on: `chunk-RANK-N.bin` files that an `index.json` lists.

A chunk holds its number of items (u32), the byte at which each starts and the last ends (u32 each),
then the items. Those that `TokensLoader` wrote are bare ids, and each is a document here.
"""

import json
import re
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.layout import Layout, UnknownFile, check_size
from tokenmill.formats.options import OpenOptions
from tokenmill.formats.parts import Beside
from tokenmill.formats.protocol import Offsets
from tokenmill.report import log
from tokenmill.storage import shown, signatures

INDEX = "index.json"

_CHUNK = re.compile(r"chunk-[0-9]+-[0-9]+(\.[\w:]+)?\.bin")
_MAX_INDEX_BYTES = 1 << 28
# litdata's numbers for the integer types of numpy and of torch.
_NUMPY = dict(enumerate(("i1", "<i2", "<i4", "<i8", "u1", "<u2", "<u4", "<u8")))
_TORCH = {11: "u1", 12: "i1", 13: "<i2", 14: "<i2", 15: "<i4", 16: "<i4", 17: "<i8", 18: "<i8"}
_DTYPES = {f"no_header_numpy:{code}": name for code, name in _NUMPY.items()} | {
    f"no_header_tensor:{code}": name for code, name in (_TORCH | {20: "<u2"}).items()
}
_CONVERT = (
    "Load it with `litdata.StreamingDataset`, and save its text as JSON lines or its ids as .npy. "
    "Chunks are read in place if `optimize(..., item_loader=TokensLoader())` wrote them, "
    "uncompressed."
)


class ListedChunk(NamedTuple):
    """An entry of `index.json`."""

    items: int
    tokens: int | None  # litdata leaves it out if the chunk's first item is empty
    dtype: np.dtype[Any] | None


class LitdataIndex:
    def __init__(self, blob: storage.Blob, name: str, chunk: ListedChunk, width: int) -> None:
        self._blob, self._name, self._width = blob, name, width
        self.num_documents = chunk.items

    def bounds(self, first: int, last: int) -> Offsets:
        stored = np.empty(last - first + 1, "<u4")
        self._blob.read_into(stored, 4 + 4 * first)
        starts = stored.astype(np.int64) - _header_bytes(self.num_documents)
        if starts[0] < 0 or (np.diff(starts) < 0).any() or (starts % self._width).any():
            raise DataError(
                f"{self._name} is a damaged litdata chunk: the offsets of items {first:,} to "
                f"{last:,} are out of order, or fall inside a token. Fetch it again."
            )
        return starts // self._width


def listed_chunks(
    files: Sequence[storage.File], beside: Beside, options: OpenOptions, picked: bool
) -> tuple[list[storage.File], dict[str, ListedChunk]]:
    """Return the files to read, and the `index.json` entry of each chunk among them by URL.

    Unless the user `picked` them, a folder's chunks are the ones that its index lists, in that
    order: litdata appends to the index, so that need not be the order of their names.
    """
    folders: dict[str, list[storage.File]] = {}
    for file in files:
        if _CHUNK.fullmatch(_name(file)):
            folders.setdefault(storage.parent(file.url), []).append(file)
    chunks: dict[str, ListedChunk] = {}
    instead: dict[str, list[storage.File]] = {}
    for found in folders.values():
        index = beside(found[0], INDEX)
        if index is None or (listed := _read_index(index, options)) is None:
            continue
        chunks |= {file.url: listed[_name(file)] for file in found if _name(file) in listed}
        if picked:
            continue
        by_name = {_name(file): file for file in found}
        if missing := [name for name in listed if name not in by_name]:
            raise DataError(
                f"{shown(index.url)} lists the litdata chunk {missing[0]}, which is missing "
                f"({len(missing):,} of {len(listed):,} are). Fetch it, or choose the chunks that "
                "you have with a glob."
            )
        if stale := [name for name in by_name if name not in listed]:
            log.warning("%s is not read: %s does not list it.", ", ".join(stale), shown(index.url))
        instead |= {file.url: [] for file in found} | {found[0].url: [by_name[n] for n in listed]}
    return [kept for file in files for kept in instead.get(file.url, [file])], chunks


def read_listed(found: UnknownFile, chunk: ListedChunk) -> Layout:
    """Hold a chunk to its entry in `index.json`."""
    file, head, options = found.file, found.head, found.options
    header, name = _header_bytes(chunk.items), shown(file.url)
    signatures.refuse_lfs_pointer(name, head)
    if head[:8] != struct.pack("<II", chunk.items, header):
        raise DataError(
            f"{name} does not start as the litdata chunk of {chunk.items:,} items that its {INDEX} "
            "describes. The two do not belong together: fetch both again."
        )
    dtype, tokens = chunk.dtype, chunk.tokens
    if dtype is None:
        dtype = np.dtype("<u4" if tokens and file.size - header > 2 * tokens else "<u2")
    if tokens is None:
        tokens = max(_end(file, chunk.items, options) - header, 0) // dtype.itemsize
    check_size(file, tokens, dtype, f"its litdata {INDEX}", header)
    index = LitdataIndex(options.blob(file), name, chunk, dtype.itemsize)
    return Layout(file, "litdata", dtype, f"the {INDEX}", header, index)


def read(found: UnknownFile) -> None:
    """Refuse a file that starts with a table of its own items, as litdata's and MDS files do.

    Only a chunk that no `index.json` lists comes here. The others go through `listed_chunks`.
    """
    file, head, options = found.file, found.head, found.options
    words = np.frombuffer(head, "<u4", len(head) // 4).astype(np.int64)
    if len(words) < 3 or not (items := int(words[0])):
        return
    header, starts = _header_bytes(items), words[1 : items + 2]
    if not header <= starts[0] <= file.size or (np.diff(starts) < 0).any():
        return
    # A few ids could rise by chance, but would not also end at the file's size.
    beyond_chance = starts[0] == header and len(np.unique(starts)) > 16
    if not beyond_chance and _end(file, items, options) != file.size:
        return
    if starts[0] > header:
        raise DataError(
            f"{shown(file.url)} starts with a table of {items:,} records, as a MosaicML MDS shard "
            "does, so it is not bare ids. Load it with the tool that wrote it, and save its ids "
            "as .npy."
        )
    raise DataError(
        f"{shown(file.url)} is a litdata chunk, and no {INDEX} beside it lists it and says what "
        "its items are. Fetch that file, or let litdata finish writing it."
    )


def _read_index(file: storage.File, options: OpenOptions) -> dict[str, ListedChunk] | None:
    """Parse an `index.json` into its chunks by name. Return None if it is another tool's."""
    name = shown(file.url)
    if file.size > _MAX_INDEX_BYTES:
        raise DataError(f"{name} is {file.size:,} bytes; a litdata index may be at most 256 MiB.")
    try:
        values = json.loads(options.read(file))
        if not (isinstance(values, dict) and {"chunks", "config"} <= values.keys()):
            return None
        config, entries = values["config"] or {}, values["chunks"]
        kinds = config.get("data_format") or []
        if config.get("compression") or config.get("encryption"):
            how = "encrypted" if config.get("encryption") else "compressed"
            raise DataError(f"{name} describes {how} litdata chunks. {_CONVERT}")
        if (kinds and kinds[0] not in _DTYPES) or all(one.get("dim") is None for one in entries):
            raise DataError(f"{name} describes litdata chunks that are not bare ids. {_CONVERT}")
        dtype = np.dtype(_DTYPES[kinds[0]]) if kinds else None
        chunks = {}
        for entry in entries:
            items, tokens = entry["chunk_size"], entry["dim"]
            if type(items) is not int or not 0 < items < 1 << 29:
                raise ValueError(f"a chunk has {items!r} items")
            if not (tokens >= 0 if type(tokens) is int else tokens is None and kinds):
                raise ValueError(f"a chunk has {tokens!r} tokens")
            chunks[str(entry["filename"])] = ListedChunk(items, tokens, dtype)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise DataError(f"{name} is a damaged litdata index: {cause}. Fetch it again.") from None
    return chunks


def _header_bytes(items: int) -> int:
    return 4 * (items + 2)


def _end(file: storage.File, items: int, options: OpenOptions) -> int:
    """Read from a chunk's table the byte at which its last item ends."""
    header = _header_bytes(items)
    return int.from_bytes(options.read(file, header - 4, header), "little")


def _name(file: storage.File) -> str:
    return file.name.rpartition("/")[2]
