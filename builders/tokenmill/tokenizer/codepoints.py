"""Find the characters that gigatoken and `tokenizers` may treat differently.

They carry different versions of Unicode: gigatoken the newest, and `tokenizers` an older one for
its regexes and a much older one for NFC. A character is judged the first time that it is seen, by
asking `tokenizers` and Python, and the verdict is kept in a table. The scan is a few numpy passes
that touch only the first bytes of characters outside ASCII.
"""

import unicodedata
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import numpy.typing as npt
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenmill.ragged import Offsets

_BLOCK = 1 << 19  # the temporaries stay in the processor's cache
_PAGE_BITS = 12

# Moved to another class by Unicode 15 to 17.
_RECLASSED = {0x0295, 0x1171E}
# NFC turns these into K ; ` and so may complete an added token.
_BECOME_ASCII = {0x212A, 0x037E, 0x1FEF}
# Where scripts have gained compositions since Unicode 9, some of characters with no other sign.
_NEWLY_COMPOSED = range(0x10000, 0x17000)


class _Verdict(IntEnum):
    UNSEEN = 0
    AGREED = 1
    DOUBTFUL = 2
    NUMERAL = 3


class Scanner:
    def __init__(self, nfc: bool, digits: bool) -> None:
        self._verdicts = np.zeros(0x110000, np.uint8)
        self._drop_unassigned = normalizers.Replace(Regex(r"\p{Cn}"), "")
        self._nfd = normalizers.NFD() if nfc else None
        self._digits = pre_tokenizers.Digits(individual_digits=True) if digits else None

    def scan(self, text: npt.NDArray[np.uint8]) -> tuple[Offsets, Offsets]:
        """Where doubtful characters begin, and where numerals begin and end, in valid UTF-8."""
        doubtful, numerals = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for at in _leads(text):
            points, widths = _decode(text, at)
            verdicts = self._verdicts.take(points)
            if (odd := np.flatnonzero(verdicts != _Verdict.AGREED.value)).size:
                at, points, widths = at[odd], points[odd], widths[odd]
                for point in set(points[verdicts[odd] == _Verdict.UNSEEN].tolist()):
                    self._verdicts[point] = self._judge(point)
                verdicts = self._verdicts[points]
                doubtful.append(at[verdicts == _Verdict.DOUBTFUL])
                numeral = verdicts == _Verdict.NUMERAL
                numerals += [at[numeral], at[numeral] + widths[numeral]]
        return np.concatenate(doubtful), np.concatenate(numerals)

    def _judge(self, point: int) -> _Verdict:
        char = chr(point)
        if self._digits and len(self._digits.pre_tokenize_str(f"a{char}")) == 2:
            return _Verdict.NUMERAL  # it is encoded alone, so its class does not matter
        if unicodedata.category(char) == "Cn" or not self._drop_unassigned.normalize_str(char):
            return _Verdict.DOUBTFUL
        if point in _RECLASSED:
            return _Verdict.DOUBTFUL
        if self._nfd:
            # Between the marks that sort last and first, a mark of any class changes places.
            probe = f"\u0345{char}\u0334"
            same = self._nfd.normalize_str(probe) == unicodedata.normalize("NFD", probe)
            if not same or point in _BECOME_ASCII or point in _NEWLY_COMPOSED:
                return _Verdict.DOUBTFUL
        return _Verdict.AGREED


def _leads(text: npt.NDArray[np.uint8]) -> Iterator[Offsets]:
    """Where characters outside ASCII begin. A maximum rules a page out faster than a search."""
    size = 1 << _PAGE_BITS
    whole = len(text) // size * size
    pages = text[:whole].reshape(-1, size)
    mixed = np.flatnonzero(pages.max(axis=1) >= 0xC0)
    for first in range(0, len(mixed), _BLOCK // size):
        some = mixed[first : first + _BLOCK // size]
        if some[-1] - some[0] < 2 * len(some):  # too close together to be worth picking out
            yield np.flatnonzero(pages[some[0] : some[-1] + 1] >= 0xC0) + some[0] * size
        else:
            at = np.flatnonzero(pages[some] >= 0xC0)
            yield some[at >> _PAGE_BITS] * size + (at & size - 1)
    yield np.flatnonzero(text[whole:] >= 0xC0) + whole


def _decode(
    text: npt.NDArray[np.uint8], at: Offsets
) -> tuple[npt.NDArray[np.uint32], npt.NDArray[np.uint8]]:
    """The code points that begin at `at`, and their widths in bytes."""
    first = text.take(at)
    widths = np.uint8(2) + (first >= 0xE0) + (first >= 0xF0)
    points = (first & (np.uint8(0x7F) >> widths)).astype(np.uint32)
    for offset in (1, 2, 3):
        points <<= 6
        points |= text[offset:].take(at, mode="clip") & 0x3F if len(text) > offset else 0
    return points >> (24 - 6 * widths), widths
