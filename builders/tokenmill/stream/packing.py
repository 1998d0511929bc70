"""The packings, and those of them that find row *i* by arithmetic, with no index.

A row of context C reads up to C + 1 tokens. The first C are its inputs, and each target is the
token after its input.
"""

import copy
from typing import Literal, get_args

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Tokens
from tokenmill.stream.batches import IGNORE
from tokenmill.stream.grouped import GroupedRows
from tokenmill.stream.pieces import Numbers, Packer, Pieces
from tokenmill.tokens.compose import with_bounds

__all__ = ["IGNORE", "PACKINGS", "Numbers", "Packer", "Packing", "default_packing", "make_packer"]

Packing = Literal["concat", "windows", "documents", "best-fit"]
PACKINGS: tuple[str, ...] = get_args(Packing)

_KEPT_DOCUMENTS = 1 << 21


def default_packing(tokens: Tokens) -> str:
    return "windows" if tokens.info.row_length else "concat"


def make_packer(
    name: str,
    tokens: Tokens,
    context: int,
    packing: str,
    cache: storage.Cache,
    *,
    anywhere: bool = False,
    boundaries: bool = False,
    remainders: bool = False,
) -> Packer:
    """The rows of the source `name`. Nothing is read until their number is asked for.

    With `anywhere`, a row starts at every token. With `boundaries`, rows will be located by
    document. With `remainders`, what is too short for a row of "concat" or "windows" makes one.
    """
    if packing == "concat":
        return ConcatRows(tokens, context, 1 if anywhere else context, boundaries, remainders)
    if packing == "windows":
        if tokens.eos_id is None:
            raise UsageError(
                f'packing="windows" starts each row with an EOS, and the source {name!r} does not '
                'state its own. Pass eos_id (50256 for GPT-2), or packing="concat".'
            )
        if length := tokens.info.row_length:
            return WindowRows(tokens, context, length, tokens.eos_id, remainders)
    return GroupedRows(tokens, context, packing, cache, _KEPT_DOCUMENTS)


class ConcatRows(Packer):
    """Row *i* starts at token `i * stride`, whatever documents it runs through."""

    def __init__(
        self,
        tokens: Tokens,
        context: int,
        stride: int,
        boundaries: bool = False,
        remainder: bool = False,
    ) -> None:
        self._tokens, self.context, self._stride = tokens, context, stride
        self._boundaries = boundaries
        self._length = len(tokens)
        self._least = 2 if remainder else context + 1  # tokens that make a row

    @lazy
    def tokens(self) -> Tokens:
        return with_bounds(self._tokens) if self._boundaries else self._tokens

    @property
    def rows(self) -> int:
        return max((min(len(self.tokens), self._length) - self._least) // self._stride + 1, 0)

    def locate(self, rows: Numbers, by_document: bool = False) -> Pieces:
        starts = rows * self._stride
        lengths = np.minimum(self._length - starts, self.context + 1)
        if not by_document or self.tokens.num_documents is None:
            return Pieces.one_a_row(starts, lengths, None)
        ranges = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        return Pieces.concatenate([self._by_document(start, stop) for start, stop in ranges])

    def _by_document(self, start: int, stop: int) -> Pieces:
        tokens = self.tokens
        first, total, count = tokens.document_at(start), tokens.num_documents or 0, 16
        while (bounds := tokens.bounds(first, min(first + count, total)))[-1] < stop:
            if first + count >= total:
                raise DataError(f"The document index stops short of token {stop:,}. Rebuild it.")
            count *= 4
        cuts = np.minimum(np.maximum(bounds, start), stop)
        lengths = cuts[1:] - cuts[:-1]
        (inside,) = lengths.nonzero()
        return Pieces(cuts[inside], lengths[inside], first + inside, np.array([0, len(inside)]))

    def shorter(self, context: int) -> Packer | None:
        if self._stride != self.context:
            return None
        cut = ConcatRows(self.tokens, context, context)
        cut._length = self.rows * self.context + 1
        return cut


class WindowRows(Packer):
    """Windows of documents that are all `length` long, each behind the input `eos_id`."""

    def __init__(
        self, tokens: Tokens, context: int, length: int, eos_id: int, remainders: bool = False
    ) -> None:
        self._tokens, self.context, self._length = tokens, context, length
        self.first_input = eos_id
        self._per_document = -(-length // context) if remainders else length // context

    @property
    def tokens(self) -> Tokens:
        return self._tokens

    @property
    def rows(self) -> int:
        return len(self._tokens) // self._length * self._per_document

    def locate(self, rows: Numbers, by_document: bool = False) -> Pieces:
        documents, windows = np.divmod(rows, self._per_document)
        inside = windows * self.context
        lengths = np.minimum(self._length - inside, self.context)
        return Pieces.one_a_row(documents * self._length + inside, lengths, documents)

    def shorter(self, context: int) -> Packer | None:
        cut = copy.copy(self)
        cut.context, cut._per_document = context, self._per_document * (self.context // context)
        return cut
