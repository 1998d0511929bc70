"""What the steps of `dedup --passages` share: the ranked sources, as one sequence of positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tokenmill.curate.key_ranges import equal_runs
from tokenmill.curate.passages.kernels import copy_ranges
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Ids, Offsets, Tokens
from tokenmill.parallel.records import Record, records_for
from tokenmill.ragged import Ragged
from tokenmill.tokenizer import TokenizerSpec
from tokenmill.tokens.cutting import DocumentRange, fingerprint, scan_units
from tokenmill.tokens.placement import edges_of

BLOCK_TOKENS = 1 << 19  # that a step holds at once, however long a document is

_VERSION = 2  # of the spans; raise it with any change to a hash
_STRETCH, _MANY = 1 << 18, 48  # so many tokens cost as much to read as so many short ranges
_RANGES_A_READ = 4096


class ScannedSource(NamedTuple):
    tokens: Tokens
    folder: str  # in which the records of its spans are kept
    may_be_cut: bool


class ScannedUnit(NamedTuple):
    source: int  # its place in `PassageJob.sources`
    documents: DocumentRange
    position: int  # of its first token
    record: Record  # of its spans


@dataclass(frozen=True)
class PassageJob:
    """A token's position is its offset through all of `sources`. Of two copies the first stays."""

    sources: Sequence[ScannedSource]
    window: int  # the fewest tokens that count as a repeat
    tokenizer: TokenizerSpec

    @lazy
    def starts(self) -> Offsets:
        """The position of each source's first token, and then the number of tokens."""
        return edges_of(np.array([len(source.tokens) for source in self.sources], np.int64))

    @lazy
    def keys(self) -> list[Any]:
        """Return, for each source, all that its records depend on."""
        way = [_VERSION, self.window, BLOCK_TOKENS, self.tokenizer.eos_id, self.tokenizer.bos_id]
        return [[*way, fingerprint(source.tokens)] for source in self.sources]

    @property
    def key(self) -> Any:
        """All that the records of the later steps depend on."""
        return [self.keys, [source.may_be_cut for source in self.sources], self.tokenizer.identity]

    @lazy
    def units(self) -> list[ScannedUnit]:
        units = []
        for place, source in enumerate(self.sources):
            ranges = scan_units(source.tokens)
            records = records_for(source.folder, "spans", self.keys[place], ranges)
            for documents, record in zip(ranges, records, strict=True):
                position = int(self.starts[place]) + documents.start
                units.append(ScannedUnit(place, documents, position, record))
        return units

    @lazy
    def units_to_cut(self) -> list[ScannedUnit]:
        return [unit for unit in self.units if self.sources[unit.source].may_be_cut]

    def source_at(self, positions: Offsets) -> Offsets:
        return self.starts.searchsorted(positions, "right") - 1

    def may_be_cut(self, positions: Offsets) -> Any:
        return np.array([source.may_be_cut for source in self.sources])[self.source_at(positions)]

    def is_mark(self, source: int, ids: Ids) -> Any:
        """Say which of `ids` are an EOS or a BOS. No passage holds one."""
        marks = {self.sources[source].tokens.eos_id, self.tokenizer.eos_id, self.tokenizer.bos_id}
        found = np.zeros(len(ids), np.bool_)
        for mark in marks - {None}:
            found |= ids == mark
        return found

    def bounds(self, unit: ScannedUnit) -> Offsets:
        """Return where the unit's documents begin, and where the last ends, counted in the unit."""
        first, last, start, _ = unit.documents
        return self.sources[unit.source].tokens.bounds(first, last) - start

    @lazy
    def dtype(self) -> np.dtype[Any]:
        """The type in which the compiled loops get ids."""
        is_narrow = all(source.tokens.dtype == np.uint16 for source in self.sources)
        return np.dtype(np.uint16 if is_narrow else np.uint32)

    def block(self, unit: ScannedUnit, start: int, before: int, after: int) -> tuple[int, Ids]:
        """Read the block at the offset `start` of a unit, with some neighbours on each side.

        The offset of the first id is returned too.
        """
        tokens, origin = self.sources[unit.source].tokens, unit.documents.start
        low, high = max(start - before, 0), min(start + BLOCK_TOKENS + after, unit.documents.tokens)
        return low, tokens[origin + low : origin + high].astype(self.dtype, copy=False)

    def read(self, positions: Offsets, lengths: Offsets) -> Ragged:
        """Read ranges that lie anywhere, though each within one source.

        Where many lie close together, the whole stretch is read at once.
        """
        edges, order = edges_of(lengths), np.argsort(positions)
        ids = np.empty(edges[-1], self.dtype)
        positions, lengths, targets = positions[order], lengths[order], edges[order]
        places = self.source_at(positions)
        offsets = positions - self.starts[places]
        heads, sizes = equal_runs(places, offsets // _STRETCH)
        is_dense = sizes >= _MANY
        for head, size in zip(heads[is_dense].tolist(), sizes[is_dense].tolist(), strict=True):
            rows, low = slice(head, head + size), int(offsets[head])
            found = self.sources[places[head]].tokens[low : (offsets[rows] + lengths[rows]).max()]
            found = found.astype(self.dtype, copy=False)
            copy_ranges(found, offsets[rows] - low, lengths[rows], ids, targets[rows])
        (apart,) = np.repeat(~is_dense, sizes).nonzero()
        for head, size in zip(*equal_runs(places[apart], apart // _RANGES_A_READ), strict=True):
            some = apart[head : head + size]
            tokens, found_at = self.sources[places[some[0]]].tokens, edges_of(lengths[some])
            tokens.read_ranges(
                offsets[some], lengths[some], found := np.empty(found_at[-1], tokens.dtype)
            )
            found = found.astype(self.dtype, copy=False)
            copy_ranges(found, found_at[:-1], lengths[some], ids, targets[some])
        return Ragged(ids, edges)
