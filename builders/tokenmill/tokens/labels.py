"""Ids and their loss mask as one sequence, so that packing and reading need know of no mask.

A token that is not a target is given as `~id`, which is negative. Whoever lays out the rows takes
the two apart again, with `ids_and_labels`.
"""

from dataclasses import replace

import numpy as np

from tokenmill.formats.protocol import Backing, Ids, Offsets, Tokens
from tokenmill.tokens.wrapper import Wrapper

IGNORE = -100  # the target that torch's cross entropy skips


class MaskInSign(Wrapper):
    def __init__(self, base: Tokens, mask: Tokens) -> None:
        super().__init__(base, replace(base.info, dtype=np.dtype(np.int32)))
        self.stored_mask = mask

    @property
    def mask(self) -> None:
        return None

    @property
    def stored_width(self) -> int:
        return self.base.dtype.itemsize + 1

    def read_into(self, out: Ids, start: int) -> None:
        stop = start + len(out)
        _signed(self.base[start:stop], self.stored_mask[start:stop], out)

    def gather(self, starts: Offsets, out: Ids) -> None:
        ids, mask = np.empty_like(out, self.base.dtype), np.empty_like(out, np.uint8)
        self.base.gather(starts, ids)
        self.stored_mask.gather(starts, mask)
        _signed(ids, mask, out)

    def read_ranges(self, starts: Offsets, lengths: Offsets, out: Ids) -> None:
        ids, mask = np.empty_like(out, self.base.dtype), np.empty_like(out, np.uint8)
        self.base.read_ranges(starts, lengths, ids)
        self.stored_mask.read_ranges(starts, lengths, mask)
        _signed(ids, mask, out)

    def prefetch(self, start: int, stop: int) -> None:
        self.base.prefetch(start, stop)
        self.stored_mask.prefetch(start, stop)

    def prefetch_ranges(self, starts: Offsets, lengths: Offsets) -> None:
        self.base.prefetch_ranges(starts, lengths)
        self.stored_mask.prefetch_ranges(starts, lengths)

    def backing(self) -> Backing:
        ids = self.base.backing()
        return ids._replace(files=ids.files + self.stored_mask.backing().files)


def _signed(ids: Ids, mask: Ids, out: Ids) -> None:
    out[:] = ids
    out ^= (mask != 0).view(np.int8) - 1


def with_mask_in_sign(tokens: Tokens) -> Tokens:
    """Fold the loss mask of `tokens` into the signs of its ids, if it has one."""
    mask = tokens.mask
    return tokens if mask is None else MaskInSign(tokens, mask)


def ids_and_labels(signed: Ids, ignore: int = IGNORE) -> tuple[Ids, Ids]:
    """Split signed ids into plain ids, and labels that have `ignore` for each non-target."""
    return np.maximum(signed, ~signed), np.where(signed < 0, np.int64(ignore), signed)
