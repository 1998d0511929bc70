"""What a file of ids turned out to be, and the checks that several formats share."""

import json
from typing import Any, NamedTuple

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.flat import Bounds
from tokenmill.formats.lazy import lazy
from tokenmill.formats.options import OpenOptions
from tokenmill.formats.options import parse_cache as parse_cache
from tokenmill.formats.options import parse_dtype as parse_dtype
from tokenmill.formats.options import parse_id as parse_id
from tokenmill.formats.parts import Beside, PartedFile
from tokenmill.storage import shown

MAX_SIDECAR_BYTES = 1 << 16
HEAD_BYTES = 1024


class UnknownFile:
    """A file that each format's reader is shown in turn, until one recognises it."""

    def __init__(self, file: storage.File, beside: Beside, options: OpenOptions) -> None:
        self.file, self.options, self._beside = file, options, beside
        self.name = file.name.rpartition("/")[2]
        self.stem, dot, suffix = self.name.rpartition(".")
        self.suffix = dot + suffix.lower()

    def beside(self, name: str) -> storage.File | None:
        """Find the file called `name` in the same folder."""
        return self._beside(self.file, name)

    @lazy
    def head(self) -> bytes:
        """The first KiB of the file, which is read when a reader first asks for it."""
        return self.options.read(self.file, 0, HEAD_BYTES)


class Layout(NamedTuple):
    """Where the ids lie in a file, and what its header and sidecars state about them."""

    file: storage.File
    format: str
    dtype: np.dtype[Any] | None  # None if nothing states it
    stated_by: str = ""  # what gave the dtype, for `inspect` to print
    header: int = 0  # the bytes before the first id
    bounds: Bounds | None = None
    index_file: storage.File | None = None
    row_length: int | None = None
    tokenizer_name: str | None = None
    tokenizer: str | None = None  # the hash of its content
    vocab_size: int | None = None
    eos_id: int | None = None


def check_size(
    file: storage.File, tokens: int, dtype: np.dtype[Any], claimant: str, header: int = 0
) -> None:
    """Refuse a file that does not hold exactly the `tokens` that `claimant` describes."""
    expected = header + tokens * dtype.itemsize
    if file.size != expected:
        cause = "was cut short" if file.size < expected else "has something appended"
        if isinstance(file, PartedFile) and file.size < expected:
            cause = "lacks a part or was cut short"
        raise DataError(
            f"{shown(file.url)} is {file.size:,} bytes, but {claimant} describes {tokens:,} "
            f"{dtype} tokens, or {expected:,} bytes. The file {cause}, or the two do not belong "
            "together: fetch it again."
        )


def sidecar_lines(file: storage.File, options: OpenOptions) -> list[str]:
    """Read the lines of a small sidecar of text, however an editor saved it."""
    if file.size > MAX_SIDECAR_BYTES:
        raise DataError(
            f"{shown(file.url)} is {file.size:,} bytes, but should be a few lines of text."
        )
    data = options.read(file)
    # Only a tokenizer's name can be other than ASCII, and it is merely shown.
    lines = data.decode(json.detect_encoding(data), "replace").splitlines()
    return [line.strip() for line in lines if line.strip()]
