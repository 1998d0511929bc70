"""Encode a long document piece by piece, with the same ids as if it were encoded whole.

A cut between two characters is safe if no stage can see across it: the normalizer changes
characters one by one, no added token holds or ends at the pair, and either the pre-tokenizer
always splits there or no BPE token holds the pair. A pipeline that is not known to work that way
is never cut.

Many tokenizers treat the start of a text specially. So a later piece starts one character early,
and the ids of that character alone are dropped from it: what is left continues the piece before.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer, models

from tokenmill.ragged import Ragged
from tokenmill.report import log
from tokenmill.tokenizer.patterns import is_known_split
from tokenmill.tokenizer.spec import Json, pipeline

Text = npt.NDArray[np.uint8]
Boundary = Callable[[str, str], bool]  # whether to cut between two normalised characters

_WINDOW = 1 << 12
_PIECES_AT_ONCE = 32
_WORTH_A_WARNING = 8 << 20

_SIGNS = '!"#$%&()*+,-./:;<=>?@[\\]^`{|}~\t\n\r、。，！？'
_CANDIDATE = re.compile(rf"\S(?=[ \n].)|[^\W_](?=[{re.escape(_SIGNS)}].)|[A-Za-z](?=\d.)", re.S)

_LOCAL_NORMALIZERS = {
    "BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "Precompiled", "Prepend",
    "Strip", "StripAccents",
}  # fmt: skip
_WHITESPACE_PATTERNS = {" {2,}", r"\s+", r"\s{2,}|[\n\r\t]", r"[\n\r\t]", r"\n", " +", r"\A | \z"}


class SafeCuts:
    def __init__(self, tokenizer: Tokenizer) -> None:
        normalizers = pipeline(tokenizer, "normalizer")
        self._normalizer = tokenizer.normalizer if normalizers else None
        self._boundary = _boundary(tokenizer) if all(map(_is_local, normalizers)) else None
        added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
        replaced = [step.get("pattern", {}).get("String", "") for step in normalizers]
        words = added + [self._normalize(word) for word in added]
        words += [word for word in replaced if len(word) > 1]
        self._held = {pair for word in words for pair in pairwise(word)}
        self._ends = {word[-1:] for word in words}
        self._is_safe = lru_cache(maxsize=1 << 16)(self._judge)

    def encode(
        self, text: Text, size: int, encode: Callable[[Ragged], Ragged]
    ) -> Iterator[npt.NDArray[Any]]:
        """Yield the ids of `text` in order, encoding pieces of about `size` bytes."""
        edges = [(0, 0), *self.cuts(text, size), (len(text), len(text))]
        if (longest := max(b[1] - a[1] for a, b in pairwise(edges))) > _WORTH_A_WARNING:
            log.warning(
                "%s bytes of a document have no place where this tokenizer can safely cut them, "
                "so they are tokenised at once, which takes much memory.",
                f"{longest:,}",
            )
        for first in range(0, len(edges) - 1, _PIECES_AT_ONCE):
            parts = []
            for (early, start), (_, stop) in pairwise(edges[first : first + _PIECES_AT_ONCE + 1]):
                parts += [text[early:start], text[early:stop]]
            rows = encode(Ragged.from_rows(parts))
            for i in range(0, len(rows), 2):
                yield rows.row(i + 1)[len(rows.row(i)) :]

    def cuts(self, text: Text, size: int) -> Iterator[tuple[int, int]]:
        """Yield safe cuts `size` or more bytes apart, as (previous character's start, cut)."""
        position = size
        while self._boundary and position < len(text):
            while position < len(text) and text[position] & 0xC0 == 0x80:
                position += 1
            window = text[position : position + _WINDOW].tobytes().decode(errors="ignore")
            found = (match.start() for match in _CANDIDATE.finditer(window))
            at = next((at for at in found if self._is_safe(window[at : at + 3])), None)
            if at is None:
                position += _WINDOW - 16
                continue
            early = position + len(window[:at].encode())
            cut = early + len(window[at].encode())
            yield early, cut
            position = cut + size

    def _normalize(self, text: str) -> str:
        return str(self._normalizer.normalize_str(text)) if self._normalizer else text

    def _judge(self, chars: str) -> bool:
        """Tell whether to cut after the first of three characters."""
        assert self._boundary
        if self._normalizer and not (_stands_alone(chars[0]) and _stands_alone(chars[2])):
            return False
        left, whole = self._normalize(chars[0]), self._normalize(chars)
        if not left.strip(" ▁") or len(whole) <= len(left) or not whole.startswith(left):
            return False
        pair = left[-1], whole[len(left)]
        near_token = any(p in self._held or p[0] in self._ends for p in (pair, tuple(chars[:2])))
        return not near_token and self._boundary(*pair)


def _stands_alone(char: str) -> bool:
    """Tell whether no normalizer joins this character to a neighbour, or makes a space of it."""
    jamo = (
        "\u1100" <= char <= "\u11ff" or "\ua960" <= char <= "\ua97f" or "\ud7b0" <= char <= "\ud7ff"
    )
    visible = unicodedata.category(char)[0] in "LNP" or "!" <= char <= "~"
    return visible and not jamo and unicodedata.is_normalized("NFKC", char)


def _is_local(step: Json) -> bool:
    if step["type"] != "Replace":
        return step["type"] in _LOCAL_NORMALIZERS
    return (
        bool(step["pattern"].get("String")) or step["pattern"].get("Regex") in _WHITESPACE_PATTERNS
    )


def _boundary(tokenizer: Tokenizer) -> Boundary | None:
    steps = pipeline(tokenizer, "pre_tokenizer")
    if is_known_split(steps):
        return _between_matches
    # Later steps work within the splits of the first, so its boundaries last.
    first = steps[0] if steps else {"type": None}
    if first["type"] in ("BertPreTokenizer", "Whitespace", "WhitespaceSplit"):
        return lambda left, right: right in " \n"
    if first["type"] == "Metaspace" and first["split"]:
        return lambda left, right: left != first["replacement"] and right == " "
    marks_spaces = first["type"] == "Metaspace" and len(steps) == 1
    splits_spaces = len(steps) == 1 and first.get("pattern") == {"String": " "}
    if not steps or marks_spaces or splits_spaces:
        return _between_tokens(tokenizer, first.get("replacement"))
    return None


def _between_matches(left: str, right: str) -> bool:
    """Tell whether every known split pattern ends a match between these two characters."""
    if right == " ":
        return not left.isspace()
    if right in "0123456789":
        return left.isascii() and left.isalpha()
    # The regex engine takes a letter newer than itself for punctuation, so only old letters count.
    return right in _SIGNS and left.isalnum() and unicodedata.ucd_3_2_0.category(left)[0] in "LN"


def _between_tokens(tokenizer: Tokenizer, space: str | None) -> Boundary | None:
    """Make the test for a BPE with no pre-tokenizer: it never merges a pair that no token holds."""
    model = tokenizer.model
    if not isinstance(model, models.BPE) or model.ignore_merges:
        return None
    if model.continuing_subword_prefix or model.end_of_word_suffix:
        return None
    vocab = tokenizer.get_vocab(with_added_tokens=False)
    fallback = {f"<0x{byte:02X}>" for byte in range(256)} & vocab.keys()
    pieces = vocab.keys() - fallback
    if any("<0x" in piece for piece in pieces):
        return None
    held = {pair for piece in pieces for pair in pairwise(piece)}

    def known(char: str) -> bool:  # unknown characters are fused, or dropped
        spelled = (f"<0x{byte:02X}>" in fallback for byte in char.encode())
        return char in vocab or (model.byte_fallback and all(spelled))

    def boundary(left: str, right: str) -> bool:
        if right == " ":
            if space is None:
                return False
            right = space
        return (left, right) not in held and known(left) and known(right)

    return boundary
