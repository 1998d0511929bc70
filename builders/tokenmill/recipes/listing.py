"""From one input to its data files, by split: a file, a glob, a folder or a repo.

Splits are found in the order of `datasets`: what a card or `save_to_disk` lists, then sharded
names, then folders and file names. `tokenmill.splits` says what the names mean. A file or a glob
is taken as it is given, which is how a user asks for everything.
"""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tokenmill import storage
from tokenmill.documents import ReadOptions, data_files, id_field, kinds
from tokenmill.errors import DataError, UsageError
from tokenmill.recipes.card import FOR_LOADERS, Card, read_card
from tokenmill.recipes.containers import NoDataError, refuse_containers, without_loading_script
from tokenmill.report import log, printable
from tokenmill.splits import (
    TRAIN,
    VALIDATION,
    document_file_splits,
    is_held_out,
    sharded_splits,
    split_of,
    token_file_splits,
)
from tokenmill.storage import File, shown

_NAMES_A_SUFFIX = re.compile(r"\.[^*/.]+$")
_FOLDER_NAME = re.compile(r"\w[\w.+#-]*")

FilesBySplit = dict[str, list[File]]


@dataclass
class Listing:
    splits: FilesBySplit = field(default_factory=dict)  # no file is in two
    passed_over: list[str] = field(default_factory=list)  # what is in no split
    notes: list[str] = field(default_factory=list)  # what went where, for a summary
    license: str | None = None
    has_config: bool = False  # whether a config could be chosen here

    @property
    def train(self) -> list[File]:
        return self.splits.get(TRAIN, [])

    @property
    def validation(self) -> list[File]:
        return self.splits.get(VALIDATION, [])


@dataclass(frozen=True)
class Input:
    location: str
    is_repo: bool  # it is the root of a Hub repo, or of a copy of one
    config: str | None
    options: ReadOptions
    exclude: Sequence[str]  # folders, each with its last separator
    by_name: bool = True  # whether names may divide it

    def __str__(self) -> str:
        return shown(self.location)


def list_input(given: Input) -> Listing:
    if not given.is_repo and (file := storage.stat(given.location)):
        return Listing({TRAIN: _outside([file], given)})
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
    """Files of one name from different places get as many of their folders as tell them apart."""
    files = list(files)
    while True:
        places: dict[str, set[str]] = {}
        for file in files:
            places.setdefault(file.name, set()).add(file.url)
        longer = [_with_folder(file) if len(places[file.name]) > 1 else file for file in files]
        if longer == files:
            return files
        files = longer


def without(files: Iterable[File], others: Iterable[File]) -> list[File]:
    urls = {file.url for file in others}
    return [file for file in files if file.url not in urls]


def _with_folder(file: File) -> File:
    parts = shown(file.url).replace(os.sep, "/").rpartition("://")[2].lstrip("/").split("/")
    return replace(file, name="/".join(parts[-file.name.count("/") - 2 :]))


def _may_be_folder(location: str) -> bool:
    if storage.is_remote(location):
        return not storage.is_web(location) and not storage.is_glob(location)
    return os.path.isdir(location)


def _folder_of_config(given: Input) -> str | None:
    """Repos with no configs, and copies that lack the card, keep each subset in a folder."""
    if given.config is None or not _FOLDER_NAME.fullmatch(given.config):
        return None
    paths = dict.fromkeys((given.config, f"data/{given.config}", given.config.replace("-", "/")))
    folders = (_inside(given, path) for path in paths)
    return next(filter(_is_folder, folders), None)


def _is_folder(location: str) -> bool:
    if not storage.is_remote(location):
        return os.path.isdir(location)
    return not storage.stat(location) and bool(storage.list_files(location))


def _list_below(given: Input, folder: str) -> Listing:
    found = _list_folder(replace(given, location=folder, is_repo=True))
    splits = {name: relative_to(given.location, files) for name, files in found.splits.items()}
    return replace(found, splits=splits)


def _list_config(given: Input, card: Card) -> Listing:
    config = card.config(given.config, str(given))
    if config.patterns is None:
        return _list_below(given, _inside(given, config.data_dir))
    splits = {
        split: [file for glob in globs for file in _matches(given, glob)]
        for split, globs in config.patterns.items()
    }
    listing = _stated(given, splits, "its card")
    if not listing.train:
        raise NoDataError(
            f"{given} has none of the training files that its card lists for {config.name!r}. "
            f"Choose with --config among: {card.names}. {FOR_LOADERS}"
        )
    return listing


def _inside(given: Input, path: str) -> str:
    """A card does not get to name files outside its repo."""
    path = posixpath.normpath(path.lstrip("/"))
    if path.startswith("..") or "\\" in path or ":" in path:
        raise DataError(f"The card of {given} lists {path!r}, which is outside it.")
    return given.location if path == "." else storage.join(given.location, path)


def _matches(given: Input, glob: str) -> list[File]:
    files = _outside(storage.list_files(_inside(given, glob)), given)
    data, _ = data_files(files, chosen=bool(_NAMES_A_SUFFIX.search(glob)))
    return relative_to(given.location, data)


def _outside(files: list[File], given: Input) -> list[File]:
    kept = [file for file in files if not file.url.startswith(tuple(given.exclude))]
    if files and not kept:
        raise UsageError(f"The input {given} lies in the output folder. Choose another --out.")
    return kept


def _list_glob(given: Input) -> Listing:
    listed = storage.list_files(given.location)
    files = _outside(listed, given)
    if shards := _saved_dataset(given, files):
        return Listing({TRAIN: shards})
    data = _data(given, files, chosen=bool(_NAMES_A_SUFFIX.search(given.location)))
    if given.by_name and not kinds.is_code_tree(data):
        _warn_of_held_out(
            given, data, "a glob takes every file. Name the folder to keep its splits"
        )
    return Listing({TRAIN: data}, _passed_over(listed, files, data))


def _list_folder(given: Input) -> Listing:
    listed = storage.list_files(given.location)
    files = _outside(listed, given)
    by_name = {file.name: file for file in files}
    if "dataset_dict.json" in by_name:
        names = _saved_names(by_name["dataset_dict.json"], "splits")
        splits = {name: _saved_shards(given, by_name, f"{name}/") for name in names}
        return _stated(given, splits, "its dataset_dict.json")
    if shards := _saved_dataset(given, files):
        return Listing({TRAIN: shards})
    data = without_loading_script(str(given), _data(given, files), files, given.is_repo)
    listing = _by_names(given, data) if given.by_name else Listing({TRAIN: data})
    in_splits = [file for some in listing.splits.values() for file in some]
    return replace(listing, passed_over=_passed_over(listed, files, in_splits))


def _data(given: Input, files: list[File], chosen: bool = False) -> list[File]:
    data, others = data_files(files, chosen=chosen)
    refuse_containers(str(given), data, others)
    if not data:
        beside = f", only {', '.join(file.name for file in others[:5])}" if others else ""
        cause = f"holds no data files{beside}" if others else "matches no file"
        raise NoDataError(f"{given} {cause}. Check the path.")
    return data


def _passed_over(listed: list[File], files: list[File], taken: list[File]) -> list[str]:
    names = [file.name for file in without(files, taken)]
    return names + ["the output folder"] * (len(files) < len(listed))


def _by_names(given: Input, files: list[File]) -> Listing:
    if sharded := _sharded(files):
        return _divided(given, sharded, "their sharded names", files)
    if kinds.is_code_tree(files):
        return Listing({TRAIN: files})
    if not given.is_repo and kinds.is_text_tree(files):
        way_out = "Name the training files by a glob, and the others as a recipe's `holdout`"
        _warn_of_held_out(given, files, f"a folder of plain text stays whole. {way_out}")
        return Listing({TRAIN: files})
    names = [file.name for file in files]
    named = document_file_splits(names, repo=given.is_repo)
    as_tokens = token_file_splits(names)
    unnamed = TRAIN in as_tokens and None in as_tokens
    if (unnamed or set(named) != {TRAIN}) and id_field(files[0], given.options):
        return _id_files(given, files, as_tokens)
    return _divided(given, _grouped(files, named), "their names", files)


def _sharded(files: list[File]) -> FilesBySplit | None:
    """The splits that sharded names give, if that leaves something to train on."""
    splits = _grouped(files, sharded_splits([file.name for file in files]))
    if TRAIN not in map(split_of, splits):  # such as train_sft and test_sft, or en and de
        names = [name for name, some in splits.items() for _ in some]
        shards = [file for some in splits.values() for file in some]
        # Beside a name that says train, every word for held-out data counts.
        splits = _grouped(shards, document_file_splits([*names, TRAIN], repo=False)[:-1])
    return splits if TRAIN in map(split_of, splits) else None


def _id_files(given: Input, files: list[File], named: Sequence[str | None]) -> Listing:
    """Columns of ids keep every split, as token files do, so whoever copies them divides them."""
    if TRAIN in named and None in named:
        log.warning(
            "%s has files of ids named for training, so those whose names say nothing, such as "
            "%s, are passed over. To take every file, pass %s.",
            printable(str(given)),
            printable(files[named.index(None)].name),
            _everything(given),
        )
        files = [file for file, split in zip(files, named, strict=True) if split]
    return Listing({TRAIN: files})


def _grouped(files: Sequence[File], splits: Sequence[str | None]) -> FilesBySplit:
    grouped: FilesBySplit = {}
    for file, split in zip(files, splits, strict=True):
        if split is not None:
            grouped.setdefault(split, []).append(file)
    return grouped


def _stated(given: Input, splits: FilesBySplit, by: str) -> Listing:
    return _divided(given, splits, by, [file for files in splits.values() for file in files])


def _divided(given: Input, named: FilesBySplit, by: str, files: list[File]) -> Listing:
    """Give the splits their usual names. A file that is also held out is not trained on."""
    splits: FilesBySplit = {}
    for name, some in named.items():
        splits.setdefault(split_of(name), []).extend(some)
    if TRAIN not in splits:
        if len(splits) != 1:
            raise UsageError(
                f"{given} has no split named train, only {', '.join(splits)}. Name the files that "
                f"you want by a glob, or take them all with {_everything(given)}."
            )
        ((name, only),) = splits.items()
        note = f"The only split of {given} is {name}, so it is taken as train."
        return Listing({TRAIN: only}, notes=[note] * is_held_out(name))
    taken: list[File] = []
    for name in sorted(splits, key=_claim):
        splits[name] = without(splits[name], taken)
        taken += splits[name]
    splits = {name: some for name, some in splits.items() if some}
    strays = without(files, taken)
    if splits.keys() <= {TRAIN} and not strays:
        return Listing(splits)
    parts = [f"{name} {_counted(some)}" for name, some in splits.items()]
    parts += [f"no split {_counted(strays)}"] if strays else []
    note = (
        f"The files of {given} were split by {by}: {'; '.join(parts)}. Only train is trained on. "
        f"To train on every file, pass {_everything(given)}."
    )
    return Listing(splits, notes=[note])


def _claim(split: str) -> int:
    """Of the splits that list one file, the lowest gets it."""
    return 0 if split == VALIDATION else 1 if is_held_out(split) else 2 if split == TRAIN else 3


def _counted(files: Sequence[File]) -> str:
    return f"has {len(files):,} ({files[0].name}{', ...' * (len(files) > 1)})"


def _everything(given: Input) -> str:
    return printable(f"'{storage.join(str(given), '**')}'")


def _warn_of_held_out(given: Input, files: list[File], because: str) -> None:
    names = [file.name for file in files]
    splits = _grouped(files, document_file_splits(names, repo=False))
    held_out = without(files, splits.get(TRAIN, files))
    # Columns of ids are divided when they are copied, however they were named.
    if held_out and not id_field(files[0], given.options):
        log.warning(
            "%s",
            printable(
                f"{len(held_out):,} of the files of {given} are named as held-out data, such as "
                f"{held_out[0].name}. They are trained on, because {because}."
            ),
        )


def _saved_dataset(given: Input, files: list[File]) -> list[File]:
    """The shards of one `Dataset` that `save_to_disk` wrote, if the files are that."""
    by_name = {file.name: file for file in files}
    is_saved = {"state.json", "dataset_info.json"} <= by_name.keys()
    return _saved_shards(given, by_name, "") if is_saved else []


def _saved_names(file: File, key: str) -> list[str]:
    """A list of names from the JSON that `save_to_disk` writes."""
    try:
        items: Any = json.loads(storage.read_bytes(file.url))[key]
        return [str(item["filename"] if isinstance(item, dict) else item) for item in items]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise DataError(f"{shown(file.url)} is damaged. Save the dataset again.") from None


def _saved_shards(given: Input, by_name: dict[str, File], folder: str) -> list[File]:
    try:
        names = _saved_names(by_name[f"{folder}state.json"], "_data_files")
        return [by_name[folder + name] for name in names]
    except KeyError as error:
        raise DataError(f"{given} lacks {error}. Copy or save it again.") from None
