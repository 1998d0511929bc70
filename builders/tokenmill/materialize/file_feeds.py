"""Feeds from files of documents, be they text or a column of ids."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

import xxhash

from tokenmill import documents, storage
from tokenmill.documents import Filter, ReadOptions, ReadReport
from tokenmill.documents.documents import Documents
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.manifest import Input, InputFile
from tokenmill.materialize.feed import Feed, Unit, by_split
from tokenmill.recipes import Group
from tokenmill.splits import TRAIN, VALIDATION, token_file_splits
from tokenmill.storage import File

# Every manifest names these. It names other options only when they are given.
_ALWAYS_RECORDED = ("text_field", "separator", "encoding", "on_error", "explode")


@dataclass(frozen=True)
class _FileUnit(Unit):
    unit: documents.Unit
    options: ReadOptions
    selections: Mapping[str, tuple[Filter, ...]]
    id_field: str | None

    @property
    def size(self) -> int:
        return self.unit.size

    @property
    def key(self) -> str:
        return repr([(p.file.name, p.file.size, p.start, p.stop) for p in self.unit.pieces])

    @property
    def files(self) -> list[str]:
        return [piece.file.name for piece in self.unit.pieces]

    def read(self, report: ReadReport) -> Generator[dict[str, Documents], None, None]:
        return documents.read_documents(
            self.unit, self.options, report, self.selections, ids=self.id_field
        )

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


def file_feeds(groups: Sequence[Group]) -> list[Feed]:
    fields = [documents.id_field(g.train[0], g.options) if g.train else None for g in groups]
    if not any(fields):
        return [feed for group in groups for feed in _text_feeds(group)]
    if not all(fields):
        raise UsageError("Some of these sources hold text and some hold ids. Build them apart.")
    pairs = zip(groups, fields, strict=True)
    return by_split([feed for group, field in pairs for feed in _id_feeds(group, field)])


def _text_feeds(group: Group) -> list[Feed]:
    """Sources that share their files are read together, once."""
    feeds = [_feed(group, TRAIN, group.train, group.selections, None)]
    if group.holdout:
        feeds.append(_feed(group, VALIDATION, group.holdout, group.selections, None))
    return feeds


def _id_feeds(group: Group, field: str | None) -> list[Feed]:
    """Files of ids are split by their names, as token files are."""
    if any(group.selections.values()):
        raise UsageError(
            f"{group.name!r} holds ids, which are copied as they are. Remove its filters."
        )
    files: dict[str, list[File]] = {}
    named = token_file_splits([file.name for file in group.train])
    for file, split in zip(group.train, named, strict=True):
        files.setdefault(split or TRAIN, []).append(file)
    for file in group.holdout or ():
        files.setdefault(VALIDATION, []).append(file)
    return [
        _feed(group, split, files[split], {source: ()}, field)
        for source in group.selections
        for split in files
    ]


def _feed(
    group: Group,
    split: str,
    files: Sequence[File],
    selections: Mapping[str, tuple[Filter, ...]],
    id_field: str | None,
) -> Feed:
    units = documents.plan_units(files, group.options, documents.UNIT_BYTES)
    origin = Input(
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
        [_FileUnit(unit, group.options, selections, id_field) for unit in units],
        is_text=id_field is None,
        files=files,
        settings={"text_field": id_field} if id_field else _text_settings(group),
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
