"""How views and exports land: stage every file, take the old ones away, then move the new ones in.

Files are written and flushed in a hidden folder beside their destination while the old output stays
whole. Other tools do not know our marker, so the order matters too: the file that a reader opens
first (the key) is the first to go and the last to arrive. A rerun starts afresh. It costs the space
of both outputs until the swap.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from tokenmill import storage
from tokenmill.errors import StorageError, UsageError
from tokenmill.output import commit
from tokenmill.output.commit import Change, Move, NewFile
from tokenmill.output.guard import Inputs
from tokenmill.storage import disk
from tokenmill.storage.checksums import digest
from tokenmill.storage.locations import TEMPORARY
from tokenmill.storage.marker import INCOMPLETE

RECORD = ".tokenmill-files.json"


@dataclass(frozen=True)
class Family:
    """The files of a folder that a reader would take together.

    With `fixed`, those names are always written, in that order, and `recognise` may say which of
    the files that are there an earlier run wrote. Otherwise a record in the folder says which files
    are ours. Anyone else's file in the way is refused.
    """

    label: str
    pattern: str = ""
    fixed: tuple[str, ...] = ()
    below: tuple[str, ...] = ()  # the sub-folders that hold the files, if any
    recognise: Callable[[str], Sequence[str]] | None = None  # takes the folder, and gives names

    def holds(self, name: str) -> bool:
        return re.fullmatch(self.pattern, name) is not None


class Stage:
    """New files in a hidden folder. The first one opened is the key file, which lands last."""

    def __init__(self, folder: str, label: str, inputs: Inputs) -> None:
        self.folder, self._inputs = folder, inputs
        self.aside = os.path.join(folder, f".{digest(os.fsencode(label))}{TEMPORARY}")
        self.names: list[str] = []

    @property
    def paths(self) -> list[str]:
        return [os.path.join(self.folder, name) for name in self.names]

    def staged(self, name: str) -> str:
        return os.path.join(self.aside, "files", name)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        self._inputs.refuse_file(os.path.join(self.folder, name))
        self.names.append(name)
        with storage.atomic_write(self.staged(name)) as file:
            yield file

    def write(self, name: str, data: bytes) -> None:
        with self.open(name) as file:
            file.write(data)

    def truncate(self, name: str, size: int) -> None:
        path = self.staged(name)
        try:
            with open(path, "r+b") as file:
                file.truncate(size)
                disk.flush(file.fileno(), path)
        except OSError as error:
            raise StorageError(f"Cannot write {path}: {error.strerror}.") from error

    def moves(self) -> list[Move]:
        files = os.path.join(os.path.basename(self.aside), "files")
        return [Move(os.path.join(files, name), name) for name in reversed(self.names)]


def local_output(out: str | os.PathLike[str]) -> str:
    if storage.is_remote(out):
        raise UsageError(
            f"The output {storage.public(out)} is not a local path. Write to a disk, then copy it."
        )
    return storage.pin(out)


@contextlib.contextmanager
def land_file(
    path: str, inputs: Inputs, companions: Sequence[str] = (), misleading: Sequence[str] = ()
) -> Iterator[Stage]:
    """Replace one named file, and the `companions` written beside it.

    `misleading` are paths that will not be written, but that readers would take to describe it.
    """
    for target in (path, *companions):
        inputs.refuse_file(target)
        _refuse_special(target)
    for stale in misleading:
        if os.path.lexists(stale):
            raise UsageError(
                f"{stale} would be read with {path}, but it describes other tokens. "
                "Remove it, or choose another output."
            )
    with _staging(os.path.dirname(path), os.path.basename(path), inputs) as stage:
        yield stage
        # A lone file is replaced in one step. The folder is not ours, so it gets no marker.
        old = map(os.path.basename, (path, *companions) if companions else ())
        commit.apply(stage.folder, [*old, *stage.moves()])


@contextlib.contextmanager
def land_folder(folder: str, inputs: Inputs, family: Family) -> Iterator[Stage]:
    """Replace one family of files in a folder, and leave the rest of the folder alone."""
    inputs.refuse_folder(folder)
    marker = os.path.join(folder, INCOMPLETE)
    notice = f"tokenmill is writing {family.label} here. Run it again to finish.\n".encode()
    with _kept_if_used(folder), storage.lock(folder):
        if os.path.lexists(marker) and not commit.is_marked_with(folder, notice):
            raise UsageError(
                f"{folder} holds the unfinished output of another command (see {marker}). "
                "Finish that one, or choose another output."
            )
        record = {} if family.fixed else _read_record(folder)
        old = family.fixed or _owned(folder, family, record.get(family.label, {}))
        for name in old:
            inputs.refuse_file(os.path.join(folder, name))
            _refuse_special(os.path.join(folder, name))
        if family.recognise and not os.path.lexists(marker):
            present = [name for name in old if os.path.lexists(os.path.join(folder, name))]
            commit.refuse_foreign(folder, present, family.recognise(folder))
        with _staging(folder, family.label, inputs) as stage:
            yield stage
            changes: list[Change] = [*old]
            if not family.fixed:
                sizes = {name: os.path.getsize(stage.staged(name)) for name in stage.names}
                others = record.get(family.label, {}).items()  # the split that was not asked for
                record[family.label] = sizes | {n: s for n, s in others if not family.holds(n)}
                text = json.dumps(dict(sorted(record.items())), indent=1) + "\n"
                changes.append(NewFile.of_bytes(RECORD, text.encode()))
            commit.commit(folder, notice, [*changes, *stage.moves()])


@contextlib.contextmanager
def _kept_if_used(folder: str) -> Iterator[None]:
    """Remove `folder` afterwards, if this run made it and left it empty."""
    existed = os.path.lexists(folder)
    try:
        yield
    finally:
        if not existed:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


@contextlib.contextmanager
def _staging(folder: str, label: str, inputs: Inputs) -> Iterator[Stage]:
    stage = Stage(folder, label, inputs)
    with contextlib.ExitStack() as undo:
        undo.callback(_remove_if_empty, stage.aside)
        try:
            undo.enter_context(storage.lock(stage.aside))
        except UsageError:
            raise UsageError(
                f"Another tokenmill process is writing {label} in {folder}. "
                "Wait for it to end, or choose another output."
            ) from None
        shutil.rmtree(stage.staged(""), ignore_errors=True)  # what a killed run left
        undo.callback(shutil.rmtree, stage.staged(""), ignore_errors=True)
        yield stage


def _remove_if_empty(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def _refuse_special(path: str) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"{path} is a folder, a pipe or a device. Name a file to write.")


def _read_record(folder: str) -> dict[str, dict[str, int]]:
    """Read the sizes of each family's files, key file first. A damaged record counts as empty."""
    path = os.path.join(folder, RECORD)
    try:
        record = json.loads(storage.read_bytes(path)) if storage.stat(path) else {}
    except (ValueError, RecursionError):
        return {}
    if not isinstance(record, dict):
        return {}
    return {label: sizes for label, sizes in record.items() if isinstance(sizes, dict)}


def _owned(folder: str, family: Family, recorded: dict[str, int]) -> list[str]:
    """List the family's files in `folder`, and refuse any that the record does not have.

    Names come from the listing, so an edited record cannot have other files removed.
    """
    names = os.listdir(folder)
    for below in family.below:
        names += [
            f"{below}/{file.name}" for file in storage.list_files(os.path.join(folder, below))
        ]
    files = {name: storage.stat(os.path.join(folder, name)) for name in filter(family.holds, names)}
    present = {name: file.size if file else -1 for name, file in files.items()}
    ours = [name for name, size in recorded.items() if name in present and present[name] == size]
    commit.refuse_foreign(folder, present, ours)
    return ours
