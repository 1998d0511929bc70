"""From ids back to text, and to the number of bytes of text that each id stands for."""

import re

import numpy as np
import numpy.typing as npt

from tokenmill.errors import DataError
from tokenmill.tokenizer.spec import TokenizerSpec, backend, pipeline

BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


def decode(spec: TokenizerSpec, ids: npt.ArrayLike) -> str:
    """The text of `ids`, special tokens spelled out. A character cut in two becomes U+FFFD."""
    values = np.asarray(ids).ravel()
    if (outside := values[(values < 0) | (values >= spec.vocab_size)]).size:
        raise DataError(
            f"The id {outside[0]} is not among the {spec.vocab_size:,} of {spec.name}. "
            "The data was made with another tokenizer, or has another --dtype."
        )
    return str(backend(spec.json, False).decode(values.tolist(), skip_special_tokens=False))


def token_bytes(spec: TokenizerSpec) -> npt.NDArray[np.int64]:
    """The bytes of text that each id stands for; 0 for special tokens.

    Exact for byte-level tokenizers. Others may add a space before a document or normalise it.
    """
    tokenizer = backend(spec.json, False)
    parts = [s for part in ("normalizer", "pre_tokenizer") for s in pipeline(tokenizer, part)]
    byte_level = any(step["type"] == "ByteLevel" for step in parts)
    prefix = getattr(tokenizer.model, "continuing_subword_prefix", None) or ""
    suffix = getattr(tokenizer.model, "end_of_word_suffix", None) or ""

    def size(token: str) -> int:
        if prefix:  # a piece without the prefix begins a word, and so stands for the space too
            token = token.removeprefix(prefix) if token.startswith(prefix) else " " + token
        if suffix and token.endswith(suffix):
            token = token.removesuffix(suffix) + " "
        if byte_level:
            return len(token)
        return 1 if BYTE_TOKEN.fullmatch(token) else len(token.replace("▁", " ").encode())

    sizes = np.zeros(spec.vocab_size, np.int64)
    vocab = tokenizer.get_vocab(with_added_tokens=False)
    sizes[list(vocab.values())] = [size(token) for token in vocab]
    for i, token in tokenizer.get_added_tokens_decoder().items():
        sizes[i] = 0 if token.special else len(token.content.replace("▁", " ").encode())
    return sizes
