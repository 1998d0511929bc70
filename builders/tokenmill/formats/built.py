"""A built dataset: a manifest, and shards that are Megatron pairs with checksums.

Opening reads the manifest alone. A shard's files are touched when one of its tokens is asked for.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Collection, Container, Iterator
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError
from tokenmill.formats.concat import Concat
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.flat import FlatTokens, OffsetTable
from tokenmill.formats.lazy import lazy
from tokenmill.formats.manifest import (
    CHAT_TEMPLATE,
    COLUMN_FILES,
    KEPT,
    MASK,
    Manifest,
    Shard,
    blocks,
    read_manifest,
)
from tokenmill.formats.masks import mask_info
from tokenmill.formats.megatron import MegatronIndex
from tokenmill.formats.protocol import Names, Offsets, TokenInfo, Tokens
from tokenmill.storage.checked import CheckRecord
from tokenmill.storage.checksums import digest
from tokenmill.storage.marker import refuse_incomplete

if TYPE_CHECKING:  # a training stream does without Arrow
    import pyarrow as pa

    from tokenmill.formats.column_file import ColumnFile

_MOST_COLUMN_FILES = 256  # whose footers stay in memory


def summed_files(
    shard: Shard, width: int, columns: Collection[str]
) -> Iterator[tuple[str, int, int]]:
    """Yield the suffix and size of each file that the `.sum` covers, and its first entry there."""
    first = 0
    for suffix, size in shard.sizes(width, columns).items():
        if suffix != ".sum":
            yield suffix, size, first
            first += blocks(size)


def shard_sums(folder: str, shard: Shard, first: int, opened_ns: float = math.inf) -> storage.Sums:
    return storage.Sums(storage.join(folder, f"{shard.path}.sum"), shard.checksum, first, opened_ns)


def record_as_checked(folder: str, shard: Shard, width: int, columns: Collection[str]) -> None:
    """Spare readers the checks of a shard that was hashed as it was written, just now."""
    for suffix, _, first in summed_files(shard, width, columns):
        location = storage.join(folder, shard.path + suffix)
        if record := CheckRecord.of_file(location, shard_sums(folder, shard, first)):
            record.add()


class ShardFiles:
    """Opens the files of a dataset's shards, each with its checksums."""

    def __init__(self, folder: str, manifest: Manifest, cache: storage.Cache) -> None:
        self.folder, self._cache, self._opened = folder, cache, time.time_ns()
        self._width, self._columns = manifest.width, manifest.columns
        self._column_files: dict[str, ColumnFile] = {}  # by the path of their shard
        self._last_read: ColumnFile | None = None
        self._required: dict[str, list[Shard]] = {}  # by the folder of their source

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_column_files": {}, "_last_read": None}

    def require(self, shards: list[Shard]) -> None:
        """Refuse to read any of a source's `shards` unless all of them are on the disk.

        Half a copy then fails at its first batch, and not hours later.
        """
        if not storage.is_remote(self.folder):
            self._required[_source_folder(shards[0])] = shards

    def _refuse_half_a_copy(self, source: str) -> None:
        names: dict[str, Container[str]] = {}  # by folder
        for shard in self._required.get(source, ()):
            folder, _, stem = shard.path.rpartition("/")
            if folder not in names:
                place = os.path.join(self.folder, folder)
                names[folder] = set(os.listdir(place)) if os.access(place, os.R_OK) else ()
            if f"{stem}.bin" in names[folder]:
                continue
            if not storage.stat(location := storage.join(self.folder, f"{shard.path}.bin")):
                raise NotFoundError(
                    f"{location} is missing, though the manifest lists it. Fetch it, or run the "
                    "build again. To read only the shards that are there, open "
                    f"{storage.join(self.folder, source)} with partial=True (--partial)."
                )
        self._required.pop(source, None)

    def blob(self, shard: Shard, suffix: str) -> storage.Blob:
        self._refuse_half_a_copy(_source_folder(shard))
        for name, size, first in summed_files(shard, self._width, self._columns):
            if name == suffix:
                location = storage.join(self.folder, shard.path + suffix)
                sums = shard_sums(self.folder, shard, first, self._opened)
                return storage.open_blob(
                    location, size, cache=self._cache, sums=sums, version=shard.checksum
                )
        raise DataError(f"{self.folder} has no {suffix} files.")

    def column_file(self, shard: Shard) -> ColumnFile:
        from tokenmill.formats.column_file import ColumnFile

        if (file := self._column_files.get(shard.path)) is None:
            file = ColumnFile(self.blob(shard, KEPT), shard.path + KEPT)
            kept = list(self._column_files.items())[-_MOST_COLUMN_FILES:]
            self._column_files = dict([*kept, (shard.path, file)])
        before, self._last_read = self._last_read, file
        if before is not None and before is not file:
            before.forget_last()
        return file


def _source_folder(shard: Shard) -> str:
    return shard.path.rsplit("/", 2)[0]


class _ShardIndex:
    """Opens an `.idx` on first use: a dataset may have 100,000 shards and read no index."""

    def __init__(self, files: ShardFiles, shard: Shard) -> None:
        self._files, self._shard = files, shard

    @lazy
    def _index(self) -> MegatronIndex:
        return MegatronIndex(self._files.blob(self._shard, ".idx"), f"{self._shard.path}.idx")

    def bounds(self, first: int, last: int) -> Offsets:
        return self._index.bounds(first, last)

    def offset_table(self) -> OffsetTable | None:
        return self._index.offset_table()


class ShardTokens(FlatTokens):
    """One shard: its ids, with its documents, loss mask and kept columns."""

    def __init__(self, files: ShardFiles, shard: Shard, info: TokenInfo) -> None:
        self._files, self._shard = files, shard
        super().__init__(
            partial(files.blob, shard, ".bin"),
            info,
            name=f"{shard.path}.bin",
            length=shard.tokens,
            index=_ShardIndex(files, shard),
            num_documents=shard.documents,
            identity=shard.checksum,
        )

    @property
    def mask(self) -> Tokens | None:
        return None if self._shard.target_tokens is None else self._stored_mask

    @lazy
    def _stored_mask(self) -> Tokens:
        return FlatTokens(
            partial(self._files.blob, self._shard, MASK),
            mask_info(self.info),
            name=self._shard.path + MASK,
            length=len(self),
            identity=self._shard.checksum,
        )

    def column_table(self, first: int, last: int, names: Names = None) -> pa.Table | None:
        if first == last or not self._shard.column_bytes:
            return None
        table = self._files.column_file(self._shard).rows(first, last, names)
        return table if table.num_columns else None

    def columns_at(self, documents: Offsets, names: Names = None) -> pa.Table | None:
        """Read the kept columns of some documents, which ascend."""
        if not self._shard.column_bytes:
            return None
        table = self._files.column_file(self._shard).take(documents, names)
        return table if table.num_columns else None


class BuiltSource(Concat):
    """The shards of one source of one split, end to end."""

    def __init__(self, files: ShardFiles, shards: list[Shard], info: TokenInfo) -> None:
        self.files, self.shards = files, shards
        files.require(shards)
        super().__init__([ShardTokens(files, shard, info) for shard in shards])


def open_built(folder: str, cache: storage.Cache) -> Corpus | None:
    """Open the dataset in the pinned `folder`. Return None if it holds none of ours."""
    refuse_incomplete(folder)
    manifest = read_manifest(folder)
    return None if manifest is None else built_corpus(folder, manifest, cache)


def built_info(folder: str, manifest: Manifest, cache: storage.Cache) -> TokenInfo:
    return TokenInfo(
        dtype=np.dtype(f"<u{manifest.width}"),
        vocab_size=manifest.vocab_size,
        eos_id=manifest.eos_id,
        tokenizer=manifest.tokenizer,
        row_length=manifest.row_length,
        remote=storage.is_remote(folder),
        cache_limit=cache.capacity_for(folder),
    )


def built_corpus(folder: str, manifest: Manifest, cache: storage.Cache) -> Corpus:
    files, info = ShardFiles(folder, manifest, cache), built_info(folder, manifest, cache)
    splits: dict[str, dict[str, Tokens]] = {
        split: {name: BuiltSource(files, source.shards, info) for name, source in sources.items()}
        for split, sources in manifest.splits.items()
    }
    weights = {name: Fraction(weight) for name, weight in (manifest.weights or {}).items()}
    return Corpus(
        location=folder,
        format="tokenmill",
        evidence="its manifest.json",
        splits=splits,
        weights=weights or None,
        tokenizer=folder if manifest.files else None,
        manifest=manifest,
    )


def chat_files(corpus: Corpus) -> dict[str, bytes]:
    """Read the tokenizer's files, if a chat template is among them, for a copy of the data."""
    names = corpus.origin.files if corpus.origin else {}
    if CHAT_TEMPLATE not in names or corpus.tokenizer is None:
        return {}
    files = {name: storage.read_bytes(storage.join(corpus.tokenizer, name)) for name in names}
    for name, data in files.items():
        if digest(data) != names[name]:
            location = storage.shown(storage.join(corpus.tokenizer, name))
            raise DataError(f"{location} fails its checksum. Copy or build it again.")
    return files


def read_column(source: BuiltSource, name: str, first: int, last: int) -> NDArray[Any]:
    """Read the values of one column for documents `first` to `last - 1`."""
    suffix, dtype = COLUMN_FILES[name]
    out, at = np.empty(last - first, dtype), 0
    for number, low, high in source.document_ranges(first, last):
        blob = source.files.blob(source.shards[number], suffix)
        blob.read_into(out[at : at + high - low], dtype.itemsize * low)
        at += high - low
    return out
