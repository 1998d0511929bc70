"""Read a unit: open each of its files, apply the selections, and gather batches."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterable, Iterator, Mapping
from types import MappingProxyType

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.documents import arrays, chats, content, id_masks, limits
from tokenmill.documents.documents import MASK, Documents
from tokenmill.documents.filters import Filter
from tokenmill.documents.kept import INPUT_FILE, INPUT_ROW, KeptFields
from tokenmill.documents.kinds import TextFormat
from tokenmill.documents.opening import open_file
from tokenmill.documents.options import ReadOptions, ReadReport
from tokenmill.documents.plain import lines_of
from tokenmill.documents.reading import Damage, Reading, Render, Rows
from tokenmill.documents.units import Piece, PieceRun
from tokenmill.errors import NotFoundError, UsageError
from tokenmill.ragged import Ragged, arrow_numbers

Selections = Mapping[str, tuple[Filter, ...]]

_EVERYTHING: Selections = MappingProxyType({"default": ()})


def read_documents(
    unit: PieceRun,
    options: ReadOptions,
    report: ReadReport,
    selections: Selections = _EVERYTHING,
    ids: str | None = None,
    *,
    keep: KeptFields | None = None,
    places: bool = False,
    threads: bool = False,
    render: Render | None = None,
    gradual: bool = False,
    likely_bytes: int | None = None,
) -> Generator[dict[str, Documents], None, None]:
    """Read a unit in batches of about 8 MB. Each has, by selection, what passes its filters.

    Text is valid UTF-8, and never empty. With `ids`, from `id_field`, that field's lists are read
    instead. `keep`, from a survey, names the fields that become columns, and `places` adds
    each document's file and row to them. A selection may have no documents in a batch. `threads` is
    for a caller that leaves cores idle: the documents are the same, but batches may be cut
    elsewhere, and `report.position` runs ahead. `render` makes documents of conversations.

    A caller that may stop early passes `gradual`, for batches that start small, and `likely_bytes`,
    past which a remote file is fetched only as it is read.
    """
    if options.messages and render is None:
        raise UsageError(
            "Conversations (`messages`) are read by `tokenmill build` alone. Build them first, and "
            "load the result with loaders/token_bin; or leave that source out."
        )
    filters = tuple(dict.fromkeys(test for tests in selections.values() for test in tests))
    options = dataclasses.replace(options, text_field=ids) if ids else options
    held: dict[str, list[Rows]] = {name: [] for name in selections}
    kept = KeptFields() if keep is None else keep
    size = 0

    def take() -> dict[str, Documents]:
        batch = {name: as_documents(parts, report) for name, parts in held.items() if parts}
        for parts in held.values():
            parts.clear()
        return batch

    for piece in unit.pieces:
        reading = Reading(
            piece, options, report, filters, threads, bool(ids), kept.types, kept.rest, render
        )
        reading.gradual, reading.likely_bytes = gradual, likely_bytes
        with contextlib.closing(_read_piece(reading, selections)) as found:
            for rows in found:
                rows = with_column_names(rows, kept)
                rows = _placed(rows, piece.file) if places else rows
                for name, chosen in _selected(rows, selections, report):
                    held[name].append(chosen)
                size += _size(rows)
                if size >= reading.step(limits.BATCH_BYTES) * 3 // 4:
                    size = 0
                    if any(map(len, (batch := take()).values())):
                        yield batch
                    del batch
    if any(map(len, (batch := take()).values())):
        yield batch


def with_column_names(rows: Rows, kept: KeptFields) -> Rows:
    """Give the kept fields the names of their columns. The library's own columns come after."""
    own = {name: column for name, column in rows.columns.items() if name not in kept.types}
    named = {name: rows.columns[field] for name, field in kept.columns.items()}
    return rows._replace(columns=named | own)


def _placed(rows: Rows, file: storage.File) -> Rows:
    """Add the columns that say from which file and row each document came."""
    count, name = len(rows.content), arrays.from_bytes([file.name.encode(errors="replace")])
    numbers = pa.nulls(count, pa.int64())
    if rows.numbers is not None:
        numbers = arrow_numbers(rows.numbers)
    places = {
        INPUT_FILE: arrays.take(name, np.zeros(count, np.int64)).cast(pa.string()),
        INPUT_ROW: numbers,
    }
    return rows._replace(columns={**rows.columns, **places})


def _selected(rows: Rows, selections: Selections, report: ReadReport) -> Iterable[tuple[str, Rows]]:
    if not rows.passes:
        return ((name, rows) for name in selections)
    masks = _chosen(rows, selections, report)
    return ((name, rows.keep(mask)) for name, mask in masks.items())


def _chosen(rows: Rows, selections: Selections, report: ReadReport) -> dict[str, NDArray[np.bool_]]:
    """Mark the rows that each selection takes, and count those that none takes."""
    everything = np.ones(len(rows.content), np.bool_)
    masks = {
        name: np.all([everything, *(rows.passes[test] for test in tests)], axis=0)
        for name, tests in selections.items()
    }
    report.filtered += int(np.count_nonzero(~np.any([*masks.values()], axis=0)))
    return masks


def with_extras_applied(reading: Reading, rows: Rows) -> Iterable[Rows]:
    """Use the fields beside the content: render conversations, and give ids their masks."""
    if reading.options.messages:
        return chats.rendered(reading, rows)
    return [id_masks.masked(reading, rows) if rows.extras else rows]


def _size(rows: Rows) -> int:
    content = rows.content
    size = content.nbytes if arrays.is_list(content.type) else arrays.text_bytes(content)
    return int(size + 8 * len(content) + 64 + sum(kept.nbytes for kept in rows.columns.values()))


def as_documents(parts: list[Rows], report: ReadReport) -> Documents:
    """Join the rows that readers found. Text that is null or empty is dropped and counted."""
    names = [name for name in parts[0].columns if name != MASK]
    columns = {name: _joined([part.columns[name] for part in parts]) for name in names}
    if arrays.is_list(parts[0].content.type):
        each = [
            Documents.from_ids(arrays.integers(lists.flatten()), arrays.list_lengths(lists))
            for lists in (part.content for part in parts)
        ]
        if any(MASK in part.columns for part in parts):
            each = list(map(_with_mask, each, parts))
        return Documents.concatenate(each).with_columns(columns)
    texts = _joined([part.content for part in parts])
    filled = (np.diff(arrays.offsets_of(texts)) > 0) & arrays.is_valid(texts)
    report.null += texts.null_count
    report.empty += len(texts) - texts.null_count - int(np.count_nonzero(filled))
    rows = Rows(texts, columns=columns).keep(filled)
    return Documents.from_texts(rows.content, rows.columns)


def _with_mask(ids: Documents, rows: Rows) -> Documents:
    mask = Ragged(np.ones(len(ids.content.values), np.uint8), ids.content.offsets)
    if MASK in rows.columns:
        mask = Ragged.from_valid_arrow(rows.columns[MASK])
    return ids.with_columns({MASK: mask})


def _joined(parts: list[pa.Array]) -> pa.Array:
    parts = [part for part in parts if len(part)] or parts[:1]
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def read_lines(location: str, encoding: str | None = None) -> Iterator[pa.LargeStringArray]:
    """Read a file's lines, blank ones too, without their ends: LF, CRLF or CR."""
    if (file := storage.stat(location)) is None:
        raise NotFoundError(f"{location} does not exist, or is not a file.")
    piece, options = Piece(file, 0, file.size), ReadOptions(encoding=encoding)
    reading = Reading(piece, options, ReadReport(), has_flags=False)
    try:
        with content.ByteStream(reading, 0, file.size) as stream:
            _, chunks = content.as_utf8(reading, *content.unpacked(reading, stream))
            for block in content.blocks(reading, chunks):
                yield lines_of(reading, block)
    except Damage as damage:
        reading.lose(damage)


def _read_piece(reading: Reading, selections: Selections) -> Generator[Rows, None, None]:
    """Read one piece of a file. Damage ends it, with an error or with a recorded loss."""
    began = False
    try:
        for rows in _rows(reading):
            began = True
            if rows.extras and rows.passes:  # a row that nobody wants need not be sound
                chosen = _chosen(rows, selections, reading.report)
                rows = rows.keep(np.any([*chosen.values()], axis=0))
            yield from with_extras_applied(reading, rows)
    except Damage as damage:
        # Every piece meets a fault of the file as a whole; the first one records it.
        piece = reading.piece
        if damage.place and not piece.whole:
            reading.lose(damage, f"the rest of bytes {piece.start} to {piece.stop}")
        elif not piece.start or reading.options.on_error == "fail":
            reading.lose(damage, "the rest of the file" if began else "the file")
    reading.finish()


def _rows(reading: Reading) -> Iterator[Rows]:
    with open_file(reading) as opened:
        if opened is not None:
            _refuse_unusable_options(reading, opened.kind.value)
            yield from opened.reader.documents()


def _refuse_unusable_options(reading: Reading, known: TextFormat) -> None:
    subject, options = f"{reading.file.name} is {known.label}", reading.options
    if reading.ids and not known.has_lists:
        raise UsageError(
            f"{subject}, and the first input holds token ids. Build text and token ids separately."
        )
    if options.messages and not known.has_fields:
        raise UsageError(f"{subject}, so it has no field for --messages.")
    cannot_explode = options.explode is not None and not known.has_lists
    if cannot_explode or (reading.filters and not known.has_fields):
        raise UsageError(
            f"{subject}, which has no fields to filter on or explode. Give it a source of its own."
        )
