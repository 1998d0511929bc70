"""Read a little of many files: enough to judge their width, or to tell them from other files."""

from collections.abc import Sequence

from tokenmill import storage
from tokenmill.formats.options import OpenOptions
from tokenmill.storage import pool
from tokenmill.storage.checksums import digest

_IDENTITY_SAMPLES = 64
_IDENTITY_BYTES = 1 << 14
_WHOLE = 1 << 20
_CONNECTIONS = 32


def threads_for(files: Sequence[storage.File]) -> int:
    """Choose how many reads to make at once. They overlap on a server, and contend on a disk."""
    return _CONNECTIONS if any(storage.is_remote(file.url) for file in files) else 1


def sample(
    files: Sequence[storage.File], count: int, size: int, options: OpenOptions
) -> list[bytes]:
    """Read about `count` runs of `size` bytes, evenly spread, each from a multiple of 8."""
    if len(files) > count:
        files = [files[n * (len(files) - 1) // (count - 1)] for n in range(count)]
    ranges = []
    for file in files:
        share = count // len(files)
        if file.size <= share * size:
            ranges.append((file, 0, file.size))
            continue
        room = file.size - size
        starts = [room // 2] if share == 1 else [n * room // (share - 1) for n in range(share)]
        ranges += [(file, start // 8 * 8, start + size) for start in starts]
    return pool.each(lambda where: options.read(*where), ranges, threads_for(files))


def fingerprint(files: Sequence[storage.File], label: str, options: OpenOptions) -> str:
    """Hash every file's size and a sample of its bytes. Names, places and times play no part."""
    sizes = [file.size for file in files]
    if sum(sizes) <= _WHOLE and len(files) <= _IDENTITY_SAMPLES:
        samples = sample(files, max(len(files), 2), _WHOLE, options)
    else:
        samples = sample(files, _IDENTITY_SAMPLES, _IDENTITY_BYTES, options)
    return digest(f"{label} {sizes}".encode() + b"".join(samples))
