"""Fetch a tokenizer's files from the Hub, through the cache that `huggingface_hub` keeps."""

import functools
from pathlib import Path

from tokenmill.errors import NotFoundError, StorageError, UsageError
from tokenmill.report import log
from tokenmill.storage import HubAddress, hub_login
from tokenmill.storage.hub_address import endpoint

_PATIENCE_SECONDS = 3  # for a Hub that does not answer, when there is a copy to fall back on


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def _current_commit(repo: str, revision: str) -> str | None:
    """Ask the Hub once, briefly and with no login. Return "" if it names no commit, and None if it
    does not answer.
    """
    from tokenmill.storage.remote import transport
    from tokenmill.storage.remote.retry import Transient

    address = f"{endpoint()}/{repo}/resolve/{revision}/tokenizer.json"
    try:
        reply = transport.send("HEAD", address, address, follow=False, wait=_PATIENCE_SECONDS)
        transport.finish(reply)
    except (Transient, StorageError):
        return None
    return reply.headers.get("X-Repo-Commit", "") if reply.status_code < 400 else ""


class HubTokenizer:
    """Reads the files of one repo. Read tokenizer.json first: it fixes the commit of the rest."""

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
        is_current = member != "tokenizer.json"  # the others are asked for by commit
        if member == "tokenizer.json":
            self._is_offline = hub.constants.HF_HUB_OFFLINE
            if isinstance(cached, str) and not self._is_offline:
                is_current = self._confirm(Path(cached).parent.name)
        elif cached is hub._CACHED_NO_EXIST:
            return None
        if isinstance(cached, str) and (self._is_offline or is_current):
            path = Path(cached)
        elif self._is_offline and member != "tokenizer_config.json":
            return None  # the other files are optional, but a missing config could change the EOS
        elif (fetched := self._fetch(member)) is None:
            return None
        else:
            path = fetched
        self.revision = path.parent.name
        return path.read_bytes()

    def _confirm(self, commit: str) -> bool:
        """Tell whether the cached `commit` is the one wanted. If the Hub is silent, go offline."""
        if self._address.is_pinned:
            return True
        if (current := _current_commit(self.repo, self.revision or "main")) is None:
            log.warning("The Hub does not answer, so the cached tokenizer %s is used.", self.name)
            self._is_offline = True
        return current == commit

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
