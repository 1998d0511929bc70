"""Documents from CSV and TSV, through Python's `csv` in its strict mode.

The header is the first row that has the text field under some delimiter, which settles the
delimiter too and passes over title rows. Cells are kept exactly. A row may span lines, so a file is
read from its start, in memory of a batch plus the longest row. Rows are parsed as Latin-1, a
character a byte, since one emoji would make a whole line take four bytes a character.
"""

import contextlib
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from typing import Any

from tokenmill.documents import arrays, kinds, limits
from tokenmill.documents.arrow_rows import needed_paths
from tokenmill.documents.content import ByteStream, as_utf8, blocks, unpacked
from tokenmill.documents.fields import field_names, find, find_paths, fold, text_name
from tokenmill.documents.json_parsing import Utf8
from tokenmill.documents.keeping import check_other_fields
from tokenmill.documents.options import ReadReport
from tokenmill.documents.python_rows import Collector
from tokenmill.documents.quoting import find_quoting, looks_like_rows
from tokenmill.documents.reading import Damage, Reading, Refusal, Rows, too_long

_DELIMITERS = ",;\t|"
_TITLE_LINES = 20
_LONGEST_NAME, _ROWS_COMPARED = 40, 200
_SENTENCE = re.compile(r"(?:\S+\s+){4}\S|\s\S+[.?]\s*$|[。？]")
_OR_UNQUOTED = "If its quotation marks are only text, pass --quoting none. If not, mend the file"
_UNDECODED = re.compile("[\udc80-\udcff]")

Cell = str | Utf8


@dataclass(frozen=True)
class _HeaderRow:
    line: int
    delimiter: str
    names: list[str]
    text: str  # the line as it is written
    rival: int | None = None  # a later line that is as wide, and names the text field
    spaced: bool = False  # a space follows each delimiter, and is no part of the cell


class CsvReader:
    def __init__(self, reading: Reading, head: bytes, chunks: Iterator[bytes]) -> None:
        # The limit is the process's, and by default refuses a cell of more than 128 KiB.
        csv.field_size_limit(max(csv.field_size_limit(), limits.DOCUMENT_BYTES))
        self._reading, self._chunks = reading, chunks
        self._header = _find_header(reading, list(_split(head, "utf-8")))

    def documents(self) -> Iterator[Rows]:
        if self._header:
            yield from _documents(self._reading, self._header, self._chunks)

    def first_rows(self) -> Iterator[Any]:
        yield dict.fromkeys(self._header.names if self._header else (), "")

    def all_rows(self) -> Iterator[Any]:
        if self._header:
            yield from _all_cells(self._reading, self._header, self._chunks)


def _documents(reading: Reading, header: _HeaderRow, chunks: Iterator[bytes]) -> Iterator[Rows]:
    if header.rival:
        raise Refusal(
            f"its header has no field {text_name(reading)!r}, though line {header.rival} has such "
            f"a cell; its fields are {field_names([dict.fromkeys(header.names)])}",
            f"Name one with --text-field. If line {header.rival} is the header, delete the lines "
            "above it",
            f"line {header.line}",
        )
    paths = find_paths(reading, [dict.fromkeys(header.names)])
    check_other_fields(reading, paths, dict.fromkeys(header.names))
    needed = [path[0] for path in needed_paths(paths) if path[0] in header.names]
    if repeated := [name for name in needed if header.names.count(name) > 1]:
        raise Refusal(f"two columns are named {repeated[0]!r}", "Rename one", f"line {header.line}")
    columns = {name: header.names.index(name) for name in needed}

    rows = _rows(reading, header, _lines(reading, header, chunks), '"' in header.text)
    last_needed = max(columns.values())

    def sound() -> Iterator[tuple[dict[str, Cell], int]]:
        for cells, line in rows:
            if damage := _fault(header, cells, last_needed, line):
                reading.lose(damage, "the row")
            elif not _blank(cells) and not _repeats(header, cells):
                yield {name: cells[index] for name, index in columns.items()}, line

    yield from Collector(reading, paths).gather(sound())


def _all_cells(
    reading: Reading, header: _HeaderRow, chunks: Iterator[bytes]
) -> Iterator[dict[str, Cell]]:
    """Read each row by column. Titles above a header are passed over.

    If the first full row is no header, every row is kept and the columns are numbered.
    """
    above = replace(header, line=header.line - 1)
    rows = (c for c, _ in _rows(reading, above, _lines(reading, above, chunks), False))
    rows = (cells for cells in rows if not _blank(cells))
    start = list(islice(rows, _ROWS_COMPARED))
    names: list[str] = []
    filled = [sum(map(bool, cells)) for cells in start]
    titles = next((n for n, count in enumerate(filled) if 2 * count > max(filled)), 0)
    if start and titles < _TITLE_LINES and _is_header(start[titles], start[titles + 1 :]):
        header = replace(header, names=[str(cell).lstrip(" ") for cell in start[titles]])
        names = [name if header.names.count(name) == 1 else "" for name in header.names]
        del start[: titles + 1]
    for cells in chain(start, rows):
        if not (names and _repeats(header, cells)):
            pairs = enumerate(zip(chain(names, repeat("")), cells, strict=False), 1)
            yield {name or str(number): cell for number, (name, cell) in pairs}


def _is_header(first: Sequence[Cell], below: Sequence[Sequence[Cell]]) -> bool:
    """Tell whether a row names the columns: no cell is a sentence, a number or a value."""
    for column, cell in enumerate(first):
        if not isinstance(cell, str) or len(cell) > _LONGEST_NAME or _SENTENCE.search(cell):
            return False
        if cell.isdigit() and cell != str(column - (not first[0])):  # as pandas numbers columns
            return False
        same = sum(row[column : column + 1] == [cell] for row in below if row != first)
        if cell and same * 10 > len(below):
            return False
    return True


def _lines(reading: Reading, header: _HeaderRow, chunks: Iterator[bytes]) -> Iterator[str]:
    """Give the lines below the header."""
    found = blocks(reading, chunks, translate=False)
    return islice((line for b in found for line in _split(b.data, "latin-1")), header.line, None)


def _rows(
    reading: Reading, header: _HeaderRow, lines: Iterator[str], quoted_header: bool
) -> Iterator[tuple[list[Cell], int]]:
    """Parse the rows below the header, with quoting or without, as the flag or the file says."""
    asked, first = reading.options.quoting, header.line + 1
    if asked or header.delimiter != "\t" or quoted_header:
        yield from _records(reading, header, lines, first, asked != "none")
        return
    marked: list[tuple[int, str]] = []

    def before_any_mark() -> Iterator[str]:
        for number, line in enumerate(lines, first):
            if '"' in line:
                marked.append((number, line))
                return
            yield line

    yield from _records(reading, header, before_any_mark(), first, False)
    for number, line in marked:
        quoted = _is_quoted(reading, header, number)
        yield from _records(reading, header, chain([line], lines), number, quoted)


def _is_quoted(reading: Reading, header: _HeaderRow, line: int) -> bool:
    """Read a TSV again from `line` on, to learn whether its quotation marks are quoting."""
    again = replace(reading, report=ReadReport())
    with ByteStream(again, 0, reading.file.size) as stream:
        _, chunks = as_utf8(again, *unpacked(again, stream))
        lines = islice(_lines(again, header, chunks), line - header.line - 1, None)
        found = find_quoting(_until_damage(lines), len(header.names))
    if not found.is_certain:
        _refuse_either_way(reading, f"line {line}")
    return found.is_quoted


def _refuse_either_way(reading: Reading, place: str) -> None:
    """Refuse a TSV that is sound with and without quoting, if the caller has flags to settle it."""
    if reading.has_flags:
        raise Refusal(
            "it can be read with or without quoting, and the documents would differ",
            "Pass --quoting csv if its quotation marks enclose cells, as pandas and spreadsheets "
            "write them, or --quoting none if they are text",
            place,
        )


def _until_damage(lines: Iterator[str]) -> Iterator[str]:
    with contextlib.suppress(Damage):  # the reading itself reports it, after the rows before it
        yield from lines


def _records(
    reading: Reading, header: _HeaderRow, lines: Iterator[str], line: int, quoted: bool
) -> Iterator[tuple[list[Cell], int]]:
    """Parse each row, and give it with the line that it starts on.

    A reader keeps four bytes for each character of its longest cell, so every row gets a new one.
    """
    dialect = csv.reader(
        (),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=header.spaced,
        strict=True,
    ).dialect
    in_doubt = header.delimiter == "\t" and not reading.options.quoting and len(header.names) > 1
    while True:
        reader, cells = csv.reader(lines, dialect), None
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cause = f"the row's quotes do not pair up ({error})"
            if error.args[0].startswith("field larger"):  # `csv` has one type for all its errors
                raise too_long("the cell", f"line {line}") from None
            last = line + reader.line_num - 1  # an open quote swallows the rows after it
            what = f"lines {line} to {last}" if last > line else "the row"
            reading.lose(Damage(cause, _OR_UNQUOTED, f"line {line}"), what)
        if in_doubt and reader.line_num > 1 and cells and looks_like_rows(cells):
            _refuse_either_way(reading, f"lines {line} to {line + reader.line_num - 1}")
        first, line = line, line + reader.line_num
        del reader
        try:
            row = [cell if cell.isascii() else _decoded(cell) for cell in cells or ()]
        except ValueError:
            reading.lose(reading.undecodable(f"line {first}"), "the row")
            continue
        del cells
        if row:
            yield row, first


def _decoded(cell: str) -> Cell:
    data = cell.encode("latin-1")
    if len(data) <= limits.HUGE_BYTES:
        return data.decode()
    arrays.from_bytes([data]).validate(full=True)
    return Utf8(data, 0)


def _split(data: bytes, encoding: str) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding, "surrogateescape", newline="")


def _blank(cells: Sequence[Cell]) -> bool:
    return all(isinstance(cell, str) and (not cell or cell.isspace()) for cell in cells)


def _find_header(reading: Reading, start: list[str]) -> _HeaderRow | None:
    """Find the first row that has the text field, below any title rows.

    If there is none, give the first row that is not blank, so that an error can list its fields.
    """
    delimiters = _DELIMITERS if kinds.suffix(reading.file.name) == ".csv" else "\t" + _DELIMITERS
    name, first = text_name(reading), None
    for number, line in enumerate(start[:_TITLE_LINES], 1):
        readings = [
            next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for mark in delimiters
        ]
        headers = [
            _HeaderRow(number, mark, names, line)
            for mark, names in zip(delimiters, readings, strict=True)
        ]
        if fitting := [header for header in headers if _has(header, name)]:
            header = max(fitting, key=lambda header: len(header.names))
            if first and len(first.names) == len(header.names) > 1 and all(first.names):
                # The first row may be the header, and this a row that holds the word "text".
                return replace(first, rival=number)
            return replace(header, spaced=_is_spaced(header, start[number - 1 :]))
        widest = max(headers, key=lambda header: len(header.names))
        if _UNDECODED.search(line) and not first:
            raise reading.undecodable(f"line {number}")
        if not _blank(widest.names) and not fold(line).startswith("sep="):
            first = first or widest
    return first


def _is_spaced(header: _HeaderRow, lines: list[str]) -> bool:
    """Tell whether the header and the first row that shows it both go `a, b, c`.

    Some writers leave the space out before a quotation mark, so such a row shows nothing.
    """
    names, *rows = (line.rstrip("\r\n").split(header.delimiter) for line in lines[:_TITLE_LINES])
    telling = [row[1] for row in rows if len(row) > 1 and not row[1].startswith('"')]
    return (
        names == [names[0].strip(), *(f" {name.strip()}" for name in names[1:])]
        and len(names) > 1
        and all(cell.startswith(" ") for cell in telling[:1])
    )


def _repeats(header: _HeaderRow, cells: list[Cell]) -> bool:
    """Tell whether a row repeats the header, as in files that were joined.

    In a file of one column such a row could be a document, so only a byte order mark tells it.
    """
    names = [cell.lstrip(" ") if isinstance(cell, str) else cell for cell in cells]
    if isinstance(names[0], str) and names[0].startswith("\ufeff"):  # which hides its quotes
        names[0] = names[0][1:].strip('"')
        if names == header.names:
            return True
    return len(cells) > 1 and names == header.names


def _has(header: _HeaderRow, name: str) -> bool:
    return find(name, dict.fromkeys(header.names)) is not None


def _fault(header: _HeaderRow, cells: list[Cell], last_needed: int, line: int) -> Damage | None:
    """Say what is wrong with a row's width. Spreadsheets add and drop empty cells at its end."""
    width = len(header.names)
    if _blank(cells) or (last_needed < len(cells) and _blank(cells[width:])):
        return None
    return Damage(
        f"the row has {len(cells)} cells and the header {width}",
        f"Put quotes around cells that hold {header.delimiter!r} or a line break",
        f"line {line}",
    )
