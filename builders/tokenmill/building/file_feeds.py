"""Feeds from files of documents, be they text or a column of ids."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from typing import Any

import pyarrow as pa
import xxhash

from tokenmill import documents, storage
from tokenmill.building.feed import Feed, Unit, by_split, in_reserve, keep_settings, mask_settings
from tokenmill.building.widening import KnownTypes, naming_input
from tokenmill.documents import Filter, ReadOptions, ReadReport
from tokenmill.documents.documents import Documents
from tokenmill.documents.kept import INPUT_FILE, INPUT_ROW, ColumnsOutgrown, KeptFields
from tokenmill.documents.reading import Render
from tokenmill.documents.survey import survey_pieces, survey_sources
from tokenmill.documents.units import LineCounter
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.manifest import InputFile, InputRecord
from tokenmill.recipes import Group
from tokenmill.splits import TRAIN, VALIDATION, token_file_splits
from tokenmill.storage import File

# Every manifest names these. It names other options only when they are given.
_ALWAYS_RECORDED = ("text_field", "separator", "encoding", "on_error", "explode")

_Batches = Generator[dict[str, Documents], None, None]


@dataclass(frozen=True)
class _FileUnit(Unit):
    unit: documents.PieceRun
    options: ReadOptions
    selections: Mapping[str, tuple[Filter, ...]]
    id_field: str | None
    input: str  # the name of the input that it is part of
    kept: KeptFields
    lines: LineCounter | None  # only in the driver, and only if rows are numbered
    render: Render | None = None

    @property
    def size(self) -> int:
        return self.unit.size

    @property
    def key(self) -> str:
        return repr([(p.file.name, p.file.size, p.start, p.stop) for p in self.unit.pieces])

    @property
    def files(self) -> list[str]:
        return [piece.file.name for piece in self.unit.pieces]

    def read(self, report: ReadReport) -> _Batches:
        batches = documents.read_documents(
            self.unit,
            self.options,
            report,
            self.selections,
            ids=self.id_field,
            keep=self.kept,
            places=self.kept.is_wanted,
            render=self.render,
        )
        with naming_input(self.input, self.kept):
            try:
                yield from batches
            except ColumnsOutgrown as error:
                # Learn all that this unit needs, so that the build starts again only once for it.
                kept = self.kept.widened(error.types)
                kept = survey_pieces(self.unit.pieces, self.options, kept, self.id_field)
                error.types = kept.types
                raise

    def rendering(self, render: Render) -> Unit:
        return replace(self, render=render)

    def for_task(self) -> Unit:
        return replace(self, unit=self.lines.placed(self.unit), lines=None) if self.lines else self

    def hashes(self) -> list[InputFile]:
        return [InputFile(p.file.name, p.file.size, _hash(p)) for p in self.unit.pieces]


def _hash(piece: documents.Piece) -> str:
    file = piece.file
    if storage.is_remote(file.url):
        return file.version
    state = xxhash.xxh3_64()
    with storage.open_read(file, piece.start, piece.stop) as stream:
        for offset in range(piece.start, piece.stop, 1 << 20):
            state.update(stream.read(min(1 << 20, piece.stop - offset)))
    now = storage.stat(file.url)
    if now is None or (now.size, now.version) != (file.size, file.version):
        raise DataError(f"{file.url} changed during the build. Run it again with --overwrite.")
    return state.hexdigest()


def stated_weights(groups: Sequence[Group]) -> dict[str, Fraction] | None:
    if any(group.weights is None for group in groups):
        return None
    return {name: w for group in groups for name, w in (group.weights or {}).items()}


def file_feeds(groups: Sequence[Group], known: KnownTypes) -> list[Feed]:
    fields = [documents.id_field(g.train[0], g.options) if g.train else None for g in groups]
    if not any(fields):
        return [
            feed for group in groups for feed in _text_feeds(group, known) + _unused(group, None)
        ]
    if not all(fields):
        raise UsageError("Some of these sources hold text and some hold ids. Build them apart.")
    pairs = zip(groups, fields, strict=True)
    return by_split(
        [
            feed
            for group, field in pairs
            for feed in _id_feeds(group, field, known) + _unused(group, field)
        ]
    )


def _text_feeds(group: Group, known: KnownTypes) -> list[Feed]:
    """Make a feed for each split. Sources that share their files are read together, once."""
    kept = _kept_fields(group, None, known)
    feeds = [_feed(group, TRAIN, group.train, group.selections, None, kept)]
    if group.holdout:
        feeds.append(_feed(group, VALIDATION, group.holdout, group.selections, None, kept))
    return feeds


def _unused(group: Group, id_field: str | None) -> list[Feed]:
    """Make a feed for the reserve of the held-out files that no split takes, such as test files.

    Their documents are held out whatever the filters say, and need none of the kept fields.
    """
    if not group.unused_held_out:
        return []
    source, bare = next(iter(group.selections)), replace(group, keep=())
    return [
        _feed(
            bare,
            in_reserve("other.files"),
            group.unused_held_out,
            {source: ()},
            id_field,
            KeptFields(),
        )
    ]


def _id_feeds(group: Group, field: str | None, known: KnownTypes) -> list[Feed]:
    """Make a feed for each source and split. Names divide the files, as they do token files."""
    if any(group.selections.values()):
        raise UsageError(
            f"{group.name!r} holds ids, which are copied as they are. Remove its filters."
        )
    files: dict[str, list[File]] = {}
    named = token_file_splits([file.name for file in group.train], group.naming)
    for file, split in zip(group.train, named, strict=True):
        files.setdefault(split or TRAIN, []).append(file)
    for file in group.holdout or ():
        files.setdefault(VALIDATION, []).append(file)
    kept = _kept_fields(group, field, known)
    return [
        _feed(group, split, files[split], {source: ()}, field, kept)
        for source in group.selections
        for split in files
    ]


def _kept_fields(group: Group, id_field: str | None, known: KnownTypes) -> KeptFields:
    sources = [(group.train, group.options), (group.holdout or (), group.options)]
    return known.settle(
        group.name,
        KeptFields.untyped(group.keep),
        lambda kept: survey_sources(sources, kept, id_field, known.thorough),
    )


def _feed(
    group: Group,
    split: str,
    files: Sequence[File],
    selections: Mapping[str, tuple[Filter, ...]],
    id_field: str | None,
    kept: KeptFields,
) -> Feed:
    keep = group.keep
    units = documents.plan_units(files, group.options, documents.UNIT_BYTES, numbered=bool(keep))
    lines = LineCounter(units) if keep else None
    settings = {"text_field": id_field} if id_field else _text_settings(group)
    if id_field:
        settings |= mask_settings(documents.mask_fields(files[0], group.options, id_field))
    origin = InputRecord(
        name=group.name,
        sources=list(group.selections),
        listed=len(group.train) + len(group.holdout or ()),
        repo=group.repo,
        revision=group.revision,
        license=group.license,
    )
    return Feed(
        origin,
        split,
        list(selections),
        [
            _FileUnit(unit, group.options, selections, id_field, group.name, kept, lines)
            for unit in units
        ],
        is_text=id_field is None,
        files=files,
        is_chat=group.options.messages is not None,
        settings=settings | keep_settings(kept),
        kept={**kept} | {INPUT_FILE: pa.string(), INPUT_ROW: pa.int64()} if keep else {},
        fixed_order=group.fixed_order,
        revisions=group.revisions,
        hashed_validation=id_field is None and group.holdout is None,
    )


def _text_settings(group: Group) -> dict[str, Any]:
    options = {
        name: value
        for name, value in asdict(group.options).items()
        if value or name in _ALWAYS_RECORDED
    }
    filters = {name: [asdict(f) for f in chosen] for name, chosen in group.selections.items()}
    return options | {"filters": filters, "fixed_order": group.fixed_order}
