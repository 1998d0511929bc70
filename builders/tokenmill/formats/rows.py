"""Token inputs to a build: rows of ids that are copied as they are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tokenmill.documents.documents import Documents
from tokenmill.formats.protocol import TokenInfo


class RowUnit(Protocol):
    """A slice of the input that depends on the input alone. It can be pickled."""

    @property
    def size(self) -> int:
        """Roughly how many bytes reading it takes."""

    def read(self) -> Iterator[Documents]: ...

    def prefetch(self) -> None:
        """Hint that all of it will be read next. It returns at once."""


@dataclass(frozen=True)
class RowInput:
    """`units[split][source]` in data order. `identity` changes whenever the content does."""

    name: str  # published, so never an absolute path: "loaders/binpack"
    identity: str
    info: TokenInfo
    units: Mapping[str, Mapping[str, Sequence[RowUnit]]]
    kept: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # Arrow types, by source
