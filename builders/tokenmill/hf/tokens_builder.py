"""The builder that loaders of stored tokens extend."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.hf.builder import LoaderBuilder
from tokenmill.hf.config import (
    TokenFilesConfig,
    TokensConfig,
)
from tokenmill.hf.rows.corpus import corpus_tables
from tokenmill.hf.rows.protocol import SplitTables
from tokenmill.hf.rows.row_format import RowFormat
from tokenmill.hf.rows.stamps import unlisted_stamps
from tokenmill.hf.rows.stored import RowOptions
from tokenmill.tokens.compose import with_bounds
from tokenmill.tokens.open import open_corpus
from tokenmill.tokens.sources import choose_sources, named_splits
from tokenmill.tokens.windows import Windows


class TokensBuilder(LoaderBuilder):
    """Windows over stored tokens, or their documents if the config has no context size."""

    BUILDER_CONFIG_CLASS: ClassVar[type[TokensConfig]] = TokenFilesConfig
    DTYPE: ClassVar[str | None] = None  # for files that do not state it, like the EOS id
    EOS_ID: ClassVar[int | None] = None

    _uses_cache = False

    def __init_subclass__(cls) -> None:
        # Arguments about files would be ignored by a script that opens its data itself.
        if "corpus" in vars(cls) and cls.BUILDER_CONFIG_CLASS is TokenFilesConfig:
            cls.BUILDER_CONFIG_CLASS = TokensConfig
        super().__init_subclass__()

    def corpus(self) -> Corpus:
        """Open the data. A script overrides this if a list of locations cannot describe it."""
        config = self.config
        opened = {
            split: open_corpus(
                paths[0] if len(paths) == 1 else paths,
                dtype=self.DTYPE if config.dtype is None else config.dtype,
                eos_id=self.row_options().eos_id,
                partial=config.partial,
                naming=self.naming,
                cache=self.block_cache(),
            )
            for split, asked in self.locations_by_split().items()
            if (paths := [self.at_revision(path) for path in asked])
        }
        corpus = choose_sources(named_splits(opened), config.source, config.weights)
        return replace(corpus, tokenizer=corpus.tokenizer or self.own_tokenizer())

    def row_options(self) -> RowOptions:
        config = self.config
        eos_id = getattr(config, "eos_id", None)
        return RowOptions(
            config.context_size,
            eos_id=self.EOS_ID if eos_id is None else eos_id,
            columns=config.columns,
            seed=config.seed,
            blocks=config.shuffle == "blocks",
            max_rows=config.max_rows,
            overlong=config.overlong,
        )

    def block_cache(self) -> storage.Cache:
        """Choose where remote data is kept: under `cache_dir`, if that was given."""
        self._uses_cache = True
        folder = self._user_cache_dir and storage.join(storage.pin(self._user_cache_dir), "blocks")
        return storage.Cache(folder, self.config.cache_limit)

    def schema(self) -> pa.Schema:
        return RowFormat(self.config.columns, self.config.context_size, eos_id=0).schema

    def tables(self) -> dict[str, SplitTables]:
        self._corpus = self.corpus()
        if self.config.cache_limit is not None and not self._uses_cache:
            raise UsageError(f"cache_limit is not used by {self.label}. Set TOKENMILL_CACHE_LIMIT.")
        if storage.is_hub(self._corpus.location):
            self.check_revision([self._corpus.location])
        return corpus_tables(self._corpus, self.row_options())

    def stamps(self) -> Iterator[storage.File]:
        yield from super().stamps()
        if self._corpus.manifest is None:  # otherwise checksums are in the tables' identities
            # Listing a zarr array would take a request for every chunk.
            yield from unlisted_stamps(self.locations(), self._corpus.format != "zarr")

    def build_input(self) -> Corpus:
        self.refuse_for_build(max_rows="--tokens", seed="the seed of whatever reads the shards")
        self.refuse_for_build(overlong="the overlong of whatever reads the shards")
        corpus, options = self.corpus(), self.row_options()
        self.check_revision([corpus.location])
        if context := options.context:
            if any(tokens.mask is not None for tokens in corpus.all_tokens()):
                raise UsageError(
                    "This data has a loss mask, and stored windows would cut its conversations. "
                    "Build it with --config documents: streams and loaders pack those as they read."
                )
            return corpus.map(lambda tokens: Windows(tokens, context, options.order))
        return corpus.map(lambda tokens: with_bounds(tokens, options.eos_id))
