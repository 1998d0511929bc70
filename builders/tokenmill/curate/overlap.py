"""Find the documents of one token sequence that also occur in another, whole or in part.

The smaller side goes into a table and the larger is scanned past it in blocks, so memory follows
the smaller. If the documents to report are the smaller side's, the scan only marks the entries that
the larger has too; the table is cut down to those, and the smaller side is scanned past it in turn.
Either way the matches come in order, and each has been confirmed id by id.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill.counts import cores
from tokenmill.curate.overlap_exact import DocumentTable
from tokenmill.curate.overlap_ngram import MAX_NGRAM, RunTable
from tokenmill.errors import UsageError
from tokenmill.formats.agreement import refuse_mixed_tokenizers
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.report import progress
from tokenmill.storage import pool
from tokenmill.tokens.blocks import DocumentBlock, Side

_THREADS = min(4, cores())  # each holds a block, and numpy releases the GIL

_Pairs = tuple[Offsets, Offsets]


class Matches(NamedTuple):
    documents: Offsets
    starts: Offsets  # of the whole documents, EOS included
    stops: Offsets
    against: Offsets  # where the copy, or the document's first shared run, is on the other side


class _Matcher(Protocol):
    """Numbered entries, each a document or a run of ids from one side."""

    def __len__(self) -> int: ...

    def keep(self, entries: Offsets) -> None:
        """Drop all but `entries`, which ascend and are then numbered from 0."""

    def overlook(self, seen: NDArray[np.bool_]) -> None:
        """Allow the table not to find the entries in `seen` again, until the next `keep`."""

    def places(self, entries: Offsets) -> Offsets:
        """Return the offset at which each entry lies in the table's side."""

    def first_matches(self, block: DocumentBlock) -> _Pairs:
        """Return the block's documents that match, and an entry for each."""

    def all_matches(self, block: DocumentBlock, seen: NDArray[np.bool_]) -> _Pairs:
        """Return the ascending offsets in the block that match, and an entry for each."""


def find_overlap(
    tokens: Tokens, against: Tokens, ngram: int | None = None, eos_id: int | None = None
) -> Iterator[Matches]:
    """Find the documents of `tokens` that `against` holds, or that share `ngram` ids with it.

    The arguments are checked at once, and the work is done as the result is read.
    """
    if ngram is not None and not 1 <= ngram <= MAX_NGRAM:
        raise UsageError(f"--ngram is {ngram}; it must be from 1 to {MAX_NGRAM:,}.")
    if len({tokens.eos_id, against.eos_id} - {None}) > 1:
        raise UsageError(
            "The two sides have different EOS ids, so their documents cannot be compared. "
            "Build both with one tokenizer and one EOS."
        )
    refuse_mixed_tokenizers([("The data", tokens.info), ("--against", against.info)])
    eos_id = next((i for i in (eos_id, tokens.eos_id, against.eos_id) if i is not None), None)
    if eos_id is None and None in (tokens.num_documents, against.num_documents):
        raise UsageError(
            "The data has no document index and does not state its EOS. Pass --eos-id."
        )
    dtype = np.promote_types(tokens.dtype, against.dtype)
    # The smaller side may be a passage. If the larger has no EOS, the id is wrong.
    own = Side(tokens, dtype, eos_id, may_be_one_document=len(tokens) < len(against))
    other = Side(against, dtype, eos_id, may_be_one_document=len(against) <= len(tokens))
    return _matches(own, other, ngram)


def _matches(own: Side, other: Side, ngram: int | None) -> Iterator[Matches]:
    smaller = min(other, own, key=lambda side: len(side.tokens))
    table: _Matcher = RunTable(smaller, ngram) if ngram else DocumentTable(smaller)
    places = _keep_shared(table, other) if smaller is own and len(table) else None
    if not len(table):
        return
    for block, (documents, entries) in _scan(own, table.first_matches):
        yield Matches(
            block.first + documents,
            block.offset + block.bounds[documents],
            block.offset + block.bounds[documents + 1],
            table.places(entries) if places is None else places[entries],
        )


def _keep_shared(table: _Matcher, other: Side) -> Offsets:
    """Keep the entries that `other` holds too, and return where it first has each."""
    seen, found = np.zeros(len(table), bool), [np.empty((2, 0), np.int64)]
    due = len(table)
    for block, (offsets, entries) in _scan(other, lambda block: table.all_matches(block, seen)):
        if block.offset >= due:  # boilerplate is met early, and would be looked up for ever
            table.overlook(seen)
            due *= 4
        fresh = ~seen[entries]
        entries, first = np.unique(entries[fresh], return_index=True)
        if len(entries):
            seen[entries] = True
            found.append(np.stack([entries, block.offset + offsets[fresh][first]]))
    kept = np.flatnonzero(seen)
    table.keep(kept)
    places = np.empty(len(kept), np.int64)
    for entries, offsets in found:
        places[np.searchsorted(kept, entries)] = offsets
    return places


def _scan(
    side: Side, match: Callable[[DocumentBlock], _Pairs]
) -> Iterator[tuple[DocumentBlock, _Pairs]]:
    """Yield each block in order, with its matches, which threads work out a few blocks ahead."""
    matched = pool.ahead(lambda block: (block, match(block)), side.blocks(), _THREADS)
    with progress("scanning", len(side.tokens)) as advance:
        for block, pairs in matched:
            advance(len(block.ids))
            yield block, pairs
