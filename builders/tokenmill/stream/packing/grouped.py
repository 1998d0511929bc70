"""The packings that follow the document index: "documents", "best-fit" and uneven "windows".

`pack_documents` decides the rows. A small source is packed in memory at every start. A large one is
packed once, into a table in the cache folder (`pack_table`).
"""

import numpy as np

from tokenmill import storage
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Tokens
from tokenmill.stream.packing.bounds import with_documents
from tokenmill.stream.packing.documents import PackedDocuments, Rule
from tokenmill.stream.packing.pieces import Numbers, Packer, Pieces
from tokenmill.stream.packing.table import RowTable

_SAVED_FROM = 1 << 18  # documents; fewer are packed again in about a tenth of a second


class GroupedRows(Packer):
    last_is_input = True

    def __init__(self, tokens: Tokens, context: int, packing: str, cache: storage.Cache) -> None:
        self._tokens, self.context, self._packing, self._cache = tokens, context, packing, cache
        self.first_input = tokens.eos_id if packing == "windows" else None

    @property
    def tokens(self) -> Tokens:
        return self._tokens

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
        tokens = with_documents(self._tokens, self._cache)
        documents = tokens.num_documents or 0
        rule = Rule.of(self._packing, self.context, len(tokens), documents)
        if documents < _SAVED_FROM:
            return PackedDocuments(tokens.bounds(0, documents), rule)
        return RowTable(tokens, rule, self._cache)
