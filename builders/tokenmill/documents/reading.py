"""What every format's reader is given and gives back, and what happens when it meets damage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.documents import arrays, limits
from tokenmill.documents.filters import Filter
from tokenmill.documents.options import ReadOptions, ReadReport
from tokenmill.documents.units import Piece
from tokenmill.errors import DataError
from tokenmill.report import printable

MEND = "Mend the file"
FETCH_AGAIN = "Fetch the file again"

_OR_SKIP = ", or pass --on-error skip to go on without what is damaged"
_COUNTABLE_BYTES = 4 << 30  # an error further into a file is not worth the wait for a line number


class Render(Protocol):
    """Makes a row's conversation into text and turns, or raises a `ConversationError`."""

    def __call__(
        self, content: object, row: Mapping[str, Any], prompts: Sequence[object], padded: bool
    ) -> tuple[bytes, bytes]: ...


class Rows(NamedTuple):
    """Documents as a format's reader finds them: not yet filtered, and with the blank ones."""

    content: pa.Array  # large strings of valid UTF-8, some perhaps null; or lists of valid ids
    passes: Mapping[Filter, NDArray[np.bool_]] = MappingProxyType({})
    columns: Mapping[str, pa.Array] = MappingProxyType({})
    numbers: NDArray[np.int64] | None = None  # of their rows in the file, from 0, if it has rows
    # Fields as they were found, to be made into content or a mask: Arrow or Python values.
    extras: Mapping[str, Any] = MappingProxyType({})
    lines: NDArray[np.int64] | None = None  # on which the rows begin, counted within the piece

    def each(self, change: Callable[[Any], Any]) -> "Rows":
        """Apply `change`, such as a slice, to everything that has a value for each row."""
        return Rows(
            change(self.content),
            {test: change(mask) for test, mask in self.passes.items()},
            {name: change(column) for name, column in self.columns.items()},
            None if self.numbers is None else change(self.numbers),
            {name: change(values) for name, values in self.extras.items()},
            None if self.lines is None else change(self.lines),
        )

    def keep(self, mask: NDArray[np.bool_]) -> "Rows":
        return self.each(lambda v: v[mask] if isinstance(v, np.ndarray) else arrays.keep(v, mask))


class FileReader(Protocol):
    """The reader of one open file. A caller uses one of its methods, once."""

    def documents(self) -> Iterator[Rows]:
        """Read the piece's documents, with the fields that its `Reading` asks for."""

    def first_rows(self) -> Iterator[Any]:
        """Show the fields: the first parsed rows, or one row that has the shape of them all."""

    def all_rows(self) -> Iterator[Any]:
        """Read every row with all of its fields, as Python values."""


class EncodingError(DataError):
    """Text that does not decode. `cause` is the message without its way out."""

    cause = ""


class Damage(Exception):
    """Data that cannot be read. Raised, it ends the piece; `Reading.lose` decides the rest."""

    def __init__(self, cause: str, way_out: str = MEND, place: str = "") -> None:
        super().__init__(cause, way_out, place)
        self.cause, self.way_out, self.place = cause, way_out, place


class Refusal(Damage):
    """Data that cannot be read as asked but may well be sound, so no error advises skipping it."""


class _Undecodable(Damage):
    pass


def too_long(what: str, place: str = "", way_out: str = "Cut it into smaller ones") -> Damage:
    return Refusal(f"{what} is over the limit of {limits.DOCUMENT_BYTES:,} bytes", way_out, place)


@dataclass
class Reading:
    """One piece of a file being read: what is wanted of it, and where to report what is found."""

    piece: Piece
    options: ReadOptions
    report: ReadReport
    filters: tuple[Filter, ...] = ()
    threads: bool = False  # whether to decode in threads of its own
    ids: bool = False  # whether the text field holds token ids instead
    keep: Mapping[str, pa.DataType] = field(default_factory=dict)  # fields wanted as columns
    keeps_rest: bool = False  # whether a field that `keep` lacks should be a column too
    render: Render | None = None  # for `options.messages`
    has_flags: bool = True  # whether the user can pass --on-error and --quoting, for errors to name
    gradual: bool = False  # whether to begin with small steps, since the caller may stop early
    likely_bytes: int | None = None  # of a remote piece, how many are worth fetching ahead
    origin: int = field(default=0, init=False)  # the byte at which this piece's line 1 starts
    lost: int = field(default=0, init=False)

    @property
    def file(self) -> storage.File:
        return self.piece.file

    @property
    def lines_before(self) -> int:
        """The number of the file's lines before this piece's first, if they were counted."""
        return self.piece.line_ends_before + (self.origin > self.piece.start)

    def step(self, usual: int) -> int:
        """Choose how many bytes to handle at once. A gradual reading grows to the `usual` size."""
        if not self.gradual:
            return usual
        return min(usual, max(2 * limits.HEAD_BYTES, self.report.position // 8))

    def advance(self, size: int, fetched: int | None = None) -> None:
        """Count `size` bytes of the file as done, of which `fetched` had to be read."""
        self.report.position += size
        self.report.fetched += size if fetched is None else fetched

    def note(self, text: str) -> None:
        self.report.notes.append(printable(f"{self.file.name} {text}"))

    def line(self, number: int) -> str:
        """Name a line of this piece. Only an error rereads the file to count from the top."""
        if not self.origin:
            return f"line {number}"
        url, step = self.file.url, limits.BATCH_BYTES
        if (
            self.options.on_error == "skip"
            or storage.is_remote(url)
            or self.origin > _COUNTABLE_BYTES
        ):
            return f"line {number} counting from byte {self.origin}"
        for start in range(0, self.origin, step):
            number += storage.read_bytes(url, start, min(start + step, self.origin)).count(b"\n")
        return f"line {number}"

    def place(self, rows: Rows, index: int) -> str:
        """Name one of `rows`, which must have their lines or their numbers."""
        if rows.lines is not None:
            return self.line(int(rows.lines[index]))
        assert rows.numbers is not None
        return f"row {rows.numbers[index] + 1}"

    def undecodable(self, place: str) -> Damage:
        return _Undecodable(
            f"the text is not valid {(self.options.encoding or 'utf-8').upper()}",
            "Name its encoding with --encoding (cp1252 and latin-1 are common)",
            place,
        )

    def lose(self, damage: Damage, what: str = "it") -> None:
        """Raise a DataError or, when skipping, record that `what` was left out."""
        detail = f"{damage.place and ', '}{damage.place}: {damage.cause}"
        if self.options.on_error == "fail":
            cause = printable(f"{storage.shown(self.file.url)}{detail}.")
            skip = _OR_SKIP if self.has_flags and not isinstance(damage, Refusal) else ""
            message = f"{cause}\n{printable(damage.way_out)}{skip}."
            if not isinstance(damage, _Undecodable):
                raise DataError(message) from None
            error = EncodingError(message)
            error.cause = cause
            raise error from None
        self.lost += 1
        if self.lost <= limits.LISTED_LOSSES:
            self.report.losses.append(printable(f"{self.file.name}{detail}; skipped {what}"))

    def finish(self) -> None:
        """Report the number of losses that were too many to list."""
        if (unlisted := self.lost - limits.LISTED_LOSSES) > 0:
            name = self.file.name + (f", from byte {self.piece.start}" if self.piece.start else "")
            self.report.losses.append(printable(f"{name}: {unlisted:,} more losses"))
