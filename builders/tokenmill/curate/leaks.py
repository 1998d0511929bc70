"""Search a corpus for the texts of benchmarks, in units of work that resume.

Each block of documents is spelt out and folded to its letters, and `leak_rules.py` says what counts
as a quote. Only a document that has one is folded token by token, to tell where it lies.

Spacing does not count here, so the tokens' own bytes serve as the text. That needs no decoder in
the tokenizer, and leaves out special tokens, such as those between the turns of a conversation.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tokenmill.curate.benchmarks import Benchmark, Text
from tokenmill.curate.leak_rules import QuoteFinder, Sought
from tokenmill.curate.letters import fold_letters
from tokenmill.formats.protocol import Ids, Offsets, Tokens
from tokenmill.parallel.records import Sections, records_for
from tokenmill.parallel.units import Spread, Step, map_units
from tokenmill.ragged import Ragged
from tokenmill.storage.checksums import digest
from tokenmill.tokenizer import TokenizerSpec
from tokenmill.tokenizer.decoding import check_ids, token_bytes, token_spellings
from tokenmill.tokenizer.spelling import SpellingTable
from tokenmill.tokens.blocks import DocumentBlock, Side
from tokenmill.tokens.cutting import DocumentRange, fingerprint, scan_units

WINDOW, OVERLAP = 1 << 20, 1 << 16  # tokens of a long document that are searched at a time


class Leak(NamedTuple):
    document: int
    text: int  # its place among the distinct texts
    offset: int  # the tokens of the document that quote it
    stop: int


Owners = list[list[tuple[Benchmark, Text]]]


def distinct_texts(benchmarks: Sequence[Benchmark]) -> Owners:
    """Group the texts of all benchmarks, so that one which several items have is sought once."""
    owners: dict[Sought, list[tuple[Benchmark, Text]]] = {}
    for benchmark in benchmarks:
        for text in benchmark.texts:
            owners.setdefault(text.sought, []).append((benchmark, text))
    return list(owners.values())


class Searcher:
    """Finds the texts of `owners` among ids. Threads may share it."""

    def __init__(self, owners: Owners, spec: TokenizerSpec) -> None:
        firsts = [each[0] for each in owners]
        sought, written = [t.sought for _, t in firsts], [t.written for _, t in firsts]
        by_item = groupby(firsts, lambda pair: (pair[0].name, pair[1].item))
        items = [number for number, (_, texts) in enumerate(by_item) for _ in texts]
        most = [benchmark.most_sharers for benchmark, _ in firsts]
        self._finder = QuoteFinder(sought, written, np.array(items), np.array(most))
        spellings, sizes = token_spellings(spec), token_bytes(spec)
        is_text = np.repeat(sizes > 0, spellings.lengths)
        self._table = SpellingTable(Ragged.from_lengths(spellings.values[is_text], sizes), 0)
        self._spec = spec
        rules = [[[answer.hex() for answer in each.answers], *each[2:]] for each in sought]
        described = json.dumps([written, rules, items, most]).encode()
        self.key = [spec.identity, digest(described)]  # all that the findings depend on

    def scan(self, tokens: Tokens, first: int, last: int) -> Iterator[Leak]:
        """Yield the first quote of each text in documents `first` to `last - 1`, in order."""
        for block in Side(tokens, tokens.dtype, None).blocks(first, last):
            if len(block.bounds) == 2 and len(block.ids) > WINDOW + OVERLAP:
                yield from self._in_long(block)
            else:
                yield from self._in_documents(block.first, block.ids, block.bounds)

    def _in_long(self, block: DocumentBlock) -> list[Leak]:
        """Search a block of one long document in overlapping windows, to keep memory bounded."""
        firsts: dict[int, Leak] = {}
        for start in range(0, len(block.ids), WINDOW):
            ids = block.ids[start : start + WINDOW + OVERLAP]
            for leak in self._in_documents(block.first, ids, np.array([0, len(ids)])):
                if leak.offset < WINDOW:  # a later one may be cut short, and the next window has it
                    moved = leak._replace(offset=start + leak.offset, stop=start + leak.stop)
                    firsts.setdefault(leak.text, moved)
        return sorted(firsts.values())

    def _in_documents(self, first: int, ids: Ids, bounds: Offsets) -> Iterator[Leak]:
        check_ids(self._spec, ids)
        folded = fold_letters(self._spelt(ids, bounds))
        for document, quotes in groupby(self._finder.quotes_in(folded), lambda q: q.document):
            spelt = self._spelt(ids, np.arange(bounds[document], bounds[document + 1] + 1))
            edges = fold_letters(spelt, is_one_text=True).offsets
            for quote in quotes:
                ends = edges.searchsorted([quote.start, quote.stop - 1], "right")
                after_first, stop = np.minimum(ends, len(spelt)).tolist()
                while stop < len(spelt) and b"\x80" <= spelt.row(stop).tobytes() < b"\xc0":
                    stop += 1  # this token holds the rest of the last character
                yield Leak(first + document, quote.text, after_first - 1, stop)

    def _spelt(self, ids: Ids, bounds: Offsets) -> Ragged:
        return self._table.spell(ids, bounds[:-1], bounds[1:])


def find_leaks(
    searcher: Searcher, sources: Sequence[Tokens], work: str, spread: Spread
) -> Iterator[tuple[int, Leak]]:
    """Search every source, and yield each leak with its source's place. A rerun resumes.

    A part only records its share of the search, and yields nothing.
    """
    units = [(place, unit) for place, tokens in enumerate(sources) for unit in scan_units(tokens)]
    records = records_for(work, "leaks", [searcher.key, list(map(fingerprint, sources))], units)
    sizes = [unit.tokens for _, unit in units]
    map_units(Step("searching", _search, (searcher, sources), units, sizes), records, spread)
    if not spread.part:
        for (place, _), record in zip(units, records, strict=True):
            for row in np.frombuffer(record.read(), "<i8").reshape(-1, len(Leak._fields)).tolist():
                yield place, Leak(*row)


def _search(shared: tuple[Searcher, Sequence[Tokens]], task: tuple[int, DocumentRange]) -> Sections:
    (searcher, sources), (place, unit) = shared, task
    return [np.array(list(searcher.scan(sources[place], unit.first, unit.last)), "<i8").tobytes()]
