"""Which token a request to the Hub carries.

A `token=` argument has to reach reads that happen long after the call, on other threads and in
other processes. So a `HubLogin` remembers the repos that were opened inside its `with` block, and
answers for them for as long as it, or an unpickled copy, is alive. Locations never hold a token.
"""

import contextvars
import weakref
from typing import Any

from tokenmill.errors import UsageError
from tokenmill.storage.hub_address import HubAddress

_entered: contextvars.ContextVar[tuple["HubLogin", ...]] = contextvars.ContextVar(
    "hub_logins", default=()
)
_by_repo: dict[str, list[weakref.ref["HubLogin"]]] = {}  # the latest is last


class HubLogin:
    """`token` is as in `datasets`: a token, True for the saved one, or False for none at all.

    None leaves the choice as it was.
    """

    def __init__(self, token: str | bool | None = None, repos: tuple[str, ...] = ()) -> None:
        if isinstance(token, str):
            token = token.strip()
            is_valid = bool(token) and token.isascii() and token.isprintable()
        else:
            is_valid = token is None or isinstance(token, bool)
        if not is_valid:
            raise UsageError("token must be a Hub token such as 'hf_...', True or False.")
        self.token = token
        self._repos: set[str] = set()
        for repo in repos:
            self._adopt(repo)

    def __reduce__(self) -> tuple[Any, ...]:
        return HubLogin, (self.token, tuple(sorted(self._repos)))

    def __enter__(self) -> "HubLogin":
        if self.token is not None:
            _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        if self.token is not None:
            _entered.set(_entered.get()[:-1])

    def _adopt(self, repo: str) -> None:
        self._repos.add(repo)
        others = [other for other in _by_repo.get(repo, ()) if other() not in (None, self)]
        _by_repo[repo] = [*others, weakref.ref(self)]


def is_active() -> bool:
    return bool(_entered.get())


def adopt(address: HubAddress) -> None:
    """Let the login whose block this is, if any, answer for a repo from now on."""
    if logins := _entered.get():
        logins[-1]._adopt(address.site_path)


def token_for(address: HubAddress) -> str | None:
    adopt(address)
    logins = (reference() for reference in reversed(_by_repo.get(address.site_path, ())))
    login = _entered.get()[-1] if is_active() else next(filter(None, logins), None)
    given = login.token if login else None
    if isinstance(given, str):
        return given
    from huggingface_hub import constants, get_token

    if given is False or (given is None and constants.HF_HUB_DISABLE_IMPLICIT_TOKEN):
        return None
    return get_token()
