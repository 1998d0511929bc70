"""Recognise the shards of a built dataset among files that were named by folder, glob or list.

A shard is a Megatron pair, but its mask, columns and checksums are known only from the manifest,
which lies four folders up. A shard that no manifest lists is part of an unfinished copy.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.built import ShardFiles, ShardTokens, built_info
from tokenmill.formats.manifest import MANIFEST, MASK, Shard, is_shard_file, read_manifest
from tokenmill.formats.options import READ_PART, OpenOptions
from tokenmill.formats.parts import Beside
from tokenmill.formats.protocol import TokenInfo
from tokenmill.storage import shown

_SHARD_NAME = re.compile(r"[0-9]{7,}-[0-9]{5}\.bin")


class _Dataset(NamedTuple):
    files: ShardFiles
    info: TokenInfo
    shards: dict[str, Shard]  # by the location of the `.bin`
    has_tokenizer: bool


def dataset_folder(url: str) -> str | None:
    """Return the folder of the dataset, if `url` is named as the file of a built shard."""
    if not is_shard_file("/".join(url.replace("\\", "/").split("/")[-4:])):
        return None
    for _ in range(4):
        url = storage.parent(url)
    return url


class LooseShards:
    """Looks files up in the manifests of their datasets, each of which it reads once."""

    def __init__(self, beside: Beside, options: OpenOptions) -> None:
        self._beside, self._options = beside, options
        self._datasets: dict[str, _Dataset | None] = {}

    def open(self, file: storage.File) -> ShardTokens | None:
        """Open `file` as its manifest describes it. Return None if it is not a shard of ours."""
        for url in _spellings(file.url):
            dataset = self._dataset(folder) if (folder := dataset_folder(url)) else None
            if dataset and url in dataset.shards:
                return ShardTokens(dataset.files, dataset.shards[url], dataset.info)
        self._refuse_stray(file)
        return None

    def refuse_missing(
        self, files: list[storage.File], is_asked_for: Callable[[str], bool]
    ) -> None:
        """Refuse `files` if a manifest lists another shard whose location `is_asked_for`."""
        present = {file.url for file in files}
        for dataset in filter(None, self._datasets.values()):
            for url in dataset.shards:
                if url not in present and is_asked_for(url):
                    raise DataError(
                        f"{shown(url)} is missing, though its dataset's {MANIFEST} lists it. "
                        f"Fetch it. To read only the shards that are there, {READ_PART}."
                    )

    def tokenizer(self) -> str | None:
        """Return the folder of a dataset that was met, if it holds its tokenizer."""
        met = self._datasets.items()
        return next((folder for folder, found in met if found and found.has_tokenizer), None)

    def _dataset(self, folder: str) -> _Dataset | None:
        if folder not in self._datasets:
            self._datasets[folder] = None
            if manifest := read_manifest(folder):
                cache = self._options.cache
                # Saved states read these files as one run of ids, so rows stay out of the order.
                info = replace(built_info(folder, manifest, cache), row_length=None)
                self._datasets[folder] = _Dataset(
                    ShardFiles(folder, manifest, cache),
                    self._options.complete(info, shown(folder)),
                    {storage.join(folder, f"{s.path}.bin"): s for s in manifest.shards()},
                    bool(manifest.files),
                )
        return self._datasets[folder]

    def _refuse_stray(self, file: storage.File) -> None:
        name = file.name.rpartition("/")[2]
        if not _SHARD_NAME.fullmatch(name):
            return
        stem = name.removesuffix(".bin")
        subject = f"{shown(file.url)} is a shard of a built dataset, but no {MANIFEST} lists it"
        if self._beside(file, stem + MASK):
            raise DataError(
                f"{subject}, and without one its loss mask cannot be used. Copy the whole "
                f"dataset, or remove the {MASK} files to train on every token."
            )
        is_ours = dataset_folder(file.url) or self._beside(file, f"{stem}.sum")
        if is_ours and not self._options.allows_missing_files:
            raise DataError(
                f"{subject}, so nothing shows whether shards are missing or damaged. Copy the "
                "whole dataset, or pass partial=True (--partial) to read these files unchecked."
            )


def _spellings(url: str) -> Iterator[str]:
    """Yield `url`, and then the file that it leads to, if it is local and may be a link."""
    yield url
    if storage.is_remote(url):
        return
    if _SHARD_NAME.fullmatch(os.path.basename(url)) or os.path.islink(url):
        yield os.path.realpath(url)
