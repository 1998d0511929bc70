"""Which documents an export holds, and in what order. Only indexes are read, never ids.

Sources are interleaved by `order.interleave`, which keeps each within about half a document of its
share at every point of the file. The order is made again, batch by batch, each time it is walked.
A shuffle holds 8 bytes for each document.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.order import derive_key, permute
from tokenmill.order.interleave import interleave_spans
from tokenmill.tokens.compose import scan_bounds

BATCH = 1 << 16


class Spans(NamedTuple):
    """Stretches of the sources, in the order of the output."""

    source: Offsets
    starts: Offsets
    lengths: Offsets

    def part(self, which: slice | Offsets) -> "Spans":
        return Spans(self.source[which], self.starts[which], self.lengths[which])


@dataclass(frozen=True)
class Offer:
    """The documents that one source offers: batches of starts and lengths, `size` tokens in all."""

    tokens: Tokens
    size: int
    batches: Callable[[], Iterator[tuple[Offsets, Offsets]]]


def whole(tokens: Tokens, limit: int | None = None) -> Offer:
    """Tokens without an index, as one stretch."""
    size = min(len(tokens), limit or len(tokens))
    return Offer(tokens, size, lambda: iter([(np.array([0]), np.array([size]))]))


def in_order(tokens: Tokens) -> Offer:
    return Offer(
        tokens, len(tokens), lambda: ((b[:-1], np.diff(b)) for _, b in scan_bounds(tokens))
    )


def shuffled_numbers(count: int, seed: int, name: str) -> Iterator[Offsets]:
    key = derive_key(seed, "export", name)
    for first in range(0, count, BATCH):
        yield permute(np.arange(first, min(first + BATCH, count)), count, key)


def shuffled(tokens: Tokens, seed: int, name: str) -> Offer:
    count = tokens.num_documents or 0
    bounds = np.zeros(count + 1, np.int64)
    for first, batch in scan_bounds(tokens):
        bounds[first:][: len(batch)] = batch

    def batches() -> Iterator[tuple[Offsets, Offsets]]:
        for picks in shuffled_numbers(count, seed, name):
            yield bounds[picks], bounds[picks + 1] - bounds[picks]

    return Offer(tokens, len(tokens), batches)


class Arrangement:
    """The output's documents. Without `weights`, every document is there once.

    With them, it ends when the first source runs out. With `limit`, it is the shortest run of
    whole documents that reaches that many tokens.
    """

    def __init__(
        self,
        offers: Mapping[str, Offer],
        weights: Mapping[str, Fraction] | None = None,
        limit: int | None = None,
    ) -> None:
        self.names = list(offers)
        self.sources = [offer.tokens for offer in offers.values()]
        self._offers, self._limit = list(offers.values()), limit
        # A source's pace is how many of its tokens pass while the clock goes from 0 to 1.
        self._paces = [float(offer.size) for offer in self._offers]
        scarcest = None
        if weights:
            scarcest = min(offers, key=lambda name: offers[name].size / weights[name])
            scale = offers[scarcest].size / weights[scarcest]
            self._paces = [float(weights[name] * scale) for name in offers]

        taken, self.documents = np.zeros(len(offers), np.int64), 0
        self.longest, self._last = 0, (0, -1)
        for spans in self.spans():
            self.longest = max(self.longest, int(spans.lengths.max()))
            self._last = int(spans.source[-1]), int(spans.starts[-1] + spans.lengths[-1] - 1)
            np.add.at(taken, spans.source, spans.lengths)
            self.documents += len(spans.source)
        self.taken: dict[str, int] = dict(zip(offers, taken.tolist(), strict=True))
        self.size = int(taken.sum())
        self.left_over = sum(offer.size for offer in self._offers) - self.size
        self.ran_out = scarcest if self.left_over and (not limit or self.size < limit) else None

    def last_id(self) -> int:
        source, offset = self._last
        return int(self.sources[source][offset])

    def spans(self) -> Iterator[Spans]:
        room = self._limit
        batches = [offer.batches() for offer in self._offers]
        for spans in map(Spans._make, interleave_spans(batches, self._paces)):
            if room is not None:
                reached = np.cumsum(spans.lengths)
                if reached[-1] >= room:
                    yield spans.part(slice(int(np.searchsorted(reached, room)) + 1))
                    return
                room -= int(reached[-1])
            yield spans

    def lengths(self) -> Iterator[Offsets]:
        return (spans.lengths for spans in self.spans())
