"""Tell whether the quotation marks in a TSV file are quoting, or part of the text.

Both kinds of TSV are common, and they differ only from the first quotation mark on. From there,
rows are tried both ways until one way proves impossible, if need be to the end of the file.
"""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_ROWS_THAT_PROVE = 1000  # no cell has so many lines that each look like a whole row


class Quoting(NamedTuple):
    is_quoted: bool
    is_certain: bool


def find_quoting(lines: Iterator[str], width: int) -> Quoting:
    """Judge the `lines` below a header of `width` columns, which has no quotation mark."""
    bare = spanning = wrapped = False
    for line in lines:
        if '"' not in line:
            continue
        whole: Counter[bool] = Counter()  # the row's lines, by whether each is as wide as a row
        try:
            row = _counting(itertools.chain([line], lines), width, whole)
            cells = next(csv.reader(row, delimiter="\t", strict=True))
        except csv.Error:
            cells = []
        if len(cells) != width:
            if whole[True] > whole[False]:
                return Quoting(False, True)
        elif whole[False] >= whole[True] or (whole[False] and whole[True] <= 2):
            return Quoting(True, True)
        elif whole.total() > 1:
            if width == 1 or "\n\t" in "".join(cells):  # as in indented code
                wrapped = True
            else:
                spanning = True
        else:
            written = line.rstrip("\r\n").split("\t")
            quoted = [cell for cell, raw in zip(cells, written, strict=False) if raw[:1] == '"']
            if any('"' in cell for cell in quoted) and not bare:
                return Quoting(True, True)
            wrapped |= bool(quoted)
            bare |= any('"' in raw and raw[0] != '"' for raw in written)
    # A writer that quotes at all quotes a cell that holds a quotation mark.
    return Quoting(not (bare or spanning), bare or not (spanning or wrapped))


def _counting(lines: Iterator[str], width: int, whole: Counter[bool]) -> Iterator[str]:
    """Pass on one row's lines, and count in `whole` which are as wide as a row of their own."""
    for line in lines:
        if line.strip():
            whole[line.count("\t") + 1 == width] += 1
        if width > 1 and whole[True] > _ROWS_THAT_PROVE + 10 * whole[False]:
            return
        yield line


def looks_like_rows(cells: Sequence[str]) -> bool:
    """Tell whether each line of a quoted row could be a row itself, and none is code."""
    lines = filter(str.strip, "\t".join(cells).split("\n"))
    is_indented = any("\n\t" in cell for cell in cells)
    return not is_indented and all(line.count("\t") + 1 == len(cells) for line in lines)
