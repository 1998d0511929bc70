"""The endless order of one source: pass after pass over its rows, each pass shuffled anew.

A block shuffle permutes runs of `block_rows` rows, takes them `window` at a time and permutes the
rows of each window, so a reader needs only one window at hand. O(1) memory and time a row.

A run whose context changes shuffles rows of its longest context, and cuts each into `parts`. The
parts are shuffled again within a "part window" of rows that come one after another. At the edge of
a part window the same tokens have been read whatever `parts` is, so the context can change there.
Part windows lie inside the windows of a block shuffle, so a reader needs no more at hand for them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenmill.errors import UsageError
from tokenmill.order.permutation import Keys, permute, subkeys, unpermute

Numbers = NDArray[np.int64]

_BLOCK_ORDER, _SHORT_SLOT, _ROW_ORDER, _PART_ORDER = range(4)
_PART_WINDOWS_A_PASS, _MAX_PART_WINDOW = 100, 4096


class Window(NamedTuple):
    """A run of ordinals, and the blocks of rows that they go through."""

    ordinals: range
    blocks: list[range]


@dataclass(frozen=True)
class Shuffle:
    """The order of `n` rows in every pass, and its inverse.

    `n` and `block_rows` count whole rows. The methods count parts: part j of row r is numbered
    `r * parts + j`, and a pass has `n * parts` ordinals.
    """

    n: int
    mode: bool | Literal["blocks"]
    key: int
    block_rows: int = 4096
    window: int = 8
    parts: int = 1

    def __post_init__(self) -> None:
        if self.mode not in (True, False, "blocks"):
            raise UsageError(f'shuffle is {self.mode!r}; it must be True, False or "blocks".')

    def rows(self, ordinals: ArrayLike) -> Numbers:
        """Return the row, or the part of one, that comes at each of `ordinals` (1-D)."""
        passes, places = np.divmod(np.asarray(ordinals, np.int64), self.n * self.parts)
        if not self.mode or not places.size:
            return places
        keys = subkeys(self.key, passes)
        if self.parts == 1:
            return self._whole_rows(places, keys)
        firsts, sizes = self._part_windows(places // self.parts, keys)
        part_keys = subkeys(subkeys(keys, _PART_ORDER), firsts)
        places = _permute_within(places, firsts * self.parts, sizes * self.parts, part_keys)
        places, part = np.divmod(places, self.parts)
        return self._whole_rows(places, keys) * self.parts + part

    def ordinals(self, rows: Numbers, passes: Numbers) -> Numbers:
        """Find when each of `rows` comes in its one of `passes`. This is the inverse of `rows`."""
        places = rows
        if self.mode and rows.size:
            keys = subkeys(self.key, passes)
            places = self._whole_places(rows // self.parts, keys)
            if self.parts > 1:
                firsts, sizes = self._part_windows(places, keys)
                part_keys = subkeys(subkeys(keys, _PART_ORDER), firsts)
                places = places * self.parts + rows % self.parts
                windows = firsts * self.parts, sizes * self.parts
                places = _permute_within(places, *windows, part_keys, unpermute)
        return passes * (self.n * self.parts) + places

    def next_edge(self, ordinal: int) -> int:
        """Find the first ordinal from this one on at which a part window begins."""
        done, place = divmod(ordinal, self.n * self.parts)
        windows = self._part_windows(np.array([place // self.parts]), subkeys(self.key, done))
        first, size = (int(numbers[0]) * self.parts for numbers in windows)
        return ordinal if place == first else ordinal - place + first + size

    def window_at(self, ordinal: int) -> Window:
        """Find the window of a block shuffle that holds `ordinal`, so that it can be fetched."""
        done, place = divmod(ordinal // self.parts, self.n)
        keys = subkeys(self.key, done)
        short = self._short_slot(keys)
        window, first, size = (int(one[0]) for one in self._windows(np.array([place]), short))
        slots = np.arange(window * self.window, min((window + 1) * self.window, self._count))
        starts = (self._blocks(slots, short, keys) * self.block_rows).tolist()
        first, parts = first + done * self.n, self.parts
        return Window(
            range(first * parts, (first + size) * parts),
            [range(at * parts, min(at + self.block_rows, self.n) * parts) for at in starts],
        )

    def _whole_rows(self, places: Numbers, keys: Keys) -> Numbers:
        if self.mode != "blocks":
            return permute(places, self.n, keys)

        short = self._short_slot(keys)
        windows, firsts, sizes = self._windows(places, short)
        row_keys = subkeys(subkeys(keys, _ROW_ORDER), windows)
        places = _permute_within(places, firsts, sizes, row_keys)
        slots, inside = np.divmod(self._spread(places, short), self.block_rows)
        return self._blocks(slots, short, keys) * self.block_rows + inside

    def _whole_places(self, rows: Numbers, keys: Keys) -> Numbers:
        if self.mode != "blocks":
            return unpermute(rows, self.n, keys)

        slots = short = self._short_slot(keys)
        blocks, inside = np.divmod(rows, self.block_rows)
        if last := self._count - 1:
            others = unpermute(np.minimum(blocks, last - 1), last, subkeys(keys, _BLOCK_ORDER))
            slots = np.where(blocks == last, short, others + (others >= short))
        places = slots * self.block_rows + inside - self._lack * (slots > short)
        windows, firsts, sizes = self._windows(places, short)
        row_keys = subkeys(subkeys(keys, _ROW_ORDER), windows)
        return _permute_within(places, firsts, sizes, row_keys, unpermute)

    def _part_windows(self, places: Numbers, keys: Keys) -> tuple[Numbers, Numbers]:
        """Return the first place and the size, in whole rows, of each place's part window."""
        width = min(max(self.n // _PART_WINDOWS_A_PASS, 1), _MAX_PART_WINDOW) if self.mode else 1
        starts, sizes = np.zeros_like(places), np.full_like(places, self.n)
        if self.mode == "blocks":
            _, starts, sizes = self._windows(places, self._short_slot(keys))
        firsts = places - (places - starts) % width
        return firsts, np.minimum(starts + sizes - firsts, width)

    @property
    def _count(self) -> int:
        return -(-self.n // self.block_rows)

    @property
    def _lack(self) -> int:
        """How many rows the last block is short of a whole one."""
        return -self.n % self.block_rows

    def _short_slot(self, keys: Keys) -> Numbers:
        """Say when in each pass the short last block comes."""
        return (subkeys(keys, _SHORT_SLOT) % np.uint64(self._count)).astype(np.int64)

    def _spread(self, places: Numbers, short: Numbers) -> Numbers:
        """Renumber places in a pass as if the short block were whole."""
        return places + self._lack * (places >= (short + 1) * self.block_rows - self._lack)

    def _windows(self, places: Numbers, short: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """Return the number, first place and size of the window that holds each place."""
        whole = self.window * self.block_rows
        windows, short_window = self._spread(places, short) // whole, short // self.window
        firsts = windows * whole - self._lack * (windows > short_window)
        stops = (windows + 1) * whole - self._lack * (windows >= short_window)
        return windows, firsts, np.minimum(stops, self.n) - firsts

    def _blocks(self, slots: Numbers, short: Numbers, keys: Keys) -> Numbers:
        last = self._count - 1
        if not last:
            return np.zeros_like(slots)
        others = np.minimum(slots - (slots > short), last - 1)
        return np.where(slots == short, last, permute(others, last, subkeys(keys, _BLOCK_ORDER)))


def _permute_within(
    places: Numbers,
    firsts: Numbers,
    sizes: Numbers,
    keys: Keys,
    move: Callable[[Numbers, int, Keys], Numbers] = permute,
) -> Numbers:
    """Move each place within its window, which has a first place, a size and a key."""
    moved = np.empty_like(places)
    for size in set(sizes.tolist()):  # all but a few windows are of one size
        alike = sizes == size
        moved[alike] = firsts[alike] + move(places[alike] - firsts[alike], size, keys[alike])
    return moved
