"""Convert a `transformers` tokenizer to a `tokenizers` pipeline, which a dataset can store.

Most objects carry one. A tokenizer written in Python is converted, and the result is accepted only
if it gives the original's ids on some awkward text.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models

from tokenmill.errors import UsageError
from tokenmill.tokenizer.from_sentencepiece import SentencePieceModel, parse_model
from tokenmill.tokenizer.hub import first_line
from tokenmill.tokenizer.importing import import_transformers
from tokenmill.tokenizer.original import PROBES, Conversion

# Given a config and no vocabulary, `transformers` makes up its special tokens and one or two more.
_FEWEST_TOKENS = 4


def auto_tokenizer(name: str, where: str, revision: str | None = None) -> Any:
    import_transformers()
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(where, revision=revision, trust_remote_code=False)
    except Exception as error:  # it raises many kinds, bare `Exception` among them
        raise UsageError(
            f"Cannot load the tokenizer {name}: transformers could not load it: "
            f"{first_line(error).rstrip('.: ')}. A model's checkpoint often has no vocabulary. "
            "Give the Hub name, the folder or the file of the tokenizer itself."
        ) from error


def convert_object(name: str, source: Any) -> Conversion:
    tokenizer = _pipeline(source)
    if source is not tokenizer:
        added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
        if len(tokenizer.get_vocab().keys() - added) < _FEWEST_TOKENS:
            raise UsageError(
                f"{name} has no vocabulary, only a model's config. Give the folder or the Hub repo "
                "that holds its tokenizer's files."
            )
    roles = [role for role in ("eos_token", "bos_token") if hasattr(source, role)]
    stated = {role: getattr(source, role) for role in roles}
    return Conversion(tokenizer, stated, _sentencepiece_behind(source))


def _sentencepiece_behind(source: Any) -> SentencePieceModel | None:
    path = getattr(source, "vocab_file", None)
    if not (isinstance(path, str) and path.endswith(".model") and os.path.isfile(path)):
        return None
    data = Path(path).read_bytes()
    return SentencePieceModel(data, binding=False) if parse_model(data) else None


def _pipeline(source: Any) -> Tokenizer:
    inner = getattr(source, "backend_tokenizer", source)
    if isinstance(inner, Tokenizer):
        return inner
    kind = type(source).__name__
    if not hasattr(source, "get_vocab"):
        raise UsageError(f"The tokenizer is a {kind}. Give a name, a path or a tokenizer object.")
    for convert in (_by_transformers, _as_bytes):
        with contextlib.suppress(Exception):  # a converter that does not fit fails in its own way
            tokenizer = convert(source)
            for _, token in sorted(source.added_tokens_decoder.items()):
                (tokenizer.add_special_tokens if token.special else tokenizer.add_tokens)([token])
            if all(_agreements(source, tokenizer)):
                return tokenizer
    raise UsageError(
        f"{kind} is written in Python, and no tokenizer.json was found that gives its ids. "
        "Tokenise with `datasets.map`, and pass the column of ids to `tokenmill.build`."
    )


def _agreements(source: Any, tokenizer: Tokenizer) -> Iterator[bool]:
    for text in PROBES:
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        yield ids == source.encode(text, add_special_tokens=False)
    for i, token in source.added_tokens_decoder.items():
        yield tokenizer.token_to_id(token.content) == i


def _by_transformers(source: Any) -> Tokenizer:
    import_transformers()
    from transformers.convert_slow_tokenizer import convert_slow_tokenizer

    return convert_slow_tokenizer(source)


def _as_bytes(source: Any) -> Tokenizer:
    """Convert a tokenizer that gives each byte an id, like ByT5's, to a BPE with no merges."""
    own = source.get_vocab()
    vocab = {f"<0x{byte:02X}>": own[chr(byte)] for byte in range(256)}
    vocab |= {token.content: i for i, token in source.added_tokens_decoder.items()}
    tokenizer = Tokenizer(models.BPE(vocab, [], byte_fallback=True))
    tokenizer.decoder = decoders.ByteFallback()
    return tokenizer
