"""Convert tiktoken's encodings and rank files, and Mistral's tekken.json, to `tokenizers`.

All three are byte strings in order of rank, and a split pattern. `transformers` derives the merges.
"""

import base64
import binascii
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models

from tokenmill.errors import DataError, StorageError, UsageError
from tokenmill.tokenizer.hub import first_line
from tokenmill.tokenizer.importing import import_transformers
from tokenmill.tokenizer.original import Conversion
from tokenmill.tokenizer.patterns import PATTERNS, byte_level_splitter, pattern_of
from tokenmill.tokenizer.spec import Json, tokenizers_errors

Ranks = dict[bytes, int]

# tiktoken's "gpt2" is left to the Hub, where that name has the same ids.
NAMES = ("r50k_base", "p50k_base", "p50k_edit", "cl100k_base", "o200k_base", "o200k_harmony")

_EOS = "<|endoftext|>"
_R50K = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
_CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
# What a published file leaves out: its pattern and, if it has this many ranks, the id of its EOS.
_PUBLISHED = {
    "r50k_base": (_R50K, 50_256, 50_256),
    "p50k_base": (_R50K, 50_280, 50_256),
    "cl100k_base": (_CL100K, 100_256, 100_257),
    "o200k_base": (PATTERNS["o200k"], 199_998, 199_999),
}
# The first tekken files do not list their special tokens.
_TEKKEN_SPECIALS = (
    "<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]",
    "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]",
    "[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]",
    "[TOOL_CONTENT]",
)  # fmt: skip
_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?[A-Za-z0-9+/]+=* \d+\r?\n")


@dataclass(frozen=True)
class TiktokenRanks:
    ranks: Ranks = field(repr=False)
    pattern: str
    library: str = "tiktoken"
    binding: bool = True

    def encode(self, texts: Sequence[str], converted: Tokenizer) -> list[list[int]]:
        from tiktoken import Encoding

        encoding = Encoding("", pat_str=self.pattern, mergeable_ranks=self.ranks, special_tokens={})
        return [encoding.encode_ordinary(text) for text in texts]


def named_encoding(name: str) -> Any:
    import tiktoken

    try:
        return tiktoken.get_encoding(name)
    except (OSError, ValueError) as error:
        raise StorageError(
            f"tiktoken could not fetch {name}: {first_line(error)}\nCheck the connection, or give "
            f"its file of ranks as PATH#{name}."
        ) from error


def is_encoding(source: object) -> bool:
    return hasattr(source, "_mergeable_ranks") and hasattr(source, "_pat_str")


def convert_encoding(name: str, encoding: Any) -> Conversion:
    return _convert(name, encoding._mergeable_ranks, encoding._pat_str, encoding._special_tokens)


def is_rank_file(data: bytes) -> bool:
    return bool(_RANK_LINE.match(data))


def convert_rank_file(
    name: str, data: bytes, pattern: str | None, eos_id: int | None
) -> Conversion:
    """Convert a file of ranks. It has no pattern or EOS, so `pattern` and `eos_id` give those."""
    if pattern is None:
        raise UsageError(
            f"{name} holds tiktoken's ranks, but such a file does not say how text is split. Give "
            f"the tokenizer as PATH#PATTERN, with one of {', '.join([*_PUBLISHED, *PATTERNS])} or "
            "a regular expression."
        )
    ranks: Ranks = {}
    for number, line in enumerate(data.splitlines(), 1):
        try:
            if line.strip():
                token, rank = line.split()
                ranks[base64.b64decode(token)] = int(rank)
        except ValueError:
            raise DataError(
                f"{name}, line {number}: expected a token in base64 and its rank. "
                "The file may be cut short: fetch it again."
            ) from None
    regex, count, usual_eos = _PUBLISHED.get(pattern) or (pattern_of(pattern), None, None)
    if eos_id is None and count == len(ranks):
        eos_id = usual_eos
    specials = {} if eos_id is None or eos_id in ranks.values() else {_EOS: eos_id}
    advice = (
        f"It has no special tokens: give --eos the id for one, such as {max(ranks.values()) + 1}."
    )
    return _convert(name, ranks, regex, specials, advice)


def is_tekken(parsed: Json) -> bool:
    return isinstance(parsed.get("vocab"), list) and isinstance(parsed.get("config"), dict)


def convert_tekken(name: str, parsed: Json) -> Conversion:
    """Convert a tekken.json as mistral-common reads it: special tokens, then the first ranks."""
    try:
        config = parsed["config"]
        reserved, pattern = config["default_num_special_tokens"], config["pattern"]
        used = parsed["vocab"][: config["default_vocab_size"] - reserved]
        ranks = {base64.b64decode(e["token_bytes"]): e["rank"] + reserved for e in used}
        listed = {e["rank"]: e["token_str"] for e in parsed.get("special_tokens") or ()}
        listed = listed or dict(enumerate(_TEKKEN_SPECIALS))
        if not 0 <= reserved <= 1 << 16 or len(used) + reserved != config["default_vocab_size"]:
            raise ValueError("it has fewer tokens than its config says")
        specials = {listed.get(i, f"<SPECIAL_{i}>"): i for i in range(reserved)}
    except (KeyError, TypeError, ValueError, binascii.Error) as error:
        raise DataError(f"{name} is not a whole tekken.json ({error!r}). Fetch it again.") from None
    converted = _convert(name, ranks, pattern, specials)
    # The file has no template, but every prompt of Mistral's begins with the BOS.
    return replace(converted, stated={**converted.stated, "add_bos_token": True})


def _convert(
    name: str, ranks: Ranks, pattern: str, specials: Mapping[str, int], advice: str | None = None
) -> Conversion:
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise DataError(f"{name} has no token for the byte {missing[0]}, so it is not whole.")
    vocab, merges = _vocabulary_and_merges(ranks)
    # In the model's own vocabulary a special token keeps its id, even after a gap. Where two names
    # share an id, as in o200k_harmony, the first is the one in use.
    specials = {token: i for i, token in {i: t for t, i in reversed([*specials.items()])}.items()}
    splitter = byte_level_splitter(_respelled(pattern, ranks))
    # tiktoken looks a whole word up before it merges. Here that look-up would also find a special
    # token that is spelled out as one word, so then the merges alone must reach every token.
    words = [token for token in specials if len(splitter.pre_tokenize_str(token)) == 1]
    with tokenizers_errors(f"{name} could not be converted"):
        tokenizer = Tokenizer(models.BPE(vocab | specials, merges, ignore_merges=not words))
    clashes = [token for token in specials if token in vocab]
    if words and any(len(tokenizer.model.tokenize(token)) > 1 for token in vocab):
        clashes += words
    if clashes:
        raise DataError(
            f"A tokenizer.json cannot tell the special token {clashes[0]!r} of {name} from the "
            "text that spells it. Tokenise with tiktoken, and give the ids to `tokenmill build`."
        )
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.ByteLevel()
    in_order = sorted(specials, key=specials.__getitem__)
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in in_order])
    return Conversion(tokenizer, {"advice": advice}, TiktokenRanks(ranks, pattern))


def _vocabulary_and_merges(ranks: Ranks) -> tuple[dict[str, int], list[tuple[str, str]]]:
    import tempfile
    from unittest import mock

    import_transformers()
    from transformers.convert_slow_tokenizer import TikTokenConverter

    # The converter reads a file through tiktoken, which would otherwise cache a copy of it.
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TIKTOKEN_CACHE_DIR=""),
    ):
        path = Path(folder, "ranks")
        path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), i) for t, i in ranks.items()))
        vocab, merges = TikTokenConverter().extract_vocab_merges_from_model(str(path))
    return vocab, merges


def _respelled(pattern: str, ranks: Ranks) -> str:
    """Respell a pattern so that `tokenizers` splits as tiktoken does, on gigatoken if possible."""
    if pattern == _R50K:
        return PATTERNS["gpt2"]
    # cl100k keeps a document's last whitespace whole, where Llama 3 cuts after its last newline.
    # That shows only in a token that has spaces after its last newline.
    across = re.compile(rb"[\s\x80-\xff]*[\r\n][ \t\v\f\x80-\xff]+").fullmatch
    if pattern == _CL100K and not any(map(across, ranks)):
        return PATTERNS["llama3"]
    # To `tokenizers`, `{1,3}+` repeats the group and `$` ends a line.
    pattern = re.sub(r"(\\p\{\w+\}\{\d+,\d+\})\+", r"(?>\1)", pattern)
    return re.sub(r"(?<=[+*])\$", r"\\z", pattern)
