"""datatrove and nanotron: a `.ds` of ids, with where each document ends in `.ds.index` (u64, in
tokens) and `TOKENIZER|BYTES PER TOKEN`, the count and the count for people in `.ds.metadata`.
"""

import re

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tokenmill import storage
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.layout import Layout, UnknownFile, check_size, sidecar_lines
from tokenmill.formats.options import OpenOptions
from tokenmill.formats.protocol import Offsets
from tokenmill.storage import shown

INDEX = ".index"
METADATA = ".metadata"
LOSS = ".loss"  # a byte for each token, which is 0 where it is no target

_UNKNOWN = "Unknown Tokenizer"
_COUNT = re.compile("[0-9]{1,19}")


def index_bytes(ends: ArrayLike) -> bytes:
    return np.asarray(ends, "<u8").tobytes()


def metadata_bytes(tokenizer: str | None, tokens: int, dtype: DTypeLike) -> bytes:
    scale = min((len(str(tokens)) - 1) // 3, 4)
    rounded = f"{tokens / 1000**scale:.3g} {' kMGT'[scale].strip()}T"
    name = " ".join((tokenizer or _UNKNOWN).replace("|", " ").split())
    return f"{name}|{np.dtype(dtype).itemsize}\n{tokens}\n{rounded}".encode()


class DatatroveIndex:
    def __init__(self, blob: storage.Blob, name: str) -> None:
        if blob.size % 8:
            raise DataError(
                f"{name} is {blob.size:,} bytes, not a whole number of 8-byte document ends. "
                "It was cut short: fetch it again."
            )
        self._blob, self._name = blob, name
        self.num_documents = blob.size // 8

    def bounds(self, first: int, last: int) -> Offsets:
        out = np.zeros(last - first + 1, "<i8")
        if last:
            self._blob.read_into(out if first else out[1:], 8 * max(first - 1, 0))
        if out[0] < 0 or (out[1:] < out[:-1]).any():
            raise DataError(
                f"{self._name} is damaged: documents {first:,} to {last:,} are out of order. "
                "Fetch it again."
            )
        return out


def read(found: UnknownFile) -> Layout | None:
    """Recognise a `.ds` by either of its sidecars."""
    if found.suffix != ".ds":
        return None
    file, options = found.file, found.options
    if loss := found.beside(found.name + LOSS):
        raise UsageError(
            f"{shown(loss.url)} is a loss mask, which tokenmill does not read, so every token "
            "would be trained on. If you mean that, move the .ds.loss files away. To keep a mask, "
            "build from the conversations, or from rows of ids with a `loss_mask`."
        )
    index_file, metadata = found.beside(found.name + INDEX), found.beside(found.name + METADATA)
    if not (index_file or metadata):
        return None
    name, width, count = _metadata(metadata, options) if metadata else (None, None, None)
    stated_by, index = "the .ds.metadata", None
    if index_file:
        index = DatatroveIndex(options.blob(index_file), shown(index_file.url))
        indexed = int(index.bounds(index.num_documents, index.num_documents)[0])
        if count not in (None, indexed):
            raise DataError(
                f"{shown(index_file.url)} ends at token {indexed:,}, but the .ds.metadata counts "
                f"{count:,}. One was cut short, or they do not belong together: fetch both again."
            )
        count = indexed
    if count is None or (width is None and count == file.size == 0):
        return Layout(file, "datatrove", None, bounds=index)
    if width is None:
        width, stated_by = 4 if file.size > 2 * count else 2, "the token count beside the .ds"
    dtype = np.dtype(f"<u{width}")
    check_size(file, count, dtype, "its index" if index else "its .ds.metadata")
    return Layout(
        file,
        "datatrove",
        dtype,
        stated_by,
        bounds=index,
        index_file=index_file,
        tokenizer_name=name,
    )


def _metadata(file: storage.File, options: OpenOptions) -> tuple[str | None, int | None, int]:
    """Read the tokenizer's name, the width and the count. Early datatrove wrote no width."""
    first, count = [*sidecar_lines(file, options), "", ""][:2]
    name, bar, width = (word.strip() for word in first.rpartition("|"))
    if not _COUNT.fullmatch(count) or (bar and width not in ("2", "4")):
        raise DataError(
            f"{shown(file.url)} should start with the lines TOKENIZER|2 (or 4) and a token "
            f"count, but has {first[:60]!r} and {count[:60]!r}. Fetch it again, or remove it."
        )
    name = name if bar else first
    return None if name == _UNKNOWN else name, int(width) if bar else None, int(count)
