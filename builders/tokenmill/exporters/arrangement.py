"""Which documents an export holds, and in what order. Only indexes are read, never ids.

Sources are interleaved by `order.interleave`, which keeps each within about half a document of its
share at every point of the file. The order is made again, a page at a time, each time it is walked.
A shuffle of everything holds 8 bytes for each document. A sample looks up only the documents that
it draws, so its memory follows its own size, however large the data.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.order import derive_key, permute
from tokenmill.order.interleave import interleave_spans
from tokenmill.tokens.compose import scan_bounds

PAGE = 1 << 16  # documents whose places are handled at once

_FIRST_DRAW = 256
_SAMPLE_SHARE = 8  # a sample of more than 1 in this many costs as much as the whole index
_NEIGHBOURS = 4096  # reading the bounds of this many documents costs little more than one

Pages = Callable[[], Iterator[tuple[Offsets, Offsets]]]  # of starts and lengths


class Stretches(NamedTuple):
    """Stretches of the sources, in the order of the output."""

    source: Offsets
    starts: Offsets
    lengths: Offsets

    def part(self, which: slice | Offsets) -> "Stretches":
        return Stretches(self.source[which], self.starts[which], self.lengths[which])


@dataclass(frozen=True)
class Offer:
    """The documents that one source offers: pages of starts and lengths, `size` tokens in all."""

    tokens: Tokens
    size: int
    pages: Pages


def whole(tokens: Tokens, limit: int | None = None) -> Offer:
    """Offer tokens that have no index as one stretch."""
    size = min(len(tokens), limit or len(tokens))
    return Offer(tokens, size, lambda: iter([(np.array([0]), np.array([size]))]))


def in_order(tokens: Tokens) -> Offer:
    return Offer(
        tokens, len(tokens), lambda: ((b[:-1], np.diff(b)) for _, b in scan_bounds(tokens))
    )


def shuffled(tokens: Tokens, seed: int, name: str, limit: int | None = None) -> Offer:
    """Offer the documents in a seeded order. `limit` changes the cost, and never the order."""
    count, key = tokens.num_documents or 0, shuffle_key(seed, name)
    if limit and limit * _SAMPLE_SHARE < len(tokens):
        pages = drawn(count, key, _FIRST_DRAW, functools.partial(_look_up, tokens))
        return Offer(tokens, len(tokens), pages)
    bounds = np.zeros(count + 1, np.int64)
    for first, page in scan_bounds(tokens):
        bounds[first:][: len(page)] = page

    def every_page() -> Iterator[tuple[Offsets, Offsets]]:
        for first in range(0, count, PAGE):
            picks = permute(np.arange(first, min(first + PAGE, count)), count, key)
            yield bounds[picks], bounds[picks + 1] - bounds[picks]

    return Offer(tokens, len(tokens), every_page)


def shuffle_key(seed: int, name: str) -> int:
    return derive_key(seed, "export", name)


def drawn(count: int, key: int, first_draw: int, look_up: Callable[[Offsets], Offsets]) -> Pages:
    """Shuffle `count` documents lazily: look them up as they are needed, in draws that double.

    `look_up` takes ascending numbers, and gives a row of starts and a row of lengths.
    """
    draws: list[Offsets] = []

    def pages() -> Iterator[tuple[Offsets, Offsets]]:
        done = 0
        for number in itertools.count():
            if done == count:
                return
            if number == len(draws):
                picks = permute(
                    np.arange(done, min(done + max(done, first_draw), count)), count, key
                )
                order = np.argsort(picks)
                found = np.empty((2, len(picks)), np.int64)
                found[:, order] = look_up(picks[order])
                draws.append(found)
            starts, lengths = draws[number]
            for first in range(0, len(starts), PAGE):
                yield starts[first : first + PAGE], lengths[first : first + PAGE]
            done += len(starts)

    return pages


def _look_up(tokens: Tokens, numbers: Offsets) -> Offsets:
    found = []
    for near in np.split(numbers, np.flatnonzero(np.diff(numbers // _NEIGHBOURS)) + 1):
        bounds, places = tokens.bounds(int(near[0]), int(near[-1]) + 1), near - near[0]
        found.append(np.stack([bounds[places], bounds[places + 1] - bounds[places]]))
    return np.concatenate(found, axis=1)


class DocumentOrder:
    """The documents of an output, in the order in which they are written.

    Without `weights`, every document is there once. With them, the order ends when the first source
    runs out. With `limit`, it is the shortest run of whole documents that reaches that many tokens.
    `without_eos` leaves out the last token of each document.
    """

    def __init__(
        self,
        offers: Mapping[str, Offer],
        weights: Mapping[str, Fraction] | None = None,
        limit: int | None = None,
        without_eos: bool = False,
    ) -> None:
        self.without_eos = without_eos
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
        used = self.size + (self.documents if without_eos else 0)
        self.left_over = sum(offer.size for offer in self._offers) - used
        self.ran_out = scarcest if self.left_over and (not limit or self.size < limit) else None

    def last_id(self) -> int:
        source, offset = self._last
        return int(self.sources[source][offset])

    def spans(self) -> Iterator[Stretches]:
        room = self._limit
        pages = [offer.pages() for offer in self._offers]
        for spans in map(Stretches._make, interleave_spans(pages, self._paces)):
            if self.without_eos:
                spans = spans._replace(lengths=spans.lengths - 1)
            if room is not None:
                reached = np.cumsum(spans.lengths)
                if reached[-1] >= room:
                    yield spans.part(slice(int(np.searchsorted(reached, room)) + 1))
                    return
                room -= int(reached[-1])
            yield spans

    def lengths(self) -> Iterator[Offsets]:
        return (spans.lengths for spans in self.spans())
