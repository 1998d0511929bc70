"""Fail the nth write, flush or rename that this process makes to a local disk, and log them all.

with disk_faults() as clean:
    job()
for nth in range(len(clean.calls)):
    with disk_faults(nth), pytest.raises(StorageError):
        job()
"""

import contextlib
import errno
import os
import threading
from dataclasses import dataclass, field
from typing import NamedTuple
from unittest import mock

from tokenmill.formats.manifest import read_manifest
from tokenmill.storage import disk
from tokenmill.storage.checksums import block_sums, digest

KINDS = ("write", "flush", "rename")


class Call(NamedTuple):
    kind: str
    path: str  # the final name, never the temporary one; a folder when a folder is flushed


@dataclass
class Record:
    calls: list[Call] = field(default_factory=list)
    failed: Call | None = None


@contextlib.contextmanager
def disk_faults(nth=None, error=errno.ENOSPC, *, kinds=KINDS, stay=False):
    """`nth` counts calls of `kinds` from 0. `error` is an errno, or an exception to raise.

    With `stay`, every later call fails too, as on a disk that stays full.
    """
    record, counting = Record(), threading.Lock()

    def watch(kind):
        real = getattr(disk, kind)

        def call(*args):
            with counting:
                index = len(record.calls)
                record.calls.append(Call(kind, args[-1]))
            if nth is not None and (index == nth or (stay and index > nth)):
                record.failed = record.failed or record.calls[index]
                raise OSError(error, os.strerror(error)) if isinstance(error, int) else error
            return real(*args)

        return mock.patch.object(disk, kind, call)

    with contextlib.ExitStack() as stack:
        for kind in kinds:
            stack.enter_context(watch(kind))
        yield record


def sign_again(folder):
    """Give a built dataset the checksums of its files as they are, as a faulty writer would."""
    manifest = read_manifest(str(folder))
    for sources in manifest.splits.values():
        for source in sources.values():
            for number, shard in enumerate(source.shards):
                *suffixes, _ = shard.sizes(manifest.width, manifest.columns)
                files = [(folder / (shard.path + suffix)).read_bytes() for suffix in suffixes]
                sums = b"".join(map(block_sums, files))
                (folder / f"{shard.path}.sum").write_bytes(sums)
                source.shards[number] = shard._replace(checksum=digest(sums))
    (folder / "manifest.json").write_bytes(manifest.to_bytes())
