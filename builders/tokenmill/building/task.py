"""A task is one unit, with how much is wanted of it. Reading it routes each document."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenmill.building.feed import Caps, Destination, Unit
from tokenmill.documents import ReadReport, is_validation
from tokenmill.documents.documents import Documents
from tokenmill.formats.manifest import WORK
from tokenmill.ragged import Offsets
from tokenmill.splits import VALIDATION

RECORDS = f"{WORK}/units"

# A column that lasts as far as the shard writer: each document's number among its source's
# documents in the unit, in either split.
POSITION = ".position"
SPELLS_SPECIAL = ".special"  # another: whether its text spells out a special token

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
    val_ratio: float  # the share that goes to validation by hash
    in_memory: bool

    @property
    def stem(self) -> str:
        """Its work files are this, with a suffix."""
        return f"{RECORDS}/{self.feed}/{self.number // 1000:04d}/{self.number:07d}"

    @property
    def main_destinations(self) -> list[Destination]:
        return [dest for dest in self.caps if dest.split == self.split]

    def read(self) -> Generator[Routed, None, None]:
        report = ReadReport()
        new_drops = _DropCounter(report)
        seen = {dest.source: 0 for dest in self.main_destinations}
        with closing(self.unit.read(report)) as batches:
            for by_source in batches:
                destinations: dict[Destination, Documents] = {}
                drops = new_drops.take(seen)
                for source in list(by_source):  # popped, so that only `destinations` holds the text
                    destinations |= self._to_destinations(source, by_source.pop(source), seen)
                yield Routed(destinations, report.position, report.fetched, drops)
        yield Routed({}, report.position, report.fetched, new_drops.take(seen))

    def _to_destinations(
        self, source: str, documents: Documents, seen: dict[str, int]
    ) -> dict[Destination, Documents]:
        if not len(documents):
            return {}
        documents = documents.with_columns({POSITION: seen[source] + np.arange(len(documents))})
        seen[source] += len(documents)
        main = Destination(self.split, source)
        if not self.val_ratio or not (held := is_validation(documents.texts, self.val_ratio)).any():
            return {main: documents}
        return {Destination(VALIDATION, source): documents.keep(held), main: documents.keep(~held)}


def positions(documents: Documents) -> Offsets:
    return np.asarray(documents.columns[POSITION])


class _DropCounter:
    """Says what a report has gained, so that a build that stops early counts only what it met."""

    def __init__(self, report: ReadReport) -> None:
        self._report = report
        self._counts = dict.fromkeys(_COUNTED, 0)
        self._losses = self._notes = 0

    def take(self, seen: dict[str, int]) -> Drops | None:
        report, before = self._report, self._counts
        self._counts = {name: getattr(report, name) for name in _COUNTED}
        counts = {name: n - before[name] for name, n in self._counts.items() if n > before[name]}
        losses, notes = report.losses[self._losses :], report.notes[self._notes :]
        self._losses, self._notes = len(report.losses), len(report.notes)
        return Drops(dict(seen), counts, losses, notes) if counts or losses or notes else None
