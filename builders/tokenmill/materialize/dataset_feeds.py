"""Feeds from a Hugging Face `Dataset` or `IterableDataset`, by its public API alone."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import length_hint
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill import documents
from tokenmill.documents import ReadReport, arrays
from tokenmill.documents.documents import Documents
from tokenmill.documents.fields import ID_NAMES, Path, find, follow
from tokenmill.documents.kept import INPUT_ROW, Keep, wide_type
from tokenmill.documents.objects import as_column, as_id_lists, content_of, content_path
from tokenmill.documents.preview import row_types
from tokenmill.documents.reading import Damage
from tokenmill.documents.records import spelled
from tokenmill.documents.tables import as_type, is_list
from tokenmill.documents.tables import shape as shape_of
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.manifest import NAME, Input
from tokenmill.materialize.feed import Destination, Feed, Unit, by_split, keep_settings
from tokenmill.report import log
from tokenmill.splits import TRAIN, VALIDATION, split_of

UNIT_ROWS = 1 << 16
_ROWS_A_READ = 256
_BATCH_BYTES = 4 << 20
_NAME = "the dataset"


@dataclass(frozen=True)
class _Field:
    """One field of a dataset, as whoever iterates over the dataset would see it."""

    dataset: Any
    path: Path
    typed: bool  # Arrow tables can be had. If not, other fields may hold anything at all.
    kept: Mapping[str, tuple[Path, pa.DataType]]  # by column

    @property
    def where(self) -> str:
        return f"The field {'.'.join(self.path)!r} of {_NAME}"

    def batches(
        self, rows: range | None, report: ReadReport
    ) -> Iterator[tuple[pa.Array, dict[str, pa.Array]]]:
        """The field's values, and the kept fields', which are yet to be given their types."""
        dataset = self.dataset if rows is None else self.dataset.select(rows)
        if self.typed:
            for tables in _batched(dataset.iter(_ROWS_A_READ), lambda table: table.nbytes):
                table = pa.concat_tables(tables)
                kept = {name: content_of(table, path) for name, (path, _) in self.kept.items()}
                yield content_of(table, self.path), kept
            return
        for pairs in _batched(map(self._wanted, dataset), lambda pair: _rough_size(pair[0])):
            kept = {name: arrays.from_bytes([row[name] for _, row in pairs]) for name in self.kept}
            yield as_column((value for value, _ in pairs), report, self.where), kept

    def _wanted(self, row: Any) -> tuple[Any, dict[str, bytes | None]]:
        kept = {
            name: spelled(_plain(follow(row, path)), kind)
            for name, (path, kind) in self.kept.items()
        }
        return follow(row, self.path), kept


def _plain(value: Any) -> Any:
    """As JSON could hold it: an array or a tensor as a list, and a date or the like as text."""
    if isinstance(value := value.tolist() if hasattr(value, "tolist") else value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, str | int | float | None) else str(value)


def _kept(rows: Sequence[Any], keep: Keep) -> dict[str, tuple[Path, pa.DataType]]:
    types = row_types(rows, [field for _, field in keep], "The dataset")
    return {
        name: (next(filter(None, (find(field, row) for row in rows))), wide_type(types[field]))
        for name, field in keep
    }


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


def _open(given: Any, name: str | None, keep: Keep) -> tuple[_Field, pa.Array] | None:
    """The field and the first values that it gives, or None if there are no rows."""
    style = getattr(given, "format", {})
    transformed = style.get("type") == "custom"  # setting any format would drop the transform
    typed = not transformed and given.features is not None
    dataset = given if transformed else given.with_format("arrow" if typed else None)
    if typed:
        row = shape_of(dataset.features.arrow_schema)
        shown = {name: row[name] for name in style.get("columns") or row}
        path = content_path([row if name else shown], name, _NAME)
        kept = _kept([row], keep)
        dataset = dataset.select_columns([*{path[0], *(top for (top, *_), _ in kept.values())}])
    if hasattr(given, "epoch"):  # which decides a shuffle, and is lost in a copy
        dataset.set_epoch(given.epoch)
    if typed:
        table = next(iter(dataset.iter(_ROWS_A_READ)), None)
        return (_Field(dataset, path, True, kept), content_of(table, path)) if table else None
    if not (rows := list(islice(dataset, _ROWS_A_READ))):
        return None
    kept = _kept(list(map(_plain, rows)), keep) if keep else {}
    field = _Field(dataset, content_path(rows, name, _NAME), False, kept)
    return field, as_column((follow(r, field.path) for r in rows), ReadReport(), field.where)


@dataclass(frozen=True)
class _DatasetUnit(Unit):
    field: _Field
    rows: range | None  # None is all of an `IterableDataset`
    source: str
    is_text: bool
    size: int = 0

    @property
    def key(self) -> str:
        return repr(self.rows)

    def read(self, report: ReadReport) -> Generator[dict[str, Documents], None, None]:
        row = self.rows.start if self.rows else 0
        for column, kept in self.field.batches(self.rows, report):
            report.position += column.nbytes
            if kept:
                kept = self._typed(kept, row)
                kept[INPUT_ROW] = arrays.from_integers(row + np.arange(len(column)))
            if self.is_text:
                found = documents.text_documents(column, report, kept)
            else:
                found = documents.id_documents(as_id_lists(column, self.field.where), _NAME, row)
                found = found.with_columns(kept)
            row += len(column)
            yield {self.source: found}

    def _typed(self, kept: Mapping[str, pa.Array], first: int) -> dict[str, pa.Array]:
        try:
            return {
                name: as_type(kept[name], name, kind, lambda index: f"row {first + index + 1}")
                for name, (_, kind) in self.field.kept.items()
            }
        except Damage as damage:
            raise DataError(
                f"{_NAME}, {damage.place}: {damage.cause}.\n{damage.way_out}."
            ) from None


def _units(dataset: Any, source: str, text_field: str | None, keep: Keep) -> list[_DatasetUnit]:
    if (opened := _open(dataset, text_field, keep)) is None:
        return []
    field, first = opened
    is_ids = field.path[-1] in ID_NAMES if pa.types.is_null(first.type) else is_list(first.type)
    whole = _DatasetUnit(field, None, source, not is_ids)
    if not hasattr(dataset, "select"):
        return [whole]
    slices = [range(len(dataset))[at : at + UNIT_ROWS] for at in range(0, len(dataset), UNIT_ROWS)]
    return [replace(whole, rows=r, size=len(r) * first.nbytes // len(first)) for r in slices]


def _usual_names(names: Sequence[str]) -> list[str]:
    """The first name that means train, or validation, becomes that word. No splits are joined."""
    usual = list(names)
    for at, name in enumerate(names):
        if (split := split_of(name)) in (TRAIN, VALIDATION) and split not in usual:
            usual[at] = split
    return usual


def _source_feeds(source: str, value: Any, text_field: str | None, keep: Keep) -> list[Feed]:
    splits = value if isinstance(value, dict) else {TRAIN: value}
    units: dict[str, list[_DatasetUnit]] = {}
    for split, dataset in zip(_usual_names([*map(str, splits)]), splits.values(), strict=True):
        if not all(map(NAME.fullmatch, dest := Destination(split, source))):
            raise UsageError(f"{str(dest)!r} cannot name a folder. Use letters, digits and _.")
        if not (planned := _units(dataset, source, text_field, keep)):
            if len(splits) == 1 or split == TRAIN:
                raise DataError(f"The {split} split of {_NAME} has no rows.")
            log.warning("The %s split of %s has no rows.", split, _NAME)
        elif len(splits) == 1 and planned[0].is_text and split != TRAIN:  # as when it is saved
            log.warning("The only split of %s is %s, so it is taken as train.", _NAME, split)
            units[TRAIN] = planned
        else:
            units[split] = planned
    feeds = []
    for split, planned in units.items():
        if keep:  # every split has the types of the first
            types = next(iter(units.values()))[0].field.kept
            own = {
                name: (path, types[name][1]) for name, (path, _) in planned[0].field.kept.items()
            }
            planned = [replace(unit, field=replace(unit.field, kept=own)) for unit in planned]
        first, rows = planned[0], sum(len(unit.rows or ()) for unit in planned)
        kept = {name: kind for name, (_, kind) in first.field.kept.items()}
        settings = {"text_field": ".".join(first.field.path), f"{split} rows": rows or None}
        feeds.append(
            Feed(
                Input(source, [source]),
                split,
                [source],
                planned,
                first.is_text,
                settings=settings | keep_settings(keep, kept),
                kept=kept | {INPUT_ROW: pa.int64()} if keep else {},
                in_memory=True,
                hashed_validation=first.is_text and VALIDATION not in units,
            )
        )
    return feeds


def dataset_feeds(datasets: Mapping[str, Any], text_field: str | None, keep: Keep) -> list[Feed]:
    """Feeds for datasets by source. A `DatasetDict` keeps its splits."""
    feeds = [
        feed
        for source, value in datasets.items()
        for feed in _source_feeds(source, value, text_field, keep)
    ]
    if not feeds:
        raise DataError(f"There are no rows in {_NAME}.")
    if len({feed.is_text for feed in feeds}) > 1:
        raise UsageError("Some of these datasets hold text and some hold ids. Build them apart.")
    return by_split(feeds)
