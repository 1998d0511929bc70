"""Divide a column's values among the bars of a chart.

Numbers and times stand in order of value: a bar for each if they are few, and otherwise ranges of
one round width, with a bar apart for outliers on either side. Numbers with a long tail, such as
counts of words, get ranges that grow as 1, 2, 5, 10. Other values stand by frequency.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.protocol import Offsets
from tokenmill.pages.sample import PageSample

MOST_BARS, _COMMONEST = 24, 12
_FENCE = 3  # an outlier lies this many times the middle half's width beyond that half
_LONG_TAIL = 6  # the ratio of the third quartile to the first, above which ranges grow
_TIME_UNITS = ("Y", "M", "D", "m", "s")

Bins = tuple[list[str], Offsets]  # the labels, and each value's place among them


class Bar(NamedTuple):
    label: str
    documents: float  # an estimate, unless every document was sampled
    members: Offsets  # places in the sample


class Distribution(NamedTuple):
    bars: list[Bar]
    is_ordered: bool


def spread_of(sample: PageSample, name: str) -> Distribution:
    column, labels, is_ordered = sample.columns[name], list[str](), False
    bins = np.full(len(sample.weights), -1)
    if column.values:
        values, places = _joined(column.values), np.concatenate(column.places)
        if is_ordered := values.dtype != object:
            places, values = places[np.isfinite(values)], values[np.isfinite(values)]
        if len(values) and is_ordered:
            labels, bins[places] = in_order(values)
        elif len(values):
            labels, bins[places] = _by_frequency(values, sample.weights[places])
    if (bins < 0).any():
        bins[bins < 0] = len(labels)
        labels.append("null or not finite" if is_ordered else "null")
    members = (np.flatnonzero(bins == number) for number in range(len(labels)))
    pairs = zip(labels, members, strict=True)
    return Distribution(
        [Bar(one, sample.weights[own].sum(), own) for one, own in pairs], is_ordered
    )


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Join the runs' values. If sources disagree on what kind they are, all become labels."""
    if len({part.dtype.kind.replace("u", "f").replace("i", "f") for part in parts}) > 1:
        parts = [part.astype(str).astype(object) for part in parts]
    return np.concatenate(parts)


def _by_frequency(values: NDArray[Any], weights: NDArray[np.float64]) -> Bins:
    distinct, found = np.unique(values, return_inverse=True)
    order = np.argsort(-np.bincount(found, weights), kind="stable")
    ranks = np.argsort(order)[found]
    if len(distinct) <= MOST_BARS:
        return distinct[order].tolist(), ranks
    rest = f"{len(distinct) - _COMMONEST:,} other values"
    return [*distinct[order[:_COMMONEST]].tolist(), rest], np.minimum(ranks, _COMMONEST)


def in_order(values: NDArray[Any]) -> Bins:
    """Bin finite numbers or times."""
    if values.dtype.kind == "M":
        return _times(values)
    distinct = np.unique(values)
    if values.dtype.kind == "f" and len(distinct) <= MOST_BARS:
        return [str(value) for value in distinct], distinct.searchsorted(values)
    if values.dtype.kind == "f":
        return _ranges(values, distinct, _spelled)
    return _whole_numbers(values, _spelled)


def _times(values: NDArray[Any]) -> Bins:
    """Count times in the coarsest unit that tells them apart well, or that loses nothing."""
    for unit in _TIME_UNITS:
        coarse = values.astype(f"M8[{unit}]")
        if len(np.unique(coarse)) > MOST_BARS // 4 or (unit == "D" and (coarse == values).all()):
            break
    return _whole_numbers(coarse.view(np.int64), lambda n: str(np.array(int(n), coarse.dtype)))


def _whole_numbers(values: NDArray[Any], spell: Callable[[Decimal], str]) -> Bins:
    distinct = np.unique(values)
    if len(distinct) > MOST_BARS:
        return _ranges(values, distinct, spell)
    low, high = int(distinct[0]), int(distinct[-1])
    if high - low < MOST_BARS:  # a value that no document has gets its empty bar
        distinct = np.array(range(low, high + 1), values.dtype)
    return [spell(Decimal(value)) for value in distinct.tolist()], distinct.searchsorted(values)


def _ranges(values: NDArray[Any], distinct: NDArray[Any], spell: Callable[[Decimal], str]) -> Bins:
    """Bin many distinct values, with a bar for what lies beyond the edges on either side."""
    is_whole = values.dtype.kind != "f"
    exact = [Decimal(str(value)) for value in distinct]
    edges = _edges(exact, is_whole)
    if is_whole:
        ends = [(a, min(b - 1, exact[-1])) for a, b in pairwise(edges)]
        labels = [spell(a) if a >= b else f"{spell(a)} to {spell(b)}" for a, b in ends]
    else:
        labels = [f"{spell(a)} to under {spell(b)}" for a, b in pairwise(edges)]
    labels = [f"under {spell(edges[0])}", *labels, f"{spell(edges[-1])} or more"]
    bins = np.array(edges, object).searchsorted(np.array(exact, object), "right")
    return labels[bins[0] : bins[-1] + 1], (bins - bins[0])[distinct.searchsorted(values)]


def _edges(distinct: list[Decimal], is_whole: bool) -> list[Decimal]:
    """Choose round edges. Quartiles of the distinct values find outliers even among many ties."""
    first, third = distinct[len(distinct) // 4], distinct[3 * len(distinct) // 4]
    if distinct[0] >= 0 and third > _LONG_TAIL * first:
        edges = [_round_width(max(first / 100, Decimal(is_whole)))]
        while len(edges) < MOST_BARS - 1:
            edges.append(_round_width(2 * edges[-1]))
        return edges
    reach = _FENCE * (third - first)
    low, *_, high = (value for value in distinct if first - reach <= value <= third + reach)
    width = _round_width(max((high - low + is_whole) / (MOST_BARS - 4), Decimal(is_whole)))
    return [n * width for n in range(math.floor(low / width), math.floor(high / width) + 2)]


def _round_width(least: Decimal) -> Decimal:
    """Return the first of 1, 2 or 5 times a power of ten that is `least` or more."""
    power = Decimal(1).scaleb(least.adjusted())
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _spelled(number: Decimal) -> str:
    """Spell a number in full, unless it has very many zeros. A year gets no comma."""
    number = number.normalize()
    if not -12 < number.adjusted() < 21:
        return f"{number:e}"
    return f"{number:,f}" if abs(number) >= 10_000 else f"{number:f}"
