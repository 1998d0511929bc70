"""Find out what `build` was given (paths, a recipe, a loader or a dataset), and make its feeds."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokenmill import recipes
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.rows import RowInput
from tokenmill.hf.load import is_loader, loader_builder
from tokenmill.materialize.build import Build, make_build
from tokenmill.materialize.file_feeds import file_feeds, stated_weights
from tokenmill.materialize.spec import BuildSpec, flag
from tokenmill.materialize.token_feeds import corpus_rows, token_feeds
from tokenmill.order.weights import Weights, override_weights
from tokenmill.recipes import Recipe
from tokenmill.splits import TRAIN
from tokenmill.tokens.compose import with_bounds

_DATASET_KINDS = ("Dataset", "IterableDataset", "DatasetDict", "IterableDatasetDict")


def open_inputs(spec: BuildSpec, out: str, revisions: Mapping[str, str]) -> Build:
    """Nothing in `out` is an input. `revisions` are the commits that an earlier run pinned."""
    values = [*spec.inputs, *spec.source.values()]
    if any(is_loader(value) or isinstance(value, Tokens) for value in values):
        if len(values) > 1 or spec.source:
            raise UsageError("A loader or a Tokens must be the only input. Build the others apart.")
        return _from_loader(spec, out, revisions)
    if spec.argument:
        raise UsageError(f"{', '.join(spec.argument)}: only a loader takes such arguments.")
    if spec.config is not None and (spec.recipe or any(map(_is_dataset, values))):
        raise UsageError("--config applies to a loader or a Hub repo named as an input.")
    if any(map(_is_dataset, values)):
        if not all(map(_is_dataset, values)) or len(spec.inputs) > 1:
            raise UsageError("Pass one dataset, or several as `source`, and no files beside them.")
        if spec.inputs and "default" in spec.source:
            raise UsageError("The input is the source 'default'. Give the other another name.")
        plain = {"default": spec.inputs[0]} if spec.inputs else {}
        return _from_datasets(spec, {**plain, **spec.source})
    if spec.recipe:
        recipe = recipes.load_recipe(spec.recipe)
    else:
        sources = {name: _paths(value) for name, value in spec.source.items()}
        recipe = recipes.from_inputs(_paths(spec.inputs), sources, config=spec.config)
    return _from_recipe(spec, recipe, out, revisions, spec.data_dir, spec.file_splits)


def _is_dataset(value: object) -> bool:
    """Without importing `datasets`: whoever has one has imported it."""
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


def _from_recipe(
    spec: BuildSpec,
    recipe: Recipe,
    out: str,
    revisions: Mapping[str, str],
    data_dir: str | None,
    file_splits: Any,
    tokenizer: Any = None,
) -> Build:
    recipe = recipe.with_options(weights=spec.weight or None, options=spec.reading)
    groups = recipes.resolve(
        recipe, data_dir=data_dir, file_splits=file_splits, exclude=[out], revisions=revisions
    )
    spec, tokenizer = replace(spec, seed=recipe.seed), tokenizer or recipe.tokenizer
    build = make_build(spec, file_feeds(groups), stated_weights(groups), tokenizer)
    return replace(build, passed_over=[name for group in groups for name in group.passed_over])


def _from_datasets(spec: BuildSpec, datasets: Mapping[str, Any]) -> Build:
    from tokenmill.materialize.dataset_feeds import dataset_feeds

    weights = override_weights(spec.weight, list(datasets))
    feeds = dataset_feeds(datasets, spec.reading.text_field)
    sized = {feed.origin.name for feed in feeds if feed.split == TRAIN and feed.size}
    if spec.tokens and not weights and len(datasets) > 1 and sized != datasets.keys():
        raise UsageError("An IterableDataset has no size to share --tokens by. Pass weights.")
    return make_build(spec, feeds, weights)


def _from_loader(spec: BuildSpec, out: str, revisions: Mapping[str, str]) -> Build:
    (value,) = spec.inputs
    if isinstance(value, Tokens):
        corpus = Corpus("", "", "", {TRAIN: {"default": with_bounds(value)}})
        return _from_corpus(spec, corpus, "tokens")
    arguments = {"data_dir": spec.data_dir, "file_splits": spec.file_splits}
    for key in sorted(arguments.keys() & spec.argument.keys()):
        raise UsageError(f"Pass {key} as {flag(key)}, not as an --argument.")
    offered = loader_builder(value, spec.config, **arguments, **spec.argument).build_input()
    if isinstance(offered, Corpus):
        name = f"loaders/{os.path.basename(os.fspath(value).rstrip('/')).removesuffix('.py')}"
        return _from_corpus(spec, offered, name)
    if isinstance(offered, RowInput):
        return _from_rows(spec, offered)
    found = offered.data_dir, offered.file_splits, offered.tokenizer
    return _from_recipe(spec, offered.recipe, out, revisions, *found)


def _from_corpus(spec: BuildSpec, corpus: Corpus, name: str) -> Build:
    build = _from_rows(spec, corpus_rows(corpus, name), corpus.weights, corpus.tokenizer)
    return replace(build, reads=[*build.reads, corpus.location]) if corpus.location else build


def _from_rows(
    spec: BuildSpec, rows: RowInput, own_weights: Weights | None = None, tokenizer: Any = None
) -> Build:
    sources = sorted({source for of in rows.units.values() for source in of})
    weights = override_weights(spec.weight, sources, own_weights)
    build = make_build(spec, token_feeds(rows), weights, tokenizer, rows.info)
    return replace(build, reads=[spec.data_dir] if spec.data_dir else [])
