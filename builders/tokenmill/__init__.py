"""Tokenise once. Choose context size, mix and number of GPUs when reading.

Names are imported on first use, so that `import tokenmill` costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tokenmill.errors import DataError, NotFoundError, StorageError, TokenmillError, UsageError

if TYPE_CHECKING:
    from tokenmill.api.annotate import annotate
    from tokenmill.api.build import build
    from tokenmill.api.decontaminate import decontaminate
    from tokenmill.api.dedup import dedup
    from tokenmill.api.demo import demo
    from tokenmill.api.export import export
    from tokenmill.api.find import find
    from tokenmill.api.inspect import inspect, verify
    from tokenmill.api.merge import merge, merge_expanded
    from tokenmill.api.mix import mix
    from tokenmill.api.overlap import overlap
    from tokenmill.api.pack import pack
    from tokenmill.api.preprocess import preprocess, preprocess_to_binary
    from tokenmill.api.push import push
    from tokenmill.api.select import select
    from tokenmill.api.show import show
    from tokenmill.api.train_scorer import train_scorer
    from tokenmill.api.train_tokenizer import train_tokenizer
    from tokenmill.catalogue import list_loaders
    from tokenmill.formats.protocol import Tokens
    from tokenmill.hf.base import TextBuilder, TokensBuilder
    from tokenmill.hf.load import load_dataset, load_dataset_builder, register
    from tokenmill.stream.evaluation import eval_batches
    from tokenmill.stream.token_stream import TokenStream
    from tokenmill.tokens.open import open_tokens

__version__ = "0.3.0"

__all__ = [
    "DataError",
    "NotFoundError",
    "StorageError",
    "TextBuilder",
    "TokenStream",
    "TokenmillError",
    "Tokens",
    "TokensBuilder",
    "UsageError",
    "annotate",
    "build",
    "decontaminate",
    "dedup",
    "demo",
    "eval_batches",
    "export",
    "find",
    "inspect",
    "list_loaders",
    "load_dataset",
    "load_dataset_builder",
    "merge",
    "merge_expanded",
    "mix",
    "open_tokens",
    "overlap",
    "pack",
    "preprocess",
    "preprocess_to_binary",
    "push",
    "register",
    "select",
    "show",
    "train_scorer",
    "train_tokenizer",
    "verify",
]

_HOMES = {
    "TextBuilder": "hf.base",
    "TokenStream": "stream.token_stream",
    "Tokens": "formats.protocol",
    "TokensBuilder": "hf.base",
    "eval_batches": "stream.evaluation",
    "list_loaders": "catalogue",
    "load_dataset": "hf.load",
    "load_dataset_builder": "hf.load",
    "merge_expanded": "api.merge",
    "open_tokens": "tokens.open",
    "preprocess_to_binary": "api.preprocess",
    "register": "hf.load",
    "verify": "api.inspect",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name == "sparse":
            return import_module("tokenmill.sparse")
        if name not in __all__:
            raise AttributeError(f"module 'tokenmill' has no attribute {name!r}")
        return getattr(import_module(f"tokenmill.{_HOMES.get(name, f'api.{name}')}"), name)

    def __dir__():
        return __all__
