"""Interleave documents of unequal sizes, so that each source gets its share of bytes or tokens.

Every source runs on one clock, at the speed of its weight. A document falls due when its source
reaches it, and documents go out as they fall due, the lower source first in a tie. Sizes arrive a
batch at a time, and the order does not depend on where the batches are cut.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

_Ints = NDArray[np.int64]


class Turn(NamedTuple):
    """Some mixed documents: `counts[source]` of each source, end to end, then put in `order`."""

    counts: dict[int, int]
    order: _Ints

    @property
    def sources(self) -> _Ints:
        """Return the source of each document, in order."""
        return np.repeat(list(self.counts), list(self.counts.values()))[self.order]


class SizeMix:
    """Mixes documents by size. `offer` a batch for each source not `waiting`, then `take` a turn.

    `due` says which point of a document its source must reach. `given` is how much each source has
    given so far, and is all that a resume needs.
    """

    def __init__(
        self,
        weights: Sequence[float],
        due: Literal["start", "middle"],
        given: Sequence[int] | None = None,
    ) -> None:
        self.given = list(given or [0] * len(weights))
        self._weights = weights
        self._before_end = 1.0 if due == "start" else 0.5
        self._batches: dict[int, tuple[NDArray[np.float64], _Ints]] = {}  # due times, and ends

    def waiting(self, source: int) -> bool:
        return source in self._batches

    def offer(self, source: int, sizes: _Ints) -> None:
        if len(sizes):
            ends = self.given[source] + np.cumsum(sizes, dtype=np.int64)
            self._batches[source] = (ends - sizes * self._before_end) / self._weights[source], ends

    def take(self, until: float = math.inf) -> Turn | None:
        """Take the documents due before any not yet offered. None if none is due by `until`."""
        if not self._batches:
            return None
        now, first_out = min(
            (ends[-1] / self._weights[source], source)
            for source, (_, ends) in self._batches.items()
        )
        if now > until:
            now, first_out = until, len(self._weights)
        counts, times = {}, []
        for source, (due, ends) in sorted(self._batches.items()):
            count = int(np.searchsorted(due, now, "right" if source <= first_out else "left"))
            if not count:
                continue
            counts[source], self.given[source] = count, int(ends[count - 1])
            times.append(due[:count])
            if count < len(due):
                self._batches[source] = due[count:], ends[count:]
            else:
                del self._batches[source]
        return Turn(counts, np.argsort(np.concatenate(times), kind="stable")) if counts else None


def interleave_spans(
    sources: Sequence[Iterable[tuple[_Ints, _Ints]]], paces: Sequence[float]
) -> Iterator[tuple[_Ints, _Ints, _Ints]]:
    """Mix each source's batches of (starts, lengths) into batches of (source, starts, lengths).

    A source gives the documents whose middle lies within its first `pace` tokens, so at every
    point it is within about half a document of its share.
    """
    mix = SizeMix(paces, "middle")
    streams = {number: iter(source) for number, source in enumerate(sources) if paces[number]}
    held: dict[int, _Ints] = {}
    while True:
        for number, stream in streams.items():
            while not mix.waiting(number) and (batch := next(stream, None)) is not None:
                held[number] = np.stack(batch)
                mix.offer(number, batch[1])
        if (turn := mix.take(until=1)) is None:
            return
        taken = [held[number][:, :count] for number, count in turn.counts.items()]
        held.update({number: held[number][:, count:] for number, count in turn.counts.items()})
        starts, lengths = np.concatenate(taken, axis=1).take(turn.order, axis=1)
        yield turn.sources, starts, lengths
