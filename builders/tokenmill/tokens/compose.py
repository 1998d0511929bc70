"""Views of `Tokens`: join, cut, repeat, and find documents. None copies a token.

Documents are kept where the input has them. A cut also ends a document, so one that a view cuts
through becomes the pieces that remain.
"""

import bisect
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tokenmill.errors import DataError, UsageError
from tokenmill.formats.agreement import refuse_mixed_tokenizers
from tokenmill.formats.concat import Concat, joined_columns
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Backing, Ids, Names, Offsets, Place, TokenInfo, Tokens
from tokenmill.report import progress
from tokenmill.storage.checksums import digest
from tokenmill.storage.read_ahead import ReadAhead
from tokenmill.tokens.wrapper import Wrapper

if TYPE_CHECKING:
    import pyarrow as pa

MAX_REPEATS = 1_000_000
_SCAN_TOKENS = 1 << 20
_SCAN_DOCUMENTS = 1 << 18


def concatenate(parts: Sequence[Tokens]) -> Tokens:
    """Join `parts` end to end, in a dtype that holds them all. Their tokenizers must agree."""
    refuse_mixed_tokenizers((f"Entry {n + 1}", part.info) for n, part in enumerate(parts))
    return parts[0] if len(parts) == 1 else Concat(parts)


def files_of(parts: Sequence[Tokens]) -> list[Tokens]:
    """List what `parts` are made of, end to end, with every `Concat` opened up."""
    return [
        f for part in parts for f in (files_of(part.parts) if isinstance(part, Concat) else [part])
    ]


def span(tokens: Tokens, start: int, stop: int) -> Tokens:
    """Take tokens `start` to `stop - 1`."""
    ranges = _checked(tokens, [(start, stop)])
    return tokens if stop - start == len(tokens) else _Excerpt(tokens, ranges[:, 0], ranges[:, 1])


def skip(tokens: Tokens, ranges: Iterable[tuple[int, int]] | Offsets) -> Tokens:
    """Leave out the half-open `ranges`, which may touch, overlap and come in any order."""
    cuts = _checked(tokens, ranges if isinstance(ranges, np.ndarray) else list(ranges))
    cuts = cuts[cuts[:, 0] < cuts[:, 1]]
    if not len(cuts):
        return tokens
    cuts = cuts[np.argsort(cuts[:, 0])]
    starts = np.concatenate([[0], np.maximum.accumulate(cuts[:, 1])])
    return _Excerpt(tokens, starts, np.append(cuts[:, 0], len(tokens)))


def repeat(tokens: Tokens, times: int) -> Tokens:
    if not 0 <= times <= MAX_REPEATS:
        raise UsageError(f"Cannot repeat {times:,} times: give 0 to {MAX_REPEATS:,}.")
    return concatenate([tokens] * times) if times else span(tokens, 0, 0)


def with_bounds(tokens: Tokens, eos_id: int | None = None) -> Tokens:
    """Give documents to tokens that have no index, by one scan that ends each after an EOS.

    What follows the last EOS is a document too. The bounds take 8 bytes a document.
    """
    if tokens.num_documents is not None:
        return tokens
    eos_id = tokens.eos_id if eos_id is None else eos_id
    if eos_id is None:
        raise UsageError(
            "These tokens have no document index and do not state their EOS. "
            "Pass eos_id (--eos-id) to cut them after each one."
        )
    bounds = np.concatenate(list(eos_bounds(tokens, eos_id)))
    return Restated(tokens, dataclasses.replace(tokens.info, eos_id=eos_id), bounds)


def eos_bounds(tokens: Tokens, eos_id: int) -> Iterator[Offsets]:
    """Scan `tokens`, and yield in pieces the bounds of documents that end after each EOS."""
    yield np.zeros(1, np.int64)
    with progress("finding documents", len(tokens)) as advance:
        for start, ids in scan(tokens):
            yield np.flatnonzero(ids == eos_id) + (start + 1)
            advance(len(ids))
    if len(tokens) and tokens[-1] != eos_id:
        yield np.array([len(tokens)], np.int64)


def with_info(tokens: Tokens, info: TokenInfo) -> Tokens:
    """Return the same tokens with more known about them, such as their EOS."""
    return tokens if info == tokens.info else Restated(tokens, info)


def as_samples(tokens: Tokens, length: int) -> Tokens:
    """Treat each run of `length` tokens as one training sample, without reading any index."""
    rows, rest = divmod(len(tokens), length)
    if rest or tokens.num_documents not in (None, rows):
        raise DataError(
            f"{tokens.locate(0).file} should hold rows of {length:,} tokens, but its "
            f"{len(tokens):,} tokens do not lie in such rows. "
            "It is other data, or a part is missing."
        )
    info = dataclasses.replace(tokens.info, row_length=length, rows_are_samples=True)
    return _EqualRows(tokens, info)


def scan(
    tokens: Tokens, size: int = _SCAN_TOKENS, *, start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, Ids]]:
    """Yield every token in order, as (offset, ids). Each step overwrites the last one's ids."""
    stop = len(tokens) if stop is None else stop
    buffer = np.empty(min(size, stop - start), tokens.dtype)
    ahead = ReadAhead(tokens, stop)
    for at in range(start, stop, size):
        ids = buffer[: stop - at]
        tokens.read_into(ids, at)
        ahead.reached(at + len(ids))
        yield at, ids


def scan_bounds(
    tokens: Tokens, start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, Offsets]]:
    """Yield the index of documents `start` to `stop - 1` in pieces, as (first, bounds)."""
    count = tokens.num_documents or 0 if stop is None else stop
    for first in range(start, count, _SCAN_DOCUMENTS):
        yield first, tokens.bounds(first, min(first + _SCAN_DOCUMENTS, count))


def _checked(tokens: Tokens, ranges: ArrayLike) -> Offsets:
    pairs = np.asarray(ranges).reshape(-1, 2)
    wrong = (pairs[:, 0] < 0) | (pairs[:, 0] > pairs[:, 1]) | (pairs[:, 1] > len(tokens))
    if wrong.any():
        start, stop = pairs[wrong][0]
        raise UsageError(
            f"The range {start:,} to {stop:,} is reversed or outside the {len(tokens):,} tokens."
        )
    return pairs.astype(np.int64)


def documents_at(tokens: Tokens, offsets: Offsets) -> tuple[Offsets, Offsets]:
    """Return the number and the start of the document that holds each of the ascending `offsets`.

    A few are found by bisection, and many in one pass over the index.
    """
    numbers, starts = np.empty((2, len(offsets)), np.int64)
    if len(offsets) * 10_000 < (tokens.num_documents or 0):
        for place, offset in enumerate(offsets.tolist()):
            numbers[place] = number = tokens.document_at(offset)
            starts[place] = tokens.bounds(number, number + 1)[0]
        return numbers, starts
    for first, bounds in scan_bounds(tokens):
        inside = slice(*offsets.searchsorted(bounds[[0, -1]]))
        places = bounds.searchsorted(offsets[inside], "right") - 1
        numbers[inside], starts[inside] = first + places, bounds[places]
    return numbers, starts


class _Excerpt(Tokens):
    """Ascending, disjoint ranges of `base`, end to end."""

    def __init__(self, base: Tokens, starts: Offsets, stops: Offsets) -> None:
        kept = starts < stops
        self._base, self._starts, self._stops = base, starts[kept], stops[kept]
        self._edges = np.concatenate([[0], np.cumsum(self._stops - self._starts)])
        row = base.info.row_length
        whole_rows = row and not (self._starts % row).any() and not (self._stops % row).any()
        cut = dataclasses.replace(base.info, row_length=None, rows_are_samples=False)
        self.info = base.info if whole_rows else cut

    def __len__(self) -> int:
        return int(self._edges[-1])

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Yield the ranges of `base` that make up tokens `start` to `stop - 1` of this excerpt."""
        number = int(self._edges.searchsorted(start, "right")) - 1
        while start < stop:
            low = int(self._starts[number] + start - self._edges[number])
            size = min(stop, int(self._edges[number + 1])) - start
            yield low, low + size
            start, number = start + size, number + 1

    def read_into(self, out: Ids, start: int) -> None:
        for low, high in self._pieces(start, start + len(out)):
            self._base.read_into(out[: high - low], low)
            out = out[high - low :]

    def gather(self, starts: Offsets, out: Ids) -> None:
        if not out.size:
            return
        numbers = self._edges.searchsorted(starts, "right") - 1
        # A row that crosses a cut is in range in `base` too: it is read with the rest, then again.
        self._base.gather(starts - self._edges[numbers] + self._starts[numbers], out)
        for row in np.flatnonzero(starts + out.shape[1] > self._edges[numbers + 1]).tolist():
            self.read_into(out[row], int(starts[row]))

    def prefetch(self, start: int, stop: int) -> None:
        for low, high in self._pieces(start, min(stop, len(self))):
            self._base.prefetch(low, high)

    def backing(self) -> Backing:
        return self._base.backing()

    def locate(self, offset: int) -> Place:
        return self._base.locate(next(self._pieces(offset, offset + 1))[0])

    @lazy
    def _documents(self) -> tuple[list[int], list[int]]:
        """Each range's first document in `base`, and in this view, where the total follows."""
        ends = np.stack([self._starts, self._stops - 1], axis=1)
        first, last = documents_at(self._base, ends.ravel())[0].reshape(-1, 2).T
        return first.tolist(), [0, *np.cumsum(last - first + 1).tolist()]

    @property
    def num_documents(self) -> int | None:
        return None if self._base.num_documents is None else self._documents[1][-1]

    def bounds(self, first: int, last: int) -> Offsets:
        if self._base.num_documents is None:
            return super().bounds(first, last)
        theirs, ours = self._documents
        out = np.full(last - first + 1, len(self), np.int64)
        at, stop = first, min(last + 1, ours[-1])
        while at < stop:
            number = bisect.bisect_right(ours, at) - 1
            count = min(stop, ours[number + 1]) - at
            low = theirs[number] + at - ours[number]
            starts = self._base.bounds(low, low + count - 1) - self._starts[number]
            out[at - first : at - first + count] = starts.clip(0) + self._edges[number]
            at += count
        return out

    @lazy
    def mask(self) -> Tokens | None:
        mask = self._base.mask
        return None if mask is None else _Excerpt(mask, self._starts, self._stops)

    def column_table(self, first: int, last: int, names: Names = None) -> "pa.Table | None":
        if self._base.num_documents is None:
            return None
        (theirs, ours), runs = self._documents, []
        while first < last:
            number = bisect.bisect_right(ours, first) - 1
            count, low = min(last, ours[number + 1]) - first, theirs[number] + first - ours[number]
            runs.append((self._base.column_table(low, low + count, names), count))
            first += count
        return joined_columns(runs)

    def identity(self) -> str:
        ranges = self._starts.tobytes() + self._stops.tobytes()
        return digest(self._base.identity().encode() + ranges)


class Restated(Wrapper):
    """`base` under other `info`, and optionally with bounds of its own."""

    def __init__(self, base: Tokens, info: TokenInfo, bounds: Offsets | None = None) -> None:
        super().__init__(base, info)
        self._bounds = bounds

    @property
    def has_bounds(self) -> bool:
        return self._bounds is not None

    @property
    def num_documents(self) -> int | None:
        return self.base.num_documents if self._bounds is None else len(self._bounds) - 1

    def bounds(self, first: int, last: int) -> Offsets:
        if self._bounds is None:
            return self.base.bounds(first, last)
        return self._bounds[first : last + 1].copy()

    def column_table(self, first: int, last: int, names: Names = None) -> "pa.Table | None":
        return self.base.column_table(first, last, names) if self._bounds is None else None

    def document_at(self, offset: int) -> int:
        if self._bounds is None:
            return self.base.document_at(offset)
        return int(self._bounds.searchsorted(offset, "right")) - 1

    def identity(self) -> str:
        if self._bounds is None:
            return self.base.identity()
        return digest(f"{self.base.identity()} cut after {self.eos_id}".encode())


class _EqualRows(Restated):
    """`base`, with a document every `info.row_length` tokens."""

    def __init__(self, base: Tokens, info: TokenInfo) -> None:
        super().__init__(base, info)
        assert info.row_length
        self._row_length = info.row_length

    @property
    def num_documents(self) -> int:
        return len(self) // self._row_length

    def bounds(self, first: int, last: int) -> Offsets:
        return np.arange(first, last + 1, dtype=np.int64) * self._row_length

    def document_at(self, offset: int) -> int:
        return offset // self._row_length

    def column_table(self, first: int, last: int, names: Names = None) -> None:
        """Give no columns, since a row is not a document of `base`."""
