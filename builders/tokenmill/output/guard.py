"""Refuse an output that would destroy an input, or that the next run would take for one.

Files are compared by device and inode, so symbolic links, hard links and other spellings of a path
all count as the same file. It costs one `stat` for each input file.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.table import SIDECARS, SUFFIXES
from tokenmill.tokens.files import by_prefix
from tokenmill.tokens.view import bases_of

_SUFFIXES = (*SUFFIXES, *(sidecar.ending for sidecar in SIDECARS))
_SUFFIX = re.compile(f"({'|'.join(map(re.escape, _SUFFIXES))})$")
_MAX_STRETCHES = 20_000  # an array changes file every 2,048 tokens, so its search has to stop
_RANGES = ".jsonl"  # never read as tokens, so such a file may lie among them


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _stored_in(tokens: Tokens) -> Iterator[str]:
    """Find the files that hold `tokens`, by halving each stretch until it lies in one file."""
    stretches = deque([(0, len(tokens) - 1)] if len(tokens) else [])
    for _ in range(_MAX_STRETCHES):
        if not stretches:
            return
        low, high = stretches.popleft()
        first, last = tokens.locate(low), tokens.locate(high)
        yield from (first.file, last.file)
        if first.file != last.file or last.offset - first.offset < high - low:
            middle = (low + high) // 2
            stretches += [(low, middle), (middle + 1, high)]


def refuse_inputs_inside(folder: str, inputs: Iterable[str]) -> None:
    """Refuse an input anywhere below a build's folder, which may be in a bucket."""

    def real(location: str) -> str:
        return location if storage.is_remote(location) else os.path.realpath(location)

    root = real(folder).rstrip("/" + os.sep)
    for location in inputs:
        path = real(location)
        if path.startswith(root) and path[len(root) : len(root) + 1] in ("", "/", os.sep):
            raise UsageError(
                f"The input {location} lies in the output folder {folder}. Choose another --out."
            )


class Inputs:
    """What a command reads: token data (paths or open views) and plain files."""

    def __init__(self, tokens: Iterable[str | Tokens] = (), files: Iterable[str] = ()) -> None:
        self._files: dict[tuple[int, int], str] = {}
        self._folders: dict[tuple[int, int], str] = {}
        self._homes: dict[tuple[int, int], str] = {}  # the folders that hold token files
        self._globs: list[str] = []
        for file in files:
            if not storage.is_remote(file) and (inode := _inode(storage.pin(file))):
                self._files[inode] = file
        for item in tokens:
            for location in [item] if isinstance(item, str) else set(_stored_in(item)):
                if location and not storage.is_remote(location):
                    self._add_tokens(storage.pin(location))

    def _add_tokens(self, path: str) -> None:
        """Note the files of a folder, glob or prefix, with their sidecars and a view's base."""
        found = [file.url for file in storage.list_files(path)]
        if os.path.isdir(path) and (inode := _inode(path)):
            self._folders[inode] = path
            found = [file for file in found if not file.endswith(_RANGES)]
            for base in bases_of(path):
                if os.path.isabs(base) and _inode(base) not in self._folders:
                    self._add_tokens(base)
        else:
            found = found or [file.url for file in by_prefix(path)]
            if found and not os.path.exists(path):  # a glob, or a prefix that a file would hide
                self._globs.append(path)
            stems = {_SUFFIX.sub("", file) for file in found}
            if not storage.is_glob(path) and not os.path.exists(path) and stems != {path}:
                self._globs.append(path + ("*" if path.endswith(("-", "_", ".")) else "[-_.]*"))
            found += [stem + suffix for stem in stems for suffix in _SUFFIXES]
        for file in found:
            if inode := _inode(file):
                self._files[inode] = file
                if home := _inode(os.path.dirname(file)):
                    self._homes[home] = file

    def refuse_file(self, path: str) -> None:
        """Refuse an output file that is an input, or that the next run would read as one."""
        if (inode := _inode(path)) in self._files:
            raise UsageError(
                f"The output {path} is also the input {self._files[inode]}, and writing would "
                "destroy it. Choose another output."
            )
        if path.endswith(_RANGES):
            return
        self._refuse_inside(os.path.dirname(path), path)
        for glob in self._globs:
            if storage.matches(path, glob):
                raise UsageError(
                    f"The output {path} matches the input {glob}, so the next run would read it. "
                    "Choose another output."
                )

    def refuse_folder(self, folder: str) -> None:
        """Refuse a folder that holds an input, since an interrupted run marks it all incomplete."""
        self._refuse_inside(folder, folder)
        if (inode := _inode(folder)) in self._homes:
            raise UsageError(
                f"The output folder {folder} holds the input {self._homes[inode]}. "
                "Give the output a folder of its own."
            )

    def _refuse_inside(self, folder: str, output: str) -> None:
        real = PurePath(os.path.realpath(folder))
        for above in (real, *real.parents):
            if (inode := _inode(str(above))) in self._folders:
                raise UsageError(
                    f"The output {output} lies in the input {self._folders[inode]}. "
                    "Choose an output outside it."
                )
