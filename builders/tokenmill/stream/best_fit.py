"""Best-fit decreasing: the largest item first, each into the fullest bin that has room for it.

Ties go to the earlier item and the earlier bin. One bisection an item.
"""

from bisect import bisect_left, insort

import numpy as np

from tokenmill.stream.pieces import Numbers

_BIN_BITS = 20


def best_fit(sizes: Numbers, capacity: int) -> tuple[Numbers, Numbers]:
    """`(items, edges)`: bin *b* holds `items[edges[b]:edges[b + 1]]`, in ascending order.

    Items of size 0 go nowhere. There are at most 2**20 items.
    """
    items = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    bins: list[int] = []  # sorted; each is its free room, then its number, in one integer
    chosen = []
    for size in (sizes[items] << _BIN_BITS).tolist():
        at = bisect_left(bins, size)
        entry = (bins.pop(at) if at < len(bins) else capacity << _BIN_BITS | len(bins)) - size
        insort(bins, entry)
        chosen.append(entry)
    homes = np.array(chosen, np.int64) % (1 << _BIN_BITS)
    edges = np.concatenate([[0], np.bincount(homes).cumsum()])
    return items[np.lexsort((items, homes))], edges
