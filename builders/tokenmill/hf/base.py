"""What loader scripts extend: a builder for stored tokens, and one for text.

A script says where its data lives, in `DATA`. Any other kind of row extends `LoaderBuilder` with
tables of its own.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar

import pyarrow as pa

from tokenmill import storage
from tokenmill.documents import ReadOptions, plan_units
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.hf.builder import LoaderBuilder
from tokenmill.hf.config import (
    RecipeConfig,
    TextConfig,
    TextFilesConfig,
    TokenFilesConfig,
    TokensConfig,
)
from tokenmill.recipes import Group, Recipe, Source, load_recipe, resolve
from tokenmill.tables.columns import Columns
from tokenmill.tables.protocol import SplitTables
from tokenmill.tables.stamps import web_stamps
from tokenmill.tables.stored import RowOptions, corpus_tables
from tokenmill.tables.text import TextTables, TextWindowTables, text_schema
from tokenmill.tables.text_source import TextSource
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokens.compose import with_bounds
from tokenmill.tokens.open import open_corpus
from tokenmill.tokens.sources import choose_sources, named_splits
from tokenmill.tokens.windows import Windows

__all__ = ["LoaderBuilder", "TextBuilder", "TextInput", "TokensBuilder"]


class TokensBuilder(LoaderBuilder):
    """Windows over stored tokens, or their documents if the config has no context size."""

    BUILDER_CONFIG_CLASS: ClassVar[type[TokensConfig]] = TokenFilesConfig
    DTYPE: ClassVar[str | None] = None  # for files that do not state it, like the EOS id
    EOS_ID: ClassVar[int | None] = None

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
                cache=self.block_cache(),
            )
            for split, paths in self.locations_by_split().items()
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
        )

    def block_cache(self) -> storage.Cache:
        """Where remote data is kept: with the prepared datasets, if `cache_dir` was given."""
        folder = self._user_cache_dir and storage.join(storage.pin(self._user_cache_dir), "blocks")
        return storage.Cache(folder, self.config.cache_limit)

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
    """Documents, or windows of their tokens if the config has a context size."""

    BUILDER_CONFIG_CLASS: ClassVar[type[TextConfig]] = TextFilesConfig
    SUBSET: ClassVar[str | None] = None  # the config of the data's card that is read by default
    TEXT_FIELD: ClassVar[str | None] = None
    SOURCE_COLUMN: ClassVar[bool] = False  # whether `src` names each row's source

    def __init_subclass__(cls) -> None:
        if "text_input" in vars(cls):
            cls.SOURCE_COLUMN = vars(cls).get("SOURCE_COLUMN", True)
            # Arguments about files would be ignored by a script that has its own recipe.
            if cls.BUILDER_CONFIG_CLASS is TextFilesConfig:
                cls.BUILDER_CONFIG_CLASS = TextConfig
        super().__init_subclass__()

    def text_input(self) -> TextInput:
        """All the sources. A script overrides this if it has a recipe of several."""
        files = self.locations_by_split()
        return self._one_source(files.get("") or files.get("train") or [])

    def source(self, locations: Sequence[str], subset: str | None) -> Source:
        """The files of `subset`. A script overrides this if the data's card does not list them."""
        config = self.config
        field = config.text_field or self.TEXT_FIELD
        options = ReadOptions(field, config.separator, config.encoding, config.on_error)
        return Source(
            "default", tuple(locations), config=subset, options=options, license=self.LICENSE
        )

    def _one_source(self, locations: Sequence[str]) -> TextInput:
        config = self.config
        subset = config.subset or (None if config.data_files else self.SUBSET)
        return TextInput(Recipe("inputs", (self.source(locations, subset),)))

    def _named_splits(self) -> dict[str, list[str]]:
        """The locations of each split, if the user or the script has named the splits."""
        if type(self).text_input is not TextBuilder.text_input:
            return {}
        return {split: paths for split, paths in self.locations_by_split().items() if split}

    def build_input(self) -> TextInput:
        self.refuse_for_build(max_rows="--tokens", val_ratio="--val-ratio", eos="--eos")
        if self._named_splits().keys() - {"train"}:
            raise UsageError(
                "A build chooses its own validation documents. Pass only the training files."
            )
        return self.chosen(self.text_input())

    def chosen(self, whole: TextInput) -> TextInput:
        """Apply the config's `source`, `weights` and `tokenizer`."""
        config = self.config
        only = (
            [config.source] if config.source is not None else config.weights and [*config.weights]
        )
        recipe = whole.recipe.with_options(weights=config.weights, only=only)
        tokenizers = (config.tokenizer, whole.tokenizer, recipe.tokenizer, self.own_tokenizer())
        tokenizer = next((each for each in tokenizers if each is not None), None)
        return replace(whole, recipe=recipe, tokenizer=tokenizer)

    def text_sources(self) -> dict[str, list[TextSource]]:
        """By split: validation is a source's holdout files, or else chosen by content."""
        if named := self._named_splits():
            return {
                split: self.sources_of(self.groups(self._one_source(paths)), ratio=0)
                for split, paths in named.items()
            }
        groups, ratio = self.groups(self.text_input()), self.config.val_ratio
        splits = {"train": self.sources_of(groups, ratio)}
        held = [group for group in groups if group.holdout or (ratio and group.holdout is None)]
        return splits | {"validation": self.sources_of(held, ratio, validation=True)}

    def groups(self, whole: TextInput) -> list[Group]:
        text = self.chosen(whole)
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
        tokenizer = self.chosen(self.text_input()).tokenizer
        if tokenizer is None:
            raise UsageError("Windows of tokens need a tokenizer. Pass tokenizer=NAME_OR_PATH.")
        return tokenizer

    def stamps(self) -> Iterator[storage.File]:
        for sources in self._sources.values():
            yield from (piece.file for s in sources for unit in s.units for piece in unit.pieces)

    def _columns(self, eos_id: int, names: Iterable[str]) -> Columns:
        labels = tuple(names) if self.SOURCE_COLUMN else ()
        return Columns(self.config.columns, self.config.context_size, eos_id, labels)


class RecipeBuilder(TextBuilder):
    """What a recipe file loads as."""

    BUILDER_CONFIG_CLASS = RecipeConfig

    def text_input(self) -> TextInput:
        config = self.config
        return TextInput(load_recipe(config.recipe), config.data_dir, config.file_splits)
