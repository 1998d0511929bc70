"""Feeds from files of documents, be they text or a column of ids."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import pyarrow as pa
import xxhash

from tokenmill import documents, storage
from tokenmill.building.feed import (
    NOT_HASHED,
    Feed,
    Unit,
    by_split,
    in_reserve,
    keep_settings,
    mask_settings,
)
from tokenmill.building.sampling import Sample, sample_of
from tokenmill.building.spec import BuildSpec
from tokenmill.building.widening import KnownTypes, naming_input
from tokenmill.documents import Filter, ReadOptions, ReadReport
from tokenmill.documents.documents import Documents
from tokenmill.documents.kept import INPUT_FILE, INPUT_ROW, ColumnsOutgrown, KeptFields
from tokenmill.documents.reading import Render
from tokenmill.documents.survey import survey_pieces, survey_sources
from tokenmill.documents.units import LineCounter
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.manifest import InputFile, InputRecord
from tokenmill.order import derive_key
from tokenmill.recipes import Group
from tokenmill.splits import TRAIN, VALIDATION, token_file_splits
from tokenmill.storage import File

# Under a budget, small files share a unit only up to this share of the input, or these bytes.
_SAMPLED_RUNS, _SMALLEST_RUN = 256, 1 << 20
_FEW_TOKENS = 50_000_000  # beside more, what is fetched ahead in vain is of no account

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
    gradual: bool = False  # a sample may take only its start, so it is read in small steps at first
    likely_bytes: int | None = None

    @property
    def size(self) -> int:
        return self.unit.size

    @property
    def key(self) -> str:
        pieces = (
            f"('{p.file.name}', {p.file.size}, {p.start}, {p.stop})" for p in self.unit.pieces
        )
        return f"[{', '.join(pieces)}]"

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
            gradual=self.gradual,
            likely_bytes=self.likely_bytes,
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

    def hashes_if_cut_short(self) -> list[InputFile] | None:
        """Leave local files unhashed, since a sample reads a few MB of each of many large ones."""
        if not self.gradual:
            return None
        return [
            InputFile(f.name, f.size, f.version if storage.is_remote(f.url) else NOT_HASHED)
            for f in (piece.file for piece in self.unit.pieces)
        ]

    def expecting(self, tokens: int) -> Unit:
        if not self.gradual or tokens > _FEW_TOKENS:
            return self
        return replace(self, likely_bytes=tokens // 3)  # even compressed, a token takes that much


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


def file_feeds(groups: Sequence[Group], spec: BuildSpec) -> list[Feed]:
    fields = [documents.id_field(g.train[0], g.options) if g.train else None for g in groups]
    if not any(fields):
        return [
            feed for group in groups for feed in _text_feeds(group, spec) + _unused(group, None)
        ]
    if not all(fields):
        raise UsageError("Some of these sources hold text and some hold ids. Build them apart.")
    pairs = zip(groups, fields, strict=True)
    return by_split(
        [
            feed
            for group, field in pairs
            for feed in _id_feeds(group, field, spec) + _unused(group, field)
        ]
    )


def _text_feeds(group: Group, spec: BuildSpec) -> list[Feed]:
    """Make a feed for each split. Sources that share their files are read together, once."""
    kept = _kept_fields(group, None, spec.known_types)
    feeds = [_feed(group, TRAIN, group.train, group.selections, None, kept, spec)]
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


def _id_feeds(group: Group, field: str | None, spec: BuildSpec) -> list[Feed]:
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
    kept = _kept_fields(group, field, spec.known_types)
    return [
        _feed(group, split, files[split], {source: ()}, field, kept, spec)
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
    spec: BuildSpec | None = None,
) -> Feed:
    keep = group.keep
    units, sample = _plan(group, files, spec if split == TRAIN else None)
    in_part = sample.quotas(0) if sample else {}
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
    make_unit = partial(
        _FileUnit,
        options=group.options,
        selections=selections,
        id_field=id_field,
        input=group.name,
        kept=kept,
        lines=lines,
    )
    return Feed(
        origin,
        split,
        list(selections),
        [
            make_unit(units[place], gradual=number in in_part)
            for number, place in enumerate(sample.order if sample else range(len(units)))
        ],
        is_text=id_field is None,
        files=files,
        is_chat=group.options.messages is not None,
        settings=settings | keep_settings(kept),
        kept={**kept} | {INPUT_FILE: pa.string(), INPUT_ROW: pa.int64()} if keep else {},
        fixed_order=group.fixed_order,
        sample=sample,
        revisions=group.revisions,
        hashed_validation=id_field is None and group.holdout is None,
    )


def _plan(
    group: Group, files: Sequence[File], spec: BuildSpec | None
) -> tuple[list[documents.PieceRun], Sample | None]:
    """Cut files into units. If `spec` has a budget that is free to sample them, plan that too."""
    cut = partial(
        documents.plan_units, files, group.options, documents.UNIT_BYTES, numbered=bool(group.keep)
    )
    if not (spec and spec.tokens) or spec.in_order or spec.whole_units or group.fixed_order:
        return cut(), None
    units = cut(run_bytes=max(_SMALLEST_RUN, sum(file.size for file in files) // _SAMPLED_RUNS))
    if len(units) < 2:
        return units, None
    return units, sample_of(units, derive_key(spec.seed, "units", group.name))


def _text_settings(group: Group) -> dict[str, Any]:
    filters = {name: [asdict(f) for f in chosen] for name, chosen in group.selections.items()}
    return asdict(group.options) | {"filters": filters, "fixed_order": group.fixed_order}
