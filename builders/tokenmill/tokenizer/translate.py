"""Rewrite a tokenizer.json as one on which gigatoken gives the right ids, or say why none exists.

gigatoken loads many files whose settings it then ignores, so only pipelines that are listed here
pass. What it would get wrong in a few documents (a byte that the vocabulary lacks, an added token
with its own rules) is given a *tripwire*, an id past the vocabulary. A document that yields one is
encoded again by `tokenizers`, and the rest pay nothing for the check.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from tokenizers import Tokenizer, pre_tokenizers

from tokenmill.tokenizer.codepoints import Digits
from tokenmill.tokenizer.patterns import PATTERNS, SYNONYMS, is_known_split, isolates_digits
from tokenmill.tokenizer.spec import Json, TokenizerSpec, pipeline, spaced_merges

_PREPEND = {"type": "Prepend", "prepend": "▁"}
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_SPLIT_SPACES = {
    "type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False,
}  # fmt: skip


class Unsupported(Exception):
    """gigatoken cannot be trusted with this tokenizer. The message says why."""


@dataclass(frozen=True)
class Translation:
    config: Json
    by_class: bool  # splits depend on Unicode's character classes
    nfc: bool
    digits: Digits | None  # how the caller must cut runs of numerals
    tripwires: bool  # whether any id is a tripwire


def translate(spec: TokenizerSpec, tokenizer: Tokenizer, parse_special: bool) -> Translation:
    config = json.loads(spec.json)
    model = config["model"]
    if model["type"] != "BPE":
        raise Unsupported(f"it is a {model['type']} model")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise Unsupported("its pieces carry a prefix or suffix")
    if len(set(model["vocab"].values())) < len(model["vocab"]):
        raise Unsupported("two of its tokens share an id")

    normalizers, splitters = pipeline(tokenizer, "normalizer"), pipeline(tokenizer, "pre_tokenizer")
    tripwires = count(spec.vocab_size)
    byte_level = not model.get("byte_fallback") or is_known_split(splitters)
    digits = Digits.ALONE if isolates_digits(splitters) else None
    prepare = _byte_level if byte_level else _byte_fallback
    for needed in prepare(model, normalizers, splitters):
        if needed not in model["vocab"]:
            model["vocab"][needed] = next(tripwires)
    _settle_ranks(model)

    added = list(_added_tokens(config["added_tokens"], normalizers, parse_special, tripwires))
    if digits:
        if any(not token["content"].isascii() for token in added):
            raise Unsupported("it isolates digits and has added tokens outside ASCII")
        # Text is split around an added token just as Digits splits it around a digit.
        taken = {token["content"] for token in added}
        added += [{"id": model["vocab"][d], "content": d} for d in "0123456789" if d not in taken]
        splitters = splitters[1:]
    for step in splitters:
        regex = step.get("pattern", {}).get("Regex")
        if SYNONYMS.get(regex, regex) == PATTERNS["nanochat"]:
            if normalizers or any(c.isnumeric() for token in added for c in token["content"]):
                raise Unsupported("it pairs digits, and has a normalizer or digits in added tokens")
            # Llama 3's pattern differs only on three numerals in a row, which the caller cuts.
            step["pattern"], digits = {"Regex": PATTERNS["llama3"]}, Digits.IN_PAIRS
        elif regex in SYNONYMS:
            step["pattern"] = {"Regex": SYNONYMS[regex]}
    rewritten = {
        "model": model,
        "added_tokens": added,
        "normalizer": _sequence("normalizers", normalizers),
        "pre_tokenizer": _sequence("pretokenizers", splitters),
    }
    nfc = byte_level and bool(normalizers)
    return Translation(rewritten, byte_level, nfc, digits, next(tripwires) > spec.vocab_size)


def _sequence(key: str, steps: list[Json]) -> Json | None:
    return {"type": "Sequence", key: steps} if len(steps) > 1 else next(iter(steps), None)


def _byte_level(model: Json, normalizers: list[Json], splitters: list[Json]) -> list[str]:
    """Check a GPT-2-style pipeline, and return the tokens that stand for single bytes."""
    if not is_known_split(splitters):
        raise Unsupported("gigatoken does not know its split pattern")
    if normalizers and (normalizers != [{"type": "NFC"}] or isolates_digits(splitters)):
        raise Unsupported("gigatoken does not have its normalizer")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    model["byte_fallback"] = False  # it could apply only to a missing byte, which is a tripwire
    # No text reaches a token outside the alphabet, but gigatoken would read "  " as "ĠĠ".
    foreign = re.compile(f"[^{re.escape(''.join(alphabet))}]").search
    if foreign("".join(model["vocab"])):
        model["vocab"] = {token: i for token, i in model["vocab"].items() if not foreign(token)}
        pairs = (m.split(" ") if isinstance(m, str) else m for m in model["merges"])
        model["merges"] = [pair for pair in pairs if not foreign("".join(pair))]
    return alphabet


def _byte_fallback(model: Json, normalizers: list[Json], splitters: list[Json]) -> list[str]:
    """Check a Llama-2-style pipeline, and return the tokens that stand for single bytes."""
    if splitters in ([], [_SPLIT_SPACES]):  # Gemma splits at spaces, having replaced them all
        known = normalizers in ([_MARK_SPACES], [_PREPEND, _MARK_SPACES])
    else:
        shape = [(step["type"], step.get("replacement")) for step in splitters]
        known = shape == [("Metaspace", "▁")] and not normalizers
    if not known or model.get("ignore_merges") or "▁" not in model["vocab"]:
        raise Unsupported("its pipeline is not a plain SentencePiece BPE")
    if re.search("<0x..>", "\0".join(spaced_merges(model)).replace(" ", "")):
        raise Unsupported("it merges fallback bytes")
    if any(" " in token for token in model["vocab"]):
        raise Unsupported("its pieces hold plain spaces")
    return [f"<0x{byte:02X}>" for byte in range(256)]


def _settle_ranks(model: Json) -> None:
    """Make merges that give the same token rank as they do in `tokenizers`."""
    merges = spaced_merges(model)
    if len(set("\0".join(merges).replace(" ", "").split("\0"))) != len(merges) > 0:
        # A repeated merge has its last rank. And gigatoken ranks by the merged id while that never
        # falls, which would make a tie of these; the first merge, again at the end, stops it.
        merges = list(dict.fromkeys(reversed(merges)))[::-1]
        merges.append(merges[0])
    model["merges"] = merges


def _added_tokens(
    tokens: list[Json], normalizers: list[Json], parse_special: bool, tripwires: Iterator[int]
) -> Iterator[Json]:
    """Rewrite the added tokens for gigatoken, which finds them in one pass and ignores their flags.

    `tokenizers` makes two passes, around normalising, and lets a special token that it then treats
    as text hide whatever overlaps it. A token for which that can matter becomes a tripwire.
    """
    kinds: dict[tuple[bool, bool], list[Json]] = {}
    for token in tokens:
        live = parse_special or not token["special"]
        kinds.setdefault((live, token["normalized"]), []).append(token)

    for (live, normalized), group in kinds.items():
        if not live:
            continue
        rivals = _Overlaps([t for other in kinds.values() if other is not group for t in other])
        for token in group:
            content = token["content"]
            renamed = normalized and bool(normalizers) and not _survives(content, normalizers)
            flagged = token["lstrip"] or token["rstrip"] or token["single_word"]
            plain = not (renamed or flagged or rivals.meet(content))
            yield {"id": token["id"] if plain else next(tripwires), "content": content}


def _survives(content: str, normalizers: list[Json]) -> bool:
    """Tell whether a token matches the normalised text just where it matches the raw text."""
    if normalizers == [{"type": "NFC"}]:
        if content.isascii():
            return content.isspace()  # nothing composes with a space or newline
    elif " " not in content and "▁" not in content:
        return False
    raise Unsupported(f"its added token {content!r} can be spelled in several ways")


class _Overlaps:
    """Whether a string can share characters with an occurrence of any of some tokens."""

    def __init__(self, tokens: list[Json]) -> None:
        self._whole = {token["content"] for token in tokens}
        self._joined = "\0".join(self._whole)
        self._heads = {word[:i] for word in self._whole for i in range(1, len(word) + 1)}
        self._tails = {word[i:] for word in self._whole for i in range(len(word))}

    def meet(self, word: str) -> bool:
        if not self._whole:
            return False
        cuts = range(len(word))
        return (
            word in self._joined
            or any(word[i:] in self._heads or word[: i + 1] in self._tails for i in cuts)
            or any(word[i:j] in self._whole for i in cuts for j in range(i + 1, len(word)))
        )
