"""Tokenise a text in which a special token is an id in some places, and plain text in others.

`tokenizers` can only do one or the other. So every special token is taken as text, and the places
that mean the id are respelled as an alias: an added token of the same length and the same rules,
made of a private character.
"""

import re

from tokenizers import AddedToken, Tokenizer

from tokenmill.tokenizer.chat.markers import alternatives
from tokenmill.tokenizer.spec import TokenizerSpec

_FIRST_PRIVATE = 0x100000
PRIVATE = re.compile(f"[{chr(_FIRST_PRIVATE)}-\U0010ffff]")


class AliasedTokenizer:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._tokenizer = Tokenizer.from_str(spec.json)
        self._tokenizer.encode_special_tokens = True
        added = self._tokenizer.get_added_tokens_decoder()
        specials = {i: token for i, token in sorted(added.items()) if token.special}
        self._alias_of = {
            token.content: chr(_FIRST_PRIVATE + k) * len(token.content)
            for k, token in enumerate(specials.values())
        }
        rules = ("single_word", "lstrip", "rstrip", "normalized")
        self._tokenizer.add_tokens(
            [
                AddedToken(self._alias_of[t.content], **{rule: getattr(t, rule) for rule in rules})
                for t in specials.values()
            ]
        )
        self._meaning = {
            self._tokenizer.token_to_id(self._alias_of[token.content]): i
            for i, token in specials.items()
        }
        self._special = re.compile(alternatives(self._alias_of))

    def encode(self, text: str, as_text: list[int]) -> tuple[list[int], list[tuple[int, int]]]:
        """Return the ids and their offsets. Tokens that begin at `as_text` stay text."""
        kept = set(as_text)
        respelled = self._special.sub(
            lambda found: found[0] if found.start() in kept else self._alias_of[found[0]], text
        )
        row = self._tokenizer.encode(respelled, add_special_tokens=False)
        return [self._meaning.get(i, i) for i in row.ids], row.offsets
