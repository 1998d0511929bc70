"""`tokenmill.push`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenmill.api.given_loader import GivenLoader, about_built, built, refuse_loader_flags
from tokenmill.cards.owner_text import split_card
from tokenmill.errors import UsageError
from tokenmill.hf.load import is_loader
from tokenmill.publish import sync
from tokenmill.publish.publication import (
    Publication,
    check_columns,
    config_names,
    is_part,
    plan,
    plan_unbuilt,
    stored_tables,
)
from tokenmill.publish.repo import HubRepo
from tokenmill.publish.scratch import scratch_folder
from tokenmill.publish.shards import refuse_unknown_documents
from tokenmill.report import log
from tokenmill.stream.packing.conversations import Overlong
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokens.open import Data, open_corpus, under_own_split
from tokenmill.tokens.sources import choose_sources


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
    overlong: Overlong | None
    no_eos: bool


def push(
    path: Data | type,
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
    trust_remote_code: bool = False,
    public: bool = False,
    prune: bool = False,
    overlong: Overlong | None = None,
    no_eos: bool = False,
) -> Pushed:
    """Publish a built dataset, any token files or a loader as a Hub dataset.

    A loader is `"loaders/<name>"`, a recipe file, a builder class, or with `trust_remote_code` a
    local script or its folder. Each `config` is also written as Parquet, which stock `datasets`
    loads. Calling it again resumes, and sends only what the Hub lacks.

    The repository is private unless `public`. Splits and configs of an earlier push that this one
    does not name are deleted only with `prune`. Ids that have neither an index nor an EOS need
    `no_eos`, and are stored without documents.
    """
    if public and private:
        raise UsageError("--public and --private contradict each other. Pass one of them.")
    if no_eos and eos_id is not None:
        raise UsageError("--eos-id names the token that --no-eos denies. Pass one of them.")
    given = {"dtype": dtype, "eos_id": eos_id, "source": source, "data_dir": data_dir}
    given = {name: value for name, value in given.items() if value is not None}
    options = _Options(
        config_names(config),
        check_columns(columns),
        tokenizer,
        {**(argument or {}), **given},
        overlong,
        no_eos,
    )
    loader = None
    if is_loader(path):
        if split is not None:
            raise UsageError("A loader is pushed with all of its splits. Leave out --split.")
        loader = GivenLoader(path, trust_remote_code, options.arguments, tokenizer)
        loader, configs = loader.with_own_config(options.configs)
        options = replace(options, configs=configs)
    else:
        refuse_loader_flags(
            data_dir=data_dir, argument=argument, trust_remote_code=trust_remote_code
        )
    if columns and not options.configs:
        raise UsageError("--columns applies to Parquet. Add --config, such as --config 1k.")

    with scratch_folder() as scratch:
        repo = HubRepo(repo_id, scratch, public=public, dry_run=dry_run)
        shards = os.path.join(scratch, "built")
        if loader:
            publication = _from_loader(loader, options, shards)
            publication = replace(publication, about=loader.about())
        else:
            assert not isinstance(path, type)
            publication = _from_tokens(path, options, split, shards)
        changes = sync.compare(publication, repo, prune)
        if changes.steps and not dry_run:
            repo.prepare(publication.items, changes.card)
            for step in changes.steps:
                repo.apply(step)
    if "configs" not in split_card(changes.card)[0]:
        log.info("Only tokenmill can load this dataset. For `datasets`, add a --config.")
    return Pushed(repo.url, changes.added, changes.replaced, changes.removed, changes.unchanged)


def _from_tokens(path: Data, options: _Options, split: str | None, scratch: str) -> Publication:
    spec = None if options.tokenizer is None else load_tokenizer(options.tokenizer)
    dtype, eos_id, source = map(options.arguments.get, ("dtype", "eos_id", "source"))
    corpus = open_corpus(path, dtype=dtype, eos_id=eos_id)
    if spec and all(t.eos_id is None for t in corpus.all_tokens()):
        corpus = open_corpus(corpus, eos_id=spec.eos_id)
    corpus, split = under_own_split(corpus, split)
    if split is not None:
        corpus = replace(corpus, splits={corpus.split_named(split): corpus.sources(split)})
    if source is not None:
        corpus = choose_sources(corpus, source, None)
    if not options.no_eos:
        refuse_unknown_documents(corpus)
    tables = stored_tables(corpus, options.configs, options.columns, options.overlong)
    publication = plan(corpus, tables, scratch, tokenizer=spec)
    return replace(publication, about=about_built(corpus), is_part=is_part(corpus, split))


def _from_loader(loader: GivenLoader, options: _Options, scratch: str) -> Publication:
    """Plan shards of what the loader reads, and Parquet of the rows that it gives."""
    from tokenmill.hf.base import TextBuilder

    if loader.is_plain:  # its rows cannot be read again file by file, so it is built whole
        corpus = built(loader.to_build(scratch), scratch)
        rows = stored_tables(corpus, options.configs, options.columns, options.overlong)
        return plan(corpus, rows, scratch)
    extra: dict[str, Any] = {"columns": options.columns} if options.columns != "default" else {}
    if options.overlong:
        extra["overlong"] = options.overlong
    if isinstance(loader.builder(), TextBuilder) and options.tokenizer is not None:
        extra["tokenizer"] = options.tokenizer
    tables = {name: loader.builder(name, **extra).opened() for name in options.configs}
    if loader.has_tokens:
        spec = None if options.tokenizer is None else load_tokenizer(options.tokenizer)
        corpus = loader.stored()
        if not (options.no_eos or spec):
            refuse_unknown_documents(corpus)
        return plan(corpus, tables, scratch, name=loader.name, tokenizer=spec)
    return plan_unbuilt(loader.to_build(scratch), scratch, tables)
