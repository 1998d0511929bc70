"""`restrict={step: view}`: find what a view lacks of a stream's sources, as ranges of their tokens.

A view and the source that it restricts lie over one base, which the source may be itself. The
view's pieces cover some ranges of that base, and the rest is removed. Finding them reads the tables
of both once, and no token. For a large view the result is kept in the cache folder.

A state records only a checksum of each set of ranges. So it stays small, holds no path, and accepts
any view that removes the same tokens.
"""

import functools
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tokenmill import storage
from tokenmill.counts import parse_count
from tokenmill.errors import UsageError
from tokenmill.formats.concat import Concat
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.stream.packing.cache import SavedWork
from tokenmill.stream.packing.pieces import Numbers
from tokenmill.stream.token_ranges import TokenRanges
from tokenmill.tokens.compose import Restated
from tokenmill.tokens.placement import edges_of
from tokenmill.tokens.view_tokens import ViewTokens, flattened, view_under

_PIECES_AT_A_TIME = 1 << 20
_SAVED_FROM = 1 << 22  # documents; a smaller view is read again in a fraction of a second


class Restriction(NamedTuple):
    """What a state records of the tokens that one view removes from one source."""

    step: int  # the first at which they are padding
    checksum: str  # of their ranges
    tokens: int


def parse_restrict(given: Any) -> dict[int, list[Any]]:
    """Return the views of each step. A step may have one, or a list of one for each dataset."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise UsageError("restrict must be a dict of views by step, as in {1000: 'cleaner'}.")
    views: dict[int, list[Any]] = {}
    for step, value in given.items():
        own = views.setdefault(parse_count(step, "A step in restrict", 0), [])
        own += value if isinstance(value, list | tuple) else [value]
    return dict(sorted(views.items()))


class RestrictingView:
    """One split of a view, ready to say what it lacks of any source over the same base."""

    def __init__(self, corpus: Corpus, split: str, cache: storage.Cache) -> None:
        if corpus.base is None:
            raise UsageError(
                f"restrict takes a view, and {storage.shown(corpus.location)} is none. Pass what "
                "`select`, `dedup` or `decontaminate` wrote from the stream's data, and no copy."
            )
        bases, self._cache = corpus.base.sources(split), cache
        self._whole = flattened(list(bases.values()))
        self._kept = list(corpus.splits.get(corpus.base.split_named(split), {}).values())
        starts = accumulate(map(len, bases.values()), initial=0)
        self._starts: dict[str, list[int]] = {}  # where each source of the base lies, by identity
        for tokens, start in zip(bases.values(), starts, strict=False):
            self._starts.setdefault(tokens.identity(), []).append(start)

    def lacks_of(self, tokens: Tokens) -> TokenRanges | None:
        """Find the tokens of a source that the view lacks. None if it is other data."""
        view = view_under(tokens)
        over_base = view is not None and view.base_identity == self._whole.identity()
        if over_base or tokens.identity() in self._starts:
            find = functools.partial(self._find, tokens, view if over_base else None)
            if sum(one.num_documents or 0 for one in (tokens, *self._kept)) < _SAVED_FROM:
                return find()
            kept = " ".join(one.identity() for one in (self._whole, *self._kept))
            saved = SavedWork(tokens, f"lacks {kept}", self._cache, lambda _: np.append(*find()))
            return TokenRanges(*saved.summary.reshape(2, -1))
        if isinstance(tokens, Restated):
            return self.lacks_of(tokens.base)
        if isinstance(tokens, Concat):  # such as `open_tokens` gives of several sources
            starts = accumulate(map(len, tokens.parts), initial=0)
            found = [
                TokenRanges(ranges.starts + start, ranges.stops + start)
                for ranges, start in zip(map(self.lacks_of, tokens.parts), starts, strict=False)
                if ranges is not None
            ]
            return TokenRanges.union(found) if found else None
        return None

    def _find(self, tokens: Tokens, view: ViewTokens | None) -> TokenRanges:
        if view is None:  # a base may hold one content twice, and then either copy's gaps count
            starts = np.array(self._starts[tokens.identity()])
            _, lows, highs = self._gaps.overlaps(starts, np.full_like(starts, len(tokens)))
            return TokenRanges.of(lows, highs)
        found = []
        for own_starts, base_starts, sizes in _pieces(view):
            pieces, lows, highs = self._gaps.overlaps(base_starts, sizes)
            found.append(TokenRanges.of(own_starts[pieces] + lows, own_starts[pieces] + highs))
        return TokenRanges.union(found)

    @functools.cached_property
    def _gaps(self) -> TokenRanges:
        """The ranges of the base that are in none of the view's sources."""
        views = [view for view in map(view_under, self._kept) if view is not None]
        if len(views) < len(self._kept):  # the view leaves this split as the base has it
            return TokenRanges()
        covered = TokenRanges.union(
            TokenRanges.of(starts, starts + sizes)
            for view in views
            for _, starts, sizes in _pieces(view)
        )
        return covered.gaps(0, len(self._whole))


def _pieces(view: ViewTokens) -> Iterator[tuple[Numbers, Numbers, Numbers]]:
    """Give a view's pieces in lots: where each starts in the view and in the base, and its size."""
    pieces, start = view.as_pieces, 0
    for first in range(0, pieces.num_documents, _PIECES_AT_A_TIME):
        placed = pieces.placement(first, min(first + _PIECES_AT_A_TIME, pieces.num_documents))
        edges = start + edges_of(placed.sizes)
        start = int(edges[-1])
        yield edges[:-1], placed.starts, placed.sizes
