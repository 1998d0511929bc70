"""Bytes, wherever they live: local disks, the Hub, web servers and buckets.

A location is a `str`: a path, `hf://datasets/OWNER/NAME[@REVISION]/path`, `http(s)://`, `s3://`,
`gs://` or any other fsspec URL. Nothing that speaks to a network is imported until a URL needs it.
"""

from tokenmill.storage.blob import Blob, gather, prefetch_ranges, read_ranges
from tokenmill.storage.cache_options import Cache
from tokenmill.storage.checksums import Sums
from tokenmill.storage.files import (
    atomic_write,
    list_files,
    lock,
    move,
    open_blob,
    open_read,
    pin,
    read_bytes,
    read_cached,
    remove,
    remove_temporaries,
    stat,
    will_read,
    write_bytes,
)
from tokenmill.storage.globs import is_glob, matches
from tokenmill.storage.hub_address import HubAddress, with_revision
from tokenmill.storage.hub_login import HubLogin
from tokenmill.storage.locations import (
    File,
    follow,
    is_hub,
    is_remote,
    is_web,
    is_writable,
    join,
    parent,
    public,
    shown,
)
from tokenmill.storage.remote.server import OfflineError, is_offline

__all__ = [
    "Blob",
    "Cache",
    "File",
    "HubAddress",
    "HubLogin",
    "OfflineError",
    "Sums",
    "atomic_write",
    "follow",
    "gather",
    "is_glob",
    "is_hub",
    "is_offline",
    "is_remote",
    "is_web",
    "is_writable",
    "join",
    "list_files",
    "lock",
    "matches",
    "move",
    "open_blob",
    "open_read",
    "parent",
    "pin",
    "prefetch_ranges",
    "public",
    "read_bytes",
    "read_cached",
    "read_ranges",
    "remove",
    "remove_temporaries",
    "shown",
    "stat",
    "will_read",
    "with_revision",
    "write_bytes",
]
