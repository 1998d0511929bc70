"""Call `huggingface_hub`, for tokenizers and pushes, with our retries, certificates and messages.

The library takes no argument for a timeout or for its own retries, which can sleep for minutes. It
sends through one shared session: from `requests` up to release 0.36, and from httpx since. While a
`call` runs, that session's `send` is wrapped, so that our requests get a timeout and those that
read are tried again by our rules. Other callers' requests pass through unchanged, and the session
is restored when our last call ends.
"""

import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import urlsplit

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

from tokenmill.storage.hub_address import endpoint
from tokenmill.storage.locations import shown
from tokenmill.storage.remote import certificates
from tokenmill.storage.remote.failures import Answer, classifying, refusal
from tokenmill.storage.remote.retry import patience, retrying, stall_seconds
from tokenmill.storage.remote.server import OfflineError, is_offline

T = TypeVar("T")

_current: contextvars.ContextVar[tuple[str, str] | None] = contextvars.ContextVar(
    "hub_call", default=None
)


def api(token: str | bool | None = None) -> "huggingface_hub.HfApi":
    """Make a client for the endpoint that HF_ENDPOINT names now, and not at import time."""
    return huggingface_hub.HfApi(endpoint=endpoint(), token=token)


def call(url: str, attempt: Callable[[], T], verb: str = "read") -> T:
    """Run `attempt` until it succeeds or fails for good. Messages say "Cannot `verb` `url`"."""
    if is_offline():
        raise OfflineError(f"Cannot {verb} {shown(url)} while HF_HUB_OFFLINE is set. Unset it.")

    def once() -> T:
        _settings.wrap(huggingface_hub.get_session())  # the library may have made a new one
        with classifying(url, verb):
            return attempt()

    outer = _current.set((url, verb))
    try:
        with _settings.applied():
            return retrying(url, once, verb)
    finally:
        _current.reset(outer)


def _with_our_rules(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a session's `send`."""

    def send(request: Any, **options: Any) -> Any:
        if (current := _current.get()) is None:
            return plain(request, **options)
        url, verb = current
        only_reads = request.method in ("GET", "HEAD")
        if only_reads and "/api/" in urlsplit(str(request.url)).path:
            _limit_silence(request, options, stall_seconds())
        elif not hasattr(request, "extensions") and options.get("timeout") is None:
            _limit_silence(request, options, max(1, patience()))

        def attempt() -> Any:
            with classifying(url, verb):
                response = plain(request, **options)
            if (answer := Answer.of_response(response)).may_pass:
                response.close()
                raise refusal(answer, url, verb)
            # A mirror passes on links to the Hub itself, so only the link's query is used.
            if following := response.links.get("next", {}).get("url"):
                here = urlsplit(str(response.url))._replace(query=urlsplit(following).query)
                response.headers["Link"] = f'<{here.geturl()}>; rel="next"'
            return response

        return retrying(url, attempt, verb) if only_reads else plain(request, **options)

    return send


def _limit_silence(request: Any, options: dict[str, Any], seconds: float) -> None:
    if hasattr(request, "extensions"):  # httpx
        request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), seconds)
    else:
        options["timeout"] = seconds


class _Settings:
    """Changes the library's process-wide settings, and restores them when our last call ends."""

    def __init__(self) -> None:
        self._lock, self._calls, self._undo = threading.Lock(), 0, contextlib.ExitStack()
        self._variables: dict[str, str] = {}  # the certificate settings of its session

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                with contextlib.ExitStack() as undo:
                    self._apply(undo)
                    self._undo = undo.pop_all()
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._undo.close()

    def wrap(self, session: Any) -> None:
        """Apply our rules to `session` until our last call ends."""
        with self._lock:
            if "send" not in vars(session):
                session.send = _with_our_rules(session.send)
                self._undo.callback(delattr, session, "send")

    def _apply(self, undo: contextlib.ExitStack) -> None:
        variables = certificates.variables()
        undo.enter_context(certificates.exported())
        if variables != self._variables and hasattr(huggingface_hub, "close_session"):
            huggingface_hub.close_session()  # httpx reads the bundle when a session is made
        self._variables = variables

        # By default it waits for ever on a silent connection, also on its upload threads.
        session: Any = huggingface_hub.get_session()
        undo.callback(setattr, session, "timeout", getattr(session, "timeout", None))
        session.timeout = max(1, patience())

        chosen = constants.HF_HUB_DISABLE_PROGRESS_BARS is not None or are_progress_bars_disabled()
        if not chosen and not (sys.stderr is not None and sys.stderr.isatty()):
            disable_progress_bars()
            undo.callback(enable_progress_bars)


_settings = _Settings()


def _start_afresh() -> None:
    global _settings
    _settings = _Settings()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
