"""The files behind a loader's locations, whose sizes and versions show that data has changed."""

import collections
import contextlib
import posixpath
import uuid
from collections.abc import Iterator, Sequence

from tokenmill import storage
from tokenmill.errors import StorageError
from tokenmill.report import log


def listed_stamps(locations: Sequence[str]) -> Iterator[storage.File]:
    """On disks and in buckets. A location on the Hub needs none, since it holds its commit."""
    stems = collections.defaultdict(set)
    for location in locations:
        if storage.is_hub(location) or storage.is_web(location):
            continue
        files = storage.list_files(location)
        yield from files
        # A file has an index beside it, and a prefix stands for several files.
        named = [file.url for file in files if not file.url.startswith(location + "/")]
        for path in named if files else [location]:
            name = posixpath.basename(path)
            stems[storage.parent(path)].add(posixpath.splitext(name)[0])
    for folder, found in sorted(stems.items()):
        starts = tuple(found)
        neighbours = storage.list_files(storage.join(folder, "*"))
        yield from (file for file in neighbours if file.name.startswith(starts))


def unlisted_stamps(locations: Sequence[str], list_the_web: bool) -> Iterator[storage.File]:
    """On plain web servers, and in buckets that may not be listed.

    What cannot be listed gets a stamp that never comes again.
    """
    for location in locations:
        if storage.is_hub(location) or not storage.is_remote(location):
            continue
        if not storage.is_web(location) and any(listed_stamps([location])):
            continue
        files = []
        if list_the_web and storage.is_web(location):
            with contextlib.suppress(StorageError):
                files = storage.list_files(location)
        if not files:
            log.warning(
                "Changes to %s cannot be seen, so it is prepared anew each time. "
                "Pass streaming=True, or download it.",
                storage.public(location),
            )
        yield from files or [storage.File(location, "", 0, uuid.uuid4().hex)]
