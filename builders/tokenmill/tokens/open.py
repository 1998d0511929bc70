"""Open any token data, in place: a built dataset, a zarr array, or other tools' files."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import DTypeLike

from tokenmill import catalogue, storage
from tokenmill.counts import Count
from tokenmill.errors import DataError, NotFoundError, UsageError
from tokenmill.formats import detect, litdata
from tokenmill.formats.built import built_corpus
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.layout import Layout
from tokenmill.formats.lazy import lazy
from tokenmill.formats.loose_shards import LooseShards
from tokenmill.formats.manifest import MANIFEST, VIEW, WORK, manifest_of, read_values
from tokenmill.formats.options import READ_PART, OpenOptions, parse_cache, parse_dtype, parse_id
from tokenmill.formats.parts import PartedFile, stored_files, whole_name
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.formats.view import parse_view
from tokenmill.formats.zarr import METADATA_FILES
from tokenmill.splits import (
    TEST,
    TRAIN,
    VALIDATION,
    Naming,
    split_of,
    token_file_splits,
    with_folders,
)
from tokenmill.storage import shown
from tokenmill.storage.marker import refuse_incomplete
from tokenmill.storage.numbering import refuse_missing_numbers
from tokenmill.tokens import files, names
from tokenmill.tokens.compose import Restated, concatenate, with_bounds, with_info

Path = str | os.PathLike[str]
Data = Path | Sequence[Path] | Tokens | Corpus

DEFAULT_SOURCE = "default"
_DEFAULT_CACHE = storage.Cache()
_OBJECT = "tokens"  # the format of a `Tokens` that the caller passed


def open_tokens(
    path: Data,
    split: str = "train",
    source: str | None = None,
    dtype: DTypeLike | None = None,
    *,
    eos_id: int | None = None,
    partial: bool = False,
    cache_dir: Path | None = None,
    cache_limit: Count | None = None,
    train_on_all: bool = False,
) -> Tokens:
    """Open one split as a random-access sequence: one `source`, or all in name order.

    `path` is a file, prefix, folder, glob or URL, or a list of them. `dtype` is for headerless
    files whose width does not show. With `eos_id`, data that has no index gets documents, by one
    scan when they are first asked for. `partial` reads what there is of half a copy.
    `train_on_all` puts every file in train, whatever its name.
    """
    cache = parse_cache(cache_dir, cache_limit)
    corpus = open_corpus(
        path,
        dtype=dtype,
        eos_id=eos_id,
        partial=partial,
        cache=cache,
        naming=Naming.of(train_on_all),
    )
    tokens = concatenate(list(corpus.sources(split, source).values()))
    return tokens if eos_id is None or corpus.manifest else _CutOnDemand(tokens, tokens.info)


def open_corpus(
    path: Data,
    *,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    vocab_size: int | None = None,
    partial: bool = False,
    cache: storage.Cache = _DEFAULT_CACHE,
    naming: Naming = Naming.SPLITS,
) -> Corpus:
    """Open every split and source. The options fill gaps, and may not contradict the data."""
    options = OpenOptions(
        parse_dtype(dtype),
        parse_id(eos_id, "eos_id"),
        parse_id(vocab_size, "vocab_size", 1),
        partial,
        cache,
        naming=naming,
    )
    corpus = _open_any(path, options)
    return _all_in_train(corpus) if naming is Naming.NOTHING else corpus


def _all_in_train(corpus: Corpus) -> Corpus:
    """Join the splits that a manifest or the names of zarr arrays state."""
    if corpus.splits.keys() == {TRAIN}:
        return corpus
    parts: dict[str, list[Tokens]] = {}
    for sources in corpus.splits.values():
        for name, tokens in sources.items():
            parts.setdefault(name, []).append(tokens)
    return replace(corpus, splits={TRAIN: {name: concatenate(of) for name, of in parts.items()}})


def _open_any(path: Data, options: OpenOptions) -> Corpus:
    if isinstance(path, str | os.PathLike):
        return open_location(pin_tokens(path), options)
    if isinstance(path, Corpus):
        return _completed(path, options)
    if isinstance(path, list | tuple) and all(isinstance(one, str | os.PathLike) for one in path):
        return _open_several(list(map(pin_tokens, path)), options)
    if Tokens in type(path).__mro__ or isinstance(path, Tokens):
        assert not isinstance(path, Sequence)
        # A stream or an export finds documents its own way, and only if it needs them.
        splits = {TRAIN: {DEFAULT_SOURCE: path.base if isinstance(path, _CutOnDemand) else path}}
        given = _Chosen("the given tokens", _OBJECT, "given as an object", splits, also=VALIDATION)
        return _completed(given, options)
    raise UsageError(
        f"Token data is a path, a list of paths or a Tokens, not a {type(path).__name__}."
    )


class _CutOnDemand(Restated):
    """Tokens whose documents end after each EOS, found by a scan when one is first asked for."""

    @lazy
    def _cut(self) -> Tokens:
        return with_bounds(self.base)

    @property
    def num_documents(self) -> int | None:
        return self._cut.num_documents

    def bounds(self, first: int, last: int) -> Offsets:
        return self._cut.bounds(first, last)

    def document_at(self, offset: int) -> int:
        return self._cut.document_at(offset)


@dataclass(frozen=True)
class _Chosen(Corpus):
    """Data that the user picked out, such as `val.bin`: the default split, and also its own."""

    also: str = TRAIN

    @classmethod
    def of(cls, corpus: Corpus) -> "_Chosen":
        """Mark `corpus`, which must have a single split, as picked by the user."""
        ((also, sources),) = corpus.splits.items()
        values: dict[str, Any] = vars(corpus) | {"splits": {TRAIN: sources}, "also": also}
        return cls(**values)

    def sources(self, split: str = TRAIN, source: str | None = None) -> dict[str, Tokens]:
        own = self.also == split_of(split)
        return super().sources(TRAIN if own else split, source)


def under_own_split(corpus: Corpus, split: str | None) -> tuple[Corpus, str | None]:
    """File a path that the user picked under the split that `split`, or else its name, says.

    `val.bin` opens as the default split too, but must not be written out as training data.
    """
    if not isinstance(corpus, _Chosen):
        return corpus, split
    if split is None and corpus.also == VALIDATION and corpus.format != _OBJECT:
        split = corpus.also
    if split is None or split == TRAIN:
        return corpus, split
    splits = {corpus.also: corpus.sources(split)}
    return Corpus(corpus.location, corpus.format, corpus.evidence, splits), corpus.also


def pin_tokens(path: Path) -> str:
    """Pin a path as `storage.pin` does, but leave the name of a bundled loader as it is."""
    return os.fspath(path) if catalogue.bundled_name(path) else storage.pin(path)


def open_location(location: str, options: OpenOptions) -> Corpus:
    """Open one pinned location, with options that are already checked."""
    if open_data := catalogue.corpus_opener(location):
        return _completed(open_data(options), options)
    if files.last_name(location) in (MANIFEST, litdata.INDEX, *METADATA_FILES):
        location = storage.parent(location)
    if named := files.named_files(location):
        picked = names.described_by(location) is None  # an index stands for all that it describes
        return _open_files(
            location, files.of_files(named, options.naming, picked), options, _asked_by(location)
        )
    refuse_incomplete(location)
    if values := read_values(location):
        if VIEW in values and not options.is_base_of_view:  # or a view could be its own base
            from tokenmill.tokens.view import open_view  # a slow import

            ours = open_view(location, parse_view(values, location), options.cache, _open_base)
        else:
            manifest = manifest_of(values, storage.join(location, MANIFEST))
            ours = built_corpus(location, manifest, options.cache)
        return _completed(ours, options)
    if arrays := _open_arrays(location, options):
        return arrays
    if found := files.of_folder(location, options.naming):
        return _open_files(location, found, options, _below(location), whole_folder=True)
    if named := files.by_prefix(location):
        found = files.of_files(named, options.naming, picked=False)
        return _open_files(location, found, options, lambda url: url.startswith(location))
    files.refuse_other_format(location)
    if not storage.is_remote(location) and not os.path.exists(location):
        raise NotFoundError(
            f"{location} {'matches no file' if storage.is_glob(location) else 'does not exist'}."
        )
    if os.path.isdir(os.path.join(location, WORK)):
        raise NotFoundError(f"{location} is unfinished. Run the command that began it again.")
    raise NotFoundError(
        f"{shown(location)} has no token data: no manifest.json, zarr array, or .bin, .npy or .ds "
        "file. Text and Parquet go through `tokenmill build` first."
    )


def _open_base(locations: list[str], options: OpenOptions) -> Corpus:
    return _open_several(locations, replace(options, is_base_of_view=True))


def _open_arrays(location: str, options: OpenOptions) -> Corpus | None:
    from tokenmill.formats.zarr.array import open_zarr  # a slow import

    arrays = open_zarr(location, options)
    if not arrays:
        return None
    evidence = "; ".join(dict.fromkeys(array.evidence for array in arrays.values()))
    if len(arrays) == 1 and "" in arrays:
        (also,) = token_file_splits([files.last_name(location)], options.naming)
        splits: dict[str, dict[str, Tokens]] = {TRAIN: {DEFAULT_SOURCE: arrays[""]}}
        return _Chosen(location, "zarr", evidence, splits, also=also or TRAIN)
    splits = {split: {DEFAULT_SOURCE: array} for split, array in arrays.items()}
    return Corpus(location, "zarr", evidence, splits)


def _below(folder: str) -> Callable[[str], bool]:
    start = folder.rstrip("/" + os.sep) + ("/" if storage.is_remote(folder) else os.sep)
    return lambda url: url.startswith(start)


def _asked_by(*locations: str) -> Callable[[str], bool]:
    globs = list(filter(storage.is_glob, locations))
    return lambda url: any(storage.matches(url, glob) for glob in globs)


def _open_files(
    location: str,
    found: files.TokenFiles,
    options: OpenOptions,
    is_asked_for: Callable[[str], bool],
    whole_folder: bool = False,
) -> Corpus:
    """Open token files. `is_asked_for` tells whether the user's path would take a location."""
    loose = LooseShards(found.beside, options)
    listable = [file for file in found.files if not files.is_signed(file.url)]
    shards = {file.url: shard for file in listable if (shard := loose.open(file)) is not None}
    layouts, evidence = detect.describe(found.files, found.beside, options, found.picked)
    examples = {layout.format: layout.file for layout in reversed(layouts)}
    if whole_folder and len(examples) > 1:
        kinds = " and ".join(f"{file.name} is {kind}" for kind, file in sorted(examples.items()))
        raise DataError(
            f"{shown(location)} mixes formats: {kinds}. If an index is missing or a file was cut "
            "short, fetch it again; else choose the files with a glob."
        )
    if not options.allows_missing_files:
        loose.refuse_missing(found.files, is_asked_for)
        # A manifest or an index has answered for the other files already.
        numbered = [
            one.file.url
            for one in layouts
            if not (
                one.file.url in shards
                or one.format == "litdata"
                or isinstance(one.file, PartedFile)
            )
        ]
        refuse_missing_numbers(numbered, READ_PART, is_asked_for)
    by_split: dict[str, list[Layout]] = {}
    split_by_url = {file.url: split for file, split in zip(found.files, found.splits, strict=True)}
    for layout in layouts:
        by_split.setdefault(split_by_url[stored_files(layout.file)[0].url], []).append(layout)
    splits = {}
    for split in (TRAIN, VALIDATION, TEST):
        mine = by_split.get(split, [])
        empty = [one.file for one in mine if not one.file.size and one.bounds is None]
        if empty and len(mine) > 1:
            raise DataError(f"{shown(empty[0].url)} is empty. Fetch it again, or remove it.")
        if mine and len(tokens := detect.join(mine, options, shards)):
            splits[split] = {DEFAULT_SOURCE: tokens}
    if not splits:
        raise DataError(f"{shown(location)} is empty: it holds no tokens.")

    kind = "+".join(sorted(examples))
    if kind == "raw" and {file.name for file in found.files} == {"train.bin", "val.bin"}:
        kind = "nanogpt"
    saved = found.beside(found.files[0], "tokenizer.json") if whole_folder else None
    tokenizer = storage.parent(saved.url) if saved else loose.tokenizer()
    corpus = Corpus(location, kind, evidence, splits, tokenizer=tokenizer)
    # A folder that has only test files was chosen as surely as one such file is.
    keeps_splits = len(by_split) > 1 or (whole_folder and TEST not in by_split)
    return corpus if keeps_splits else _Chosen.of(corpus)


def _open_several(locations: list[str], options: OpenOptions) -> Corpus:
    """Open locations in order. Files are judged together, as one may not show its width."""
    if not locations:
        raise UsageError("The list of paths is empty.")
    if len(locations) == 1:
        return open_location(locations[0], options)
    # A shell's `data/*` names the indexes too, and they are found beside their token files anyway.
    if any(map(names.holds_tokens, locations)):
        implied = {None, *locations, *map(whole_name, locations)}
        locations = [
            location
            for location in locations
            if not (names.is_sidecar(location) and names.described_by(location) in implied)
        ]
    groups = [files.named_files(location) for location in locations]
    if all(groups):
        named = [file for group in groups for file in group]
        return _open_files(
            locations[0], files.of_files(named, options.naming), options, _asked_by(*locations)
        )

    corpora = [open_location(location, options) for location in locations]
    parts: dict[str, dict[str, list[Tokens]]] = {}
    for corpus, by_name in zip(corpora, _folder_splits(locations, options.naming), strict=True):
        for split, sources in corpus.splits.items():
            own = corpus.also if isinstance(corpus, _Chosen) else split
            if own == TRAIN and by_name and not corpus.origin:
                own = by_name
            for source, tokens in sources.items():
                parts.setdefault(own, {}).setdefault(source, []).append(tokens)
    splits = {
        split: {source: concatenate(found) for source, found in sources.items()}
        for split, sources in parts.items()
    }
    kind = "+".join(sorted({corpus.format for corpus in corpora}))
    evidence = "; ".join(dict.fromkeys(corpus.evidence for corpus in corpora))
    hashes = {part.info.tokenizer for of in splits.values() for part in of.values()} - {None}
    tokenizer = next((corpus.tokenizer for corpus in corpora if corpus.tokenizer), None)
    joint = Corpus(
        locations[0],
        kind,
        evidence,
        splits,
        tokenizer=tokenizer if len(hashes) < 2 else None,
        joined=tuple(corpora),
    )
    return _Chosen.of(joint) if len(splits) == 1 else joint


def _folder_splits(locations: list[str], naming: Naming) -> list[str | None]:
    """Give the split that each of several folders or globs has by its own name, as `val/` has."""
    if naming is not Naming.SPLITS:
        return [None] * len(locations)
    return token_file_splits(with_folders([(storage.join(each, "_"), "_") for each in locations]))


def _completed(corpus: Corpus, options: OpenOptions) -> Corpus:
    if options.dtype is None and options.eos_id is None and options.vocab_size is None:
        return corpus
    name = shown(corpus.location)
    return corpus.map(lambda tokens: with_info(tokens, options.complete(tokens.info, name)))
