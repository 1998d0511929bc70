"""`--skip` and `--tokens`: the two ways of `select` to drop documents that need no SQL."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.curate.choice import Choice
from tokenmill.curate.ranges import read_ranges, stated_origin
from tokenmill.order import derive_key
from tokenmill.order.permutation import subkeys
from tokenmill.report import log

_BUCKET_BITS = 16


def split_of_ranges(splits: Sequence[Candidates], location: str) -> int:
    """Return the place of the split that a ranges file was made for: the first, unless it says."""
    origin = stated_origin(location)
    fitting = [n for n, each in enumerate(splits) if len(each.tokens) == origin.get("tokens")]
    named = [n for n in fitting if splits[n].split == origin.get("split")]
    return (named or fitting or [0])[0]


def skip(candidates: Candidates, choice: Choice, location: str) -> None:
    """Remove each document that has a token in one of the file's ranges."""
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
            yield chunk, subkeys(key, candidates.placement(chunk).leads), sizes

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
