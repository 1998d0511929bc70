"""Run a SentencePiece BPE on gigatoken's byte-level engine, which is several times faster.

The SentencePiece engine caches long runs such as "    foo_bar(x)" and forgets them after each
megabyte. The byte-level one caches short words for good. It gives the same ids, on three grounds:

1. Characters are first merged from their bytes, by merges that outrank all others. One that the
   vocabulary lacks may be left half merged, and is taken apart again afterwards.
2. Splitting by a pattern changes nothing where no piece could span the split. `_GLUED` lists the
   neighbours that the pattern never parts; any other pair that a piece holds is a tripwire. The
   pattern's rule for "'s" would cut words, so the apostrophe trades places with a control byte.
3. The pattern gives the last space of a run to the next word. So does BPE, if merges of spaces
   rank last, unless the word leaves that space alone. Such runs are merged again afterwards.
"""

import json
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from itertools import count, pairwise

import numpy as np
from tokenizers import Tokenizer

from tokenmill.ragged import Ragged
from tokenmill.tokenizer.decoding import byte_names
from tokenmill.tokenizer.patterns import PATTERNS
from tokenmill.tokenizer.spec import Json
from tokenmill.tokenizer.translate import Unsupported

# The pairs of classes that the pattern never parts: L is a letter or a mark, S a sign, E a line end
# and " " the space. It may part a digit, or other whitespace, from anything.
_GLUED = {"LL", "SS", " L", " S", " E", "SE", "EE"}
_APOSTROPHE, _STAND_IN = ord("'"), 0x7F
_HALF_MERGED = 255  # in the table of widths
_BLOCK = 1 << 16


class Recast:
    """The byte-level form of `config`, a SentencePiece-style BPE that `translate` has checked."""

    def __init__(self, config: Json, tokenizer: Tokenizer, vocab_size: int) -> None:
        vocab: dict[str, int] = config["model"]["vocab"]
        metaspace = config["pre_tokenizer"] or {}
        merges = config["model"]["merges"]
        spaces = [merge for merge in merges if not merge.strip("▁ ")]
        words = [merge for merge in merges if merge.strip("▁ ")]
        if metaspace.get("split"):
            spaces = []
        elif spaces and set(words) - set(merges[: merges.index(spaces[0])]):
            raise Unsupported("merges of spaces do not rank last")
        pieces = "\0".join(words).replace(" ", "").split("\0")
        unglued = _unglued(pieces)
        if not words or "\0" in "".join(words) or any(pair.isascii() for pair in unglued):
            raise Unsupported("its pieces span the splits of common text")

        self._model = tokenizer.model
        prepends = (config["normalizer"] or {}).get("type") == "Sequence"
        self._prefix = "prepend" if prepends else metaspace.get("prepend_scheme", "never")
        fresh = count(max(vocab_size, max(vocab.values()) + 1))
        spell = _speller()
        recast, char_merges, self._halves = _characters(vocab, spell, fresh.__next__)
        runs = [merge.replace(" ", "") for merge in spaces]
        spelled = spell("\0".join(pieces + runs)).split(spell("\0"))
        recast.update(zip(spelled, map(vocab.__getitem__, pieces + runs), strict=True))
        pairs = spell("\0".join(words + spaces).replace(" ", "\0")).split(spell("\0"))
        # As in `translate`, the first merge, again at the end, keeps gigatoken to these ranks.
        ranked = char_merges + list(zip(pairs[::2], pairs[1::2], strict=True))
        ranked += ranked[:1]

        watched = {"▁", chr(_STAND_IN), *unglued, *(t["content"] for t in config["added_tokens"])}
        swap = {_APOSTROPHE: _STAND_IN, _STAND_IN: _APOSTROPHE}
        added = [{"id": next(fresh), "content": text.translate(swap)} for text in sorted(watched)]
        self.json = json.dumps(
            {
                "model": {"type": "BPE", "vocab": recast, "merges": ranked},
                "added_tokens": added,
                "pre_tokenizer": {"type": "Split", "pattern": {"Regex": PATTERNS["qwen3.5"]}},
            },
            ensure_ascii=False,
        )

        if any(len(run) >= _HALF_MERGED for run in runs):
            raise Unsupported("it has very long runs of spaces")
        self._widths = np.zeros(next(fresh), np.uint8)  # of tokens made only of spaces
        for run in [*runs, "▁"] if runs else []:
            self._widths[vocab[run]] = len(run)
        self._widths[list(self._halves)] = _HALF_MERGED
        self._run_ids = lru_cache(maxsize=4096)(self._merge_spaces)

    def prepare(self, texts: Ragged) -> Ragged:
        """Rewrite texts as the bytes that the byte-level engine is to encode."""
        spaced = (texts.lengths > 0) & (self._prefix != "never")
        if self._prefix != "prepend":  # Metaspace adds no space to one that is there
            spaced[spaced] = texts.values[texts.offsets[:-1][spaced]] != ord(" ")
        starts = texts.offsets[:-1][spaced]
        spaces = Ragged(np.full(len(starts), ord(" "), np.uint8), np.arange(len(starts) + 1))
        values = texts.splice(starts, starts, spaces)
        for start in range(0, len(values), 8 * _BLOCK):
            block = values[start : start + 8 * _BLOCK]
            traded = np.flatnonzero((block == _APOSTROPHE) | (block == _STAND_IN))
            block[traded] ^= _APOSTROPHE ^ _STAND_IN
        return Ragged.from_lengths(values, texts.lengths + spaced)

    def mend(self, rows: Ragged) -> Ragged:
        """Merge runs of spaces again, and take half-merged characters apart."""
        ids = rows.values
        widths = np.empty(len(ids), np.uint8)
        for start in range(0, len(ids), _BLOCK):
            block = slice(start, start + _BLOCK)
            self._widths.take(ids[block], out=widths[block], mode="clip")
        at = np.flatnonzero(widths != 0)
        if not at.size:
            return rows
        width = widths[at]
        half = width == _HALF_MERGED
        begins = np.concatenate([[True], (np.diff(at) > 1) | half[1:] | half[:-1]])
        new_rows = np.searchsorted(at, rows.offsets)
        begins[new_rows[new_rows < len(at)]] = True
        first = np.flatnonzero(begins)
        sizes = np.diff(first, append=len(at))
        # A place to mend is named by its number of spaces, or by minus the half-merged id.
        names = np.add.reduceat(width, first, dtype=np.int64)
        names[half[first]] = -ids[at[half]].astype(np.int64)
        chosen = (sizes > 1) | half[first]
        if not chosen.any():
            return rows

        starts, sizes = at[first[chosen]], sizes[chosen]
        distinct, which = np.unique(names[chosen], return_inverse=True)
        table = [self._halves[-n] if n < 0 else self._run_ids(n) for n in distinct.tolist()]
        new = Ragged.from_rows([np.array(row, ids.dtype) for row in table]).take(which)
        shifts = np.concatenate([[0], np.cumsum(new.lengths - sizes)])
        offsets = rows.offsets + shifts[np.searchsorted(starts, rows.offsets)]
        return Ragged(rows.splice(starts, starts + sizes, new), offsets)

    def _merge_spaces(self, spaces: int) -> list[int]:
        return [token.id for token in self._model.tokenize("▁" * spaces)]


def _kind(char: str) -> str:
    if char in "▁\r\n":
        return " " if char == "▁" else "E"
    category = unicodedata.category(char)
    if category[0] in "LM":
        return "L"
    unsure = category == "Cn" or category[0] in "NZ" or char.isspace()
    return "?" if unsure else "S"


def _unglued(pieces: list[str]) -> set[str]:
    """Find the pairs of characters within these pieces that the split pattern may part."""
    pairs = (pair for pair in set(pairwise("\0".join(set(pieces)))) if "\0" not in pair)
    return {(a + b).replace("▁", " ") for a, b in pairs if _kind(a) + _kind(b) not in _GLUED}


def _byte_names() -> list[str]:
    names = byte_names()
    names[_APOSTROPHE], names[_STAND_IN] = names[_STAND_IN], names[_APOSTROPHE]
    return names


def _speller() -> Callable[[str], str]:
    names = _byte_names()
    return lambda piece: piece.replace("▁", " ").encode().decode("latin-1").translate(names)


def _characters(
    vocab: dict[str, int], spell: Callable[[str], str], fresh: Callable[[], int]
) -> tuple[dict[str, int], list[tuple[str, str]], dict[int, list[int]]]:
    """Make tokens for bytes and characters, their merges, and each half-merged id's bytes."""
    fallback = {name: vocab[f"<0x{byte:02X}>"] for byte, name in enumerate(_byte_names())}
    tokens, merges, halves = dict(fallback), [], {}
    for char, token_id in vocab.items():
        if len(char) == 1:
            name = spell(char)
            for size in range(2, len(name)):
                if name[:size] not in tokens:
                    tokens[name[:size]] = half = fresh()
                    halves[half] = [fallback[byte] for byte in name[:size]]
                    merges.append((name[: size - 1], name[size - 1]))
            tokens[name] = token_id
            if len(name) > 1:
                merges.append((name[:-1], name[-1]))
    return tokens, merges, halves
