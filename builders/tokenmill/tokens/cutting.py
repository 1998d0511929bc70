"""Cut a token sequence into units of whole documents, for work that is spread and resumed."""

from itertools import pairwise
from typing import Any, NamedTuple

from tokenmill.formats.protocol import Tokens

UNIT_TOKENS, UNIT_DOCUMENTS = 1 << 22, 1 << 15

_UNITS_WANTED = 4096  # a larger corpus gets larger units, so that their records stay few
_MOST_TOKENS, _MOST_DOCUMENTS = 1 << 27, 1 << 19


class DocumentRange(NamedTuple):
    """Documents `first` to `last - 1`, which are the tokens from `start` to `stop - 1`."""

    first: int
    last: int
    start: int
    stop: int

    @property
    def documents(self) -> int:
        return self.last - self.first

    @property
    def tokens(self) -> int:
        return self.stop - self.start


def cut_documents(
    tokens: Tokens, unit_tokens: int, unit_documents: int | None = None
) -> list[DocumentRange]:
    """Cut at the document that holds each `unit_tokens`-th token, and every `unit_documents`.

    Where the format is read in blocks, `unit_tokens` is rounded to whole blocks.
    """
    tokens.bounds(0, 0)  # refuses data that has no index
    block, count = tokens.info.block_tokens or 1, tokens.num_documents or 0
    step = max(unit_tokens // block, 1) * block
    by_tokens = map(tokens.document_at, range(step, len(tokens), step))
    edges = sorted({0, *by_tokens, *range(0, count, unit_documents or count or 1), count})
    starts = {edge: int(tokens.bounds(edge, edge)[0]) for edge in edges}
    return [DocumentRange(a, b, starts[a], starts[b]) for a, b in pairwise(edges)]


def scan_units(tokens: Tokens) -> list[DocumentRange]:
    """Return the units in which a cleaning command reads `tokens`. They depend on nothing else."""
    count = max(len(tokens) // UNIT_TOKENS, (tokens.num_documents or 0) // UNIT_DOCUMENTS)
    growth = 1 + count // _UNITS_WANTED
    sizes = min(growth * UNIT_TOKENS, _MOST_TOKENS), min(growth * UNIT_DOCUMENTS, _MOST_DOCUMENTS)
    return cut_documents(tokens, *sizes)


def fingerprint(tokens: Tokens) -> list[Any]:
    """Return plain data for a record's key, which changes if the tokens or their files do."""
    return [tokens.identity(), tokens.eos_id, tokens.num_documents, tokens.backing().version]
