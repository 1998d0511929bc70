"""Present any corpus as a built dataset: a manifest, and the files that it names.

A built dataset is checked and then published as it is. Any other tokens go through the build, as
`tokenmill build` would copy them, with only the latest shards kept in a scratch folder.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from tokenmill import storage
from tokenmill.building.inputs import from_corpus
from tokenmill.building.spec import BuildSpec
from tokenmill.building.tokenising import IdOutsideError
from tokenmill.building.unstored import as_if_built
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.built import open_built
from tokenmill.formats.built_check import check_built
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import NAME, Manifest, StoredSource, shard_path
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.shard_writer import first_outside, id_limit
from tokenmill.output.commit import NewFile
from tokenmill.report import log
from tokenmill.tokenizer import TokenizerSpec, load_tokenizer
from tokenmill.tokens.compose import Restated, scan, with_bounds
from tokenmill.tokens.view import check_view

FOLDER_ENTRIES = 10_000
UNBOUNDED_DOCUMENT = 1 << 22  # tokens in each document of data that has no index and no EOS


def as_built(
    corpus: Corpus, name: str, scratch: str, tokenizer: TokenizerSpec | None = None
) -> tuple[Manifest, list[NewFile]]:
    """Plan the shards of `corpus`. `name` is what the card calls data that has no manifest."""
    built = open_built(corpus.location, storage.Cache()) if corpus.format == "tokenmill" else None
    if built and built.manifest and _is_part_of(corpus, built):
        if tokenizer is None or tokenizer.identity == built.manifest.tokenizer:
            return _stored(corpus, built, built.manifest)
        if built.manifest.targets:
            raise UsageError(f"{corpus.location} holds positions, not text. Leave out --tokenizer.")
    if tokenizer and corpus.origin and corpus.origin.tokenizer not in (None, tokenizer.identity):
        raise UsageError(
            f"{corpus.location} was made with another tokenizer. Leave out --tokenizer."
        )
    if corpus.base:  # the copy gets new checksums, which must not come to vouch for damage
        _refuse_damage(chain(check_view(corpus), check_built(corpus.base) if corpus.origin else ()))
    return _converted(corpus, name, scratch, tokenizer)


def _refuse_damage(problems: Iterator[str]) -> None:
    if problem := next(problems, None):
        raise DataError(f"{problem}\nNothing was published. `tokenmill verify` lists every fault.")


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
    """Plan the files of the splits and sources of `built` that `corpus` holds, unchanged."""
    _refuse_damage(check_built(built))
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
        manifest = replace(manifest, eos_id=_shared_eos(corpus))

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
    """Renumber the shards if a folder is too full for the Hub. Also map old names to new."""
    files = manifest.shard_files()
    if max(Counter(name.rpartition("/")[0] for name in files).values()) > FOLDER_ENTRIES:
        manifest = _renumbered(manifest)
    return manifest, dict(zip(files, manifest.shard_files(), strict=True))


def _renumbered(manifest: Manifest) -> Manifest:
    """Give each shard a unit number of its own, which puts at most a thousand in a folder."""

    def renumber(split: str, name: str, source: StoredSource) -> StoredSource:
        paths = (shard_path(split, name, number, 0) for number in range(len(source.shards)))
        return replace(source, shards=[shard._replace(path=next(paths)) for shard in source.shards])

    splits = {
        split: {name: renumber(split, name, source) for name, source in sources.items()}
        for split, sources in manifest.splits.items()
    }
    return replace(manifest, splits=splits)


def _shared_eos(corpus: Corpus) -> int | None:
    values = {tokens.eos_id for tokens in corpus.all_tokens() if len(tokens)}
    return values.pop() if len(values) == 1 else None


def _converted(
    corpus: Corpus, name: str, scratch: str, tokenizer: TokenizerSpec | None
) -> tuple[Manifest, list[NewFile]]:
    splits = {
        split: found
        for split, sources in corpus.splits.items()
        if (found := {source: tokens for source, tokens in sources.items() if len(tokens)})
    }
    if not splits:
        raise DataError(f"{corpus.location} holds no tokens, so there is nothing to publish.")
    for label in {*splits, *chain.from_iterable(splits.values())}:
        if not NAME.fullmatch(label):
            raise UsageError(
                f"The split or source {label!r} cannot name a folder. Rename it, with letters, "
                "digits and _ . + - only."
            )
    corpus = replace(corpus, splits=splits)
    eos_id = _shared_eos(corpus)
    if tokenizer and eos_id not in (None, tokenizer.eos_id):
        tokenizer = load_tokenizer(tokenizer, eos_id)
    # A dataset's own tokenizer is left to the build, which then also copies its chat template.
    is_own = tokenizer and corpus.origin and corpus.origin.tokenizer == tokenizer.identity
    spec = BuildSpec(tokenizer=None if is_own else tokenizer)
    build = from_corpus(spec, corpus.map(_with_documents), name, exact=True)
    try:
        manifest, files = as_if_built(build, scratch)
    except IdOutsideError:
        _refuse_first_outside(corpus, id_limit(build.info.dtype, build.info.vocab_size))
        raise
    if any(map(_is_unbounded, corpus.all_tokens())):
        log.info("The data has no index and no known EOS, so it is stored without documents.")
        manifest = replace(manifest, options=manifest.options | {"documents": "unknown"})
    return manifest, files


def _refuse_first_outside(corpus: Corpus, limit: int) -> None:
    """Name the file and the place of an id that the build has refused."""
    for tokens in corpus.all_tokens():
        for start, ids in scan(tokens):
            if (at := first_outside(ids, limit)) is not None:
                file, offset = tokens.locate(start + at)
                raise DataError(
                    f"{file or 'The data'} has the id {ids[at]:,} at token {offset:,}, "
                    f"outside 0 to {limit - 1:,}. Check --dtype and --tokenizer."
                )


def refuse_unknown_documents(corpus: Corpus) -> None:
    """Refuse ids whose documents cannot be told apart, unless they come in rows of one length."""
    if any(len(t) and _is_unbounded(t) and not t.info.row_length for t in corpus.all_tokens()):
        raise UsageError(
            f"{storage.shown(corpus.location)} has no index and no known EOS, so its documents "
            "would be lost. Pass --eos-id (eos_id=) or --tokenizer, or --no-eos if it has none."
        )


def _is_unbounded(tokens: Tokens) -> bool:
    return tokens.num_documents is None and tokens.eos_id is None


def _with_documents(tokens: Tokens) -> Tokens:
    """Cut tokens that have no index after each EOS, or at a fixed length if no EOS is known."""
    if not _is_unbounded(tokens):
        return with_bounds(tokens)
    bounds = np.append(np.arange(0, len(tokens), UNBOUNDED_DOCUMENT), len(tokens))
    return Restated(tokens, tokens.info, bounds)
