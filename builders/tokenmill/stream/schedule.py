"""A value that changes at given steps, such as the batch size of a ramp."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tokenmill.counts import parse_count
from tokenmill.errors import UsageError

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")


@dataclass(frozen=True)
class Schedule(Generic[T]):
    """Values by the step at which each begins."""

    steps: tuple[int, ...]
    values: tuple[T, ...]

    @staticmethod
    def of(changes: Mapping[int, U]) -> "Schedule[U]":
        """Make a schedule. A repeated value is dropped, since it would restart the mix."""
        steps: list[int] = []
        for step in sorted(changes):
            if not steps or changes[step] != changes[steps[-1]]:
                steps.append(step)
        return Schedule(tuple(steps), tuple(changes[step] for step in steps))

    def items(self) -> list[tuple[int, T]]:
        return list(zip(self.steps, self.values, strict=True))

    def at(self, step: int) -> T:
        return self.values[bisect_right(self.steps, step) - 1]

    def map(self, change: Callable[[T], U]) -> "Schedule[U]":
        return Schedule.of({step: change(value) for step, value in self.items()})

    def combine(self, other: "Schedule[U]", join: Callable[[T, U], V]) -> "Schedule[V]":
        steps = sorted({*self.steps, *other.steps})
        return Schedule.of({step: join(self.at(step), other.at(step)) for step in steps})

    def then(self, step: int, other: "Schedule[T]") -> "Schedule[T]":
        """Return a schedule that is this one before `step`, and `other` from there on."""
        before = {first: value for first, value in self.items() if first < step}
        after = {first: value for first, value in other.items() if first > step}
        return Schedule.of({**before, step: other.at(step), **after})

    def first_difference(self, other: "Schedule[T]", start: int, stop: int) -> int | None:
        steps = sorted(step for step in {start, *self.steps, *other.steps} if start <= step < stop)
        return next((step for step in steps if self.at(step) != other.at(step)), None)


class Total:
    """The sum of a schedule's values over all the steps before a given one."""

    def __init__(self, schedule: Schedule[int]) -> None:
        self._steps, self._values, self._before = schedule.steps, schedule.values, [0]
        for (step, value), stop in zip(schedule.items(), schedule.steps[1:], strict=False):
            self._before.append(self._before[-1] + (stop - step) * value)

    def before(self, step: int) -> int:
        at = bisect_right(self._steps, step) - 1
        return self._before[at] + (step - self._steps[at]) * self._values[at]


def parse_schedule(given: Any, name: str, parse: Callable[[Any], T]) -> Schedule[T]:
    """Read an option that is `{first step: value}`, or one value for all steps."""
    changes = given if isinstance(given, Mapping) else {0: given}
    steps = {parse_count(step, f"A step in {name}", 0): value for step, value in changes.items()}
    if 0 not in steps or len(steps) != len(changes):
        raise UsageError(
            f"The schedule of {name} must name each step once and begin at step 0, "
            "as in {0: first, 1000: second}."
        )
    return Schedule.of({step: parse(value) for step, value in steps.items()})
