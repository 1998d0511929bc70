"""Write down and count what one command takes out of one split, and work out the new weights."""

from collections import Counter
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.curate import removed
from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.curate.choice import RANGE_IN, Choice, Cuts
from tokenmill.documents import arrays
from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Offsets
from tokenmill.formats.view import Removed
from tokenmill.order.weights import shares_of
from tokenmill.tokens.placement import Placement

PASSAGE = "passage"  # the reason of a range that is cut out of a document that stays

_FINEST_WEIGHT = 10**18  # a denominator; exact sums would have thousands of digits


class Tally:
    """`add_rows` takes rows of `removed.parquet`."""

    def __init__(
        self, add_rows: Callable[[Mapping[str, Any]], None], candidates: Candidates, choice: Choice
    ) -> None:
        self._add_rows, self.candidates, self.choice = add_rows, candidates, choice
        self.documents: Counter[tuple[str, str]] = Counter()  # removed, by source and reason
        self.tokens: Counter[tuple[str, str]] = Counter()  # removed or cut, likewise
        self.cuts = 0
        self._grouped: dict[str, Counter[str]] = {}  # the tokens that each source gives each group

    def add(self, chunk: Chunk, placement: Placement, cuts: Cuts | None) -> None:
        labels = self.choice.labels[chunk.among_all]
        if len(gone := np.flatnonzero(labels < 0)):
            self._remove(chunk, gone, placement.take(gone))
        if cuts and len(cuts.starts):
            self._add_rows(cuts.rows)
            self.cuts += len(cuts.starts)
            self.tokens[chunk.source, PASSAGE] += int((cuts.stops - cuts.starts).sum())
        if self.choice.regrouped and self.candidates.corpus.weights:
            sizes = np.bincount(labels[labels >= 0], chunk.lengths[labels >= 0]).astype(np.int64)
            own = self._grouped.setdefault(chunk.source, Counter())
            own.update({self.choice.names[n]: int(sizes[n]) for n in np.flatnonzero(sizes)})

    def _remove(self, chunk: Chunk, gone: Offsets, placement: Placement) -> None:
        """Write a row for each part of the documents at the places `gone` in `chunk`."""
        candidates, choice = self.candidates, self.choice
        reasons = (~choice.labels[chunk.among_all][gone]).astype(np.int64)
        columns = {"reason": removed.words(choice.reasons, reasons)}
        if choice.evidence:
            columns |= choice.evidence(gone + chunk.among_all.start)
        numbers = placement.numbers
        if placement.firsts is not None:
            parts = placement.part_starts()
            numbers, owners = numbers[parts], placement.owners[parts]
            columns = {
                name: arrays.take(values, owners)
                if isinstance(values, pa.Array)
                else values[owners]
                for name, values in columns.items()
            }
        if (holders := columns.pop(RANGE_IN, None)) is not None:
            for name in ("offset", "stop"):
                columns[name] = arrays.with_nulls(columns[name], holders == numbers)
        self._add_rows(removed.named(candidates, numbers) | columns)
        lengths = chunk.lengths[gone]
        for place, reason in enumerate(choice.reasons):
            if count := int(np.count_nonzero(reasons == place)):
                self.documents[chunk.source, reason] += count
                self.tokens[chunk.source, reason] += int(lengths[reasons == place].sum())

    def by_reason(self) -> Removed:
        """Return the documents and tokens that went for each reason. A cut counts as a document."""
        documents, tokens = totals(self.documents, 1), totals(self.tokens, 1)
        documents[PASSAGE] += self.cuts
        return {reason: [documents[reason], tokens[reason]] for reason in tokens}

    def weights(self) -> dict[str, Fraction] | None:
        """Return the view's weights. A source's weight is divided among its groups by tokens."""
        weights, choice = self.candidates.corpus.weights, self.choice
        if weights and choice.regrouped:
            weights = self._group_weights(weights)
        elif weights:
            gone = totals(self.documents, 0)
            sources = self.candidates.sources.items()
            if not any(weights.get(n) for n, t in sources if gone[n] < (t.num_documents or 0)):
                return None
        return weights if weights and any(weights.values()) else None

    def _group_weights(self, weights: Mapping[str, Fraction]) -> dict[str, Fraction]:
        groups = dict.fromkeys(sorted(self.choice.names), Fraction(0))
        for source, sizes in self._grouped.items():
            for group, share in shares_of(sizes).items():
                groups[group] += weights.get(source, 0) * share
        for source, sizes in self._grouped.items():
            if not weights.get(source) and (weighted := list(filter(groups.get, sizes))):
                raise UsageError(
                    f"The source {source!r} has no weight, but in the group {weighted[0]!r} it "
                    f"would be trained on. Leave it out with --where \"source != '{source}'\", "
                    "or name `source` in --group-by."
                )
        return {name: w.limit_denominator(_FINEST_WEIGHT) or w for name, w in groups.items()}


def totals(counts: Counter[tuple[str, str]], by: int) -> Counter[str]:
    """Add up counts that are keyed by source and reason: by source if `by` is 0, else by reason."""
    found: Counter[str] = Counter()
    for key, count in counts.items():
        found[key[by]] += count
    return found
