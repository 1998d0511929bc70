"""Find many folded texts in a corpus at once.

Only every eighth place in the corpus is looked up, by a hash of the 24 bytes there. So each text
has eight anchors, at consecutive places, one of which must fall on such a place. An anchor only
proposes: the whole text is then compared.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.curate.folding import TokenFolder
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.parallel.records import Sections, records_for
from tokenmill.parallel.units import Spread, Step, map_units
from tokenmill.ragged import Ragged
from tokenmill.storage.checksums import digest
from tokenmill.tokens.blocks import DocumentBlock, Side
from tokenmill.tokens.cutting import DocumentRange, fingerprint, scan_units

_STRIDE, _ANCHOR = 8, 24
_REACH = _STRIDE + _ANCHOR - 1  # the bytes that a text's anchors cover
_FACTORS = [np.uint64(n) for n in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93, 0xC2B2AE3D27D4EB4F)]
_PLACES_TRIED = 8
WINDOW = 1 << 20  # tokens of a long document that are searched at a time


class Leak(NamedTuple):
    document: int
    text: int  # its place among those sought
    offset: int  # of the token, within the document, at which it begins


def _hashed(words: Sequence[NDArray[np.uint64]]) -> NDArray[np.uint64]:
    hashes = words[0] * _FACTORS[0]
    for word, factor in zip(words[1:], _FACTORS[1:], strict=True):
        hashes ^= hashes >> np.uint64(29)
        hashes += word
        hashes *= factor
    return hashes


def _anchor_places(texts: Sequence[bytes]) -> list[int]:
    """For each text, a stretch that few others have and that is no run of one thing."""

    def tried(text: bytes) -> range:
        room = len(text) - _REACH
        return range(0, room + 1, max(room // _PLACES_TRIED, _STRIDE))

    shared = Counter(text[at : at + _REACH] for text in texts for at in tried(text))

    def best(text: bytes) -> int:
        stretches = ((text[at : at + _REACH], at) for at in tried(text))
        return min((shared[each], -len(set(each)), at) for each, at in stretches)[2]

    return list(map(best, texts))


def find_leaks(
    index: "TextIndex", sources: Sequence[Tokens], work: str, spread: Spread
) -> Iterator[tuple[int, Leak]]:
    """Search every source, and yield each leak with its source's place. A rerun resumes.

    A part only records its share of the search, and yields nothing.
    """
    units = [(place, unit) for place, tokens in enumerate(sources) for unit in scan_units(tokens)]
    records = records_for(work, "leaks", [index.key, list(map(fingerprint, sources))], units)
    sizes = [unit.tokens for _, unit in units]
    map_units(Step("searching", _search, (index, sources), units, sizes), records, spread)
    if not spread.part:
        for (place, _), record in zip(units, records, strict=True):
            for row in np.frombuffer(record.read(), "<i8").reshape(-1, len(Leak._fields)).tolist():
                yield place, Leak(*row)


def _search(
    shared: tuple["TextIndex", Sequence[Tokens]], task: tuple[int, DocumentRange]
) -> Sections:
    (index, sources), (place, unit) = shared, task
    return [np.array(list(index.scan(sources[place], unit.first, unit.last)), "<i8").tobytes()]


class TextIndex:
    """`texts` are distinct, and each has at least 31 bytes."""

    def __init__(self, texts: Sequence[bytes], folder: TokenFolder) -> None:
        self._texts, self._folder = texts, folder
        self.key = [folder.spec.identity, digest(b"\n".join(texts))]
        places = _anchor_places(texts)
        stretches = b"".join(t[at : at + _REACH] for t, at in zip(texts, places, strict=True))
        shape, strides = (len(texts), _STRIDE), (_REACH, 1)
        words = [np.ndarray(shape, "<u8", stretches, at, strides) for at in range(0, _ANCHOR, 8)]
        hashes = _hashed(words).ravel()
        order = np.argsort(hashes, kind="stable")
        self._hashes, self._owners = hashes[order], order // _STRIDE
        self._places = np.array(places)[self._owners] + order % _STRIDE
        self._shift = np.uint64(64 - min(max(len(hashes).bit_length() + 6, 16), 28))
        self._filter = np.zeros(1 << 64 - int(self._shift), np.bool_)
        self._filter[hashes >> self._shift] = True

    def scan(self, tokens: Tokens, first: int, last: int) -> Iterator[Leak]:
        """Yield the first place of each text in documents `first` to `last - 1`, in order."""
        for block in Side(tokens, tokens.dtype, None).blocks(first, last):
            is_long = len(block.bounds) == 2 and len(block.ids) > 2 * WINDOW
            yield from self._in_long(block) if is_long else self._in_block(block)

    def _in_long(self, block: DocumentBlock) -> list[Leak]:
        """Search a block of one long document in overlapping windows, to keep memory bounded."""
        firsts: dict[int, Leak] = {}
        overlap = WINDOW // 4 + 8 * max(map(len, self._texts))
        for start in range(0, len(block.ids), WINDOW):
            ids = block.ids[start : start + WINDOW + overlap]
            for leak in self._in_block(block._replace(ids=ids, bounds=np.array([0, len(ids)]))):
                firsts.setdefault(leak.text, leak._replace(offset=start + leak.offset))
        return sorted(firsts.values())

    def _in_block(self, block: DocumentBlock) -> list[Leak]:
        folded = self._folder(block.ids, block.bounds)
        firsts: dict[tuple[int, int], int] = {}
        text = folded.values.data
        for start, number, document in zip(
            *(a.tolist() for a in self._proposed(folded)), strict=True
        ):
            wanted = self._texts[number]
            if (
                (document, number) not in firsts
                and start + len(wanted) <= folded.offsets[document + 1]
                and text[start : start + len(wanted)].tobytes() == wanted
            ):
                firsts[document, number] = start - int(folded.offsets[document])
        leaks, starts = [], {}
        for (document, number), start in sorted(firsts.items()):
            if document not in starts:
                ids = block.ids[block.bounds[document] : block.bounds[document + 1]]
                starts = {document: self._folder(ids, np.arange(len(ids) + 1)).offsets}
            offset = int(starts[document].searchsorted(start, "right")) - 1
            leaks.append(Leak(block.first + document, number, offset))
        return leaks

    def _proposed(self, folded: Ragged) -> tuple[Offsets, Offsets, Offsets]:
        """Where a text may start, which one, and in which document."""
        words = folded.values[: len(folded.values) // 8 * 8].view("<u8")
        count = max(len(words) - 2, 0)
        hashes = _hashed([words[at : at + count] for at in range(3)])
        (passed,) = self._filter.take((hashes >> self._shift).view(np.int64)).nonzero()
        low, high = (self._hashes.searchsorted(hashes[passed], side) for side in ("left", "right"))
        counts = high - low
        entries = np.arange(counts.sum()) + np.repeat(low - counts.cumsum() + counts, counts)
        starts = np.repeat(passed * _STRIDE, counts) - self._places[entries]
        starts, entries = starts[starts >= 0], entries[starts >= 0]
        return starts, self._owners[entries], folded.rows_at(starts)
