"""Cut runs of row numbers among readers."""

from collections.abc import Sequence
from itertools import pairwise

Span = tuple[int, int]  # the first row, and the one after the last


def even_spans(rows: int, count: int) -> list[Span]:
    """Cut rows into `count` spans, longer ones first, so that ranks differ by at most one row."""
    size, extra = divmod(rows, count)
    edges = [number * size + min(number, extra) for number in range(count + 1)]
    return list(pairwise(edges))


def rows_between(spans: Sequence[Span], first: int, last: int) -> list[Span]:
    """Find rows `first` to `last - 1` of the spans laid end to end."""
    found, passed = [], 0
    for start, stop in spans:
        low, high = max(first - passed, 0), min(last - passed, stop - start)
        if low < high:
            found.append((start + low, start + high))
        passed += stop - start
    return found


def even_part(spans: Sequence[Span], readers: int, index: int) -> list[Span]:
    """Cut the rows into `readers` equal runs and return one, or none if `index` is too high."""
    parts = even_spans(_rows(spans), readers)
    return rows_between(spans, *parts[index]) if index < readers else []


def dealt_evenly(spans: Sequence[Span], readers: int, index: int) -> list[Span]:
    """Deal the spans in turn. Readers with too many rows then pass their last to the others."""
    hands = [spans[each::readers] for each in range(readers)]
    dues = [stop - start for start, stop in even_spans(_rows(spans), readers)]
    spare = [
        span
        for hand, due in zip(hands, dues, strict=True)
        for span in rows_between(hand, due, _rows(hand))
    ]
    lacking = [max(0, due - _rows(hand)) for hand, due in zip(hands, dues, strict=True)]
    taken = sum(lacking[:index])
    own = rows_between(hands[index], 0, dues[index])
    return own + rows_between(spare, taken, taken + lacking[index])


def _rows(spans: Sequence[Span]) -> int:
    return sum(stop - start for start, stop in spans)
