"""`--skip` and `--tokens`: the two ways of `select` to drop documents that need no SQL."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.curate.choice import Choice
from tokenmill.curate.ranges import read_ranges
from tokenmill.order import derive_key
from tokenmill.order.permutation import subkeys
from tokenmill.report import log

_BUCKET_BITS = 16


def skip(candidates: Candidates, choice: Choice, location: str) -> None:
    """A document goes if any of its tokens lies in a range."""
    starts, stops = read_ranges(location, candidates.tokens).T
    for chunk in candidates.chunks():
        bounds = chunk.bounds + candidates.starts[chunk.source]
        touched = starts.searchsorted(bounds[1:]) > stops.searchsorted(bounds[:-1], "right")
        choice.remove(chunk.among_all, touched & (chunk.lengths > 0), "skip")


def sample(candidates: Candidates, choice: Choice, wanted: int, seed: int) -> None:
    """Keep documents in the order of a hash of their number in the base, until there are enough.

    So a smaller sample is part of a larger one. A first pass finds the hash at the cut roughly, a
    second finds it exactly, and a third applies it.
    """
    key, shift = derive_key(seed, "sample"), np.uint64(64 - _BUCKET_BITS)

    def hashed() -> Iterator[tuple[Chunk, NDArray[np.uint64], NDArray[np.int64]]]:
        for chunk in candidates.chunks():
            sizes = chunk.lengths * (choice.labels[chunk.among_all] >= 0)
            yield chunk, subkeys(key, candidates.in_base(chunk)[1]), sizes

    totals = np.zeros(1 << _BUCKET_BITS, np.int64)
    for _, hashes, sizes in hashed():
        totals += np.bincount((hashes >> shift).view(np.int64), sizes, len(totals)).astype(np.int64)
    if totals.sum() < wanted:
        log.warning(
            "There are only %s of the %s tokens asked for.", f"{totals.sum():,}", f"{wanted:,}"
        )
        return
    bucket = int(totals.cumsum().searchsorted(wanted))
    found = [(h[h >> shift == bucket], s[h >> shift == bucket]) for _, h, s in hashed()]
    hashes, sizes = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(hashes)
    cut = hashes[order][sizes[order].cumsum().searchsorted(wanted - totals[:bucket].sum())]
    for chunk, hashes, _ in hashed():
        choice.remove(chunk.among_all, hashes > cut, "sample")
