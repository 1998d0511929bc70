"""Any corpus as a built dataset: a manifest, and the files that it names.

A built dataset is checked and then published as it is. Other tokens are read once to learn their
checksums, and a shard is made from them again when it is needed, so nothing is staged on disk.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, BinaryIO

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError, TokenmillError, UsageError
from tokenmill.formats.built import chat_files, open_built
from tokenmill.formats.built_check import check_built
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import (
    NAME,
    Input,
    Manifest,
    Shard,
    Source,
    add_histograms,
    shard_path,
)
from tokenmill.formats.megatron import index_bytes
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.formats.shard_writer import (
    MAX_SHARD_DOCUMENTS,
    ShardWriter,
    WrittenShard,
    first_outside,
    id_limit,
)
from tokenmill.ragged import Ragged
from tokenmill.report import log, progress
from tokenmill.storage.checksums import digest
from tokenmill.storage.commit import NewFile
from tokenmill.tokenizer import TokenizerSpec, load_tokenizer, tokenizer_files
from tokenmill.tokens.compose import scan, span, with_bounds
from tokenmill.tokens.kept_columns import column_schema, conformed
from tokenmill.tokens.view import check_view

SHARD_TOKENS = 1 << 27
FOLDER_ENTRIES = 10_000


def as_built(
    corpus: Corpus, name: str, tokenizer: TokenizerSpec | None = None
) -> tuple[Manifest, list[NewFile]]:
    """`name` is what the card calls an input that has no manifest of its own."""
    built = open_built(corpus.location, storage.Cache()) if corpus.format == "tokenmill" else None
    if built and built.manifest and _is_part_of(corpus, built):
        if tokenizer is None or tokenizer.identity == built.manifest.tokenizer:
            return _stored(corpus, built, built.manifest)
        if built.manifest.tokenizer:
            raise UsageError(
                f"{corpus.location} was made with another tokenizer. Leave out --tokenizer."
            )
    if corpus.view:
        _check_view(corpus, tokenizer)
    return _converted(corpus, name, tokenizer or _stated_tokenizer(corpus))


def _check_view(corpus: Corpus, tokenizer: TokenizerSpec | None) -> None:
    """Its copy gets new checksums, which must not come to vouch for damage."""
    assert corpus.base is not None
    problems = chain(check_view(corpus), check_built(corpus.base) if corpus.origin else ())
    if problem := next(problems, None):
        raise DataError(f"{problem}\nNothing was published. `tokenmill verify` lists every fault.")
    if tokenizer and corpus.origin and corpus.origin.tokenizer not in (None, tokenizer.identity):
        raise UsageError(
            f"{corpus.location} was made with another tokenizer. Leave out --tokenizer."
        )


def _is_part_of(corpus: Corpus, built: Corpus) -> bool:
    for split, sources in corpus.splits.items():
        for name, tokens in sources.items():
            stored = built.splits.get(split, {}).get(name)
            if stored is None or stored.identity() != tokens.identity():
                return False
    return True


def _weights(corpus: Corpus) -> dict[str, str] | None:
    names = {name for sources in corpus.splits.values() for name in sources}
    return {name: str(w) for name, w in (corpus.weights or {}).items() if name in names} or None


def _stored(corpus: Corpus, built: Corpus, whole: Manifest) -> tuple[Manifest, list[NewFile]]:
    if problem := next(check_built(built), None):
        raise DataError(f"{problem}\nNothing was published. `tokenmill verify` lists every fault.")
    manifest = whole
    splits = {
        split: {name: whole.splits[split][name] for name in sources}
        for split, sources in corpus.splits.items()
    }
    if splits != whole.splits or corpus.weights != built.weights:
        names = {name for sources in splits.values() for name in sources}
        inputs = [entry for entry in whole.inputs if names.intersection(entry.sources)]
        manifest = replace(
            whole, splits=splits, weights=_weights(corpus), inputs=inputs, command=[]
        )
    if whole.eos_id is None:
        manifest = replace(manifest, eos_id=_shared(corpus, "eos_id"))

    files = manifest.shard_files()
    manifest, published = within_folder_limit(manifest)
    items = [
        NewFile.copy_of(published[name], storage.join(built.location, name), size)
        for name, size in files.items()
    ]
    for name in whole.files:
        items.append(NewFile.of_bytes(name, storage.read_bytes(storage.join(built.location, name))))
    return manifest, items


def within_folder_limit(manifest: Manifest) -> tuple[Manifest, dict[str, str]]:
    """The manifest to publish, and the name that each stored file has in it."""
    files = manifest.shard_files()
    if max(Counter(name.rpartition("/")[0] for name in files).values()) > FOLDER_ENTRIES:
        manifest = _renumbered(manifest)
    return manifest, dict(zip(files, manifest.shard_files(), strict=True))


def _renumbered(manifest: Manifest) -> Manifest:
    """Each shard as a unit of its own, which puts at most a thousand in a folder."""

    def renumber(split: str, name: str, source: Source) -> Source:
        paths = (shard_path(split, name, number, 0) for number in range(len(source.shards)))
        return replace(source, shards=[shard._replace(path=next(paths)) for shard in source.shards])

    splits = {
        split: {name: renumber(split, name, source) for name, source in sources.items()}
        for split, sources in manifest.splits.items()
    }
    return replace(manifest, splits=splits)


def _stated_tokenizer(corpus: Corpus) -> TokenizerSpec | None:
    try:
        return load_tokenizer(corpus.tokenizer, need_eos=False) if corpus.tokenizer else None
    except TokenmillError as error:
        log.warning("The data's tokenizer is left out; pass --tokenizer to add it. %s", error)
        return None


def _shared(corpus: Corpus, fact: str) -> int | None:
    values = {getattr(tokens.info, fact) for tokens in corpus.all_tokens() if len(tokens)}
    return values.pop() if len(values) == 1 else None


@dataclass(frozen=True)
class _PlannedShard:
    """Tokens `start` to `stop - 1`, which are the documents in `documents`, or else just one."""

    tokens: Tokens
    start: int
    stop: int
    documents: tuple[int, int] | None
    dtype: str
    id_limit: int
    kept: Sequence[Any]  # the Arrow fields of its source's columns

    def lengths(self) -> Offsets:
        if self.documents is None:
            return np.array([self.stop - self.start])
        return np.diff(self.tokens.bounds(*self.documents))

    def make(self, path: str, file: BinaryIO | None = None) -> WrittenShard:
        """With no `file` for the ids, this only hashes them."""
        writer = ShardWriter(path, self.dtype, file.write if file else None)
        for start, ids in scan(span(self.tokens, self.start, self.stop)):
            if (at := first_outside(ids, self.id_limit)) is not None:
                stored_in, offset = self.tokens.locate(self.start + start + at)
                raise DataError(
                    f"{stored_in or 'The data'} has the id {ids[at]:,} at token {offset:,}, "
                    f"outside 0 to {self.id_limit - 1:,}. Check --dtype and --tokenizer."
                )
            writer.write(ids)
        self._describe(writer)
        return writer.finish()

    def _describe(self, writer: ShardWriter) -> None:
        lengths, columns = self.lengths(), dict[str, Any]()
        if self.kept and self.documents:
            table = conformed(self.tokens.column_table(*self.documents), self.kept, len(lengths))
            columns |= {name: table[name].combine_chunks() for name in table.column_names}
        if (mask := self.tokens.mask) is not None:
            columns[".mask"] = Ragged.from_lengths(mask[self.start : self.stop], lengths)
        writer.describe(lengths, columns)

    def write(self, hashed: Shard, file: BinaryIO) -> None:
        if self.make(hashed.path, file).shard != hashed:
            raise DataError(
                f"{self.tokens.locate(self.start).file or 'The data'} changed while it was "
                "being published. Run this again once nothing writes to it."
            )

    def write_other(self, suffix: str, file: BinaryIO) -> None:
        """One of its files that holds no ids."""
        if suffix == ".idx":
            file.write(index_bytes(self.lengths(), self.dtype))
        else:
            self._describe(writer := ShardWriter("", self.dtype))
            file.write(writer.finish().files[suffix])


def _cut(tokens: Tokens) -> Iterator[tuple[int, int, tuple[int, int] | None]]:
    if tokens.num_documents is None and tokens.eos_id is None:
        for start in range(0, len(tokens), SHARD_TOKENS):
            yield start, min(start + SHARD_TOKENS, len(tokens)), None
        return
    count = tokens.num_documents or 0
    firsts = {tokens.document_at(at) for at in range(SHARD_TOKENS, len(tokens), SHARD_TOKENS)}
    edges = sorted({*firsts, *range(0, count, MAX_SHARD_DOCUMENTS), count})
    starts = [int(tokens.bounds(edge, edge)[0]) for edge in edges]
    # Empty documents join a neighbour's shard, since other tools cannot open an empty `.bin`.
    kept = [n for n in range(len(edges) - 1) if n == 0 or starts[n - 1] < starts[n] < len(tokens)]
    for first, last in pairwise([*kept, len(edges) - 1]):
        yield starts[first], starts[last], (edges[first], edges[last])


def _converted(
    corpus: Corpus, origin: str, tokenizer: TokenizerSpec | None
) -> tuple[Manifest, list[NewFile]]:
    parts = corpus.all_tokens()
    if not any(map(len, parts)):
        raise DataError(f"{corpus.location} holds no tokens, so there is nothing to publish.")
    vocab_size = tokenizer.vocab_size if tokenizer else _shared(corpus, "vocab_size")
    narrow = all(t.dtype.itemsize <= 2 for t in parts) or (vocab_size or 1 << 32) <= 1 << 16
    dtype = "uint16" if narrow else "uint32"
    bounded = all(t.num_documents is not None or t.eos_id is not None for t in parts)
    if not bounded:
        log.warning("The data has no index and no known EOS: pass --eos-id to keep its documents.")
    kept = {
        name: list(column_schema(of[name] for of in corpus.splits.values() if name in of) or ())
        for _, name, _ in _sources(corpus, bounded=False)
    }
    items: list[NewFile] = []
    splits: dict[str, dict[str, Source]] = {}
    with progress("Hashing", sum(map(len, parts))) as advance:
        for split, name, tokens in _sources(corpus):
            shards, histograms = [], []
            for number, cut in enumerate(_cut(tokens)):
                planned = _PlannedShard(
                    tokens, *cut, dtype, id_limit(dtype, vocab_size), kept[name]
                )
                made = planned.make(path := shard_path(split, name, number, 0))
                sizes = made.shard.sizes(np.dtype(dtype).itemsize)
                write_ids = functools.partial(planned.write, made.shard)
                items += [
                    NewFile(f"{path}.bin", write_ids, sizes[".bin"]),
                    *(
                        NewFile(path + suffix, functools.partial(planned.write_other, suffix), size)
                        for suffix, size in sizes.items()
                        if suffix not in (".bin", ".sum")
                    ),
                    NewFile.of_bytes(f"{path}.sum", made.files[".sum"]),
                ]
                shards.append(made.shard)
                histograms.append(made.lengths)
                advance(made.shard.tokens)
            splits.setdefault(split, {})[name] = Source(shards, add_histograms(*histograms))

    files = chat_files(corpus) or (tokenizer_files(tokenizer) if tokenizer else {})
    made_by = corpus.origin if corpus.view else None
    options: dict[str, Any] = {} if bounded else {"documents": "unknown"}
    if corpus.view:
        options["selected_by"] = corpus.view.commands
    if made_by and made_by.omits_eos:
        options["no_eos"] = True
    manifest = Manifest(
        dtype,
        splits,
        verbatim=True,
        tokenizer_name=(made_by and made_by.tokenizer_name)
        or (tokenizer and tokenizer.name)
        or None,
        tokenizer=tokenizer.identity if tokenizer else None,
        vocab_size=vocab_size,
        eos_id=_shared(corpus, "eos_id"),
        bos_id=made_by.bos_id if made_by else None,
        kept={
            name: {f.name: str(f.type) for f in fields} for name, fields in kept.items() if fields
        },
        row_length=_shared(corpus, "row_length"),
        weights=_weights(corpus),
        options=options,
        inputs=made_by.inputs
        if made_by
        else [Input(origin, sorted({name for names in splits.values() for name in names}))],
        files={name: digest(data) for name, data in files.items()},
    )
    return manifest, items + [NewFile.of_bytes(name, data) for name, data in files.items()]


def _sources(corpus: Corpus, bounded: bool = True) -> Iterator[tuple[str, str, Tokens]]:
    for split in filter(corpus.splits.get, corpus.splits):
        for name, tokens in corpus.sources(split).items():
            if not (NAME.fullmatch(split) and NAME.fullmatch(name)):
                raise UsageError(
                    f"The source {name!r} of split {split!r} cannot name a folder. Rename it, "
                    "with letters, digits and _ . + - only."
                )
            if len(tokens):
                yield (
                    split,
                    name,
                    with_bounds(tokens) if bounded and tokens.eos_id is not None else tokens,
                )
