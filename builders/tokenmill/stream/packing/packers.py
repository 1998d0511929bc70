"""The packings, and those of them that find row *i* by arithmetic, with no index.

A row of context C reads up to C + 1 tokens. The first C are its inputs, and each target is the
token after its input.
"""

import copy
from typing import Literal, get_args

import numpy as np

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Tokens
from tokenmill.stream.packing.bounds import with_documents
from tokenmill.stream.packing.finder import DocumentFinder
from tokenmill.stream.packing.grouped import GroupedRows
from tokenmill.stream.packing.pieces import Numbers, Packer, Pieces
from tokenmill.tokens.labels import with_mask_in_sign

Packing = Literal["concat", "windows", "documents", "best-fit", "rows"]
PACKINGS: tuple[str, ...] = get_args(Packing)


def parse_packing(packing: Packing | None) -> Packing | None:
    if packing not in (None, *PACKINGS):
        raise UsageError(f"packing is {packing!r}; it must be one of: {', '.join(PACKINGS)}.")
    return packing


def default_packing(tokens: Tokens) -> str:
    """Choose the packing of a source for which the user has named none."""
    if tokens.info.rows_are_samples:
        return "rows"
    if tokens.mask is not None:
        return "best-fit"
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
    overlong: str | None = None,
) -> Packer:
    """Cut the source `name` into rows. Nothing is read until their number is asked for.

    With `anywhere`, a row starts at every token. With `boundaries`, rows will be located by
    document. With `remainders`, what is too short for a row is not dropped, but makes a short one.
    `overlong` is what `conversations.overlong_rule` gave for the source.
    """
    stored, tokens = tokens, with_mask_in_sign(tokens)
    if packing == "concat":
        stride = 1 if anywhere else context
        return ConcatRows(tokens, context, stride, cache if boundaries else None, remainders)
    if packing == "windows":
        if tokens.eos_id is None:
            raise UsageError(
                f'packing="windows" starts each row with an EOS, and the source {name!r} does not '
                'state its own. Pass eos_id (50256 for GPT-2), or packing="concat".'
            )
        if length := tokens.info.row_length:
            return WindowRows(tokens, context, length, tokens.eos_id, remainders)
    if packing == "rows":
        if not (length := tokens.info.row_length):
            raise UsageError(
                f'packing="rows" takes stored rows of one length as they are, and the source '
                f'{name!r} has none. Use packing="concat" or "documents".'
            )
        return WindowRows(tokens, context, length, None, remainders)
    return GroupedRows(name, stored, context, packing, cache, overlong)


class ConcatRows(Packer):
    """Row *i* starts at token `i * stride`, whatever documents it runs through.

    With a `cache` to keep them in, documents are found for data that has no index.
    """

    def __init__(
        self,
        tokens: Tokens,
        context: int,
        stride: int,
        cache: storage.Cache | None = None,
        remainder: bool = False,
    ) -> None:
        self._tokens, self.context, self._stride = tokens, context, stride
        self._cache, self._length = cache, len(tokens)
        self._least = 2 if remainder else context + 1  # the fewest tokens that make a row

    @lazy
    def tokens(self) -> Tokens:
        return with_documents(self._tokens, self._cache) if self._cache else self._tokens

    @lazy
    def _finder(self) -> DocumentFinder:
        return DocumentFinder(self.tokens)

    @property
    def rows(self) -> int:
        # Asking for `tokens` finds the documents now, and not in the middle of a step.
        return max((min(len(self.tokens), self._length) - self._least) // self._stride + 1, 0)

    def locate(self, rows: Numbers, by_document: bool = False) -> Pieces:
        starts = rows * self._stride
        lengths = np.minimum(self._length - starts, self.context + 1)
        if not by_document or self.tokens.num_documents is None:
            return Pieces.one_a_row(starts, lengths, None)
        return self._finder.cut(starts, starts + lengths)

    def rows_near(self, start: int, stop: int) -> Numbers:
        return np.arange((start - self.context) // self._stride, stop // self._stride + 1)

    def shorter(self, context: int) -> Packer | None:
        if self._stride != self.context:
            return None
        cut = ConcatRows(self.tokens, context, context)
        cut._length = self.rows * self.context + 1
        return cut


class WindowRows(Packer):
    """Windows of documents that are all `length` long.

    A window's first input is `eos_id`. With None it is a stored token, as in "rows": a document of
    one token more than the context then gives `document[:-1]` and `document[1:]`.
    """

    def __init__(
        self, tokens: Tokens, context: int, length: int, eos_id: int | None, remainders: bool
    ) -> None:
        self._tokens, self.context, self._length = tokens, context, length
        self.first_input = eos_id
        targets = length - (eos_id is None)
        self._per_document = -(-targets // context) if remainders else targets // context

    @property
    def tokens(self) -> Tokens:
        return self._tokens

    @property
    def rows(self) -> int:
        return len(self._tokens) // self._length * self._per_document

    def locate(self, rows: Numbers, by_document: bool = False) -> Pieces:
        documents, windows = np.divmod(rows, self._per_document)
        inside = windows * self.context
        lengths = np.minimum(self._length - inside, self.context + (self.first_input is None))
        return Pieces.one_a_row(documents * self._length + inside, lengths, documents)

    def rows_near(self, start: int, stop: int) -> Numbers:
        def row(offset: int) -> int:
            document, inside = divmod(offset, self._length)
            return document * self._per_document + min(inside // self.context, self._per_document)

        return np.arange(row(start) - 1, row(stop) + 1)

    def shorter(self, context: int) -> Packer | None:
        cut = copy.copy(self)
        cut.context, cut._per_document = context, self._per_document * (self.context // context)
        return cut
