"""Documents from JSON lines.

Arrow parses a block of whole lines against a schema of the needed fields alone, so no other field
is typed and no text is taken for a date. It refuses some things that people write (NaN, a lone
surrogate, a repeated key) and cannot name a line. So a block that fails is tried again in parts,
and a part that fails is parsed line by line in Python.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
from numpy.typing import NDArray

from tokenmill.documents import arrays, limits
from tokenmill.documents.arrow_rows import invalid_ids, rows_of, shape
from tokenmill.documents.content import LineBlock, blocks, line_offsets, owned_text
from tokenmill.documents.fields import FieldPaths, KeyPath, extra_names, find, find_paths, text_name
from tokenmill.documents.json_parsing import invalid_json, parse_line
from tokenmill.documents.keeping import check_other_fields
from tokenmill.documents.kept import ColumnsOutgrown
from tokenmill.documents.kept_types import EXACT_FLOATS, float_leaves
from tokenmill.documents.python_rows import Collector
from tokenmill.documents.reading import Damage, Reading, Rows

_PART_BYTES = 256 << 10
_CHECKS_UTF8 = int(pa.__version__.partition(".")[0]) >= 25
_ARROW_TYPES = {bool: pa.bool_(), float: pa.float64(), str: pa.large_string()}
_PARSED_ALIKE = (pa.null(), pa.bool_(), pa.int64(), pa.uint64(), pa.float64(), pa.string())


def read_json_lines(reading: Reading, chunks: Iterator[bytes]) -> Iterator[Rows]:
    found = blocks(reading, chunks)
    seen = collections.deque(itertools.islice(found, 1))
    if not seen:
        return

    def probe() -> Iterator[LineBlock]:
        yield seen[0]
        for block in found:
            seen.append(block)
            yield block

    paths = find_paths(reading, _objects(probe() if reading.piece.whole else _start(reading)))
    schema = _schema(reading, paths)
    while block := seen.popleft() if seen else next(found, None):
        rows = _by_arrow(reading, paths, schema, block) if schema else None
        if len(block.data) > 8 * limits.BATCH_BYTES:
            pa.default_memory_pool().release_unused()  # the parser took several times that
        if rows:
            del block
            yield rows
            continue
        for part in _parts(block):
            rows = _by_arrow(reading, paths, schema, part) if schema and part is not block else None
            yield rows or _by_python(reading, paths, part)


def first_lines(reading: Reading, chunks: Iterator[bytes]) -> Iterator[Any]:
    return _objects(blocks(reading, chunks))


def all_lines(reading: Reading, chunks: Iterator[bytes]) -> Iterator[Any]:
    for block in blocks(reading, chunks):
        for number, line in enumerate(block.data.split(b"\n"), block.first_line):
            place = f"line {number}"
            try:
                yield from parse_line(line)
            except UnicodeDecodeError:
                raise Damage("the text is not valid UTF-8", "Save it as UTF-8", place) from None
            except ValueError as error:
                raise Damage(invalid_json(error), place=place) from None


def _start(reading: Reading) -> Iterator[LineBlock]:
    """Read the start of the file, in which a later piece looks for the fields."""
    return blocks(reading, owned_text(reading, 0, limits.PROBE_BYTES, counted=False))


def _objects(start: Iterable[LineBlock]) -> Iterator[Any]:
    """Parse the objects near the start of the file. Bad lines are left for the reading itself."""
    room = limits.PROBE_BYTES
    for block in start:
        at = 0
        while at < min(len(block.data), room):
            end = block.data.find(b"\n", at) + 1 or len(block.data)
            try:
                values = parse_line(block.data[at:end])
            except ValueError:
                values = []
            yield from (value for value in values if isinstance(value, dict))
            at = end
        if (room := room - at) <= 0:
            return


def _schema(reading: Reading, paths: FieldPaths) -> pa.Schema | None:
    """Make the schema of the needed fields, or None if only Python parses them rightly."""
    if paths.explode is not None or reading.options.messages:
        return None
    wanted = {paths.text: pa.large_list(pa.int64()) if reading.ids else pa.large_string()}
    for name, kind in reading.keep.items():
        if not _is_parsed_alike(kind) or ("." in name and paths.fields[name][1] == (name,)):
            return None
        wanted.setdefault(paths.fields[name][1], kind)
    for name in paths.fields.keys() & extra_names(reading):
        wanted.setdefault(paths.fields[name][1], pa.large_list(pa.int64()))
    for test in reading.filters:
        if any(type(value) is int and abs(value) >= EXACT_FLOATS for value in test.values):
            return None
        wanted.setdefault(paths.fields[test.field][1], _ARROW_TYPES[test.sort])
    if any(path[:depth] in wanted for path in wanted for depth in range(1, len(path))):
        return None
    try:
        return pa.schema(_nested(wanted))
    except UnicodeEncodeError:
        return None


def _is_parsed_alike(kind: pa.DataType) -> bool:
    """Tell whether Arrow parses JSON into this type as Python's values would convert."""
    if pa.types.is_list(kind) or pa.types.is_struct(kind):
        return all(_is_parsed_alike(kind.field(n).type) for n in range(kind.num_fields))
    return kind in _PARSED_ALIKE


def _may_be_rounded(column: pa.Array) -> bool:
    """Tell whether a kept float is so large that the JSON may have had an integer there."""
    leaves = (arrays.floats(floats)[arrays.is_valid(floats)] for floats in float_leaves(column))
    return any((np.abs(floats) >= EXACT_FLOATS).any() for floats in leaves)


def _nested(wanted: dict[KeyPath, pa.DataType]) -> list[tuple[str, pa.DataType]]:
    fields = []
    for key in dict.fromkeys(path[0] for path in wanted):
        inner = {path[1:]: kind for path, kind in wanted.items() if path[0] == key}
        fields.append((key, inner[()] if () in inner else pa.struct(_nested(inner))))
    return fields


def _by_arrow(
    reading: Reading, paths: FieldPaths, schema: pa.Schema, block: LineBlock
) -> Rows | None:
    """Parse a block with Arrow. Return None unless Python would give the same rows."""
    data = block.data
    # A key that no column has yet must show, if it is inside a kept object or `*` wants it.
    is_open = reading.keeps_rest or any(map(pa.types.is_nested, reading.keep.values()))
    others = "infer" if is_open else "ignore"
    try:
        if not _CHECKS_UTF8:
            arrays.strings(data, np.array([0, len(data)], np.int64)).validate(full=True)
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others),
        )
        if not _CHECKS_UTF8:
            table.validate(full=True)
        (batch,) = table.combine_chunks().to_batches()
        if reading.keeps_rest:
            check_other_fields(reading, paths, shape(batch.schema))
        rows = rows_of(reading, paths, batch)
    except (ValueError, pa.ArrowException, Damage, ColumnsOutgrown):
        return None
    if any(map(_may_be_rounded, rows.columns.values())):
        return None
    if reading.ids and invalid_ids(rows.content):
        return None

    def placed(within: NDArray[np.int64]) -> Rows:
        lines = block.first_line + within
        return rows._replace(numbers=reading.lines_before + lines - 1, lines=lines)

    if len(batch) == block.lines + (not data.endswith(b"\n")) and not rows.content.null_count:
        return placed(np.arange(len(batch)))

    # Arrow lets a value span lines, and gives null for a row that spells its key another way.
    offsets = line_offsets(data)
    filled = np.flatnonzero(np.frombuffer(data, np.uint8)[offsets[:-1]] != 10)
    if len(filled) != len(batch):
        return None
    absent = filled[~arrays.is_valid(rows.content)]
    name = text_name(reading)
    for index in absent:
        try:
            (row,) = parse_line(data[offsets[index] : offsets[index + 1]])
        except ValueError:
            return None
        if not isinstance(row, dict) or find(name, row) not in (None, paths.text):
            return None
    return placed(filled)


def _parts(block: LineBlock) -> Iterator[LineBlock]:
    """Cut a block into smaller ones, so that Python parses only the part that Arrow refuses."""
    data, at, line = block.data, 0, block.first_line
    while at < len(data):
        end = data.find(b"\n", at + _PART_BYTES) + 1 or len(data)
        lines = data.count(b"\n", at, end)
        yield block if end - at == len(data) else LineBlock(data[at:end], line, lines)
        at, line = end, line + lines


def _by_python(reading: Reading, paths: FieldPaths, block: LineBlock) -> Rows:
    collector = Collector(reading, paths)
    for number, line in enumerate(block.data.split(b"\n"), block.first_line):
        try:
            values = parse_line(line)
        except UnicodeDecodeError:
            reading.lose(reading.undecodable(reading.line(number)), "the line")
        except ValueError as error:
            reading.lose(Damage(invalid_json(error), place=reading.line(number)), "the line")
        else:
            for value in values:
                collector.add(value, number, reading.lines_before + number - 1)
    return collector.take()
