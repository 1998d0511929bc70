"""Put documents into rows, for "documents", "best-fit" and "windows" of uneven length.

Documents are taken in groups of a fixed size, and no row holds documents of two groups, so any
run of groups can be packed without the others. A group's rows are first those that are cut from
one document each, and then, for "best-fit", those that the documents' short ends share.
"""

from dataclasses import dataclass

import numpy as np

from tokenmill.formats.masks import mask_of
from tokenmill.formats.protocol import Tokens
from tokenmill.stream.packing.best_fit import best_fit
from tokenmill.stream.packing.conversations import KeptParts, kept_parts
from tokenmill.stream.packing.pieces import Losses, Numbers, Pieces
from tokenmill.tokens.placement import edges_of, runs

# These three decide which documents share a row, so saved states depend on them.
_MIN_GROUP, _MAX_GROUP = 1 << 11, 1 << 16
_ROWS_A_GROUP = 128  # a group's last row is half empty on average


@dataclass(frozen=True)
class PackingRule:
    """All that decides a packing, besides the documents' lengths and their loss mask."""

    packing: str
    context: int
    group_size: int
    overlong: str | None = None  # None unless the documents are packed as conversations

    @staticmethod
    def of(
        packing: str, context: int, tokens: int, documents: int, overlong: str | None = None
    ) -> "PackingRule":
        wanted = _ROWS_A_GROUP * context * documents // max(tokens, 1)
        return PackingRule(packing, context, min(max(wanted, _MIN_GROUP), _MAX_GROUP), overlong)


def read_for_packing(
    tokens: Tokens, first: int, last: int, rule: PackingRule
) -> tuple[Numbers, PackingRule, KeptParts | None]:
    """Read what `PackedDocuments` takes, for the documents `first` to `last - 1`."""
    bounds = tokens.bounds(first, last)
    if rule.overlong is None:
        return bounds, rule, None
    return bounds, rule, kept_parts(bounds, mask_of(tokens), rule.context, rule.overlong)


class PackedDocuments:
    """The rows of the documents with these `bounds`, in memory that grows with the documents.

    It keeps an entry for each part of a document that begins a row or shares one. An entry that
    fills several rows is cut when they are located. With `parts`, only those go into rows.
    """

    def __init__(self, bounds: Numbers, rule: PackingRule, parts: KeptParts | None = None) -> None:
        context, size = rule.context, rule.group_size
        lengths = np.diff(bounds)
        edges = np.append(np.arange(0, len(lengths), size), len(lengths))
        # Each document has some rows of its own, and may have a tail that shares a row.
        if parts is None:
            if rule.packing == "documents":
                # A last token alone in a row would have no target, and a loss over none is NaN.
                own = -(-np.maximum(lengths - 1, 0) // context)
            else:
                own = lengths // context
            own_before, documents = edges_of(own), np.flatnonzero(own)
            rows, starts, tails = own_before[documents], bounds[documents], lengths % context
        else:
            rest = bounds[parts.documents + 1] - parts.starts
            alone = (rest >= context) | (rule.packing == "documents")
            documents, starts = parts.documents[alone], parts.starts[alone]
            own_before = edges_of(np.bincount(documents, minlength=len(lengths)))
            rows, tails = np.arange(len(documents)), np.zeros_like(lengths)
            tails[parts.documents[~alone]] = rest[~alone]
        shared_before = np.zeros(len(edges), np.int64)

        if rule.packing == "best-fit" and len(lengths):
            ends = np.zeros((len(edges) - 1, min(size, len(lengths))), np.int64)
            ends.flat[: len(lengths)] = tails
            bins = best_fit(ends, context)
            shared_before = edges_of(bins.max(1) + 1)
            first_shared = own_before[edges[1:]] + shared_before[:-1]
            sharing = np.flatnonzero(ends)
            shared_rows = (first_shared[:, None] + bins).ravel()[sharing]
            rows = np.append(rows + shared_before[documents // size], shared_rows)
            starts = np.append(starts, bounds[sharing + 1] - ends.ravel()[sharing])
            order = np.argsort(rows, kind="stable")
            rows, starts = rows[order], starts[order]
            documents = np.append(documents, sharing)[order]

        # A row also reads the token after its last input, as that input's target. A window begins
        # with an EOS instead, and the part of a conversation ends within its row.
        self._longest = context + 1 if parts is None and rule.packing != "windows" else context
        self.losses = Losses() if parts is None else parts.losses
        self.group_rows = own_before[edges] + shared_before  # first rows, then the total
        self.group_starts = bounds[edges]  # first tokens, then the total
        self._rule, self._bounds = rule, bounds
        self._rows, self._starts, self._documents = rows, starts, documents

    def locate(self, rows: Numbers) -> Pieces:
        stops = self._rows.searchsorted(rows, "right")
        begun = self._rows[stops - 1]  # the row in which each row's entries begin
        counts = stops - self._rows.searchsorted(begun)
        firsts = edges_of(counts)
        entries = runs(stops - counts, counts)
        context, documents = self._rule.context, self._documents[entries]
        starts = self._starts[entries] + np.repeat(rows - begun, counts) * context
        lengths = np.minimum(self._bounds[documents + 1] - starts, self._longest)
        return Pieces(starts, lengths, documents, firsts)

    def rows_near(self, group: int, start: int, stop: int) -> Numbers:
        """List some rows of a group, including all of those that hold any of these tokens."""
        own = slice(*self._rows.searchsorted(self.group_rows[group : group + 2]))
        starts, context = self._starts[own], self._rule.context
        near = (starts < stop) & (self._bounds[self._documents[own] + 1] > start)
        rows = [
            np.arange(row + max((start - at) // context - 1, 0), row + (stop - at) // context + 1)
            for row, at in zip(self._rows[own][near].tolist(), starts[near].tolist(), strict=True)
        ]
        return np.concatenate([np.zeros(0, np.int64), *rows])
