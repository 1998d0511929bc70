"""A run of tokens as people read it: its text, which of it is trained on, and where it is from."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from tokenmill.formats.protocol import Ids, Tokens
from tokenmill.report import plain
from tokenmill.tokenizer import TokenizerSpec, decode
from tokenmill.tokenizer.decoding import check_ids, token_spellings
from tokenmill.tokens.document_parts import part_columns, part_ranges


@dataclass(frozen=True)
class Passage:
    """With no `spec`, the ids stand in for the text. At most `most` tokens are spelt out."""

    tokens: Tokens
    start: int
    stop: int
    document: int | None
    spec: TokenizerSpec | None
    most: int | None = None

    @property
    def left_out(self) -> int:
        return max(self.stop - self.start - self.most, 0) if self.most else 0

    @property
    def ids(self) -> Ids:
        ids: Ids = self.tokens[self.start : self.stop - self.left_out]
        return ids

    @property
    def columns(self) -> dict[str, Any]:
        return dict(plain(part_columns(self.tokens, self.document, self.start, self.stop)))

    @property
    def parts(self) -> list["Passage"]:
        """This passage, divided wherever a new part of a joined document begins."""
        ranges = part_ranges(self.tokens, self.document, self.start, self.stop)
        return [replace(self, start=part.start, stop=part.stop) for part in ranges]

    @property
    def runs(self) -> list[tuple[str, bool]]:
        """The text in pieces, each with whether it is trained on."""
        ids, mask = self.ids, self.tokens.mask
        if mask is None or not len(ids):
            return [(self._text(ids), True)]
        marks = mask[self.start : self.start + len(ids)] != 0
        edges = [0, *(np.flatnonzero(np.diff(marks)) + 1).tolist(), len(ids)]
        return [(self._text(ids[a:b], a > 0), bool(marks[a])) for a, b in pairwise(edges)]

    def _text(self, ids: Ids, goes_on: bool = False) -> str:
        if self.spec is None:
            return " " * goes_on + " ".join(map(str, ids.tolist()))
        if not goes_on:
            return decode(self.spec, ids)
        check_ids(self.spec, ids)  # a decoder would drop the space that this piece begins with
        return token_spellings(self.spec).take(ids).values.tobytes().decode(errors="replace")

    def as_plain(self) -> dict[str, Any]:
        file, offset = self.tokens.locate(self.start)
        found: dict[str, Any] = {"document": self.document, "start": self.start, "stop": self.stop}
        found |= {"file": file, "offset": offset, "columns": self.columns}
        if self.spec is None:
            found["ids"] = self.ids.tolist()
        else:
            found["text"] = "".join(text for text, _ in self.runs)
        if len(parts := self.parts) > 1:
            found["parts"] = [
                {"start": p.start, "stop": p.stop, "columns": p.columns} for p in parts
            ]
        if self.tokens.mask is not None:
            found["targets"] = [text for text, is_target in self.runs if is_target]
        return found
