"""Train a byte-level BPE with `tokenizers`. Memory follows the number of distinct words."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tokenmill.errors import UsageError
from tokenmill.tokenizer.patterns import byte_level_splitter
from tokenmill.tokenizer.spec import MAX_VOCAB_SIZE, TokenizerSpec, make_spec
from tokenmill.tokenizer.special import EosChoice

EOS = "<|endoftext|>"
# The simplest pattern on the fast engine that keeps a combining mark with its letter.
DEFAULT_PATTERN = "qwen3.5"

# The trainer needs 100 bytes of memory for each byte of text, and is slow on a very long word.
_LINE = 4096
_PIECE = re.compile(rf".{{1,{_LINE}}}(?:\Z|(?<=\S)(?= )|(?<=\n)(?=\S))|.{{{_LINE}}}", re.S)


@dataclass(frozen=True)
class TrainOptions:
    vocab_size: int
    pattern: str = DEFAULT_PATTERN  # a name in PATTERNS, or a regex
    special_tokens: tuple[str, ...] = ()  # besides EOS

    def __post_init__(self) -> None:
        for token in self.special_tokens:
            if not isinstance(token, str) or len(token) < 2 or not token.isprintable():
                raise UsageError(f"--special-token is {token!r}; write one like '<|pad|>'.")
        if not (least := 256 + len(self.specials)) <= self.vocab_size <= MAX_VOCAB_SIZE:
            raise UsageError(
                f"--vocab-size is {self.vocab_size:,}. It must be from {least} (the bytes and the "
                f"special tokens) to {MAX_VOCAB_SIZE:,}."
            )
        byte_level_splitter(self.pattern)

    @property
    def specials(self) -> list[str]:
        return list(dict.fromkeys([EOS, *self.special_tokens]))


def train(name: str, batches: Iterable[pa.Array], options: TrainOptions) -> TokenizerSpec:
    """Train a tokenizer. The same batches give the same one, on any number of cores."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = byte_level_splitter(options.pattern)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=options.vocab_size,
        special_tokens=options.specials,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        # The trainer's progress bar goes to stderr, but its line ends go to stdout.
        show_progress=all(stream and stream.isatty() for stream in (sys.stdout, sys.stderr)),
    )
    tokenizer.train_from_iterator(_pieces(batches), trainer)
    config = json.loads(tokenizer.to_str())
    learnt = {"".join(merge) for merge in config["model"]["merges"]}
    for token in sorted(learnt.intersection(options.specials)):
        raise UsageError(
            f"The special token {token!r} is also a word of this text, and would share its id. "
            "Choose another, such as '<|name|>'."
        )
    return make_spec(name, config, {"eos_token": EOS, "bos_token": None}, EosChoice())


def _pieces(batches: Iterable[pa.Array]) -> Iterator[str]:
    for batch in batches:
        for text in batch.to_pylist():
            yield from (match[0] for match in _PIECE.finditer(text))
