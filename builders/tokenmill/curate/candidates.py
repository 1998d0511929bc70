"""The documents of one split that a command chooses among, and where each lies in the base.

Documents are numbered through the sources in name order, as `open_tokens` numbers them.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.lazy import lazy
from tokenmill.formats.options import parse_dtype
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.formats.view import COLUMNS, Base, BaseSource
from tokenmill.ragged import Ragged
from tokenmill.report import log
from tokenmill.splits import TRAIN
from tokenmill.tokens.compose import concatenate, documents_at, scan_bounds, with_bounds
from tokenmill.tokens.open import open_corpus, pin_tokens
from tokenmill.tokens.placement import Placement, edges_of
from tokenmill.tokens.view import base_paths, view_blobs
from tokenmill.tokens.view_columns import OwnColumns, ViewColumns
from tokenmill.tokens.view_tokens import flattened, read_pieces, view_under

if TYPE_CHECKING:
    import pyarrow as pa

    from tokenmill.tokenizer.decoding import Decoder

Path = str | os.PathLike[str]

_CHUNK = 1 << 18  # documents


class Chunk(NamedTuple):
    """A run of one source's documents."""

    source: str
    first: int  # in that source
    among_all: slice
    bounds: Offsets  # in that source

    @property
    def last(self) -> int:
        return self.first + len(self.bounds) - 1

    @property
    def lengths(self) -> Offsets:
        return np.diff(self.bounds)


@dataclass(frozen=True)
class Candidates:
    corpus: Corpus
    base: Base  # with pinned paths, and with the counts of documents of this split
    sources: dict[str, Tokens]  # in name order, each with its documents
    split: str = TRAIN

    @classmethod
    def open(
        cls,
        path: Path | Sequence[Path],
        dtype: DTypeLike | None = None,
        eos_id: int | None = None,
        partial: bool = False,
    ) -> "Candidates":
        """Open the training split of `path`."""
        paths = _pinned(path)
        corpus = open_corpus(paths, dtype=dtype, eos_id=eos_id, partial=partial)
        if corpus.origin and corpus.origin.targets:
            raise UsageError(f"{corpus.location} holds sparse positions, and a view is of tokens.")
        if len(paths) > 1 and "view" in corpus.format.split("+"):
            raise UsageError("A view must be the only input. Take one at a time.")
        if any(tokens.info.block_tokens for tokens in corpus.sources(TRAIN).values()):
            log.warning(
                "Reading a view of a zarr array at random is very slow. Train on the copy that "
                "`tokenmill build VIEW` makes."
            )
        if corpus.view:
            base = replace(corpus.view.base, paths=base_paths(corpus.location, corpus.view))
            base = base if eos_id is None else replace(base, eos_id=eos_id)
        else:
            splits = {
                split: {n: BaseSource(t.identity(), len(t), None) for n, t in sorted(of.items())}
                for split, of in corpus.splits.items()
            }
            width = parse_dtype(dtype)
            base = Base(paths, None if width is None else width.name, eos_id, bool(partial), splits)
        return cls(corpus, base, {}).of_split(TRAIN)

    def of_split(self, split: str) -> "Candidates":
        """Return the documents of a split of the same data."""
        sources = {name: with_bounds(t) for name, t in self.corpus.sources(split).items()}
        base, view = self.base, self.corpus.view
        if view is None or split not in view.splits:  # so these are the base's own sources
            counted = {
                name: replace(source, documents=sources[name].num_documents)
                for name, source in base.splits[split].items()
            }
            base = replace(base, splits=base.splits | {split: counted})
        return Candidates(self.corpus, base, sources, split)

    def every_split(self) -> list["Candidates"]:
        """Return this split's documents, and then those of each other split."""
        return [self, *map(self.of_split, sorted(self.corpus.splits.keys() - {self.split}))]

    @lazy
    def tokens(self) -> Tokens:
        return concatenate(list(self.sources.values()))

    @lazy
    def firsts(self) -> dict[str, int]:
        """The number of each source's first document."""
        counts = (tokens.num_documents or 0 for tokens in self.sources.values())
        return dict(zip(self.sources, accumulate(counts, initial=0), strict=False))

    @lazy
    def starts(self) -> dict[str, int]:
        """The offset of each source's first token."""
        totals = accumulate(map(len, self.sources.values()), initial=0)
        return dict(zip(self.sources, totals, strict=False))

    def __len__(self) -> int:
        return self.tokens.num_documents or 0

    @property
    def is_view(self) -> bool:
        """Whether a view lists these documents. If not, they are the base's own."""
        return self.corpus.view is not None and self.split in self.corpus.view.splits

    @lazy
    def base_sources(self) -> dict[str, Tokens]:
        return (self.corpus.base or self.corpus).sources(self.split)

    @lazy
    def base_tokens(self) -> Tokens:
        """The base's split as one sequence, which is what a placement counts through."""
        return flattened(list(self.base_sources.values()))

    @lazy
    def base_documents(self) -> Tokens:
        """The same sequence, with the bounds of the base's documents."""
        if not self.is_view:
            return self.tokens
        return concatenate(list(map(with_bounds, self.base_sources.values())))

    @lazy
    def own_columns(self) -> OwnColumns | None:
        """The columns that the view holds itself, as against those of its base."""
        view = self.corpus.view
        if view is None or not view.column_bytes:
            return None
        return OwnColumns(view_blobs(self.corpus.location, view, storage.Cache())[COLUMNS])

    @lazy
    def columns(self) -> ViewColumns:
        """Reads the columns of any placement of these documents."""
        return ViewColumns(self.base_tokens, list(self.base_sources.values()), self.own_columns)

    @property
    def fields(self) -> list["pa.Field"]:
        return self.columns.fields

    def chunks(self) -> Iterator[Chunk]:
        for name, tokens in self.sources.items():
            for first, bounds in scan_bounds(tokens):
                yield self._chunk(name, first, bounds)

    def chunk(self, source: str, first: int, last: int) -> Chunk:
        return self._chunk(source, first, self.sources[source].bounds(first, last))

    def _chunk(self, source: str, first: int, bounds: Offsets) -> Chunk:
        number = self.firsts[source] + first
        return Chunk(source, first, slice(number, number + len(bounds) - 1), bounds)

    def placement(self, chunk: Chunk) -> Placement:
        """Say where the documents of `chunk` lie in the base."""
        if (view := view_under(self.sources[chunk.source])) is not None:
            return view.placement(chunk.first, chunk.last)
        numbers = np.arange(chunk.among_all.start, chunk.among_all.stop)
        return Placement(chunk.bounds[:-1] + self.starts[chunk.source], chunk.lengths, numbers)

    def placement_at(self, documents: Offsets) -> Placement:
        """Say where `documents` lie, of which there is at least one. They may be in any order."""
        ascending, back = np.unique(documents, return_inverse=True)
        places, numbers = self.by_source(ascending)
        apart = (np.diff(places) > 0) | (np.diff(numbers // _CHUNK) > 0)
        names, parts = list(self.sources), []
        for run in np.split(np.arange(len(numbers)), np.flatnonzero(apart) + 1):
            own = numbers[run]
            chunk = self.chunk(names[places[run[0]]], int(own[0]), int(own[-1]) + 1)
            parts.append(self.placement(chunk).take(own - own[0]))
        return Placement.concatenate(parts).take(back)

    def ids_of(self, placement: Placement) -> Ragged:
        """Read the ids of the documents of `placement`."""
        is_read = placement.sizes > 0
        starts, sizes = placement.starts[is_read], placement.sizes[is_read]
        ids = np.empty(int(sizes.sum()), self.base_tokens.dtype)
        if len(ids):
            read_pieces(self.base_tokens, starts, sizes, ids)
        return Ragged.from_lengths(ids, placement.lengths)

    def decoder(self, tokenizer: Any = None) -> "Decoder":
        """Make the decoder of these ids. `tokenizer` is for data that does not hold its own."""
        from tokenmill.tokenizer.decoding import decoder_of
        from tokenmill.tokens.vocabulary import tokenizer_of

        return decoder_of(tokenizer_of(self.tokens, self.corpus.tokenizer, tokenizer))

    def describe(self, number: int) -> str:
        """Name a document for a message."""
        places, numbers = self.by_source(np.array([number]))
        split = "" if self.split == TRAIN else f" in {self.split}"
        return f"document {numbers[0]:,} of {list(self.sources)[places[0]]}{split}"

    def base_numbers(self, documents: Offsets) -> Offsets:
        """Return the number in the base of each of `documents`, or of its first part."""
        return self.placement_at(documents).leads if self.is_view and len(documents) else documents

    def ranges_in_base(
        self, documents: Offsets, starts: Offsets, stops: Offsets
    ) -> tuple[Offsets, Offsets, Offsets]:
        """Place a range of each of `documents` in the base: a document, and a range of that.

        A range spans whatever was cut out of it, and ends with the part in which it begins.
        """
        if not self.is_view:
            return documents, starts, stops
        placement = self.placement_at(documents)
        edges, parts = edges_of(placement.sizes), placement.part_starts()
        origins = edges[placement.piece_bounds[:-1]]
        starts, part_edges = origins + starts, np.append(edges[parts], edges[-1])
        stops = np.minimum(origins + stops, part_edges[part_edges.searchsorted(starts, "right")])
        ends = np.stack([starts, stops - 1])
        pieces = edges.searchsorted(ends, "right") - 1
        first, last = placement.starts[pieces] + ends - edges[pieces]
        numbers, offsets = places_in(self.base_documents, first)
        return numbers, offsets, offsets + last + 1 - first

    def by_source(self, numbers: Offsets) -> tuple[Offsets, Offsets]:
        """Return each document's source, by its place, and its number in that source."""
        return _divided(np.array(list(self.firsts.values())), numbers)

    def by_base_source(self, numbers: Offsets) -> tuple[Offsets, Offsets]:
        """Do as `by_source` does, for documents and sources of the base."""
        return _divided(self._base_firsts, numbers)

    @lazy
    def _base_firsts(self) -> Offsets:
        counts = [source.documents or 0 for source in self.base.splits[self.split].values()]
        return np.cumsum([0, *counts])


def places_in(tokens: Tokens, offsets: Offsets) -> tuple[Offsets, Offsets]:
    """Return the document that holds each offset, and how far into it the offset lies."""
    ascending, back = np.unique(offsets, return_inverse=True)
    numbers, starts = documents_at(tokens, ascending)
    return numbers[back], offsets - starts[back]


def _divided(firsts: Offsets, numbers: Offsets) -> tuple[Offsets, Offsets]:
    places = firsts.searchsorted(numbers, "right") - 1
    return places, numbers - firsts[places]


def _pinned(path: Any) -> list[str]:
    paths = list(path) if isinstance(path, list | tuple) else [path]
    if not all(isinstance(one, str | os.PathLike) for one in paths):
        raise UsageError("A view stores where its base is, so pass the data's path or URL.")
    for url in filter(storage.is_remote, paths := list(map(pin_tokens, paths))):
        if storage.public(url) != url:
            raise UsageError(
                f"The address of {storage.public(url)} holds a password or a signature, which a "
                "view would store. Copy the data to a disk first."
            )
    return paths
