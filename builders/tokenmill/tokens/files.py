"""From a file, prefix, folder or glob to the token files that it means, by split and in order.

A folder costs one listing, which also answers every question about the files beside them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError
from tokenmill.formats.loose_shards import dataset_folder
from tokenmill.formats.manifest import MANIFEST, is_shard_file
from tokenmill.formats.parts import whole_name
from tokenmill.formats.table import SUFFIXES
from tokenmill.splits import TRAIN, Naming, token_file_splits, with_folders
from tokenmill.storage import shown, signatures
from tokenmill.storage.marker import INCOMPLETE, refuse_incomplete
from tokenmill.tokens import names

_FEW = 4


@dataclass(frozen=True)
class TokenFiles:
    files: list[storage.File]
    splits: list[str]  # of each file
    listing: dict[str, storage.File] | None = field(default=None, repr=False)  # of a whole folder
    folders: dict[str, dict[str, storage.File]] = field(default_factory=dict, repr=False)
    picked: bool = False  # by name or glob, so they may be only some of what an index describes

    def beside(self, file: storage.File, name: str) -> storage.File | None:
        if self.listing is not None:
            return self.listing.get(file.name[: file.name.rfind("/") + 1] + name)
        if is_signed(file.url):
            return None
        folder = storage.parent(file.url)
        if self.folders.get(folder):  # an empty listing is from a server that shows no folders
            return self.folders[folder].get(name)
        return storage.stat(storage.join(folder, name))


def last_name(location: str) -> str:
    name = storage.public(location).rstrip("/").rpartition("/")[2]
    return unquote(name) if storage.is_web(location) else name


def named_files(location: str) -> list[storage.File]:
    """List the token files that a file's name or a glob means. A folder gives none."""
    if file := storage.stat(location):
        if names.is_index_cache(location):
            raise DataError(
                f"{shown(location)} is a trainer's index cache: an order of samples, not token "
                "ids. Name the .bin that it was made for."
            )
        if (name := names.described_by(file.name)) is None:
            return [file]
        if data := storage.stat(storage.join(storage.parent(location), name)):
            return [data]
        found = by_prefix(storage.join(storage.parent(location), name.removesuffix(".bin")))
        if parts := [part for part in found if whole_name(part.name) == name]:
            return parts
        raise NotFoundError(
            f"{shown(location)} describes {name}, which is not beside it. Fetch that too."
        )
    if not storage.is_glob(last_name(location)) and not storage.is_glob(location):
        return []
    matches = storage.list_files(location)
    if not matches or storage.join(location, matches[0].name) == matches[0].url:
        return []  # a folder with brackets in its name
    files = [file for file in matches if not names.is_sidecar(file.name)]
    files = [file for file in files if names.holds_tokens(file.name)] or files
    if not files:
        raise NotFoundError(f"{location} matches only indexes and the like. Match the token files.")
    return _in_order(files)


def by_prefix(location: str) -> list[storage.File]:
    """List the files of a prefix: `data` is `data.bin`, or else shards like `data_001.bin`."""
    folder, name = storage.parent(location), last_name(location)
    for suffix in SUFFIXES:
        if file := storage.stat(storage.join(folder, name + suffix)):
            return [file]
    if storage.is_web(location) or storage.is_glob(name) or folder == location:
        return []
    matches = storage.list_files(storage.join(folder, name + "*"))
    return _in_order([file for file in matches if names.continues(name, file.name)])


def of_files(files: list[storage.File], naming: Naming, picked: bool = True) -> TokenFiles:
    """Give splits to files that the user chose. One whose name says nothing is for training."""
    for folder in {_marked_folder(file.url) for file in files if not is_signed(file.url)}:
        refuse_incomplete(folder)
    named = [file.name for file in files]
    if naming is Naming.SPLITS:
        named = with_folders([(file.url, file.name) for file in files])
    splits = token_file_splits(named, naming)
    # Servers ration requests, and one listing answers for the neighbours of many files.
    listable = (file.url for file in files if not storage.is_web(file.url))
    crowds = Counter(map(storage.parent, filter(storage.is_remote, listable)))
    folders = {
        folder: {file.name: file for file in storage.list_files(storage.join(folder, "*"))}
        for folder, count in crowds.items()
        if count > _FEW
    }
    return TokenFiles(files, [split or TRAIN for split in splits], None, folders, picked)


def of_folder(folder: str, naming: Naming) -> TokenFiles | None:
    """Find the token files anywhere below `folder`. Return None if there are none."""
    listing = {file.name: file for file in storage.list_files(folder)}
    if not listing and storage.is_remote(folder):  # a server need not show its folders
        probes = (storage.stat(storage.join(folder, name)) for name in ("train.bin", "val.bin"))
        found = [file for file in probes if file]
        return of_files(found, naming) if found else None
    visible = [name for name in listing if not names.is_hidden(name)]
    in_parts = set(filter(None, map(whole_name, visible)))
    for name in visible:
        if names.described_by(name) not in in_parts:
            _check_entry(folder, name, listing)
    files = _in_order([listing[name] for name in visible if names.holds_tokens(name)])
    if not files:
        return None
    if (root := _marked_folder(files[0].url)) != storage.parent(files[0].url):
        refuse_incomplete(root)

    splits = token_file_splits([file.name for file in files], naming)
    if naming is Naming.AS_IN_0_2 and TRAIN in splits:  # it passed over a file of no split
        files = [file for file, split in zip(files, splits, strict=True) if split]
        splits = [split for split in splits if split]
    return TokenFiles(files, [split or TRAIN for split in splits], listing)


def _check_entry(folder: str, name: str, listing: dict[str, storage.File]) -> None:
    inner, _, base = name.rpartition("/")
    if base == INCOMPLETE:
        refuse_incomplete(storage.join(folder, inner))
    elif base == MANIFEST and inner:
        start = len(inner) + 1
        if any(is_shard_file(other[start:]) for other in listing if other.startswith(inner)):
            raise DataError(
                f"{shown(folder)} holds a built dataset, but is not one. "
                f"Open {shown(storage.join(folder, inner))}."
            )
    elif names.is_index(base) and names.described_by(name) not in listing:
        raise DataError(
            f"{shown(listing[name].url)} describes {names.described_by(base)}, which is missing. "
            "Fetch that file, or move the index aside."
        )


def refuse_other_format(folder: str) -> None:
    """Name the container that a folder without token files holds, going by its largest file."""
    files = [file for file in storage.list_files(folder) if not names.is_hidden(file.name)]
    if found := signatures.recognise_folder(file.name for file in files):
        raise found.error(shown(folder))
    if largest := max(files, key=lambda file: file.size, default=None):
        head = storage.read_bytes(largest.url, 0, signatures.HEAD_BYTES) if largest.size else b""
        found = signatures.recognise(largest.name, head)
        if found and found.role == "foreign" and not names.is_sidecar(largest.name):
            raise found.error(shown(largest.url))


def _marked_folder(url: str) -> str:
    """Return the folder in which an unfinished writer of this file would have left its marker."""
    return dataset_folder(url) or storage.parent(url)


def is_signed(url: str) -> bool:
    """Tell whether `url` has a query, whose signature would open no other file."""
    return storage.is_web(url) and "?" in url


def _in_order(files: Sequence[storage.File]) -> list[storage.File]:
    return sorted(files, key=lambda file: names.numeric_order(file.name))
