"""What a build reads, whatever the input is: feeds, made of units, which yield batches.

A lane is one split of one source. A feed fills one main lane for each of its sources, and text
may send a share of its documents to a validation lane beside it. Every unit writes its own shards
in each lane, so units need nothing from each other.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.manifest import Input, InputFile
from tokenmill.formats.protocol import Offsets
from tokenmill.storage import File

VALIDATION = "validation"


class Lane(NamedTuple):
    split: str
    source: str

    def __str__(self) -> str:
        return f"{self.split}/{self.source}"


Caps = Mapping[Lane, int | None]  # tokens wanted; None is all there are


@dataclass(frozen=True)
class Chunk:
    """Documents end to end: UTF-8 bytes or ids."""

    data: NDArray[Any]
    lengths: Offsets
    positions: Offsets  # of each among its source's documents in the unit, in either split
    targets: NDArray[np.float32] | None = None

    def __len__(self) -> int:
        return len(self.lengths)

    def before(self, position: int) -> "Chunk":
        return self.split(int(self.positions.searchsorted(position)))[0]

    def split(self, count: int) -> "tuple[Chunk, Chunk]":
        """The first `count` documents, and the rest."""
        cut = int(self.lengths[:count].sum())

        def part(data: NDArray[Any], rows: slice) -> Chunk:
            targets = None if self.targets is None else self.targets[rows]
            return Chunk(data, self.lengths[rows], self.positions[rows], targets)

        return part(self.data[:cut], slice(count)), part(self.data[cut:], slice(count, None))


@dataclass(frozen=True)
class Drops:
    """What reading one batch left out or mended."""

    seen: dict[str, int]  # documents of each source that came before it
    counts: dict[str, int]
    losses: list[str]
    notes: list[str]


class Batch(NamedTuple):
    chunks: dict[Lane, Chunk]
    position: int  # input bytes consumed so far
    drops: Drops | None = None
    fetched: int = 0  # those of them that had to be read, if known: in Parquet, some columns

    def size(self) -> int:
        return sum(chunk.data.nbytes for chunk in self.chunks.values())


class Unit(Protocol):
    @property
    def size(self) -> int:
        """Input bytes."""

    @property
    def key(self) -> str:
        """Says which slice of the input this is."""

    @property
    def files(self) -> Sequence[str]:
        """The names of the files that it reads."""

    def read(self) -> Generator[Batch, None, None]: ...

    def prefetch(self) -> None:
        """Hint that all of it will be read next. It returns at once."""

    def hashes(self) -> list[InputFile]:
        """A hash for each piece of a file that it covers."""


@dataclass(frozen=True)
class Feed:
    origin: Input  # for the manifest, which adds the files that were read
    split: str
    caps: Caps  # every lane, and how many tokens it wants from the whole feed
    units: Sequence[Unit]
    files: Sequence[File] = ()
    settings: dict[str, Any] = field(default_factory=dict)  # what else decides its documents
    holdout: bool = False
    in_memory: bool = False  # a Python object: it stays in this process, and may change unseen
    passed_over: Sequence[str] = ()
    revisions: Mapping[str, str] = field(default_factory=dict)  # that a rerun must keep to

    @property
    def name(self) -> str:
        return f"{self.origin.name} ({self.split})"

    @property
    def capped(self) -> bool:
        return any(cap is not None for cap in self.caps.values())
