"""Choose documents by the value of a field.

`Filter.passes` is the whole meaning. A column is judged by asking it once for each distinct value.
"""

import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.documents.arrays import integers
from tokenmill.errors import UsageError

Value = bool | int | float | str

_BOUNDS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
TESTS = ("in", "not_in", *_BOUNDS)
_NAMES = {bool: "true or false", float: "a number", str: "a string"}
_TRUTH: dict[object, bool] = {
    "true": True,
    "1": True,
    1: True,
    "false": False,
    "0": False,
    0: False,
}


def _sort(value: object) -> type:
    """Give the sort of a value, in which integers and floats are both `float`."""
    return float if type(value) is int else type(value)


def _number(word: str) -> int | float:
    try:
        return int(word)  # a float would round a long id
    except ValueError:
        return float(word)


@dataclass(frozen=True)
class Filter:
    """A test of one field: whether its value is in a list, or within a bound.

    A null or missing value is in no list and within no bound, so it passes `not_in` alone.
    """

    field: str
    test: str
    values: tuple[Value, ...]  # one, for a bound; `min` and `max` are inclusive

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(self.values))
        sorts = set(map(_sort, self.values))
        if self.test not in TESTS:
            raise UsageError(f"A filter's test is {self.test!r}; it must be one of {TESTS}.")
        if len(sorts) != 1 or not sorts <= set(_NAMES) or any(v != v for v in self.values):
            raise UsageError(
                f"The filter on {self.field!r} has the values {list(self.values)}. "
                "It needs at least one, and all must be strings, or numbers, or true or false."
            )
        if self.test in _BOUNDS and (len(self.values) > 1 or bool in sorts):
            raise UsageError(f"{self.test} on {self.field!r} takes one number or string.")

    @cached_property
    def sort(self) -> type:
        return _sort(self.values[0])

    @cached_property
    def _members(self) -> frozenset[Value]:
        return frozenset(self.values)

    def passes(self, value: object) -> bool:
        """Test one value. If it cannot be compared, a ValueError gives the cause."""
        known = self._comparable(value)
        if known is None or known != known:
            return self.test == "not_in"
        if self.test in ("in", "not_in"):
            return (known in self._members) == (self.test == "in")
        return bool(_BOUNDS[self.test](known, self.values[0]))

    def _comparable(self, value: object) -> Any:
        """Convert a value to the filter's sort: CSV has only strings, and a flag may be 0 or 1."""
        if value is None or value != value or _sort(value) is self.sort:
            return value
        try:
            if isinstance(value, str):
                if not (word := value.strip().lower()):
                    return None
                return _TRUTH[word] if self.sort is bool else _number(word)
            if self.sort is bool and isinstance(value, int | float):
                return _TRUTH[value]
        except (KeyError, ValueError):
            pass
        raise ValueError(
            f"{self.field!r} is {repr(value)[:40]}, and its filter needs {_NAMES[self.sort]}"
        )

    def mask(self, column: pa.Array) -> NDArray[np.bool_]:
        """Test every value of a column."""
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if column.null_count == len(column):
            return np.full(len(column), self.passes(None))
        if pa.types.is_nested(column.type):
            raise ValueError(f"{self.field!r} is a {column.type}, which no filter can compare")
        if not (pa.types.is_integer(column.type) or column.type in (pa.bool_(), pa.float64())):
            column = column.cast(pa.large_string())  # so that a float32 0.9 is 0.9, and a date ISO
        coded = column.dictionary_encode(null_encoding="encode")
        verdicts = np.array([self.passes(value) for value in coded.dictionary.to_pylist()])
        return verdicts[integers(coded.indices)]  # type: ignore[no-any-return]
