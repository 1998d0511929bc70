"""Loss masks. A mask is a `Tokens` of bytes beside the ids: 1 where the token is a target."""

from dataclasses import replace

import numpy as np

from tokenmill.formats.protocol import Ids, Offsets, TokenInfo, Tokens


def mask_info(ids: TokenInfo) -> TokenInfo:
    """Describe the mask that is stored beside ids with this info."""
    return replace(ids, dtype=np.dtype(np.uint8), vocab_size=None, eos_id=None, tokenizer=None)


class AllTargets(Tokens):
    """The mask of tokens that have none of their own."""

    def __init__(self, tokens: Tokens) -> None:
        self.info, self._length = mask_info(tokens.info), len(tokens)

    def __len__(self) -> int:
        return self._length

    def read_into(self, out: Ids, start: int) -> None:
        out[:] = 1

    def gather(self, starts: Offsets, out: Ids) -> None:
        out[:] = 1

    def identity(self) -> str:
        return f"{self._length} targets"


def mask_of(tokens: Tokens) -> Tokens:
    mask = tokens.mask
    return AllTargets(tokens) if mask is None else mask
