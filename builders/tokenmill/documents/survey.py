"""Settle the types of kept fields before any document is stored, by reading a sample of the rows.

The sample goes through the readers themselves. Whenever they meet a value that a column cannot
hold, the column is widened and they start again, so a survey and a build cannot disagree.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tokenmill import storage
from tokenmill.documents import arrow_rows, kinds, limits
from tokenmill.documents.arrow_files import StoredTable
from tokenmill.documents.fields import field_names, find, follow
from tokenmill.documents.kept import ColumnsOutgrown, KeptFields
from tokenmill.documents.opening import open_file
from tokenmill.documents.options import ReadOptions, ReadReport
from tokenmill.documents.preview import first_rows
from tokenmill.documents.reading import Damage, Reading
from tokenmill.documents.units import Piece, plan_units
from tokenmill.errors import UsageError
from tokenmill.report import printable

_Trial = Callable[[KeptFields], object]  # reads some rows, and may raise `ColumnsOutgrown`

_MOST_PLACES, _MOST_REMOTE_PLACES = 64, 4
_COMPRESSION = 4  # assumed of a compressed file, to bound the text that is parsed


def settle(kept: KeptFields, trials: Sequence[_Trial]) -> KeptFields:
    """Widen the columns until every trial passes."""
    passed = at = 0
    while passed < len(trials):
        try:
            trials[at % len(trials)](kept)
            passed, at = passed + 1, at + 1
        except ColumnsOutgrown as error:
            kept, passed = kept.widened(error.types), 0
    return kept


def survey_sources(
    sources: Sequence[tuple[Sequence[storage.File], ReadOptions]],
    kept: KeptFields,
    ids: str | None = None,
    thorough: bool = True,
) -> KeptFields:
    """Find the types of the kept fields in each source's files. `ids` names a field of token ids.

    A `thorough` survey reads all of a small source, and places spread over a big one. Any other
    reads the start of its first file and of its last.
    """
    if not kept.is_wanted:
        return kept
    trials, heads = [], []
    for listed, options in sources:
        if not (files := [file for file in listed if file.size] or listed):
            continue
        options = replace(options, text_field=ids) if ids else options
        ends = list(dict.fromkeys([files[0], files[-1]]))
        pieces, share = _spread(files, options) if thorough else (_whole(ends), 1)
        trials += [functools.partial(_read, piece, options, bool(ids), share) for piece in pieces]
        heads += [(file, options) for file in ends]
    kept = settle(kept, trials)
    unseen = [field for _, field in kept.named if pa.types.is_null(kept.types[field])]
    if unseen and not thorough:
        return survey_sources(sources, kept, ids)
    if unseen and heads:
        rows = [row for file, options in heads for row in _rows_and_elements(file, options)]
        refuse_absent(unseen, rows, storage.shown(heads[0][0].url))
    return kept


def survey_pieces(
    pieces: Sequence[Piece], options: ReadOptions, kept: KeptFields, ids: str | None
) -> KeptFields:
    """Widen the columns until they hold every row of these pieces."""
    options = replace(options, text_field=ids) if ids else options
    return settle(kept, [functools.partial(_read, p, options, bool(ids), math.inf) for p in pieces])


def _whole(files: Iterable[storage.File]) -> list[Piece]:
    return [Piece(file, 0, file.size) for file in files]


def refuse_absent(fields: Iterable[str], rows: Sequence[Any], where: str) -> None:
    """Refuse to keep a field that none of `rows` has, since its name is most likely misspelt."""
    for name in fields:
        if not any(find(name, row) for row in rows):
            message = f"{where} has no field {name!r} to keep; its fields are {field_names(rows)}."
            raise UsageError(printable(message))


def _spread(files: Sequence[storage.File], options: ReadOptions) -> tuple[list[Piece], int]:
    """Choose the pieces of a thorough survey, and how many bytes of each to parse."""
    is_remote = any(storage.is_remote(file.url) for file in files)
    most = _MOST_REMOTE_PLACES if is_remote else _MOST_PLACES
    room = limits.SURVEY_BYTES * most // _MOST_PLACES
    size = sum(file.size * _expansion(file) for file in files)
    if size <= room and (not is_remote or len(files) <= most):
        return _whole(files), room + 1
    units = plan_units(files, options, max(size // most, room // most))
    return _evenly([piece for unit in units for piece in unit.pieces], most), room // most


def _evenly(items: list[Any], count: int) -> list[Any]:
    """Pick at most `count` items, evenly from the first to the last."""
    places = (number * (len(items) - 1) // (count - 1) for number in range(count))
    return [items[place] for place in dict.fromkeys(places)]


def _expansion(file: storage.File) -> int:
    return _COMPRESSION if kinds.named_compressed(file.name) else 1


def _read(piece: Piece, options: ReadOptions, ids: bool, share: float, kept: KeptFields) -> None:
    """Read about `share` bytes of a piece. Damage is left for the real reading to report."""
    report, options = ReadReport(), replace(options, on_error="skip")
    reading = Reading(piece, options, report, ids=ids, keep=kept.types, keeps_rest=kept.rest)
    with contextlib.suppress(Damage), open_file(reading, preview=True) as opened:
        if opened is None or not opened.kind.value.has_fields:
            return
        table = opened.reader
        if isinstance(table, StoredTable) and arrow_rows.has_kept_types(reading, table.schema):
            return
        for _ in opened.reader.documents():
            if report.position * _expansion(piece.file) >= share:
                return


def _rows_and_elements(file: storage.File, options: ReadOptions) -> Iterator[Any]:
    for row in first_rows(file, options):
        yield row
        path = None if options.explode is None else find(options.explode, row)
        if path and isinstance(elements := follow(row, path), list):
            yield from elements
