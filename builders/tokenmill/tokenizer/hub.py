"""A tokenizer's files from the Hub, through the cache that `huggingface_hub` keeps.

Importing that library and asking about each file in turn takes as long as tokenising 50 MB. So a
cached copy is read at once, while plain requests ask the Hub whether it is current. Any answer but
yes leaves the job to `hf_hub_download`.
"""

import functools
import os
import sys
from pathlib import Path
from urllib.parse import urljoin

from tokenmill.errors import NotFoundError, StorageError, UsageError
from tokenmill.report import log
from tokenmill.storage import HubAddress, hub_login, pool
from tokenmill.storage.hub_address import endpoint

_PATIENCE_SECONDS = 3  # for a Hub that does not answer, when there is a copy to fall back on


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


class CachedCopy:
    """What the cache holds of a repo's main branch. Trust it only once `is_current` says so."""

    def __init__(self, repo: str, snapshot: Path) -> None:
        self._repo, self._snapshot = repo, snapshot
        self._checks: list[pool.Task[bool]] = []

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
            self._checks.append(pool.submit(functools.partial(self._check, member, present)))
        return path.read_bytes() if present else None

    def is_current(self) -> bool:
        return all(check.result() for check in self._checks)

    def _check(self, member: str, present: bool) -> bool:
        reply = _ask(self._repo, "main", member)
        if reply is None or not present:
            return reply is not None and reply[0] == 404
        return reply[0] < 400 and reply[1] == self._snapshot.name


def _ask(repo: str, revision: str, member: str) -> tuple[int, str | None] | None:
    """One try, with no login: a file's status and the commit that answered, or None for silence."""
    from tokenmill.storage.remote import transport
    from tokenmill.storage.remote.retry import Transient

    address = f"{endpoint()}/{repo}/resolve/{revision}/{member}"
    try:
        for _ in range(2):
            reply = transport.send("HEAD", address, address, follow=False, wait=_PATIENCE_SECONDS)
            transport.finish(reply)
            commit, moved = reply.headers.get("X-Repo-Commit"), reply.headers.get("Location", "")
            if commit or not moved.startswith("/") or moved.startswith("//"):
                break
            address = urljoin(address, moved)  # as gpt2 is renamed to openai-community/gpt2
    except (Transient, StorageError):
        return None
    return reply.status_code, commit


class Download:
    """Fetches tokenizer.json first, and the other files at the same commit."""

    def __init__(self, repo: str, revision: str | None) -> None:
        self.repo, self.revision = repo, revision
        self.name = f"{repo}@{revision}" if revision else repo
        self._address = HubAddress(repo, revision, kind="models")
        self._is_offline = False

    def read(self, member: str) -> bytes | None:
        import huggingface_hub as hub
        from huggingface_hub.errors import HFValidationError

        try:
            cached = hub.try_to_load_from_cache(self.repo, member, revision=self.revision)
        except HFValidationError as error:
            raise self._unknown() from error
        if member == "tokenizer.json":
            self._is_offline = hub.constants.HF_HUB_OFFLINE or (
                isinstance(cached, str) and self._hub_is_silent()
            )
        elif cached is hub._CACHED_NO_EXIST:
            return None
        if isinstance(cached, str) and (self._is_offline or member != "tokenizer.json"):
            path = Path(cached)
        elif self._is_offline and member != "tokenizer_config.json":
            return None  # only without the config could the wrong EOS be chosen
        elif (fetched := self._fetch(member)) is None:
            return None
        else:
            path = fetched
        self.revision = path.parent.name
        return path.read_bytes()

    def _hub_is_silent(self) -> bool:
        if self._address.is_pinned or _ask(self.repo, self.revision or "main", "tokenizer.json"):
            return False
        log.warning("The Hub does not answer, so the cached tokenizer %s is used.", self.name)
        return True

    def _fetch(self, member: str) -> Path | None:
        from tokenmill.storage.remote import hub_client
        from tokenmill.storage.remote.failures import RefusedError

        api = hub_client.api(hub_login.token_for(self._address) or False)
        fetch = functools.partial(api.hf_hub_download, self.repo, member, revision=self.revision)
        try:
            return Path(hub_client.call(self._address.url, fetch))
        except NotFoundError:
            return None
        except RefusedError as error:
            answer = error.answer
            if answer.code == "RepoNotFound" or (answer.status == 401 and not answer.code):
                raise self._unknown(f" The Hub answered {answer}.") from None
            if answer.status in (401, 403, 404):
                raise UsageError(f"The tokenizer {self.name!r} was refused. {error}") from None
            cause = str(error)
        except UsageError:
            raise
        except StorageError as error:
            cause = str(error)
        except (OSError, ValueError) as error:
            cause = first_line(error)
        raise StorageError(
            f"Could not fetch {member} of the tokenizer {self.name}: {cause}\n"
            "Check the connection, or pass a folder that holds the tokenizer."
        )

    def _unknown(self, said: str = "") -> UsageError:
        return UsageError(
            f"The tokenizer {self.name!r} is neither a local path nor on the Hub, or it needs "
            f"a login.{said} Check the name, or run `hf auth login`."
        )
