"""Interleave sources by weight, with random access.

The sources are the leaves of a Huffman tree. Of the first n rows that reach a fork, n times the
lighter side's share, rounded, go to that side. A fork is off by at most half a row, and the forks
above a leaf grow at least as the Fibonacci numbers do, so in every prefix a source is within 1.7
rows of its share. A row costs the depth of its leaf, and all of it is in integers.
"""

import heapq
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenmill.errors import UsageError

_U64 = np.uint64
_LOW, _HALF = _U64(2**32 - 1), _U64(32)


class _Fork(NamedTuple):
    share: int  # of the lighter side, in units of 2**-64
    light: "_Fork | int"
    heavy: "_Fork | int"


class Mix:
    """Decides which source gives each row. Only the ratios of `weights` matter; 0 excludes one."""

    def __init__(self, weights: Sequence[Fraction | int]) -> None:
        self._sources = len(weights)
        scale = math.lcm(*(int(weight.denominator) for weight in weights))
        heap: list[tuple[int, int, _Fork | int]] = [
            (int(weight.numerator) * (scale // int(weight.denominator)), source, source)
            for source, weight in enumerate(weights)
            if weight > 0
        ]
        if not heap:
            raise UsageError("Every weight is 0. Give at least one source a weight above 0.")
        heapq.heapify(heap)
        for age in range(len(weights), len(weights) + len(heap) - 1):
            (less, _, light), (more, _, heavy) = heapq.heappop(heap), heapq.heappop(heap)
            share = -(-(less << 64) // (less + more))
            heapq.heappush(heap, (less + more, age, _Fork(share, light, heavy)))
        self._root = heap[0][2]

    def pick(self, rows: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the source of each of `rows` (1-D), and how many rows it gave before."""
        numbers = np.asarray(rows, np.int64).astype(_U64)
        sources, ordinals = np.empty((2, len(numbers)), np.int64)
        pending = [(self._root, np.arange(len(numbers)), numbers)]
        while pending:
            node, where, numbers = pending.pop()
            if isinstance(node, int):
                sources[where], ordinals[where] = node, numbers
            elif where.size:
                before = _rounded(numbers, node.share)
                light = _rounded(numbers + _U64(1), node.share) > before
                pending.append((node.light, where[light], before[light]))
                pending.append((node.heavy, where[~light], (numbers - before)[~light]))
        return sources, ordinals

    def counts(self, n: int) -> list[int]:
        """Count how many of the first `n` rows each source gives."""
        counts = [0] * self._sources
        pending = [(self._root, int(n))]
        while pending:
            node, rows = pending.pop()
            if isinstance(node, int):
                counts[node] = rows
            else:
                light = (rows * node.share + 2**63) >> 64
                pending += [(node.light, light), (node.heavy, rows - light)]
        return counts

    def first_row(self, ordinals: Sequence[int | None]) -> int | None:
        """Find the first row at which any source gives the row that `ordinals` names for it.

        This is the inverse of `pick`. A source with None is not asked about.
        """

        def among(node: _Fork | int) -> int | None:
            """Find that first row, counted among the rows that reach `node`."""
            if isinstance(node, int):
                return ordinals[node]
            rows = []
            if (light := among(node.light)) is not None:
                rows.append((((light + 1) << 64) - 2**63 - 1) // node.share)
            if (heavy := among(node.heavy)) is not None:
                rows.append(((heavy << 64) + 2**63) // (2**64 - node.share))
            return min(rows, default=None)

        return among(self._root)


def _rounded(numbers: NDArray[np.uint64], share: int) -> NDArray[np.uint64]:
    """Compute (numbers * share + 2**63) >> 64, in halves because NumPy has no wider product."""
    high, low = numbers >> _HALF, numbers & _LOW
    share_high, share_low = _U64(share >> 32), _U64(share % 2**32)
    middle = high * share_low + (low * share_low >> _HALF)
    carry = low * share_high + (middle & _LOW) + _U64(2**31)
    return np.asarray(high * share_high + (middle >> _HALF) + (carry >> _HALF), _U64)
