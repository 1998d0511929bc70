"""Write the files of a Hub repository to a folder, a file at a time and each atomically."""

import dataclasses
import os
from collections.abc import Collection, Sequence

from tokenmill import storage
from tokenmill.cards import About
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import MANIFEST
from tokenmill.output import commit
from tokenmill.output.commit import NewFile
from tokenmill.publish import sync
from tokenmill.publish.publication import CARD, check_columns, config_names, plan, stored_tables
from tokenmill.report import progress
from tokenmill.stream.packing.conversations import Overlong


class _Folder:
    repo_id: str | None = None
    atomic = 1

    def __init__(self, location: str) -> None:
        self.name = self.url = location
        self._files = {file.name: file for file in storage.list_files(location)}

    def names(self) -> Collection[str]:
        return self._files

    def read(self, name: str) -> bytes:
        return storage.read_bytes(self._files[name].url)

    def holds(self, item: NewFile) -> bool:
        file = self._files[item.name]
        there = NewFile.copy_of(file.name, file.url, file.size)
        return file.size == item.size and there.hash("sha256") == item.hash("sha256")

    def apply(self, step: sync.PushStep) -> None:
        with progress("Writing", len(step.changes), "files") as advance:
            for change in step.changes:
                commit.apply(self.name, [change])
                advance(1)


def export_parquet(
    corpus: Corpus,
    out: str | os.PathLike[str],
    scratch: str,
    configs: str | Sequence[str] | None = None,
    columns: str | None = None,
    about: About | None = None,
    *,
    is_part: bool = False,
    prune: bool = False,
    dtype: str | None = None,
    overlong: Overlong | None = None,
) -> list[str]:
    """Write what `push` would send, and return the names of the dataset's files.

    With no `configs`, the Parquet holds one document, or one position, a row. `dtype` is the
    width that the shards must have.
    """
    location = storage.pin(out)
    if storage.stat(location):
        raise UsageError(f"{location} is a file, and a Parquet export is a folder. Choose another.")
    default = "sparse" if corpus.manifest and corpus.manifest.targets else "documents"
    tables = stored_tables(
        corpus, config_names(configs) or [default], check_columns(columns), overlong
    )
    publication = dataclasses.replace(
        plan(corpus, tables, scratch), about=about or About(), is_part=is_part
    )
    if dtype not in (None, publication.manifest.dtype):
        raise UsageError(
            f"--dtype is {dtype}, but a parquet export keeps its shards as "
            f"{publication.manifest.dtype}. Leave it out, or convert with `build --dtype`."
        )
    with storage.lock(location):
        folder = _Folder(location)
        for step in sync.compare(publication, folder, prune).steps:
            folder.apply(step)
    return [*(item.name for item in publication.items), CARD, MANIFEST]
