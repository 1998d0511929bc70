"""Everything that a published dataset consists of, planned in full before anything is written."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tokenmill import storage
from tokenmill.building.build import Build
from tokenmill.building.provenance import without_literals
from tokenmill.building.unstored import as_if_built
from tokenmill.cards import About, ParquetConfig, render_card
from tokenmill.cards.owner_text import Writing, owners_part, split_card
from tokenmill.counts import parse_context
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import Manifest
from tokenmill.hf.load import loader_builder
from tokenmill.hf.rows.corpus import corpus_tables
from tokenmill.hf.rows.protocol import SplitTables
from tokenmill.hf.rows.stored import RowOptions
from tokenmill.output.commit import NewFile
from tokenmill.publish.ledger import LEDGER, parse_ledger
from tokenmill.publish.parquet import plan_config
from tokenmill.publish.shards import as_built
from tokenmill.storage.checksums import digest
from tokenmill.stream.packing.conversations import Overlong, parse_overlong
from tokenmill.tokenizer import TokenizerSpec

CARD = "README.md"

ConfigTables = Mapping[str, Mapping[str, SplitTables]]  # by config, then split


@dataclass(frozen=True)
class Publication:
    manifest: Manifest
    items: list[NewFile]  # all but the manifest and the card
    configs: list[ParquetConfig]
    writing: Writing  # what the owner added to the card of the dataset that is being published
    about: About = field(default_factory=About)
    is_part: bool = False  # it is one split or some loose files, and other splits may lie beside it
    kept: Sequence[str] = ()  # files of an earlier push that it includes as they are


def config_names(configs: str | int | Sequence[str | int] | None) -> list[str]:
    given = [configs] if isinstance(configs, str | int) else configs or ()
    return list(dict.fromkeys(map(str, given)))


def check_columns(columns: str | None) -> str:
    if columns not in (None, "default", "hf"):
        raise UsageError(f"--columns is {columns!r}; it must be 'default' or 'hf'.")
    return columns or "default"


def is_part(corpus: Corpus, split: str | None) -> bool:
    """Tell whether `corpus` may be only some splits of a dataset: one that was named, or files."""
    return split is not None or not (corpus.manifest or corpus.view)


def stored_tables(
    corpus: Corpus, configs: Sequence[str], columns: str, overlong: Overlong | None = None
) -> ConfigTables:
    """Open each config's rows as `loaders/token_bin` does, or `loaders/binpack` for positions."""
    if parse_overlong(overlong) and set(configs) <= {"documents", "sparse"}:
        raise UsageError("--overlong applies to Parquet rows of one context. Add a --config 4k.")
    if corpus.manifest and corpus.manifest.targets:
        tables = {}
        for name in configs:
            opened = loader_builder("loaders/binpack", name, data_dir=corpus.location).opened()
            tables[name] = {split: opened[split] for split in corpus.splits}
        return tables
    options = (RowOptions(_context(name), columns=columns) for name in configs)
    return {
        name: corpus_tables(corpus, replace(one, overlong=overlong) if one.context else one)
        for name, one in zip(configs, options, strict=True)
    }


def _context(config: str) -> int | None:
    if config == "documents":
        return None
    try:
        if re.fullmatch(r"\w+", config):  # it becomes the name of a folder
            return parse_context(config)
    except UsageError:
        pass
    raise UsageError(
        f"There is no config {config!r}. Use a context size, such as 512, 1k or 16k, or documents."
    )


def plan(
    corpus: Corpus,
    tables: ConfigTables,
    scratch: str,
    *,
    name: str | None = None,
    tokenizer: TokenizerSpec | None = None,
) -> Publication:
    """Plan the push of stored tokens. Shards that have to be made first go to `scratch`."""
    manifest, items = as_built(corpus, name or storage.public(corpus.location), scratch, tokenizer)
    content = {
        split: digest(" ".join(s.checksum for of in sources.values() for s in of.shards).encode())
        for split, sources in manifest.splits.items()
    }
    return _with_parquet(Publication(manifest, items, [], _writing(corpus)), tables, content)


def plan_unbuilt(build: Build, scratch: str, tables: ConfigTables) -> Publication:
    """Plan the push of a loader of text or positions, whose rows do not come from the shards."""
    return _with_parquet(Publication(*as_if_built(build, scratch), [], Writing({})), tables, {})


def _with_parquet(
    shards: Publication, tables: ConfigTables, content: Mapping[str, str]
) -> Publication:
    planned = [plan_config(name, splits, content) for name, splits in tables.items()]
    items = shards.items + [item for _, files in planned for item in files]
    configs = [config for config, _ in planned]
    return replace(shards, manifest=without_literals(shards.manifest), items=items, configs=configs)


def _writing(corpus: Corpus) -> Writing:
    """Read what the owner of a built dataset added to its card."""
    card, ledger = (storage.join(corpus.location, name) for name in (CARD, LEDGER))
    if corpus.manifest is None or storage.stat(card) is None:
        return Writing({})
    if storage.stat(ledger):
        generated = parse_ledger(storage.read_bytes(ledger), ledger).metadata
    else:
        generated = split_card(render_card(corpus.manifest))[0]
    writing = owners_part(storage.read_bytes(card), generated, card)
    writing.metadata.pop("configs", None)  # they name files that are not being published
    return writing
