"""The compiled loops that find repeated passages. They touch arrays only."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.compiled import compiled
from tokenmill.formats.protocol import Ids, Offsets

COUNT_BITS = 12  # the low bits of a span's key hold its number of windows
NOWHERE, AFTER_LINE, AFTER_SENTENCE, BEFORE_LINE_END = range(4)  # where a cut may begin or end

Hashes = NDArray[np.uint64]

_BASE, _MIX = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_ONE, _HALF = np.uint64(1), np.uint64(32)
_RECENT_BITS = 16
_OFFSET_MASK = np.uint64((1 << 20) - 1)  # a block, with what follows it, is shorter than this


@compiled
def _mixed(value: Any) -> Any:
    value = (value ^ (value >> _HALF)) * _MIX
    return value ^ (value >> _HALF)


@compiled
def _prefix_hashes(ids: Ids, longest: int) -> tuple[Hashes, Hashes]:
    """Return two arrays, by which `sums[b] - sums[a] * powers[b - a]` hashes `ids[a:b]`."""
    sums, powers = np.empty(len(ids) + 1, np.uint64), np.ones(longest + 1, np.uint64)
    total = sums[0] = np.uint64(0)
    for at in range(len(ids)):
        total = sums[at + 1] = total * _BASE + (np.uint64(ids[at]) + _ONE)
    for power in range(longest):
        powers[power + 1] = powers[power] * _BASE
    return sums, powers


@compiled
def list_spans(
    ids: Ids, starts: Offsets, stops: Offsets, window: int
) -> tuple[Hashes, Offsets, Hashes, Offsets]:
    """List the spans of the ranges of `ids`: their keys, their offsets and hashes of their ids.

    A span that is found earlier in `ids` is not listed. Its match is followed as far as it goes,
    and returned last, as a row of its offset, its number of windows and its twin's offset. So text
    that repeats one token or one page costs next to nothing in the later steps.
    """
    size = window // 2 + 1  # of an anchor
    choices = window - size + 1
    sums, powers = _prefix_hashes(ids, 2 * window)
    hashes = np.empty(max(len(ids) - size + 1, 0), np.uint64)
    ends, power = sums[size:], powers[size]
    for at in range(len(hashes)):  # with the offset in its low bits, a least value says where it is
        hashes[at] = _mixed(ends[at] - sums[at] * power) & ~_OFFSET_MASK | np.uint64(at)
    keys, checks = np.empty(len(ids), np.uint64), np.empty(len(ids), np.uint64)
    offsets, claims = np.empty(len(ids), np.int64), np.empty((len(ids), 3), np.int64)
    recent = np.zeros((1 << _RECENT_BITS, 3), np.int32)  # a span's offset, its range's end, a tag
    listed = claimed = 0
    for number in range(len(starts)):
        first, stop, anchor = starts[number], stops[number], -1
        while first + window <= stop:
            if anchor < first:
                among, least = hashes[first : first + choices], ~np.uint64(0)
                for at in range(len(among)):
                    least = min(least, among[at])
                anchor = int(np.int64(least & _OFFSET_MASK))
            least, after, limit = hashes[anchor], first + 1, min(anchor, stop - window)
            while after <= limit and hashes[np.uint64(after + choices - 1)] > least:
                after += 1
            end = after - 1 + window
            check = _mixed(sums[end] - sums[first] * powers[end - first])
            slot, tag = (
                check >> np.uint64(64 - _RECENT_BITS),
                np.int32(check & np.uint64(0xFFFFFFF)),
            )
            twin, same = recent[slot, 0], 0
            if recent[slot, 2] == tag:
                most = min(stop - first, recent[slot, 1] - twin)
                while same < most and ids[first + same] == ids[twin + same]:
                    same += 1
            if same >= window:
                claims[claimed, 0], claims[claimed, 1] = first, same - window + 1
                claims[claimed, 2] = twin
                claimed += 1
                first, anchor = first + same - window + 1, -1
                continue
            recent[slot, 0], recent[slot, 1], recent[slot, 2] = first, stop, tag
            # The least of many hashes is small, so the key is another hash of the anchor.
            key = _mixed(ends[anchor] - sums[anchor] * power + _BASE)
            key = key >> np.uint64(COUNT_BITS) << np.uint64(COUNT_BITS)
            keys[listed], checks[listed] = key | np.uint64(after - first), check
            offsets[listed] = first
            listed += 1
            first, anchor = after, after + choices - 1 if after <= limit else -1
    return keys[:listed], offsets[:listed], checks[:listed], claims[:claimed].copy()


@compiled
def copy_ranges(ids: Ids, starts: Offsets, lengths: Offsets, out: Ids, places: Offsets) -> None:
    """Copy each range of `ids` to its place in `out`."""
    for number in range(len(starts)):
        source, target = ids[starts[number] :], out[places[number] :]
        for at in range(lengths[number]):
            target[at] = source[at]


@compiled
def match_windows(
    ids: Ids, edges: Offsets, positions: Offsets, groups: Offsets, window: int
) -> Offsets:
    """Find the windows that an earlier span of the same group has too, by their hashes.

    Span n has the ids from `edges[n]` on, and lies at `positions[n]`. `groups` has the first span
    of each group, and then their number. Each row of the result is a position, a number of
    windows, and the position of their twin.
    """
    power = _ONE
    for _ in range(window):
        power *= _BASE
    claims, count = np.empty((len(ids) - len(positions) * (window - 1), 3), np.int64), 0
    seen, twins = np.empty(0, np.uint64), np.empty(0, np.int64)
    for group in range(len(groups) - 1):
        first, last = groups[group], groups[group + 1]
        size = 4
        while 2 * size < 3 * (edges[last] - edges[first] - (last - first) * (window - 1)):
            size *= 2
        if size > len(seen):
            seen, twins = np.empty(size, np.uint64), np.empty(size, np.int64)
        twins[:size] = -1
        for span in range(first, last):
            low, total = edges[span], np.uint64(0)
            for at in range(low, edges[span + 1]):
                total = total * _BASE + np.uint64(ids[at])
                if at - low >= window:
                    total -= np.uint64(ids[at - window]) * power
                if at - low < window - 1:
                    continue
                position = positions[span] + at - low - (window - 1)
                slot = np.int64(_mixed(total) >> _ONE) & (size - 1)
                while twins[slot] >= 0 and seen[slot] != total:
                    slot = (slot + 1) & (size - 1)
                if twins[slot] < 0:
                    seen[slot], twins[slot] = total, position
                elif (
                    count
                    and claims[count - 1, 0] + claims[count - 1, 1] == position
                    and claims[count - 1, 2] + claims[count - 1, 1] == twins[slot]
                ):
                    claims[count - 1, 1] += 1
                else:
                    claims[count, 0], claims[count, 1], claims[count, 2] = position, 1, twins[slot]
                    count += 1
    return claims[:count].copy()


@compiled
def _place_before(ids: Ids, at: int, spellings: Offsets) -> int:
    """Say what kind of place lies between tokens `at - 1` and `at`.

    A row of `spellings` has a token's first two bytes, its last six, and the number of those.
    """
    if not 0 < at < len(ids):
        return NOWHERE
    tail = held = 0
    for back in range(at - 1, max(at - 7, -1), -1):
        if held < 6:
            tail |= (spellings[ids[back], 1] << 8 * held) & 0xFFFFFFFFFFFF
            held += spellings[ids[back], 2]
    head, second = spellings[ids[at], 0] >> 8, spellings[ids[at], 0] & 0xFF
    if tail & 0xFF == 10:
        return AFTER_LINE
    if head == 13 or (head == 10 and tail & 0xFF != 13):
        return BEFORE_LINE_END
    if tail & 0xFFFFFF in (0xE38082, 0xEFBC81, 0xEFBC9F):  # the wide forms of . ! and ?
        return AFTER_SENTENCE
    if tail & 0xFFFFFF in (0xE2809D, 0xE28099):  # curly closing quotes
        tail >>= 24
    elif tail & 0xFF in (34, 39, 41):  # straight ones, and a bracket
        tail >>= 8
    ends = tail & 0xFF in (33, 46, 63) or tail & 0xFFFFFF == 0xE0A5A4  # ! . ? and the danda
    return AFTER_SENTENCE if ends and head == 32 and not 97 <= second <= 122 else NOWHERE


@compiled
def note_places(
    ids: Ids, lows: Offsets, highs: Offsets, spellings: Offsets, shift: int, found: Offsets
) -> None:
    """Look for places to cut in the ranges from `lows` to `highs`, both included.

    A row of `found` has a range's first place (if none is noted yet) and its kind, and the last
    place of each kind. If the first place is before a line's end, the row ends with the first start
    of a line after that. `shift` is added to the places.
    """
    for number in range(len(lows)):
        row, low, high = found[number], lows[number], highs[number]
        while row[0] < 0 and low <= high:
            kind = _place_before(ids, low, spellings)
            if kind:
                row[0], row[1] = low + shift, kind
            else:
                low += 1
        for at in range(high, low - 1, -1):
            kind = _place_before(ids, at, spellings)
            if kind:
                row[1 + kind] = max(row[1 + kind], at + shift)
            if kind >= AFTER_SENTENCE:
                break
        while row[1] == BEFORE_LINE_END and row[5] < 0 and low <= high:
            if _place_before(ids, low, spellings) == AFTER_LINE:
                row[5] = low + shift
            low += 1


@compiled
def measure(
    ids: Ids, lows: Offsets, highs: Offsets, is_text: NDArray[np.bool_], found: Hashes
) -> None:
    """Add each range of `ids` to its row of `found`: a count of its tokens of text, and a hash."""
    for number in range(len(lows)):
        count, total = found[number, 0], found[number, 1]
        for token in ids[lows[number] : highs[number]]:
            count += np.uint64(is_text[token])
            total = total * _BASE + (np.uint64(token) + _ONE)
        found[number, 0], found[number, 1] = count, total
