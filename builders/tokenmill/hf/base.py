"""What loader scripts extend: a builder for stored tokens, and one for text.

A script says where its data lives and which configs it has. Any other kind of row extends
`LoaderBuilder` with tables of its own.
"""

import abc
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar

import pyarrow as pa

from tokenmill import storage
from tokenmill.documents import plan_units
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.hf.builder import LoaderBuilder
from tokenmill.hf.config import TextConfig, TokensConfig
from tokenmill.recipes import Group, Recipe, resolve
from tokenmill.tables.columns import Columns
from tokenmill.tables.protocol import SplitTables
from tokenmill.tables.stamps import web_stamps
from tokenmill.tables.stored import RowOptions, corpus_tables
from tokenmill.tables.text import TextTables, TextWindowTables, text_schema
from tokenmill.tables.text_source import TextSource
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokens.compose import with_bounds
from tokenmill.tokens.windows import Windows

__all__ = ["LoaderBuilder", "TextBuilder", "TextInput", "TokensBuilder"]


class TokensBuilder(LoaderBuilder):
    """Windows over stored tokens, or their documents if the config has no context size."""

    BUILDER_CONFIG_CLASS: ClassVar[type[TokensConfig]] = TokensConfig

    @abc.abstractmethod
    def corpus(self) -> Corpus:
        """Open the data."""

    def row_options(self) -> RowOptions:
        config = self.config
        return RowOptions(
            config.context_size, columns=config.columns, seed=config.seed, max_rows=config.max_rows
        )

    def block_cache(self, limit: int | None) -> storage.Cache:
        """Where remote data is kept: with the prepared datasets, if `cache_dir` was given."""
        folder = self._user_cache_dir and storage.join(storage.pin(self._user_cache_dir), "blocks")
        return storage.Cache(folder, limit)

    def schema(self) -> pa.Schema:
        return Columns(self.config.columns, self.config.context_size, eos_id=0).schema

    def tables(self) -> dict[str, SplitTables]:
        self._corpus = self.corpus()
        return corpus_tables(self._corpus, self.row_options())

    def stamps(self) -> Iterator[storage.File]:
        yield from super().stamps()
        if self._corpus.manifest is None:  # otherwise checksums are in the tables' identities
            # Listing a zarr array would take a request for every chunk.
            yield from web_stamps(self.locations(), self._corpus.format != "zarr")

    def build_input(self) -> Corpus:
        self.refuse_for_build(max_rows="--tokens", seed="the seed of whatever reads the shards")
        corpus, options = self.corpus(), self.row_options()
        if context := options.context:
            return corpus.map(lambda tokens: Windows(tokens, context, options.order))
        return corpus.map(lambda tokens: with_bounds(tokens, options.eos_id))


@dataclass(frozen=True)
class TextInput:
    """A text loader's documents, for `build`."""

    recipe: Recipe
    data_dir: str | None = None
    file_splits: Any = None
    tokenizer: Any = None


class TextBuilder(LoaderBuilder):
    """A recipe's documents, or windows of their tokens if the config has a context size."""

    BUILDER_CONFIG_CLASS: ClassVar[type[TextConfig]] = TextConfig
    SOURCE_COLUMN: ClassVar[bool] = True

    @abc.abstractmethod
    def text_input(self) -> TextInput:
        """All the sources. The config's `source`, `weights` and `tokenizer` are applied after."""

    def build_input(self) -> TextInput:
        self.refuse_for_build(max_rows="--tokens", val_ratio="--val-ratio", eos="--eos")
        return self.chosen_input()

    def chosen_input(self) -> TextInput:
        whole, config = self.text_input(), self.config
        only = (
            [config.source] if config.source is not None else config.weights and [*config.weights]
        )
        recipe = whole.recipe.with_options(weights=config.weights, only=only)
        tokenizers = (config.tokenizer, whole.tokenizer, recipe.tokenizer)
        tokenizer = next((each for each in tokenizers if each is not None), None)
        return replace(whole, recipe=recipe, tokenizer=tokenizer)

    def text_sources(self) -> dict[str, list[TextSource]]:
        """By split: validation is a source's holdout files, or else chosen by content."""
        groups, ratio = self.groups(self.chosen_input()), self.config.val_ratio
        splits = {"train": self.sources_of(groups, ratio)}
        held = [group for group in groups if group.holdout or (ratio and group.holdout is None)]
        return splits | {"validation": self.sources_of(held, ratio, validation=True)}

    def groups(self, text: TextInput) -> list[Group]:
        exclude = [] if self.data_lies_in_cache() else [self.cache_root]
        return resolve(
            text.recipe, data_dir=text.data_dir, file_splits=text.file_splits, exclude=exclude
        )

    @staticmethod
    def sources_of(groups: list[Group], ratio: float, validation: bool = False) -> list[TextSource]:
        sources = []
        for group in groups:
            hashed = group.holdout is None
            units = plan_units(
                group.holdout if validation and group.holdout else group.train, group.options
            )
            size = Fraction(sum(file.size for file in group.train))
            for name, filters in group.selections.items():
                weight = size if group.weights is None else group.weights[name]
                source = TextSource(name, weight, units, group.options, filters)
                if weight and units:
                    sources.append(replace(source, val_ratio=ratio * hashed, validation=validation))
        return sorted(sources, key=lambda source: source.name)

    def schema(self) -> pa.Schema:
        if self.config.context_size is None:
            return text_schema(self.SOURCE_COLUMN)
        return self._columns(0, ["any"]).schema

    def tables(self) -> dict[str, SplitTables]:
        config = self.config
        spec = None
        if config.context_size is not None:
            tokenizer = self.default_tokenizer() if config.tokenizer is None else config.tokenizer
            spec = load_tokenizer(tokenizer, eos=config.eos)
        self._sources = {split: some for split, some in self.text_sources().items() if some}
        if not self._sources:
            raise UsageError(
                "The files are empty, so there are no rows. Name files that hold text."
            )
        return {
            split: TextTables(sources, self.SOURCE_COLUMN, config.max_rows)
            if spec is None
            else TextWindowTables(
                sources,
                spec,
                self._columns(spec.eos_id, (s.name for s in sources)),
                config.max_rows,
            )
            for split, sources in self._sources.items()
        }

    def default_tokenizer(self) -> Any:
        tokenizer = self.chosen_input().tokenizer
        if tokenizer is None:
            raise UsageError("Windows of tokens need a tokenizer. Pass tokenizer=NAME_OR_PATH.")
        return tokenizer

    def stamps(self) -> Iterator[storage.File]:
        for sources in self._sources.values():
            yield from (piece.file for s in sources for unit in s.units for piece in unit.pieces)

    def _columns(self, eos_id: int, names: Iterable[str]) -> Columns:
        labels = tuple(names) if self.SOURCE_COLUMN else ()
        return Columns(self.config.columns, self.config.context_size, eos_id, labels)
