"""Send single HTTP requests, and find out exactly which bytes each reply holds."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import requests
import urllib3

from tokenmill import __version__
from tokenmill.errors import StorageError
from tokenmill.storage.locations import shown
from tokenmill.storage.remote import certificates, failures
from tokenmill.storage.remote.failures import Answer, classifying
from tokenmill.storage.remote.retry import Transient, stall_seconds
from tokenmill.storage.remote.server import Body

Response = requests.Response

_SMALL_BODY = 1 << 16


@functools.cache
def _session(process: int) -> requests.Session:
    """Make a process's session. A forked child must not share its parent's connections."""
    session = requests.Session()
    session.headers["User-Agent"] = f"tokenmill/{__version__}"
    session.headers["Accept-Encoding"] = "identity"
    for prefix in ("http://", "https://"):
        session.mount(prefix, requests.adapters.HTTPAdapter(pool_maxsize=64))
    return session


@contextlib.contextmanager
def _sending(url: str) -> Iterator[None]:
    try:
        with classifying(url):
            yield
    except ValueError:  # how the standard library refuses a redirect's address
        raise StorageError(f"{shown(url)} is, or redirects to, an invalid URL.") from None
    except (OSError, urllib3.exceptions.HTTPError) as error:
        raise Transient(f"the connection dropped ({type(error).__name__})") from None


def finish(response: Response) -> None:
    """Close a reply. Reading what is left of a small one keeps its connection for reuse."""
    if (left := response.raw.length_remaining) is not None and left <= _SMALL_BODY:
        response.raw.drain_conn()
    response.close()


def send(
    method: str,
    address: str,
    url: str,
    *,
    start: int = 0,
    stop: int | None = None,
    token: str | None = None,
    follow: bool = True,
    wait: float | None = None,
) -> Response:
    """Ask `address` for the file that messages call `url`. The body is left unread.

    `wait` is how long the server may be silent, if not as long as usual.
    """

    def authorise(request: Any) -> Any:  # `requests` drops it on a redirect to another origin
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    last = "" if stop is None else stop - 1
    wait, trusted = wait or stall_seconds(), certificates.bundle()
    with _sending(url):
        response = _session(os.getpid()).request(
            method,
            address,
            headers={"Range": f"bytes={start}-{last}"} if start or stop else None,
            auth=authorise if token else None,
            stream=True,
            allow_redirects=follow,
            timeout=(min(10, wait), wait),
            verify=trusted or True,
        )
    if not response.ok and Answer.of_response(response).may_pass:
        raise refusal(response, url)
    return response


def content(response: Response, url: str) -> bytes:
    with response, _sending(url):
        return response.content


def refusal(response: Response, url: str) -> Exception:
    finish(response)
    return failures.refusal(Answer.of_response(response), url)


def unquoted(etag: str) -> str:
    return etag.removeprefix("W/").strip('"')


def body(response: Response, url: str, start: int) -> Body:
    """Wrap the reply to a GET from byte `start`, after checking which bytes it holds."""
    headers, status = response.headers, response.status_code
    version = unquoted(headers.get("ETag", "")) or headers.get("Last-Modified", "")
    stated = re.fullmatch(r"bytes (\d{1,19})?\S*/(\d{1,19}|\*)", headers.get("Content-Range", ""))
    size = int(stated[2]) if stated and stated[2] != "*" else None

    broken: list[Transient] = []

    def read(count: int) -> bytes:
        """Read up to `count` bytes. Those that came before a failure are returned before it."""
        parts = []
        try:
            with _sending(url):
                while count and not broken and (part := response.raw.read1(count, False)):
                    parts.append(part)
                    count -= len(part)
        except Transient as failure:
            broken.append(failure)
        if broken and not parts:
            raise broken[0]
        return b"".join(parts)

    if status == 416:  # the range begins at or past the end
        finish(response)
        return Body(start, size if start else 0, "", lambda count: b"", lambda: None)
    if status == 200 and not stated:
        return Body(0, response.raw.length_remaining, version, read, response.close)
    if status not in (200, 206):
        raise refusal(response, url)
    if not (stated and stated[1]) or int(stated[1]) > start:
        response.close()
        raise Transient("the server sent other bytes than those asked for")
    return Body(int(stated[1]), size, version, read, response.close)
