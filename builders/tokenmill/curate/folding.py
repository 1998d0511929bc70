"""How text is folded before it is compared, so that case, accents and spacing make no difference.

`fold_character` is the rule. `words` applies it to a text, and is the reference for the fast
`word_hashes.py`. `fold` runs the same words together, and `TokenFolder` does that for ids: each
token is spelt with its ASCII already folded, and the few other characters are mended after.
"""

import functools
import threading
import unicodedata
from enum import IntEnum
from itertools import groupby

import numpy as np

from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.ragged import Ragged
from tokenmill.tokenizer import TokenizerSpec, token_bytes
from tokenmill.tokenizer.codepoints import characters_outside_ascii
from tokenmill.tokenizer.decoding import check_ids, token_spellings

_ASCII_LOWER = bytes(range(256)).lower()
_ASCII_DROPPED = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_UNSEEN, _SAME = -1, -2

# Scripts that put no spaces between words.
_UNSPACED = (
    range(0x0E00, 0x0F00),  # Thai and Lao
    range(0x1000, 0x10A0),  # Myanmar
    range(0x1780, 0x1800),  # Khmer
    range(0x3005, 0x3130),  # kana and Bopomofo
    range(0x3400, 0xA4D0),  # Han and Yi
    range(0xF900, 0xFB00),  # more Han, as is the next
    range(0x20000, 0x40000),
)
# Marks that are no accents, since words differ by them: the vowels of the scripts of South and
# South-East Asia, and the voicing of kana.
_SPELLING_MARKS = (range(0x0900, 0x1800), range(0x3099, 0x309B))


class Role(IntEnum):
    """What a folded character does in a text."""

    SPACE = 0  # ends a word
    LETTER = 1  # a letter or digit; a run of them is a word
    SIGN = 2  # punctuation or a symbol; where signs count, a run of them is a word
    WORD = 3  # a character of a script with no spaces, which is a word by itself


@functools.cache
def fold_character(character: str) -> tuple[tuple[str, Role], ...]:
    """Return the characters that one folds to, with their roles. Accents fold to nothing."""
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return tuple((each, role) for each in plain if (role := _role(each)) is not None)


def _role(character: str) -> Role | None:
    category, point = unicodedata.category(character), ord(character)
    is_mark = category[0] == "M"
    if category == "Cf" or (is_mark and not any(point in span for span in _SPELLING_MARKS)):
        return None  # invisible, as a soft hyphen is, or an accent
    if is_mark or category[0] in "LN":
        return Role.WORD if any(point in span for span in _UNSPACED) else Role.LETTER
    return Role.SPACE if character.isspace() or category == "Cc" else Role.SIGN


def words(text: str, signs: bool = False) -> list[str]:
    """Return the folded words of `text`. With `signs`, each run of punctuation is a word too."""
    found: list[str] = []
    folded = (pair for character in text for pair in fold_character(character))
    for role, run in groupby(folded, lambda pair: pair[1]):
        characters = [character for character, _ in run]
        if role == Role.WORD:
            found += characters
        elif role == Role.LETTER or (signs and role == Role.SIGN):
            found.append("".join(characters))
    return found


def fold(text: str) -> str:
    """Return the folded letters and digits of `text`, with nothing between them."""
    if text.isascii():
        return text.encode().translate(_ASCII_LOWER, _ASCII_DROPPED).decode()
    return "".join(words(text))


class TokenFolder:
    """Folds documents of ids as `fold` does their text. Threads may share it."""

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
            # Another thread may have learnt some meanwhile, and is using the places that it gave.
            points = [point for point in points if self._places[point] == _UNSEEN]
            places = []
            for character in map(chr, points):
                is_same = (folded := fold(character)) == character
                places.append(_SAME if is_same else len(self._folded))
                self._folded += [] if is_same else [folded.encode()]
            self._table = Ragged.from_bytes(self._folded)
            self._places[points] = places
