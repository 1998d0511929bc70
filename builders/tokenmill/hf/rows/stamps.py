"""Stamp a loader's locations that `storage/stamps.py` cannot list, so that a change is seen."""

import contextlib
import uuid
from collections.abc import Iterator, Sequence

from tokenmill import storage
from tokenmill.errors import StorageError
from tokenmill.report import log
from tokenmill.storage.stamps import listed_stamps


def unlisted_stamps(locations: Sequence[str], list_the_web: bool) -> Iterator[storage.File]:
    """Yield the stamps of files on plain web servers, and in buckets that may not be listed.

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
