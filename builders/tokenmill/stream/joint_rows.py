"""Read the rows of many local sources as if they were one source.

NumPy's cost for each call would otherwise be paid for every source in a step, and a step of a wide
mix has a row or two from each. Sources whose rows are laid out alike are put end to end, so that
one read and one `fill` serve them all. Each packer still locates its own rows, for many steps at
a time.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.formats.flat import is_plain_file
from tokenmill.formats.protocol import Tokens
from tokenmill.storage.read_ahead import ScatteredReads
from tokenmill.stream.packing.pieces import Pieces
from tokenmill.stream.picks import Picks, grouped
from tokenmill.stream.source import SourceRows
from tokenmill.stream.token_ranges import TokenRanges
from tokenmill.tokens.compose import Restated, files_of
from tokenmill.tokens.labels import MaskInSign
from tokenmill.tokens.placement import edges_of
from tokenmill.tokens.view_tokens import JoinedViews, ViewTokens, flattened
from tokenmill.tokens.wrapper import Wrapper

_ROWS_A_SOURCE, _MOST_TOKENS = 256, 1 << 27  # that are located at once


def joinable(sources: Mapping[int, SourceRows]) -> list[list[int]]:
    """Sort the slots of `sources` into sets that can be read as one."""
    sets: dict[Hashable, list[int]] = {}
    for slot in sorted(sources):
        kind = _kind(sources[slot]) if len(sources) > 1 else None
        sets.setdefault(kind or slot, []).append(slot)
    return list(sets.values())


def _kind(source: SourceRows) -> Hashable:
    """Return what sources must share to be joined, or None for one that is read on its own."""
    packer, tokens = source.packer, _stored(source.tokens)
    if not source.is_local:
        return None
    if isinstance(tokens, ViewTokens):
        store = id(tokens.base_tokens)
    elif all(map(is_plain_file, files_of([tokens]))):
        store = 0
    else:
        return None
    layout = packer.first_input, packer.last_is_input, source.tokens.eos_id
    return store, tokens.dtype, type(source.tokens) is MaskInSign, *layout


def _stored(tokens: Tokens) -> Tokens:
    """Take off the mask, and the wrappers that change no id."""
    while type(tokens) is MaskInSign or (
        isinstance(tokens, Restated) and type(tokens).read_into is Wrapper.read_into
    ):
        tokens = tokens.base
    return tokens


def _end_to_end(parts: Sequence[Tokens]) -> Tokens:
    views = [part for part in parts if isinstance(part, ViewTokens)]
    return JoinedViews(views) if len(views) == len(parts) else flattened(parts)


class _Located(NamedTuple):
    steps: range
    pieces: Pieces
    edges: list[int]  # where each step's rows begin, and then the number of rows


class JointRows:
    """The `slots` of the sources of `picks`, which are one of the sets that `joinable` gave."""

    def __init__(
        self, picks: Picks, slots: list[int], by_document: bool, reads: ScatteredReads
    ) -> None:
        self._sources, self._slots = picks.sources, slots
        self._by_document, self._reads = by_document, reads
        each = [picks.sources[slot].tokens for slot in slots]
        self.tokens = _end_to_end(list(map(_stored, each)))
        if masks := [one.stored_mask for one in each if type(one) is MaskInSign]:
            self.tokens = MaskInSign(self.tokens, _end_to_end(masks))
        self._starts = np.full(len(picks.ends), -1)  # by slot; -1 for those of other sets
        self._starts[slots] = edges_of(np.array(list(map(len, each))))[:-1]
        self._located: _Located | None = None
        self._removed: tuple[list[TokenRanges | None], TokenRanges | None] = ([], None)

    def locate(self, picks: Picks, steps: range) -> Pieces:
        """Find where, in `tokens`, the rows lie that these sources give to `steps`."""
        ahead = self._located
        if ahead is None or not _is_within(steps, ahead.steps):
            count = len(steps)
            goes_on = ahead and steps[-1] - ahead.steps[-1] in range(1, len(steps) * steps.step + 1)
            # On slow storage, locating many steps would hold up this one.
            if ahead and goes_on and count > 1 and not self._reads.batches_ahead(1):
                context = self._sources[self._slots[0]].packer.context
                rows = min(_ROWS_A_SOURCE * len(self._slots), _MOST_TOKENS // context)
                count = max(min(8 * len(ahead.steps), rows // picks.slots.shape[1]), count)
            ahead = self._locate(picks, range(steps.start, picks.steps.stop, steps.step)[:count])
            self._located = ahead
        at = ahead.steps.index(steps.start)
        return ahead.pieces.span(ahead.edges[at], ahead.edges[at + len(steps)])

    def _locate(self, picks: Picks, steps: range) -> _Located:
        slots, rows = picks.slots[at := picks.among(steps)], picks.rows[at]
        own = self._starts[slots] >= 0
        slots, rows, found, places = slots[own], rows[own], [], []
        for slot, where in grouped(slots):
            pieces = self._sources[slot].packer.locate(rows[where], self._by_document)
            documents = pieces.documents if self._by_document else None
            found.append(
                Pieces(pieces.starts + self._starts[slot], pieces[1], documents, pieces[3])
            )
            places.append(where)
        back = np.empty_like(rows)
        back[np.concatenate(places)] = np.arange(len(rows))
        return _Located(steps, Pieces.concatenate(found).take(back), edges_of(own.sum(1)).tolist())

    def removed(self, picks: Picks) -> TokenRanges | None:
        """Return the ranges of `tokens` that are padding at the steps of `picks`."""
        if not picks.removed:
            return None
        each, (known, joint) = list(map(picks.removed.get, self._slots)), self._removed
        if list(map(id, each)) != list(map(id, known)):
            joint = TokenRanges.union(
                TokenRanges(ranges.starts + start, ranges.stops + start)
                for ranges, start in zip(each, self._starts[self._slots], strict=True)
                if ranges is not None
            )
            self._removed = each, joint
        return joint


def _is_within(steps: range, others: range) -> bool:
    return steps.start in others and others[others.index(steps.start) :][: len(steps)] == steps
