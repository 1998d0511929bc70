"""`tokenmill.push`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenmill.api.build import prepare
from tokenmill.errors import UsageError
from tokenmill.hf.load import is_loader, loader_builder
from tokenmill.hf.selection import select
from tokenmill.materialize.spec import BuildSpec
from tokenmill.publish import sync
from tokenmill.publish.publication import (
    Publication,
    check_columns,
    config_names,
    plan,
    plan_unbuilt,
    stored_feeds,
)
from tokenmill.publish.repo import HubRepo, scratch_folder
from tokenmill.report import log
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokens.open import Data, open_corpus, under_own_split


@dataclass(frozen=True)
class Pushed:
    """What a push changed or, in a dry run, would change."""

    url: str  # hf://datasets/OWNER/NAME@COMMIT, without the commit if there is none yet
    added: list[str]
    replaced: list[str]
    removed: list[str]
    unchanged: int

    def __str__(self) -> str:
        return self.url

    def __fspath__(self) -> str:
        return self.url


@dataclass(frozen=True)
class _Options:
    configs: list[str]
    columns: str
    tokenizer: Any
    arguments: dict[str, Any]  # those that were given: of the loader, or of `open_corpus`


def push(
    path: Data,
    repo_id: str,
    config: str | Sequence[str] | None = None,
    *,
    columns: str | None = None,
    private: bool = False,
    dry_run: bool = False,
    tokenizer: Any = None,
    dtype: Any = None,
    eos_id: int | None = None,
    split: str | None = None,
    source: str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    argument: Mapping[str, Any] | None = None,
) -> Pushed:
    """Publish a built dataset, any token files or `"loaders/<name>"` as a Hub dataset.

    Each `config` is also written as Parquet, which stock `datasets` loads. Calling it again
    resumes, and sends only what the Hub lacks.
    """
    given = {"dtype": dtype, "eos_id": eos_id, "source": source, "data_dir": data_dir}
    given = {name: value for name, value in given.items() if value is not None}
    options = _Options(
        config_names(config), check_columns(columns), tokenizer, {**(argument or {}), **given}
    )
    if not is_loader(path) and (data_dir is not None or argument):
        raise UsageError("--data-dir and --argument are for a loader, such as loaders/longcrawl64.")
    if is_loader(path) and split is not None:
        raise UsageError("A loader is pushed with all of its splits. Leave out --split.")
    if columns and not options.configs:
        raise UsageError("--columns applies to Parquet. Add --config, such as --config 1k.")

    with scratch_folder() as scratch:
        repo = HubRepo(repo_id, scratch, private=private, dry_run=dry_run)
        if is_loader(path):
            publication = _from_loader(str(path), options, os.path.join(scratch, "built"))
        else:
            publication = _from_tokens(path, options, split)
        changes = sync.compare(publication, repo)
        if changes.steps and not dry_run:
            repo.prepare(publication.items, changes.card)
            for step in changes.steps:
                repo.apply(step)
    if not options.configs:
        log.info("Only tokenmill can load this dataset. For `datasets`, add a --config.")
    return Pushed(repo.url, changes.added, changes.replaced, changes.removed, changes.unchanged)


def _from_tokens(path: Data, options: _Options, split: str | None) -> Publication:
    spec = None if options.tokenizer is None else load_tokenizer(options.tokenizer)
    dtype, eos_id, source = map(options.arguments.get, ("dtype", "eos_id", "source"))
    corpus = open_corpus(path, dtype=dtype, eos_id=eos_id)
    if spec and all(t.eos_id is None for of in corpus.splits.values() for t in of.values()):
        corpus = open_corpus(corpus, eos_id=spec.eos_id)
    corpus, split = under_own_split(corpus, split)
    if split is not None:
        corpus = replace(corpus, splits={corpus.split_named(split): corpus.sources(split)})
    if source is not None:
        corpus = select(corpus, source, None)
    return plan(corpus, stored_feeds(corpus, options.configs, options.columns), tokenizer=spec)


def _from_loader(path: str, options: _Options, scratch: str) -> Publication:
    """The shards hold what the loader reads, and the Parquet holds the rows that it gives."""
    from tokenmill.hf.base import TextBuilder, TokensBuilder

    builder = loader_builder(path, None, **options.arguments)
    extra: dict[str, Any] = {"columns": options.columns} if options.columns != "default" else {}
    if isinstance(builder, TextBuilder) and options.tokenizer is not None:
        extra["tokenizer"] = options.tokenizer
    builders = {
        name: loader_builder(path, name, **options.arguments | extra) for name in options.configs
    }
    feeds = {name: each.opened() for name, each in builders.items()}
    if isinstance(builder, TokensBuilder):
        spec = None if options.tokenizer is None else load_tokenizer(options.tokenizer)
        name = f"loaders/{type(builder).__module__.rpartition('.')[2]}"
        return plan(builder.corpus(), feeds, name=name, tokenizer=spec)
    return plan_unbuilt(prepare(_build_spec(path, options), scratch), scratch, feeds)


def _build_spec(path: str, options: _Options) -> BuildSpec:
    """What `tokenmill build` would be asked. It takes some of a loader's arguments as flags."""
    arguments = dict(options.arguments)
    names = arguments.keys() & {"data_dir", "eos", "val_ratio", "file_splits"}
    flags = {name: arguments.pop(name) for name in names}
    return BuildSpec.from_arguments(
        inputs=[path], tokenizer=options.tokenizer, argument=arguments, **flags
    )
