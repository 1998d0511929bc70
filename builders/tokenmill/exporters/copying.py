"""Read an arrangement's ids in order, in the output's type, through one small buffer.

Neighbouring documents of a source are read as one stretch. Where the output's type is narrower than
the input's, every id is checked, at the cost of one pass over a buffer that is in cache.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tokenmill.errors import DataError
from tokenmill.exporters.arrangement import Arrangement
from tokenmill.formats.protocol import Ids, Tokens
from tokenmill.report import progress
from tokenmill.storage.read_ahead import ReadAhead

BUFFER_TOKENS = 1 << 20

_Stretch = tuple[Tokens, int, int]  # a source, a start and a length


def _stretches(arrangement: Arrangement) -> Iterator[_Stretch]:
    for source, starts, lengths in arrangement.spans():
        apart = (source[1:] != source[:-1]) | (starts[1:] != starts[:-1] + lengths[:-1])
        heads = np.flatnonzero(np.append(True, apart))
        sources = map(arrangement.sources.__getitem__, source[heads].tolist())
        sizes = np.add.reduceat(lengths, heads)
        yield from zip(sources, starts[heads].tolist(), sizes.tolist(), strict=True)


def _bufferfuls(stretches: Iterable[_Stretch]) -> Iterator[list[_Stretch]]:
    group: list[_Stretch] = []
    room = BUFFER_TOKENS
    for source, start, length in stretches:
        ahead = ReadAhead(source, start + length) if length >= room and source.info.remote else None
        while length >= room:
            if ahead:
                ahead.reached(start)
            yield [*group, (source, start, room)]
            start, length = start + room, length - room
            group, room = [], BUFFER_TOKENS
        if length:
            group.append((source, start, length))
            room -= length
    if group:
        yield group


def read_stretches(stretches: Iterable[_Stretch], out: Ids) -> Ids:
    """Fill `out` from its start, and return the part that was filled."""
    filled = 0
    for source, start, length in stretches:
        if source.info.dtype == out.dtype:
            source.read_into(out[filled : filled + length], start)
        else:
            out[filled : filled + length] = source[start : start + length]
        filled += length
    return out[:filled]


def converted(ids: Ids, dtype: np.dtype[Any], stretches: Iterable[_Stretch]) -> Ids:
    """`ids`, read from `stretches`, as `dtype`. An error says where one does not fit."""
    largest = np.iinfo(dtype).max
    if (np.iinfo(ids.dtype).max > largest and ids.max() > largest) or (
        ids.dtype.kind == "i" and ids.min() < 0
    ):
        for source, start, length in stretches:
            found = source[start : start + length].astype(np.int64)
            for at in np.flatnonzero((found < 0) | (found > largest))[:1].tolist():
                file, offset = source.locate(start + at)
                way_out = (
                    "Pass --dtype uint32." if largest < found[at] < 2**31 else "Check the input."
                )
                raise DataError(
                    f"Token {offset:,} of {file or 'the input'} has the id {found[at]:,}, which "
                    f"{dtype.name} cannot hold. {way_out}"
                )
    return ids.view(dtype) if ids.itemsize == dtype.itemsize else ids.astype(dtype)


def common_dtype(sources: Iterable[Tokens]) -> np.dtype[Any]:
    return np.result_type(*{source.dtype for source in sources})


def read_ids(arrangement: Arrangement, dtype: np.dtype[Any]) -> Iterator[Ids]:
    """Each array is valid until the next is asked for."""
    buffer = np.empty(BUFFER_TOKENS, common_dtype(arrangement.sources))
    with progress("writing", arrangement.size) as advance:
        for stretches in _bufferfuls(_stretches(arrangement)):
            ids = read_stretches(stretches, buffer)
            yield converted(ids, dtype, stretches)
            advance(len(ids))


class Cutter:
    """Hands out a stream of arrays in pieces of any length."""

    def __init__(self, arrays: Iterable[Ids]) -> None:
        self._arrays = iter(arrays)
        self._rest: Ids = np.empty(0, np.int64)

    def take(self, count: int) -> Iterator[Ids]:
        while count:
            if not len(self._rest):
                self._rest = next(self._arrays)
            piece, self._rest = self._rest[:count], self._rest[count:]
            count -= len(piece)
            yield piece
