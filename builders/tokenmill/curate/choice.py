"""What a command decides of each document, and what that comes to."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.formats.protocol import Offsets

if TYPE_CHECKING:
    import pyarrow as pa

# From the numbers of some removed documents, which ascend, to further columns of `removed.parquet`.
Evidence = Callable[[Offsets], Mapping[str, Any]]
# Evidence with an `offset` and a `stop` gives under this key the base's document that holds them.
# The other parts of a joined document get no range.
RANGE_IN = "range in"


@dataclass(frozen=True)
class NewColumns:
    """Columns for the view to hold itself. They replace any of the same name."""

    schema: "pa.Schema"
    of: Callable[[Chunk], "pa.Table"]  # gives a row for each document of a chunk, in their order
    elsewhere: Mapping[str, int] = field(default_factory=dict)  # in the other splits; else null


class Cuts(NamedTuple):
    """Ranges to cut out of the documents of one chunk that stay. Each keeps some of its tokens."""

    starts: Offsets  # in the chunk's source; they ascend, and the ranges are disjoint
    stops: Offsets
    rows: Mapping[str, Any]  # of `removed.parquet`, one for each range


class Sequenced(NamedTuple):
    """Some of the documents that stay, in the view's order. One may be named several times."""

    numbers: Offsets
    continues: NDArray[np.bool_]  # whether each is joined to the one before; the first never is


@dataclass
class Choice:
    """A label for each document: its source's place in `names`, or `~` that of its reason.

    What stays keeps its order, unless `sequence` gives another. A choice with a sequence has no
    `cuts` and no `columns`. The writer may call `cuts` and `sequence` more than once.
    """

    labels: NDArray[np.int16]
    names: list[str]
    reasons: list[str] = field(default_factory=list)
    regrouped: bool = False
    evidence: Evidence | None = None
    columns: NewColumns | None = None
    cuts: Callable[[Chunk], Cuts] | None = None
    sequence: Callable[[], Iterator[Sequenced]] | None = None

    @property
    def changes_nothing(self) -> bool:
        reshapes = self.regrouped or self.columns or self.cuts or self.sequence
        return not reshapes and self.labels.min(initial=0) >= 0

    @classmethod
    def of_all(cls, candidates: Candidates) -> "Choice":
        """Make the choice that keeps every document in its source."""
        counts = [tokens.num_documents or 0 for tokens in candidates.sources.values()]
        return cls(np.repeat(np.arange(len(counts), dtype=np.int16), counts), [*candidates.sources])

    def label_for(self, reason: str) -> int:
        if reason not in self.reasons:
            self.reasons.append(reason)
        return ~self.reasons.index(reason)

    def remove(self, among: slice, gone: NDArray[np.bool_], reason: str) -> None:
        """Remove some documents. One that has already gone keeps its first reason."""
        labels = self.labels[among]
        labels[gone & (labels >= 0)] = self.label_for(reason)


@dataclass(frozen=True)
class Selection:
    """A view's path, usable wherever a path is, with what it keeps and removes by source."""

    path: str
    documents: dict[str, int]
    tokens: dict[str, int]
    removed_documents: dict[str, int]
    removed_tokens: dict[str, int]
    summary: str
    report: dict[str, Any] = field(default_factory=dict)  # what else the command found

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.summary

    def __repr__(self) -> str:
        documents, tokens = sum(self.documents.values()), sum(self.tokens.values())
        sources = ", ".join(list(self.documents)[:8]) + (", ..." if len(self.documents) > 8 else "")
        return f"<view {self.path}: {documents:,} documents, {tokens:,} tokens, in {sources}>"
