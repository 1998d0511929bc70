"""What a caller may state when opening token data, checked once."""

import operator
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count, parse_count
from tokenmill.errors import UsageError
from tokenmill.formats.parts import JoinedBlob, PartedFile
from tokenmill.formats.protocol import TokenInfo
from tokenmill.formats.width import WidthError
from tokenmill.splits import Naming

READ_PART = "pass partial=True (--partial), or name them one by one"


@dataclass(frozen=True)
class OpenOptions:
    """What the caller states about the data. It fills gaps, and may not contradict the data."""

    dtype: np.dtype[Any] | None = None
    eos_id: int | None = None
    vocab_size: int | None = None
    partial: bool = False
    cache: storage.Cache = field(default_factory=storage.Cache)
    is_base_of_view: bool = False
    naming: Naming = Naming.SPLITS

    @property
    def allows_missing_files(self) -> bool:
        """Whether half a copy may be read. A view holds its base to its own record instead."""
        return self.partial or self.is_base_of_view

    def read(self, file: storage.File, start: int = 0, stop: int | None = None) -> bytes:
        """Read a header or a sidecar. The ranks of a machine download it once between them."""
        return storage.read_cached(file, start, stop, cache=self.cache) if file.size else b""

    def blob(self, file: storage.File) -> storage.Blob:
        if isinstance(file, PartedFile):
            return JoinedBlob(list(map(self.blob, file.parts)), file.url)
        return storage.open_blob(file.url, file.size, cache=self.cache, version=file.version)

    def complete(self, info: TokenInfo, name: str) -> TokenInfo:
        """Fill the gaps in `info`, which the data at `name` states. Refuse a contradiction."""
        if self.dtype is not None and self.dtype.itemsize != info.dtype.itemsize:
            raise WidthError(
                f"{name} states that it holds {info.dtype}, not {self.dtype}.", "Leave dtype out."
            )
        values = dict(vars(info))
        for key in ("eos_id", "vocab_size"):
            if (given := getattr(self, key)) is not None:
                if values[key] not in (None, given):
                    raise UsageError(
                        f"{name} states that its {key} is {values[key]}, not {given}. "
                        f"Leave {key} out."
                    )
                values[key] = given
        if self.eos_id is not None:
            limit = values["vocab_size"] or int(np.iinfo(info.dtype).max) + 1
            if self.eos_id >= limit:
                raise UsageError(
                    f"eos_id is {self.eos_id}, but the ids of {name} are below {limit}."
                )
        return TokenInfo(**values)


def parse_dtype(dtype: DTypeLike | None) -> np.dtype[Any] | None:
    if dtype is None:
        return None
    try:
        parsed = np.dtype(dtype.strip().lower() if isinstance(dtype, str) else dtype)
    except (TypeError, ValueError, SyntaxError):
        parsed = None
    if parsed is None or parsed.kind not in "iu" or not parsed.isnative:
        raise UsageError(f"dtype is {dtype!r}. Give an integer type such as uint16 or uint32.")
    return parsed


def parse_cache(
    folder: str | os.PathLike[str] | None, limit: Count | None, check: bool = True
) -> storage.Cache:
    return storage.Cache(
        None if folder is None else os.fspath(folder),
        None if limit is None else parse_count(limit, "cache_limit"),
        bool(check),
    )


def parse_id(value: Any, name: str, minimum: int = 0) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum:
        raise UsageError(f"{name} is {value!r}; it must be a whole number of at least {minimum}.")
    return operator.index(value)
