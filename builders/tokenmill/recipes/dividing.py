"""Divide the files that were listed among splits, and say in a note what went where.

`tokenmill.splits` says what the names mean. The files, globs and plain folders of one source are
judged together, so it makes no difference whether a folder or its contents were named.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tokenmill.documents import ReadOptions, id_field, kinds
from tokenmill.errors import UsageError
from tokenmill.splits import (
    TRAIN,
    TRAIN_ON_ALL,
    VALIDATION,
    Naming,
    file_splits,
    is_held_out,
    sharded_splits,
    split_of,
    token_file_splits,
    with_folders,
)
from tokenmill.storage import File

FilesBySplit = dict[str, list[File]]

_CORPUS_SUFFIXES = ("", ".txt", ".text", ".raw", ".tokens")


@dataclass
class Listing:
    splits: FilesBySplit = field(default_factory=dict)  # no file is in two
    undivided: list[File] = field(default_factory=list)  # in train until `divide` reads their names
    passed_over: list[str] = field(default_factory=list)  # what is in no split
    notes: list[str] = field(default_factory=list)  # what went where, for a summary
    license: str | None = None
    has_config: bool = False  # whether a config could be chosen here
    only_held_out: bool = False  # its one split was a held-out one, and is taken as train

    @property
    def train(self) -> list[File]:
        return self.splits.get(TRAIN, [])

    @property
    def validation(self) -> list[File]:
        return self.splits.get(VALIDATION, [])


def without(files: Iterable[File], others: Iterable[File]) -> list[File]:
    urls = {file.url for file in others}
    return [file for file in files if file.url not in urls]


def undivided(files: list[File]) -> Listing:
    return Listing({TRAIN: files}, files)


def divide_folder(
    where: str, files: list[File], is_repo: bool, options: ReadOptions, naming: Naming
) -> Listing:
    """Divide the data files of one folder, unless that waits for the source's other inputs."""
    if naming is Naming.NOTHING:
        return Listing({TRAIN: files})
    if sharded := _sharded(files):
        return as_stated(where, sharded, "their sharded names", naming, files)
    if naming is Naming.AS_IN_0_2:
        if kinds.is_code_tree(files) or (kinds.is_text_tree(files) and not is_repo):
            return Listing({TRAIN: files})
    elif kinds.is_code_tree(files) or (_is_source_tree(files) and not is_repo):
        return Listing({TRAIN: files})
    elif not is_repo:
        return undivided(files)
    named = file_splits([file.name for file in files], naming, repo=is_repo)
    if not (is_repo and TRAIN in named):
        named = [split or TRAIN for split in named]
    if set(named) != {TRAIN} and id_field(files[0], options):
        return undivided(files)
    return as_stated(where, _grouped(files, named), "their names", naming, files)


def divide(where: str, whole: Listing, options: ReadOptions, naming: Naming) -> Listing:
    """Finish the listing of all of one source's inputs, so that it has something to train on."""
    files, splits, notes = whole.undivided, whole.splits, whole.notes
    if naming is Naming.SPLITS and files and not _is_source_tree(files):
        names = with_folders([(file.url, file.name) for file in files])
        named = file_splits(names)
        held = {file.url: s for file, s in zip(files, named, strict=True) if s not in (None, TRAIN)}
        if kinds.is_mostly_code(files):  # the code in `tests/` is no split of the dataset beside it
            held = {url: split for url, split in held.items() if not kinds.is_source(url)}
        if held and id_field(files[0], options):
            splits = splits | {TRAIN: _named_for_splits(whole.train, files, names)}
        elif held:
            found = _grouped(whole.train, [held.get(file.url, TRAIN) for file in whole.train])
            if TRAIN in found:
                notes = [*notes, _note(where, "their names", found, [])]
            splits = {split: some for split, some in splits.items() if split != TRAIN}
            for split, some in found.items():
                splits[split] = [*splits.get(split, ()), *some]
    if TRAIN in splits:
        return replace(whole, splits=_apart(splits), undivided=[], notes=notes)
    only = _only_split(where, splits)
    notes = [*notes, *only.notes]
    return replace(whole, splits=only.splits, undivided=[], notes=notes, only_held_out=True)


def as_stated(
    where: str, named: FilesBySplit, by: str, naming: Naming, files: list[File] | None = None
) -> Listing:
    """Give the splits of one input their usual names. `files` also has those in no split."""
    splits: FilesBySplit = {}
    for name, some in named.items():
        splits.setdefault(TRAIN if naming is Naming.NOTHING else split_of(name), []).extend(some)
    if TRAIN not in splits:
        if naming is Naming.SPLITS and all(map(is_held_out, splits)):
            return Listing(splits)  # another input of the source may have the training files
        return _only_split(where, splits)
    splits = _apart(splits)
    strays = without(files or (), (file for some in splits.values() for file in some))
    if splits.keys() <= {TRAIN} and not strays:
        return Listing(splits)
    return Listing(splits, notes=[_note(where, by, splits, strays)])


def _is_source_tree(files: list[File]) -> bool:
    """Tell whether these are a project's code or pages, among which `test` names no split."""
    if not kinds.is_text_tree(files):
        return False
    if kinds.is_code_tree(files):
        return True
    corpus_files = [file for file in files if kinds.suffix(file.name) in _CORPUS_SUFFIXES]
    return 2 * len(corpus_files) < len(files) and None in file_splits([f.name for f in files])


def _named_for_splits(train: list[File], files: list[File], names: list[str]) -> list[File]:
    """Give files of ids the folders that tell their splits, since their feeds divide them."""
    if token_file_splits(names) == token_file_splits([file.name for file in files]):
        return train
    longer = {file.url: name for file, name in zip(files, names, strict=True)}
    return [replace(file, name=longer.get(file.url, file.name)) for file in train]


def _sharded(files: list[File]) -> FilesBySplit | None:
    """Find the splits that sharded names give, if that leaves something to train on."""
    splits = _grouped(files, sharded_splits([file.name for file in files]))
    if TRAIN not in map(split_of, splits):  # such as train_sft and test_sft, or en and de
        names = [name for name, some in splits.items() for _ in some]
        shards = [file for some in splits.values() for file in some]
        # Beside a name that says train, every word for held-out data counts.
        splits = _grouped(shards, [split or TRAIN for split in file_splits([*names, TRAIN])[:-1]])
    return splits if TRAIN in map(split_of, splits) else None


def _grouped(files: Sequence[File], splits: Sequence[str | None]) -> FilesBySplit:
    grouped: FilesBySplit = {}
    for file, split in zip(files, splits, strict=True):
        if split is not None:
            grouped.setdefault(split, []).append(file)
    return grouped


def _only_split(where: str, splits: FilesBySplit) -> Listing:
    if len(splits) != 1:
        raise UsageError(
            f"{where} has no split named train, only {', '.join(splits)}. Name the files of one "
            f"split. {TRAIN_ON_ALL}"
        )
    ((name, only),) = splits.items()
    note = f"The only split of {where} is {name}, so it is taken as train."
    return Listing({TRAIN: only}, notes=[note] if is_held_out(name) else [])


def _apart(splits: FilesBySplit) -> FilesBySplit:
    """Leave each file in one split: validation, else another held-out one, else train."""
    splits = dict(splits)
    taken: list[File] = []
    for name in sorted(splits, key=lambda s: (s != VALIDATION, not is_held_out(s), s != TRAIN)):
        splits[name] = without(splits[name], taken)
        taken += splits[name]
    return {name: some for name, some in splits.items() if some}


def _note(where: str, by: str, splits: FilesBySplit, strays: list[File]) -> str:
    parts = [
        f"{name} has {len(some):,} ({some[0].name}{', ...' if some[1:] else ''})"
        for name, some in (*splits.items(), ("no split", strays))
        if some
    ]
    return (
        f"The files of {where} were split by {by}: {'; '.join(parts)}. Only train is trained on. "
        + TRAIN_ON_ALL
    )
