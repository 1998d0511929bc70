"""Windows or documents from a built dataset, or from any other tool's token files."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from tokenmill.counts import parse_count
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.hf.base import TokensBuilder
from tokenmill.hf.config import TokensConfig, whole
from tokenmill.tables.stored import RowOptions
from tokenmill.tokens.open import open_corpus
from tokenmill.tokens.sources import choose_sources, named_splits


@dataclass(eq=False)
class TokenBinConfig(TokensConfig):
    dtype: Any = None
    eos_id: int | None = None
    source: str | None = None
    weights: Mapping[str, float] | None = None
    shuffle: str | None = None
    partial: bool = False
    cache_limit: int | None = None

    def check(self) -> None:
        super().check()
        if not self.data_dir and not self.data_files:
            raise UsageError(
                "loaders/token_bin needs data_dir or data_files: where the tokens are."
            )
        if self.name == "documents" and self.context_size is not None:
            raise UsageError("The documents config has no context_size. Leave out one of the two.")
        if self.eos_id is not None:
            self.eos_id = whole(self.eos_id, "eos_id")
        if self.cache_limit is not None:
            self.cache_limit = parse_count(self.cache_limit, "cache_limit")
        if self.shuffle is not None and (self.shuffle != "blocks" or self.seed is None):
            raise UsageError("Pass seed=N to shuffle, and shuffle='blocks' too for remote data.")


class TokenBin(TokensBuilder):
    DESCRIPTION = "Windows or documents from token files, read in place."
    BUILDER_CONFIG_CLASS = TokenBinConfig
    BUILDER_CONFIGS: ClassVar = [
        *TokenBinConfig.contexts(),
        TokenBinConfig(name="documents", description="One document a row, with its EOS"),
    ]
    DEFAULT_CONFIG_NAME = "1k"

    def corpus(self) -> Corpus:
        config = self.config
        opened = {
            split: open_corpus(
                paths[0] if len(paths) == 1 else paths,
                dtype=config.dtype,
                eos_id=config.eos_id,
                partial=config.partial,
                cache=self.block_cache(config.cache_limit),
            )
            for split, paths in (config.data_files or {"": [config.data_dir]}).items()
        }
        return choose_sources(named_splits(opened), config.source, config.weights)

    def row_options(self) -> RowOptions:
        options = super().row_options()
        return replace(options, eos_id=self.config.eos_id, blocks=self.config.shuffle == "blocks")
