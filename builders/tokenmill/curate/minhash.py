"""The first step of `dedup`: a record of hashes for each unit of documents.

A document gets one entry for its exact ids, and one for each band of its MinHash sketch. A band's
key is odd, and an exact key is even. An entry's place is its document's number in the unit.

A source's records depend on nothing but that source and the way of hashing, which is why
`--against` can keep them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from tokenmill.curate import key_ranges
from tokenmill.curate.bands import Bands
from tokenmill.curate.key_ranges import ENTRY, Entries
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Ids, Offsets, Tokens
from tokenmill.memory import retain_freed_memory
from tokenmill.parallel.records import Record, Sections, records_for
from tokenmill.parallel.units import Spread, Step, map_units
from tokenmill.tokenizer import TokenizerSpec
from tokenmill.tokenizer.decoding import body_ranges
from tokenmill.tokens.blocks import DocumentBlock, Side
from tokenmill.tokens.cutting import UNIT_TOKENS, DocumentRange, fingerprint, scan_units

_VERSION = 3  # of the entries; raise it with any change to a hash, to folding or to shingles


class HashedSource(NamedTuple):
    tokens: Tokens
    tokenizer: TokenizerSpec | None  # None if documents are compared by their ids
    folder: str  # in which its records are kept

    def bodies(self, ids: Ids, bounds: Offsets) -> tuple[Offsets, Offsets]:
        """Return the ranges of these documents that are shingled: all but their BOS and EOS."""
        bos_id = self.tokenizer.bos_id if self.tokenizer else None
        return body_ranges(ids, bounds, self.tokens.eos_id, bos_id)


class HashedUnit(NamedTuple):
    source: int  # its place in `Hashing.sources`
    documents: DocumentRange
    rank: int  # of its first document
    record: Record


@dataclass(frozen=True)
class Hashing:
    """The documents to compare, and how.

    A document's rank is its number through all of `sources`. Of two that are alike, the one of
    lower rank stays. The first `fixed` sources are only compared with: none of theirs goes.
    """

    sources: Sequence[HashedSource]
    fixed: int
    bands: Bands | None  # None if only exact copies are sought
    only_with_fixed: bool = False  # if so, the others are not compared with each other

    @lazy
    def firsts(self) -> list[int]:
        """The rank of each source's first document, and then the number of documents."""
        return list(accumulate((s.tokens.num_documents or 0 for s in self.sources), initial=0))

    @property
    def first_removable(self) -> int:
        return self.firsts[self.fixed]

    @property
    def entries_a_document(self) -> int:
        return 1 + (len(self.bands) if self.bands else 0)

    @lazy
    def keys(self) -> list[Any]:
        """Return, for each source, all that its records depend on."""
        way = [_VERSION, self.bands and self.bands.rows, self.dtype.name]
        return [
            [*way, fingerprint(tokens), spec and [spec.identity, spec.bos_id]]
            for tokens, spec, _ in self.sources
        ]

    @lazy
    def dtype(self) -> np.dtype[Any]:
        """The type in which ids are hashed, so that equal ones of any width have one hash."""
        is_narrow = all(np.can_cast(s.tokens.dtype, np.uint16) for s in self.sources)
        return np.dtype("<u2" if is_narrow else "<u4")

    def units(self) -> list[HashedUnit]:
        units = []
        for place, source in enumerate(self.sources):
            ranges = scan_units(source.tokens)
            records = records_for(source.folder, "hashes", self.keys[place], ranges)
            for documents, record in zip(ranges, records, strict=True):
                rank = self.firsts[place] + documents.first
                units.append(HashedUnit(place, documents, rank, record))
        return units

    def section_bits(self, unit: HashedUnit) -> int:
        """Return how many top bits of a key choose its section in this unit's record."""
        return key_ranges.section_bits(unit.documents.documents * self.entries_a_document)

    def entries(self, unit: HashedUnit, low: int, high: int) -> Entries:
        """Read the unit's entries with keys from `low` to `high`, both included."""
        return key_ranges.read_range(unit.record, self.section_bits(unit), low, high)


def hash_documents(job: Hashing, units: Sequence[HashedUnit], spread: Spread) -> None:
    """Write the records of `units` that are missing."""
    sizes = [unit.documents.tokens for unit in units]
    has_giant = max(sizes, default=0) > 4 * UNIT_TOKENS  # threads might hold several at once
    step = Step("hashing", hash_unit, job, units, sizes, threads=not has_giant)
    map_units(step, [unit.record for unit in units], spread)


def hash_unit(job: Hashing, unit: HashedUnit) -> Sections:
    tokens, spec, _ = source = job.sources[unit.source]
    first, last = unit.documents.first, unit.documents.last
    retain_freed_memory()
    parts = []
    for block in Side(tokens, job.dtype, tokens.eos_id).blocks(first, last):
        start, stop = block.offset, block.offset + len(block.ids)
        mask = None if tokens.mask is None else tokens.mask[start:stop]
        parts.append(exact := _exact_entries(block, mask, spec))
        if job.bands:
            parts.append(bands := _band_entries(source, block, mask, job.bands, exact))
            bands["place"] += block.first - first
        exact["place"] += block.first - first
    return key_ranges.sections_of(parts, job.section_bits(unit))


def _exact_entries(block: DocumentBlock, mask: Ids | None, spec: TokenizerSpec | None) -> Entries:
    """Hash the ids of each document that is not empty, and its mask if that hides any."""
    (numbers,) = (block.stops > block.starts).nonzero()
    edges = block.starts[numbers].tolist(), block.stops[numbers].tolist()
    digests = b"".join(map(xxh3_128_digest, map(block.ids.data.__getitem__, map(slice, *edges))))
    keys, checks = np.frombuffer(digests, "<u8").reshape(-1, 2).T.copy()
    if mask is not None:
        masks = map((mask != 0).tobytes().__getitem__, map(slice, *edges))
        of_masks = np.array([xxh3_64_intdigest(m) if 0 in m else 0 for m in masks], np.uint64)
        keys, checks = keys ^ of_masks, checks ^ of_masks
    if spec is not None:  # the same ids are other text under another tokenizer
        of_tokenizer = np.uint64(xxh3_64_intdigest(spec.identity.encode()))
        keys, checks = keys ^ of_tokenizer, checks ^ of_tokenizer
    entries = np.empty(len(numbers), ENTRY)
    entries["key"], entries["check"], entries["place"] = keys & ~np.uint64(1), checks, numbers
    return entries


def _band_entries(
    source: HashedSource, block: DocumentBlock, mask: Ids | None, bands: Bands, exact: Entries
) -> Entries:
    """Sketch the first of each set of exact copies in the block, if it has a shingle."""
    from tokenmill.curate.shingles import shingle
    from tokenmill.curate.sketches import band_keys

    firsts = exact[np.sort(np.unique(exact["key"], return_index=True)[1])]
    starts, stops = (edges[firsts["place"]] for edges in source.bodies(block.ids, block.bounds))
    found = shingle(source.tokenizer, block.ids, starts, stops, mask)
    (wanted,) = (found.targets.lengths + found.prompts.lengths).nonzero()
    entries = firsts[wanted].repeat(len(bands))
    keys = band_keys(found.targets, found.prompts, bands)
    np.bitwise_or(keys.take(wanted, 0).ravel(), np.uint64(1), out=entries["key"])
    return entries
