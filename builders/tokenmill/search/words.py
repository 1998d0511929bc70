"""Where a word begins and ends, in UTF-8."""

import functools
import unicodedata

WIDEST = 4  # bytes in a character

# Thai and Lao, Myanmar, and Khmer. Like Chinese and Japanese, they put no space between words.
_UNSPACED = (range(0x0E00, 0x0F00), range(0x1000, 0x10A0), range(0x1780, 0x1800))


@functools.cache
def _joins(character: str) -> bool:
    """Tell whether a character is part of a word, in a script that puts spaces between words."""
    if not character or any(ord(character) in script for script in _UNSPACED):
        return False
    is_letter = character == "_" or unicodedata.category(character)[0] in "LMN"
    return is_letter and unicodedata.east_asian_width(character) != "W"


def is_edge(before: bytes, after: bytes) -> bool:
    """Tell whether no word runs from `before` into `after`. A broken character is in no word."""
    last = before[-WIDEST:].decode(errors="replace")[-1:]
    return not (_joins(last) and _joins(after[:WIDEST].decode(errors="replace")[:1]))
