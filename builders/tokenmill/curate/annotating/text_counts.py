"""Count the words, lines and repeats of many texts, in compiled loops over their UTF-8.

One pass hashes each word, and a second goes through the lines. Runs of words are then compared
from 2 words up to 10. A run can repeat only if both the shorter runs in it do, so each length has
fewer to compare than the one before. Time and memory are linear in the size of a text.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.compiled import compiled
from tokenmill.curate.folding import Role, fold_character
from tokenmill.ragged import Offsets, Ragged

STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")
BULLETS, SENTENCE_ENDS = "-•‣◦▪●", ".!?。．｡！？؟۔।॥።။។"
SHORT_LINE = 30  # characters
TOP_SIZES, REPEATED_SIZES = range(2, 5), range(5, 11)
# Scripts with no spaces are cut into words of about their usual length.
HAN_WORD, THAI_WORD = 2, 4

_NAMES = (
    *("words", "characters", "alphabetic_words", "stop_words", "hashes", "ellipses", "newlines"),
    *("lines", "bullet_lines", "ellipsis_lines", "punctuated_lines", "short_lines", "paragraphs"),
    *("repeated_lines", "repeated_line_chars", "repeated_paragraphs", "repeated_paragraph_chars"),
    *(f"top_{n}gram" for n in TOP_SIZES),
    *(f"repeated_{n}grams" for n in REPEATED_SIZES),
)
_OF_LINES, _OF_REPEATED_LINES, _OF_RUNS = map(
    _NAMES.index, ("lines", "repeated_lines", "top_2gram")
)
_LONGEST_TOP, _LONGEST_RUN = TOP_SIZES[-1], REPEATED_SIZES[-1]

# What a character is. The top byte is what it adds to a stop word's spelling, and `_SPELT` is also
# the number of bits by which that moves the spelling along.
_HAN, _THAI, _SPELT = HAN_WORD, THAI_WORD, 8
_UNSPACED, _PLAIN, _SPACE, _ALPHABETIC, _BULLET, _END = _HAN | _THAI, 1, 16, 32, 64, 128
_KNOWN = 256
# How a line ends or begins, besides `_BULLET` and `_END`.
_ELLIPSIS, _SHORT, _OPENS_PARAGRAPH = 1, 2, 4

_PAGE = 16  # characters that are classed together, when the first of them is met
_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_STOP_SPELLINGS = tuple(np.uint64(int.from_bytes(word.encode())) for word in STOP_WORDS)
_kinds = np.zeros(0x110000, np.uint32)  # filled a page at a time, as characters are met


def unspaced_word_length(character: str) -> int:
    """Return the characters in a word of this one's script, or 0 if that script has spaces."""
    if all(role != Role.WORD for _, role in fold_character.__wrapped__(character)):
        return 0
    return THAI_WORD if character < "\u2000" else HAN_WORD


def _kind(character: str) -> int:
    if character.isspace():
        return _KNOWN | _SPACE
    kind = _KNOWN | unspaced_word_length(character)
    if character.isalnum():
        kind |= _SPELT | (ord(character.lower()) if character.isascii() else 0xFF) << 24
    if character.isascii() and character not in "#.":
        kind |= _PLAIN
    if character.isalpha():
        kind |= _ALPHABETIC
    if character in BULLETS:
        kind |= _BULLET
    if character in SENTENCE_ENDS:
        kind |= _END
    return kind


def _learn(page: int) -> None:
    points = range(page * _PAGE, (page + 1) * _PAGE)
    _kinds[points.start : points.stop] = [_kind(chr(point)) for point in points]


class _Scratch(NamedTuple):
    """Room for the words and lines of one text."""

    hashes: NDArray[np.uint64]  # of the words
    edges: Offsets  # the characters in the words before each word
    line_edges: Offsets  # the words before each line
    line_kinds: NDArray[np.uint8]
    keys: NDArray[np.uint64]  # of the lines, paragraphs or runs of words that are being compared
    places: NDArray[np.uint32]  # the word at which each of those begins
    firsts: NDArray[np.uint32]  # the first of them that has the same key
    tallies: NDArray[np.uint32]  # for such a first one, how many have its key
    slots: NDArray[np.uint32]  # a hash table of the first ones


def count_texts(texts: Ragged) -> dict[str, Offsets]:
    """Return each count for each of `texts`, which are valid UTF-8."""
    most = int(texts.lengths.max(initial=0)) // 2 + 4  # words; pages that stay unused cost nothing
    dtypes = (np.uint64, np.int64, np.int64, np.uint8, np.uint64, np.uint32, np.uint32, np.uint32)
    arrays: list[Any] = [np.empty(most, dtype) for dtype in dtypes]
    scratch = _Scratch._make([*arrays, np.empty(8 * most, np.uint32)])
    counts = np.zeros((len(texts), len(_NAMES)), np.int64)
    text, unknown = texts.values.view(), np.zeros(0x110000 // _PAGE, np.bool_)
    text.flags.writeable = False  # so that one compiled loop serves all arrays
    row = 0
    while (row := _count(text, texts.offsets, row, _kinds, unknown, scratch, counts)) < len(texts):
        for page in np.flatnonzero(unknown).tolist():
            _learn(page)
        unknown[:] = False
    return dict(zip(_NAMES, np.ascontiguousarray(counts.T), strict=True))


@compiled
def _count(
    text: NDArray[np.uint8],
    offsets: Offsets,
    first: int,
    kinds: NDArray[np.uint32],
    unknown: NDArray[np.bool_],
    scratch: _Scratch,
    counts: Offsets,
) -> int:
    """Fill `counts` from row `first` on. Return the first row that needs an `unknown` page."""
    for row in range(first, len(offsets) - 1):
        own = counts[row]
        if not _read_words(text[offsets[row] : offsets[row + 1]], kinds, unknown, scratch, own):
            return row
        _compare_lines(scratch, own[_OF_LINES], own[_OF_LINES:])
        _compare_runs(scratch, own[0], own[_OF_RUNS:])
    return len(offsets) - 1


@compiled
def _read_words(
    text: NDArray[np.uint8],
    kinds: NDArray[np.uint32],
    unknown: NDArray[np.bool_],
    scratch: _Scratch,
    counts: Offsets,
) -> bool:
    """Note each word and line, and fill the counts up to `lines`. False if a page is unknown."""
    u64 = np.uint64
    hashes, edges, line_edges, line_kinds = scratch[:4]
    at, end, one, is_known = u64(0), u64(len(text)), u64(1), True
    words, lines, characters, spaces = u64(0), u64(0), 0, 0
    alphabetic = stops = hash_signs = ellipses = newlines = 0
    word = _FACTOR  # not 0, which a NUL would leave as it is
    spelling = in_word = last = u64(0)  # `in_word` is the union of its characters' kinds
    room: Any = 0  # for more characters, in a word of a script with no spaces
    dots, dots_end, ellipsis_end = 0, u64(0), -1
    line_start, line_end, line_kind = -1, 0, _OPENS_PARAGRAPH
    edges[0] = line_edges[0] = 0
    while at <= end:
        point = u64(text[at]) if at < end else u64(10)  # a newline closes the last word and line
        at += one
        if point >= 0x80:
            more = u64(1 + (point >= 0xE0) + (point >= 0xF0))
            point &= u64(0x3F) >> more
            for _ in range(more):
                point = point << u64(6) | u64(text[at] & 0x3F)
                at += one
        kind = u64(kinds[point])
        if not kind:
            unknown[point // u64(_PAGE)], is_known = True, False
            continue
        script, own = kind & u64(_UNSPACED), in_word & u64(_UNSPACED)
        if script:
            ends_word = script != own or room == 0
        else:
            ends_word = kind & u64(_SPACE) != 0 or (own != 0 and kind & u64(_SPELT) != 0)
        if ends_word and in_word:
            hashes[words] = word
            words += one
            edges[words], line_end = characters, characters + spaces
            alphabetic += in_word & u64(_ALPHABETIC) != 0
            for number in range(len(_STOP_SPELLINGS)):
                stops |= (spelling == _STOP_SPELLINGS[number]) << number
            word, spelling, in_word = _FACTOR, u64(0), u64(0)
        if kind & u64(_SPACE):
            spaces += 1
            if point == 10:
                newlines += 1
                if line_start < 0:
                    line_kind = _OPENS_PARAGRAPH
                    continue
                line_kind |= (last & u64(_END) != 0) * _END
                line_kind |= (ellipsis_end == characters) * _ELLIPSIS
                line_kinds[lines] = line_kind | (line_end - line_start <= SHORT_LINE) * _SHORT
                lines += one
                line_edges[lines], line_start, line_kind = words, -1, 0
            while at < end and text[at] == 32:
                at, spaces = at + one, spaces + 1
            continue
        if line_start < 0:
            line_start = characters + spaces
            line_kind |= (kind & u64(_BULLET) != 0) * _BULLET
        room = (room if in_word else np.int64(script)) - 1 if script else 0
        characters += 1
        hash_signs += point == 35
        if point == 46:
            dots, dots_end = dots + 1 if dots_end + one == at else 1, at
            ellipses += dots % 3 == 0
            ellipsis_end = characters if dots >= 3 else -1
        elif point == 0x2026:
            ellipses, ellipsis_end = ellipses + 1, characters
        while True:  # most characters are plain ones within a word, which need no more than this
            word = (word ^ point) * _FACTOR
            word ^= word >> u64(32)
            spelling = spelling << (kind & u64(_SPELT)) | kind >> u64(24)
            in_word, last = in_word | kind, kind
            if at >= end or in_word & u64(_UNSPACED):
                break
            point = u64(text[at])
            kind = u64(kinds[point])
            if not kind & u64(_PLAIN):
                break
            at, characters = at + one, characters + 1
    distinct_stops = 0
    for number in range(len(_STOP_SPELLINGS)):
        distinct_stops += stops >> number & 1
    counts[0], counts[1], counts[2], counts[3] = words, characters, alphabetic, distinct_stops
    counts[4], counts[5], counts[6], counts[7] = hash_signs, ellipses, newlines - 1, lines
    return is_known


@compiled
def _group(scratch: _Scratch, count: int | np.int64) -> None:
    """Fill `firsts` and `tallies` for the first `count` of `keys`."""
    u64 = np.uint64
    keys, firsts, tallies, slots = scratch.keys, scratch.firsts, scratch.tallies, scratch.slots
    bits = 1
    while 1 << bits < 4 * count:
        bits += 1
    slots[: 1 << bits] = 0  # a slot holds a number plus one
    shift, mask = u64(64 - bits), u64((1 << bits) - 1)
    for number in range(u64(count)):
        key = keys[number]
        slot = key * _FACTOR >> shift
        while True:
            held = u64(slots[slot])
            first = held - u64(1) if held else u64(number)
            if keys[first] == key:
                break
            slot = (slot + u64(1)) & mask
        slots[slot], firsts[number], tallies[number] = first + u64(1), first, 0
        tallies[first] += 1


@compiled
def _compare_lines(scratch: _Scratch, lines: int, counts: Offsets) -> None:
    """Fill the counts from `lines` to `repeated_paragraph_chars`."""
    hashes, edges, line_edges, line_kinds, keys, places, firsts = scratch[:7]
    for line in range(lines):
        kind, key = line_kinds[line], np.uint64(0)
        for place, flag in enumerate((_BULLET, _ELLIPSIS, _END, _SHORT, _OPENS_PARAGRAPH)):
            counts[1 + place] += kind & flag != 0
        for word in range(np.uint64(line_edges[line]), np.uint64(line_edges[line + 1])):
            key = (key ^ key >> np.uint64(32)) * _FACTOR + hashes[word]
        keys[line], places[line] = key, line_edges[line]
    count, at = lines, _OF_REPEATED_LINES - _OF_LINES
    for are_lines in (True, False):
        places[count] = line_edges[lines]
        _group(scratch, count)
        for number in range(count):
            if firsts[number] != number:
                counts[at] += 1
                counts[at + 1] += edges[places[number + 1]] - edges[places[number]]
        if are_lines:  # join them into paragraphs
            count, at = 0, at + 2
            for line in range(lines):
                if line_kinds[line] & _OPENS_PARAGRAPH:
                    keys[count], places[count], count = 0, places[line], count + 1
                key = keys[count - 1]
                keys[count - 1] = (
                    (key ^ key >> np.uint64(32)) * _FACTOR + firsts[line] + np.uint64(1)
                )


@compiled
def _compare_runs(scratch: _Scratch, words: int, counts: Offsets) -> None:
    """Fill the counts from `top_2gram` on."""
    u64 = np.uint64
    hashes, edges = scratch.hashes, scratch.edges
    keys, places, firsts, tallies = scratch.keys, scratch.places, scratch.firsts, scratch.tallies
    one, count = u64(1), u64(max(words - 1, 0))
    for word in range(count):
        keys[word], places[word] = hashes[word] * _FACTOR + hashes[word + one], word
    for size in range(2, _LONGEST_RUN + 1):
        if count < 2:
            return
        _group(scratch, np.int64(count))
        characters = 0
        if size <= _LONGEST_TOP:
            most: Any = 2
            for number in range(count):
                if tallies[number] >= most:
                    start = u64(places[number])
                    length = edges[start + u64(size)] - edges[start]
                    least = characters if tallies[number] == most else 0
                    most = np.int64(tallies[number])
                    characters = max(least, most * length)
            characters = min(characters, edges[words])  # the repeats of "a a a" overlap
        else:
            covered = 0
            for number in range(count):
                start = u64(places[number])
                is_repeat, stop = firsts[number] != number, edges[start + u64(size)]
                characters += is_repeat * (stop - max(edges[start], covered))
                covered = max(covered, is_repeat * stop)
        counts[size - 2] = characters
        longer = u64(0)
        for number in range(count - one):
            left, right, start = firsts[number], firsts[number + one], places[number]
            are_next = places[number + one] == start + 1
            keys[longer], places[longer] = u64(left) << u64(32) | u64(right), start
            longer += u64(are_next & (tallies[left] > 1) & (tallies[right] > 1))
        count = longer
