"""What a view stores: which ranges of other token data make its documents, and under which source.

Its `manifest.json` names that data, the base. A document is one or more pieces of the base, and
usually one whole document of it. `view.rows` holds a table of pieces for each source. A piece's
record says where it starts in the source, where it starts in the base, and the number of the
base's document that it lies in. The last two count through the sources of the base's split, in
name order. If the view has columns of its own, a fourth number is the piece's row in
`view.parquet`.

If some document has several pieces, a table of documents follows. Its records say where each
document starts in the source, and which piece is its first. Every table ends with a record that
holds the totals, and then has a page table: the start of every `page`-th record.

A split that the view does not list is the base's own. Version 2 lists only the training split, and
has whole documents and no columns.
"""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill import catalogue, storage
from tokenmill.errors import DataError
from tokenmill.formats.manifest import MANIFEST, NAME, VERSION, VIEW, check_weights, signed_bytes
from tokenmill.formats.protocol import Offsets
from tokenmill.splits import TRAIN

ROWS, SUMS, REMOVED, COLUMNS = "view.rows", "view.sum", "removed.parquet", "view.parquet"
PAGE_START = np.dtype("<i8")

_SHORTEST_PAGE, _MOST_PAGES = 16, 1 << 20

Removed = dict[str, list[int]]  # documents and tokens, by the reason that they went


@dataclass(frozen=True)
class BaseSource:
    identity: str
    tokens: int
    documents: int | None


@dataclass(frozen=True)
class Base:
    """The data that a view selects from, and how it was opened."""

    paths: list[str]  # stored relative to the view, unless they are URLs or loaders' names
    dtype: str | None
    eos_id: int | None
    partial: bool
    splits: dict[str, dict[str, BaseSource]]


@dataclass(frozen=True)
class ViewSource:
    tokens: int
    documents: int
    lengths: list[int]  # a histogram, as a built source has
    bases: list[str]  # the sources of the base that its documents come from
    checksum: str  # of its tables, without the numbers that point at columns
    pieces: int | None = None  # None if each document is one piece


@dataclass(frozen=True)
class View:
    base: Base
    tokenizer: str | None  # a location, stored as the base's are, or a name on the Hub
    commands: list[list[str]]  # that made it from the base, less their inputs and `--out`
    weights: dict[str, str] | None
    widths: list[int]  # in bytes, of the numbers of a record
    splits: dict[str, dict[str, ViewSource]]  # in the order of `view.rows`
    removed: Removed = field(default_factory=dict)
    # The same counts for each of the last commands. Version 2 did not record them.
    removed_by: list[Removed] = field(default_factory=list)
    chosen_by: list[list[str]] = field(default_factory=list)  # each file read: name, and hash
    column_bytes: int = 0  # the size of COLUMNS, if it has that file
    files: dict[str, str] = field(default_factory=dict)  # checksums, of SUMS and REMOVED

    @property
    def sources(self) -> dict[str, ViewSource]:
        """The sources of the training split."""
        return self.splits[TRAIN]

    def to_bytes(self) -> bytes:
        return signed_bytes({"format": "tokenmill", "version": VERSION, VIEW: asdict(self)})

    def checked_sizes(self) -> dict[str, int]:
        """Return the size of each file whose blocks `view.sum` covers, in its order."""
        sources = [source for of in self.splits.values() for source in of.values()]
        rows = sum(source_bytes(one.documents, one.pieces, self.widths) for one in sources)
        return {ROWS: rows, COLUMNS: self.column_bytes} if self.column_bytes else {ROWS: rows}


def page_size(records: int) -> int:
    return max(_SHORTEST_PAGE, -(-records // _MOST_PAGES))


def table_bytes(records: int, widths: Sequence[int]) -> int:
    return (records + 1) * sum(widths) + -(-records // page_size(records)) * PAGE_START.itemsize


def document_widths(widths: Sequence[int]) -> list[int]:
    """Return the widths in a table of documents. Pieces never outnumber tokens plus documents."""
    return [widths[0], max(widths[0], widths[2])]


def source_bytes(documents: int, pieces: int | None, widths: Sequence[int]) -> int:
    if pieces is None:
        return table_bytes(documents, widths)
    return table_bytes(pieces, widths) + table_bytes(documents, document_widths(widths))


def encode_records(columns: Sequence[Offsets], widths: Sequence[int]) -> NDArray[np.uint8]:
    as_bytes = (np.ascontiguousarray(c, "<i8").view(np.uint8).reshape(-1, 8) for c in columns)
    return np.hstack([column[:, :width] for column, width in zip(as_bytes, widths, strict=True)])


def decode_records(data: NDArray[np.uint8], widths: Sequence[int], column: int) -> Offsets:
    """Return one number of each record. `data` has eight spare bytes at its end."""
    size = sum(widths)
    words = np.ndarray(((len(data) - 8) // size,), "<i8", data, sum(widths[:column]), (size,))
    found: Offsets = words & ((1 << 8 * widths[column]) - 1)
    return found


def parse_view(values: dict[str, Any], folder: str) -> View:
    """Check the values of a view's manifest. Its checksum shows only that its writer meant them."""
    try:
        given = dict(values[VIEW])
        base = dict(given.pop("base"))
        base["splits"] = _typed_sources(base["splits"], BaseSource)
        splits = {TRAIN: given.pop("sources")} if values["version"] == 2 else given.pop("splits")
        view = View(base=Base(**base), splits=_typed_sources(splits, ViewSource), **given)
        check_weights(view.weights)
        sources = [source for of in view.splits.values() for source in of.values()]
        counts = [n for one in sources for n in (one.tokens, one.documents, one.pieces or 0)]
        is_sound = (
            view.sources
            and view.splits.keys() <= view.base.splits.keys()
            and all(NAME.fullmatch(name) for of in view.splits.values() for name in of)
            and all(type(n) is int and 0 <= n < 1 << 56 for n in [*counts, view.column_bytes])
            and len(view.widths) == (4 if view.column_bytes else 3)
            and all(type(width) is int and 0 < width < 8 for width in view.widths)
            and all(isinstance(path, str) for path in view.base.paths)
            and view.files.keys() == {SUMS, REMOVED}
        )
        if not is_sound:
            raise ValueError("a name or a count is impossible")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        location = storage.join(folder, MANIFEST)
        raise DataError(f"{location} is not a valid view: {error}. Make it again.") from None
    return view


def _typed_sources(splits: dict[str, Any], kind: type) -> dict[str, dict[str, Any]]:
    return {
        split: {name: kind(**source) for name, source in sources.items()}
        for split, sources in splits.items()
    }


def as_stored(location: str, folder: str) -> str:
    """Spell a pinned location as the view in `folder` stores it. `storage.follow` undoes this."""
    if not os.path.isabs(location) or catalogue.bundled_name(location):
        return location
    # A link to the base itself stays one, and may be pointed at a copy.
    parent, name = os.path.split(location)
    real = os.path.join(os.path.realpath(parent), name)
    return "./" + os.path.relpath(real, os.path.realpath(folder)).replace(os.sep, "/")
