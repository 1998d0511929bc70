"""A run of tokens as people read it: its text, which of it is trained on, and where it is from."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tokenmill.formats.protocol import Ids, Tokens
from tokenmill.report import plain
from tokenmill.tokenizer import TokenizerSpec, decode
from tokenmill.tokenizer.decoding import check_ids, token_spellings
from tokenmill.tokens.document_parts import part_columns, part_ranges


class Run(NamedTuple):
    """A stretch of a passage's text whose tokens are all treated alike."""

    text: str
    is_target: bool
    is_marked: bool


@dataclass(frozen=True)
class Passage:
    """The tokens from `start` to `stop - 1`. With no `spec`, their ids stand in for the text."""

    tokens: Tokens
    start: int
    stop: int
    document: int | None
    spec: TokenizerSpec | None
    most: int | None = None  # tokens to spell out
    marks: Sequence[range] = ()  # places in `tokens` to draw the reader's eye to
    first_target: int = 0  # no place in `tokens` before this is a target, whatever the mask says

    @classmethod
    def of_document(
        cls, tokens: Tokens, number: int, spec: TokenizerSpec | None, most: int | None = None
    ) -> "Passage":
        start, stop = tokens.bounds(number, number + 1).tolist()
        return cls(tokens, start, stop, number, spec, most)

    @property
    def left_out(self) -> int:
        """The number of tokens at the end that are not spelled out."""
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
        """Divide this passage wherever a new part of a joined document begins."""
        ranges = part_ranges(self.tokens, self.document, self.start, self.stop)
        return [replace(self, start=part.start, stop=part.stop) for part in ranges]

    @property
    def runs(self) -> list[Run]:
        """The text, divided wherever targets or marks begin or end."""
        ids, mask = self.ids, self.tokens.mask
        if not len(ids) or (mask is None and not self.marks):
            return [Run(self._texts(ids, [0, len(ids)])[0], True, False)]
        is_target, is_marked = np.ones(len(ids), np.bool_), np.zeros(len(ids), np.bool_)
        if mask is not None:
            is_target = mask[self.start : self.start + len(ids)] != 0
            is_target[: max(self.first_target - self.start, 0)] = False
        for mark in self.marks:
            is_marked[max(mark.start - self.start, 0) : max(mark.stop - self.start, 0)] = True
        changes = np.flatnonzero(np.diff(is_target) | np.diff(is_marked)) + 1
        edges = [0, *changes.tolist(), len(ids)]
        texts = zip(self._texts(ids, edges), edges, strict=False)
        return [Run(text, bool(is_target[at]), bool(is_marked[at])) for text, at in texts]

    def _texts(self, ids: Ids, edges: list[int]) -> list[str]:
        """Spell the ids between each two edges. A character that an edge cuts goes to the later."""
        pieces = [ids[low:high] for low, high in pairwise(edges)]
        if self.spec is None:
            first, *rest = (" ".join(map(str, piece.tolist())) for piece in pieces)
            return [first, *(f" {text}" for text in rest)]
        if len(pieces) == 1:
            return [decode(self.spec, ids)]
        # Decoding each piece alone would drop the space that it begins with.
        check_ids(self.spec, ids)
        spellings, utf8 = (
            token_spellings(self.spec),
            codecs.getincrementaldecoder("utf-8")("replace"),
        )
        texts = [utf8.decode(spellings.take(piece).values.tobytes()) for piece in pieces]
        texts[-1] += utf8.decode(b"", final=True)
        if not decode(self.spec, pieces[0]).startswith(" "):
            texts[0] = texts[0].removeprefix(" ")
        return texts

    def as_plain(self) -> dict[str, Any]:
        file, offset = self.tokens.locate(self.start)
        found: dict[str, Any] = {"document": self.document, "start": self.start, "stop": self.stop}
        found |= {"file": file, "offset": offset, "columns": self.columns}
        if self.spec is None:
            found["ids"] = self.ids.tolist()
        else:
            found["text"] = "".join(run.text for run in self.runs)
        if len(parts := self.parts) > 1:
            found["parts"] = [
                {"start": p.start, "stop": p.stop, "columns": p.columns} for p in parts
            ]
        if self.tokens.mask is not None:
            found["targets"] = [run.text for run in self.runs if run.is_target]
        return found
