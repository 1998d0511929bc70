"""Keep every exact copy of a held-out document out of the training split.

Before any unit is built, all held-out input is read and hashed, at 8 bytes a document. Each unit
then drops the training documents that have one of those hashes. The hashes depend on the input
alone, so the shards do not depend on where or in what order the units run.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.documents.documents import Documents
from tokenmill.documents.validation import Hashes, content_hashes
from tokenmill.errors import NotFoundError
from tokenmill.storage.checksums import digest


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The hashes of the documents that no source may train on."""

    hashes: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))  # sorted
    identity: str | None = None  # for work records. None if no training document can be dropped.

    def copies_among(self, documents: Documents) -> NDArray[np.bool_]:
        if not len(self.hashes):
            return np.zeros(len(documents), bool)
        found = content_hashes(documents)
        places = np.minimum(self.hashes.searchsorted(found), len(self.hashes) - 1)
        return np.asarray(self.hashes[places] == found)


def hashes_of(batches: Iterable[Documents]) -> Hashes:
    """Hash documents into a sorted set. A document of no ids is a copy of nothing."""
    return joined(content_hashes(documents)[documents.lengths > 0] for documents in batches)


def joined(parts: Iterable[Hashes]) -> Hashes:
    return np.unique(np.concatenate([np.zeros(0, np.uint64), *parts]))


def save_hashes(location: str, key: str, hashes: Hashes) -> None:
    data = hashes.astype("<u8").tobytes()
    storage.write_bytes(location, digest(key.encode() + data).encode() + b"\n" + data)


def load_hashes(location: str, key: str) -> Hashes | None:
    """Read what `save_hashes` wrote. Return None if it is missing, damaged or for another `key`."""
    with contextlib.suppress(NotFoundError):
        checksum, _, data = storage.read_bytes(location).partition(b"\n")
        if checksum == digest(key.encode() + data).encode():
            return np.frombuffer(data, "<u8")
    return None
