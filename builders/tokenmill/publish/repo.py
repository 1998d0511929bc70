"""A dataset repository on the Hub as the target of a sync, within the Hub's limits.

Files that have to be made first are written to a scratch folder, uploaded and deleted in lots, so
scratch holds `SCRATCH_BYTES` and one more file at most. Each commit names its parent: one whose
reply was lost cannot be applied twice, and nobody else's commit is overwritten.
"""

import functools
import os
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from huggingface_hub import (
    CommitOperationAdd,
    CommitOperationDelete,
    DatasetInfo,
    get_session,
    get_token,
)
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    validate_repo_id,
)

from tokenmill import storage
from tokenmill.errors import NotFoundError, StorageError, TokenmillError, UsageError
from tokenmill.output.commit import NewFile
from tokenmill.publish.sync import PushStep
from tokenmill.report import log, progress
from tokenmill.storage import HubAddress
from tokenmill.storage.remote import hub_client
from tokenmill.storage.remote.failures import LOG_IN, Answer, RefusedError, classify, scrubbed
from tokenmill.storage.remote.retry import Transient

T = TypeVar("T")

COMMIT_FILES = 100
COMMITS_AN_HOUR = 120
FILE_BYTES = 500 * 10**9
SCRATCH_BYTES = 1 << 30

_BYTES_TO_A_COMMIT = 8 << 30  # so that a kill costs little work
_INLINE_BYTES = 10_000_000  # a smaller file may travel inside the commit itself
_INLINE_BYTES_TO_A_COMMIT = 64 << 20
_HOUR = 3600
_LONGEST_WAIT_HOURS = 3  # for one commit
_STATED_WAIT = re.compile(r"retry this action in \D{0,20}(\d{1,6}) (second|minute|hour|day)")


class _CommitLimit(RefusedError):
    """A quota that takes up to an hour to refill, far longer than an outage is waited for."""

    def __init__(self, url: str, answer: Answer, wait: float) -> None:
        super().__init__(
            f"Cannot push to {url}: the Hub answered {answer}. Run the command again later: "
            "it resumes.",
            answer,
        )
        self.wait = wait


def _stated_wait(answer: Answer) -> float:
    """Read the wait from the Hub's message, since its headers are about another quota."""
    match = _STATED_WAIT.search(answer.message)
    seconds = {"second": 1, "minute": 60, "hour": _HOUR, "day": 24 * _HOUR}
    return max(1, int(match[1]) * seconds[match[2]]) if match else 0


class HubRepo:
    def __init__(self, repo_id: str, scratch: str, *, public: bool, dry_run: bool) -> None:
        """Find the repository's latest commit. Nothing is created yet."""
        self._api, self._scratch, self._public = hub_client.api(), scratch, public
        self.atomic = COMMIT_FILES
        full_id = _checked_id(repo_id)
        self.name = HubAddress(full_id).url
        if not get_token() and not (dry_run and "/" in full_id):
            raise StorageError(f"Cannot push to {self.name} without logging in: {LOG_IN}.")
        if "/" not in full_id:
            full_id = f"{self._call(self._api.whoami)['name']}/{full_id}"
        self.name = HubAddress(full_id).url
        self.repo_id: str | None = full_id
        self._where: dict[str, Any] = {"repo_id": full_id, "repo_type": "dataset"}
        self._commit_times: deque[float] = deque(maxlen=COMMITS_AN_HOUR)
        self.commit: str | None = None
        try:
            self._look()
        except NotFoundError:
            pass
        except StorageError:
            if get_token():  # without one, an absent repository is a 401
                raise

    def _call(self, attempt: Callable[[], T]) -> T:
        def explained() -> T:
            try:
                return attempt()
            except (ValueError, RuntimeError) as error:  # how the client reports a refused file
                if isinstance(error, TokenmillError) or classify(error, self.name):
                    raise
                raise StorageError(f"Cannot push to {self.name}: {scrubbed(error)}.") from None

        return hub_client.call(self.name, explained, "push to")

    def _moved(self) -> StorageError:
        return StorageError(
            f"Cannot push to {self.name}: someone else has committed to it since this push began. "
            "Run the command again to resume."
        )

    def _info(self) -> DatasetInfo:
        return self._api.dataset_info(self._where["repo_id"], expand=["sha", "private"])

    def _look(self) -> None:
        info = self._call(self._info)
        if not (self._public or info.private):
            raise UsageError(
                f"{self.name} exists and is public, so nothing was pushed. Pass --public to let "
                "anyone read this data, or make the repository private in its settings."
            )
        if self._public and info.private:
            raise UsageError(
                f"{self.name} exists and is private, so nothing was pushed. Leave out --public, or "
                "make it public in its settings, which also shows all its earlier commits."
            )
        self.commit = info.sha

    @property
    def url(self) -> str:
        return HubAddress(self._where["repo_id"], self.commit).url

    @functools.cached_property
    def _files(self) -> dict[str, storage.File]:
        return {file.name: file for file in storage.list_files(self.url)} if self.commit else {}

    def names(self) -> Collection[str]:
        return self._files

    def read(self, name: str) -> bytes:
        return storage.read_bytes(self._files[name].url)

    def holds(self, item: NewFile) -> bool:
        file = self._files[item.name]
        if file.size != item.size:
            return False
        as_git_blob = b"blob %d\0" % file.size
        if len(file.version) == 40:
            return file.version == item.hash("sha1", as_git_blob)
        return any(file.version == item.hash("sha256", prefix) for prefix in (b"", as_git_blob))

    def prepare(self, items: Collection[NewFile], card: str) -> None:
        """Refuse now what the Hub would refuse after the upload, then create the repository."""
        for item in items:
            if (item.size or 0) > FILE_BYTES:
                raise UsageError(
                    f"{item.name} is larger than the Hub's limit of 500 GB a file. "
                    "Build with a smaller --shard-tokens."
                )
        self._call(functools.partial(_validate_card, self._api.endpoint, card))
        if self.commit is None:
            # Someone may have made it since `_look`, and the plan has not seen its files.
            self._call(
                lambda: self._api.create_repo(
                    **self._where, private=not self._public, exist_ok=True
                )
            )
            self._look()
            if any(file.name != ".gitattributes" for file in storage.list_files(self.url)):
                raise self._moved()

    def apply(self, step: PushStep) -> None:
        title, changes, together = step
        operations: list[Any] = []
        staged: list[Any] = []
        sizes: Counter[str] = Counter()
        with progress("Uploading", len(changes), "files") as advance:
            for number, change in enumerate(changes, 1):
                if isinstance(change, str):
                    operations.append(CommitOperationDelete(change, is_folder=False))
                else:
                    path = change.path or self._stage(change)
                    operations.append(CommitOperationAdd(change.name, path))
                    staged.append(operations[-1])
                    size = os.path.getsize(path)
                    sizes.update(
                        all=size,
                        inline=size if size < _INLINE_BYTES else 0,
                        scratch=0 if change.path else size,
                    )
                full = (
                    sizes["all"] >= _BYTES_TO_A_COMMIT
                    or sizes["inline"] >= _INLINE_BYTES_TO_A_COMMIT
                )
                ends = (
                    number == len(changes)
                    or len(operations) == self.atomic
                    or (full and not together)
                )
                if ends or sizes["scratch"] >= SCRATCH_BYTES:
                    self._upload(staged)
                    staged, sizes["scratch"] = [], 0
                if ends:
                    self._commit(operations, title)
                    advance(len(operations))
                    operations, sizes = [], Counter()

    def _stage(self, item: NewFile) -> str:
        path = os.path.join(self._scratch, item.name.replace("/", "--"))
        with storage.atomic_write(path) as file:
            item.write(file)
        return path

    def _upload(self, additions: list[Any]) -> None:
        """Send the big files ahead of their commit. Small ones wait for it in memory."""
        paths = [addition.path_or_fileobj for addition in additions]
        self._call(functools.partial(self._send, additions))
        for addition, path in zip(additions, paths, strict=True):
            # The client has no public way to tell, before the commit, that a file will be dropped.
            if getattr(addition, "_should_ignore", False):
                raise UsageError(
                    f"The .gitignore of {self.name} matches {addition.path_in_repo}, which the Hub "
                    "would drop in silence. Remove that pattern, and run the command again."
                )
            if os.path.dirname(path) == self._scratch:
                if addition.path_or_fileobj:
                    addition.path_or_fileobj = storage.read_bytes(path)
                storage.remove(path)

    def _send(self, additions: list[Any]) -> None:
        try:
            self._api.preupload_lfs_files(**self._where, additions=additions)
        except ConnectionError as error:
            # The Xet client reports every failure so, a refusal too, and drops the Hub's message.
            # Asking for the upload token ourselves brings that message, if that is what failed.
            token = f"{self._api.endpoint}/api/datasets/{self.repo_id}/xet-write-token/main"
            hf_raise_for_status(get_session().get(token, headers=build_hf_headers()))
            raise Transient(f"the upload failed ({scrubbed(error)})") from None

    def _commit(self, operations: list[Any], title: str) -> None:
        self._keep_pace()
        parent, tried = self.commit, False
        # The mark tells our commit from any other if its reply is lost.
        title = f"{title} (tokenmill {os.urandom(4).hex()})"

        def attempt() -> str:
            nonlocal tried
            if tried and self._info().sha != parent:
                latest = self._api.list_repo_commits(**self._where)[0]
                if latest.title != title:
                    raise self._moved()
                return latest.commit_id
            tried = True
            try:
                made = self._api.create_commit(
                    **self._where, operations=operations, commit_message=title, parent_commit=parent
                )
            except OSError as error:
                answer = Answer.of_error(error) or Answer(0)
                if answer.status == 412:
                    raise self._moved() from None
                if answer.status == 429 and (wait := max(answer.wait, _stated_wait(answer))):
                    raise _CommitLimit(self.name, answer, wait) from None
                raise
            return str(made.oid)

        waited = 0.0
        while True:
            try:
                self.commit = self._call(attempt)
                break
            except _CommitLimit as limit:
                if (waited := waited + limit.wait) > _LONGEST_WAIT_HOURS * _HOUR:
                    raise
                log.warning(
                    "The Hub answered %s. Waiting %.0f s; if you stop, the same command resumes.",
                    *(limit.answer, limit.wait),
                )
                time.sleep(limit.wait)
        self._commit_times.append(time.monotonic())

    def _keep_pace(self) -> None:
        if len(self._commit_times) == COMMITS_AN_HOUR:
            wait = self._commit_times[0] + _HOUR - time.monotonic()
            if wait > 0:
                log.info("Waiting %.0f s, to stay under the Hub's limit on commits an hour.", wait)
                time.sleep(wait)


def _checked_id(repo_id: str) -> str:
    name = str(repo_id).rstrip("/")
    if re.fullmatch("hf://datasets/[^/]+", name):  # no owner, so not an address that can be read
        name = name.rpartition("/")[2]
    if address := HubAddress.parse(name):
        if address != HubAddress(address.repo):
            raise UsageError(
                f"{address.url} is not a repository's name: a push goes to the whole of a "
                f"dataset, on its main branch. Write {address.repo}."
            )
        return address.repo
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise UsageError(
            f"{storage.shown(name)!r} is not a repository's "
            "name. Write OWNER/NAME, with letters, digits and - _ . only."
        ) from None
    return name


def _validate_card(endpoint: str, card: str) -> None:
    """Ask the Hub at `endpoint` to check a card. `DatasetCard.validate` ignores HF_ENDPOINT."""
    reply = get_session().post(
        f"{endpoint}/api/validate-yaml",
        json={"content": card, "repoType": "dataset"},
        headers=build_hf_headers(),
    )
    if reply.status_code == 400:
        errors = "".join(f"\n- {error.get('message')}" for error in reply.json().get("errors", []))
        raise UsageError(f"The Hub refuses the card, so nothing was pushed.{errors}")
    hf_raise_for_status(reply)
