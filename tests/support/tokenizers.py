"""Tokenizers for tests, and the plain reference that every encoder is held to."""

import json
import random
from functools import cache
from itertools import product

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokenizer.patterns import DEEPSEEK, PATTERNS, SYNONYMS

EOS = "<|endoftext|>"
ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
HUB_NAMES = {
    "gpt2": "openai-community/gpt2",
    "pythia": "EleutherAI/pythia-70m",
    "roberta": "FacebookAI/roberta-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "t5": "google-t5/t5-small",
    "bert": "google-bert/bert-base-uncased",
}

# Everything that some split pattern, normalizer or added token below treats in its own way.
BITS = [
    *"aabAB  \n\n\t\r'.,/<>|-_120", "  ", "   ", "'s", "'LL", "'re", " a", "ab ", "1234", "\r\n",
    *"\xa0\u2028\u3000\x85\x1c\x04\0é²٣▁ſ\u0301\u0338\u200d\u212a日本あ。，ｶ\uff9eनि्\u1100\u1161\u11a8😀",
    "<a>", "<b>", "[x]", "<a", "a>", EOS,
]  # fmt: skip


@cache
def published(name):
    return load_tokenizer(HUB_NAMES[name], eos="[SEP]" if name == "bert" else None)


def soup(seed, count, length=30, bits=BITS):
    """Short texts that bring every kind of character next to every other."""
    rng = random.Random(seed)
    return ["".join(rng.choices(bits, k=rng.randint(1, length))) for _ in range(count)]


def code_points(step):
    """Every `step`th code point, all of the first thousand, and those known to cause trouble."""
    points = {*range(0x400), *range(0, 0x110000, step), *range(0x2000, 0x2070)}
    points |= {0x088F, 0x1ACF, 0x180E, 0x212A, 0x2581, 0x3000, 0xFEFF, 0x1171E, 0x3338D, 0x10FFFF}
    return [chr(point) for point in sorted(points) if not 0xD800 <= point < 0xE000]


def reference(spec, texts, parse_special=False):
    tokenizer = _plain(spec.json)
    tokenizer.encode_special_tokens = not parse_special
    rows = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return [[*row.ids, spec.eos_id] for row in rows]


@cache
def _plain(text):
    return Tokenizer.from_str(text)


def rows_of(encoded):
    ids, ends = encoded.values.tolist(), np.cumsum(encoded.lengths).tolist()
    assert len(ids) == (ends[-1] if ends else 0)
    return [ids[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]


def assert_exact(encoder, texts, parse_special=False):
    """Returns the number of documents that went to `tokenizers`."""
    slow = encoder.slow
    encoded = encoder.tokenise(pa.array(texts, pa.large_string()))
    expected = reference(encoder.spec, texts, parse_special)
    pairs = zip(texts, rows_of(encoded), expected, strict=True)
    wrong = sorted((text for text, got, right in pairs if got != right), key=len)
    assert not wrong, f"{len(wrong)} differ, such as {[ascii(text[:200]) for text in wrong[:3]]}"
    return encoder.slow - slow


def byte_level(prefix=False, regex=True):
    return {
        "type": "ByteLevel",
        "add_prefix_space": prefix,
        "trim_offsets": True,
        "use_regex": regex,
    }


def split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def sequence(*steps):
    return {"type": "Sequence", "pretokenizers": list(steps)}


def metaspace(scheme, splits):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}


def added(content, special=False, **flags):
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": 0, "content": content, "special": special, **off, **flags}


def assemble(model, pre_tokenizer=None, normalizer=None, tokens=()):
    config = {
        "added_tokens": [added(EOS, special=True), *tokens],
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "model": model,
    }
    return load_tokenizer(Tokenizer.from_str(json.dumps(config)))


def bpe(tokens, merges=(), **options):
    tokens = dict.fromkeys([*tokens, *("".join(merge) for merge in merges)])
    vocab = {token: i for i, token in enumerate(tokens)}
    return {"type": "BPE", "vocab": vocab, "merges": list(merges), **options}


@cache
def _merges_of_soup(splitter):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = {
        "bytes": pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        "words": pre_tokenizers.Metaspace(split=True),
        "anything": pre_tokenizers.Metaspace(split=False),
    }[splitter]
    size = 300 if splitter == "anything" else 2500
    trainer = trainers.BpeTrainer(vocab_size=size, show_progress=False)
    tokenizer.train_from_iterator(soup(0, 3000), trainer)
    return json.loads(tokenizer.to_str())["model"]["merges"]


def greedy_bytes(**options):
    """A byte-level model trained with no splitting, so that a split in a wrong place shows."""
    return bpe(ALPHABET, _merges_of_soup("bytes"), **options)


def greedy_pieces(splitter="words", **options):
    """A SentencePiece-style model with byte fallback."""
    merges = [("▁", "▁"), ("▁▁", "▁"), *map(tuple, _merges_of_soup(splitter))]
    merges = list(dict.fromkeys(merges))
    chars = sorted({char for merge in merges for char in "".join(merge)})
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    options = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"} | options
    return bpe(["<unk>", *fallback, *chars], merges, **options)


def revealing_bytes():
    """A byte-level model that merges any byte with common ASCII, unless a split parts them."""
    ascii_ = [*"aA1!'", "Ġ", "Ċ", "s"]
    merges = [*product(ascii_, ALPHABET), *product(ALPHABET, ascii_)]
    return bpe(ALPHABET, list(dict.fromkeys(merges)))


SPLITTERS = {
    "byte-level": byte_level(),
    "prefix space": byte_level(prefix=True),
    "digits": sequence({"type": "Digits", "individual_digits": True}, byte_level()),
    "deepseek": sequence(*map(split, DEEPSEEK), byte_level(regex=False)),
    "inverted": sequence(split(PATTERNS["llama3"], "Removed", True), byte_level(regex=False)),
    **{name: sequence(split(regex), byte_level(regex=False)) for name, regex in PATTERNS.items()},
    **{f"synonym {i}": sequence(split(r), byte_level(regex=False)) for i, r in enumerate(SYNONYMS)},
}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND = {"type": "Prepend", "prepend": "▁"}
SPLIT_SPACES = {**split("", "MergedWithPrevious"), "pattern": {"String": " "}}
SENTENCEPIECE = {
    "llama": (None, {"type": "Sequence", "normalizers": [PREPEND, MARK_SPACES]}),
    "gemma": (SPLIT_SPACES, MARK_SPACES),
    **{
        f"metaspace {scheme} {splits}": (metaspace(scheme, splits), None)
        for scheme, splits in product(["first", "always", "never"], [True, False])
    },
}


def any_added_tokens(seed):
    rng = random.Random(seed)
    contents = ["<a>", "<b>", "a><", "<a", "[x]", "  ", "\n\n", "ab", "2", "1234", "|>", "▁▁", "é"]
    flags = ["special", "normalized", "lstrip", "rstrip", "single_word"]
    chances = [0.4, 0.4, 0.1, 0.1, 0.1]
    tokens = [
        added(content, **{f: rng.random() < p for f, p in zip(flags, chances, strict=True)})
        for content in rng.sample(contents, rng.randint(1, 4))
    ]
    # `tokenizers` itself panics when one token strips the whitespace that is another.
    for token in tokens:
        token["lstrip"] &= not token["content"].isspace()
    if rng.random() < 0.5:
        splitter = SPLITTERS[rng.choice(["byte-level", "prefix space", "digits", "llama3"])]
        return assemble(greedy_bytes(), splitter, rng.choice([None, {"type": "NFC"}]), tokens)
    return assemble(greedy_pieces(), *rng.choice([*SENTENCEPIECE.values()]), tokens)
