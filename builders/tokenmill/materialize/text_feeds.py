"""Feeds of text: files in units, validation by content hash or holdout, and shares of a budget."""

import math
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa
import xxhash

from tokenmill import documents, storage
from tokenmill.documents import Filter, ReadOptions, ReadReport, arrays
from tokenmill.errors import DataError
from tokenmill.formats.manifest import Input, InputFile
from tokenmill.formats.protocol import Offsets
from tokenmill.materialize.feed import VALIDATION, Batch, Chunk, Drops, Feed, Lane
from tokenmill.materialize.options import VAL_TOKENS, Shape
from tokenmill.order import derive_key, permute
from tokenmill.recipes import Group

_COUNTED = ("empty", "null", "surrogates")


@dataclass(frozen=True)
class FileUnit:
    """What every unit of files has, be they text or ids."""

    unit: documents.Unit

    @property
    def size(self) -> int:
        return self.unit.size

    @property
    def key(self) -> str:
        return repr([(p.file.name, p.file.size, p.start, p.stop) for p in self.unit.pieces])

    @property
    def files(self) -> list[str]:
        return [piece.file.name for piece in self.unit.pieces]

    def prefetch(self) -> None:
        pass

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


@dataclass(frozen=True)
class TextUnit(FileUnit):
    options: ReadOptions
    selections: Mapping[str, tuple[Filter, ...]]
    split: str
    val_ratio: float

    def read(self) -> Generator[Batch, None, None]:
        report = ReadReport()
        texts = documents.read_unit(self.unit, self.options, report, self.selections)
        with closing(texts):
            yield from route(texts, report, list(self.selections), self.split, self.val_ratio)


def route(
    batches: Iterable[Mapping[str, pa.Array]],
    report: ReadReport,
    sources: Sequence[str],
    split: str,
    val_ratio: float,
) -> Generator[Batch, None, None]:
    """Send each document to its lane, and note which batch each of `report`'s drops came with."""
    seen = dict.fromkeys(sources, 0)
    counted = dict.fromkeys(_COUNTED, 0)
    losses = notes = 0

    def drops() -> Drops | None:
        nonlocal counted, losses, notes
        now = {name: getattr(report, name) for name in _COUNTED}
        counts = {name: now[name] - counted[name] for name in _COUNTED if now[name] > counted[name]}
        new = Drops(dict(seen), counts, report.losses[losses:], report.notes[notes:])
        counted, losses, notes = now, len(report.losses), len(report.notes)
        return new if new.counts or new.losses or new.notes else None

    for batch in batches:
        chunks, dropped = {}, drops()
        for source, texts in batch.items():
            positions = seen[source] + np.arange(len(texts))
            seen[source] += len(texts)
            if val_ratio and (held := documents.is_validation(texts, val_ratio)).any():
                chunks[Lane(VALIDATION, source)] = _chunk(arrays.keep(texts, held), positions[held])
                texts, positions = arrays.keep(texts, ~held), positions[~held]
            if len(texts):
                chunks[Lane(split, source)] = _chunk(texts, positions)
        batch = texts = None  # type: ignore[assignment]  # only `chunks` may hold the text
        yield Batch(chunks, report.position, dropped, report.fetched)
    yield Batch({}, report.position, drops(), report.fetched)


def _chunk(texts: pa.Array, positions: Offsets) -> Chunk:
    bounds = arrays.offsets_of(texts)
    data = np.frombuffer(texts.buffers()[2], np.uint8)[bounds[0] : bounds[-1]]
    return Chunk(data, np.diff(bounds), positions)


def as_texts(chunk: Chunk) -> pa.Array:
    return arrays.strings(chunk.data, np.concatenate([[0], np.cumsum(chunk.lengths)]))


def stated_weights(groups: Sequence[Group]) -> dict[str, Fraction] | None:
    if any(group.weights is None for group in groups):
        return None
    return {name: w for group in groups for name, w in (group.weights or {}).items()}


def divide(total: int | None, weights: Mapping[str, Fraction]) -> dict[str, int | None]:
    """Each source's share of `total`, rounded up."""
    whole = sum(weights.values()) or 1
    return {
        name: None if total is None else math.ceil(total * weight / whole)
        for name, weight in weights.items()
    }


def reading_order(count: int, shape: Shape, name: str) -> list[int]:
    """Shuffled under a budget, because the first files of a crawl are a biased sample."""
    if shape.tokens is None or shape.in_order or not count:
        return list(range(count))
    order: list[int] = permute(
        np.arange(count), count, derive_key(shape.seed, "units", name)
    ).tolist()
    return order


def text_feeds(groups: Sequence[Group], shape: Shape) -> list[Feed]:
    weights = stated_weights(groups) or {
        name: Fraction(sum(file.size for file in group.train), len(group.selections))
        for group in groups
        for name in group.selections
    }
    shares = divide(shape.tokens, weights)
    side_shares = divide(shape.val_tokens, weights)
    holdout_shares = divide(shape.val_tokens or VAL_TOKENS, weights)
    feeds = []
    for group in groups:
        caps = {Lane("train", name): shares[name] for name in group.selections}
        if shape.val_ratio and group.holdout is None:
            caps |= {Lane(VALIDATION, name): side_shares[name] for name in group.selections}
        feeds.append(_feed(group, "train", caps, shape))
        if shape.val_ratio and group.holdout:
            caps = {Lane(VALIDATION, name): holdout_shares[name] for name in group.selections}
            feeds.append(_feed(group, VALIDATION, caps, shape))
    return feeds


def _feed(group: Group, split: str, caps: dict[Lane, int | None], shape: Shape) -> Feed:
    holdout = split == VALIDATION
    files = (group.holdout or ()) if holdout else group.train
    units = documents.plan_units(files, group.options, documents.UNIT_BYTES)
    if not (holdout or group.fixed_order):
        units = [units[i] for i in reading_order(len(units), shape, group.name)]
    ratio = shape.val_ratio if group.holdout is None else 0.0
    filters = {name: [asdict(f) for f in chosen] for name, chosen in group.selections.items()}
    return Feed(
        origin=origin_of(group),
        split=split,
        caps=caps,
        units=[TextUnit(unit, group.options, group.selections, split, ratio) for unit in units],
        files=files,
        settings=asdict(group.options) | {"filters": filters, "fixed_order": group.fixed_order},
        holdout=holdout,
        revisions=group.revisions,
        passed_over=() if holdout else group.passed_over,
    )


def origin_of(group: Group) -> Input:
    return Input(
        name=group.name,
        sources=list(group.selections),
        listed=len(group.train) + len(group.holdout or ()),
        repo=group.repo,
        revision=group.revision,
        license=group.license,
    )
