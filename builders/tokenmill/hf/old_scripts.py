"""Accept the habits of old loading scripts that `datasets` has since stopped accepting.

They describe themselves with `datasets.tasks`. They pass `num_proc` to `extract`. They open gzip
files inside a zip. Where a feature is a `Sequence` of a dict, which is stored as a dict of lists,
they yield a list of dicts.
"""

import contextlib
import functools
import io
import os
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import datasets
from datasets.filesystems.compression import BaseCompressedFileFileSystem
from fsspec.archive import AbstractArchiveFileSystem

_LOCK = threading.RLock()


class _Tasks(types.ModuleType):
    """Stand in for `datasets.tasks`, whose templates only described a dataset to the Hub."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _no_template


def _no_template(*arguments: Any, **keywords: Any) -> None:
    return None


@contextlib.contextmanager
def task_templates() -> Iterator[None]:
    """Accept task templates while a script is imported or its builder is made."""
    with _LOCK, contextlib.ExitStack() as undo:
        if not hasattr(datasets, "tasks"):
            stock = datasets.DatasetInfo.__init__

            @functools.wraps(stock)
            def init(*arguments: Any, task_templates: Any = None, **keywords: Any) -> None:
                stock(*arguments, **keywords)

            datasets.tasks = sys.modules["datasets.tasks"] = _Tasks("datasets.tasks")
            datasets.DatasetInfo.__init__ = init
            undo.callback(setattr, datasets.DatasetInfo, "__init__", stock)
            undo.callback(delattr, datasets, "tasks")
            undo.callback(sys.modules.pop, "datasets.tasks")
        yield


class OldDownloadManager:
    """Wrap a download manager, to take `num_proc` and to list the local paths that are `asked`."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self.asked: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name == "_manager":  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self._manager, name)

    def download(self, url_or_urls: Any) -> Any:
        return self._manager.download(self._noted(url_or_urls))

    def download_and_extract(self, url_or_urls: Any) -> Any:
        return self._manager.download_and_extract(self._noted(url_or_urls))

    def extract(self, path_or_paths: Any = None, num_proc: Any = None, **by_name: Any) -> Any:
        """Unpack with the processes that the user gave `load_dataset`, as `datasets` 3 does."""
        return self._manager.extract(self._noted(by_name.get("url_or_urls", path_or_paths)))

    def iter_files(self, paths: Any) -> Any:
        return self._manager.iter_files(self._noted(paths))

    def iter_archive(self, path_or_buf: Any) -> Any:
        return self._manager.iter_archive(self._noted(path_or_buf))

    def _noted(self, paths: Any) -> Any:
        if isinstance(paths, dict | list | tuple):
            for inner in paths.values() if isinstance(paths, dict) else paths:
                self._noted(inner)
        elif isinstance(paths, str | os.PathLike) and "://" not in os.fspath(paths):
            self.asked.append(os.fspath(paths))
        return paths


class _ArchiveMember(io.BufferedReader):
    """A decompressed file inside an archive, which keeps that archive open."""

    opener: Any


def _open_compressed(files: Any, path: str, mode: str = "rb", *more: Any, **options: Any) -> Any:
    """Open a compressed file. The stock method lets a zip around it close before the first read."""
    if mode != "rb":
        return _STOCK_OPEN(files, path, mode, *more, **options)
    opener = files._open_with_fsspec()
    if not isinstance(opener.fs, AbstractArchiveFileSystem):
        return opener.open()
    member = _ArchiveMember(opener.open())
    member.opener = opener
    return member


# Set on import, since a worker process gets here only by unpickling a script's builder.
_STOCK_OPEN = BaseCompressedFileFileSystem._open
BaseCompressedFileFileSystem._open = _open_compressed


def accept_lists_of_dicts(builder: Any) -> None:
    """Make the builder reshape the examples that it yields, if its features hold a dict."""
    features = builder.info.features or {}
    if hasattr(builder, "_generate_examples") and any(map(_holds_dict, features.values())):
        builder._generate_examples = functools.partial(_examples, builder)


def _holds_dict(feature: Any) -> bool:
    return isinstance(feature, dict) or (
        isinstance(feature, datasets.Sequence) and _holds_dict(feature.feature)
    )


def _examples(builder: Any, **gen_kwargs: Any) -> Iterator[tuple[Any, Any]]:
    for key, example in type(builder)._generate_examples(builder, **gen_kwargs):
        yield key, _shaped(builder.info.features, example)


def _shaped(feature: Any, value: Any) -> Any:
    """Return `value` with lists of dicts and dicts of lists turned into what `feature` holds."""
    if not _holds_dict(feature):
        return value
    if type(feature) is datasets.Sequence and isinstance(feature.feature, dict):  # `datasets` 3
        feature = {name: datasets.Sequence(inner) for name, inner in feature.feature.items()}
    if isinstance(feature, dict):
        if isinstance(value, list | tuple):
            value = {name: [item.get(name) for item in value] for name in feature}
        if isinstance(value, dict):
            return {name: _shaped(feature.get(name), inner) for name, inner in value.items()}
        return value
    if isinstance(value, dict):
        value = [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    return value and [_shaped(feature.feature, item) for item in value]
