"""Text as decontamination compares it: its letters and digits alone, without case or accents.

`fold` is the definition. `TokenFolder` gives the same for ids, with no Python work for a token:
each token is spelt with its ASCII already folded, and the few other characters are mended after.
"""

import functools
import threading
import unicodedata

import numpy as np

from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.ragged import Ragged
from tokenmill.tokenizer import TokenizerSpec, token_bytes
from tokenmill.tokenizer.codepoints import characters_outside_ascii
from tokenmill.tokenizer.decoding import check_ids, token_spellings

_ASCII_LOWER = bytes(range(256)).lower()
_ASCII_DROPPED = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_UNSEEN, _SAME = -1, -2


@functools.cache
def _fold_character(character: str) -> str:
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(each for each in plain if unicodedata.category(each)[0] in "LN")


def fold(text: str) -> str:
    if text.isascii():
        return text.encode().translate(_ASCII_LOWER, _ASCII_DROPPED).decode()
    return "".join(map(_fold_character, text))


class TokenFolder:
    """Threads may share it."""

    def __init__(self, spec: TokenizerSpec) -> None:
        self.spec, spelled = spec, token_spellings(spec)
        rows = [
            spelled.row(token).tobytes().translate(_ASCII_LOWER, _ASCII_DROPPED) if size else b""
            for token, size in enumerate(token_bytes(spec).tolist())
        ]
        self._spellings = Ragged.from_bytes(rows)
        self._is_spelt = self._spellings.lengths > 0
        self._places = np.full(0x110000, _UNSEEN, np.int32)  # of each character, among `_folded`
        self._folded: list[bytes] = []
        self._table, self._lock = Ragged.from_bytes([]), threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[TokenizerSpec]]:
        return TokenFolder, (self.spec,)

    def __call__(self, ids: Ids, bounds: Offsets) -> Ragged:
        """The folded text, as UTF-8, of each document. `bounds` run from 0 to the end of `ids`."""
        check_ids(self.spec, ids)
        (spelt,) = self._is_spelt.take(ids).nonzero()
        pieces = self._spellings.take(ids[spelt])
        return self._mended(Ragged(pieces.values, pieces.offsets[spelt.searchsorted(bounds)]))

    def _mended(self, texts: Ragged) -> Ragged:
        starts, points, widths = characters_outside_ascii(texts.values)
        if (unseen := points[self._places[points] == _UNSEEN]).size:
            self._learn(np.unique(unseen).tolist())
        (changed,) = (self._places[points] >= 0).nonzero()
        if not len(changed):
            return texts
        starts, widths = starts[changed], widths[changed]
        new = self._table.take(self._places[points[changed]])
        growth = np.append(0, np.cumsum(new.lengths - widths))
        values = texts.splice(starts, starts + widths, new)
        offsets = texts.offsets + growth[starts.searchsorted(texts.offsets)]
        return Ragged(values, np.maximum.accumulate(offsets.clip(0, len(values))))

    def _learn(self, points: list[int]) -> None:
        with self._lock:
            places = []
            for character in map(chr, points):
                is_same = (folded := _fold_character(character)) == character
                places.append(_SAME if is_same else len(self._folded))
                self._folded += [] if is_same else [folded.encode()]
            self._table = Ragged.from_bytes(self._folded)
            self._places[points] = places
