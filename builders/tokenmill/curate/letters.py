"""The folded letters of many texts at once, as `folding.letters` would give them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.compiled import compiled
from tokenmill.curate.fold_table import LONGEST_FOLD, PAGE, PAGES, TABLE
from tokenmill.curate.folding import FIRST_WIDE, NAMED_ESCAPES, Role, letters
from tokenmill.ragged import Offsets, Ragged

Bytes = NDArray[np.uint8]

_LETTER, _WORD = int(Role.LETTER), int(Role.WORD)
_AMPERSAND, _SEMICOLON, _NUMBER_SIGN, _SPACE, _X = b"&;# x"
_ASCII = np.array([(letters(chr(point)) or b"\0")[0] for point in range(128)], np.uint8)
_MOST_BYTES = 3 * LONGEST_FOLD  # that one character gives


def _name_key(name: str) -> int:
    """Hash the name of an escape, as `_escape` does."""
    key = 0
    for byte in name.encode():
        key = (key * 131 + byte) % (1 << 55)
    return key


# The keys of the names in order, above their code points.
_NAMES = np.array(sorted((_name_key(n), point) for n, point in NAMED_ESCAPES.items())).T.copy()


def fold_letters(texts: Ragged, is_one_text: bool = False) -> Ragged:
    """Return the letters of each row of UTF-8. Bytes that are no character give nothing.

    With `is_one_text` the rows are pieces of a text, such as its tokens, and a character or an
    escape may run on into later rows. Its letters belong to the row in which it begins.
    """
    out = np.empty(len(texts.values) + 2 * _MOST_BYTES, np.uint8)
    ends, unknown = np.zeros(len(texts) + 1, np.int64), np.zeros(PAGES, np.bool_)
    text, tables = texts.values.view(), (TABLE.spans, TABLE.folded, _ASCII, _NAMES)
    text.flags.writeable = False  # so that one compiled loop serves all arrays
    while True:
        fits = _fold(text, texts.offsets, is_one_text, *tables, out, ends, unknown)
        if fits and not unknown.any():
            return Ragged(out[: ends[-1]], ends)
        TABLE.learn(unknown)
        unknown[:] = False
        if not fits:
            out = np.empty(2 * len(out), np.uint8)


@compiled
def _fold(
    text: Bytes,
    offsets: Offsets,
    is_one_text: bool,
    spans: NDArray[np.uint32],
    folded: NDArray[np.uint32],
    ascii_letters: Bytes,
    names: Offsets,
    out: Bytes,
    ends: Offsets,
    unknown: NDArray[np.bool_],
) -> bool:
    """Fill `out` and `ends`, and mark the pages that the table lacks. False if out of room."""
    u64 = np.uint64
    at, count, one = u64(0), u64(0), u64(1)
    for row in range(len(offsets) - 1):
        end = u64(offsets[row + 1])
        while at < end:
            byte = text[at]
            if byte < 0x80 and byte != _AMPERSAND:
                out[count] = letter = ascii_letters[byte]
                count += u64(letter != 0)  # arithmetic, since a branch here cannot be predicted
                at += one
                continue
            if count + u64(len(text) + _MOST_BYTES) - at > u64(len(out)):
                return False
            limit = len(text) if is_one_text else offsets[row + 1]
            if byte == _AMPERSAND:
                point, after = _escape(text, np.int64(at), limit, names)
            else:
                point, after = _character(text, np.int64(at), limit)
            at, span = u64(after), spans[point]
            if not span:
                unknown[point // PAGE] = True
            for place in range(span >> 5, (span >> 5) + (span & 31)):
                point, role = folded[place] >> 2, folded[place] & 3
                if role == _WORD and point >= FIRST_WIDE:
                    out[count], out[count + one] = 0x80 | point >> 14, 0x80 | point >> 7 & 0x7F
                    count += u64(2)
                out[count] = point if point < 0x80 else 0x80 | point & 0x7F
                count += u64((role == _LETTER) | (role == _WORD))
        ends[row + 1] = count
    return True


@compiled
def _character(text: Bytes, at: Any, limit: Any) -> tuple[Any, Any]:
    """Return the code point that begins at `at`, and its end. A stray byte is read as a space."""
    width = 2 + (text[at] >= 0xE0) + (text[at] >= 0xF0)
    if text[at] < 0xC0 or at + width > limit:
        return _SPACE, at + 1
    point = text[at] & 0x7F >> width
    for place in range(at + 1, at + width):
        if text[place] & 0xC0 != 0x80:
            return _SPACE, place
        point = point << 6 | text[place] & 0x3F
    return point if point < 0x110000 else _SPACE, at + width


@compiled
def _escape(text: Bytes, at: Any, limit: Any, names: Offsets) -> tuple[Any, Any]:
    """Return the code point of the HTML escape at `at`, and its end, or else the ampersand's."""
    start = at + 1
    while True:
        base, most, first = 131, 31, start  # a name is read as a number in a large base
        if start + 1 < limit and text[start] == _NUMBER_SIGN:
            is_hexadecimal = text[start + 1] | 0x20 == _X
            base, most, first = (16, 6, start + 2) if is_hexadecimal else (10, 7, start + 1)
        value, stop = 0, first
        while stop < min(limit, first + most):
            byte = int(text[stop])
            is_digit, is_letter = 48 <= byte <= 57, 97 <= byte | 0x20 <= 122
            digit = byte if base == 131 else byte - 48 if is_digit else (byte | 0x20) - 87
            if not (is_digit or is_letter) or digit >= base:
                break
            value, stop = (value * base + digit) % (1 << 55), stop + 1
        if stop in (first, limit) or text[stop] != _SEMICOLON:
            return _AMPERSAND, start
        if base != 131:
            return value if value < 0x110000 else _SPACE, stop + 1
        low, high = 0, names.shape[1] - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if names[0, middle] < value else (low, middle)
        if names[0, low] != value:
            return _AMPERSAND, start
        if names[1, low] != _AMPERSAND or text[first] < 97:
            return names[1, low], stop + 1
        start = stop + 1  # after "&amp;", since the text may have been escaped twice
