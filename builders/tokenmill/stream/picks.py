"""`Picks`: which rows of which sources one rank takes in a run of steps."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tokenmill.stream.packing.pieces import Numbers
from tokenmill.stream.source import SourceRows
from tokenmill.stream.token_ranges import TokenRanges


class Picks(NamedTuple):
    """One rank's rows for a run of steps of one shape. A slot is a source's number in the run."""

    steps: range
    slots: Numbers  # by step and row, like the next two
    ordinals: Numbers  # how many rows that source gave before
    rows: Numbers  # as its packer numbers them
    sources: Mapping[int, SourceRows]  # by slot, cut at the context of these steps
    numbers: Numbers  # by slot: what a batch's `source` holds
    ends: Sequence[int]  # by slot: no ordinal from this one on is read
    removed: Mapping[int, TokenRanges]  # by slot: the tokens that are padding, if it has any

    def among(self, steps: range) -> slice:
        """Find where `steps` are in the arrays."""
        return slice(steps.start - self.steps.start, steps[-1] + 1 - self.steps.start, steps.step)


def grouped(labels: Numbers) -> Iterator[tuple[int, Numbers]]:
    """Yield each label of a 1-D array, in order, with the ascending places at which it stands."""
    counts = np.bincount(labels)
    (present,) = counts.nonzero()
    # NumPy sorts numbers of one or two bytes in linear time.
    order = labels.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
    edges = pairwise([0, *counts[present].cumsum().tolist()])
    for label, (low, high) in zip(present.tolist(), edges, strict=True):
        yield label, order[low:high]
