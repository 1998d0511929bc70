"""A task is one unit, with how much is wanted of it. Reading it routes each document."""

from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenmill.building.copies import HeldOut
from tokenmill.building.feed import Caps, Destination, Unit
from tokenmill.documents import ReadReport
from tokenmill.documents.documents import Documents
from tokenmill.documents.validation import split_by_hash
from tokenmill.formats.manifest import WORK
from tokenmill.ragged import Offsets
from tokenmill.splits import TRAIN, VALIDATION

RECORDS = f"{WORK}/units"

# A column that lasts as far as the shard writer: each document's number among its source's
# documents in the unit, in either split.
POSITION = ".position"
SPELLS_SPECIAL = ".special"  # another such column: whether its text spells out a special token

# Why documents were kept out of training, as a manifest counts them.
COPIES, BY_HASH = "held_out_copies", "held_out_by_hash"

_COUNTED = ("empty", "null", "filtered", "surrogates", "padding")


@dataclass(frozen=True)
class Drops:
    """What reading one batch left out or mended."""

    seen: dict[str, int]  # documents of each source that came before it
    counts: dict[str, int]
    losses: list[str]
    notes: list[str]


class Routed(NamedTuple):
    """One batch of a unit's documents, by destination."""

    destinations: dict[Destination, Documents]
    consumed: int  # input bytes so far
    fetched: int  # those of them that had to be read, if known: in Parquet, some columns
    drops: Drops | None

    def nbytes(self) -> int:
        return sum(documents.nbytes for documents in self.destinations.values())


@dataclass(frozen=True)
class Task:
    feed: int
    number: int  # the unit's place in the order that its feed is read in
    unit: Unit
    split: str
    caps: Caps
    val_ratio: float  # the share that a hash takes out of training
    in_memory: bool

    @property
    def stem(self) -> str:
        """The path of the task's work files, without their suffixes."""
        return f"{RECORDS}/{self.feed}/{self.number // 1000:04d}/{self.number:07d}"

    @property
    def main_destinations(self) -> list[Destination]:
        return [dest for dest in self.caps if dest.split == self.split]

    def read(self, held_out: HeldOut) -> Generator[Routed, None, None]:
        """Yield the unit's documents by destination. Training gets no copy of a held-out one."""
        report = ReadReport()
        new_drops = _DropCounter(report)
        seen = {dest.source: 0 for dest in self.main_destinations}
        with closing(self.unit.read(report)) as batches:
            for by_source in batches:
                destinations: dict[Destination, Documents] = {}
                before, dropped = dict(seen), Counter[str]()
                for source in list(by_source):  # popped, so that only `destinations` holds the text
                    destinations |= self._route(
                        source, by_source.pop(source), seen, held_out, dropped
                    )
                drops = new_drops.take(before, dropped)
                yield Routed(destinations, report.position, report.fetched, drops)
        yield Routed({}, report.position, report.fetched, new_drops.take(seen, Counter()))

    def _route(
        self,
        source: str,
        documents: Documents,
        seen: dict[str, int],
        held_out: HeldOut,
        dropped: Counter[str],
    ) -> dict[Destination, Documents]:
        """Number and divide one source's documents, and count them in `seen` or `dropped`."""
        if self.split == TRAIN and (copies := held_out.copies_among(documents)).any():
            dropped[COPIES] += int(copies.sum())
            documents = documents.keep(~copies)
        if not len(documents):
            return {}
        documents = documents.with_columns({POSITION: seen[source] + np.arange(len(documents))})
        seen[source] += len(documents)
        kept, held = split_by_hash(documents, self.val_ratio)
        routed = {Destination(self.split, source): kept}
        if len(held):
            routed |= {to: held for to in self.caps if to.source == source and to not in routed}
            if Destination(VALIDATION, source) not in routed:
                dropped[BY_HASH] += len(held)
        return routed


def positions(documents: Documents) -> Offsets:
    return np.asarray(documents.columns[POSITION])


class _DropCounter:
    """Counts drops batch by batch, so that a build that stops early reports only those it met."""

    def __init__(self, report: ReadReport) -> None:
        self._report = report
        self._counts = dict.fromkeys(_COUNTED, 0)
        self._losses = self._notes = 0

    def take(self, seen: dict[str, int], dropped: Counter[str]) -> Drops | None:
        report, before = self._report, self._counts
        self._counts = {name: getattr(report, name) for name in _COUNTED}
        counts = {name: n - before[name] for name, n in self._counts.items() if n > before[name]}
        counts |= dropped
        losses, notes = report.losses[self._losses :], report.notes[self._notes :]
        self._losses, self._notes = len(report.losses), len(report.notes)
        return Drops(dict(seen), counts, losses, notes) if counts or losses or notes else None
