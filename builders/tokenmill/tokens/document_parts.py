"""The parts of a document that `select --concat-by` joined. Each has columns of its own."""

from itertools import pairwise
from typing import Any

from tokenmill.formats.protocol import Tokens
from tokenmill.tokens.placement import edges_of
from tokenmill.tokens.view_tokens import view_under


def part_ranges(tokens: Tokens, document: int | None, start: int, stop: int) -> list[range]:
    """Divide a range inside one document wherever a new part begins."""
    if document is None or (view := view_under(tokens)) is None or not view.has_pieces:
        return [range(start, stop)]
    placement = view.placement(document, document + 1)
    edges = view.bounds(document, document)[0] + edges_of(placement.sizes)[placement.part_starts()]
    inside = dict.fromkeys(edges[(start < edges) & (edges < stop)].tolist())
    return [range(low, high) for low, high in pairwise([start, *inside, stop])]


def part_columns(tokens: Tokens, document: int | None, start: int, stop: int) -> dict[str, Any]:
    """Return the columns of the part that holds a range, or its document's if no one part does."""
    if document is None or tokens.num_documents is None:
        return {}
    view = view_under(tokens)
    is_in_a_part = view is not None and view.has_pieces and start < stop
    if view is not None and is_in_a_part and len(part_ranges(view, document, start, stop)) == 1:
        return view.as_pieces.columns(view.as_pieces.document_at(start))
    return tokens.columns(document)
