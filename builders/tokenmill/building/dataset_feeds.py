"""Feeds from a Hugging Face `Dataset` or `IterableDataset`, by its public API alone.

A dataset with features is read as a Parquet file is, in Arrow tables. Any other is read as JSON
lines are, row by row. So a row gives the same document wherever it comes from.
"""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import pyarrow as pa

from tokenmill.building.feed import (
    Destination,
    Feed,
    Unit,
    by_split,
    keep_settings,
    mask_settings,
)
from tokenmill.building.widening import KnownTypes, naming_input
from tokenmill.documents import Piece, ReadOptions, ReadReport, arrow_rows, limits
from tokenmill.documents.documents import Documents
from tokenmill.documents.fields import FieldPaths, find_paths, fold, follow
from tokenmill.documents.kept import INPUT_ROW, Keep, KeptFields
from tokenmill.documents.preview import id_field_in, masks_in
from tokenmill.documents.python_rows import Collector
from tokenmill.documents.reader import as_documents, with_column_names, with_extras_applied
from tokenmill.documents.reading import Damage, Reading, Render, Rows
from tokenmill.documents.survey import refuse_absent, settle
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.manifest import NAME, InputRecord
from tokenmill.ragged import arrow_numbers
from tokenmill.report import log, plain
from tokenmill.splits import TRAIN, VALIDATION, split_of
from tokenmill.storage import File

UNIT_ROWS = 1 << 16
_ROWS_A_READ = 256
_NAME = "the dataset"
_AS_FILE = Piece(File(_NAME, _NAME, 0, ""), 0, 0)  # gives errors the name to call a dataset by
_JSON_SCALARS = {str, int, float, bool}

# Gives the kept fields their types, from a survey that it may or may not need.
_Settle = Callable[[Callable[[KeptFields], KeptFields]], KeptFields]


@dataclass(frozen=True)
class _DatasetUnit(Unit):
    dataset: Any
    typed: bool  # whether it gives Arrow tables. If not, its other fields may hold anything.
    source: str
    options: ReadOptions  # for ids, `text_field` names their field
    is_text: bool
    kept: KeptFields
    paths: FieldPaths | None = None
    masks: Sequence[str] = ()
    rows: range | None = None  # None is all of an `IterableDataset`
    size: int = 0
    render: Render | None = None

    @property
    def key(self) -> str:
        return "None" if self.rows is None else f"range({self.rows.start}, {self.rows.stop})"

    def rendering(self, render: Render) -> Unit:
        return replace(self, render=render)

    def reading(self, report: ReadReport) -> Reading:
        return Reading(
            _AS_FILE,
            self.options,
            report,
            ids=not self.is_text,
            keep=self.kept.types,
            keeps_rest=self.kept.rest,
            render=self.render,
        )

    def read(self, report: ReadReport) -> Generator[dict[str, Documents], None, None]:
        reading = self.reading(report)
        try:
            with naming_input(self.source, self.kept):
                for rows in self._found(reading):
                    report.position += rows.content.nbytes
                    if len(rows.content):
                        parts = list(with_extras_applied(reading, self._named(rows)))
                        yield {self.source: as_documents(parts, report)}
        except Damage as damage:
            reading.lose(damage, "the rest of its rows")
        reading.finish()

    def _found(self, reading: Reading) -> Iterator[Rows]:
        assert self.paths is not None
        dataset = self.dataset if self.rows is None else self.dataset.select(self.rows)
        first = self.rows.start if self.rows else 0
        if self.typed:
            for batch in _record_batches(dataset):
                yield from (r for r, _ in arrow_rows.stored_rows(reading, self.paths, batch, first))
                first += len(batch)
            return
        needed = {fold(path[0]) for path in arrow_rows.needed_paths(self.paths)}
        needed |= {fold(field.partition(".")[0]) for field in self.kept.types}
        convert, rest = plain if self.options.messages else _as_parsed, self.kept.rest
        is_needed = functools.cache(lambda key: rest or fold(key) in needed)
        rows = (
            {key: convert(value) for key, value in row.items() if is_needed(key)} for row in dataset
        )
        collector = Collector(reading, self.paths, "row {}".format)
        for found in collector.gather(zip(rows, count(first + 1))):
            assert found.lines is not None
            yield found._replace(numbers=found.lines - 1, lines=None)

    def _named(self, rows: Rows) -> Rows:
        """Give the kept fields their columns' names, and add each document's row number."""
        if not self.kept.is_wanted:
            return rows
        assert rows.numbers is not None
        columns = dict(with_column_names(rows, self.kept).columns)
        return rows._replace(columns=columns | {INPUT_ROW: arrow_numbers(rows.numbers)})


def _record_batches(dataset: Any) -> Iterator[pa.RecordBatch]:
    """Join a dataset's small tables into batches of a few MB."""
    held, size = [], 0
    for table in dataset.iter(_ROWS_A_READ):
        held.append(table)
        if (size := size + table.nbytes) >= limits.BATCH_BYTES // 2:
            yield from pa.concat_tables(held).combine_chunks().to_batches()
            held, size = [], 0
    if held:
        yield from pa.concat_tables(held).combine_chunks().to_batches()


def _as_parsed(value: Any) -> Any:
    """Turn arrays, tensors and tuples into the lists that a JSON parser would give."""
    if type(value) in _JSON_SCALARS:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _as_parsed(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        is_flat = value and type(value[0]) in _JSON_SCALARS  # so that ids are not walked in Python
        return list(value if is_flat else map(_as_parsed, value))
    return value


def _units(given: Any, source: str, options: ReadOptions, settled: _Settle) -> list[_DatasetUnit]:
    """Find a dataset's fields in its first rows, and cut it into units. An empty one has none."""
    style = getattr(given, "format", {})
    transformed = style.get("type") == "custom"  # setting any format would drop the transform
    typed = not transformed and given.features is not None
    dataset = given if transformed else given.with_format("arrow" if typed else None)
    _copy_epoch(given, dataset)
    if typed:
        if not next(iter(dataset.iter(1)), None):
            return []
        schema = dataset.features.arrow_schema
        rows = visible = [arrow_rows.shape(schema)]
        if style.get("columns") and not options.text_field:
            visible = [{name: rows[0][name] for name in style["columns"]}]
    elif not (rows := _as_parsed(list(islice(dataset, _ROWS_A_READ)))):
        return []
    else:
        visible = rows
    if ids := id_field_in(visible, options):
        options = replace(options, text_field=ids)
    whole = _DatasetUnit(dataset, typed, source, options, not ids, KeptFields())

    def check(kept: KeptFields) -> None:
        reading = replace(whole, kept=kept).reading(ReadReport())
        reading.options = replace(options, on_error="skip")
        with contextlib.suppress(Damage):  # it is reported below, or when the rows are read
            if typed:
                arrow_rows.has_kept_types(reading, schema)
            else:
                list(Collector(reading, find_paths(reading, rows), str).gather(zip(rows, count())))

    def survey(kept: KeptFields) -> KeptFields:
        kept = settle(kept, [check])
        unseen = (field for _, field in kept.named if pa.types.is_null(kept.types[field]))
        refuse_absent(unseen, rows, "The dataset")
        return kept

    whole = replace(whole, kept=settled(survey))
    reading = whole.reading(ReadReport())
    reading.options, reading.has_flags = replace(options, on_error="fail"), False
    try:
        with naming_input(source, whole.kept):
            paths = arrow_rows.table_paths(reading, schema) if typed else find_paths(reading, rows)
    except Damage as damage:
        reading.lose(damage)
    whole = replace(whole, paths=paths, masks=masks_in(rows[0], reading) if ids else ())
    if typed:
        dataset = dataset.select_columns([*{path[0] for path in arrow_rows.needed_paths(paths)}])
        _copy_epoch(given, dataset)
        whole = replace(whole, dataset=dataset)
    if not hasattr(dataset, "select"):
        return [whole]
    slices = [range(len(dataset))[at : at + UNIT_ROWS] for at in range(0, len(dataset), UNIT_ROWS)]
    sampled = min(len(dataset), _ROWS_A_READ)
    size = _content_bytes(replace(whole, rows=range(sampled)), rows)
    return [replace(whole, rows=r, size=len(r) * size // sampled) for r in slices]


def _content_bytes(unit: _DatasetUnit, first_rows: Sequence[Any]) -> int:
    """Measure the content of a dataset's first rows. Sources with no weights share a budget so."""
    assert unit.paths is not None
    top, *inner = unit.paths.text
    if unit.typed:
        table = next(iter(unit.dataset.iter(_ROWS_A_READ)))
        return int(arrow_rows.column(table.column(top).combine_chunks(), tuple(inner)).nbytes)
    values = (follow(row, unit.paths.text) for row in first_rows)
    return sum(4 + _value_bytes(value, unit.is_text) for value in values)


def _value_bytes(value: Any, is_text: bool) -> int:
    if not is_text:
        return 8 * len(value) if isinstance(value, list) else 0
    return 0 if value is None else len(str(value).encode(errors="replace"))


def _copy_epoch(given: Any, copy: Any) -> None:
    """Copy an `IterableDataset`'s epoch, which decides its shuffle and is lost in a copy."""
    if hasattr(given, "epoch"):
        copy.set_epoch(given.epoch)


def _usual_names(names: Sequence[str]) -> list[str]:
    """Rename the first split that means train, or validation, to that word. None are joined."""
    usual = list(names)
    for at, name in enumerate(names):
        if (split := split_of(name)) in (TRAIN, VALIDATION) and split not in usual:
            usual[at] = split
    return usual


def _source_feeds(
    source: str, value: Any, options: ReadOptions, keep: Keep, known: KnownTypes
) -> list[Feed]:
    splits = value if isinstance(value, dict) else {TRAIN: value}
    units: dict[str, list[_DatasetUnit]] = {}

    def settled(survey: Callable[[KeptFields], KeptFields]) -> KeptFields:
        if units:  # every split has the columns of the first
            return next(iter(units.values()))[0].kept
        return known.settle(source, KeptFields.untyped(keep), survey)

    for split, dataset in zip(_usual_names([*map(str, splits)]), splits.values(), strict=True):
        if not all(map(NAME.fullmatch, dest := Destination(split, source))):
            raise UsageError(f"{str(dest)!r} cannot name a folder. Use letters, digits and _.")
        if not (planned := _units(dataset, source, options, settled)):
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
        first, rows = planned[0], sum(len(unit.rows or ()) for unit in planned)
        kept = dict(first.kept)
        assert first.paths is not None
        name = "messages" if options.messages else "text_field"
        settings = {name: ".".join(first.paths.text), f"{split} rows": rows or None}
        if options.messages or options.on_error == "skip":
            settings["on_error"] = options.on_error
        settings |= mask_settings(first.masks)
        feeds.append(
            Feed(
                InputRecord(source, [source]),
                split,
                [source],
                planned,
                first.is_text,
                is_chat=options.messages is not None,
                settings=settings | keep_settings(first.kept),
                kept=kept | {INPUT_ROW: pa.int64()} if keep else {},
                in_memory=True,
                hashed_validation=first.is_text and VALIDATION not in units,
            )
        )
    return feeds


def dataset_feeds(
    datasets: Mapping[str, Any], options: ReadOptions, keep: Keep, known: KnownTypes
) -> list[Feed]:
    """Make feeds for datasets by source. A `DatasetDict` keeps its splits."""
    feeds = [
        feed
        for source, value in datasets.items()
        for feed in _source_feeds(source, value, options, keep, known)
    ]
    if not feeds:
        raise DataError(f"There are no rows in {_NAME}.")
    if len({feed.is_text for feed in feeds}) > 1:
        raise UsageError("Some of these datasets hold text and some hold ids. Build them apart.")
    return by_split(feeds)
