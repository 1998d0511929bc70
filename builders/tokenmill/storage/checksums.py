"""Block checksums.

A `.sum` file is the little-endian u64 xxh3_64 of each MiB of a `.bin`, then of each MiB of the
shard's other files. It finds accidents, not forgery, and lets a reader check one block alone.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import xxhash

BLOCK = 1 << 20
ENTRY = 8


@dataclass(frozen=True)
class Sums:
    """Where the checksums of one file's blocks are stored."""

    location: str  # of the `.sum` file
    checksum: str  # the hash of the `.sum` file, from the manifest
    first: int = 0  # the entry of the file's first block
    opened_ns: float = math.inf  # when the manifest was read


def digest(data: Any) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def file_digest(chunks: Iterable[bytes]) -> str:
    """Hash the chunks as `digest` would hash them end to end."""
    state = xxhash.xxh3_64()
    for chunk in chunks:
        state.update(chunk)
    return state.hexdigest()


def block_sums(data: Any) -> bytes:
    """Compute the `.sum` entries of a buffer that starts on a block boundary."""
    view = memoryview(data)
    if not view.nbytes:
        return b""
    view = view.cast("B")
    return b"".join(
        xxhash.xxh3_64_intdigest(view[start : start + BLOCK]).to_bytes(ENTRY, "little")
        for start in range(0, len(view), BLOCK)
    )
