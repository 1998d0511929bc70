"""Apply the masks that rows of ids come with: which ids are padding, and which are trained on.

A row is judged by the fields that it has. An id stays unless `attention_mask` is 0 there, and is a
target unless its label is negative or another mask is 0.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.documents import arrays
from tokenmill.documents.arrays import is_list, list_lengths
from tokenmill.documents.documents import MASK
from tokenmill.documents.fields import LABELS, PADDING_MASK
from tokenmill.documents.reading import Damage, Reading, Rows
from tokenmill.ragged import Ragged, arrow_numbers

Flags = NDArray[np.bool_]

_WAY_OUT = "Mend the row, or remove that field from the data if it is no loss mask"


def masked(reading: Reading, rows: Rows) -> Rows:
    """Drop the rows' padding, and add the column `MASK` if any id is not a target."""
    given = {name: v for name, v in rows.extras.items() if v.null_count < len(v) and _is_mask(v)}
    if not given:
        return rows._replace(extras={})
    lengths = list_lengths(rows.content)
    ids = Ragged.from_lengths(arrays.integers(rows.content.flatten()), lengths)
    stays, is_target = np.ones((2, len(ids.values)), np.bool_)
    faults: dict[int, str] = {}
    for name, column in given.items():
        flags = _flags(name, column, ids, faults)
        (stays if name.endswith(PADDING_MASK) else is_target)[~flags] = False

    if not stays.all():
        reading.report.padding += int(np.count_nonzero(~stays))
        offsets = np.concatenate([[0], np.cumsum(stays)])[ids.offsets]
        ids, is_target = Ragged(ids.values[stays].astype(np.int64), offsets), is_target[stays]
        values = map(arrow_numbers, (ids.offsets, ids.values))
        rows = rows._replace(content=pa.LargeListArray.from_arrays(*values))
    if not is_target.all():
        mask = Ragged(is_target.view(np.uint8), ids.offsets).to_arrow(pa.large_binary())
        rows = rows._replace(columns={**rows.columns, MASK: mask})
    good = np.ones(len(ids), np.bool_)
    for index, cause in sorted(faults.items()):
        reading.lose(Damage(cause, _WAY_OUT, reading.place(rows, index)), "the row")
        good[index] = False
    return rows._replace(extras={}).keep(good)


def _is_mask(column: pa.Array) -> bool:
    """Tell whether a column holds lists of numbers. `labels` may instead hold a class or words."""
    if not is_list(column.type):
        return False
    kind, types = column.type.value_type, pa.types
    return bool(types.is_integer(kind) or types.is_boolean(kind) or types.is_floating(kind))


def _flags(name: str, column: pa.Array, ids: Ragged, faults: dict[int, str]) -> Flags:
    """Read a field as a flag for each id, false if masked. Note unreadable rows in `faults`."""
    sizes, present = list_lengths(column), arrays.is_valid(column)
    for row in np.flatnonzero(present & (sizes != ids.lengths)).tolist():
        faults[row] = f"{name!r} has {sizes[row]:,} values for {ids.lengths[row]:,} ids"
    fits = present & (sizes == ids.lengths)
    flat, where = arrays.keep(column, fits).flatten(), np.repeat(fits, ids.lengths)
    own = Ragged.from_lengths(ids.values[where], sizes[fits])
    values = arrays.integers(flat.cast(pa.int64(), safe=False))
    wrong = ~arrays.is_valid(flat)
    if pa.types.is_floating(flat.type):
        wrong |= arrays.floats(flat) != values
    if name.endswith(LABELS):
        lets, unlike = _from_labels(values, own)
        wrong, cause = wrong | unlike, "is not the ids, with -100 for those that are not targets"
    else:
        lets = values != 0
        wrong, cause = wrong | (values < 0), "holds values other than 0 and 1"
    for row in np.flatnonzero(fits)[np.unique(own.rows_at(np.flatnonzero(wrong)))].tolist():
        faults.setdefault(row, f"{name!r} {cause}")
    flags = np.ones(len(where), np.bool_)
    flags[where] = lets
    return flags


def _from_labels(labels: NDArray[Any], ids: Ragged) -> tuple[Flags, Flags]:
    """Find the targets, and the labels that fit no id. Labels may be one token ahead."""
    lets = labels >= 0
    unlike = lets & (labels != ids.values)
    if not unlike.any():
        return lets, unlike
    rows = np.zeros(len(ids), np.bool_)
    rows[ids.rows_at(np.flatnonzero(unlike))] = True
    ahead, firsts = np.repeat(rows, ids.lengths), ids.offsets[:-1][rows]
    before = np.roll(labels, 1)
    before[firsts] = np.where(lets[firsts], ids.values[firsts].astype(np.int64), -1)
    return np.where(ahead, before >= 0, lets), ahead & (before >= 0) & (before != ids.values)
