"""When a document counts as quoting a benchmark. All sizes are in folded letters and digits.

A long text is quoted by runs of it that lie close together and cover all of it, most of it or a
long stretch. A short question is quoted when it stands whole, with its answers just after it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.curate.folding import letters, unescaped, words
from tokenmill.curate.shared_runs import CELL, Flags, RunIndex
from tokenmill.ragged import Offsets, Ragged

SHORTEST = 50  # of a text that is sought alone, and of "most of" a text
SHORTEST_QUESTION = 40  # that is sought alone, if it is in ASCII
LONG_RUN = 100
URL = re.compile(r"(?:\b[a-z][a-z0-9]{1,8}://|\bwww\.)\S+", re.IGNORECASE)

_FEWEST_LETTERS, _FEWEST_OWN_WORDS, _FEWEST_WORDS = 8, 3, 6  # all of them different
_GAP, _EDIT = 100, 24  # the most letters between two runs, and in a word or two that are added
# The letters that a short question and its answers must come to. One with no question mark may be
# the start of a plain fact, which its answer completes, so it needs more.
_WITH_ANSWER, _WITH_ENDING, _WITH_CHOICES = 24, 32, 16
_SEVERAL = 3  # answers that count as the question's choices
_TINY, _NEAR, _FAR = 4, 10, 48  # a tiny answer occurs by chance, so it must be near

_WORD = re.compile(r"\w+")
_STOCK_WORDS = frozenset(
    """a about above according all an and answer answers appropriate are as based be below best by
    can choice choices choose complete completes conclusion correct correctly describe describes
    does example explains false following for from given if in incorrect information is it least
    likely most multiple none not of on one option options or passage please question questions
    read regarding select sentence statement statements step supported text that the these think
    this to true what which with would you your""".split()  # noqa: SIM905
)


class Sought(NamedTuple):
    """A text to look for. With `answers`, it counts only if enough of them follow it."""

    letters: bytes
    answers: tuple[bytes, ...] = ()
    needed: int = 0  # letters of answers
    needed_of_choices: int = 0  # the same, if several answers are there


class Quote(NamedTuple):
    document: int
    text: int
    start: int  # among the letters of the document
    stop: int


def is_stock(text: str, fewest: int = _FEWEST_OWN_WORDS) -> bool:
    """Tell whether a text is mostly an exam's wording, with under `fewest` words of its own."""
    found = _WORD.findall(text.lower())
    own = len(set(found) - _STOCK_WORDS)
    return own < fewest and 2 * own < sum(word in _STOCK_WORDS for word in found)


def is_telling(text: str, folded: bytes, is_question: bool) -> bool:
    """Tell whether a text is long and particular enough that finding it alone means something."""
    least = SHORTEST_QUESTION if is_question and folded.isascii() else SHORTEST
    if len(folded) < least or len(set(folded)) < _FEWEST_LETTERS:
        return False
    if "://" in text or "www." in text:
        return len(letters(URL.sub("", text))) >= least
    return len(folded) >= 4 * SHORTEST or not is_stock(text)


def with_answers(
    question: str, folded: bytes, answers: Sequence[bytes], is_common: bool
) -> Sought | None:
    """Return how to seek a short question with its answers, or None if they too say too little.

    `is_common` is for a question that other items ask too, and that so says nothing of this one.
    """
    own = 0 if is_common or is_stock(question) else len(folded)
    total = _WITH_ANSWER if own and question.rstrip().endswith(("?", "？", "؟")) else _WITH_ENDING
    longest_first = tuple(sorted(set(answers), key=lambda answer: (-len(answer), answer)))
    sought = Sought(folded, longest_first, max(total - own, 1), _WITH_CHOICES - own)
    return sought if len(folded) >= CELL and _are_enough(sought, longest_first) else None


def _are_enough(sought: Sought, found: Sequence[bytes]) -> bool:
    are_choices = len(found) >= _SEVERAL or len(found) == len(sought.answers) > 1
    return sum(map(len, found)) >= (sought.needed_of_choices if are_choices else sought.needed)


class QuoteFinder:
    """Finds `sought`, whose texts are `written` so. `items` and `most` are as for `RunIndex`."""

    def __init__(
        self, sought: Sequence[Sought], written: Sequence[str], items: Offsets, most: Offsets
    ) -> None:
        self._sought, self._written = sought, written
        self._index = RunIndex([each.letters for each in sought], items, most)

    def quotes_in(self, documents: Ragged) -> list[Quote]:
        """Return the first quote of each text in each document of folded letters, in order."""
        firsts: dict[tuple[int, int], Quote] = {}
        corpus = b""
        for chain in self._chains(self._index.runs_in(documents)):
            text, document = chain[0][:2]
            if (document, text) in firsts:
                continue
            corpus = corpus or documents.values.tobytes()
            low, high = documents.offsets[document : document + 2].tolist()
            judge = self._with_answers if self._sought[text].answers else self._alone
            if span := judge(text, [row[2:] for row in chain], corpus, low, high):
                firsts[document, text] = Quote(document, text, span[0] - low, span[1] - low)
        return sorted(firsts.values())

    def _chains(self, runs: Offsets) -> Iterator[list[list[int]]]:
        """Yield each group of runs of one text that lie close together, unless it is too small."""
        if not len(runs):
            return
        texts, documents, starts, _, sizes = runs.T
        is_first = np.ones(len(runs), np.bool_)
        is_first[1:] = (np.diff(texts) != 0) | (np.diff(documents) != 0)
        starts = starts + np.cumsum(is_first) * (starts + sizes).max()  # so that they ascend
        is_first[1:] |= starts[1:] - np.maximum.accumulate(starts + sizes)[:-1] > _GAP
        edges = np.append(firsts := np.flatnonzero(is_first), len(runs))
        least = np.minimum(self._index.sizes[texts[firsts]] // 3, SHORTEST)
        for chain in np.flatnonzero(np.add.reduceat(sizes, firsts) >= least).tolist():
            yield runs[edges[chain] : edges[chain + 1]].tolist()

    def _alone(
        self, text: int, runs: list[list[int]], corpus: bytes, low: int, high: int
    ) -> tuple[int, int] | None:
        """Return the range of `corpus` that quotes a long text, if these runs are enough."""
        wanted = self._sought[text].letters
        for place, _, size in runs:
            if size == len(wanted):
                return place, place + size
        runs = _with_ends(wanted, runs, corpus, low, high)
        if sum(size for _, _, size in runs) < min(SHORTEST, len(wanted)):
            return None
        first, stop = runs[0][0], max(place + size for place, _, size in runs)
        covered, used = np.zeros(len(wanted), np.bool_), np.zeros(stop - first, np.bool_)
        # A phrase that the text repeats counts only as often as the document has it.
        for place, start, size in sorted(runs, key=lambda run: -run[2]):
            in_text, in_document = covered[start:][:size], used[place - first :][:size]
            are_new = ~(in_text | in_document)
            in_text |= are_new
            in_document |= are_new
        if not covered.all() and not self._is_enough(text, covered):
            return None
        return first, stop

    def _is_enough(self, text: int, covered: Flags) -> bool:
        """Tell whether a part of a text sets it apart. Stock wording and urls do not count."""
        written, is_own = self._written[text], ~self._index.stock_letters(text)
        if (covered & is_own).sum() < SHORTEST:
            return False
        at = last = 0
        for url in URL.finditer(written):
            start = at + len(letters(written[last : url.start()]))
            at, last = start + len(letters(url.group())), url.end()
            is_own[start:at] = False
        counted = covered & is_own
        if counted.sum() < max(SHORTEST, min(LONG_RUN, is_own.sum() / 2)):
            return False
        at, different = 0, set()
        for word in words(unescaped(written)):
            if counted[at] and not word.isdigit():
                different.add(word)
                if len(different) == _FEWEST_WORDS:
                    return True
            at += len(word) if word.isascii() else len(letters(word))
        return False

    def _with_answers(
        self, text: int, runs: list[list[int]], corpus: bytes, low: int, high: int
    ) -> tuple[int, int] | None:
        """Return the range of `corpus` that holds a short question and then enough answers."""
        sought = self._sought[text]
        for place, _, size in runs:
            if size < len(sought.letters):
                continue
            at, left, found = place + size, list(sought.answers), []
            while nearest := _next_answer(sought, left, corpus, at, high):
                start, answer = nearest
                left.remove(answer)
                found.append(answer)
                at = start + len(answer)
            if found and _are_enough(sought, found):
                return place, at
        return None


def _with_ends(
    wanted: bytes, runs: list[list[int]], corpus: bytes, low: int, high: int
) -> list[list[int]]:
    """Add the text's start and end, where only an added word parts them from the runs."""
    (first, head, _), (last, start, size) = runs[0], runs[-1]
    stop, tail = last + size, wanted[start + size :]
    before = corpus.rfind(wanted[:head], max(first - head - _EDIT, low), first) if head else -1
    after = corpus.find(tail, stop, min(stop + len(tail) + _EDIT, high)) if tail else -1
    if before >= 0:
        runs = [[before, 0, head], *runs]
    if after >= 0:
        runs = [*runs, [after, start + size, len(tail)]]
    return runs


def _next_answer(
    sought: Sought, answers: Sequence[bytes], corpus: bytes, at: int, high: int
) -> tuple[int, bytes] | None:
    """Return the one of `answers` that begins soonest after `at`, with its start."""
    found = []
    for answer in answers:
        is_enough = answer.isdigit() and len(answer) >= sought.needed
        gap = _FAR if is_enough or len(answer) >= _TINY else _NEAR
        if (start := corpus.find(answer, at, min(at + gap + len(answer), high))) >= 0:
            found.append((start, answer))
    return min(found, key=lambda pair: pair[0], default=None)
