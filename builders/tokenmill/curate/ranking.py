"""Put `dedup`'s documents in the order of who stays, and turn its findings into a choice.

Held-out documents come first, then old data, then the preferred sources, then the rest by name.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.curate.bands import Bands
from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.curate.choice import Choice, Evidence, NewColumns
from tokenmill.curate.duplicates import Duplicates
from tokenmill.curate.minhash import HashedSource, Hashing
from tokenmill.documents import arrays
from tokenmill.formats.agreement import refuse_mixed_tokenizers
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.ragged import arrow_numbers
from tokenmill.splits import TRAIN
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokens.compose import with_bounds
from tokenmill.tokens.held_out import held_out_tokens

COPIES = "copies"
_RESERVE = "held-out"  # stands for the split of a held-out document that no split stores


class SourceName(NamedTuple):
    """How `removed.parquet` names the source of a twin."""

    path: str | None  # of old data
    split: str
    source: str | None  # None in the reserve


class RankedSource(NamedTuple):
    name: SourceName
    corpus: Corpus
    tokens: Tokens  # with its documents


def ranked_sources(
    candidates: Candidates, old: Sequence[Corpus], preferred: Sequence[str]
) -> list[RankedSource]:
    """List every source to compare, in the order of who stays. The candidates' come last."""
    ranked = []
    for corpus in (candidates.corpus, *old):
        path = None if corpus is candidates.corpus else storage.shown(corpus.location)
        ranked += [RankedSource(n, corpus, with_bounds(t)) for n, t in _fixed(path, corpus)]
    for source in dict.fromkeys([*preferred, *candidates.sources]):
        name = SourceName(None, TRAIN, source)
        ranked.append(RankedSource(name, candidates.corpus, candidates.sources[source]))
    return ranked


def refuse_other_ids(corpora: Sequence[Corpus]) -> None:
    """Refuse to compare by ids if the data comes from different tokenizers."""
    refuse_mixed_tokenizers(
        (storage.shown(corpus.location), tokens.info)
        for corpus in corpora
        for tokens in corpus.sources(TRAIN).values()
    )


def twin_columns(names: Sequence[SourceName], places: Offsets, numbers: Offsets) -> dict[str, Any]:
    """Make the columns of `removed.parquet` that name twins, given their sources' places."""
    paths, splits, sources = (
        arrays.take(arrays.from_bytes([w and w.encode(errors="replace") for w in column]), places)
        for column in zip(*names, strict=True)
    )
    buffers = [sources.buffers()[0], pa.py_buffer(numbers)]  # null where the source is
    return {
        "twin_path": paths,
        "twin_split": splits,
        "twin_source": sources,
        "twin_document": pa.Array.from_buffers(pa.int64(), len(places), buffers),
    }


def kept_hashes() -> str:
    """Return the folder in which the hashes of old data stay from one run to the next."""
    return os.path.join(storage.Cache().folder(), "dedup")


@dataclass(frozen=True)
class Ranking:
    candidates: Candidates
    job: Hashing
    names: Sequence[SourceName]  # of each of the job's sources

    @classmethod
    def of(
        cls,
        candidates: Candidates,
        old: Sequence[Corpus],
        preferred: Sequence[str],
        bands: Bands | None,
        work: str,
    ) -> "Ranking":
        """Rank the sources. Near copies are sought by words if all the data has its tokenizer."""
        corpora = [candidates.corpus, *old]
        by_words = bands is not None and all(corpus.tokenizer for corpus in corpora)
        if not by_words:
            refuse_other_ids(corpora)
        specs = {
            id(corpus): load_tokenizer(corpus.tokenizer, need_eos=False) if by_words else None
            for corpus in corpora
        }
        ranked = ranked_sources(candidates, old, preferred)
        sources = [
            HashedSource(tokens, specs[id(corpus)], kept_hashes() if name.path else work)
            for name, corpus, tokens in ranked
        ]
        job = Hashing(sources, len(ranked) - len(candidates.sources), bands)
        return cls(candidates, job, [each.name for each in ranked])

    def held_out(self, split: Candidates, work: str) -> "Ranking":
        """Rank another split of the new data, which loses only what the old data trains on."""
        pairs = zip(self.names, self.job.sources, strict=True)
        trained = [(name, source) for name, source in pairs if name.path and name.split == TRAIN]
        spec = self.job.sources[-1].tokenizer
        ranked = trained + [
            (SourceName(None, split.split, name), HashedSource(tokens, spec, work))
            for name, tokens in split.sources.items()
        ]
        names, sources = zip(*ranked, strict=True)
        job = Hashing(sources, len(trained), self.job.bands, only_with_fixed=True)
        return Ranking(split, job, names)

    @property
    def by_words(self) -> bool:
        return self.job.sources[-1].tokenizer is not None

    def choice(self, found: Duplicates) -> Choice:
        choice, gone = Choice.of_all(self.candidates), self._numbered(found.ranks)[1]
        for reason, which in (("duplicate", found.is_exact), ("near duplicate", ~found.is_exact)):
            choice.labels[gone[which]] = choice.label_for(reason)
        order = np.argsort(gone)
        gone, twins = gone[order], found.twins[order]
        choice.evidence = self._evidence(gone, twins, found.similarities[order])
        if not self.job.only_with_fixed:
            is_own = twins >= self.job.first_removable
            stay = self._numbered(twins[is_own])[1]
            choice.columns = _copies(self.candidates, gone[is_own], stay)
        return choice

    def _numbered(self, ranks: Offsets) -> tuple[Offsets, Offsets]:
        """Return each rank's source, and its number among the candidates or in a fixed source."""
        firsts, fixed = np.array(self.job.firsts), self.job.fixed
        own = [self.candidates.firsts[name.source or ""] for name in self.names[fixed:]]
        places = firsts.searchsorted(ranks, "right") - 1
        return places, ranks - firsts[places] + np.array([0] * fixed + own)[places]

    def _evidence(self, gone: Offsets, twins: Offsets, similarities: Any) -> Evidence:
        candidates, fixed = self.candidates, self.job.fixed
        # A twin among the candidates is named as the base has it, whose sources may be others.
        names = [
            *self.names[:fixed],
            *(SourceName(None, TRAIN, n) for n in candidates.base.splits[TRAIN]),
        ]
        places, numbers = self._numbered(twins)
        is_own = places >= fixed
        in_base, numbers[is_own] = candidates.by_base_source(
            candidates.base_numbers(numbers[is_own])
        )
        places[is_own] = fixed + in_base

        def evidence(removed: Offsets) -> dict[str, Any]:
            rows = gone.searchsorted(removed)
            columns = twin_columns(names, places[rows], numbers[rows])
            return columns | {"similarity": similarities[rows]}

        return evidence


def _fixed(path: str | None, corpus: Corpus) -> Iterator[tuple[SourceName, Tokens]]:
    """Yield the sources that are only compared with: the held-out ones, and all of old data."""
    base = corpus.base or corpus
    for split in sorted(base.splits.keys() - {TRAIN}):
        for name, tokens in base.sources(split).items():
            yield SourceName(path, split, name), tokens
    in_splits = set(map(id, base.all_tokens()))
    for tokens in held_out_tokens(corpus):
        if id(tokens) not in in_splits:
            yield SourceName(path, _RESERVE, None), tokens
    if path is not None:
        for name, tokens in corpus.sources(TRAIN).items():
            yield SourceName(path, TRAIN, name), tokens


def _copies(candidates: Candidates, gone: Offsets, twins: Offsets) -> NewColumns:
    """Count for each document itself and those that went for it, with any that they stood for."""
    has_counts = any(f.name == COPIES and pa.types.is_integer(f.type) for f in candidates.fields)

    def earlier(chunk: Chunk) -> Offsets:
        counts = np.ones(len(chunk.lengths), np.int64)
        tokens = candidates.sources[chunk.source]
        if has_counts and (table := tokens.column_table(chunk.first, chunk.last, [COPIES])):
            column = table[COPIES].combine_chunks()
            np.copyto(counts, arrays.integers(column), "unsafe", arrays.is_valid(column))
        return counts

    weights = np.ones(len(gone), np.int64)
    for chunk in candidates.chunks() if has_counts else ():
        among = slice(*gone.searchsorted([chunk.among_all.start, chunk.among_all.stop]))
        weights[among] = earlier(chunk)[gone[among] - chunk.among_all.start]
    order = np.argsort(twins)
    twins, weights = twins[order], weights[order]

    def of(chunk: Chunk) -> pa.Table:
        counts = earlier(chunk)
        among = slice(*twins.searchsorted([chunk.among_all.start, chunk.among_all.stop]))
        np.add.at(counts, twins[among] - chunk.among_all.start, weights[among])
        return pa.table({COPIES: arrow_numbers(counts)})

    return NewColumns(pa.schema({COPIES: pa.int64()}), of, elsewhere={COPIES: 1})
