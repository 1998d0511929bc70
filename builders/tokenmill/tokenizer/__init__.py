"""Text to token ids, exactly as `tokenizers` gives them, on a faster engine where that agrees."""

from importlib import import_module
from typing import TYPE_CHECKING

from tokenmill.tokenizer.decoding import decode, token_bytes
from tokenmill.tokenizer.load import load_tokenizer
from tokenmill.tokenizer.spec import TokenizerSpec, tokenizer_files, wants_bos

if TYPE_CHECKING:
    from tokenmill.tokenizer.encoder import Encoder, choose_dtype
else:

    def __getattr__(name):  # loading and decoding need no Arrow
        if name not in __all__:
            raise AttributeError(f"module 'tokenmill.tokenizer' has no attribute {name!r}")
        return getattr(import_module("tokenmill.tokenizer.encoder"), name)


__all__ = [
    "Encoder",
    "TokenizerSpec",
    "choose_dtype",
    "decode",
    "load_tokenizer",
    "token_bytes",
    "tokenizer_files",
    "wants_bos",
]
