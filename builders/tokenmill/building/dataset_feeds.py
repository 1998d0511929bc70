"""Feeds from a Hugging Face `Dataset` or `IterableDataset`, by its public API alone."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill import documents
from tokenmill.building.feed import (
    Destination,
    Feed,
    Unit,
    by_split,
    keep_settings,
    mask_settings,
)
from tokenmill.documents import ReadOptions, ReadReport, arrays
from tokenmill.documents.documents import Documents
from tokenmill.documents.fields import ID_NAMES, MESSAGES, TOOLS, Path, find, follow
from tokenmill.documents.kept import INPUT_ROW, Keep, wide_type
from tokenmill.documents.objects import (
    as_column,
    as_id_lists,
    check_ids,
    content_of,
    content_path,
    finished,
    object_reading,
)
from tokenmill.documents.preview import masks_in, row_types
from tokenmill.documents.reading import Damage, Render, Rows
from tokenmill.documents.records import spelled
from tokenmill.documents.tables import as_type, is_list
from tokenmill.documents.tables import shape as shape_of
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.manifest import NAME, Input
from tokenmill.report import log, plain
from tokenmill.splits import TRAIN, VALIDATION, split_of

UNIT_ROWS = 1 << 16
_ROWS_A_READ = 256
_BATCH_BYTES = 4 << 20
_MESSAGE_BYTES = 1024  # assumed of each, to size a batch
_NAME = "the dataset"


class _Batch(NamedTuple):
    content: pa.Array
    kept: dict[str, pa.Array]  # yet to be given their types
    extras: dict[str, Any]  # as in `Rows`


@dataclass(frozen=True)
class _Field:
    """One field of a dataset, as whoever iterates over the dataset would see it."""

    dataset: Any
    path: Path
    typed: bool  # Arrow tables can be had. If not, other fields may hold anything at all.
    kept: Mapping[str, tuple[Path, pa.DataType]]  # by column
    extras: Mapping[str, Path]  # the masks of ids, or the messages and tools of a conversation

    @property
    def where(self) -> str:
        return f"The field {'.'.join(self.path)!r} of {_NAME}"

    def batches(self, rows: range | None, report: ReadReport) -> Iterator[_Batch]:
        dataset = self.dataset if rows is None else self.dataset.select(rows)
        if self.typed:
            for tables in _batched(dataset.iter(_ROWS_A_READ), lambda table: table.nbytes):
                table = pa.concat_tables(tables)
                kept = {name: content_of(table, path) for name, (path, _) in self.kept.items()}
                extras = {name: content_of(table, path) for name, path in self.extras.items()}
                yield _Batch(content_of(table, self.path), kept, extras)
            return
        for found in _batched(map(self._wanted, dataset), lambda row: _rough_size(row[0])):
            values, kept_rows, extra_rows = zip(*found, strict=True)
            kept = {name: arrays.from_bytes([row[name] for row in kept_rows]) for name in self.kept}
            lists = {name: [row[name] for row in extra_rows] for name in self.extras}
            if MESSAGES in lists:
                extras = {name: arrays.objects(plain(each)) for name, each in lists.items()}
                yield _Batch(pa.nulls(len(values)), kept, extras)
            else:
                extras = {name: as_column(each, report, self.where) for name, each in lists.items()}
                yield _Batch(as_column(values, report, self.where), kept, extras)

    def _wanted(self, row: Any) -> tuple[Any, dict[str, bytes | None], dict[str, Any]]:
        kept = {
            name: spelled(plain(follow(row, path)), kind)
            for name, (path, kind) in self.kept.items()
        }
        return follow(row, self.path), kept, {n: follow(row, p) for n, p in self.extras.items()}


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
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return _MESSAGE_BYTES * len(value)
    return 8 + length_hint(value) * (1 if isinstance(value, str | bytes) else 8)


def _extras(rows: Sequence[Any], path: Path, options: ReadOptions) -> dict[str, Path]:
    if options.messages:
        tools = next(filter(None, (find(TOOLS, row) for row in rows)), None)
        return {MESSAGES: path} | ({TOOLS: tools} if tools else {})
    if not isinstance(follow(rows[0], path), list):
        return {}
    reading = object_reading(_NAME, ReadOptions(".".join(path)), ReadReport(), ids=True)
    return {name: find(name, rows[0]) or () for name in masks_in(rows[0], reading)}


def _open(given: Any, options: ReadOptions, keep: Keep) -> tuple[_Field, pa.Array] | None:
    """The field and the first values that it gives, or None if there are no rows."""
    style, name = getattr(given, "format", {}), options.messages or options.text_field
    transformed = style.get("type") == "custom"  # setting any format would drop the transform
    typed = not transformed and given.features is not None
    dataset = given if transformed else given.with_format("arrow" if typed else None)
    if typed:
        row = shape_of(dataset.features.arrow_schema)
        shown = {name: row[name] for name in style.get("columns") or row}
        path = content_path([row if name else shown], name, _NAME)
        kept, extras = _kept([row], keep), _extras([row], path, options)
        paths = [path, *(path for path, _ in kept.values()), *extras.values()]
        dataset = dataset.select_columns([*{top for top, *_ in paths}])
    if hasattr(given, "epoch"):  # which decides a shuffle, and is lost in a copy
        dataset.set_epoch(given.epoch)
    if typed:
        if not (table := next(iter(dataset.iter(_ROWS_A_READ)), None)):
            return None
        return _Field(dataset, path, True, kept, extras), content_of(table, path)
    if not (rows := list(islice(dataset, _ROWS_A_READ))):
        return None
    kept, path = _kept(plain(rows), keep) if keep else {}, content_path(rows, name, _NAME)
    extras = _extras(plain(rows if options.messages else rows[:1]), path, options)
    field = _Field(dataset, path, False, kept, extras)
    values = (follow(row, path) for row in rows)
    return field, as_column(
        map(repr, values) if options.messages else values, ReadReport(), field.where
    )


@dataclass(frozen=True)
class _DatasetUnit(Unit):
    field: _Field
    rows: range | None  # None is all of an `IterableDataset`
    source: str
    is_text: bool
    options: ReadOptions
    size: int = 0
    render: Render | None = None

    @property
    def key(self) -> str:
        return repr(self.rows)

    def rendering(self, render: Render) -> Unit:
        return replace(self, render=render)

    def read(self, report: ReadReport) -> Generator[dict[str, Documents], None, None]:
        row, is_chat = self.rows.start if self.rows else 0, self.options.messages is not None
        options = self.options if is_chat else ReadOptions()
        reading = object_reading(_NAME, options, report, render=self.render, may_skip=is_chat)
        for column, kept, extras in self.field.batches(self.rows, report):
            report.position += column.nbytes
            if kept:
                kept = self._typed(kept, row)
                kept[INPUT_ROW] = arrays.from_integers(row + np.arange(len(column)))
            if self.is_text and not is_chat:
                found = documents.text_documents(column, report, kept)
            else:
                if not is_chat:
                    check_ids(column := as_id_lists(column, self.field.where), _NAME, row)
                found = finished(reading, Rows(column, columns=kept, extras=extras), row)
            row += len(column)
            yield {self.source: found}
        reading.finish()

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


def _units(dataset: Any, source: str, options: ReadOptions, keep: Keep) -> list[_DatasetUnit]:
    if (opened := _open(dataset, options, keep)) is None:
        return []
    field, first = opened
    is_ids = field.path[-1] in ID_NAMES if pa.types.is_null(first.type) else is_list(first.type)
    whole = _DatasetUnit(field, None, source, bool(options.messages) or not is_ids, options)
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


def _source_feeds(source: str, value: Any, options: ReadOptions, keep: Keep) -> list[Feed]:
    splits = value if isinstance(value, dict) else {TRAIN: value}
    units: dict[str, list[_DatasetUnit]] = {}
    for split, dataset in zip(_usual_names([*map(str, splits)]), splits.values(), strict=True):
        if not all(map(NAME.fullmatch, dest := Destination(split, source))):
            raise UsageError(f"{str(dest)!r} cannot name a folder. Use letters, digits and _.")
        if not (planned := _units(dataset, source, options, keep)):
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
        name = "messages" if options.messages else "text_field"
        settings = {name: ".".join(first.field.path), f"{split} rows": rows or None}
        if options.messages:
            settings["on_error"] = options.on_error
        else:
            settings |= mask_settings([*first.field.extras])
        feeds.append(
            Feed(
                Input(source, [source]),
                split,
                [source],
                planned,
                first.is_text,
                is_chat=options.messages is not None,
                settings=settings | keep_settings(keep, kept),
                kept=kept | {INPUT_ROW: pa.int64()} if keep else {},
                in_memory=True,
                hashed_validation=first.is_text and VALIDATION not in units,
            )
        )
    return feeds


def dataset_feeds(datasets: Mapping[str, Any], options: ReadOptions, keep: Keep) -> list[Feed]:
    """Feeds for datasets by source. A `DatasetDict` keeps its splits."""
    feeds = [
        feed
        for source, value in datasets.items()
        for feed in _source_feeds(source, value, options, keep)
    ]
    if not feeds:
        raise DataError(f"There are no rows in {_NAME}.")
    if len({feed.is_text for feed in feeds}) > 1:
        raise UsageError("Some of these datasets hold text and some hold ids. Build them apart.")
    return by_split(feeds)
