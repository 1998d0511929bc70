"""Decompress a stream to its very end, in chunks of bounded size.

Every member or frame is read. A stream that stops inside one, or goes on with anything but another
or zero padding, is damage; the libraries' own file objects let some of that pass in silence.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

from tokenmill.documents import limits
from tokenmill.documents.reading import FETCH_AGAIN, Damage

CODECS = ("gzip", "zstd", "xz", "bz2")

Read = Callable[[int], bytes]
ChunkSize = Callable[[], int]

_INPUT_BYTES = 128 << 10
_WINDOW_BYTES = 1 << 31  # `zstd --long=31`; the window is touched only as it fills


def decompress(
    codec: str, read: Read, threaded: bool = False, size: ChunkSize = lambda: limits.CHUNK_BYTES
) -> Iterator[bytes]:
    """Decompress a stream into chunks of `size()` bytes, and a shorter last one."""
    # Small reads keep progress exact. Large ones take the GIL from other threads less often.
    step = _INPUT_BYTES * (8 if threaded else 1)
    return _zstd(read, step, size) if codec == "zstd" else _members(codec, read, step, size)


def _cut_short(codec: str, size: int) -> Damage:
    return Damage(f"the {codec} stream is cut short", FETCH_AGAIN, f"byte {size}")


def _corrupt(codec: str, error: object, size: int) -> Damage:
    return Damage(f"the {codec} stream is damaged ({error})", FETCH_AGAIN, f"before byte {size}")


def _decompressor(codec: str) -> tuple[Any, type[Exception]]:
    if codec == "xz":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ, _WINDOW_BYTES), lzma.LZMAError
    if codec == "bz2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    return zlib.decompressobj(16 + zlib.MAX_WBITS), zlib.error


def _members(codec: str, read: Read, step: int, size: ChunkSize) -> Iterator[bytes]:
    """Decompress gzip, xz or bz2, in which several members may follow each other."""
    member, failure = _decompressor(codec)
    parts: list[bytes] = []
    room, consumed, data, drained, damage = size(), 0, b"", True, None
    while True:
        if not data and (drained or member.eof):
            if not (data := read(step)):
                damage = None if member.eof else _cut_short(codec, consumed)
                break
            consumed += len(data)
        if member.eof:
            if not (data := data.lstrip(b"\0")):
                continue
            member, _ = _decompressor(codec)
        try:
            parts.append(member.decompress(data, room))
        except failure as error:
            damage = _corrupt(codec, error, consumed)
            break
        data = member.unused_data if member.eof else getattr(member, "unconsumed_tail", b"")
        room -= len(parts[-1])
        if not (drained := room > 0):
            yield b"".join(parts)
            parts, room = [], size()
    if rest := b"".join(parts):
        yield rest
    if damage:
        raise damage


def _zstd(read: Read, step: int, size: ChunkSize) -> Iterator[bytes]:
    import zstandard

    frames = _Frames(read)
    stream = zstandard.ZstdDecompressor(max_window_size=_WINDOW_BYTES).stream_reader(
        frames,  # type: ignore[arg-type]
        read_size=step,
        read_across_frames=True,
    )
    try:
        while chunk := stream.read(size()):
            yield chunk
    except zstandard.ZstdError as error:
        raise _corrupt("zstd", error, frames.size) from None
    if not frames.complete:
        raise _cut_short("zstd", frames.size)


class _Frames:
    """Passes zstd input along and hops from header to header, to know if it ends with a frame.

    `zstandard` has one reader that bounds its output and another that reports the end of a frame.
    """

    def __init__(self, read: Read) -> None:
        self._read = read
        self.size = 0
        self._next = 0  # where the next header starts
        self._held = b""  # its first bytes, when it straddles two reads
        self._checksum: int | None = None  # the size of the open frame's trailer; None outside one

    @property
    def complete(self) -> bool:
        return self._checksum is None and self._next == self.size

    def read(self, size: int) -> bytes:
        data = self._read(size)
        window = self._held + data
        self.size += len(data)
        base = self.size - len(window)
        while step := self._step(window[self._next - base : self._next - base + 8]):
            self._next += step
        self._held = window[self._next - base :]
        return data

    def _step(self, header: bytes) -> int:
        """Measure the distance to the next header. It is 0 if too little of this one is here."""
        if self._checksum is not None:
            if len(header) < 3:
                return 0
            block = int.from_bytes(header[:3], "little")
            step = 3 + (1 if block >> 1 & 3 == 1 else block >> 3)  # a run stores one byte
            if block & 1:
                step, self._checksum = step + self._checksum, None
            return step
        if len(header) < 8:
            return 0
        if header[1:4] == b"\x2a\x4d\x18":  # a skippable frame
            return 8 + int.from_bytes(header[4:], "little")
        flags = header[4]
        single_segment = flags >> 5 & 1
        self._checksum = flags & 4
        content_size = (single_segment, 2, 4, 8)[flags >> 6]
        return 6 - single_segment + (0, 1, 2, 4)[flags & 3] + content_size
