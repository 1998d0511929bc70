"""What makes two documents alike: their shingles, and the similarity of two sets of them.

A document's shingles are its runs of 5 folded words or, if its tokenizer is not known, of 8 ids.
Similarity is the Jaccard index of the shingles. Three kinds of document get a closer look, since
they would otherwise pass for copies of documents that say something else:

- One of a few words, or of more signs than letters, is compared with its punctuation.
- Two that keep repeating their own shingles, as long strings of few symbols do, are also compared
  by much longer runs.
- A masked one has two parts, its targets and its prompt, which is all the other tokens. Both must
  be alike, and the lines that two prompts share, such as a system prompt, count for nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.compiled import compiled
from tokenmill.curate.sketches import Hashes, count_shared, run_hashes
from tokenmill.curate.word_hashes import hash_words
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.ragged import Ragged
from tokenmill.tokenizer import TokenizerSpec
from tokenmill.tokenizer.decoding import check_ids, decoder_of
from tokenmill.tokenizer.spec import added_tokens

WORDS, IDS = 5, 8  # in a shingle
FEW_WORDS = 12
LONG_RUN = 32  # shingles


class Profile(NamedTuple):
    """One document, ready to be compared. Its sets ascend and have no repeats."""

    shingles: Hashes  # of the targets, if it is masked
    long_runs: Hashes | None  # if most of its shingles are repeats
    prompt: Hashes | None  # the prompt's shingles, if it is masked
    lines: tuple[bytes, ...] | None  # the hashes of the prompt's words, by line, if it has words

    @property
    def nbytes(self) -> int:
        sets = (self.shingles, self.long_runs, self.prompt)
        lines = sum(len(line) + 48 for line in self.lines or ())
        return sum(each.nbytes for each in sets if each is not None) + lines + 512


@dataclass(frozen=True)
class Shingled:
    """The shingles of some documents, a row for each, in the order of the text."""

    targets: Ragged
    prompts: Ragged  # an empty row for a document that is not masked
    lines: tuple[Ragged, Offsets] | None = None  # the prompts' words by line; each one's first line

    def profiles(self) -> Iterator[Profile]:
        for number, prompt_size in enumerate(self.prompts.lengths.tolist()):
            row, long_runs, prompt, lines = self.targets.row(number), None, None, None
            if 2 * len(shingles := _distinct(row)) < len(row):
                long_runs = _runs_of(row, LONG_RUN)
            if prompt_size:
                prompt = _distinct(self.prompts.row(number))
            if prompt_size and self.lines:
                words, firsts = self.lines
                edges = words.offsets[firsts[number] : firsts[number + 1] + 1].tolist()
                lines = tuple(words.values[a:b].tobytes() for a, b in pairwise(edges) if a < b)
            yield Profile(shingles, long_runs, prompt, lines)


def shingle(
    spec: TokenizerSpec | None, ids: Ids, starts: Offsets, stops: Offsets, mask: Ids | None
) -> Shingled:
    """Shingle the documents `ids[start:stop]`, which ascend. `mask` is 1 at each target."""
    nothing = Ragged(np.empty(0, np.uint64), np.zeros(len(starts) + 1, np.int64))
    if mask is None or not (is_masked := _has_prompt(mask, starts, stops)).any():
        return Shingled(_plain(spec, ids, starts, stops), nothing)
    # Each kind is read with the documents of the other kind emptied.
    plain = _plain(spec, ids, starts, np.where(is_masked, starts, stops))
    masked = _masked(spec, ids, starts, np.where(is_masked, stops, starts), mask)
    numbers = np.arange(len(starts))
    targets = Ragged.concatenate([plain, masked.targets]).take(numbers + len(starts) * is_masked)
    return Shingled(targets, masked.prompts, masked.lines)


def _has_prompt(mask: Ids, starts: Offsets, stops: Offsets) -> NDArray[np.bool_]:
    others = np.flatnonzero(mask == 0)
    return np.asarray(others.searchsorted(starts) < others.searchsorted(stops))


def _plain(spec: TokenizerSpec | None, ids: Ids, starts: Offsets, stops: Offsets) -> Ragged:
    if spec is None:
        return run_hashes(_ranges(ids, starts, stops), IDS)
    texts = decoder_of(spec).utf8(ids, starts, stops)
    words, letters, signs = hash_words(texts)
    (closer,) = ((signs > 0) & ((words.lengths <= FEW_WORDS) | (signs > letters))).nonzero()
    if len(closer):
        words = words.replace(closer.tolist(), hash_words(texts.take(closer), signs=True).hashes)
    del texts  # one document may be hundreds of MB
    return run_hashes(words, WORDS)


def _ranges(ids: Ids, starts: Offsets, stops: Offsets) -> Ragged:
    if not len(starts):
        return Ragged(ids[:0], np.zeros(1, np.int64))
    return Ragged(ids, np.stack([starts, stops], 1).ravel()).even_rows()


def _masked(
    spec: TokenizerSpec | None, ids: Ids, starts: Offsets, stops: Offsets, mask: Ids
) -> Shingled:
    """Cut documents into lines at each change of the mask, special token and line end."""
    cuts = [starts, stops, np.flatnonzero(mask[1:] != mask[:-1]) + 1]
    if spec is not None:
        check_ids(spec, ids)
        special = np.flatnonzero(_is_special(spec)[ids])
        cuts += [special, special + 1]
    edges = _distinct(np.concatenate(cuts))
    owners = starts.searchsorted(edges[:-1], "right") - 1
    (inside,) = ((owners >= 0) & (edges[:-1] < stops[owners])).nonzero()
    begins, ends, owners = edges[inside], edges[inside + 1], owners[inside]
    is_target = mask[begins] != 0
    if spec is None:
        lines = _ranges(ids, begins, ends)
    else:
        texts = decoder_of(spec).utf8(ids, begins, ends)
        breaks = _distinct(np.append(texts.offsets, np.flatnonzero(texts.values == ord("\n"))))
        pieces = texts.rows_at(breaks[:-1])
        owners, is_target = owners[pieces], is_target[pieces]
        lines = hash_words(Ragged(texts.values, breaks), signs=True).hashes

    def part(wanted: NDArray[np.bool_]) -> tuple[Ragged, tuple[Ragged, Offsets]]:
        own = lines.take(np.flatnonzero(wanted))
        firsts = owners[wanted].searchsorted(np.arange(len(starts) + 1))
        by_document = Ragged(own.values, own.offsets[firsts])
        return run_hashes(by_document, WORDS if spec else IDS), (own, firsts)

    (targets, _), (prompts, prompt_lines) = part(is_target), part(~is_target)
    return Shingled(targets, prompts, prompt_lines if spec else None)


@lru_cache(maxsize=4)
def _is_special(spec: TokenizerSpec) -> NDArray[np.bool_]:
    """Flag the added tokens, among which are a chat template's markers."""
    flags = np.zeros(spec.vocab_size, np.bool_)
    flags[[i for i, token in added_tokens(spec).items() if not token.isspace()]] = True
    return flags


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Do as `np.unique` does, several times as fast and with one copy."""
    values = np.sort(values)
    count = _drop_repeats(values)
    return values[:count].copy() if 2 * count < len(values) else values[:count]


@compiled
def _drop_repeats(ascending: NDArray[Any]) -> int:
    count = min(len(ascending), 1)
    for value in ascending[1:]:
        ascending[count] = value
        count += value != ascending[count - 1]
    return count


def _runs_of(values: Hashes, width: int) -> Hashes:
    return _distinct(run_hashes(Ragged(values, np.array([0, len(values)])), width).values)


def _jaccard(one: Hashes, other: Hashes) -> float:
    shared = count_shared(one, other)
    return shared / (len(one) + len(other) - shared or 1)


def similarity(one: Profile, other: Profile, threshold: float) -> float:
    """Return how alike two documents are. A value below `threshold` may be too high."""
    if (one.prompt is None) != (other.prompt is None):
        return 0.0
    shared = count_shared(one.shingles, other.shingles)
    either = len(one.shingles) + len(other.shingles) - shared
    found = shared / either if either else 1.0
    if found >= threshold and one.long_runs is not None and other.long_runs is not None:
        found = min(found, _jaccard(one.long_runs, other.long_runs))
    if found < threshold or one.prompt is None or other.prompt is None:
        return found
    differing = len(one.prompt) + len(other.prompt) - 2 * count_shared(one.prompt, other.prompt)
    if not differing:
        return found
    # A short answer, such as "B", says little. So what differs in the prompts must also be small
    # beside the targets, however long an instruction the prompts have in common.
    found = min(found, shared / (shared + differing))
    if found < threshold:
        return found
    if one.lines is None or other.lines is None:  # in ids, a system prompt cannot be told apart
        return 0.0
    common = set(one.lines) & set(other.lines)
    rests = (b"".join(x for x in lines if x not in common) for lines in (one.lines, other.lines))
    return min(found, _jaccard(*(_runs_of(np.frombuffer(x, np.uint64), WORDS) for x in rests)))
