"""Positions in sparse form, and the random access that dense files and built shards share.

Reading a run of positions, or any list of them, costs time and memory in proportion to the
features that are set, plus whatever the storage underneath has to scan.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill.documents.documents import Documents
from tokenmill.formats.manifest import TARGET
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.storage.checksums import digest

_FEATURES_A_RUN = 1 << 25
_SPREAD = 64


def make_positions(indices: Ids, lengths: Offsets, targets: NDArray[np.float32]) -> Documents:
    """Make a document of each position's ascending feature indices, with its target in a column."""
    return Documents.from_ids(indices, lengths, {TARGET: targets})


def targets_of(positions: Documents) -> NDArray[np.float32]:
    return np.asarray(positions.columns[TARGET])


def widest(positions: Documents) -> int:
    return int(positions.lengths.max(initial=1))


def pad(
    positions: Documents, pad_index: int, indices: Ids, values: NDArray[np.floating] | None
) -> None:
    """Fill arrays of rows x width: indices then padding, and 1 where there is a feature."""
    lengths = positions.lengths.astype(np.int32)
    present = np.arange(indices.shape[1], dtype=np.int32) < lengths[:, None]
    indices.fill(pad_index)
    indices[present] = positions.content.values.astype(indices.dtype, copy=False)
    if values is not None:
        values[...] = present


class PositionSource(Protocol):
    """A sequence of positions. It can be pickled, and read from several threads."""

    features: int

    def __len__(self) -> int: ...

    def read(self, first: int, last: int) -> Documents:
        """Read positions `first` to `last - 1`, which must be in range and at least one."""

    def take(self, rows: Offsets) -> Documents:
        """Read the positions with these numbers, in the order given."""


def take_grouped(
    rows: Offsets, groups: Offsets, take: Callable[[int, Offsets], Documents]
) -> Documents:
    """Call `take(group, its rows)` once for each group, and put the results back in order."""
    if groups.min() == groups.max():
        return take(int(groups[0]), rows)
    order = np.argsort(groups, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    found = Documents.concatenate([take(int(groups[run[0]]), rows[run]) for run in runs])
    return found.take(np.argsort(order))


class Chain(PositionSource):
    """Several sources of positions, read as one sequence."""

    def __init__(self, parts: Sequence[PositionSource]) -> None:
        self.features = parts[0].features
        self._parts = [part for part in parts if len(part)]
        self._starts = np.cumsum([0, *map(len, self._parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, first: int, last: int) -> Documents:
        found = []
        for number in range(self._starts.searchsorted(first, "right") - 1, len(self._parts)):
            start, stop = self._starts[number : number + 2].tolist()
            if start >= last:
                break
            found.append(self._parts[number].read(max(first - start, 0), min(last, stop) - start))
        return Documents.concatenate(found)

    def take(self, rows: Offsets) -> Documents:
        parts = self._starts.searchsorted(rows, "right") - 1
        return take_grouped(
            rows, parts, lambda part, its: self._parts[part].take(its - self._starts[part])
        )


def run_length(reader: PositionSource) -> int:
    """Count the positions that fit in bounded memory, even if every feature of each is set."""
    return max(1, _FEATURES_A_RUN // (reader.features + 64))


def runs(reader: PositionSource, first: int, last: int) -> Iterator[tuple[int, Documents]]:
    """Read positions `first` to `last - 1` in bounded pieces, each with its first number."""
    step = run_length(reader)
    for start in range(first, last, step):
        yield start, reader.read(start, min(start + step, last))


def spread(reader: PositionSource) -> Documents:
    """Read a few positions at even distances, from the first to the last."""
    count = min(len(reader), _SPREAD)
    rows = (number * (len(reader) - 1) // max(1, count - 1) for number in range(count))
    return Documents.concatenate([reader.read(row, row + 1) for row in rows])


def identity(reader: PositionSource) -> str:
    """Hash the size and a sample. Dense files and the dataset built from them hash alike."""
    sample = spread(reader)
    columns = sample.content.values.astype("<i4"), sample.lengths.astype("<i4"), targets_of(sample)
    return digest(b"".join([b"%d %d " % (len(reader), reader.features), *map(bytes, columns)]))
