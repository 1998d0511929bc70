"""The tokenizer by which to read some tokens as text."""

from typing import Any

from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Tokens
from tokenmill.tokenizer import TokenizerSpec, load_tokenizer


def tokenizer_of(tokens: Tokens, own: str | None, given: Any) -> TokenizerSpec:
    """Load the `given` tokenizer, or else the data's `own`. Refuse one that did not make it."""
    if given is None and own is None:
        raise UsageError("This data does not name its tokenizer. Pass --tokenizer.")
    spec = load_tokenizer(own if given is None else given, need_eos=False)
    if given is not None and tokens.info.tokenizer not in (None, spec.identity):
        way_out = "Leave out --tokenizer" if own else "Pass the tokenizer that made it"
        raise UsageError(f"This data was not made with {spec.name}. {way_out}.")
    return spec
