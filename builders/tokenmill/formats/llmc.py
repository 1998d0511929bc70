"""llm.c and modded-nanogpt: 256 int32 of header (magic, version, count, zeros), then the ids."""

import struct
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.layout import Layout, UnknownFile, check_size
from tokenmill.formats.width import WidthError
from tokenmill.storage import shown

HEADER_BYTES = 1024
MAX_TOKENS = 2**31 - 1

_FIELDS = struct.Struct("<iii")
_MARKS: dict[np.dtype[Any], tuple[int, int]] = {
    np.dtype("<u2"): (20240520, 1),
    np.dtype("<u4"): (20240801, 7),
}
_DTYPES = {mark: dtype for dtype, mark in _MARKS.items()}
_MAGICS = {struct.pack("<i", magic) for magic, _ in _DTYPES}
_PADDING = bytes(HEADER_BYTES - _FIELDS.size)


def header_bytes(tokens: int, dtype: DTypeLike) -> bytes:
    if np.dtype(dtype) not in _MARKS or not 0 <= tokens <= MAX_TOKENS:
        raise UsageError(
            f"An llm.c shard holds at most {MAX_TOKENS:,} uint16 or uint32 tokens, "
            f"not {tokens:,} of {np.dtype(dtype)}."
        )
    return _FIELDS.pack(*_MARKS[np.dtype(dtype)], tokens) + _PADDING


def shard_name(name: str, split: str, index: int) -> str:
    return f"{name}_{'val' if split == 'validation' else split}_{index:06d}.bin"


def _has_header(file: storage.File, head: bytes, width_given: bool) -> bool:
    """Detect the header even if its magic is damaged, or it would be read as 512 tokens."""
    if head[:4] in _MAGICS:
        return True
    if head[_FIELDS.size : HEADER_BYTES] != _PADDING:
        return False
    tokens = _FIELDS.unpack_from(head)[2]
    counted = file.size - HEADER_BYTES in (2 * tokens, 4 * tokens)
    return tokens != 0 and (counted or not width_given)


def read(found: UnknownFile) -> Layout | None:
    """Recognise an llm.c shard by its header."""
    file, head = found.file, found.head
    if not _has_header(file, head, found.options.dtype is not None):
        return None
    if len(head) < HEADER_BYTES:
        raise DataError(f"{shown(file.url)} ends inside its llm.c header. Fetch it again.")
    magic, version, tokens = _FIELDS.unpack_from(head)
    if (dtype := _DTYPES.get((magic, version))) is None:
        raise WidthError(
            f"{shown(file.url)} has an llm.c header with magic {magic} and version {version}. "
            "Token files have 20240520 and 1, or 20240801 and 7.",
            "If it is damaged, fetch it again; if it has no header, pass dtype (--dtype).",
        )
    check_size(file, tokens, dtype, "its header", HEADER_BYTES)
    return Layout(file, "llmc", dtype, "the llm.c header", HEADER_BYTES)
