"""Best-fit decreasing: the largest item first, each into the fullest bin that has room for it.

Ties go to the earlier item and the earlier bin. One list of items costs a bisection an item, in
Python. Many lists advance together instead, an item of each in one NumPy call.
"""

from bisect import bisect_left, insort

import numpy as np

from tokenmill.stream.packing.pieces import Numbers

_BIN_BITS = 20  # so a list has at most 2**20 items
_TOGETHER_FROM = 8  # lists; for fewer, NumPy's cost for a call outweighs the bisections
_ITEMS_A_WIDTH = 32


def best_fit(sizes: Numbers, capacity: int) -> Numbers:
    """Choose each item's bin, or -1 if its size is 0. Each row of `sizes` has bins of its own."""
    # Twice the capacity fits, so room that is short of an item wraps round to more than any bin's.
    unsigned = np.min_scalar_type(max(2 * capacity, 2**16 - 1))
    order = np.argsort((capacity - sizes).astype(unsigned), axis=1, kind="stable")
    falling = np.take_along_axis(sizes, order, 1)
    if len(sizes) >= _TOGETHER_FROM:
        chosen = _together(falling.astype(unsigned), capacity)
    else:
        chosen = np.array([_alone(items, capacity) for items in falling])
    bins = np.empty_like(sizes)
    np.put_along_axis(bins, order, chosen, 1)
    return np.where(sizes > 0, bins, -1)


def _alone(sizes: Numbers, capacity: int) -> Numbers:
    bins: list[int] = []  # sorted; each is its free room, then its number, in one integer
    chosen = []
    for size in (sizes << _BIN_BITS).tolist():
        at = bisect_left(bins, size)
        entry = (bins.pop(at) if at < len(bins) else capacity << _BIN_BITS | len(bins)) - size
        insort(bins, entry)
        chosen.append(entry)
    return np.array(chosen, np.int64) % (1 << _BIN_BITS)


def _together(sizes: Numbers, capacity: int) -> Numbers:
    """Pack many lists at once. An empty bin has the most room, so it is chosen only last."""
    lists, items = sizes.shape
    room = np.full((lists, items), capacity, sizes.dtype)
    flat_room, list_starts = room.reshape(-1), np.arange(lists) * items
    columns, chosen = np.ascontiguousarray(sizes.T), np.empty((items, lists), np.int64)
    opened = 0
    for first in range(0, items, _ITEMS_A_WIDTH):
        some = slice(first, first + _ITEMS_A_WIDTH)
        reachable = room[:, : opened + _ITEMS_A_WIDTH]  # an item opens one bin at most
        for column, bins in zip(columns[some], chosen[some], strict=True):
            (reachable - column[:, None]).argmin(1, out=bins)
            flat_room[list_starts + bins] -= column
        opened = max(opened, int(chosen[some].max()) + 1)
    return chosen.T
