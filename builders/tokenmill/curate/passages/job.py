"""What the steps of `dedup --passages` share: the ranked sources, as one sequence of positions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Ids, Offsets, Tokens
from tokenmill.parallel.records import Record, records_for
from tokenmill.ragged import Ragged
from tokenmill.tokenizer import TokenizerSpec
from tokenmill.tokens.cutting import DocumentRange, fingerprint, scan_units
from tokenmill.tokens.placement import edges_of
from tokenmill.tokens.view_tokens import read_pieces

BLOCK_TOKENS = 1 << 19  # that a step holds at once, however long a document is

_VERSION = 1  # of the spans; raise it with any change to a hash
_RANGES_A_READ = 256  # with the gaps between them, more would outgrow the cache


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

    def blocks(self, unit: ScannedUnit, before: int, after: int) -> Iterator[tuple[int, int, Ids]]:
        """Yield the unit's ids in blocks, each with some neighbours before and after it.

        With the ids come the offsets in the unit of the first of them, and of the block itself.
        """
        tokens, origin = self.sources[unit.source].tokens, unit.documents.start
        for start in range(0, unit.documents.tokens, BLOCK_TOKENS):
            low = max(start - before, 0)
            high = min(start + BLOCK_TOKENS + after, unit.documents.tokens)
            yield low, start, tokens[origin + low : origin + high].astype(np.uint32)

    def read(self, positions: Offsets, lengths: Offsets) -> Ragged:
        """Read ranges that lie anywhere, though each within one source."""
        order = np.argsort(positions, kind="stable")
        positions, lengths = positions[order], lengths[order]
        places, edges = self.source_at(positions), edges_of(lengths)
        ids = np.empty(edges[-1], np.uint32)
        apart = np.flatnonzero(np.diff(places)) + 1
        firsts = sorted({*range(0, len(order), _RANGES_A_READ), *apart.tolist()})
        for first, last in zip(firsts, [*firsts[1:], len(order)], strict=False):
            tokens, origin = self.sources[places[first]].tokens, self.starts[places[first]]
            found = np.empty(edges[last] - edges[first], tokens.dtype)
            read_pieces(tokens, positions[first:last] - origin, lengths[first:last], found)
            ids[edges[first] : edges[last]] = found
        return Ragged(ids, edges).take(np.argsort(order, kind="stable"))
