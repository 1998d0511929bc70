"""A local file that has a checksum for each block, and serves no block that has not passed.

A block is hashed when it is first read, unless a `CheckRecord` says that it has passed since the
file was last written or copied. Once every block has, reads cost what they would with no checks.
"""

import os
from typing import Any

from tokenmill.errors import DataError, NotFoundError
from tokenmill.storage.blob import Descriptor, LocalBlob, check_range
from tokenmill.storage.cache_options import Cache
from tokenmill.storage.checked import CheckRecord, stamp_of
from tokenmill.storage.checksums import BLOCK, ENTRY, Sums, block_sums, digest
from tokenmill.storage.local import read_bytes


class _SummedBlob(LocalBlob):
    def __init__(self, path: str, size: int, sums: Sums) -> None:
        super().__init__(path, size)
        self._sums, self._blocks = sums, range(-(-size // BLOCK))

    def _read_entries(self) -> bytes:
        """Read the checksums of this file's blocks."""
        sums = self._sums
        entries = read_bytes(sums.location, 0, None)
        if digest(entries) != sums.checksum:
            raise DataError(
                f"{sums.location} fails its checksum in the manifest. It is damaged, or the data "
                "was replaced after it was opened: open it again, or copy or build it again."
            )
        return entries[sums.first * ENTRY : (sums.first + len(self._blocks)) * ENTRY]

    def _passes(self, descriptor: Descriptor, block: int, entries: bytes) -> bool:
        data = bytearray(min(BLOCK, self.size - block * BLOCK))
        self._read_carefully(descriptor, data, block * BLOCK)
        return block_sums(data) == entries[block * ENTRY : (block + 1) * ENTRY]


class CheckedBlob(_SummedBlob):
    """Checks each block before it is first served."""

    def __init__(self, path: str, size: int, sums: Sums, cache: Cache) -> None:
        super().__init__(path, size, sums)
        self._cache = cache
        self._record: CheckRecord  # of the file as it was when last opened
        self._unchecked: set[int] = set()  # kept while the file is closed for want of descriptors
        self._entries = b""
        self._written_ns = 0

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_seen": None, "_unchecked": set()}

    def _state(self, status: os.stat_result) -> str:
        return stamp_of(status)

    def _admit(self, descriptor: Descriptor, status: os.stat_result) -> None:
        """Accept any file of the right size, and find which of its blocks are still unchecked."""
        if (stamp := stamp_of(status)) != self._seen:
            record = CheckRecord(status, self._sums, self._cache)
            if (unchecked := set(record.unchecked(self._blocks))) and not self._entries:
                self._entries = self._required_entries()
            self._record, self._unchecked = record, unchecked
            self._written_ns, self._seen = status.st_mtime_ns, stamp
        descriptor.unchecked = self._unchecked

    def _admit_moved(self, descriptor: Descriptor) -> None:
        if self._status(descriptor).st_mtime_ns != self._written_ns:
            raise self._replaced()

    def _required_entries(self) -> bytes:
        try:
            return self._read_entries()
        except NotFoundError:
            raise NotFoundError(
                f"{self._sums.location} is missing, so {os.path.basename(self.path)} cannot be "
                "checked. Copy that file too. A stream reads without it if passed check=False."
            ) from None

    def _check_blocks(self, descriptor: Descriptor, offset: int, size: int) -> None:
        blocks = range(offset // BLOCK, (offset + size - 1) // BLOCK + 1)
        check_range(self.path, self.size, offset, size)
        if not size or descriptor.unchecked.isdisjoint(blocks):
            return
        record = self._record
        for block in record.unchecked(blocks):  # other ranks may have checked some by now
            if block in descriptor.unchecked:
                if not self._passes(descriptor, block, self._entries):
                    raise DataError(
                        f"{self.path} fails its checksum in the MiB from byte {block * BLOCK:,}. "
                        "It is damaged, or was replaced after it was opened. Copy it again, or "
                        "make it again; `tokenmill verify` lists every damaged file."
                    )
                record.add(range(block, block + 1))
        descriptor.unchecked.difference_update(blocks)


class UncheckedBlob(_SummedBlob):
    """A blob for `check=False`, whose checksums serve only to notice a replaced dataset."""

    def _is_the_same(self, descriptor: Descriptor, status: os.stat_result) -> bool:
        try:
            entries = self._read_entries()
        except NotFoundError:
            return super()._is_the_same(descriptor, status)
        if status.st_ctime_ns <= self._sums.opened_ns:
            return True
        # The file has changed or moved since, and its new `.sum` file may be yet to come.
        ends = {*self._blocks[:1], *self._blocks[-1:]}
        return all(self._passes(descriptor, block, entries) for block in ends)
