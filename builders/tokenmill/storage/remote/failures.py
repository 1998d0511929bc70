"""Decide whether a failed request is worth trying again, and explain it to the user if not.

Requests go through `requests` (ranges and listings), `huggingface_hub` (tokenizers and pushes) and
fsspec's drivers (buckets). `client_errors.py` knows their exception types. Their messages quote
URLs with signatures, so their exceptions are never chained to ours, and what we quote is scrubbed.
"""

import contextlib
import email.utils
import re
import ssl
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokenmill.errors import NotFoundError, StorageError, TokenmillError
from tokenmill.report import printable
from tokenmill.storage.hub_address import HubAddress, endpoint
from tokenmill.storage.locations import is_hub, scheme, shown
from tokenmill.storage.remote.client_errors import Trouble, troubles
from tokenmill.storage.remote.retry import Transient

LOG_IN = "run `hf auth login`, or set HF_TOKEN"
ABSENT_OR_PRIVATE = "answers 403 for files that are absent or private. Such files count as absent"

_PASSING = {408, 425, 429, *range(500, 600)} - {501, 505}


@dataclass(frozen=True)
class Answer:
    """A server's reply to a failed request, in one form for all the client libraries."""

    status: int
    code: str = ""  # the Hub's X-Error-Code, or S3's
    message: str = ""  # the server's own words, safe to print
    wait: float = 0  # the seconds that its headers ask for

    @classmethod
    def of_response(cls, response: Any, message: str | None = None) -> "Answer":
        headers = response.headers
        return cls(
            response.status_code,
            headers.get("X-Error-Code", ""),
            scrubbed(message or headers.get("X-Error-Message", "")),
            _asked_wait(response),
        )

    @classmethod
    def of_error(cls, error: BaseException | None) -> "Answer | None":
        while error is not None:
            response = getattr(error, "response", None)
            if hasattr(response, "status_code"):
                return cls.of_response(response, getattr(error, "server_message", None))
            if isinstance(response, dict):  # botocore
                status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
                if status:
                    return cls(status, response.get("Error", {}).get("Code", ""), scrubbed(error))
            if isinstance(status := getattr(error, "code", None), int):  # gcsfs
                return cls(status, message=scrubbed(error))
            error = error.__cause__
        return None

    @property
    def may_pass(self) -> bool:
        return self.status in _PASSING

    def __str__(self) -> str:
        return f"{self.status} ({self.message})" if self.message else str(self.status)


class RefusedError(StorageError):
    """A server refused a request, and trying again would not help."""

    def __init__(self, message: str, answer: Answer | None = None) -> None:
        super().__init__(message)
        self.answer = answer or Answer(0)


class UnlistableError(StorageError):
    """The caller may not list a folder, though it may be allowed to read the files in it."""

    def __init__(self, folder: str) -> None:
        super().__init__(
            f"The server refuses to list {shown(folder)}, so its files would be left out. Get the "
            "right to list it, or name the files or folders that you want."
        )
        self.folder = folder


def scrubbed(text: object) -> str:
    """Shorten a server's or client's message to one line, without URLs' logins and queries."""
    line = " ".join(re.sub(r"(?<=://)[^/\s]*@|\?\S+", "", str(text)).split())
    return printable(line[:400]).rstrip(".")


def _asked_wait(response: Any) -> float:
    """Read the seconds to wait from a reply's RateLimit and Retry-After headers."""
    limit = re.search(r"\br=0\s*;\s*t=(\d{1,9})", response.headers.get("RateLimit", ""))
    after = response.headers.get("Retry-After", "").strip()
    wait = float(limit[1]) if limit and response.status_code == 429 else 0
    with contextlib.suppress(ValueError, OverflowError):
        if after.isdigit():
            return max(wait, float(after))
        return max(wait, email.utils.parsedate_to_datetime(after).timestamp() - time.time())
    return wait


def refusal(answer: Answer, url: str, verb: str = "read") -> Exception:
    """Return the exception for an answer: `Transient`, `NotFoundError` or `RefusedError`."""
    if answer.may_pass:
        return Transient(f"the server answered {answer}", answer.wait)
    # To a reader, a repo or revision that is missing is a wrong address, and not an absent file.
    is_address = verb == "read" and answer.code in ("RepoNotFound", "RevisionNotFound")
    if answer.status in (404, 410) and not is_address:
        if verb == "read":
            return NotFoundError(f"{shown(url)} does not exist.")
        return NotFoundError(f"Cannot {verb} {shown(url)}: the server answered {answer}.")
    if is_hub(url):
        cause = f"the Hub answered {answer}.{_hub_advice(answer, url, verb)}"
    elif answer.status in (401, 403):
        cause = (
            f"the server answered {answer}. Log in through ~/.netrc or the URL; "
            "if the URL is signed, it may have expired."
        )
    else:
        cause = f"the server answered {answer}. Check the address."
    return RefusedError(f"Cannot {verb} {shown(url)}: {cause}", answer)


def _hub_advice(answer: Answer, url: str, verb: str) -> str:
    address = HubAddress.of(url)
    if answer.code == "GatedRepo":
        page = f"{shown(endpoint())}/{address.site_path}"
        return f" The repo is gated. Accept its terms at {page}, then {LOG_IN}."
    if answer.code == "RevisionNotFound":
        return f" The repo has no branch, tag or commit {address.revision or 'main'!r}."
    if verb == "read" and (answer.code == "RepoNotFound" or answer.status == 401):
        subject = "The repo" if answer.code else "It refused your token, or the repo"
        hint = f" A dataset is written hf://datasets/{address.repo}."
        hint = hint if address.kind == "models" else ""
        return f" {subject} does not exist, or is private. If it is private, {LOG_IN}.{hint}"
    if answer.status in (401, 403):
        return f" If your token may not {verb} this repo, {LOG_IN}."
    return ""


def classify(
    error: Exception, url: str, verb: str = "read", unrelated: BaseException | None = None
) -> Exception | None:
    """Translate a client's exception into ours. Return None if it is not about a request.

    `unrelated` is an exception that was being handled already when the request was made.
    """
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause is not unrelated:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    found = troubles(*causes)

    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            variable = "AWS_CA_BUNDLE" if scheme(url).startswith("s3") else "REQUESTS_CA_BUNDLE"
            reason = getattr(cause, "verify_message", "its certificate is not accepted")
            return StorageError(
                f"Cannot trust the server of {shown(url)}: {reason}. "
                f"If it uses your organisation's certificates, set {variable}."
            )
    if Trouble.REDIRECT_LOOP in found:
        return StorageError(f"{shown(url)} redirects in a circle. Check the address.")
    if answer := Answer.of_error(error):
        return refusal(answer, url, verb)
    if Trouble.INVALID_URL in found:
        return StorageError(f"{shown(url)} is, or redirects to, an invalid URL.")
    if Trouble.NOT_JSON in found:  # as from a portal that wants a login
        return Transient("the reply is not what was asked for", unreachable=True)

    said = (c.strerror for c in reversed(causes) if isinstance(c, OSError) and c.strerror)
    reason = scrubbed(next(said, "") or type(error).__name__)
    if Trouble.UNREACHABLE in found:
        return Transient(f"no connection ({reason})", unreachable=True)
    if Trouble.STALLED in found:
        return Transient(f"the connection stalled ({reason})")
    if Trouble.INSECURE in found:
        return Transient(f"no secure connection ({reason})", unreachable=True)
    return Transient(f"the connection dropped ({reason})") if Trouble.DROPPED in found else None


@contextlib.contextmanager
def classifying(url: str, verb: str = "read") -> Iterator[None]:
    """Turn the failure of a request made inside into ours. Any other exception passes."""
    unrelated = sys.exception()
    try:
        yield
    except (TokenmillError, Transient):
        raise
    except Exception as error:
        if failure := classify(error, url, verb, unrelated):
            raise failure from None
        raise
