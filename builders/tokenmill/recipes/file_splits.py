"""Which of a source's files are held out, and in what order the rest are read.

A saved split, `{domain: {"train": [...], "holdout": [...]}}`, is followed only after it is held
against the files that exist. It can never put a holdout file into training.
"""

import json
import os
import random
from collections.abc import Mapping, Sequence
from typing import Any

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError, UsageError
from tokenmill.report import log, printable
from tokenmill.storage import File

Splits = Mapping[str, Mapping[str, Sequence[str]]]
FileSplits = str | os.PathLike[str] | Splits

_REMAKE = "Delete the file of splits, or leave it out, to work them out afresh."


def shuffled(files: Sequence[File], seed: int) -> list[File]:
    files = list(files)
    random.Random(seed).shuffle(files)
    return files


def read_splits(given: FileSplits) -> Splits:
    """Read the saved splits by domain, leaving out any domain whose split is empty."""
    saved: Any = given
    where = "file_splits"
    if not isinstance(given, Mapping):
        where = storage.public(given)
        try:
            data = storage.read_bytes(given)
            saved = json.loads(data) if data.strip(b"\xef\xbb\xbf \t\r\n") else {}
        except NotFoundError as error:
            raise UsageError(f"{error} Correct --file-splits, or leave it out.") from None
        except (ValueError, RecursionError) as error:
            raise DataError(f"{where} is not valid JSON ({error}). {_REMAKE}") from None
    if not isinstance(saved, Mapping) or not all(map(_well_formed, saved.values())):
        shape = '{"DOMAIN": {"train": [names], "holdout": [names]}}'
        raise DataError(f"{where} does not have the shape {shape}. {_REMAKE}")
    return {domain: split for domain, split in saved.items() if any(split.values())}


def _well_formed(split: Any) -> bool:
    return (
        isinstance(split, Mapping)
        and split.keys() <= {"train", "holdout"}
        and all(isinstance(names, list | tuple) for names in split.values())
        and all(isinstance(name, str) for names in split.values() for name in names)
    )


def follow_saved(
    domain: str, saved: Mapping[str, Sequence[str]], train: Sequence[File], holdout: Sequence[File]
) -> tuple[list[File], list[File]]:
    """Check a saved split, and apply it to the files of the recipe's `train` and `holdout`."""
    files = {file.name: file for file in (*train, *holdout)}
    saved_train, saved_holdout = saved.get("train", ()), saved.get("holdout", ())

    def stale(cause: str) -> DataError:
        return DataError(printable(f"The saved split of {domain!r} is stale: {cause}. {_REMAKE}"))

    if gone := [name for name in (*saved_train, *saved_holdout) if name not in files]:
        raise stale(f"{len(gone):,} of its files are not there, such as {gone[0]}")
    held_out = {*saved_holdout, *(file.name for file in holdout)}
    if leaked := [name for name in saved_train if name in held_out]:
        raise stale(f"it would train on {leaked[0]}, which is a holdout file")
    if len(set(saved_train)) < len(saved_train):
        raise stale("it lists a file twice")
    if not saved_train:
        raise stale("it lists no file to train on")
    if unused := len(files.keys() - held_out - set(saved_train)):
        log.warning("The saved split of %r leaves out %s of its files.", domain, f"{unused:,}")
    kept_out = [files[name] for name in dict.fromkeys(saved_holdout)] or list(holdout)
    return [files[name] for name in saved_train], kept_out
