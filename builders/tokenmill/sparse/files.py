"""Find positions under a path, and describe or check them. Opening reads only the headers."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any, cast

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError, UsageError
from tokenmill.formats.built import BuiltSource, open_built
from tokenmill.formats.corpus import Corpus
from tokenmill.sparse.built import BuiltPositions
from tokenmill.sparse.dense import DenseFile
from tokenmill.sparse.positions import Chain, PositionSource, runs, spread, targets_of
from tokenmill.splits import (
    TEST,
    TRAIN,
    VALIDATION,
    Naming,
    position_file_splits,
    split_of,
    with_folders,
)
from tokenmill.storage import shown

Path = str | bytes | os.PathLike[str]
Paths = Path | Iterable[Path]
Named = list[tuple[str, PositionSource]]

_SUFFIXES = (".binpack", ".bin")
_FILES_SNIFFED = 32


def _has_magic(file: storage.File) -> bool:
    return file.size >= 4 and storage.read_bytes(file.url, 0, 4) == b"BINP"


def _candidates(location: str) -> list[storage.File]:
    """List the visible files of a folder or glob, with numbers in names in numeric order."""
    files = [file for file in storage.list_files(location) if "/." not in f"/{file.name}"]
    return sorted(
        files,
        key=lambda file: [
            int(part) if odd % 2 else part
            for odd, part in enumerate(re.split("([0-9]+)", file.name))
        ],
    )


def find_files(location: str) -> list[storage.File]:
    """List the BINPACK files of a file, folder or glob."""
    if file := storage.stat(location):
        return [file]
    files = _candidates(location)
    # A file that is named as data must be data: a damaged one is never passed over.
    found = [f for f in files if PurePosixPath(f.name).suffix.lower() in _SUFFIXES or _has_magic(f)]
    if not found:
        cause = "holds no BINPACK files" if files else "does not exist, or is empty"
        raise NotFoundError(f"{shown(location)} {cause}, so there are no samples. Check the path.")
    return found


def open_splits(*paths: Path, naming: Naming = Naming.SPLITS) -> dict[str, Named]:
    """Open named readers by split. The names of all the files together decide their splits."""
    opened: list[dict[str, Named] | storage.File] = []
    only_files = True
    for location in (storage.pin(os.fsdecode(path)) for path in paths):
        is_file = storage.stat(location) is not None
        only_files &= is_file
        corpus = None if is_file else open_built(location, storage.Cache())
        opened += [_built_splits(location, corpus)] if corpus else find_files(location)
    files = [(each.url, each.name) for each in opened if isinstance(each, storage.File)]
    named = [split or TRAIN for split in position_file_splits(with_folders(files), naming)]
    if len(files) == len(opened) and len(set(named)) == 1 and (only_files or TEST in named):
        named = [TRAIN] * len(files)  # they are all that was given
    by_url = {url: split for (url, _), split in zip(files, named, strict=True)}
    splits: dict[str, Named] = {TRAIN: [], VALIDATION: []}
    for each in opened:
        if isinstance(each, storage.File):
            each = {by_url[each.url]: [(shown(each.url), DenseFile(each))]}
        for split, readers in each.items():
            splits.setdefault(TRAIN if naming is Naming.NOTHING else split, []).extend(readers)
    return {split: readers for split, readers in splits.items() if readers}


def _built_splits(location: str, corpus: Corpus) -> dict[str, Named]:
    if not (corpus.manifest and corpus.manifest.targets):
        raise DataError(
            f"{shown(location)} holds tokens, not positions with targets. Read it with "
            "TokenStream, or make a sparse dataset with `tokenmill build loaders/binpack`."
        )
    name = shown(location)
    return {
        split: [
            (name, BuiltPositions(cast(BuiltSource, t), name))
            for t in corpus.sources(split).values()
        ]
        for split in corpus.splits
    }


def chain(named: Named) -> Chain:
    """Join readers into one sequence. They must agree on their features, and hold a position."""
    if not named:
        raise UsageError("No files were given, so there are no samples.")
    first_name, first = named[0]
    for name, reader in named:
        if reader.features != first.features:
            raise DataError(
                f"{name} has {reader.features:,} features, but {first_name} has "
                f"{first.features:,}. Files that are read together need the same feature set."
            )
    joined = Chain([reader for _, reader in named])
    if not len(joined):
        others = f", nor in the other {len(named) - 1:,} files" if len(named) > 1 else ""
        raise DataError(f"There are no samples in {first_name}{others}: the count is 0.")
    return joined


def choose(splits: dict[str, Named], split: str | None, path: Path) -> Named:
    """Pick the readers of `split`: by default the only split there is, or else the training one."""
    if split is None:
        split = next(iter(splits)) if len(splits) == 1 else TRAIN
    chosen = splits.get(split) or splits.get(split_of(split))
    if chosen is None:
        raise UsageError(
            f"{shown(os.fsdecode(path))} has no split {split!r}. It has: {', '.join(splits)}."
        )
    return chosen


def _is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def as_list(paths: Paths) -> list[Path]:
    listed: list[Any] = (
        list(paths) if isinstance(paths, Iterable) and not _is_path(paths) else [paths]
    )
    for path in listed:
        if not _is_path(path):
            raise UsageError(
                f"{path!r:.80} is not a path. Give a file or folder, or a list of them."
            )
    return listed


def open_positions(
    paths: Paths, split: str | None = None, naming: Naming = Naming.SPLITS
) -> tuple[PositionSource, str]:
    """Open all of `paths` as one sequence. Return it, and a name for messages."""
    listed = as_list(paths)
    # Release 0.2 judged each path alone.
    groups = [[path] for path in listed] if naming is Naming.AS_IN_0_2 or not listed else [listed]
    named = [
        e for some in groups for e in choose(open_splits(*some, naming=naming), split, some[0])
    ]
    return chain(named), named[0][0]


def is_binpack(path: Path) -> bool:
    """Tell whether this is a file that claims to be BINPACK, or a folder or glob of such files."""
    location = storage.pin(os.fsdecode(path))
    file = storage.stat(location)
    if file is None and storage.stat(storage.join(location, "manifest.json")):
        return False
    files = [file] if file else _candidates(location)[:_FILES_SNIFFED]
    return any(file.name.lower().endswith(".binpack") or _has_magic(file) for file in files)


def describe(path: Path) -> dict[str, Any]:
    """Give counts from the headers, and statistics of a few positions spread over the data."""
    splits = open_splits(path)
    named = [entry for entries in splits.values() for entry in entries]
    reader = chain(named)
    sample = spread(reader)
    targets = targets_of(sample)
    finite = targets[np.isfinite(targets)]
    dense = [part.file for _, part in named if isinstance(part, DenseFile)]
    return {
        "format": "binpack",
        "dtype": "uint8",
        "tokens": None,
        "documents": len(reader),
        "features": reader.features,
        "files": len(dense),
        "bytes": sum(file.size for file in dense),
        "splits": {
            split: {"documents": sum(len(part) for _, part in entries)}
            for split, entries in splits.items()
        },
        "sample": {
            "positions": len(sample.lengths),
            "fewest_features": int(sample.lengths.min()),
            "mean_features": round(float(sample.lengths.mean()), 1),
            "most_features": int(sample.lengths.max()),
            "lowest_target": float(str(finite.min())) if len(finite) else None,
            "highest_target": float(str(finite.max())) if len(finite) else None,
            "first_indices": sample.content.row(0)[:64].tolist(),
        },
    }


def check(path: Path) -> Iterator[str]:
    """Read everything, and yield what would stop or spoil a training run."""
    location = storage.pin(os.fsdecode(path))
    named: Named = []
    if is_binpack(location):
        for file in find_files(location):
            try:
                named.append((shown(file.url), DenseFile(file)))
            except DataError as error:
                yield str(error)
        if not named:
            return
    else:
        named = [entry for entries in open_splits(location).values() for entry in entries]
    try:
        chain(named)
    except DataError as error:
        yield str(error)
    for name, reader in named:
        try:
            yield from _check_positions(name, reader)
        except DataError as error:
            yield str(error)


def _check_positions(name: str, reader: PositionSource) -> Iterator[str]:
    found: dict[str, tuple[int, int]] = {}
    for first, positions in runs(reader, 0, len(reader)):
        owners = np.repeat(np.arange(len(positions.lengths)), positions.lengths)
        indices, targets = positions.content.values, targets_of(positions)
        falls = (indices[1:] <= indices[:-1]) & (owners[1:] == owners[:-1])
        faults = {
            "a target that is NaN or infinite": np.flatnonzero(~np.isfinite(targets)),
            "indices that do not ascend": np.unique(owners[1:][falls]),
        }
        for fault, rows in faults.items():
            if len(rows):
                start, count = found.get(fault, (first + int(rows[0]), 0))
                found[fault] = start, count + len(rows)
    for fault, (start, count) in found.items():
        yield f"{name}: {count:,} of its positions have {fault}; the first is position {start:,}."
