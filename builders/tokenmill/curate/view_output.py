"""Where a view is to be written, and whether it may replace what is there.

A command may be run again on its own view. Any other view is replaced only with `--overwrite`,
since a saved training state may depend on it.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenmill import storage
from tokenmill.curate.candidates import Candidates
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.view import ROWS, View, as_stored
from tokenmill.output.landing import local_output
from tokenmill.report import flag
from tokenmill.storage.marker import is_incomplete
from tokenmill.tokens.names import is_hidden
from tokenmill.tokens.view import checksum_of, read_view


@dataclass(frozen=True)
class ViewOutput:
    folder: str
    commands: list[list[str]]  # all that lead from the base to the new view
    kept: View | None  # the view that is there, unless it may be replaced by any other

    def refuse_other_documents(self, view: View) -> None:
        """Refuse if the same commands chose other documents, as when a joined file has changed."""

        def checksums(of: View) -> dict[str, str]:
            return {name: source.checksum for name, source in of.sources.items()}

        def identities(of: View) -> list[str]:
            return [one.identity for split in of.base.splits.values() for one in split.values()]

        # A view whose base has changed no longer opens, so nothing is lost with it.
        old = self.kept
        if old and identities(old) == identities(view) and checksums(old) != checksums(view):
            raise _in_the_way(self.folder, "the same command, but it chose other documents then")


def view_output(
    out: str | os.PathLike[str] | None,
    candidates: Candidates,
    command: Sequence[str],
    overwrite: bool = False,
) -> ViewOutput:
    """Check, before any work, that `out` is new, empty or a view that may be replaced."""
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise UsageError("Say where to write the view: pass `out`, a folder.")
    folder = local_output(out)
    if os.path.isfile(folder):
        raise UsageError(f"{folder} is a file. --out must be a folder.")
    if os.path.realpath(folder) == os.path.realpath(candidates.corpus.location):
        raise UsageError(f"The output {folder} is also the input. Choose another --out.")
    earlier = candidates.corpus.view
    commands = [*(earlier.commands if earlier else ()), list(command)]
    names = [file.name for file in storage.list_files(folder) if not is_hidden(file.name)]
    if not names or is_incomplete(folder):
        return ViewOutput(folder, commands, None)
    if ROWS not in names:
        raise UsageError(
            f"{folder} holds {names[0]}, and is not a view. Give the view a folder of its own."
        )
    try:
        old = None if overwrite else read_view(folder)
    except DataError:
        old = None  # a damaged view is mended by making it again
    if old and old.base.paths != [as_stored(path, folder) for path in candidates.base.paths]:
        raise _in_the_way(folder, f"selecting from {storage.shown(old.base.paths[0])}")
    if old and old.commands != commands:
        raise _in_the_way(folder, "other commands, which `tokenmill inspect` lists")
    return ViewOutput(folder, commands, old)


def _in_the_way(folder: str, made_by: str) -> UsageError:
    return UsageError(
        f"{folder} holds a different view, made by {made_by}. Choose another --out, or pass "
        "--overwrite to replace it."
    )


def command_words(name: str, **flags: Any) -> list[str]:
    """Spell a command as a view records it. A list is a flag that is repeated."""
    words = ["tokenmill", name]
    for key, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False:
                words += [flag(key)] if value is True else [flag(key), str(value)]
    return words


def file_hashes(files: Iterable[storage.File]) -> list[list[str]]:
    """Return the name and hash of each file that chose a view's documents, as it records them."""
    return [[storage.public(file.url), checksum_of(file)] for file in files]
