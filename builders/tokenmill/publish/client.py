"""Calls to `huggingface_hub`, tried again after a passing failure and explained after any other."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from huggingface_hub import constants, get_session
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

from tokenmill.errors import NotFoundError, StorageError, TokenmillError
from tokenmill.storage.remote import transport
from tokenmill.storage.remote.retry import Transient, patience, retrying

T = TypeVar("T")

LOG_IN = "run `hf auth login`, or set HF_TOKEN"
MOVED = "someone else has committed to it since this push began. Run the command again to resume"

# The client has used several HTTP libraries, which share these names but no classes.
_NO_CONNECTION = {"ConnectError", "ConnectTimeout", "ConnectionError"}
_BROKEN_CONNECTION = {"TransportError", "RequestException", "TimeoutError", *_NO_CONNECTION}
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def call(url: str, attempt: Callable[[], T]) -> T:
    """`url` names the repository in messages."""
    if constants.HF_HUB_OFFLINE:
        raise StorageError(f"Cannot push to {url} while HF_HUB_OFFLINE is set. Unset it.")

    def explained() -> T:
        try:
            with _timeout(max(1, patience())), _bars_only_on_a_terminal():
                return attempt()
        except (TokenmillError, Transient):
            raise
        except Exception as error:
            if failure := _explain(error, url):
                raise failure from None  # the original may hold a signed link
            raise

    return retrying(url, explained, "push to")


@contextlib.contextmanager
def _timeout(seconds: float) -> Iterator[None]:
    """By default the client waits for ever on a connection that has gone silent."""
    session: Any = get_session()
    before = getattr(session, "timeout", None)
    session.timeout = seconds
    try:
        yield
    finally:
        session.timeout = before


@contextlib.contextmanager
def _bars_only_on_a_terminal() -> Iterator[None]:
    chosen = constants.HF_HUB_DISABLE_PROGRESS_BARS is not None or are_progress_bars_disabled()
    if chosen or (sys.stderr is not None and sys.stderr.isatty()):
        yield
        return
    disable_progress_bars()
    try:
        yield
    finally:
        enable_progress_bars()


def _explain(error: BaseException, url: str) -> Exception | None:
    cause: BaseException | None = error
    while cause is not None:
        if (response := getattr(cause, "response", None)) is not None:
            return _refusal(response, getattr(cause, "server_message", None), url)
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if kinds & _BROKEN_CONNECTION or "JSONDecodeError" in kinds:
            problem = f"no usable reply ({type(cause).__name__})"
            return Transient(problem, unreachable=bool(kinds & _NO_CONNECTION))
        cause = cause.__cause__
    if isinstance(error, ValueError | RuntimeError):  # how it reports a file that was refused
        return StorageError(f"Cannot push to {url}: {error}")
    return None


def _refusal(response: Any, message: str | None, url: str) -> Exception:
    status = response.status_code
    if status in _PASSING_STATUSES:
        return Transient(f"the Hub answered {status}", transport.asked_wait(response))
    said = f"the Hub answered {status}" + (f" ({message.strip()})" if message else "")
    if status in (401, 403):
        said += f". With a token that may write to this repository, {LOG_IN}"
    kind = NotFoundError if status == 404 else StorageError
    return kind(f"Cannot push to {url}: {MOVED if status == 412 else said}.")
