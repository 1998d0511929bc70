"""How text is folded before it is compared, so that case, accents and spacing make no difference.

`fold_character` is the rule. `words` and `letters` apply it to a text, and are the plain references
for the fast `word_hashes.py` and `letters.py`.
"""

import functools
import re
import unicodedata
from bisect import bisect
from enum import IntEnum
from html.entities import html5
from itertools import groupby

FIRST_WIDE = 0x3005  # from here on, a character that is a word by itself counts for three letters

# The code point that each of HTML's named escapes stands for.
NAMED_ESCAPES = {name[:-1]: ord(text[0]) for name, text in html5.items() if name.endswith(";")}
_ESCAPE = re.compile(r"&(?:amp;)*(?:#([0-9]{1,7})|#[xX]([0-9a-fA-F]{1,6})|([0-9a-zA-Z]{1,31}));")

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
_UNSPACED_EDGES = [edge for span in _UNSPACED for edge in (span.start, span.stop)]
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
        return Role.WORD if bisect(_UNSPACED_EDGES, point) % 2 else Role.LETTER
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


def unescaped(text: str) -> str:
    """Replace each HTML escape that ends in a semicolon, even if it was escaped again."""

    def character(match: re.Match[str]) -> str:
        decimal, hexadecimal, name = match.groups()
        if name:
            return chr(NAMED_ESCAPES[name]) if name in NAMED_ESCAPES else f"&{name};"
        point = int(decimal) if decimal else int(hexadecimal, 16)
        return chr(point) if point < 0x110000 else " "

    return _ESCAPE.sub(character, text)


def letters(text: str) -> bytes:
    """Return the folded letters and digits of `text`, unescaped and run together, a byte for each.

    A letter outside ASCII keeps its low seven bits, which tell it from the others of its alphabet.
    A Chinese or Japanese character says more, and takes three bytes.
    """
    found = bytearray()
    for character, role in (pair for each in unescaped(text) for pair in fold_character(each)):
        point = ord(character)
        if role == Role.WORD and point >= FIRST_WIDE:
            found += bytes([0x80 | point >> 14, 0x80 | point >> 7 & 0x7F])
        if role in (Role.LETTER, Role.WORD):
            found.append(point if point < 0x80 else 0x80 | point & 0x7F)
    return bytes(found)
