"""Find the characters that gigatoken and `tokenizers` may treat differently.

They carry different versions of Unicode: gigatoken the newest, and `tokenizers` an older one for
its regexes and a much older one for NFC. A character is judged the first time that it is seen, by
asking `tokenizers` and Python, and the verdict is kept in a table. The scan is a few numpy passes
that touch only the first bytes of characters outside ASCII.
"""

import unicodedata
from collections.abc import Iterator
from enum import Enum, IntEnum

import numpy as np
import numpy.typing as npt
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenmill.ragged import Offsets, Ragged

_BLOCK = 1 << 19  # the temporaries stay in the processor's cache
_PAGE_BITS = 12

# Characters that Unicode 15 to 17 moved to another class.
_RECLASSED = {0x0295, 0x1171E}
# NFC turns these into the ASCII characters K ; ` which may complete an added token.
_BECOME_ASCII = {0x212A, 0x037E, 0x1FEF}
# Ranges that have gained compositions since Unicode 9, which no property of a character reveals.
_NEWLY_COMPOSED = range(0x10000, 0x17000)


class _Verdict(IntEnum):
    UNSEEN = 0
    AGREED = 1
    DOUBTFUL = 2
    NUMERAL = 3


class Digits(Enum):
    """Ways to split a run of numerals. gigatoken lacks them, so its input is cut to match."""

    ALONE = 1  # ASCII digits become added tokens in gigatoken, so only other numerals need cuts
    IN_PAIRS = 2


class Scanner:
    def __init__(self, nfc: bool, digits: Digits | None) -> None:
        self._verdicts = np.zeros(0x110000, np.uint8)
        self._drop_unassigned = normalizers.Replace(Regex(r"\p{Cn}"), "")
        self._nfd = normalizers.NFD() if nfc else None
        self._digits, self.cuts = digits, digits is not None
        self._isolate_digits = pre_tokenizers.Digits(individual_digits=True)
        self._drop_numerals = normalizers.Replace(Regex(r"\p{N}"), "")

    def scan(self, texts: Ragged) -> tuple[Offsets, Offsets]:
        """Find, in valid UTF-8, the doubtful characters and the places to cut between numerals."""
        text = texts.values
        doubtful, starts, stops = ([np.empty(0, np.int64)] for _ in range(3))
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
                starts.append(at[numeral])
                stops.append(at[numeral] + widths[numeral])
        if self._digits is Digits.IN_PAIRS:
            return np.concatenate(doubtful), _between_pairs(texts, starts, stops)
        return np.concatenate(doubtful), np.concatenate(starts + stops)

    def _judge(self, point: int) -> _Verdict:
        char = chr(point)
        if self._digits is Digits.ALONE and self._isolate_digits.pre_tokenize_str(f"a{char}")[1:]:
            return _Verdict.NUMERAL  # it is encoded alone, so its class does not matter
        if unicodedata.category(char) == "Cn" or not self._drop_unassigned.normalize_str(char):
            return _Verdict.DOUBTFUL
        if point in _RECLASSED:
            return _Verdict.DOUBTFUL
        if self._digits is Digits.IN_PAIRS and not self._drop_numerals.normalize_str(char):
            return _Verdict.NUMERAL
        if self._nfd:
            # NFC moves any combining mark that stands between those which sort last and first.
            probe = f"\u0345{char}\u0334"
            same = self._nfd.normalize_str(probe) == unicodedata.normalize("NFD", probe)
            if not same or point in _BECOME_ASCII or point in _NEWLY_COMPOSED:
                return _Verdict.DOUBTFUL
        return _Verdict.AGREED


def _between_pairs(texts: Ragged, starts: list[Offsets], stops: list[Offsets]) -> Offsets:
    """Find the third, fifth, ... numeral of each run, given the spans of the non-ASCII numerals."""
    blocks = range(0, len(texts.values), _BLOCK)
    found = [
        np.flatnonzero(texts.values[at : at + _BLOCK] - np.uint8(48) < 10) + at for at in blocks
    ]
    begin = np.sort(np.concatenate(starts + found), kind="stable")
    end = np.sort(np.concatenate(stops + [at + 1 for at in found]), kind="stable")
    is_first = np.ones(len(begin) + 1, np.bool_)
    is_first[1:-1] = begin[1:] != end[:-1]
    is_first[np.searchsorted(begin, texts.offsets)] = True  # a run ends with its text
    index = np.arange(len(begin))
    place = index - np.maximum.accumulate(index * is_first[:-1])
    return np.asarray(begin[(place > 0) & (place & 1 == 0)], np.int64)


def _leads(text: npt.NDArray[np.uint8]) -> Iterator[Offsets]:
    """Yield the offsets of non-ASCII characters. A page whose largest byte is ASCII is skipped."""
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
    """Decode the code points that begin at `at`, and give their widths in bytes."""
    first = text.take(at)
    widths = np.uint8(2) + (first >= 0xE0) + (first >= 0xF0)
    points = (first & (np.uint8(0x7F) >> widths)).astype(np.uint32)
    for offset in (1, 2, 3):
        points <<= 6
        points |= text[offset:].take(at, mode="clip") & 0x3F if len(text) > offset else 0
    return points >> (24 - 6 * widths), widths
