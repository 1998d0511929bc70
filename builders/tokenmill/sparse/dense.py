"""Read a dense BINPACK file: a header, then records of F feature bytes and a float32 target.

Records are almost all zeros. They pass through one small buffer that stays in the processor's
cache, where they are compared eight bytes at a time; only the words that are not zero are looked
at byte by byte. The cost is close to that of reading the file, and memory does not depend on it.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.documents.documents import Documents
from tokenmill.errors import DataError
from tokenmill.formats.protocol import Offsets
from tokenmill.sparse.positions import PositionSource, make_positions
from tokenmill.storage import shown
from tokenmill.storage.signatures import HEAD_BYTES, refuse_lfs_pointer

MAGIC = b"BINPACK\0"
HEADER = struct.Struct("<8siq")
TARGET = np.dtype("<f4")

_BUFFER_BYTES = 2 << 20
_WORDS_A_PASS = 1 << 16  # bounds the scratch arrays when records are not sparse at all

Bytes = NDArray[np.uint8]


def _parse_header(head: bytes, file: storage.File) -> tuple[int, int]:
    name = shown(file.url)
    if not head.startswith(MAGIC):
        if head.startswith(b"BINP") and not MAGIC.startswith(head):
            raise DataError(
                f"{name} starts with BINP but not BINPACK\\0, as Stockfish's .binpack of "
                "compressed games does. That is another format: use nnue-pytorch's own data loader."
            )
        refuse_lfs_pointer(name, head)
        raise DataError(
            f"{name} has the wrong magic for a BINPACK file: it starts with {head[:8]!r}, not "
            f"{MAGIC!r}. If it is compressed, unpack it first."
        )
    if len(head) < HEADER.size:
        raise DataError(f"{name} ends inside its {HEADER.size}-byte header. Fetch it again.")
    _, features, count = HEADER.unpack_from(head)
    if features < 1 or count < 0:
        raise DataError(
            f"{name} has a damaged header: a count of {count:,} records of {features:,} features."
        )
    expected = HEADER.size + count * (features + TARGET.itemsize)
    if file.size != expected:
        cause = (
            "The copy may have been cut short"
            if file.size < expected
            else "Its writer may have stopped early"
        )
        raise DataError(
            f"{name} is {file.size:,} bytes, but its header's count of {count:,} records of "
            f"{features:,} features needs {expected:,}. {cause}: fetch or write it again."
        )
    return features, count


class DenseFile(PositionSource):
    """The positions of one dense file, whose header has been checked against its size."""

    def __init__(self, file: storage.File) -> None:
        self.file = file
        head = storage.read_bytes(file.url, 0, HEAD_BYTES) if file.size else b""
        self.features, self._count = _parse_header(head, file)
        self.record_bytes = self.features + TARGET.itemsize
        self._blob = storage.open_blob(file.url, file.size, version=file.version)

    def __len__(self) -> int:
        return self._count

    def read(self, first: int, last: int) -> Documents:
        self._blob.prefetch(self._offset(first), (last - first) * self.record_bytes)
        return self._scan(last - first, lambda records, done: self._fill(records, first + done))

    def take(self, rows: Offsets) -> Documents:
        numbers = rows.tolist()

        def fill(records: Bytes, done: int) -> None:
            for record, row in zip(records, numbers[done : done + len(records)], strict=True):
                self._fill(record, row)

        return self._scan(len(numbers), fill)

    def _offset(self, row: int) -> int:
        return HEADER.size + row * self.record_bytes

    def _fill(self, records: Bytes, row: int) -> None:
        self._blob.read_into(records.reshape(-1).data, self._offset(row))

    def _scan(self, count: int, fill: Callable[[Bytes, int], None]) -> Documents:
        """Turn `count` dense records into positions, a buffer at a time.

        `fill(records, done)` loads the next records, given how many came before them.
        """
        size = self.record_bytes
        # Eight records end on a word boundary, so word numbers simply run on between buffers.
        step = min(count, max(8, _BUFFER_BYTES // size // 8 * 8))
        words = np.empty(-(-step * size // 8), np.uint64)
        nonzero = np.empty(len(words), bool)
        targets = np.empty((count, TARGET.itemsize), np.uint8)
        parts, places, contents = [], [], []
        settled = held = 0
        for done in range(0, count, step):
            stop = min(done + step, count)
            used = -(-(stop - done) * size // 8)
            words[used - 1] = 0
            records = words.view(np.uint8)[: (stop - done) * size].reshape(-1, size)
            fill(records, done)
            targets[done:stop] = records[:, self.features :]
            records[:, self.features :] = 0
            hits = np.not_equal(words[:used], 0, out=nonzero[:used]).nonzero()[0]
            contents.append(words[hits])
            places.append(hits + (done - settled) * size // 8)
            held += len(hits)
            if held >= _WORDS_A_PASS or stop == count:
                parts.append(self._resolve(places, contents, targets[settled:stop]))
                places, contents, settled, held = [], [], stop, 0
        return Documents.concatenate(parts)

    def _resolve(self, places: list[Any], contents: list[Any], targets: Bytes) -> Documents:
        """Turn the numbers and contents of the words that are not zero into feature indices."""
        hits = (np.concatenate(contents).view(np.uint8) != 0).nonzero()[0]
        offsets = np.concatenate(places)[hits >> 3] * 8 + (hits & 7)
        starts = np.arange(len(targets) + 1) * self.record_bytes
        lengths = np.diff(offsets.searchsorted(starts))
        offsets -= np.repeat(starts[:-1], lengths)
        return make_positions(offsets.astype(np.int32), lengths, targets.view(TARGET).reshape(-1))
