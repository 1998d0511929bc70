"""Compute columns over every split, a unit at a time, and read them back a chunk at a time.

Each kind of column has records of its own, so a function that fails costs the others nothing.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.formats.protocol import Tokens
from tokenmill.parallel.records import Record, Sections, records_for, table_sections
from tokenmill.parallel.units import Spread, Step, map_units
from tokenmill.ragged import Ragged
from tokenmill.tokens.cutting import DocumentRange, fingerprint, scan_units

Sources = dict[tuple[str, str], Tokens]  # by split and name

_TOKENS_A_BATCH = 1 << 20  # with fewer, the Python between the compiled loops would show


class ColumnUnit(NamedTuple):
    split: str
    source: str
    span: DocumentRange

    def read(self, sources: Sources) -> Ragged:
        """Read the ids of this unit's documents."""
        tokens, span = sources[self.split, self.source], self.span
        return Ragged(
            tokens[span.start : span.stop], tokens.bounds(span.first, span.last) - span.start
        )


class ComputedColumns(Protocol):
    """Finished columns, for every split."""

    @property
    def schema(self) -> pa.Schema: ...

    def of(self, split: str, chunk: Chunk) -> pa.Table:
        """Return a row for each document of `chunk`."""


@dataclass(frozen=True)
class Scan:
    sources: Sources
    units: list[ColumnUnit]  # in sorted order

    @classmethod
    def over(
        cls,
        splits: Sequence[Candidates],
        cut: Callable[[Tokens], list[DocumentRange]] = scan_units,
    ) -> "Scan":
        sources = {(s.split, name): tokens for s in splits for name, tokens in s.sources.items()}
        units = [ColumnUnit(*key, span) for key in sorted(sources) for span in cut(sources[key])]
        return cls(sources, units)

    @property
    def key(self) -> list[Any]:
        """Plain data that changes if the documents do."""
        return [[*key, fingerprint(self.sources[key])] for key in sorted(self.sources)]

    @property
    def sizes(self) -> list[int]:
        return [unit.span.tokens for unit in self.units]


@dataclass(frozen=True)
class RecordedColumns:
    """Columns that lie in one record for each unit. `read` makes a table of a record."""

    schema: pa.Schema
    units: Sequence[ColumnUnit]
    records: Sequence[Record]
    read: Callable[[Record], pa.Table] = Record.read_table

    def of(self, split: str, chunk: Chunk) -> pa.Table:
        def start(unit: ColumnUnit) -> tuple[str, str, int]:
            return unit.split, unit.source, unit.span.first

        low = bisect_right(self.units, (split, chunk.source, chunk.first), key=start) - 1
        high = bisect_left(self.units, (split, chunk.source, chunk.last), key=start)
        table = pa.concat_tables(map(self.read, self.records[low:high]))
        return table.slice(chunk.first - self.units[low].span.first, chunk.last - chunk.first)


class Measure(Protocol):
    """Computes columns from ids. It must pickle, and threads may share it."""

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def key(self) -> Any:
        """Plain data that changes if the results would."""

    def __call__(self, documents: Ragged) -> pa.Table: ...


def measured(
    label: str, measure: Measure, scan: Scan, work: str, spread: Spread
) -> ComputedColumns:
    """Run `measure` on the units that have no record yet."""
    records = records_for(work, label, [measure.key, measure.schema.names, scan.key], scan.units)
    step = Step(label, _measure_unit, (measure, scan.sources), scan.units, scan.sizes)
    map_units(step, records, spread)
    return RecordedColumns(measure.schema, scan.units, records)


def _measure_unit(shared: tuple[Measure, Sources], unit: ColumnUnit) -> Sections:
    measure, sources = shared
    tables = map(measure, unit.read(sources).batches(_TOKENS_A_BATCH))
    return table_sections(pa.concat_tables(tables).combine_chunks())
