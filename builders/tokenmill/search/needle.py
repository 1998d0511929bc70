"""Find one text among ids, however it was tokenised.

First we list every token that could spell a part of the text, with the places in the text at which
it could start and end. If the text takes at least k tokens, only every k-th id of the data needs a
look-up. Where that id fits the text, and its neighbours fit beside it, the ids around it are
spelled out and searched as bytes.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.search.words import WIDEST, is_edge
from tokenmill.tokenizer import TokenizerSpec, token_bytes
from tokenmill.tokenizer.decoding import check_ids, token_spellings
from tokenmill.tokenizer.spec import encode_text
from tokenmill.tokens.placement import runs

LONGEST = 1 << 14  # bytes of text
_NEIGHBOURS = 3  # tokens on each side of an id that must fit the text too
_MOST_WHOLES = 8  # tokens that each hold the whole text, up to which they are sought one by one
_LOOKUPS = 1 << 15  # ids at a time: NumPy widens each to eight bytes, which must fit the CPU cache


class Match(NamedTuple):
    start: int  # in tokens
    stop: int
    # Whether a word continues into the token before, and the token after. Such a match counts
    # only if its document begins or ends there.
    joined_before: bool
    joined_after: bool


class _TokenFit(NamedTuple):
    token: int
    start: int  # in bytes of the text, which the token may overhang
    stop: int


def _as_stored(spec: TokenizerSpec, text: str, is_special: NDArray[np.bool_]) -> bytes:
    """Return the text as the data would spell it, after the tokenizer has changed case or form."""
    if not isinstance(text, str) or not text.strip():
        raise UsageError("Give some text to find.")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise UsageError("The text to find is not valid Unicode. Type it in UTF-8.") from None
    if size > LONGEST:
        raise UsageError(f"The text has {size:,} bytes, and {LONGEST:,} is the most. Give a part.")
    spellings = token_spellings(spec)
    ids = encode_text(spec, text)
    stored = b"".join(spellings.row(token).tobytes() for token in ids)
    made_up = [n for n in ids if is_special[n] and spellings.row(n).tobytes() not in text.encode()]
    if made_up or not stored.strip():
        raise UsageError(
            f"{spec.name} has no token for a character of this text, so the data cannot hold it. "
            "Look for another part of the text."
        )
    stored = stored if text[0].isspace() else stored.lstrip(b" ")
    return stored if text[-1].isspace() else stored.rstrip(b" ")


def _placements(
    text: bytes, spec: TokenizerSpec, is_special: NDArray[np.bool_]
) -> Iterator[_TokenFit]:
    """Yield every place at which a token can overlap the text. A special one must lie inside it."""
    spellings = token_spellings(spec)
    data, ends = spellings.values.tobytes(), spellings.offsets.tolist()
    for token, (first, last) in enumerate(pairwise(ends)):
        if not (word := data[first:last]):
            continue
        starts = list(_occurrences(word, text))
        if not is_special[token]:
            starts += (
                -at
                for at in _occurrences(text[:1], word)
                if text.startswith(word[at : at + len(text)])
            )
            tail = (at + 1 for at in _occurrences(text[-1:], word[: min(len(word) - 1, len(text))]))
            starts += (len(text) - size for size in tail if text.endswith(word[:size]))
        for start in set(starts):
            if is_edge(word[: max(-start, 0)], text) and is_edge(text, word[len(text) - start :]):
                yield _TokenFit(token, start, start + len(word))


def _occurrences(part: bytes, whole: bytes) -> Iterator[int]:
    at = whole.find(part)
    while at >= 0:
        yield at
        at = whole.find(part, at + 1)


class Needle:
    """A text, prepared for searching arrays of ids. Threads may share it."""

    def __init__(self, spec: TokenizerSpec, text: str) -> None:
        self._spec, self._spellings = spec, token_spellings(spec)
        self._is_special = (token_bytes(spec) == 0) & (self._spellings.lengths > 0)
        self._text = _as_stored(spec, text, self._is_special)
        size = len(self._text)
        self.reach = size + WIDEST  # a match lies within this many tokens of any token in it
        placed = np.array(list(_placements(self._text, spec, self._is_special)), np.int64)
        tokens, starts, stops = placed.reshape(-1, 3).T
        starts, stops = starts.clip(0), stops.clip(0, size)

        # For each token, 64 bits say where in the text it can start, and 64 where it can stop.
        # Bit 0 stands for either end of the text, and the other places share the rest, modulo 63.
        self._starts, self._stops = np.zeros((2, spec.vocab_size), np.uint64)
        for bits, places in ((self._starts, starts), (self._stops, stops)):
            numbers = np.where(places % size, places % 63 + 1, 0).astype(np.uint64)
            np.bitwise_or.at(bits, tokens, np.uint64(1) << numbers)

        # The few tokens that hold all of a word are quicker to compare with than to look up.
        is_whole = (starts == 0) & (stops == size)
        self._wholes: list[int] = np.unique(tokens[is_whole]).tolist()
        if len(self._wholes) <= _MOST_WHOLES:
            tokens, starts, stops = tokens[~is_whole], starts[~is_whole], stops[~is_whole]
        else:
            self._wholes = []
        self._stride = _fewest_tokens(starts, stops, size)
        self._fits = np.zeros(spec.vocab_size, np.bool_)
        self._fits[tokens] = True

    def matches(self, ids: Ids) -> list[Match]:
        check_ids(self._spec, ids)
        looked_up = ids[:: self._stride]
        fits = np.empty(len(looked_up), np.bool_)
        for at in range(0, len(fits), _LOOKUPS):
            self._fits.take(
                looked_up[at : at + _LOOKUPS], out=fits[at : at + _LOOKUPS], mode="wrap"
            )
        places = fits.nonzero()[0] * self._stride
        sides = (1, self._stops, self._starts), (-1, self._starts, self._stops)
        for step, leaves, enters in sides:  # a cheap first step of `_linked` drops most places
            bits = enters.take(ids.take(places + step, mode="clip")) | np.uint64(1)
            places = places.compress(bits & leaves.take(ids.take(places)) != 0)
        for side in sides:
            places = _linked(ids, places, *side)
        for token in self._wholes:
            places = np.union1d(places, (ids == token).nonzero()[0])
        if not len(places):
            return []
        (gaps,) = (np.diff(places) > 2 * self.reach).nonzero()
        firsts = (places[np.append(0, gaps + 1)] - self.reach).clip(0)
        lengths = (places[np.append(gaps, -1)] + self.reach + 1).clip(0, len(ids)) - firsts
        around = runs(firsts, lengths)
        return self._spelt_out(ids, around)

    def _spelt_out(self, ids: Ids, places: Offsets) -> list[Match]:
        spelt, size = self._spellings.take(ids[places]), len(self._text)
        data = spelt.values.tobytes()
        at = np.fromiter(_occurrences(self._text, data), np.int64)
        first, last = spelt.rows_at(at), spelt.rows_at(at + size - 1)
        cuts_first, cuts_last = spelt.offsets[first] < at, spelt.offsets[last + 1] > at + size
        starts, stops = places[first], places[last] + 1
        is_possible = stops - starts == last + 1 - first  # its tokens are adjacent in `ids`
        is_possible &= ~(cuts_first & self._is_special[ids[starts]])
        is_possible &= ~(cuts_last & self._is_special[ids[stops - 1]])
        found = []
        columns = (
            each[is_possible].tolist() for each in (at, starts, stops, cuts_first, cuts_last)
        )
        for byte, start, stop, cut_before, cut_after in zip(*columns, strict=True):
            before = not is_edge(data[max(byte - WIDEST, 0) : byte], self._text)
            after = not is_edge(self._text, data[byte + size : byte + size + WIDEST])
            if not (before and cut_before) and not (after and cut_after):
                found.append(Match(start, stop, before, after))
        return found


def _fewest_tokens(starts: Offsets, stops: Offsets, size: int) -> int:
    """Return a lower bound on the tokens that spell the text, by always taking the longest step."""
    furthest = np.zeros(size, np.int64)
    np.maximum.at(furthest, starts, stops)
    reached, at, count = np.maximum.accumulate(furthest).tolist(), 0, 0
    while at < size:
        at, count = max(reached[at], at + 1), count + 1
    return count


def _linked(
    ids: Ids, places: Offsets, step: int, leaves: NDArray[np.uint64], enters: NDArray[np.uint64]
) -> Offsets:
    """Keep the places at which the next few tokens, in the direction `step`, continue the text."""
    kept, here, one = [], ids[places], np.uint64(1)
    for distance in range(1, _NEIGHBOURS + 1):
        bits, there = leaves[here], ids.take(places + step * distance, mode="clip")
        is_done = (bits & one).astype(np.bool_)
        kept.append(places[is_done])
        (goes_on,) = ((bits & enters[there] > one) & ~is_done).nonzero()
        places, here = places[goes_on], there[goes_on]
    return np.sort(np.concatenate([*kept, places]))
