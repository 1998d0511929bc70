"""Read an arrangement's ids in order, in the output's type, through one small buffer.

Neighbouring documents of a source are read as one stretch, and a buffer's short stretches with one
call for each source. Where the output's type is narrower than the input's, every id is checked, at
the cost of one pass over a buffer that is in cache.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tokenmill.errors import DataError
from tokenmill.exporters.arrangement import DocumentOrder, Stretches
from tokenmill.formats.protocol import Ids, Tokens
from tokenmill.report import progress
from tokenmill.storage.read_ahead import ReadAhead

BUFFER_TOKENS = 1 << 20

_LONG_STRETCH = 1 << 16  # from this mean length on, a call for each costs less than a second copy


def _joined(stretches: Stretches) -> Stretches:
    """Drop the empty stretches, and join those that follow each other in one source."""
    source, starts, lengths = stretches.part(np.flatnonzero(stretches.lengths))
    apart = np.ones(len(starts), bool)
    apart[1:] = (source[1:] != source[:-1]) | (starts[1:] != starts[:-1] + lengths[:-1])
    heads = np.flatnonzero(apart)
    return Stretches(source[heads], starts[heads], np.add.reduceat(lengths, heads))


def _bufferfuls(arrangement: DocumentOrder) -> Iterator[Stretches]:
    """Cut the arrangement into parts that fit the buffer, prefetching long remote stretches."""
    for page in map(_joined, arrangement.spans()):
        ends, total = np.cumsum(page.lengths), int(page.lengths.sum())
        ahead: dict[int, ReadAhead] = {}
        for low in range(0, total, BUFFER_TOKENS):
            high = min(low + BUFFER_TOKENS, total)
            first, last = int(ends.searchsorted(low, "right")), int(ends.searchsorted(high))
            part = page.part(np.arange(first, last + 1))
            before = low - (ends[first] - page.lengths[first])
            part.starts[0] += before
            part.lengths[0] -= before
            part.lengths[-1] -= ends[last] - high
            source = arrangement.sources[page.source[last]]
            if source.info.remote and page.lengths[last] >= BUFFER_TOKENS:
                if last not in ahead:
                    ahead = {last: ReadAhead(source, int(page.starts[last] + page.lengths[last]))}
                ahead[last].reached(int(part.starts[-1]))
            yield part


def read_stretches(sources: Sequence[Tokens], stretches: Stretches, out: Ids) -> Ids:
    """Fill `out` from its start with stretches, none of them empty. Return the filled part."""
    out = out[: stretches.lengths.sum()]
    is_long = len(out) >= _LONG_STRETCH * len(stretches.starts)
    if is_long or len(out) > BUFFER_TOKENS or any(source.dtype != out.dtype for source in sources):
        _read_each(sources, stretches, out)
        return out
    order = np.lexsort((stretches.starts, stretches.source))  # as stored, so that reads can merge
    source, starts, lengths = stretches.part(order)
    found, edges = np.empty_like(out), np.append(0, np.cumsum(lengths))
    runs = source.searchsorted(np.arange(len(sources) + 1)).tolist()
    for tokens, first, last in zip(sources, runs, runs[1:], strict=False):
        if first < last:
            into = found[edges[first] : edges[last]]
            tokens.read_ranges(starts[first:last], lengths[first:last], into)
    places = np.empty_like(order)
    places[order] = edges[:-1]
    pieces = map(slice, places.tolist(), (places + stretches.lengths).tolist())
    return np.concatenate(list(map(found.__getitem__, pieces)), out=out)


def _each(sources: Sequence[Tokens], stretches: Stretches) -> Iterator[tuple[Tokens, int, int]]:
    for number, start, length in np.column_stack(stretches).tolist():
        yield sources[number], start, length


def _read_each(sources: Sequence[Tokens], stretches: Stretches, out: Ids) -> None:
    filled = 0
    for source, start, length in _each(sources, stretches):
        if source.info.dtype == out.dtype:
            source.read_into(out[filled : filled + length], start)
        else:
            out[filled : filled + length] = source[start : start + length]
        filled += length


def converted(
    ids: Ids, dtype: np.dtype[Any], sources: Sequence[Tokens], stretches: Stretches
) -> Ids:
    """Convert the `ids` of `stretches` to `dtype`. An error says where one does not fit."""
    largest = np.iinfo(dtype).max
    if (np.iinfo(ids.dtype).max > largest and ids.max() > largest) or (
        ids.dtype.kind == "i" and ids.min() < 0
    ):
        for source, start, length in _each(sources, stretches):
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


def read_ids(arrangement: DocumentOrder, dtype: np.dtype[Any]) -> Iterator[Ids]:
    """Yield the arrangement's ids. Each array is valid only until the next is asked for."""
    buffer = np.empty(BUFFER_TOKENS, common_dtype(arrangement.sources))
    with progress("writing", arrangement.size) as advance:
        for stretches in _bufferfuls(arrangement):
            ids = read_stretches(arrangement.sources, stretches, buffer)
            yield converted(ids, dtype, arrangement.sources, stretches)
            advance(len(ids))


class ArrayFeed:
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
