"""Read a unit: pick each file's reader, apply the selections, and gather batches.

Content outranks a name: compression, Parquet and Arrow are told by their first bytes.
"""

import contextlib
import dataclasses
import re
from collections.abc import Generator, Iterator, Mapping
from types import MappingProxyType

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.documents import arrays, content, kinds, limits, tables
from tokenmill.documents.ahead import read_in_lanes
from tokenmill.documents.delimited import read_delimited
from tokenmill.documents.filters import Filter
from tokenmill.documents.json_lines import read_json_lines
from tokenmill.documents.json_values import is_spread, read_json_values
from tokenmill.documents.kinds import Kind
from tokenmill.documents.options import ReadOptions, ReadReport
from tokenmill.documents.plain import lines_of, read_plain
from tokenmill.documents.reading import Damage, Reading, Rows
from tokenmill.documents.stored import ArrowSource, TableSource, arrow_errors
from tokenmill.documents.units import Piece, Unit
from tokenmill.errors import DataError, NotFoundError, UsageError

Selections = Mapping[str, tuple[Filter, ...]]

_EVERYTHING: Selections = MappingProxyType({"default": ()})
_TABLES = {"Parquet": Kind.PARQUET, "Arrow": Kind.ARROW}
_JSON_LINE = re.compile(rb'\s*\{ ?"[^"\r\n]*" ?:[^\r\n]*(?:\}[ \t]*[\r\n]|\Z)')


def read_unit(
    unit: Unit,
    options: ReadOptions,
    report: ReadReport,
    selections: Selections = _EVERYTHING,
    *,
    threads: bool = False,
) -> Generator[dict[str, pa.LargeStringArray], None, None]:
    """Batches of about 8 MB: for each selection, the documents that pass all of its filters.

    They are valid UTF-8, and never null or empty. A selection may have none in a batch. `threads`
    is for a caller that leaves cores idle: the documents are the same, but batches may be cut
    elsewhere, and `report.position` runs ahead.
    """
    filters = tuple(dict.fromkeys(test for tests in selections.values() for test in tests))
    held: dict[str, list[pa.Array]] = {name: [] for name in selections}
    size = 0

    def take() -> dict[str, pa.LargeStringArray]:
        batch = {name: _without_blanks(_joined(parts), report) for name, parts in held.items()}
        for parts in held.values():
            parts.clear()
        return batch

    for piece in unit.pieces:
        with contextlib.closing(
            _read_piece(Reading(piece, options, report, filters, threads))
        ) as found:
            for texts, passes in found:
                for name, tests in selections.items():
                    mask = np.all([passes[test] for test in tests], axis=0) if tests else None
                    held[name].append(texts if mask is None else arrays.keep(texts, mask))
                size += arrays.text_bytes(texts) + 8 * len(texts) + 64
                if size >= limits.BATCH_BYTES * 3 // 4:
                    size = 0
                    if any(map(len, (batch := take()).values())):
                        yield batch
                    del batch
    if any(map(len, (batch := take()).values())):
        yield batch


def clean_batch(array: pa.Array | pa.ChunkedArray, report: ReadReport) -> pa.LargeStringArray:
    """Make text from elsewhere what `read_unit` gives."""
    try:
        chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
        texts = _joined([tables.as_text(chunk) for chunk in chunks])
    except tables.NotText as error:
        raise DataError(f"The text field {error}. Name another with --text-field.") from None
    if invalid := arrays.invalid_utf8(texts):
        index, offset = invalid[0]
        excerpt = texts[index].as_buffer().to_pybytes()[max(0, offset - 20) : offset + 20]
        raise DataError(f"A document is not valid UTF-8 at {excerpt!r}. Decode it first.")
    return _without_blanks(texts, report)


def read_lines(location: str, encoding: str | None = None) -> Iterator[pa.LargeStringArray]:
    """A file's lines, blank ones too, without their ends: LF, CRLF or CR."""
    if (file := storage.stat(location)) is None:
        raise NotFoundError(f"{location} does not exist, or is not a file.")
    reading = Reading(Piece(file, 0, file.size), ReadOptions(encoding=encoding), ReadReport())
    reading.may_skip = False
    try:
        with content.Stream(reading, 0, file.size) as stream:
            for block in content.blocks(reading, content.whole_text(reading, stream)[1]):
                yield lines_of(reading, block)
    except Damage as damage:
        reading.lose(damage)


def table_source(reading: Reading, kind: Kind) -> TableSource:
    if kind is Kind.ARROW:
        return ArrowSource(reading)
    from tokenmill.documents.parquet import ParquetSource  # a slow import

    return ParquetSource(reading)


def _joined(parts: list[pa.Array]) -> pa.LargeStringArray:
    parts = [part for part in parts if len(part)] or [arrays.from_bytes([])]
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def _without_blanks(texts: pa.LargeStringArray, report: ReadReport) -> pa.LargeStringArray:
    filled = (np.diff(arrays.offsets_of(texts)) > 0) & arrays.is_valid(texts)
    report.null += texts.null_count
    report.empty += len(texts) - texts.null_count - int(np.count_nonzero(filled))
    return arrays.keep(texts, filled)


def _read_piece(reading: Reading) -> Generator[Rows, None, None]:
    began = False
    try:
        for rows in _rows(reading):
            began = True
            yield rows
    except Damage as damage:
        # Every piece meets a fault of the file as a whole; the first one records it.
        piece = reading.piece
        if damage.place and not piece.whole:
            reading.lose(damage, f"the rest of bytes {piece.start} to {piece.stop}")
        elif not piece.start or reading.options.on_error == "fail":
            reading.lose(damage, "the rest of the file" if began else "the file")
    reading.finish()


def _rows(reading: Reading) -> Iterator[Rows]:
    file, piece = reading.file, reading.piece
    kind = kinds.named_kind(file.name)
    if kind in _TABLES.values():
        yield from _table_rows(reading, kind)
        return
    if not piece.whole:
        head = storage.read_bytes(file.url, 0, limits.HEAD_BYTES)
        plain, head = content.is_plain_utf8(head), head.removeprefix(b"\xef\xbb\xbf")
        if plain and _splits(reading, text_kind := _text_kind(reading, kind, head), head):
            content.check_head(reading, head)
            chunks = content.owned_text(reading, piece.start, piece.stop)
            yield from _text_rows(reading, text_kind, head, chunks)
            return
        if piece.start:
            return
        reading.piece = dataclasses.replace(piece, stop=file.size)
    with content.Stream(reading, 0, file.size) as stream:
        if not (table := _TABLES.get(kinds.container(stream.peek(16)) or "")):
            head, chunks = content.whole_text(reading, stream)
            if reading.threads:
                chunks = read_in_lanes([chunks], len, limits.BATCH_BYTES)
            with contextlib.closing(chunks):
                yield from _text_rows(reading, _text_kind(reading, kind, head), head, chunks)
            return
    yield from _table_rows(reading, table)


def _text_kind(reading: Reading, kind: Kind, head: bytes) -> Kind:
    """A name that says nothing, such as `part-00000`, is JSON lines if its first line is."""
    if kind is not Kind.OTHER:
        return kind
    unnamed = not kinds.suffix(reading.file.name)[1:].isalpha() or reading.options.text_field
    as_json = unnamed and reading.options.separator is None and _JSON_LINE.match(head)
    return Kind.JSON if as_json else Kind.TEXT


def _splits(reading: Reading, kind: Kind, head: bytes) -> bool:
    if kind is Kind.JSON:
        return not is_spread(reading.file.name, head)
    return reading.options.separator is not None


def _text_rows(
    reading: Reading, kind: Kind, head: bytes, chunks: Iterator[bytes]
) -> Iterator[Rows]:
    if kind is Kind.JSON:
        spread = is_spread(reading.file.name, head)
        return (read_json_values if spread else read_json_lines)(reading, chunks)
    if reading.options.explode is not None or (kind is Kind.TEXT and reading.filters):
        raise UsageError(
            f"{reading.file.name} is {kind.value}, which has no fields to filter on or explode. "
            "Give it a source of its own."
        )
    if kind is Kind.CSV:
        return read_delimited(reading, head, chunks)
    if reading.piece.start == 0 and _JSON_LINE.match(head):
        reading.note("was read as plain text. If it is JSON lines, name it *.jsonl.")
    return read_plain(reading, chunks)


def _table_rows(reading: Reading, kind: Kind) -> Iterator[Rows]:
    source = table_source(reading, kind)
    if not len(source.schema):
        return
    layout = tables.table_layout(reading, source.schema)
    for batch in source.batches(tables.needed_paths(layout)):
        try:
            with arrow_errors(reading.file, "the data"):
                for part, share in tables.stored_rows(reading, layout, batch.rows, batch.first_row):
                    reading.advance(round(batch.size * share), round(batch.fetched * share))
                    yield part
        except Damage as damage:
            raise Damage(damage.cause, damage.way_out, f"from row {batch.first_row + 1}") from None
