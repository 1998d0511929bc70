"""Refuse a Delta, Hudi or Iceberg table whose Parquet files hold rows that it has deleted.

Such a table deletes or replaces a row by a line in its log, and leaves the old file in place.
"""

import json
import os
import re
from collections.abc import Sequence
from urllib.parse import unquote

from tokenmill import storage
from tokenmill.documents.kinds import Kind, named_kind
from tokenmill.errors import DataError
from tokenmill.report import printable
from tokenmill.storage import File, shown

_DELTA = "_delta_log"
_IN_A_DELTA_LOG = re.compile(rf"(.*?(?:^|/)){_DELTA}/")
_COMMIT = re.compile(r"[0-9]{20}\.json")
_OTHER_LOGS = {
    "Hudi": re.compile(r"(?:^|/)\.hoodie/"),
    "Iceberg": re.compile(r"(?:^|/)metadata/[^/]*\.metadata\.json$"),
}
_EXPORT = "Export the table's current rows as Parquet with its own library, and name those files."


def refuse_deleted_rows(data: Sequence[File], others: Sequence[File] = ()) -> None:
    """Check the tables that `data` belongs to. `others` is the rest of the same listing."""
    tables = [file for file in data if named_kind(file.name) in (Kind.PARQUET, Kind.ORC)]
    if not tables:
        return
    roots = set()
    for file in (*data, *others):
        if match := _IN_A_DELTA_LOG.match(file.name):
            roots.add(file.url[: len(file.url) - len(file.name) + len(match[1])])
        for kind, log in _OTHER_LOGS.items():
            if log.search(file.name):
                raise _unfollowed(kind, file.url)
    # A glob or a list does not show the log, but on a disk it costs little to look.
    for folder in {os.path.dirname(f.url) for f in tables if not storage.is_remote(f.url)}:
        while "=" in os.path.basename(folder):  # a partition
            folder = os.path.dirname(folder)
        if os.path.isdir(os.path.join(folder, _DELTA)):
            roots.add(os.path.join(folder, ""))
        if os.path.isdir(hudi := os.path.join(folder, ".hoodie")):
            raise _unfollowed("Hudi", hudi)
        parent, name = os.path.split(folder)
        if name == "data" and (found := storage.list_files(f"{parent}/metadata/*.metadata.json")):
            raise _unfollowed("Iceberg", found[0].url)
    for root in sorted(roots):
        live = _live_files(root)
        for file in tables:
            name = file.url.removeprefix(root).replace(os.sep, "/")
            if file.url.startswith(root) and name not in live:
                raise DataError(
                    printable(
                        f"{shown(root)} is a Delta table, and by its log {name} holds rows that "
                        f"were deleted, replaced or never committed. {_EXPORT}"
                    )
                )


def _unfollowed(kind: str, log: str) -> DataError:
    return DataError(
        printable(
            f"{shown(log)} is the log of a table in {kind} format, whose files may hold rows that "
            f"were deleted or replaced. {_EXPORT}"
        )
    )


def _live_files(root: str) -> set[str]:
    """Replay a Delta log, and name the files of which every row is still in the table."""
    log = storage.join(root, _DELTA)
    commits = sorted((f.name, f.url) for f in storage.list_files(log) if _COMMIT.fullmatch(f.name))
    if not commits or int(commits[-1][0][:20]) != len(commits) - 1:  # the oldest were cleaned up
        raise _unfollowed("Delta", log)
    live: set[str] = set()
    for _, url in commits:
        try:
            actions = [json.loads(line) for line in storage.read_bytes(url).splitlines() if line]
            live -= {unquote(each["remove"]["path"]) for each in actions if each.get("remove")}
            added = [each["add"] for each in actions if each.get("add")]
            live |= {unquote(each["path"]) for each in added if not each.get("deletionVector")}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise _unfollowed("Delta", url) from None
    return live
