"""A large source's packed rows as a table on disk, so that finding any row costs two small reads.

For each group of documents the table holds, in 32-bit words, each row's first piece and then their
number, followed by four words a piece: its start (48 bits), its document within the group (16), its
length, and a checksum that ties it to its row. Only three numbers a group stay in memory.
"""

import contextlib
import multiprocessing
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.counts import cores
from tokenmill.errors import DataError
from tokenmill.formats.protocol import Tokens
from tokenmill.order.permutation import subkeys
from tokenmill.parallel.processes import worker_processes
from tokenmill.report import progress
from tokenmill.storage import pool
from tokenmill.storage.read_ahead import ScatteredReads
from tokenmill.stream.packing.cache import WORD, SavedWork
from tokenmill.stream.packing.conversations import KeptParts
from tokenmill.stream.packing.documents import PackedDocuments, PackingRule, read_for_packing
from tokenmill.stream.packing.pieces import Losses, Numbers, Pieces, start_reading
from tokenmill.tokens.placement import edges_of

_PIECE = np.dtype([("place", "<u8"), ("length", WORD), ("checksum", WORD)])
_PIECE_WORDS = _PIECE.itemsize // WORD.itemsize
_START_BITS = 48

_PIECES_A_TASK = 1 << 18
_TASKS_A_PROCESS = 8  # fewer tasks take less time than a process takes to start
_IF_ONE_DIES = (
    "It was packing documents. Start again, on fewer cores (as with taskset) if it recurs."
)


class RowTable:
    """Locates rows as `PackedDocuments` does, from a table that is saved in the cache folder."""

    def __init__(self, tokens: Tokens, rule: PackingRule, cache: storage.Cache) -> None:
        self._tokens, self._rule, self._reads = tokens, rule, ScatteredReads()
        purpose = f"{rule.packing} {rule.context} {rule.group_size} {tokens.num_documents}"
        if rule.overlong:
            purpose += f" {rule.overlong}"
        self._saved = SavedWork(tokens, purpose, cache, self._write)
        groups = -(-(tokens.num_documents or 0) // rule.group_size)
        by_group, losses = np.split(self._saved.summary, [3 * groups])
        self._row_counts, self._piece_counts, token_counts = by_group.reshape(3, -1)
        self.losses = Losses(*losses.tolist())
        self.group_rows = edges_of(self._row_counts)
        self.group_starts = edges_of(token_counts)
        self._group_words = edges_of(self._row_counts + 1 + _PIECE_WORDS * self._piece_counts)

    def locate(self, rows: Numbers) -> Pieces:
        return self._saved.read(lambda words: self._locate(words, rows))

    def _locate(self, words: Tokens, rows: Numbers) -> Pieces:
        groups = self.group_rows.searchsorted(rows, "right") - 1
        inside, base = rows - self.group_rows[groups], self._group_words[groups]
        edges = start_reading(words, base + inside, np.full(len(rows), 2), self._reads)()
        first, stop = edges.astype(np.int64).reshape(-1, 2).T
        if ((first >= stop) | (stop > self._piece_counts[groups])).any():
            raise self._damaged(words)
        counts = stop - first
        at = base + self._row_counts[groups] + 1 + _PIECE_WORDS * first
        pieces = start_reading(words, at, _PIECE_WORDS * counts, self._reads)().view(_PIECE)
        if (pieces["checksum"] != _checksums(pieces, groups, inside, counts)).any():
            raise self._damaged(words)
        documents, starts = np.divmod(pieces["place"], np.uint64(1 << _START_BITS))
        documents = documents.astype(np.int64) + np.repeat(groups * self._rule.group_size, counts)
        lengths = pieces["length"].astype(np.int64)
        return Pieces(starts.astype(np.int64), lengths, documents, edges_of(counts))

    def rows_near(self, group: int, start: int, stop: int) -> Numbers:
        return self._saved.read(lambda words: self._rows_near(words, group, start, stop))

    def _rows_near(self, words: Tokens, group: int, start: int, stop: int) -> Numbers:
        table, rows = words[slice(*self._group_words[group : group + 2])], self._row_counts[group]
        firsts, pieces = table[: rows + 1].astype(np.int64), table[rows + 1 :].view(_PIECE)
        counts = np.diff(firsts)
        if counts.min(initial=1) < 1 or counts.sum() != len(pieces):
            raise self._damaged(words)
        if (
            pieces["checksum"] != _checksums(pieces, np.array([group]), np.arange(rows), counts)
        ).any():
            raise self._damaged(words)
        starts = (pieces["place"] & np.uint64((1 << _START_BITS) - 1)).astype(np.int64)
        (near,) = ((starts < stop) & (starts + pieces["length"] > start)).nonzero()
        found: Numbers = self.group_rows[group] + firsts.searchsorted(near, "right") - 1
        return found

    @staticmethod
    def _damaged(words: Tokens) -> DataError:
        return DataError(f"{words.locate(0).file} is damaged. Pass a cache_dir on another disk.")

    def _write(self, file: BinaryIO) -> Numbers:
        """Write the table in order, while threads read the index and processes pack it."""
        tokens, rule, size = self._tokens, self._rule, self._rule.group_size
        documents = tokens.num_documents or 0
        pieces_a_group = size + size * len(tokens) // (documents * rule.context)
        step = size * max(_PIECES_A_TASK // pieces_a_group, 1)
        firsts = range(0, documents, step)
        workers = min(cores(), len(firsts) // _TASKS_A_PROCESS)
        # A daemon, such as a DataLoader's worker, may not start processes.
        is_parallel = workers > 1 and not multiprocessing.current_process().daemon
        summaries, losses = [], np.zeros(len(Losses._fields), np.int64)
        with contextlib.ExitStack() as stack:
            advance = stack.enter_context(progress("packing documents", documents, "doc"))
            started = worker_processes(workers, way_out=_IF_ONE_DIES)
            processes = stack.enter_context(started) if is_parallel else None

            def pack(first: int) -> tuple[bytes, Numbers, Losses]:
                last = min(first + step, documents)
                task = (*read_for_packing(tokens, first, last, rule), first // size)
                return processes.submit(_encode, *task).result() if processes else _encode(*task)

            packed = pool.ahead(pack, firsts, workers + 1 if processes else 1)
            stack.enter_context(contextlib.closing(packed))
            for first, (body, summary, lost) in zip(firsts, packed, strict=True):
                file.write(body)
                summaries.append(summary)
                losses += lost
                advance(min(step, documents - first))
        by_group = np.concatenate(summaries, axis=1).ravel()
        return np.append(by_group, losses) if rule.overlong else by_group


def _encode(
    bounds: Numbers, rule: PackingRule, kept: KeptParts | None, first_group: int
) -> tuple[bytes, Numbers, Losses]:
    """Pack some whole groups. Return their table, their rows, pieces and tokens, and the losses."""
    packed = PackedDocuments(bounds, rule, kept)
    edges, rows = packed.group_rows, np.arange(packed.group_rows[-1])
    starts, lengths, documents, firsts = packed.locate(rows)
    assert documents is not None and bounds[-1] < 1 << _START_BITS
    pieces = np.empty(len(starts), _PIECE)
    pieces["place"] = (documents % rule.group_size << _START_BITS | starts).view(np.uint64)
    pieces["length"] = lengths
    groups = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    inside = rows - edges[groups]
    pieces["checksum"] = _checksums(pieces, first_group + groups, inside, np.diff(firsts))
    parts = []
    for first, stop in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        parts.append((firsts[first : stop + 1] - firsts[first]).astype(WORD).tobytes())
        parts.append(pieces[firsts[first] : firsts[stop]].tobytes())
    return b"".join(parts), np.diff([edges, firsts[edges], packed.group_starts]), packed.losses


def _checksums(
    pieces: NDArray[np.void], groups: Numbers, rows: Numbers, counts: Numbers
) -> NDArray[np.uint32]:
    """Compute each piece's checksum, from its row's group, number there and count of pieces."""
    of_row = subkeys(counts.astype(np.uint64) << np.uint64(48), groups << 32 | rows)
    of_piece = subkeys(np.repeat(of_row, counts) ^ pieces["place"], pieces["length"])
    return of_piece.astype(np.uint32)
