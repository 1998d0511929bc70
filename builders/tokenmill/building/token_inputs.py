"""Open the token files that a build was given as one corpus, cut into documents."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tokenmill import catalogue, storage
from tokenmill.building.spec import BuildSpec
from tokenmill.errors import NotFoundError, UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.width import UnknownWidthError
from tokenmill.recipes.token_data import named_as_tokens
from tokenmill.splits import Naming
from tokenmill.storage.checksums import digest
from tokenmill.storage.stamps import listed_stamps
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokens import names
from tokenmill.tokens.compose import concatenate, with_bounds
from tokenmill.tokens.open import DEFAULT_SOURCE, open_corpus, under_own_split


def opens_as_tokens(path: str, spec: BuildSpec) -> bool:
    """Tell whether a folder, a prefix or a glob in which no text was found holds tokens.

    Token files that are damaged are an error.
    """
    if named_as_tokens(path):
        return True
    if storage.stat(storage.pin(path)):
        return False
    if storage.is_glob(path) and not any(
        names.holds_tokens(file.name) for file in storage.list_files(storage.pin(path))
    ):
        return False
    try:
        open_corpus(path, partial=spec.partial)
    except UnknownWidthError:
        return True
    except NotFoundError:
        return False
    return True


def open_sources(spec: BuildSpec, sources: Mapping[str, Any]) -> Corpus:
    """Open each source's paths or `Tokens`. A built dataset given alone keeps its sources."""
    opened = {name: _open(spec, data) for name, data in sources.items()}
    if opened.keys() == {DEFAULT_SOURCE}:
        return _with_documents(spec, opened[DEFAULT_SOURCE])
    splits: dict[str, dict[str, Tokens]] = {}
    for name, corpus in opened.items():
        for split in (corpus := _with_documents(spec, corpus)).splits:
            splits.setdefault(split, {})[name] = concatenate([*corpus.sources(split).values()])
    parts = [tokens for of in splits.values() for tokens in of.values()]
    concatenate(parts)  # which refuses ids of different tokenizers
    if len(ends := {tokens.eos_id for tokens in parts} - {None}) > 1:
        raise UsageError(
            f"These sources end their documents with different ids: {', '.join(map(str, ends))}. "
            "Build them apart."
        )
    first = next((corpus for corpus in opened.values() if corpus.tokenizer), None)
    return Corpus("", "", "", splits, tokenizer=first.tokenizer if first else None, parts=opened)


def _open(spec: BuildSpec, data: Sequence[str] | Tokens) -> Corpus:
    open_data = partial(
        open_corpus,
        data,
        eos_id=spec.eos_id,
        partial=spec.partial,
        naming=Naming.of(spec.train_on_all),
    )
    try:
        corpus = open_data()
    except UnknownWidthError:  # --dtype is the shards' width, and here the input's too
        if spec.dtype is None:
            raise
        corpus = open_data(dtype=spec.dtype)
    if corpus.manifest and corpus.manifest.columns:
        raise UsageError(
            f"{storage.shown(corpus.location)} has columns beside its ids, which a copy would "
            f"lose: {', '.join(corpus.manifest.columns)}. Build from its own input instead."
        )
    return under_own_split(corpus, None)[0]


def _with_documents(spec: BuildSpec, corpus: Corpus) -> Corpus:
    """Cut ids that have no index after each EOS: their own, or else the tokenizer's."""
    parts = corpus.all_tokens()
    named, eos_id = spec.tokenizer or corpus.tokenizer, None
    if named and any(t.num_documents is None and t.eos_id is None for t in parts):
        eos_id = load_tokenizer(named, spec.eos).eos_id

    return corpus.map(lambda tokens: with_bounds(tokens, eos_id if tokens.eos_id is None else None))


def stamp_of(corpus: Corpus, paths: Sequence[str]) -> str | None:
    """Hash the sizes and mtimes of the files behind `paths`, so that a rerun sees an edit.

    A built dataset needs no stamp, since its checksums are in its identity. A remote zarr array
    gets none, since listing its chunks could take longer than the build.
    """
    if corpus.origin or (corpus.format == "zarr" and storage.is_remote(corpus.location)):
        return None
    files = listed_stamps([storage.pin(path) for path in paths if not catalogue.bundled_name(path)])
    return digest(json.dumps(sorted((f.name, f.size, f.version) for f in files)).encode())
