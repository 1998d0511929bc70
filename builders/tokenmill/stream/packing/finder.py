"""Cut rows where their documents end, for "concat" with boundaries.

The plain way searches the index for each row. For local data the index is also read through, a
little with each row that was looked up the plain way, so that no start and no step waits for it.
What is kept of it are marks: every bound if there is room, and else the first of each page. Rows
that lie among the marks are cut all at once, with one small read each at most.
"""

import threading
import weakref
from typing import Any

import numpy as np

from tokenmill.errors import DataError, TokenmillError
from tokenmill.formats.protocol import Tokens
from tokenmill.storage.read_ahead import ScatteredReads
from tokenmill.stream.packing.pieces import Numbers, Pieces
from tokenmill.tokens.index_pages import IndexPages
from tokenmill.tokens.placement import around, edges_of, runs

_MOST_HELD = 1 << 23  # marks of all sources together, so 64 MiB; pages may take as much again
_SHORTEST_PAGE, _LONG_PAGE, _MOST_PAGES = 32, 1024, 1 << 22
_READ_FOR_A_ROW = 8192  # bounds, which take about twice as long as a row's plain search
_READ_AT_ONCE = 1 << 16

_held: dict[int, int] = {}  # marks, by the `id` of each living finder


def search_index(tokens: Tokens, start: int, stop: int) -> Pieces:
    """Cut one row by a search of the index. The marks must give the same pieces."""
    first, total, count = tokens.document_at(start), tokens.num_documents or 0, 16
    while (bounds := tokens.bounds(first, min(first + count, total)))[-1] < stop:
        if first + count >= total:
            raise DataError(f"The document index stops short of token {stop:,}. Rebuild it.")
        count *= 4
    cuts = np.minimum(np.maximum(bounds, start), stop)
    lengths = cuts[1:] - cuts[:-1]
    (inside,) = lengths.nonzero()
    return Pieces(cuts[inside], lengths[inside], first + inside, np.array([0, len(inside)]))


def _page_size(documents: int) -> int:
    """Choose how many documents lie between marks, by the room that other finders have left."""
    held = sum(list(_held.values()))
    if held + documents <= _MOST_HELD:
        return 1
    page = max(_SHORTEST_PAGE, -(-documents // _MOST_PAGES))
    return page if held + documents // page <= 2 * _MOST_HELD else max(page, _LONG_PAGE)


class DocumentFinder:
    """Finds the documents in ranges of `tokens`. Threads may share it."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self._count = tokens, tokens.num_documents or 0
        self._reads, self._pages = ScatteredReads(), IndexPages(tokens)
        self._page = _page_size(self._count)
        self._room = np.empty(-(-self._count // self._page) + 1, np.int64)
        _held[id(self)] = len(self._room)
        weakref.finalize(self, _held.pop, id(self), 0)
        self._marks = self._room[:0]  # those that are known
        self._can_mark, self._marking = not tokens.info.remote, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return DocumentFinder, (self._tokens,)

    def cut(self, starts: Numbers, stops: Numbers) -> Pieces:
        """Return a row for each range, of which there is at least one, with a piece a document."""
        if (later := stops > self._reach(self._marks)).any():
            self._mark(int(later.sum()) * _READ_FOR_A_ROW)
        marks = self._marks
        is_marked = stops <= self._reach(marks)
        if is_marked.all():
            return self._by_marks(marks, starts, stops)
        searched = self._by_search(starts[~is_marked], stops[~is_marked])
        if not is_marked.any():
            return searched
        both = [searched, self._by_marks(marks, starts[is_marked], stops[is_marked])]
        return Pieces.concatenate(both).take(is_marked.argsort(kind="stable").argsort())

    @staticmethod
    def _reach(marks: Numbers) -> int:
        return int(marks[-1]) if len(marks) else 0

    def _mark(self, documents: int) -> None:
        """Read on through the index by about so many documents, unless another thread does."""
        if not (self._can_mark and self._marking.acquire(blocking=False)):
            return
        try:
            page, first = self._page, max(len(self._marks) - 1, 0) * self._page
            size = -(-min(documents, _READ_AT_ONCE) // page) * page
            for at in range(first, min(first + documents, self._count), size):
                bounds = self._tokens.bounds(at, min(at + size, self._count))
                found = np.append(bounds[:-1:page], bounds[-1])
                self._room[at // page : at // page + len(found)] = found
                self._marks = self._room[: at // page + len(found)]
        except TokenmillError:  # the step whose rows lie at the fault will report it
            self._can_mark = False
        finally:
            self._marking.release()

    def _by_search(self, starts: Numbers, stops: Numbers) -> Pieces:
        ranges, found = list(zip(starts.tolist(), stops.tolist(), strict=True)), {}

        def look_up(first: int, stop: int) -> None:
            for row in range(first, stop):
                found[row] = search_index(self._tokens, *ranges[row])

        self._reads.start(len(ranges), look_up)()
        return Pieces.concatenate([found[row] for row in range(len(ranges))])

    def _by_marks(self, marks: Numbers, starts: Numbers, stops: Numbers) -> Pieces:
        bounds, (lows, highs) = marks, around(marks, starts, stops)
        if (page := self._page) > 1:
            pages = np.sort(runs(lows, highs - lows))
            firsts = pages[np.diff(pages, prepend=-1) > 0] * page
            bounds = self._pages.read(firsts, np.minimum(self._count - firsts, page), self._reads)
            lows, highs = around(bounds, starts, stops)
        counts = highs - lows
        places = runs(lows, counts)
        cuts = np.maximum(bounds[places], starts.repeat(counts))
        lengths = np.minimum(bounds[places + 1], stops.repeat(counts)) - cuts
        (inside,) = lengths.nonzero()  # leaves out empty documents, and the seams between pages
        numbers = places[inside]
        if page > 1:
            read, numbers = np.divmod(numbers, page + 1)
            numbers += firsts[read]
        return Pieces(cuts[inside], lengths[inside], numbers, inside.searchsorted(edges_of(counts)))
