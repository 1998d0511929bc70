"""The files behind some locations, whose sizes and versions show that data has changed."""

import collections
import posixpath
from collections.abc import Iterator, Sequence

from tokenmill import storage


def listed_stamps(locations: Sequence[str]) -> Iterator[storage.File]:
    """List the files on disks and in buckets. A location on the Hub has its commit instead."""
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
