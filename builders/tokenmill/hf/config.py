"""The configs and arguments that loaders share, checked once when a builder is made."""

import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import datasets

from tokenmill import storage
from tokenmill.counts import CONTEXTS, MAX_CONTEXT_SIZE, parse_context, parse_count
from tokenmill.documents.kept import Keep, parse_keep
from tokenmill.errors import UsageError
from tokenmill.hf.rows.row_format import LARGEST_ID
from tokenmill.recipes import parse_filters
from tokenmill.stream.packing.conversations import Overlong, parse_overlong

_NOT_ARGUMENTS = {"name", "version", "description"}


@dataclass(eq=False)
class LoaderConfig(datasets.BuilderConfig):
    """The arguments of every loader.

    `data_files` ends up as `{split: [locations]}`, or `{"": [locations]}` if none was named.
    """

    max_rows: int | None = None

    TAKES_FILES: ClassVar[bool] = True

    @classmethod
    def standard(cls) -> list[Self]:
        """Make the configs of a script that lists none. The first is the default."""
        return [cls(name="default")]

    @classmethod
    def arguments(cls) -> list[str]:
        hidden = _NOT_ARGUMENTS | (set() if cls.TAKES_FILES else {"data_files"})
        return [field.name for field in fields(cls) if field.name not in hidden]

    def check(self) -> None:
        """Refuse wrong arguments and put right ones in one form. Subclasses extend it."""
        for name in ("partial", "train_on_all"):
            if not isinstance(value := getattr(self, name, False), bool):
                raise UsageError(f"{name} is {value!r}; it must be True or False.")
        if self.max_rows is not None:
            self.max_rows = parse_count(self.max_rows, "max_rows")

    def create_config_id(self, config_kwargs: Any, custom_features: Any = None) -> str:
        # Nothing is ever prepared under this id. The builder adds a fingerprint of the data.
        return f"{self.name}-unopened"


@dataclass(eq=False)
class WindowConfig(LoaderConfig):
    context_size: int | None = None
    columns: str = "default"

    @classmethod
    def contexts(cls, longest: int = MAX_CONTEXT_SIZE) -> list[Self]:
        return [
            cls(name=name, context_size=size, description=f"Windows of {size:,} tokens")
            for name, size in CONTEXTS.items()
            if size <= longest
        ]

    def check(self) -> None:
        super().check()
        if self.context_size is not None:
            self.context_size = parse_context(self.context_size)
        if self.columns not in ("default", "hf"):
            hint = (
                " Fields of the documents are added by keep=[...]." if hasattr(self, "keep") else ""
            )
            raise UsageError(f"columns is {self.columns!r}; it must be 'default' or 'hf'.{hint}")


@dataclass(eq=False)
class TokensConfig(WindowConfig):
    seed: int | None = None
    shuffle: str | None = None
    cache_limit: int | None = None
    overlong: Overlong | None = None

    @classmethod
    def standard(cls) -> list[Self]:
        documents = cls(name="documents", description="One document a row, with its EOS")
        return [*sorted(cls.contexts(), key=lambda config: config.name != "1k"), documents]

    def check(self) -> None:
        super().check()
        parse_overlong(self.overlong)
        if self.name == "documents" and self.context_size is not None:
            raise UsageError("The documents config has no context_size. Leave out one of the two.")
        if self.seed is not None:
            self.seed = whole(self.seed, "seed", 0, 2**64 - 1)
        if self.shuffle is not None and (self.shuffle != "blocks" or self.seed is None):
            raise UsageError("Pass seed=N to shuffle, and shuffle='blocks' too for remote data.")
        if self.cache_limit is not None:
            self.cache_limit = parse_count(self.cache_limit, "cache_limit")


@dataclass(eq=False)
class TokenFilesConfig(TokensConfig):
    """The arguments of a loader that only says where its token files are."""

    dtype: Any = None
    eos_id: int | None = None
    source: str | None = None
    weights: Mapping[str, float] | None = None
    partial: bool = False
    train_on_all: bool = False

    def check(self) -> None:
        super().check()
        if self.eos_id is not None:
            self.eos_id = whole(self.eos_id, "eos_id")


@dataclass(eq=False)
class TextConfig(WindowConfig):
    tokenizer: Any = None
    eos: str | None = None
    source: str | None = None
    weights: Mapping[str, float] | None = None
    val_ratio: float = 0.01
    filters: Any = None  # ends up as a tuple of `Filter`
    keep: Any = None  # fields that become columns; ends up as `Keep`
    bos: bool | None = None  # None follows the tokenizer's template
    partial: bool = False
    train_on_all: bool = False

    @classmethod
    def standard(cls) -> list[Self]:
        return [cls(name="text", description="One document a row"), *cls.contexts()]

    def check(self) -> None:
        super().check()
        if not isinstance(self.val_ratio, numbers.Real) or not 0 <= self.val_ratio < 1:
            raise UsageError(f"val_ratio is {self.val_ratio!r}; it must be from 0 to below 1.")
        if self.weights is not None and not (isinstance(self.weights, Mapping) and self.weights):
            raise UsageError(f"weights is {self.weights!r}; it must be {{SOURCE: WEIGHT, ...}}.")
        if self.source is not None and self.weights is not None:
            raise UsageError("weights is not used: source picks a single source. Leave out one.")
        if self.context_size is None and self.columns != "default":
            raise UsageError("columns is for windows of tokens. Choose a config such as '1k'.")
        if not isinstance(self.bos, bool | None):
            raise UsageError(f"bos is {self.bos!r}; it must be True or False.")
        if self.filters is not None:
            self.filters = parse_filters(self.filters)
        if self.keep is not None:
            self.keep = self._checked_keep()

    def _checked_keep(self) -> Keep:
        given = self.keep
        if isinstance(given, tuple) and all(isinstance(pair, tuple) for pair in given):
            given = dict(given)  # a config that is copied is checked again
        names = parse_keep(given, "keep", reserved=())
        if names and self.context_size is not None:
            raise UsageError(
                "A window runs across documents, so it has none of their fields. Leave out keep, "
                "or choose a config whose rows are documents."
            )
        if (field := dict(names).get("text", "text")) != "text":
            raise UsageError(f"The column `text` is the document. Keep {field!r} by another name.")
        return tuple(pair for pair in names if pair != ("text", "text"))


@dataclass(eq=False)
class TextFilesConfig(TextConfig):
    """The arguments of a loader that only says where its text is."""

    subset: str | None = None
    text_field: str | None = None
    separator: str | None = None
    encoding: str | None = None
    on_error: str = "fail"
    quoting: str | None = None

    def check(self) -> None:
        super().check()
        if self.subset is not None and not (isinstance(self.subset, str) and self.subset):
            raise UsageError(f"subset is {self.subset!r}; it must be one name.")


@dataclass(eq=False)
class RecipeConfig(TextConfig):
    recipe: str = ""
    file_splits: Any = None

    TAKES_FILES: ClassVar[bool] = False


def whole(value: Any, name: str, low: int = 0, high: int = LARGEST_ID) -> int:
    """Return the argument `name` as an int, or refuse it if it is none or is out of range."""
    try:
        if not isinstance(value, bool) and low <= operator.index(value) <= high:
            return operator.index(value)
    except TypeError:
        pass
    raise UsageError(f"{name} is {value!r}; it must be a whole number from {low} to {high:,}.")


def files_by_split(data_files: Any, data_dir: str | None) -> dict[str, list[str]]:
    """Put `data_files` in one form, with absolute paths, so that a later `chdir` is harmless."""
    named = data_files if isinstance(data_files, Mapping) else {"": data_files}
    located = {}
    for split, files in named.items():
        many = isinstance(files, Iterable) and not isinstance(files, str | bytes)
        paths = list(files) if many else [files]
        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise UsageError(
                f"data_files is {data_files!r}. Give a path or glob, a list of them, or "
                "{'train': ..., 'validation': ...}."
            )
        located[str(split)] = [_under(data_dir, os.fspath(path)) for path in paths]
    if not located:
        raise UsageError("data_files is empty. Give a path or glob, or a list of them.")
    return located


def _under(folder: str | None, path: str) -> str:
    if storage.is_remote(path):
        return path
    if folder is None or os.path.isabs(os.path.expanduser(path)):
        return storage.pin(path)
    return storage.join(folder, path)
