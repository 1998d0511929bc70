"""Give kept columns types that hold every row, without reading the input twice.

A build takes its types from a small sample. If a later row does not fit them, the columns are
widened and the build starts again. A rerun takes the types that the plan recorded.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tokenmill.documents.kept import ColumnsOutgrown, KeptFields
from tokenmill.documents.kept_types import parse_type


@dataclass(frozen=True)
class KnownTypes:
    """What an earlier attempt at a build learnt about its kept fields."""

    by_input: Mapping[str, Mapping[str, pa.DataType]] = field(default_factory=dict)  # by field
    is_final: bool = False  # shards may have been written with them, so no survey may change them
    thorough: bool = False  # whether a wrong guess would cost so much that a survey should be big

    @classmethod
    def recorded(cls, inputs: Mapping[str, Mapping[str, Any]]) -> "KnownTypes":
        """Read the types in a plan's settings of each input, as `keep_settings` wrote them."""
        by_input = {
            name: dict(pair for text in settings.get("keep", ()) for pair in _field_and_type(text))
            for name, settings in inputs.items()
            if "keep" in settings
        }
        return cls(by_input, is_final=True)

    def settle(
        self, name: str, kept: KeptFields, survey: Callable[[KeptFields], KeptFields]
    ) -> KeptFields:
        """Give types to the kept fields of the input `name`, by what is known and by a survey."""
        known = self.by_input.get(name, {})
        known = {f: kind for f, kind in known.items() if kept.rest or f in kept.types}
        if self.is_final and not kept.rest and known.keys() == kept.types.keys():
            return kept.widened(known)
        surveyed = survey(kept.widened(known))
        return surveyed.widened(known) if self.is_final else surveyed

    def after(self, error: ColumnsOutgrown) -> "KnownTypes":
        """Add the wider types that a row turned out to need."""
        by_input = {**self.by_input, error.input: error.types}
        return KnownTypes(by_input, thorough=True)


def _field_and_type(text: str) -> Iterator[tuple[str, pa.DataType]]:
    """Parse `NAME=FIELD (TYPE)`, unless the type is one that only a table's schema gives."""
    words = text.partition("=")[2].removesuffix(")").split(" (")
    for count in range(1, len(words)):
        if (kind := parse_type(" (".join(words[count:]))) is not None:
            yield " (".join(words[:count]), kind
            return


@contextlib.contextmanager
def naming_input(name: str, kept: KeptFields) -> Iterator[None]:
    """Tell a `ColumnsOutgrown` which input it is from, and all of that input's types."""
    try:
        yield
    except ColumnsOutgrown as error:
        error.input, error.types = name, {**kept.types, **error.types}
        raise
