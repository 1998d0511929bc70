"""List the data files of one input: a file, a glob, a folder or a repo.

Splits are found in the order of `datasets`: what a card or `save_to_disk` lists, then sharded
names, then folders and file names, which `dividing.py` reads.
"""

import json
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenmill import storage
from tokenmill.documents import ReadOptions, data_files, kinds
from tokenmill.documents.fields import find
from tokenmill.documents.preview import first_rows
from tokenmill.errors import DataError, UsageError
from tokenmill.recipes.card import FOR_LOADERS, Card, read_card
from tokenmill.recipes.containers import (
    NoDataError,
    refuse_containers,
    refuse_token_data,
    without_loading_script,
)
from tokenmill.recipes.dividing import Listing, as_stated, divide_folder, undivided, without
from tokenmill.recipes.table_logs import refuse_deleted_rows
from tokenmill.splits import TRAIN, Naming, file_splits, split_of
from tokenmill.storage import File, shown
from tokenmill.storage.numbering import refuse_missing_numbers

_NAMES_A_SUFFIX = re.compile(r"\.[^*/.]+$")
_FOLDER_NAME = re.compile(r"\w[\w.+#-]*")
_OF_A_TOTAL = re.compile(r"[0-9][-_]of[-_][0-9]+[^/]*$")


@dataclass(frozen=True)
class ListRequest:
    """One input, and all that decides which of its files are taken."""

    location: str
    is_repo: bool  # it is the root of a Hub repo, or of a copy of one
    config: str | None
    options: ReadOptions
    exclude: Sequence[str]  # folders, each with its last separator
    naming: Naming
    partial: bool  # files may be missing from a numbered run

    def __str__(self) -> str:
        return shown(self.location)


def list_input(given: ListRequest) -> Listing:
    if not given.is_repo and (file := storage.stat(given.location)):
        refuse_deleted_rows([file])
        return undivided(_outside([file], given))
    if not given.is_repo and not _may_be_folder(given.location):
        return _list_glob(given)
    card = read_card(given.location)
    configs = card.configs if card else {}
    if given.config not in configs and (folder := _folder_of_config(given)):
        listing = replace(_list_below(given, folder), has_config=True)
    elif card and configs:
        listing = replace(_list_config(given, card), has_config=True)
    else:
        listing = _list_folder(replace(given, is_repo=given.is_repo or card is not None))
    return replace(listing, license=card.license if card else None)


def relative_to(root: str, files: Sequence[File]) -> list[File]:
    """Name files from `root` on, where they lie under it."""
    prefix = storage.join(root, "_")[:-1]
    return [
        replace(file, name=file.url.removeprefix(prefix).replace(os.sep, "/"))
        if file.url.startswith(prefix) and not storage.is_web(prefix)
        else file
        for file in files
    ]


def named_apart(files: Sequence[File]) -> list[File]:
    """Give files that share a name as many of their folders as tell them apart."""
    files = list(files)
    while True:
        places: dict[str, set[str]] = {}
        for file in files:
            places.setdefault(file.name, set()).add(file.url)
        longer = [_with_folder(file) if len(places[file.name]) > 1 else file for file in files]
        if longer == files:
            return files
        files = longer


def _with_folder(file: File) -> File:
    parts = shown(file.url).replace(os.sep, "/").rpartition("://")[2].lstrip("/").split("/")
    return replace(file, name="/".join(parts[-file.name.count("/") - 2 :]))


def _may_be_folder(location: str) -> bool:
    if storage.is_remote(location):
        return not storage.is_web(location) and not storage.is_glob(location)
    return os.path.isdir(location)


def _folder_of_config(given: ListRequest) -> str | None:
    """Find the subset's folder, in a repo with no configs or a copy that lacks the card."""
    if given.config is None or not _FOLDER_NAME.fullmatch(given.config):
        return None
    paths = dict.fromkeys((given.config, f"data/{given.config}", given.config.replace("-", "/")))
    folders = (_inside(given, path) for path in paths)
    return next(filter(_is_folder, folders), None)


def _is_folder(location: str) -> bool:
    if not storage.is_remote(location):
        return os.path.isdir(location)
    return not storage.stat(location) and bool(storage.list_files(location))


def _list_below(given: ListRequest, folder: str) -> Listing:
    found = _list_folder(replace(given, location=folder, is_repo=True))
    splits = {name: relative_to(given.location, files) for name, files in found.splits.items()}
    return replace(found, splits=splits)


def _list_config(given: ListRequest, card: Card) -> Listing:
    config = card.config(given.config, str(given))
    if config.patterns is None:
        return _list_below(given, _inside(given, config.data_dir))
    splits = {
        split: [file for glob in globs for file in _matches(given, glob)]
        for split, globs in config.patterns.items()
    }
    refuse_token_data(str(given), [file for files in splits.values() for file in files], [])
    listing = as_stated(str(given), splits, "its card", given.naming)
    if not listing.train and (TRAIN in map(split_of, splits) or not any(splits.values())):
        raise NoDataError(
            f"{given} has none of the training files that its card lists for {config.name!r}. "
            f"Choose with --subset among: {card.names}. {FOR_LOADERS}"
        )
    return listing


def _inside(given: ListRequest, path: str) -> str:
    """Locate a path of the card's, which may not lead outside its repo."""
    path = posixpath.normpath(path.lstrip("/"))
    if path.startswith("..") or "\\" in path or ":" in path:
        raise DataError(f"The card of {given} lists {path!r}, which is outside it.")
    return given.location if path == "." else storage.join(given.location, path)


def _matches(given: ListRequest, glob: str) -> list[File]:
    location = _inside(given, glob)
    files = _outside(storage.list_files(location), given)
    data, _ = data_files(files, chosen=bool(_NAMES_A_SUFFIX.search(glob)))
    _refuse_gaps(given, data, location)
    return relative_to(given.location, data)


def _outside(files: list[File], given: ListRequest) -> list[File]:
    kept = [file for file in files if not file.url.startswith(tuple(given.exclude))]
    if files and not kept:
        raise UsageError(f"The input {given} lies in the output folder. Choose another --out.")
    return kept


def _list_glob(given: ListRequest) -> Listing:
    listed = storage.list_files(given.location)
    files = _outside(listed, given)
    if shards := _saved_dataset(given, files):
        return Listing({TRAIN: shards})
    data = _data(given, files, chosen=bool(_NAMES_A_SUFFIX.search(given.location)))
    _refuse_gaps(given, data, given.location)
    return replace(undivided(data), passed_over=_passed_over(listed, files, data))


def _list_folder(given: ListRequest) -> Listing:
    listed = storage.list_files(given.location)
    files = _outside(listed, given)
    by_name = {file.name: file for file in files}
    if "dataset_dict.json" in by_name:
        names = _saved_names(by_name["dataset_dict.json"], "splits")
        splits = {name: _saved_shards(given, by_name, f"{name}/") for name in names}
        return as_stated(str(given), splits, "its dataset_dict.json", given.naming)
    if shards := _saved_dataset(given, files):
        return Listing({TRAIN: shards})
    data = without_loading_script(str(given), _data(given, files), files, given.is_repo)
    _refuse_gaps(given, data)
    listing = divide_folder(str(given), data, given.is_repo, given.options, given.naming)
    in_splits = [file for some in listing.splits.values() for file in some]
    return replace(listing, passed_over=_passed_over(listed, files, in_splits))


def _data(given: ListRequest, files: list[File], chosen: bool = False) -> list[File]:
    data, others = data_files(files, chosen=chosen)
    refuse_containers(str(given), data, others)
    if not chosen and kinds.is_code_tree(data):
        data = [file for file in data if not _is_a_setting(file, given.options)]
    elif not chosen and kinds.is_mostly_code(data):
        data = _without_settings_beside_a_dataset(data, given.options)
    if not data:
        beside = f", only {', '.join(file.name for file in others[:5])}" if others else ""
        cause = f"holds no data files{beside}" if others else "matches no file"
        raise NoDataError(f"{given} {cause}. Check the path.")
    return data


def _without_settings_beside_a_dataset(files: list[File], options: ReadOptions) -> list[File]:
    """Drop the `.json` settings of a source tree. A file that is named for a split is data."""
    splits = file_splits([posixpath.basename(file.name) for file in files])
    return [
        file
        for file, split in zip(files, splits, strict=True)
        if split or kinds.suffix(file.name) != ".json" or not _is_a_setting(file, options)
    ]


def _is_a_setting(file: File, options: ReadOptions) -> bool:
    """Tell whether a file among source code has fields and no text, as `package.json` has.

    If the options name a field, or skip such files and record them, the reader decides instead.
    """
    is_left_to_reader = options.text_field or options.messages or options.explode
    if is_left_to_reader or options.on_error == "skip":
        return False
    if not kinds.named_kind(file.name).value.has_fields:
        return False
    try:
        rows = first_rows(file, options)
    except DataError:  # such as JSON with comments
        return True
    return not any(find("text", row) for row in rows)


def _passed_over(listed: list[File], files: list[File], taken: list[File]) -> list[str]:
    names = [file.name for file in without(files, taken)]
    return [*names, "the output folder"] if len(files) < len(listed) else names


def _refuse_gaps(given: ListRequest, data: list[File], glob: str | None = None) -> None:
    """Refuse half a copy: a file is missing from a numbered run, and `glob` would have taken it.

    A file of plain text is one document, and the Hub holds no copy but the corpus itself. Among
    those, only a name that states the total, such as `00003-of-00020`, shows that one is missing.
    """
    if given.partial:
        return
    on_the_hub = storage.is_hub(given.location)
    shards = [
        file.url
        for file in data
        if _OF_A_TOTAL.search(file.name) or (kinds.holds_records(file.name) and not on_the_hub)
    ]
    refuse_missing_numbers(
        shards,
        "pass --partial (partial=True)",
        lambda url: glob is None or storage.matches(url, glob),
    )


def _saved_dataset(given: ListRequest, files: list[File]) -> list[File]:
    """Return the shards of a `Dataset` that `save_to_disk` wrote, or none if this is not one."""
    by_name = {file.name: file for file in files}
    is_saved = {"state.json", "dataset_info.json"} <= by_name.keys()
    return _saved_shards(given, by_name, "") if is_saved else []


def _saved_names(file: File, key: str) -> list[str]:
    """Read a list of names from the JSON that `save_to_disk` writes."""
    try:
        items: Any = json.loads(storage.read_bytes(file.url))[key]
        return [str(item["filename"] if isinstance(item, dict) else item) for item in items]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise DataError(f"{shown(file.url)} is damaged. Save the dataset again.") from None


def _saved_shards(given: ListRequest, by_name: dict[str, File], folder: str) -> list[File]:
    try:
        names = _saved_names(by_name[f"{folder}state.json"], "_data_files")
        return [by_name[folder + name] for name in names]
    except KeyError as error:
        raise DataError(f"{given} lacks {error}. Copy or save it again.") from None
