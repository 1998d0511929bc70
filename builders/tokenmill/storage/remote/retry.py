"""Try again after a passing failure: as long as the server asks, or else with a growing pause.

The time allowed counts from the last progress, so a long download may fail any number of times.
"""

import math
import os
import random
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TypeVar

import tenacity

from tokenmill.errors import StorageError, UsageError
from tokenmill.report import log
from tokenmill.storage.locations import is_hub, shown

T = TypeVar("T")

VARIABLE = "TOKENMILL_RETRY_SECONDS"

_DEFAULT_SECONDS = 600  # the Hub's rate limits reset every 300
_FIRST_CONTACT_SECONDS = 5
_LONGEST_PAUSE = 30

_reached: set[str] = set()
_warned: set[tuple[str, str]] = set()


class Transient(Exception):
    """A failure that may pass. `cause` holds no credentials; `wait` is what the server asked."""

    def __init__(self, cause: str, wait: float = 0, *, unreachable: bool = False) -> None:
        super().__init__(cause)
        self.wait, self.unreachable = wait, unreachable


def patience() -> float:
    """Return the seconds for which a failing request is tried again."""
    text = os.environ.get(VARIABLE) or _DEFAULT_SECONDS
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise UsageError(f"{VARIABLE} is {text!r}; it must be a number of seconds, such as 600.")
    return seconds


def stall_seconds() -> float:
    """Return how long a connection may be silent before it is given up."""
    return min(30, max(0.5, patience() / 4))


def _origin(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


def mark_reached(url: str) -> None:
    """Record that a server has answered, so that a failure to connect now counts as an outage."""
    _reached.add(_origin(url))


def warn_once(url: str, habit: str) -> None:
    """Warn of a server's `habit`, such as "ignores Range requests", once in a process."""
    if (key := (_origin(url), habit)) not in _warned:
        _warned.add(key)
        log.warning("%s %s.", shown(_origin(url)), habit)


def retrying(
    url: str, attempt: Callable[[], T], verb: str = "read", cancel: threading.Event | None = None
) -> T:
    """Call `attempt` until it raises no `Transient`, or raise `StorageError` when time is up."""
    allowed = patience()

    def failure(state: tenacity.RetryCallState) -> Transient:
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, Transient)
        return error

    def left(state: tenacity.RetryCallState) -> float:
        is_new = failure(state).unreachable and _origin(url) not in _reached
        limit = min(allowed, _FIRST_CONTACT_SECONDS) if is_new else allowed
        return limit - (state.seconds_since_start or 0)

    def pause(state: tenacity.RetryCallState) -> float:
        growing = min(_LONGEST_PAUSE, 0.05 * 2.0 ** min(state.attempt_number, 16))
        return max(failure(state).wait, min(growing * random.uniform(0.5, 1), left(state)))

    def announce(state: tenacity.RetryCallState) -> None:
        if state.upcoming_sleep >= 3:
            seconds = state.upcoming_sleep
            log.warning("%s: %s. Trying again in %.0f s.", shown(url), failure(state), seconds)

    def sleep(seconds: float) -> None:
        if (cancel or threading.Event()).wait(seconds):
            raise CancelledError

    def give_up(state: tenacity.RetryCallState) -> None:
        error = failure(state)
        asked = f", and asks for a wait of {error.wait:.0f} s" if error.wait else ""
        way_out = f"Run the command again, or raise {VARIABLE} (now {allowed:g}) to wait longer."
        if error.unreachable and _origin(url) not in _reached:
            way_out = "Check the address and the network."
            if is_hub(url) and verb == "read":
                way_out += " To read what `hf download` fetched, set HF_HUB_OFFLINE=1."
        raise StorageError(
            f"Cannot {verb} {shown(url)}: {error}{asked}. "
            f"Gave up after {state.seconds_since_start:.0f} s. {way_out}"
        ) from None

    result = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Transient),
        stop=lambda state: left(state) <= failure(state).wait,
        wait=pause,
        sleep=sleep,
        before_sleep=announce,
        retry_error_callback=give_up,
    )(attempt)
    mark_reached(url)
    return result
