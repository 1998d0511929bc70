"""Turn whatever `build` was given into one `Request`: paths, a recipe, a loader or a dataset."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill import documents, recipes, storage
from tokenmill.api.dataset_feeds import dataset_feeds, is_dataset
from tokenmill.documents import ReadOptions
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import TokenInfo, Tokens
from tokenmill.formats.rows import RowInput
from tokenmill.hf.load import is_loader, loader_builder
from tokenmill.materialize.feed import Feed
from tokenmill.materialize.options import Shape
from tokenmill.materialize.request import Request
from tokenmill.materialize.text_feeds import stated_weights, text_feeds
from tokenmill.materialize.token_feeds import corpus_rows, id_file_feeds, row_feeds
from tokenmill.order import exact_weights
from tokenmill.storage.locations import WILDCARD
from tokenmill.tokenizer import choose_dtype, load_tokenizer
from tokenmill.tokens.compose import with_bounds
from tokenmill.tokens.longcrawl import ROW_LENGTH, open_arrays
from tokenmill.tokens.windows import CONTEXTS, Windows

if TYPE_CHECKING:
    from tokenmill.recipes import Recipe


@dataclass(frozen=True)
class Inputs:
    """The arguments that say what to read."""

    inputs: Sequence[Any]
    sources: Mapping[str, Any]
    weights: Mapping[str, Any]
    recipe: str | None
    config: str | None
    data_dir: str | None
    file_splits: Any
    reading: ReadOptions
    loader_arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Found:
    """What reading them offers, before a tokenizer is chosen."""

    feeds: list[Feed]
    shape: Shape
    verbatim: bool
    weights: dict[str, Fraction] | None = None
    tokenizer: Any = None  # that the input names
    info: TokenInfo | None = None  # of ids that say something about themselves
    reads: list[str] = field(default_factory=list)


def find(given: Inputs, shape: Shape, out: str, revisions: Mapping[str, str]) -> Found:
    if not (given.inputs or given.sources or given.recipe):
        raise UsageError("There is nothing to build. Name a file, a folder, a loader or --recipe.")
    if given.recipe and (given.inputs or given.sources):
        raise UsageError("A recipe names its own inputs. Pass --recipe, or inputs, not both.")
    values = [*given.inputs, *given.sources.values()]
    if any(is_loader(value) or isinstance(value, Tokens) for value in values):
        if len(values) > 1 or given.sources:
            raise UsageError("A loader or a Tokens must be the only input. Build the others apart.")
        return _from_loader(given, shape, out, revisions)
    if given.loader_arguments:
        raise UsageError(
            f"{', '.join(given.loader_arguments)}: only a loader takes such arguments."
        )
    if given.config is not None and (given.recipe or any(map(is_dataset, values))):
        raise UsageError("--config applies to a loader or a Hub repo named as an input.")
    if any(map(is_dataset, values)):
        if not all(map(is_dataset, values)) or len(given.inputs) > 1:
            raise UsageError("Pass one dataset, or several as `source`, and no files beside them.")
        if given.inputs and "default" in given.sources:
            raise UsageError("The input is the source 'default'. Give the other another name.")
        named = {**dict(zip(["default"], given.inputs, strict=False)), **given.sources}
        weights = _weights(given.weights, list(named), None)
        feeds, verbatim = dataset_feeds(named, weights, given.reading, shape)
        return Found(feeds, shape, verbatim, weights)
    if given.recipe:
        recipe = recipes.load_recipe(given.recipe)
    else:
        sources = {name: _paths(value) for name, value in given.sources.items()}
        recipe = recipes.from_inputs(_paths(given.inputs), sources, config=given.config)
    return _from_recipe(recipe, given, shape, out, revisions)


def _paths(value: Any) -> list[str]:
    paths = value if isinstance(value, list | tuple) else [value]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(
                f"An input is a path, a loader or a `datasets` object, not {type(path).__name__}."
            )
    return [os.fspath(path) for path in paths]


def _weights(
    asked: Mapping[str, Any], sources: Sequence[str], own: dict[str, Fraction] | None
) -> dict[str, Fraction] | None:
    if not asked:
        return own
    for name in asked.keys() - set(sources):
        raise UsageError(f"--weight names {name!r}; the sources are {', '.join(sources)}.")
    weights = {**(own or {}), **asked}
    for name in set(sources) - weights.keys():
        raise UsageError(f"The source {name!r} has no --weight. Give every source one, or none.")
    return exact_weights(weights)


def _from_recipe(
    recipe: "Recipe", given: Inputs, shape: Shape, out: str, revisions: Mapping[str, str]
) -> Found:
    recipe = recipe.with_options(weights=given.weights or None, options=given.reading)
    groups = recipes.resolve(
        recipe,
        data_dir=given.data_dir,
        file_splits=given.file_splits,
        exclude=[out],
        revisions=revisions,
    )
    shape, weights = replace(shape, seed=recipe.seed), stated_weights(groups)
    fields = [documents.id_field(g.train[0], g.options) if g.train else None for g in groups]
    if not any(fields):
        return Found(text_feeds(groups, shape), shape, False, weights, recipe.tokenizer)
    if not all(fields):
        raise UsageError("Some of these sources hold text and some hold ids. Build them apart.")
    feeds = id_file_feeds(groups, [name for name in fields if name], shape)
    return Found(feeds, shape, True, weights, recipe.tokenizer)


def _from_loader(given: Inputs, shape: Shape, out: str, revisions: Mapping[str, str]) -> Found:
    (value,) = given.inputs
    offered: Any
    if isinstance(value, Tokens):
        name, offered = "tokens", Corpus("", "", "", {"train": {"default": with_bounds(value)}})
    else:
        name = f"loaders/{os.path.basename(os.fspath(value).rstrip('/')).removesuffix('.py')}"
        offered = _longcrawl_windows(given) if name == "loaders/longcrawl64" else None
        if offered is None:
            arguments = {"data_dir": given.data_dir, "file_splits": given.file_splits}
            for key in sorted(arguments.keys() & given.loader_arguments.keys()):
                raise UsageError(f"Pass {key} as --{key.replace('_', '-')}, not as an --argument.")
            builder = loader_builder(value, given.config, **arguments, **given.loader_arguments)
            offered = builder.build_input()
    if not isinstance(offered, Corpus | RowInput):
        given = replace(given, data_dir=offered.data_dir, file_splits=offered.file_splits)
        found = _from_recipe(offered.recipe, given, shape, out, revisions)
        return replace(found, tokenizer=offered.tokenizer or found.tokenizer)
    reads = [given.data_dir] if given.data_dir else []
    own, tokenizer = None, None
    if isinstance(offered, Corpus):
        own, tokenizer = offered.weights, offered.tokenizer
        reads += [offered.location] * bool(offered.location)
        offered = corpus_rows(offered, name)
    sources = sorted({source for of in offered.units.values() for source in of})
    weights = _weights(given.weights, sources, own)
    feeds = row_feeds(offered, weights, shape)
    return Found(feeds, shape, True, weights, tokenizer, offered.info, reads)


def _longcrawl_windows(given: Inputs) -> Corpus | None:
    """What its builder offers for a config and a folder alone, less a second of importing."""
    whole = given.config in (None, "default")
    context = ROW_LENGTH if whole else CONTEXTS.get(str(given.config), 0)
    if not (context and given.data_dir) or given.loader_arguments or given.file_splits is not None:
        return None
    corpus = open_arrays(storage.pin(given.data_dir))
    return corpus.map(lambda tokens: Windows(tokens, context))


def make_request(found: Found, tokenizer: Any, eos: str | None, dtype: Any) -> Request:
    tokenizer = found.tokenizer if tokenizer is None else tokenizer
    spec = None if tokenizer is None else load_tokenizer(tokenizer, eos)
    known = found.info or TokenInfo(np.dtype("<u4"))
    if found.verbatim and found.shape.bos:
        raise UsageError(
            "--bos applies to text. These inputs are ids, which are copied as they are."
        )
    if spec is None and not found.verbatim:
        raise UsageError(
            "Text needs --tokenizer: a Hub name such as openai-community/gpt2, or a path."
        )
    if spec is None and eos is not None:
        raise UsageError("--eos names a token of the tokenizer, so it needs --tokenizer.")
    if spec is not None:
        if known.tokenizer not in (None, spec.identity):
            raise UsageError(
                f"These ids come from another tokenizer than {spec.name}. Leave it out."
            )
        if known.eos_id not in (None, spec.eos_id):
            raise UsageError(
                f"These ids end their documents with {known.eos_id}, but the EOS of {spec.name} "
                f"is {spec.eos_id}. Name the right token with --eos, or leave the tokenizer out."
            )
        if found.shape.bos and spec.bos_id is None:
            raise UsageError(f"--bos was given, but {spec.name} has no BOS token.")
        info = TokenInfo(
            choose_dtype(spec, dtype), spec.vocab_size, spec.eos_id, spec.identity, known.row_length
        )
    else:
        info = replace(known, dtype=_dtype_for_ids(known, dtype))
    return Request(found.feeds, found.shape, info, found.verbatim, spec, found.weights, found.reads)


def _dtype_for_ids(known: TokenInfo, asked: Any) -> np.dtype[Any]:
    """Every id is checked against it as it is copied."""
    if asked is None:
        narrow = (known.vocab_size or 1 << 8 * known.dtype.itemsize) <= 1 << 16
        return np.dtype("<u2" if narrow else "<u4")
    for kind in (np.uint16, np.uint32):
        if asked in (kind, kind.__name__, np.dtype(kind)):
            return np.dtype(kind)
    raise UsageError(f"--dtype is {asked!r}; it must be uint16 or uint32.")


def public_name(value: Any) -> str:
    """An input as a card may show it: no folders above it, and no credentials."""
    name: str = os.fspath(value)
    if is_loader(value) and not os.path.isabs(name):
        return name
    if not storage.is_remote(name) and not os.path.exists(path := storage.pin(name)):
        # A glob keeps its pattern, from below the last folder that is there: `*/part.jsonl`.
        root = next(folder for folder in Path(path).parents if folder.is_dir())
        if WILDCARD.search((below := Path(path).relative_to(root)).parts[0]):
            return below.as_posix()
    return storage.public(name)
