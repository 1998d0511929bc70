"""A Hugging Face `Dataset` or `IterableDataset` as a build's input, by its public API alone."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from operator import length_hint
from typing import Any

import pyarrow as pa

from tokenmill import documents
from tokenmill.documents import ReadOptions, ReadReport
from tokenmill.documents.fields import ID_NAMES, Path, follow
from tokenmill.documents.objects import as_column, as_id_lists, content_of, content_path
from tokenmill.documents.tables import is_list
from tokenmill.documents.tables import shape as shape_of
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.manifest import NAME, Input, InputFile
from tokenmill.formats.rows import Rows
from tokenmill.materialize.feed import VALIDATION, Batch, Feed, Lane
from tokenmill.materialize.options import Shape
from tokenmill.materialize.text_feeds import divide, reading_order, route
from tokenmill.materialize.token_feeds import row_batches, verbatim_caps
from tokenmill.report import log

UNIT_ROWS = 1 << 16
_ROWS_A_READ = 256
_BATCH_BYTES = 4 << 20
_NAME = "the dataset"
_KINDS = ("Dataset", "IterableDataset", "DatasetDict", "IterableDatasetDict")


def is_dataset(value: object) -> bool:
    """Without importing `datasets`: whoever has one has imported it."""
    return any(
        kind.__module__.partition(".")[0] == "datasets" and kind.__name__ in _KINDS
        for kind in type(value).__mro__
    )


@dataclass(frozen=True)
class _Reader:
    """One field of a dataset, as whoever iterates over the dataset would see it."""

    dataset: Any
    path: Path
    typed: bool  # Arrow tables can be had. If not, other fields may hold anything at all.

    @property
    def where(self) -> str:
        return f"The field {'.'.join(self.path)!r} of {_NAME}"

    def columns(self, rows: range | None, report: ReadReport) -> Iterator[pa.Array]:
        dataset = self.dataset if rows is None else self.dataset.select(rows)
        if self.typed:
            for tables in _batched(dataset.iter(_ROWS_A_READ), lambda table: table.nbytes):
                yield content_of(pa.concat_tables(tables), self.path)
        else:
            for values in _batched((follow(row, self.path) for row in dataset), _rough_size):
                yield as_column(values, report, self.where)


def _batched(items: Iterable[Any], size_of: Callable[[Any], int]) -> Iterator[list[Any]]:
    held, size = [], 0
    for item in items:
        held.append(item)
        if (size := size + size_of(item)) >= _BATCH_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held


def _rough_size(value: Any) -> int:
    return 8 + length_hint(value) * (1 if isinstance(value, str | bytes) else 8)


def _open(given: Any, field: str | None) -> tuple[_Reader, pa.Array] | None:
    """A reader and the first values that it gives, or None if there are no rows."""
    style = getattr(given, "format", {})
    transformed = style.get("type") == "custom"  # setting any format would drop the transform
    typed = not transformed and given.features is not None
    dataset = given if transformed else given.with_format("arrow" if typed else None)
    if typed:
        row = shape_of(dataset.features.arrow_schema)
        shown = {name: row[name] for name in style.get("columns") or row}
        path = content_path([row if field else shown], field, _NAME)
        dataset = dataset.select_columns([path[0]])
    if hasattr(given, "epoch"):  # which decides a shuffle, and is lost in a copy
        dataset.set_epoch(given.epoch)
    if typed:
        table = next(iter(dataset.iter(_ROWS_A_READ)), None)
        return (_Reader(dataset, path, True), content_of(table, path)) if table else None
    if not (rows := list(islice(dataset, _ROWS_A_READ))):
        return None
    reader = _Reader(dataset, content_path(rows, field, _NAME), False)
    return reader, as_column((follow(r, reader.path) for r in rows), ReadReport(), reader.where)


@dataclass(frozen=True)
class _DatasetUnit:
    reader: _Reader
    rows: range | None  # None is all of an `IterableDataset`
    size: int
    lane: Lane
    is_text: bool
    val_ratio: float = 0
    files: Sequence[str] = ()

    @property
    def key(self) -> str:
        return repr(self.rows)

    def prefetch(self) -> None:
        pass

    def hashes(self) -> list[InputFile]:
        return []

    def read(self) -> Generator[Batch, None, None]:
        if not self.is_text:
            return row_batches(self._ids(), self.lane)
        report, (split, source) = ReadReport(), self.lane
        return route(self._texts(report), report, [source], split, self.val_ratio)

    def _texts(self, report: ReadReport) -> Iterator[dict[str, pa.Array]]:
        for column in self.reader.columns(self.rows, report):
            report.position += column.nbytes
            yield {self.lane.source: documents.clean_batch(column, report)}

    def _ids(self) -> Iterator[Rows]:
        row = self.rows.start if self.rows else 0
        for column in self.reader.columns(self.rows, ReadReport()):
            yield Rows(*documents.id_rows(as_id_lists(column, self.reader.where), _NAME, row))
            row += len(column)


def _units(dataset: Any, lane: Lane, options: ReadOptions) -> list[_DatasetUnit]:
    if (opened := _open(dataset, options.text_field)) is None:
        return []
    reader, first = opened
    is_ids = reader.path[-1] in ID_NAMES if pa.types.is_null(first.type) else is_list(first.type)
    whole = _DatasetUnit(reader, None, 0, lane, not is_ids)
    if not hasattr(dataset, "select"):
        return [whole]
    slices = [range(len(dataset))[at : at + UNIT_ROWS] for at in range(0, len(dataset), UNIT_ROWS)]
    return [replace(whole, rows=r, size=len(r) * first.nbytes // len(first)) for r in slices]


def dataset_feeds(
    datasets: Mapping[str, Any],
    weights: Mapping[str, Fraction] | None,
    options: ReadOptions,
    shape: Shape,
) -> tuple[list[Feed], bool]:
    """Feeds for datasets by source, and whether they hold ids. A `DatasetDict` keeps its splits."""
    units: dict[Lane, list[_DatasetUnit]] = {}
    for source, value in datasets.items():
        splits = value if isinstance(value, dict) else {"train": value}
        held_out = [split for split in splits if split in ("val", "valid", VALIDATION)]
        for split, dataset in splits.items():
            lane = Lane(VALIDATION if held_out == [split] else str(split), source)
            if not all(map(NAME.fullmatch, lane)):
                raise UsageError(f"{str(lane)!r} cannot name a folder. Use letters, digits and _.")
            if planned := _units(dataset, lane, options):
                units[lane] = planned
            elif len(splits) > 1 and lane.split != "train":
                log.warning("The %s split of %s has no rows.", lane.split, _NAME)
            else:
                raise DataError(f"The {lane.split} split of {_NAME} has no rows.")
    if not units:
        raise DataError(f"There are no rows in {_NAME}.")
    kinds = {planned[0].is_text for planned in units.values()}
    if len(kinds) > 1:
        raise UsageError("Some of these datasets hold text and some hold ids. Build them apart.")
    is_text = kinds.pop()
    sizes = {lane: sum(unit.size for unit in planned) for lane, planned in units.items()}
    shares = {source: Fraction(sizes.get(Lane("train", source), 0)) for source in datasets}
    if shape.tokens and not weights and len(datasets) > 1 and not all(shares.values()):
        raise UsageError("An IterableDataset has no size to share --tokens by. Pass weights.")
    side_caps = divide(
        shape.val_tokens, weights or {n: s or Fraction(1) for n, s in shares.items()}
    )
    feeds = []
    for lane, cap in verbatim_caps(sizes, weights, shape).items():
        planned, caps = units[lane], {lane: cap}
        side = Lane(VALIDATION, lane.source)
        if lane.split == "train":
            planned = [planned[i] for i in reading_order(len(planned), shape, lane.source)]
            if is_text and shape.val_ratio and side not in units:
                caps[side] = side_caps[lane.source]
                planned = [replace(unit, val_ratio=shape.val_ratio) for unit in planned]
        rows = sum(len(unit.rows or ()) for unit in planned) or None
        settings = {"text_field": ".".join(planned[0].reader.path), f"{lane.split} rows": rows}
        origin = Input(lane.source, [lane.source])
        feeds.append(Feed(origin, lane.split, caps, planned, settings=settings, in_memory=True))
    return feeds, not is_text
