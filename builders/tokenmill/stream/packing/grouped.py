"""The packings that follow the document index: "documents", "best-fit" and uneven "windows".

`documents.py` decides the rows. A small source is packed in memory at every start. A large one is
packed once, into a table in the cache folder (`saved_rows.py`).
"""

import numpy as np

from tokenmill import storage
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Tokens
from tokenmill.stream.packing.bounds import with_documents
from tokenmill.stream.packing.conversations import UNSET, check_overlong
from tokenmill.stream.packing.documents import PackedDocuments, PackingRule, read_for_packing
from tokenmill.stream.packing.pieces import Losses, Numbers, Packer, Pieces
from tokenmill.stream.packing.saved_rows import RowTable
from tokenmill.tokens.labels import with_mask_in_sign

_SAVED_FROM = 1 << 18  # documents; fewer are packed again in about a tenth of a second
_SAVED_FROM_MASK = 1 << 26  # tokens; a shorter mask is scanned again in about as long


class GroupedRows(Packer):
    """The rows of the source `name`. With an `overlong` rule, its documents are conversations."""

    last_is_input = True

    def __init__(
        self,
        name: str,
        tokens: Tokens,
        context: int,
        packing: str,
        cache: storage.Cache,
        overlong: str | None,
    ) -> None:
        self._name, self._stored, self._signed = name, tokens, with_mask_in_sign(tokens)
        self.context, self._packing, self._cache, self._overlong = context, packing, cache, overlong
        self.first_input = tokens.eos_id if packing == "windows" else None

    @property
    def tokens(self) -> Tokens:
        return self._signed

    @property
    def losses(self) -> Losses:
        return self._packed.losses

    @property
    def rows(self) -> int:
        return int(self._packed.group_rows[-1])

    @property
    def groups(self) -> int:
        return len(self._packed.group_rows) - 1 if self._packing == "best-fit" else 0

    def locate(self, rows: Numbers, by_document: bool = False) -> Pieces:
        return self._packed.locate(rows)

    def rows_near(self, start: int, stop: int) -> Numbers:
        first, last = self._packed.group_starts.searchsorted([start, stop - 1], "right").tolist()
        return np.concatenate(
            [self._packed.rows_near(n, start, stop) for n in range(first - 1, last)]
        )

    def extent(self, rows: range) -> tuple[int, int]:
        if self._packing != "best-fit":
            return super().extent(rows)
        starts = self._packed.group_starts
        after_first, after_last = self._packed.group_rows.searchsorted([rows[0], rows[-1]], "right")
        return int(starts[after_first - 1]), int(starts[after_last])

    @lazy
    def _packed(self) -> PackedDocuments | RowTable:
        tokens, overlong = with_documents(self._stored, self._cache), self._overlong
        if overlong == UNSET:  # the rules give the same rows unless a conversation is too long
            overlong = "split" if self._packing == "documents" else "drop"
        documents = tokens.num_documents or 0
        rule = PackingRule.of(self._packing, self.context, len(tokens), documents, overlong)
        packed: PackedDocuments | RowTable
        if documents >= _SAVED_FROM or (overlong and len(tokens) >= _SAVED_FROM_MASK):
            packed = RowTable(tokens, rule, self._cache)
        else:
            packed = PackedDocuments(*read_for_packing(tokens, 0, documents, rule))
        if self._overlong == UNSET and (count := packed.losses.overlong):
            check_overlong(self._name, self.context, self._packing, count, documents)
        return packed
