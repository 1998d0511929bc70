"""How far to fetch ahead of a reader that goes straight on.

The distance starts at 4 MiB and grows with what has been read, up to 32 MiB, so a reader that
stops early has wasted little. All readers together get a quarter of a disk cache at most, so that
what is fetched ahead never pushes out what is being read. Data that is decoded in blocks is always
asked for a block ahead. Hints change how soon bytes arrive, and never which ones.
"""

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np

_NEAREST, _FARTHEST = 4 << 20, 32 << 20
_SHARE_OF_CACHE = 4


class _Info(Protocol):
    """The part of a `TokenInfo` that says how tokens are stored."""

    @property
    def dtype(self) -> "np.dtype[Any]": ...

    @property
    def block_tokens(self) -> int | None: ...

    @property
    def cache_limit(self) -> int | None: ...


class _Tokens(Protocol):
    @property
    def info(self) -> _Info: ...

    def __len__(self) -> int: ...

    def prefetch(self, start: int, stop: int) -> None: ...


def bytes_ahead(
    consumed: int, cache_limit: int | None = None, readers: int = 1, *, guessed: bool = False
) -> int:
    """The distance after `consumed` bytes in a row, for one of `readers` that share a cache.

    Where it is only `guessed` that the reader will go on, it is a quarter of the way come so far.
    """
    distance = min(consumed // 4 if guessed else max(consumed, _NEAREST), _FARTHEST)
    return min(distance, cache_limit // (_SHARE_OF_CACHE * readers)) if cache_limit else distance


def tokens_ahead(info: _Info, consumed: int = 0, readers: int = 1) -> int:
    """The same distance, in tokens."""
    width = info.dtype.itemsize
    distance = bytes_ahead(consumed * width, info.cache_limit, readers) // width
    return max(distance, info.block_tokens or 1)


class ReadAhead:
    """Keeps hints going ahead of one reader of `tokens`, which will not read past `stop`."""

    def __init__(self, tokens: _Tokens, stop: int | None = None, readers: int = 1) -> None:
        self._tokens, self._readers = tokens, readers
        self._stop = len(tokens) if stop is None else min(stop, len(tokens))
        self._first = self._hinted = 0
        self._quiet = range(0)  # positions at which no new hint is due

    def reached(self, position: int) -> None:
        """The reader goes on from the token `position`. This is cheap enough to call at any rate.

        After a step back, or a long jump, the distance starts small again.
        """
        if position in self._quiet:
            return
        info = self._tokens.info
        farthest = self._hinted + _FARTHEST // info.dtype.itemsize
        if not (self._quiet and self._quiet.start <= position <= farthest):
            self._first = self._hinted = position
        distance = tokens_ahead(info, position - self._first, self._readers)
        start, stop = max(position, self._hinted), min(position + distance, self._stop)
        self._quiet = range(position, position + distance // 4 + 1)
        if start < stop:
            self._hinted = stop
            self._tokens.prefetch(start, stop)
