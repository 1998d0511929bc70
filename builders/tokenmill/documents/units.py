"""Cut files into units of work, from their names and sizes alone.

A big file whose records can be found from any offset is cut into equal byte ranges. Other files
stay whole, and neighbours share a unit while they fit. O(files), with no I/O.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tokenmill import storage
from tokenmill.documents.kinds import Kind, named_compressed, named_kind
from tokenmill.documents.options import ReadOptions
from tokenmill.storage import File

UNIT_BYTES = 64 << 20
_COUNT_BYTES = 1 << 20
_FILES_IN_A_UNIT = 4096  # so that many tiny files still give every worker something


@dataclass(frozen=True)
class Piece:
    """A byte range of a file. It owns the lines, separators or row groups that start in it."""

    file: File
    start: int
    stop: int
    line_ends_before: int = 0  # counted only where rows are numbered: see `LineCounter`

    @property
    def whole(self) -> bool:
        return self.start == 0 and self.stop >= self.file.size


@dataclass(frozen=True)
class PieceRun:
    """What one unit of work reads: several whole files, or one piece of a big file."""

    pieces: tuple[Piece, ...]

    @property
    def size(self) -> int:
        return sum(piece.stop - piece.start for piece in self.pieces)


def plan_units(
    files: Sequence[File],
    options: ReadOptions,
    unit_bytes: int = UNIT_BYTES,
    numbered: bool = False,
    run_bytes: int | None = None,
) -> list[PieceRun]:
    """Cut files into units of about `unit_bytes`.

    If rows are `numbered`, a remote file of lines stays whole: counting them would fetch it twice.
    If `run_bytes` is less than `unit_bytes`, neighbours share a unit only up to that.
    """
    units: list[PieceRun] = []
    run: list[Piece] = []
    held, room = 0, min(unit_bytes, run_bytes or unit_bytes)
    for file in files:
        if run and (held + file.size > room or len(run) == _FILES_IN_A_UNIT):
            units.append(PieceRun(tuple(run)))
            run, held = [], 0
        uncountable = numbered and storage.is_remote(file.url) and _has_lines(file)
        if file.size > unit_bytes and _may_split(file.name, options) and not uncountable:
            count = -(-file.size // unit_bytes)
            cuts = (file.size * index // count for index in range(count + 1))
            units += (PieceRun((Piece(file, start, stop),)) for start, stop in pairwise(cuts))
        else:
            run.append(Piece(file, 0, file.size))
            held += file.size
    return [*units, PieceRun(tuple(run))] if run else units


def _may_split(name: str, options: ReadOptions) -> bool:
    kind = named_kind(name)
    if kind.value.cut_at == "row groups":
        return True
    if named_compressed(name) or options.encoding not in (None, "utf-8"):
        return False
    if kind is Kind.TEXT:
        return options.line_separator is not None
    return kind.value.cut_at == "lines"


def _has_lines(file: File) -> bool:
    return named_kind(file.name).value.cut_at == "lines"


class LineCounter:
    """Counts the lines before each piece of a big file, so that its rows can be numbered.

    A count is kept for every piece on the way, so no byte is counted twice, in any order of asking.
    """

    def __init__(self, units: Sequence[PieceRun]) -> None:
        self._cuts: dict[str, list[int]] = {}  # where each file's pieces start, in order
        for piece in (piece for unit in units for piece in unit.pieces if not piece.whole):
            self._cuts.setdefault(piece.file.url, []).append(piece.start)
        self._counts = {url: [0] for url in self._cuts}  # lines before each, as far as counted

    def placed(self, unit: PieceRun) -> PieceRun:
        """Return the unit, with the number of lines that come before it filled in."""
        piece = unit.pieces[0]
        if not piece.start or not _has_lines(piece.file):
            return unit
        url = piece.file.url
        cuts, counts = self._cuts[url], self._counts[url]
        number = bisect.bisect_left(cuts, piece.start)
        for start, stop in pairwise(cuts[len(counts) - 1 : number + 1]):
            counts.append(counts[-1] + _line_ends(piece.file, start, stop))
        return PieceRun((replace(piece, line_ends_before=counts[number]),))


def _line_ends(file: File, start: int, stop: int) -> int:
    with storage.open_read(file, start, stop) as stream:
        chunks = (
            stream.read(min(_COUNT_BYTES, stop - at)) for at in range(start, stop, _COUNT_BYTES)
        )
        return sum(int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10)) for data in chunks)
