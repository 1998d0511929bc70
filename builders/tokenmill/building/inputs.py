"""Decide what a build was given, and make its feeds.

The decision is made once, in `open_inputs`. A Python object is known by its type. Paths are token
files if their names say so, or if listing them finds no documents. Otherwise they are documents.
"""

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tokenmill import catalogue, recipes, storage
from tokenmill.building.begun import with_begun_validation
from tokenmill.building.build import Build, make_build
from tokenmill.building.feed import Feed, in_reserve, is_reserve
from tokenmill.building.file_feeds import file_feeds, stated_weights
from tokenmill.building.provenance import provenance_of
from tokenmill.building.retokenising import Retokenising, retokenising
from tokenmill.building.spec import BuildSpec
from tokenmill.building.token_feeds import corpus_rows, token_feeds
from tokenmill.building.token_inputs import open_sources, opens_as_tokens, stamp_of
from tokenmill.errors import UsageError
from tokenmill.formats.built import chat_files
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import TokenInfo, Tokens
from tokenmill.formats.rows import RowInput, RowUnit
from tokenmill.order.weights import Weights, override_weights
from tokenmill.recipes import Group, Recipe
from tokenmill.recipes.token_data import named_as_tokens
from tokenmill.report import flag
from tokenmill.splits import TRAIN, TRAIN_ON_ALL, Naming
from tokenmill.storage.hub_address import REPO_ID
from tokenmill.tokens.held_out import open_reserves
from tokenmill.tokens.names import is_sidecar
from tokenmill.tokens.open import DEFAULT_SOURCE

_DATASET_KINDS = ("Dataset", "IterableDataset", "DatasetDict", "IterableDatasetDict")
_FOR_TEXT_FILES = ("separator", "encoding", "quoting", "on_error")


class LoaderOffer(NamedTuple):
    """What a loader gives a build: a `Corpus`, a `RowInput`, a `TextInput`, or Python datasets."""

    name: str
    data: Any


def open_inputs(
    spec: BuildSpec, out: str, revisions: Mapping[str, str], loader: LoaderOffer | None = None
) -> Build:
    """List the inputs, leaving out `out`. `revisions` are the commits of an earlier run."""
    if loader:
        return _from_loader(spec, loader, out, revisions)
    values = spec.every_input()
    alone = len(values) == len(spec.inputs) == 1
    if not alone and any(isinstance(value, Tokens) for value in values):
        raise UsageError("A Tokens must be the only input. Build the others apart.")
    if spec.argument:
        raise UsageError(f"{', '.join(spec.argument)}: only a loader takes such arguments.")
    if spec.subset_or_config() is not None and (spec.recipe or any(map(_is_dataset, values))):
        raise UsageError(
            "--subset or --config applies to a loader or a Hub repo named as an input."
        )
    if spec.recipe:
        recipe = recipes.load_recipe(spec.recipe)
        return _from_groups(spec, recipe, _resolve(spec, recipe, out, revisions))
    if isinstance(values[0] if values else None, Tokens):
        return _from_tokens(spec, {DEFAULT_SOURCE: values[0]}, "tokens")
    if any(map(_is_dataset, values)):
        if not all(map(_is_dataset, [*spec.inputs, *spec.source.values()])) or len(spec.inputs) > 1:
            raise UsageError("Pass one dataset, or several as `source`, and no files beside them.")
        if spec.inputs and DEFAULT_SOURCE in spec.source:
            raise UsageError("The input is the source 'default'. Give the other another name.")
        plain = {DEFAULT_SOURCE: spec.inputs[0]} if spec.inputs else {}
        _refuse_unused(spec, "a Python dataset", "data_dir", "file_splits")
        return _from_datasets(spec, {**plain, **spec.source})
    return _from_paths(spec, out, revisions)


def is_recipe(value: Any) -> bool:
    if not isinstance(value, str | os.PathLike):
        return False
    name = os.fspath(value)
    if name.lower().endswith(".toml"):
        return True
    return name in catalogue.recipe_files() and not os.path.exists(name)


def _refuse_unused(spec: BuildSpec, kind: str, *names: str) -> None:
    """Refuse those of the options `names` that were given, since `kind` has no use for them."""
    given, usual = (vars(each) | vars(each.reading) for each in (spec, BuildSpec()))
    for name in names:
        if given[name] != usual[name] and spec.read_by_0_2 is None:
            raise UsageError(f"{flag(name)} has no effect on {kind}. Leave it out.")


def _is_dataset(value: object) -> bool:
    """Recognise a Hugging Face dataset without importing `datasets`, which is slow."""
    return any(
        kind.__module__.partition(".")[0] == "datasets" and kind.__name__ in _DATASET_KINDS
        for kind in type(value).__mro__
    )


def _paths(value: Any) -> list[str]:
    paths = value if isinstance(value, list | tuple) else [value]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(
                f"An input is a path, a loader or a `datasets` object, not {type(path).__name__}."
            )
    return [os.fspath(path) for path in paths]


def _from_paths(spec: BuildSpec, out: str, revisions: Mapping[str, str]) -> Build:
    sources = {name: _paths(value) for name, value in spec.source.items()}
    recipe = recipes.from_inputs(_paths(spec.inputs), sources, config=spec.subset_or_config())
    located = {each.name: [_located(spec, path) for path in each.files] for each in recipe.sources}
    paths = [path for each in located.values() for path in each]
    name = ", ".join(storage.public(each[0]) for each in located.values())
    named = [named_as_tokens(path) for path in paths]
    # A shell's `data/*` names the files that describe the tokens too.
    if any(named) and all(n or is_sidecar(p) for n, p in zip(named, paths, strict=True)):
        return _from_tokens(spec, located, name)
    try:
        groups = _resolve(spec, recipe, out, revisions)
    except recipes.NoDataError:
        if spec.subset_or_config() is None and all(opens_as_tokens(p, spec) for p in paths):
            return _from_tokens(spec, located, name)
        _refuse_misspelt(paths)
        raise
    return _from_groups(spec, recipe, groups)


def _located(spec: BuildSpec, path: str) -> str:
    fixed = storage.is_remote(path) or path.startswith("~") or catalogue.bundled_name(path)
    return path if fixed or spec.data_dir is None else storage.join(spec.data_dir, path)


def _refuse_misspelt(paths: Sequence[str]) -> None:
    for path in paths:
        if catalogue.spelled_name(path) and not os.path.exists(path):
            raise catalogue.no_such_loader(path) from None
        if REPO_ID.fullmatch(path) and not os.path.exists(path.partition("/")[0]):
            raise UsageError(
                f"{path} matches no file. Check the path; a Hub repo is hf://datasets/{path}."
            ) from None


def _resolve(
    spec: BuildSpec, recipe: Recipe, out: str, revisions: Mapping[str, str]
) -> list[Group]:
    groups = recipes.resolve(
        recipe.with_options(
            spec.weight or None, spec.reading, keep=spec.keep, on_error=spec.on_error
        ),
        data_dir=spec.data_dir,
        file_splits=spec.file_splits,
        exclude=[out],
        revisions=revisions,
        naming=Naming.of(spec.train_on_all),
        partial=spec.partial,
        flags=spec.reading if spec.read_by_0_2 is None else None,
    )
    return [with_begun_validation(group, spec) for group in groups]


def _from_groups(
    spec: BuildSpec, recipe: Recipe, groups: Sequence[Group], tokenizer: Any = None
) -> Build:
    _refuse_eos_id(spec)
    spec, tokenizer = replace(spec, seed=recipe.seed), tokenizer or recipe.tokenizer
    if spec.chat_template is None and any(group.options.messages for group in groups):
        spec = replace(spec, chat_template=recipe.chat_template)
    build = make_build(spec, file_feeds(groups, spec), stated_weights(groups), tokenizer)
    build = replace(
        build,
        passed_over=[name for group in groups for name in group.passed_over],
        notes=[note for group in groups for note in group.notes],
    )
    return _noting_splits(build, TRAIN_ON_ALL) if build.verbatim and not build.notes else build


def _noting_splits(build: Build, how: str) -> Build:
    """Add a note if some of the input is stored apart from train. `how` tells how to avoid it."""
    apart = dict.fromkeys(
        feed.split for feed in build.feeds if feed.split != TRAIN and not is_reserve(feed.split)
    )
    note = f"The input's own {' and '.join(apart)} data is stored apart, and not trained on. {how}"
    return replace(build, notes=[note]) if apart else build


def _refuse_eos_id(spec: BuildSpec) -> None:
    if spec.eos_id is not None:
        raise UsageError(
            "--eos-id finds the documents of token files that have no index. To choose the "
            "tokenizer's EOS, pass --eos; for a loader, --argument eos_id=ID."
        )


def _from_datasets(spec: BuildSpec, datasets: Mapping[str, Any]) -> Build:
    from tokenmill.building.dataset_feeds import dataset_feeds

    _refuse_eos_id(spec)
    how = "To train on every row, pass `datasets.concatenate_datasets` of its splits."
    if spec.train_on_all:
        raise UsageError(f"--train-on-all applies to files, not to a Python dataset. {how}")
    unused = (name for name in _FOR_TEXT_FILES if name != "on_error")
    _refuse_unused(spec, "a dataset's rows", *unused)
    weights = override_weights(spec.weight, list(datasets))
    feeds = dataset_feeds(datasets, spec.reading, spec.keep, spec.known_types)
    sized = {feed.origin.name for feed in feeds if feed.split == TRAIN and feed.size}
    if spec.tokens and not weights and len(datasets) > 1 and sized != datasets.keys():
        raise UsageError("An IterableDataset has no size to share --tokens by. Pass weights.")
    return _noting_splits(make_build(spec, feeds, weights), how)


def _from_loader(
    spec: BuildSpec, loader: LoaderOffer, out: str, revisions: Mapping[str, str]
) -> Build:
    _refuse_eos_id(spec)
    offered = loader.data
    if _is_dataset(offered):
        return _from_datasets(spec, {DEFAULT_SOURCE: offered})
    if isinstance(offered, Corpus):
        return from_corpus(spec, offered, loader.name)
    if isinstance(offered, RowInput):
        return _from_rows(replace(spec, exact=True), offered)  # they are rows, not documents
    as_offered = replace(spec, data_dir=offered.data_dir, file_splits=offered.file_splits)
    groups = _resolve(as_offered, offered.recipe, out, revisions)
    return _from_groups(spec, offered.recipe, groups, offered.tokenizer)


def _from_tokens(spec: BuildSpec, sources: Mapping[str, Any], name: str) -> Build:
    _refuse_unused(spec, "token data", "config", "subset", "file_splits")
    build = from_corpus(spec, corpus := open_sources(spec, sources), name)
    paths = [path for each in sources.values() if isinstance(each, list) for path in each]
    if paths and not corpus.view:
        build = replace(build, stamp=stamp_of(corpus, paths))
    elif not paths and not any(tokens.info.remote for tokens in corpus.all_tokens()):
        build = replace(build, stamp=uuid.uuid4().hex)  # an object has no mtime: always reread it
    return _noting_splits(replace(build, reads=[*build.reads, *paths]), TRAIN_ON_ALL)


def from_corpus(spec: BuildSpec, corpus: Corpus, name: str, exact: bool = False) -> Build:
    """Plan a copy of stored tokens, which keeps their sources, weights, tokenizer and history.

    An `exact` copy has every document, even one of train that is held out too.
    """
    spec = replace(spec, exact=exact or spec.exact)
    rows = corpus_rows(corpus, name)
    if not spec.exact and (way := retokenising(spec, corpus, rows)):
        return _reading_from(corpus, _retokenised(spec, corpus, rows, way))
    build = _from_rows(spec, rows, corpus.weights, corpus.tokenizer, _inherited(spec, corpus, name))
    build = replace(build, provenance=provenance_of(corpus))
    if spec.tokenizer is None and spec.eos is None and (files := chat_files(corpus)):
        build = replace(build, tokenizer_files=files)
    if corpus.origin and corpus.origin.omits_eos and not spec.add_eos:
        build = replace(build, info=replace(build.info, eos_id=None), bos_id=corpus.origin.bos_id)
    if corpus.base:
        build = replace(build, bos_id=corpus.origin.bos_id if corpus.origin else None)
    return _reading_from(corpus, build)


def _reading_from(corpus: Corpus, build: Build) -> Build:
    """Record where `build` reads `corpus`, so that no output overwrites it and an edit is seen."""
    if corpus.location and not build.spec.exact:
        build = replace(build, stamp=stamp_of(corpus, [(corpus.base or corpus).location]))
    places = [one.location for one in (corpus.base, corpus) if one and one.location]
    return replace(build, reads=[*build.reads, *places])


def _retokenised(spec: BuildSpec, corpus: Corpus, rows: RowInput, way: Retokenising) -> Build:
    """Plan a build of the text of stored tokens, with their splits, sources and weights."""
    spec = replace(spec, allow_special=way.allow_special)
    reserve = _inherited(spec, corpus, rows.name, way)
    build = _from_rows(spec, way.of_rows(rows), corpus.weights, reserve=reserve, is_text=True)
    return replace(build, provenance=provenance_of(corpus).retokenised(way.old.name))


def _inherited(
    spec: BuildSpec, corpus: Corpus, name: str, way: Retokenising | None = None
) -> list[Feed]:
    """Make feeds that copy each input's reserve into the new one, so that it stays held out."""
    if spec.exact or spec.train_on_all:
        return []
    inherited = []
    for number, reserve in enumerate(open_reserves(corpus)):
        rows = corpus_rows(reserve, name)
        feeds = token_feeds(way.of_rows(rows, is_reserve=True) if way else rows, is_text=bool(way))
        mark = f"+{number or ''}"  # keeps apart the splits that several reserves name alike
        inherited += [replace(feed, split=in_reserve(feed.split + mark)) for feed in feeds]
    return inherited


def _from_rows(
    spec: BuildSpec,
    rows: RowInput,
    own_weights: Weights | None = None,
    tokenizer: Any = None,
    reserve: Sequence[Feed] = (),
    is_text: bool = False,
) -> Build:
    if spec.keep or spec.reading.messages:
        given = "--keep" if spec.keep else "--messages"
        raise UsageError(f"{given} names fields of rows, and token data has none. Leave it out.")
    if rows.info.row_length:  # a window that is in two splits is no document
        spec = replace(spec, exact=True)
    if spec.train_on_all:
        rows = _all_in_train(rows)
    _refuse_unused(spec, "token data", "text_field", *_FOR_TEXT_FILES)
    sources = sorted({source for of in rows.units.values() for source in of})
    weights = override_weights(spec.weight, sources, own_weights)
    known = TokenInfo(rows.info.dtype) if is_text else rows.info  # text has no EOS or tokenizer
    build = make_build(spec, [*token_feeds(rows, is_text), *reserve], weights, tokenizer, known)
    return replace(build, reads=[spec.data_dir] if spec.data_dir else [])


def _all_in_train(rows: RowInput) -> RowInput:
    joined: dict[str, list[RowUnit]] = {}
    for by_source in rows.units.values():
        for source, units in by_source.items():
            joined.setdefault(source, []).extend(units)
    return replace(rows, units={TRAIN: joined})
