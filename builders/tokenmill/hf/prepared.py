"""Prepared copies: which rows are written to `datasets`' cache, and how they are found again.

A copy is filed under a fingerprint of the arguments and the files, so a stale one is never found.
One split, or a slice of one, is filed under that fingerprint and its own bounds. Offline, when the
files cannot be looked at, the fingerprint is the one that the same arguments last had.
"""

import abc
import copy
import json
import os
import shutil
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import datasets

from tokenmill import storage
from tokenmill.counts import format_bytes
from tokenmill.errors import StorageError, UsageError
from tokenmill.formats.zarr import decoded
from tokenmill.hf import internals
from tokenmill.hf.rows.protocol import SlicedTables, SplitTables
from tokenmill.report import log

_REUSE = datasets.DownloadMode.REUSE_DATASET_IF_EXISTS


class Contents(NamedTuple):
    """What a prepared copy is filed under, and how many rows it would hold."""

    fingerprint: str
    rows: dict[str, int | None]  # by split; None if only reading it would tell


def is_split_name(split: object) -> bool:
    """Tell whether `split` names one whole split, and not a slice, a sum or all of them."""
    return split is not None and str(split).isidentifier() and str(split) != "all"


def check_split(name: str, splits: Mapping[str, object]) -> None:
    if name not in splits:
        raise UsageError(f"The data has no rows in split {name!r}. It has {', '.join(splits)}.")


class PreparingBuilder(internals.ArrowBuilder):
    """Prepare only the rows that are asked for, and never serve a stale copy."""

    _tables: dict[str, SplitTables] | None = None
    _deferred: dict[str, Any] | None = None

    @abc.abstractmethod
    def opened(self) -> dict[str, SplitTables]:
        """Return the tables of each split, which are opened once and kept in `_tables`."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Hash the arguments and the opened data."""

    @abc.abstractmethod
    def offline_fingerprint(self) -> str:
        """Hash the arguments, and as much of the data as can be seen without a network."""

    def defer_preparing(self) -> None:
        """Wait for `as_dataset`, since stock `load_dataset` prepares before it names the split."""
        self._deferred = {}

    def download_and_prepare(self, output_dir: Any = None, **options: Any) -> None:
        if self._deferred is not None and output_dir is None:
            self._deferred = options
            return
        if self.info.splits is not None:  # prepared before: the files may have changed since
            self._tables = self.info.splits = None
        self.file_under(self._contents().fingerprint)
        self._write(output_dir, **options)

    def as_dataset(self, split: Any = None, **options: Any) -> Any:
        if self._deferred is not None:
            preparing, self._deferred = self._deferred, None
            return self.prepared(split, options.get("in_memory", False), **preparing)
        if self.info.splits is None and self.file_under(self._contents().fingerprint):
            self.load_prepared_info()
        if self.info.splits and is_split_name(split):
            check_split(str(split), self.info.splits)
        return super().as_dataset(split, **options)

    def prepared(self, split: Any, in_memory: bool, **options: Any) -> Any:
        """Prepare only the rows in `split`, and return them as `load_dataset` does."""
        if isinstance(split, Mapping):
            each = {key: self.prepared(one, in_memory, **options) for key, one in split.items()}
            return datasets.DatasetDict(each)
        if isinstance(split, list | tuple):
            return type(split)(self.prepared(one, in_memory, **options) for one in split)
        if split is None or str(split) == "all":
            self.download_and_prepare(**options)
            return self.as_dataset(split, in_memory=in_memory)
        contents, slices = self._contents(), internals.slices_of(split)
        for wanted in slices:
            check_split(wanted.split, contents.rows)
        parts = [self._prepared_slice(wanted, contents, in_memory, options) for wanted in slices]
        return parts[0] if len(parts) == 1 else datasets.concatenate_datasets(parts)

    def _prepared_slice(
        self, wanted: internals.Slice, contents: Contents, in_memory: bool, options: dict[str, Any]
    ) -> Any:
        name, rows = wanted.split, contents.rows[wanted.split]
        of_split = contents.fingerprint + f"-{list(contents.rows).index(name)}"
        if len(contents.rows) == 1:
            of_split = contents.fingerprint
        part = self._twin()
        mode = datasets.DownloadMode(options.get("download_mode") or _REUSE)
        if mode == _REUSE and (part.file_under(contents.fingerprint) or part.file_under(of_split)):
            part.load_prepared_info()
            return part._read(name, wanted.instruction, in_memory)
        span = wanted.span(rows)
        if span is None or span == (0, rows):
            part.file_under(of_split)
            part._tables = {name: self.opened()[name]}
            part._write(**options)
            return part._read(name, wanted.instruction, in_memory)
        # `datasets` cannot store a split without rows, so an empty slice is cut from the first row.
        start, stop = span if span[0] < span[1] else (0, 1)
        if part.file_under(f"{of_split}-{start}-{stop}") and mode == _REUSE:
            part.load_prepared_info()
        else:
            part._tables = {name: SlicedTables(self.opened()[name], start, stop)}
            part._write(**options)
        found = part._read(name, name, in_memory)
        return found if span[0] < span[1] else found.select([])

    def _twin(self) -> Self:
        """Copy this builder, so that the copy can be filed under another name."""
        twin = copy.copy(self)
        twin.info = self.info.copy()
        twin.info.splits = None
        return twin

    def _read(self, name: str, instruction: Any, in_memory: bool) -> Any:
        check_split(name, self.info.splits)
        return super().as_dataset(instruction, in_memory=in_memory)

    def _write(self, output_dir: Any = None, **options: Any) -> None:
        with decoded.shared().one_pass():
            super().download_and_prepare(output_dir, **options)
        if not self.info.splits:
            raise UsageError(
                f"The data gives no rows in split {' or '.join(map(repr, self.opened()))}: there "
                "is too little of it. Choose a smaller context, or add data."
            )

    def _contents(self) -> Contents:
        """Look at the data and record what was found. Offline, read the last such record."""
        record = os.path.join(self.cache_root, "tokenmill", f"{self.offline_fingerprint()}.json")
        try:
            rows = {name: tables.rows for name, tables in self.opened().items()}
        except storage.OfflineError:
            if not os.path.exists(record):
                raise
            log.warning("Offline, the data cannot be checked, so its last prepared copy is used.")
            return Contents(*json.loads(storage.read_bytes(record)))
        contents = Contents(f"{self.config.name}-{self.fingerprint()}", rows)
        storage.write_bytes(record, json.dumps(contents).encode())
        return contents

    def check_room(self, folder: str) -> None:
        needed = sum(tables.nbytes for tables in self.opened().values())
        if not storage.is_remote(folder) and needed > (free := shutil.disk_usage(folder).free):
            raise StorageError(
                f"Preparing this dataset takes about {format_bytes(needed)}, and "
                f"{self.cache_root} has {format_bytes(free)} free. Pass streaming=True, "
                "max_rows=N, a slice such as split='train[:1000]', or a cache_dir on a larger disk."
            )
