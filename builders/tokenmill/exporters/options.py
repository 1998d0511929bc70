"""What an export was asked for, checked once, and what it reports."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill.errors import UsageError

if TYPE_CHECKING:
    from tokenmill.exporters.writers import Export

_NAME = re.compile(r"\w[\w.+-]{0,99}")


@dataclass(frozen=True)
class OutputFormat:
    """One output format: the function that writes it, and what its readers expect."""

    name: str
    write: "Callable[[Export], Written] | None"  # None for a Hub repository, which `publish` writes
    takes: Collection[str]  # the options that apply to it, of those that not every format takes
    both_splits: bool = False  # one output holds training and validation data
    needs_documents: bool = False  # it stores where each document ends
    read_in_order: bool = False  # its trainers read a file from start to end


@dataclass(frozen=True)
class ExportOptions:
    """The fields are named as the keywords of `tokenmill.export` are."""

    format: OutputFormat
    split: str | None = None
    source: str | None = None
    name: str | None = None
    dtype: np.dtype[Any] | None = None
    shard_tokens: int | None = None
    tokens: int | None = None
    weights: dict[str, Fraction] | None = None
    shuffle: bool = False
    in_order: bool = False
    seed: int = 0
    drop_mask: bool = False
    row_length: int | None = None
    config: tuple[str, ...] = ()
    columns: str | None = None
    overlong: Any = None  # as `TokenStream` takes it
    prune: bool = False
    tokenizer: Any = None  # that made stored tokens which do not name theirs

    def __post_init__(self) -> None:
        if self.in_order and (self.shuffle or self.seed):
            raise UsageError("--in-order does not shuffle. Leave it out, or --shuffle and --seed.")
        if self.name is not None and not _NAME.fullmatch(self.name):
            raise UsageError(
                f"--name is {self.name!r}. It becomes part of a file name, so use up to 100 "
                "letters, digits and the signs _ . + -, starting with a letter or digit."
            )
        if self.dtype is not None and self.dtype.name not in ("uint16", "uint32"):
            raise UsageError(
                f"--dtype is {self.dtype.name}, but an export is uint16 or uint32. "
                "--input-dtype gives the type of a headerless input."
            )
        if self.format.name == "llmc" and (self.shard_tokens or 0) >= 2**31:
            raise UsageError("An llm.c header counts in int32: keep --shard-tokens below 2**31.")
        if self.source is not None and self.weights is not None:
            raise UsageError("--source picks one source, so there is nothing for --weight to mix.")


@dataclass(frozen=True)
class Written:
    """What `export` or `merge` wrote. `documents` is None where the input has no bounds."""

    files: list[str]
    dtype: str
    tokens: int
    documents: int | None
    splits: dict[str, dict[str, int]] = field(default_factory=dict)  # tokens by split and source
