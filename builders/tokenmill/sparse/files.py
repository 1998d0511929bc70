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
from tokenmill.sparse.built import BuiltPositions
from tokenmill.sparse.dense import DenseFile
from tokenmill.sparse.positions import Chain, PositionSource, runs, spread, targets_of
from tokenmill.splits import TRAIN, VALIDATION, split_of, token_file_splits
from tokenmill.storage import shown

Path = str | bytes | os.PathLike[str]
Paths = Path | Iterable[Path]
Named = list[tuple[str, PositionSource]]

_SUFFIXES = (".binpack", ".bin")
_FILES_SNIFFED = 32


def _has_magic(file: storage.File) -> bool:
    return file.size >= 4 and storage.read_bytes(file.url, 0, 4) == b"BINP"


def _candidates(location: str) -> list[storage.File]:
    """The visible files of a folder or glob, with numbers in names in numeric order."""
    files = [file for file in storage.list_files(location) if "/." not in f"/{file.name}"]
    return sorted(
        files,
        key=lambda file: [
            int(part) if odd % 2 else part
            for odd, part in enumerate(re.split("([0-9]+)", file.name))
        ],
    )


def _is_held_out(name: str) -> bool:
    """Each word is judged alone, so `eval` and `test80`, usual in chess data, never count."""
    return any(token_file_splits([word]) == [VALIDATION] for word in re.split("[^a-zA-Z]", name))


def find_files(location: str) -> dict[str, list[storage.File]]:
    """The BINPACK files of a file, folder or glob, by split.

    In a folder or glob, a word such as `val` or `heldout` in its name holds a file out.
    """
    if file := storage.stat(location):
        return {TRAIN: [file]}
    splits: dict[str, list[storage.File]] = {TRAIN: [], VALIDATION: []}
    files = _candidates(location)
    for file in files:
        # A file that is named as data must be data: a damaged one is never passed over.
        if PurePosixPath(file.name).suffix.lower() in _SUFFIXES or _has_magic(file):
            splits[VALIDATION if _is_held_out(file.name) else TRAIN].append(file)
    if not any(splits.values()):
        found = "holds no BINPACK files" if files else "does not exist, or is empty"
        raise NotFoundError(f"{shown(location)} {found}, so there are no samples. Check the path.")
    return {split: files for split, files in splits.items() if files}


def open_splits(path: Path) -> dict[str, Named]:
    """Named readers, by split."""
    location = storage.pin(os.fsdecode(path))
    corpus = None if storage.stat(location) else open_built(location, storage.Cache())
    if corpus is None:
        return {
            split: [(shown(file.url), DenseFile(file)) for file in files]
            for split, files in find_files(location).items()
        }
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
    """One sequence, if the readers agree on the number of features and hold a position."""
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
    """Without `split`, the only split there is, or else the training one."""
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


def open_positions(paths: Paths, split: str | None = None) -> tuple[PositionSource, str]:
    """All of `paths` as one sequence, and a name for messages."""
    listed: list[Any] = (
        list(paths) if isinstance(paths, Iterable) and not _is_path(paths) else [paths]
    )
    for path in listed:
        if not _is_path(path):
            raise UsageError(
                f"{path!r:.80} is not a path. Give a file or folder, or a list of them."
            )
    named = [entry for path in listed for entry in choose(open_splits(path), split, path)]
    return chain(named), named[0][0]


def is_binpack(path: Path) -> bool:
    """Whether this is a file that claims to be BINPACK, or a folder or glob of such files."""
    location = storage.pin(os.fsdecode(path))
    file = storage.stat(location)
    if file is None and storage.stat(storage.join(location, "manifest.json")):
        return False
    files = [file] if file else _candidates(location)[:_FILES_SNIFFED]
    return any(file.name.lower().endswith(".binpack") or _has_magic(file) for file in files)


def describe(path: Path) -> dict[str, Any]:
    """Counts from the headers, and statistics of a few positions spread over the data."""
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
        for files in find_files(location).values():
            for file in files:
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
