"""Shuffle range(n) without storing it.

A number is a cell of a grid, near square, that just holds n cells. A Feistel network slides each
line of the grid by a keyed hash of its number, then each column, four times over. The few values
that land past n go through again. O(1) memory and O(1) time a value.

On a tiny grid some orders would come more often than others, so up to 64 numbers are instead
ranked by a keyed hash of each.
"""

import hashlib
import json
import math
import operator

import numpy as np
from numpy.typing import ArrayLike, NDArray

Keys = NDArray[np.uint64]

_ROUNDS = 8
_TINY = 64
_U64 = np.uint64
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_ROUND_OFFSETS = [_U64(turn * _GOLDEN_RATIO % 2**64) for turn in range(1, _ROUNDS + 1)]
_HALF = _U64(32)


def derive_key(seed: int, *parts: str | int) -> int:
    """Derive a 64-bit key for one use of a seed, unrelated to the key for any other `parts`."""
    words = [part if isinstance(part, str) else operator.index(part) for part in (seed, *parts)]
    digest = hashlib.blake2b(json.dumps(words).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def subkeys(keys: int | Keys, numbers: NDArray[np.int64] | int) -> Keys:
    """Derive from `keys` a further key for each of `numbers`, such as the numbers of passes."""
    steps = np.atleast_1d(numbers).astype(_U64) + _U64(1)
    return _scramble(steps * _U64(_GOLDEN_RATIO) + np.asarray(keys, _U64))


def permute(indices: ArrayLike, n: int, key: int | Keys) -> NDArray[np.int64]:
    """Send `indices` through the permutation of range(n) that `key` names, one for all or each."""
    return _walk(indices, n, key, backwards=False)


def unpermute(indices: ArrayLike, n: int, key: int | Keys) -> NDArray[np.int64]:
    """Undo `permute`: find the indices that it sends to these values."""
    return _walk(indices, n, key, backwards=True)


def _walk(indices: ArrayLike, n: int, key: int | Keys, backwards: bool) -> NDArray[np.int64]:
    given = np.asarray(indices, np.int64)
    values = given.ravel().astype(_U64)
    n = operator.index(n)
    if not values.size:
        return given.copy()
    if int(values.max()) >= n:
        raise IndexError(f"A permutation of range({n}) was asked for a value outside it.")
    keys = subkeys(key, 0)
    if n <= _TINY:
        hashes = subkeys(keys[:, None], np.arange(n))
        if backwards:
            found = np.take_along_axis(hashes.argsort(axis=1), given.reshape(len(keys), -1), 1)
            return np.reshape(found, given.shape)
        ranks = (hashes < subkeys(keys, given.ravel())[:, None]).sum(axis=1, dtype=np.int64)
        return np.reshape(ranks, given.shape)
    network = _feistel_backwards if backwards else _feistel
    values = network(values, n, keys)
    astray = np.flatnonzero(values >= _U64(n))
    while astray.size:
        values[astray] = network(values[astray], n, keys[astray] if keys.size > 1 else keys)
        astray = astray[values[astray] >= _U64(n)]
    return values.view(np.int64).reshape(given.shape)


def _feistel(values: Keys, n: int, keys: Keys) -> Keys:
    side = math.isqrt(n - 1) + 1
    moving_size, still_size = _U64(-(-n // side)), _U64(side)
    moving, still = np.divmod(values, still_size)
    for offset in _ROUND_OFFSETS:
        slide = _slide(still, keys + offset, moving_size)
        slide += moving
        # This takes a remainder without dividing: a difference that wraps round is the larger.
        moving, still = still, np.minimum(slide, slide - moving_size)
        moving_size, still_size = still_size, moving_size
    return moving * still_size + still


def _feistel_backwards(values: Keys, n: int, keys: Keys) -> Keys:
    side = math.isqrt(n - 1) + 1
    first_size, second_size = _U64(-(-n // side)), _U64(side)
    still, moved = np.divmod(values, second_size)
    for offset in reversed(_ROUND_OFFSETS):
        before = (moved + second_size - _slide(still, keys + offset, second_size)) % second_size
        still, moved = before, still
        first_size, second_size = second_size, first_size
    return still * second_size + moved


def _slide(lines: Keys, keys: Keys, size: np.uint64) -> Keys:
    """Compute how far each line moves, which is less than `size`."""
    slide = _scramble(lines + keys)
    slide >>= _HALF
    slide *= size
    slide >>= _HALF
    return slide


def _scramble(values: Keys) -> Keys:
    """Mix the bits of each value in place, with the finaliser of SplitMix64."""
    values ^= values >> _U64(30)
    values *= _U64(0xBF58476D1CE4E5B9)
    values ^= values >> _U64(27)
    values *= _U64(0x94D049BB133111EB)
    values ^= values >> _U64(31)
    return values
