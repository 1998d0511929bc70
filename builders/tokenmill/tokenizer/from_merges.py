"""Convert a vocab.json and its merges.txt, with no config beside them, to a byte-level BPE.

The pair does not say how text is split. GPT-2's pattern is taken only if the tokens bear it out.
"""

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from tokenmill.errors import DataError, UsageError
from tokenmill.tokenizer.original import Conversion
from tokenmill.tokenizer.patterns import PATTERNS, byte_level_splitter
from tokenmill.tokenizer.spec import Json, tokenizers_errors

# The ending of a vocabulary's file name, and the ending of its merges' file name.
PAIRS = {"vocab.json": "merges.txt", "encoder.json": "vocab.bpe"}

# Under the right pattern only the steps towards an ending, such as "'l" for "'ll", are split.
_MOST_SPLIT_TOKENS = 8


def is_vocabulary(parsed: Json) -> bool:
    return bool(parsed) and all(isinstance(token_id, int) for token_id in parsed.values())


def merges_name(vocabulary: str) -> str | None:
    names = (vocabulary.removesuffix(a) + b for a, b in PAIRS.items() if vocabulary.endswith(a))
    return next(names, None)


def convert_merges(name: str, vocab: Json, data: bytes, pattern: str | None) -> Conversion:
    with tokenizers_errors(f"{name} and its merges are not a BPE that `tokenizers` can load"):
        lines = data.decode("utf-8-sig").splitlines()
        merges = [tuple(line.split(" ")) for line in lines if line and line[:9] != "#version:"]
        merged = {"".join(merge) for merge in merges}
        alphabet = set(pre_tokenizers.ByteLevel.alphabet())
        if "Ġ" not in vocab or any(token.endswith("</w>") for token in merged):
            raise UsageError(
                f"{name} is not a byte-level vocabulary, so its files do not say how to use it. "
                "Give the model's folder, with its tokenizer_config.json."
            )
        tokenizer = Tokenizer(models.BPE(vocab, merges))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.pre_tokenizer = byte_level_splitter("gpt2" if pattern is None else pattern)
    if pattern is None:
        _check_split(name, tokenizer, sorted(merged))

    # A token that no merge makes was added by hand, unless the merges were cut short.
    unreachable = sorted(vocab.keys() - merged - alphabet, key=vocab.__getitem__)
    if lost := [token for token in unreachable if token.startswith("Ġ") and token.strip("Ġ")]:
        raise DataError(
            f"No merge makes {lost[0]!r} of {name}. Its merges were cut short, or are another "
            "tokenizer's: fetch both files again."
        )
    special = [token for token in unreachable if token[:1] + token[-1:] in ("<>", "[]")]
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in special])
    return Conversion(tokenizer, {}, None)


def _check_split(name: str, tokenizer: Tokenizer, tokens: list[str]) -> None:
    texts = (tokenizer.decoder.decode([token]) for token in tokens)
    split = tokenizer.pre_tokenizer.pre_tokenize_str
    apart = [text for text in texts if "\ufffd" not in text and len(split(text)) > 1]
    if len(apart) > _MOST_SPLIT_TOKENS:
        raise UsageError(
            f"{name} has tokens, such as {apart[-1]!r}, that GPT-2's pattern would split, and its "
            "files do not name another. Give the model's folder, with its tokenizer_config.json, "
            f"or give the tokenizer as PATH#PATTERN, with one of {', '.join(PATTERNS)} or a "
            "regular expression."
        )
