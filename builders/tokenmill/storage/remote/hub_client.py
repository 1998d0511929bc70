"""Calls to `huggingface_hub`, with our patience, certificates and messages.

The library sends through one session: from `requests` up to release 0.36, and from httpx since.
Both have a `send`, which is wrapped here. Inside `call`, and only there, a request that reads is
tried again by our rules, so a long listing goes on from the page that failed, and a link to the
next page stays on the server that was asked. A mirror passes on links to the Hub itself.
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
    """A client of the endpoint that the environment names now, rather than at its import."""
    return huggingface_hub.HfApi(endpoint=endpoint(), token=token)


def call(url: str, attempt: Callable[[], T], verb: str = "read") -> T:
    """Run `attempt` until it succeeds or fails for good. Messages say "Cannot `verb` `url`"."""
    if is_offline():
        raise OfflineError(f"Cannot {verb} {shown(url)} while HF_HUB_OFFLINE is set. Unset it.")

    def once() -> T:
        _wrap(huggingface_hub.get_session())
        with classifying(url, verb):
            return attempt()

    outer = _current.set((url, verb))
    try:
        with _settings.applied():
            return retrying(url, once, verb)
    finally:
        _current.reset(outer)


def _wrap(session: Any) -> None:
    if "send" in vars(session):
        return
    plain = session.send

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
            if following := response.links.get("next", {}).get("url"):
                here = urlsplit(str(response.url))._replace(query=urlsplit(following).query)
                response.headers["Link"] = f'<{here.geturl()}>; rel="next"'
            return response

        return retrying(url, attempt, verb) if only_reads else plain(request, **options)

    session.send = send


def _limit_silence(request: Any, options: dict[str, Any], seconds: float) -> None:
    if hasattr(request, "extensions"):  # httpx
        request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), seconds)
    else:
        options["timeout"] = seconds


class _Settings:
    """What the library keeps for the whole process. It is put back when our last call ends."""

    def __init__(self) -> None:
        self._lock, self._calls, self._undo = threading.Lock(), 0, contextlib.ExitStack()
        self._variables: dict[str, str] = {}  # that the library's session was made with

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
