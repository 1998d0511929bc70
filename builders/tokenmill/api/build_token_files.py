"""Token files as the input of a build: how they are told from text, and opened as one corpus."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenmill import catalogue, storage
from tokenmill.building.spec import BuildSpec
from tokenmill.errors import NotFoundError, UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import is_shard_file
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.width import UnknownWidthError
from tokenmill.formats.zarr import METADATA_FILES
from tokenmill.recipes import Group
from tokenmill.report import log
from tokenmill.storage import signatures
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokens import names
from tokenmill.tokens.compose import concatenate, with_bounds
from tokenmill.tokens.files import last_name
from tokenmill.tokens.open import DEFAULT_SOURCE, open_corpus, under_own_split


def named_as_tokens(path: str) -> bool:
    """Whether a name says so with no listing. Text or Parquet that is called `.bin` is not."""
    name = last_name(path)
    if catalogue.is_token_corpus(path) or name.endswith(".zarr") or names.described_by(name):
        return True
    if not names.holds_tokens(name):
        return False
    if (file := storage.stat(storage.pin(path))) is None or not file.size:
        return storage.is_glob(path)
    head = storage.read_bytes(file.url, 0, min(file.size, 1024))
    if found := signatures.recognise(name, head):
        return found.role not in ("documents", "compressed")
    return not signatures.is_plain_text(head)


def listed_as_tokens(group: Group) -> bool:
    """Whether all that a listing took for text is in fact token data, or describes it."""
    taken = [*group.train, *(group.holdout or ())]
    listed = [*(file.name for file in taken), *group.passed_over]
    parts = [name.rpartition("/") for name in listed]
    arrays = tuple(folder + slash for folder, slash, last in parts if last in METADATA_FILES)
    stems = {name.rpartition(".")[0] for name in listed if names.holds_tokens(name)}

    def is_token_data(file: storage.File) -> bool:
        if names.holds_tokens(file.name) or is_shard_file(file.name):
            return True
        if names.is_sidecar(file.name):  # web.ds.index and web.csv.gz describe web.*
            return file.name.rsplit(".", 2)[0] in stems
        is_index = bool(stems) and file.name.rpartition("/")[2] == "index.json"
        return is_index or file.name.startswith(arrays)

    first = next((file for file in taken if names.holds_tokens(file.name)), None)
    return all(map(is_token_data, taken)) and (first is None or named_as_tokens(first.url))


def opens_as_tokens(path: str) -> bool:
    """For a path in which no text was found: a folder, a prefix, or a glob such as `data/*`.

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
        open_corpus(path)
    except UnknownWidthError:
        return True
    except NotFoundError:
        return False
    return True


def open_sources(spec: BuildSpec, sources: Mapping[str, Any]) -> Corpus:
    """Paths or a `Tokens` by source. A built dataset that stands alone keeps its own sources."""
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
    return Corpus("", "", "", splits, tokenizer=first.tokenizer if first else None)


def _open(spec: BuildSpec, data: Sequence[str] | Tokens) -> Corpus:
    try:
        corpus = open_corpus(data, eos_id=spec.eos_id)
    except UnknownWidthError:  # --dtype is the shards' width, and here the input's too
        if spec.dtype is None:
            raise
        corpus = open_corpus(data, dtype=spec.dtype, eos_id=spec.eos_id)
    if corpus.manifest and corpus.manifest.columns:
        raise UsageError(
            f"{storage.shown(corpus.location)} has columns beside its ids, which a copy would "
            f"lose: {', '.join(corpus.manifest.columns)}. Build from its own input instead."
        )
    return under_own_split(corpus, None)[0]


def _with_documents(spec: BuildSpec, corpus: Corpus) -> Corpus:
    """Ids with no index are cut after each EOS: their own, or else the tokenizer's."""
    parts = corpus.all_tokens()
    named, eos_id = spec.tokenizer or corpus.tokenizer, None
    if named and any(t.num_documents is None and t.eos_id is None for t in parts):
        eos_id = load_tokenizer(named, spec.eos).eos_id

    def cut(tokens: Tokens) -> Tokens:
        bounded = with_bounds(tokens, eos_id if tokens.eos_id is None else None)
        if bounded is not tokens and bounded.num_documents == 1 and bounded[-1] != bounded.eos_id:
            log.warning(
                "The id %s never occurs in these %s tokens, so they are stored as one document. "
                "If another id ends each document, pass it as --eos-id.",
                bounded.eos_id,
                f"{len(tokens):,}",
            )
        return bounded

    return corpus.map(cut)
