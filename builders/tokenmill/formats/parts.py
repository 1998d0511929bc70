"""One Megatron `.bin` cut into `NAME-00000-of-00020.bin` and so on, beside a single `NAME.idx`.

The cuts may fall on any byte, so the parts are joined as bytes, and all that follows sees one file.
Some tools count from 0 and some from 1, and `of-00020` is the last number or the count. The index
states the total size, which settles whether every part is there.
"""

import bisect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.report import log
from tokenmill.storage import shown
from tokenmill.storage.blob import check_range

# The file of a given name in the same folder as another, if there is one.
Beside = Callable[[storage.File, str], storage.File | None]

_PART = re.compile(r"(.+)([-_.])([0-9]{1,6})(-of-|_of_)([0-9]{1,6})\.bin")


@dataclass(frozen=True)
class PartedFile(storage.File):
    """A `.bin` in parts. `name` is that of the whole file, and `url` is a glob for messages."""

    parts: tuple[storage.File, ...]


class _Series(NamedTuple):
    folder: str
    stem: str
    pattern: str  # the name of a part, with `{}` for its number


def whole_name(name: str) -> str | None:
    """Name the file that a part belongs to: `web.bin` for `web-00003-of-00020.bin`."""
    match = _PART.fullmatch(name)
    return f"{match[1]}.bin" if match else None


def stored_files(file: storage.File) -> tuple[storage.File, ...]:
    return file.parts if isinstance(file, PartedFile) else (file,)


def join_parts(files: Sequence[storage.File], beside: Beside, picked: bool) -> list[storage.File]:
    """Replace each series of parts that shares one index with a single `PartedFile`.

    If the user `picked` only some parts of a series, those stay files of plain ids.
    """
    groups: dict[_Series, list[storage.File]] = {}
    for file in files:
        if match := _PART.fullmatch(file.name.rpartition("/")[2]):
            pattern = f"{match[2]}{{}}{match[4]}{match[5]}.bin"
            groups.setdefault(_Series(storage.parent(file.url), match[1], pattern), []).append(file)
    urls = {file.url for file in files}
    instead: dict[str, list[storage.File]] = {}
    for series, found in groups.items():
        first = found[0]
        index = beside(first, f"{series.stem}.idx")
        if index is None or beside(first, first.name.rpartition("/")[2][:-4] + ".idx"):
            continue
        joined = beside(first, f"{series.stem}.bin")
        if joined and joined.url in urls:  # the parts were put together, and are now a second copy
            instead |= {file.url: [] for file in found}
        elif (missing := _missing(series, found, beside)) is None:
            instead |= {file.url: [] for file in found} | {first.url: [_as_one(series, found)]}
        elif picked:
            log.warning(
                "%s is read as plain ids, without %s, because %s is not among the files.",
                *(shown(first.url), index.name, missing),
            )
        else:
            raise DataError(
                f"{shown(index.url)} describes a .bin in parts, and {missing} is missing. Fetch "
                "it, or name the parts that you have to read them as plain ids."
            )
    return [kept for file in files for kept in instead.get(file.url, [file])]


def _missing(series: _Series, found: list[storage.File], beside: Beside) -> str | None:
    """Name the first part of the series that `found` lacks, or return None."""
    matches = [match for file in found if (match := _PART.fullmatch(file.name))]
    numbers, total = [int(match[3]) for match in matches], int(matches[0][5])

    def name(number: int) -> str:
        return series.stem + series.pattern.format(f"{number:0{len(matches[0][3])}}")

    first = 1 if numbers[0] and not beside(found[0], name(0)) else 0
    last = total if first or beside(found[0], name(total)) else total - 1
    for expected, number in zip(range(first, last + 1), [*numbers, None], strict=False):
        if number != expected:
            return name(expected)
    return None


def _as_one(series: _Series, parts: list[storage.File]) -> PartedFile:
    return PartedFile(
        url=storage.join(series.folder, series.stem + series.pattern.format("*")),
        name=whole_name(parts[0].name) or "",
        size=sum(part.size for part in parts),
        version=" ".join(part.version for part in parts),
        parts=tuple(parts),
    )


class JoinedBlob:
    """Several blobs end to end."""

    def __init__(self, blobs: Sequence[storage.Blob], name: str) -> None:
        self._blobs, self._name = blobs, name
        self._edges = list(accumulate((blob.size for blob in blobs), initial=0))
        self.size = self._edges[-1]

    def read_into(self, buffer: Any, offset: int) -> None:
        view = memoryview(buffer)
        check_range(self._name, self.size, offset, view.nbytes)
        for blob, start, size in self._pieces(offset, offset + view.nbytes):
            view = view.cast("B")
            blob.read_into(view[:size], start)
            view = view[size:]

    def read(self, offset: int, size: int) -> bytes:
        check_range(self._name, self.size, offset, size)
        return b"".join(blob.read(*piece) for blob, *piece in self._pieces(offset, offset + size))

    def gather(self, offsets: NDArray[Any] | list[int], out: NDArray[Any]) -> None:
        starts, edges = np.asarray(offsets, np.int64), np.array(self._edges)
        numbers = edges[1:-1].searchsorted(starts, "right")
        inside = starts + out.shape[1] * out.itemsize <= edges[numbers + 1]
        for number in np.unique(numbers[inside]).tolist():
            rows = inside & (numbers == number)
            found = np.empty((np.count_nonzero(rows), out.shape[1]), out.dtype)
            self._blobs[number].gather(starts[rows] - edges[number], found)
            out[rows] = found
        for row in np.flatnonzero(~inside).tolist():
            self.read_into(out[row], int(starts[row]))

    def prefetch(self, offset: int, size: int) -> None:
        for blob, start, count in self._pieces(max(offset, 0), min(offset + size, self.size)):
            blob.prefetch(start, count)

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[storage.Blob, int, int]]:
        """Yield each blob under a range, with the offset and size within it."""
        while start < stop:
            number = bisect.bisect_right(self._edges, start) - 1
            end = min(stop, self._edges[number + 1])
            yield self._blobs[number], start - self._edges[number], end - start
            start = end
