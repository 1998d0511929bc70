"""The builder that loaders of text extend, and the one that a recipe file loads as."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar

import pyarrow as pa
from datasets.fingerprint import Hasher

from tokenmill import storage
from tokenmill.documents import ReadOptions, plan_units
from tokenmill.documents.kept import KeptFields
from tokenmill.documents.survey import survey_sources
from tokenmill.errors import UsageError
from tokenmill.hf.builder import LoaderBuilder
from tokenmill.hf.config import (
    RecipeConfig,
    TextConfig,
    TextFilesConfig,
)
from tokenmill.hf.rows.protocol import SplitTables
from tokenmill.hf.rows.row_format import RowFormat
from tokenmill.hf.rows.text import TextTables, TextWindowTables, text_schema
from tokenmill.hf.rows.text_source import TextSource
from tokenmill.recipes import Group, Recipe, Source, load_recipe, resolve
from tokenmill.report import log, printable
from tokenmill.splits import TRAIN, VALIDATION, Naming, is_held_out, split_of
from tokenmill.tokenizer import TokenizerSpec, load_tokenizer, wants_bos

_SPLIT_NAME = re.compile(r"\w+(\.\w+)*")  # what `datasets` allows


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
    # If no subset is a right default: what to tell a user who names none.
    ASK_FOR_SUBSET: ClassVar[str | None] = None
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
        """Describe all the sources. A script overrides this if it has a recipe of several."""
        files = self.locations_by_split()
        by_usual_name = {split_of(split): paths for split, paths in files.items()}
        train = by_usual_name.get("") or by_usual_name.get(TRAIN, [])
        others = [split for split in by_usual_name if split != VALIDATION and is_held_out(split)]
        return self._one_source(
            train,
            holdout=tuple(by_usual_name.get(VALIDATION, ())) or None,
            other_holdout=tuple(path for split in others for path in by_usual_name[split]),
        )

    def source(self, locations: Sequence[str], subset: str | None) -> Source:
        """Describe the files of `subset`. A script overrides this if no card lists them."""
        config = self.config
        field = config.text_field or self.TEXT_FIELD
        options = ReadOptions(
            field, config.separator, config.encoding, config.on_error, quoting=config.quoting
        )
        return Source(
            "default", tuple(locations), config=subset, options=options, license=self.LICENSE
        )

    def _one_source(self, locations: Sequence[str], **changes: Any) -> TextInput:
        config = self.config
        subset = config.subset
        chooses = (self.SUBSET or self.ASK_FOR_SUBSET) and not config.data_files
        if subset is None and chooses and not _is_cardless_copy(config.data_dir):
            if self.ASK_FOR_SUBSET:
                raise UsageError(f"{self.label} needs a subset. {self.ASK_FOR_SUBSET}")
            subset = self.SUBSET
        changes = {name: value for name, value in changes.items() if value}
        return TextInput(Recipe("inputs", (replace(self.source(locations, subset), **changes),)))

    def _named_splits(self) -> dict[str, list[str]]:
        """List the locations of each split, if the user or the script has named the splits."""
        if type(self).text_input is not TextBuilder.text_input:
            return {}
        return {split: paths for split, paths in self.locations_by_split().items() if split}

    def build_input(self) -> TextInput:
        self.refuse_for_build(
            max_rows="--tokens",
            val_ratio="--val-ratio",
            eos="--eos",
            keep="--keep",
            bos="--bos or --no-bos",
        )
        named = [split_of(split) for split in self._named_splits()]
        if named and (TRAIN not in named or len(set(named)) < len(named)):
            raise UsageError(
                "A build needs one split named train, and at most one validation split."
            )
        chosen = self.chosen(self.text_input())
        self.check_revision(())
        return chosen

    def unused_arguments(self) -> dict[str, str]:
        if self.config.context_size is not None:
            return {}
        reason = "these rows are text. Choose a config of tokens, such as '1k'"
        names = ("tokenizer", "eos", "bos")
        return {name: reason for name in names if getattr(self.config, name) is not None}

    def chosen(self, whole: TextInput) -> TextInput:
        """Apply the config's `source`, `weights`, `filters` and `tokenizer`, and the revision."""
        config = self.config
        only = (
            [config.source] if config.source is not None else config.weights and [*config.weights]
        )
        recipe = whole.recipe.with_options(weights=config.weights, only=only)
        sources = (
            replace(source, filters=(*source.filters, *(config.filters or ())))
            for source in self._at_revision(recipe.sources, is_copy=whole.data_dir is not None)
        )
        recipe = replace(recipe, sources=tuple(sources))
        tokenizers = (config.tokenizer, whole.tokenizer, recipe.tokenizer, self.own_tokenizer())
        tokenizer = next((each for each in tokenizers if each is not None), None)
        return replace(whole, recipe=recipe, tokenizer=tokenizer)

    def _at_revision(self, sources: Sequence[Source], is_copy: bool) -> Sequence[Source]:
        if self.revision is None:
            return sources
        addresses = (storage.HubAddress.parse(file) for each in sources for file in each.files)
        repos = {address.repo for address in addresses if address}
        repos |= {each.repo for each in sources if each.repo and not is_copy}
        if len(repos) > 1 and self.revision != "main":
            raise UsageError(
                f"{self.label} reads {len(repos)} repos, and a revision belongs to one. Choose one "
                "with source=, or give each source of a recipe its own revision."
            )
        return [
            replace(each, revision=self.use_revision())
            if each.repo and not is_copy
            else replace(each, files=tuple(map(self.revised, each.files)))
            for each in sources
        ]

    def text_sources(self) -> dict[str, list[TextSource]]:
        """Plan each split's sources. Validation is held-out files, or else chosen by content."""
        ratio, named = self.config.val_ratio, self._named_splits()
        asks_for_ratio = ratio not in (0, TextConfig.val_ratio)
        if named and asks_for_ratio:
            raise UsageError(
                "val_ratio is not used where the splits are named. Leave it out, or give the "
                "files without a split's name."
            )
        if named:
            return {split: self._named_sources(split, paths) for split, paths in named.items()}
        groups = self.groups(self.text_input())
        if asks_for_ratio and all(group.holdout is not None for group in groups):
            log.info("The data has validation files, so no share of it is held out by val_ratio.")
        held = [group for group in groups if group.holdout or (ratio and group.holdout is None)]
        splits = {
            TRAIN: self.sources_of(groups, ratio),
            VALIDATION: self.sources_of(held, ratio, VALIDATION),
        }
        for split in sorted({split for group in groups for split in group.other_splits}):
            if _SPLIT_NAME.fullmatch(split) and split not in ("all", *splits):
                splits[split] = self.sources_of(groups, 0, split)
        return splits

    def _named_sources(self, split: str, paths: Sequence[str]) -> list[TextSource]:
        """Plan a split that was given by name. Only in `train` may a file's name hold it out."""
        takes_all = split_of(split) != TRAIN and self.naming is Naming.SPLITS
        return self.sources_of(self.groups(self._one_source(paths, train_on_all=takes_all)), 0)

    def groups(self, whole: TextInput) -> list[Group]:
        text = self.chosen(whole)
        exclude = [] if self.data_lies_in_cache() else [self.cache_root]
        groups = resolve(
            text.recipe,
            data_dir=text.data_dir,
            file_splits=text.file_splits,
            exclude=exclude,
            naming=self.naming,
            partial=self.config.partial or self.as_in_0_2,
        )
        for note in (note for group in groups for note in group.notes):
            log.info("%s", printable(note))
        return groups

    @staticmethod
    def sources_of(groups: list[Group], ratio: float, split: str = TRAIN) -> list[TextSource]:
        sources, validation = [], split == VALIDATION
        for group in groups:
            # A zero keeps the type of `ratio`, which the states of 0.2 hash.
            share = ratio if group.holdout is None else type(ratio)(0)
            files = {
                **group.other_splits,
                TRAIN: group.train,
                VALIDATION: group.holdout or group.train,
            }
            units = plan_units(files.get(split, ()), group.options)
            size = Fraction(sum(file.size for file in group.train))
            for name, filters in group.selections.items():
                weight = size if group.weights is None else group.weights[name]
                if weight and units:
                    source = TextSource(name, weight, units, group.options, filters)
                    sources.append(replace(source, val_ratio=share, validation=validation))
        return sorted(sources, key=lambda source: source.name)

    def schema(self) -> pa.Schema | None:
        if self.config.context_size is not None:
            return self._columns(0, ["any"]).schema
        return None if self.config.keep else text_schema(self.SOURCE_COLUMN)

    def tables(self) -> dict[str, SplitTables]:
        config, spec = self.config, self._tokenizer
        self._sources = {split: some for split, some in self.text_sources().items() if some}
        if not self._sources:
            raise UsageError(
                "The files are empty, so there are no rows. Name files that hold text."
            )
        if config.keep:
            kept = self._kept_fields()
            for sources in self._sources.values():
                sources[:] = [replace(source, keep=kept) for source in sources]
        return {
            split: TextTables(sources, self.SOURCE_COLUMN, config.max_rows)
            if spec is None
            else TextWindowTables(
                sources,
                spec,
                self._columns(spec.eos_id, (s.name for s in sources)),
                config.max_rows,
                wants_bos(spec, config.bos),
            )
            for split, sources in self._sources.items()
        }

    def _kept_fields(self) -> KeptFields:
        """Find the columns that hold the kept fields of every source, in every split."""
        taken = ("text", "src") if self.SOURCE_COLUMN else ("text",)
        if self.SOURCE_COLUMN and "src" in dict(self.config.keep):
            raise UsageError(
                "The column `src` names each row's source. Keep that field as my_src=src."
            )
        files: dict[str, dict[storage.File, None]] = {}
        options = {}
        for source in (source for sources in self._sources.values() for source in sources):
            own = (piece.file for unit in source.units for piece in unit.pieces)
            files.setdefault(source.name, {}).update(dict.fromkeys(own))
            options[source.name] = source.options
        distinct = dict.fromkeys((tuple(files[name]), options[name]) for name in files)
        return survey_sources(list(distinct), KeptFields.untyped(self.config.keep, taken))

    @functools.cached_property
    def _tokenizer(self) -> TokenizerSpec | None:
        config = self.config
        if config.context_size is None:
            return None
        tokenizer = self.chosen(self.text_input()).tokenizer
        if tokenizer is None:
            raise UsageError("Windows of tokens need a tokenizer. Pass tokenizer=NAME_OR_PATH.")
        with self.login:
            return load_tokenizer(tokenizer, eos=config.eos)

    def offline_fingerprint(self) -> str:
        # A tokenizer or a recipe may have been edited since, and both can be read offline.
        recipe = self.text_input().recipe if isinstance(self, RecipeBuilder) else None
        tokenizer = self._tokenizer and self._tokenizer.identity
        return str(Hasher.hash((super().offline_fingerprint(), recipe, tokenizer)))

    def stamps(self) -> Iterator[storage.File]:
        for sources in self._sources.values():
            yield from (piece.file for s in sources for unit in s.units for piece in unit.pieces)

    def _columns(self, eos_id: int, names: Iterable[str]) -> RowFormat:
        labels = tuple(names) if self.SOURCE_COLUMN else ()
        return RowFormat(self.config.columns, self.config.context_size, eos_id, labels)


def _is_cardless_copy(data_dir: str | None) -> bool:
    """Tell whether a copy has no card, as after `hf download --include`, and so is read whole."""
    return (
        data_dir is not None
        and not storage.is_hub(data_dir)
        and not storage.stat(storage.join(data_dir, "README.md"))
    )


class RecipeBuilder(TextBuilder):
    """The builder of a recipe file."""

    BUILDER_CONFIG_CLASS = RecipeConfig

    def text_input(self) -> TextInput:
        config = self.config
        return TextInput(load_recipe(config.recipe), config.data_dir, config.file_splits)
