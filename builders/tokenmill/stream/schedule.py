"""A value that changes at given steps, such as the batch size of a ramp."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tokenmill.counts import parse_count
from tokenmill.errors import UsageError

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Schedule(Generic[T]):
    """Values by the step at which each begins. No value repeats the one before it."""

    steps: tuple[int, ...]
    values: tuple[T, ...]

    @staticmethod
    def of(changes: Mapping[int, U]) -> "Schedule[U]":
        # A phase that changes nothing must not restart the mix.
        steps: list[int] = []
        for step in sorted(changes):
            if not steps or changes[step] != changes[steps[-1]]:
                steps.append(step)
        return Schedule(tuple(steps), tuple(changes[step] for step in steps))

    def items(self) -> list[tuple[int, T]]:
        return list(zip(self.steps, self.values, strict=True))

    def phase(self, step: int) -> int:
        return bisect_right(self.steps, step) - 1

    def at(self, step: int) -> T:
        return self.values[self.phase(step)]

    def map(self, change: Callable[[T], U]) -> "Schedule[U]":
        return Schedule.of({step: change(value) for step, value in self.items()})

    def then(self, step: int, other: "Schedule[T]") -> "Schedule[T]":
        """This schedule before `step`, and `other` from there on."""
        before = {first: value for first, value in self.items() if first < step}
        after = {first: value for first, value in other.items() if first > step}
        return Schedule.of({**before, step: other.at(step), **after})

    def first_difference(self, other: "Schedule[T]", start: int, stop: int) -> int | None:
        steps = sorted(step for step in {start, *self.steps, *other.steps} if start <= step < stop)
        return next((step for step in steps if self.at(step) != other.at(step)), None)


def parse_schedule(given: Any, name: str, parse: Callable[[Any], T]) -> Schedule[T]:
    """`given` is `{first step: value}`, or one value for all steps."""
    changes = given if isinstance(given, Mapping) else {0: given}
    steps = {parse_count(step, f"A step in {name}", 0): value for step, value in changes.items()}
    if 0 not in steps or len(steps) != len(changes):
        raise UsageError(
            f"The schedule of {name} must name each step once and begin at step 0, "
            "as in {0: first, 1000: second}."
        )
    return Schedule.of({step: parse(value) for step, value in steps.items()})
