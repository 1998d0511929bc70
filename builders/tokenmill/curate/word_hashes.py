"""A 64-bit hash of each folded word of many texts, as `folding.words` would give the words.

One loop reads the UTF-8 and looks up what each character folds to in `fold_table.py`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.compiled import compiled
from tokenmill.curate.fold_table import LONGEST_FOLD, PAGE, PAGES, TABLE
from tokenmill.curate.folding import Role
from tokenmill.ragged import Offsets, Ragged

_SPACE, _LETTER, _SIGN, _WORD = map(int, (Role.SPACE, Role.LETTER, Role.SIGN, Role.WORD))
_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class WordHashes(NamedTuple):
    hashes: Ragged  # a row for each text
    letters: Offsets  # the number of folded letters and digits in each text
    signs: Offsets  # and of its other visible characters


def hash_words(texts: Ragged, signs: bool = False) -> WordHashes:
    """Hash the words of `texts`, which are valid UTF-8. With `signs`, punctuation counts too."""
    hashes = np.empty(len(texts.values) // 3 + 2 * LONGEST_FOLD, np.uint64)
    counts, unknown = np.zeros((3, len(texts) + 1), np.int64), np.zeros(PAGES, np.bool_)
    text, tables = texts.values.view(), (TABLE.spans, TABLE.folded)
    text.flags.writeable = False  # so that one compiled loop serves all arrays
    while True:
        fits = _hash_words(text, texts.offsets, *tables, signs, hashes, counts, unknown)
        if fits and not unknown.any():
            ends, letters, others = counts
            return WordHashes(Ragged(hashes[: ends[-1]], ends), letters[1:], others[1:])
        TABLE.learn(unknown)
        unknown[:] = False
        if not fits:
            hashes = np.empty(2 * len(hashes), np.uint64)


@compiled
def _hash_words(
    text: NDArray[np.uint8],
    offsets: Offsets,
    spans: NDArray[np.uint32],
    folded: NDArray[np.uint32],
    signs: bool,
    hashes: NDArray[np.uint64],
    counts: Offsets,
    unknown: NDArray[np.bool_],
) -> bool:
    """Fill `hashes` and `counts`, and mark the pages that the table lacks. False if out of room.

    Whether a character ends a word cannot be predicted, so that is arithmetic and not a branch:
    the word so far is stored at every character, and the count moves on when it has ended.
    """
    u64 = np.uint64
    count, room = u64(0), u64(len(hashes) - LONGEST_FOLD)
    for row in range(len(offsets) - 1):
        at, end = u64(offsets[row]), u64(offsets[row + 1])
        word, previous, letters, others = u64(0), u64(_SPACE), 0, 0
        while at < end:
            if count >= room:
                return False
            point, width = u64(text[at]), u64(1)
            if point >= 0x80:
                width = u64(2 + (point >= 0xE0) + (point >= 0xF0))
                point &= u64(0x7F) >> width
                for byte in text[at + u64(1) : at + width]:
                    point = point << u64(6) | u64(byte & 0x3F)
                if not spans[point]:
                    unknown[point // u64(PAGE)] = True
            at += width
            place = u64(spans[point] >> 5)
            stop = place + u64(spans[point] & 31)
            while place < stop:
                character = u64(folded[place])
                place += u64(1)
                role = character & u64(3)
                letters += (role == _LETTER) | (role == _WORD)
                others += role == _SIGN
                role *= u64(signs | (role != _SIGN))
                ended = (role != previous) | (role == _WORD)
                hashes[count] = word
                count += u64(ended & (previous != _SPACE))
                word = ((word & (u64(ended) - u64(1))) ^ character) * _FACTOR
                word ^= word >> u64(32)
                previous = role
        hashes[count] = word
        count += u64(previous != _SPACE)
        counts[0, row + 1], counts[1, row + 1], counts[2, row + 1] = count, letters, others
    return True
