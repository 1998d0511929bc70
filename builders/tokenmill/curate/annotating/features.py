"""What a scorer sees of a document: its ids and hashed pairs of ids, weighted by TF-IDF.

A feature that occurs *c* times has the value `(1 + ln c) * idf`, and a document's values are scaled
to length 1, so neither a long document nor a repeated word can run a score up. Training and
scoring use the one loop here.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.compiled import compiled
from tokenmill.ragged import Offsets

PAIR_BITS = 18
PAIRS = 1 << PAIR_BITS  # features; those of single ids come after them
PAIR_FACTOR = 0x9E3779B97F4A7C15

_FACTOR = np.uint64(PAIR_FACTOR)
_DAMPED = (1 + np.log(np.arange(256).clip(1))).astype(np.float32)


class Features(NamedTuple):
    """A sparse matrix with a row for each document, in the order that SciPy takes the parts."""

    values: NDArray[np.float32]
    indices: NDArray[np.int32]
    offsets: Offsets

    def times(self, weights: NDArray[np.float32]) -> NDArray[np.float64]:
        return _times(self.values, self.indices.view(np.uint32), self.offsets, weights)


def features_of(
    ids: NDArray[Any], starts: Offsets, stops: Offsets, idf: NDArray[np.float32]
) -> Features:
    """Give the features of each `ids[start:stop]`. Every id must be below `len(idf) - PAIRS`."""
    ids = np.ascontiguousarray(ids, np.uint16 if ids.dtype == np.uint16 else np.uint32).view()
    ids.flags.writeable = False  # so that one compiled loop serves all arrays
    most = int(np.minimum(2 * (stops - starts), len(idf)).sum()) + 1
    values, indices = np.empty(most, np.float32), np.empty(most, np.uint32)
    offsets = _fill(ids, starts, stops, idf, _DAMPED, values, indices)
    return Features(values[: offsets[-1]], indices[: offsets[-1]].view(np.int32), offsets)


@compiled
def _fill(
    ids: NDArray[Any],
    starts: Offsets,
    stops: Offsets,
    idf: NDArray[np.float32],
    damped: NDArray[np.float32],
    values: NDArray[np.float32],
    indices: NDArray[np.uint32],
) -> Offsets:
    u64 = np.uint64
    tallies, offsets = np.zeros(len(idf), np.uint32), np.zeros(len(starts) + 1, np.int64)
    end = u64(0)
    for row in range(len(starts)):
        begin, start, previous = end, u64(starts[row]), u64(0)
        for at in range(start, u64(stops[row])):
            # A feature is always stored, and the end moves past it only if it is new.
            token = u64(ids[at])
            feature = token + u64(PAIRS)
            indices[end] = feature
            end += u64(tallies[feature] == 0)
            tallies[feature] += 1
            if at > start:
                feature = (previous << u64(32) | token) * _FACTOR >> u64(64 - PAIR_BITS)
                indices[end] = feature
                end += u64(tallies[feature] == 0)
                tallies[feature] += 1
            previous = token
        squares = 0.0
        for at in range(begin, end):
            feature = u64(indices[at])
            tally, tallies[feature] = tallies[feature], 0
            weight = damped[tally] if tally < len(damped) else np.float32(1 + np.log(tally))
            value = values[at] = weight * idf[feature]
            squares += value * value
        if squares:
            scale = np.float32(1 / np.sqrt(squares))
            for at in range(begin, end):
                values[at] *= scale
        offsets[row + 1] = end
    return offsets


@compiled
def _times(
    values: NDArray[np.float32],
    indices: NDArray[np.uint32],
    offsets: Offsets,
    weights: NDArray[np.float32],
) -> NDArray[np.float64]:
    sums = np.zeros(len(offsets) - 1)
    for row in range(len(sums)):
        total = 0.0
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            total += values[at] * weights[indices[at]]
        sums[row] = total
    return sums
