"""A tokenizer's files from the Hub, through the cache that `huggingface_hub` keeps.

Importing that library and asking about each file in turn takes as long as tokenising 100 MB. So a
cached copy is read at once, while plain requests ask the Hub whether it is current. Any answer but
yes leaves the job to the library, with its logins, retries and offline mode.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tokenmill.errors import StorageError, UsageError
from tokenmill.storage import HubAddress, hub_login

_PATIENCE_SECONDS = 3


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


class CachedCopy:
    """What the cache holds of a repo's main branch. Trust it only once `is_current` says so."""

    def __init__(self, repo: str, snapshot: Path) -> None:
        endpoint = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        self._url = f"{endpoint.rstrip('/')}/{repo}/resolve/main"
        self._snapshot = snapshot
        self._head = _head_requester()
        self._pool = ThreadPoolExecutor(4)
        self._checks: list[Future[bool]] = []

    @classmethod
    def find(cls, repo: str) -> "CachedCopy | None":
        # A library that is already imported costs nothing more, and may have been configured.
        configured = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HUGGINGFACE_HUB_CACHE")
        if "huggingface_hub" in sys.modules or any(map(os.environ.get, configured)):
            return None
        home = (
            os.environ.get("HF_HOME")
            or f"{os.environ.get('XDG_CACHE_HOME', '~/.cache')}/huggingface"
        )
        cache = os.path.expanduser(os.environ.get("HF_HUB_CACHE") or f"{home}/hub")
        folder = Path(cache, "models--" + repo.replace("/", "--"))
        try:
            snapshot = folder / "snapshots" / (folder / "refs" / "main").read_text()
            return cls(repo, snapshot) if (snapshot / "tokenizer.json").is_file() else None
        except (OSError, ValueError):
            return None

    def read(self, member: str) -> bytes | None:
        path = self._snapshot / member
        if not (present := path.is_file()) or member == "tokenizer.json":
            self._checks.append(self._pool.submit(self._check, member, present))
        return path.read_bytes() if present else None

    def is_current(self) -> bool:
        with self._pool:
            return all(check.result() for check in self._checks)

    def _check(self, member: str, present: bool) -> bool:
        status, commit = self._head(f"{self._url}/{member}")
        return status < 400 and commit == self._snapshot.name if present else status == 404


def _head_requester() -> Callable[[str], tuple[int, str | None]]:
    """A function from a URL to the status of a HEAD request, and the commit that answered."""
    import ssl
    from http.client import HTTPException
    from urllib import request
    from urllib.parse import urljoin

    opener = request.OpenerDirector()  # with no handler that follows redirects or raises
    opener.add_handler(request.ProxyHandler())
    opener.add_handler(request.HTTPHandler())
    opener.add_handler(request.HTTPSHandler(context=ssl.create_default_context()))

    def head(url: str, renamed: bool = False) -> tuple[int, str | None]:
        try:
            with opener.open(
                request.Request(url, method="HEAD"), timeout=_PATIENCE_SECONDS
            ) as reply:
                commit, moved = reply.headers["X-Repo-Commit"], reply.headers["Location"] or ""
                if not (commit or renamed) and moved.startswith("/") and moved[1:2] != "/":
                    return head(urljoin(url, moved), True)  # as gpt2 is to openai-community/gpt2
                return reply.status, commit
        except (OSError, ValueError, TypeError, HTTPException):
            return 599, None

    return head


class Download:
    """Fetches tokenizer.json first, and the other files at the same commit."""

    def __init__(self, repo: str, revision: str | None) -> None:
        self.repo, self.revision = repo, revision
        self.name = f"{repo}@{revision}" if revision else repo

    def read(self, member: str) -> bytes | None:
        import huggingface_hub as hub

        token = hub_login.token_for(HubAddress(self.repo, kind="models")) or False
        try:
            if member != "tokenizer.json":
                known = hub.try_to_load_from_cache(self.repo, member, revision=self.revision)
                if known is hub._CACHED_NO_EXIST:
                    return None
            path = Path(hub.hf_hub_download(self.repo, member, revision=self.revision, token=token))
        except Exception as error:
            if self._is_absent(hub, member, error):
                return None
            raise StorageError(
                f"Could not fetch {member} of the tokenizer {self.name}: {first_line(error)}\n"
                "Check the connection, or pass a folder that holds the tokenizer."
            ) from error
        self.revision = path.parent.name
        return path.read_bytes()

    def _is_absent(self, hub: Any, member: str, error: Exception) -> bool:
        from huggingface_hub import errors

        replies = (getattr(cause, "response", None) for cause in (error, error.__cause__))
        status = next((reply.status_code for reply in replies if reply is not None), None)
        unknown = (
            errors.RepositoryNotFoundError | errors.RevisionNotFoundError | errors.HFValidationError
        )
        if isinstance(error, unknown) or status in (401, 403):
            raise UsageError(
                f"The tokenizer {self.name!r} is neither a local path nor on the Hub, or it needs "
                "a login. Check the name, or run `hf auth login`."
            ) from error
        if status is not None or not isinstance(error, errors.EntryNotFoundError):
            return status == 404
        # There is no network. Whoever cached a tokenizer cached its config, if it has one; going
        # on without that could choose the wrong EOS.
        if member == "tokenizer.json":
            return bool(hub.constants.HF_HUB_OFFLINE)
        return member != "tokenizer_config.json"
