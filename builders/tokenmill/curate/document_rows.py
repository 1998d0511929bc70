"""The documents of a split as rows for DuckDB, with only the columns that a query names.

A view's documents are read in the order of the base, some millions at a time. Its sources may each
be spread over the whole base, and in their own order each would read every column file again.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tokenmill.curate import removed, sql_values
from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.curate.database import ArrowScan
from tokenmill.curate.expressions import NUMBER
from tokenmill.formats.protocol import Offsets
from tokenmill.ragged import arrow_numbers
from tokenmill.tokens.kept_columns import conformed
from tokenmill.tokens.placement import Placement, edges_of

if TYPE_CHECKING:
    from tokenmill.tokenizer.decoding import Decoder

SPLIT, SOURCE, DOCUMENT, TOKENS, TEXT = "split", "source", "document", "tokens", "text"

_SLAB, _MOST_ROWS, _FIRST_ROWS = 1 << 21, 1 << 16, 1 << 10  # documents
_BYTES_A_BATCH, _TOKENS_A_BATCH = 16 << 20, 1 << 21


def document_rows(
    splits: Sequence[Candidates], kept: Sequence[pa.Field], decoder: "Decoder | None"
) -> ArrowScan:
    """Make a table with the columns `kept`, those that every document has, and maybe its text."""
    names = [field.name for field in kept]
    own = [(name, pa.int64()) for name in (NUMBER, DOCUMENT, TOKENS)]
    own += [(SOURCE, pa.large_string()), *([(TEXT, pa.large_string())] if decoder else [])]
    schema = pa.schema([*own, *sql_values.scannable_schema(pa.schema(kept))])

    def table_of(candidates: Candidates, numbers: Offsets, placement: Placement) -> pa.Table:
        sources, documents = candidates.by_source(numbers)
        integers = numbers, documents, placement.lengths
        columns = [arrow_numbers(np.ascontiguousarray(each)) for each in integers]
        columns.append(removed.words(list(candidates.sources), sources))
        if decoder:
            ids = candidates.ids_of(placement)
            columns.append(decoder.documents(ids.values, ids.offsets))
        found = conformed(candidates.columns.table(placement, names), kept, len(numbers))
        return pa.Table.from_arrays([*columns, *sql_values.scannable(found).columns], schema=schema)

    def batches() -> Iterator[pa.RecordBatch]:
        rows = _FIRST_ROWS
        for candidates in splits:
            for numbers, slab in _slabs(candidates, in_base_order=bool(kept)):
                edges, at = edges_of(slab.lengths), 0
                while at < len(numbers):
                    stop = min(at + rows, len(numbers))
                    if decoder:
                        stop = min(stop, int(edges.searchsorted(edges[at] + _TOKENS_A_BATCH)))
                    table = table_of(candidates, numbers[at:stop], slab.take(np.arange(at, stop)))
                    rows = min(_BYTES_A_BATCH * len(table) // table.nbytes + 1, _MOST_ROWS)
                    at = stop
                    yield from table.to_batches()

    return ArrowScan(schema, batches)


def _slabs(candidates: Candidates, in_base_order: bool) -> Iterator[tuple[Offsets, Placement]]:
    """Yield every document once, as numbers with their placement."""

    def numbers_of(chunk: Chunk) -> Offsets:
        return np.arange(chunk.among_all.start, chunk.among_all.stop)

    if not (in_base_order and candidates.is_view):
        for chunk in candidates.chunks():
            yield numbers_of(chunk), candidates.placement(chunk)
        return
    count = -(-len(candidates) // _SLAB)
    sizes = {name: tokens.num_documents or 0 for name, tokens in candidates.sources.items()}
    for slab in range(count):  # the same share of every source
        spans = ((n, size * slab // count, size * (slab + 1) // count) for n, size in sizes.items())
        chunks = [candidates.chunk(*span) for span in spans if span[1] < span[2]]
        if chunks:
            placement = Placement.concatenate(list(map(candidates.placement, chunks)))
            order = np.argsort(placement.leads, kind="stable")
            yield np.concatenate(list(map(numbers_of, chunks)))[order], placement.take(order)
