"""Files on the Hugging Face Hub, always at a fixed commit.

The Hub limits API calls and file look-ups, but not requests to the signed link that a look-up
returns. So pinning costs one API call, and a big file one look-up, however many ranges are read
from it. `hub_listing.py` lists folders.
"""

import contextlib
import functools
import json
import os
import threading
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from tokenmill.errors import NotFoundError
from tokenmill.storage import hub_login
from tokenmill.storage.hub_address import COMMIT, HubAddress, endpoint
from tokenmill.storage.locations import File
from tokenmill.storage.remote import hub_listing, transport
from tokenmill.storage.remote.retry import Transient, retrying
from tokenmill.storage.remote.server import Body, Expected

_WORTH_A_LINK = 1 << 20  # a larger file is read in several ranges

entries = hub_listing.entries


def _revision(place: HubAddress) -> str:
    return quote(place.ref, safe="")


def _resolve(place: HubAddress) -> str:
    return f"{endpoint()}/{place.site_path}/resolve/{_revision(place)}/{quote(place.path)}"


def _is_own(address: str) -> bool:
    return urlsplit(address)[:2] == urlsplit(endpoint())[:2]


def _send(method: str, address: str, url: str, **options: Any) -> transport.Response:
    token = hub_login.token_for(HubAddress.of(url)) if _is_own(address) else None
    return transport.send(method, address, url, token=token, **options)


def _commit_of(place: HubAddress, url: str) -> str:
    """Ask which commit a revision names. A plain request avoids the slow import of `HfApi`."""
    address = f"{endpoint()}/api/{place.kind}/{place.repo}/revision/{_revision(place)}?expand=sha"
    response = _send("GET", address, url)
    if not response.ok:
        raise transport.refusal(response, url)
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        if found := COMMIT.fullmatch(json.loads(transport.content(response, url))["sha"]):
            return found[0]
    raise Transient("the reply is not the Hub's", unreachable=True)


def pin(url: str) -> str:
    place = HubAddress.parse(url)
    assert place
    hub_login.adopt(place)
    if place.is_pinned:
        return place.url
    return place.at(retrying(url, lambda: _commit_of(place, url))).url


@dataclass
class _Link:
    """The signed address of a file's bytes, which the threads of a process share."""

    address: str | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@functools.lru_cache(maxsize=8192)
def _link(address: str, process: int) -> _Link:
    return _Link()


def _look_up(place: HubAddress, url: str) -> tuple[File, str]:
    """Ask the Hub for a file's size and version, and for the address of its bytes."""
    address = _resolve(place)
    for _ in range(10):  # a renamed repo, or a small file, redirects within the Hub
        response = _send("HEAD", address, url, follow=False)
        if not response.ok:
            raise transport.refusal(response, url)
        transport.finish(response)
        headers = response.headers
        if response.is_redirect:
            address = urljoin(address, headers["Location"])
        size = headers.get("X-Linked-Size", "")
        if not (size or response.is_redirect):
            size = headers.get("Content-Length", "")
        if size.isdecimal():
            version = transport.unquoted(headers.get("X-Linked-ETag") or headers.get("ETag", ""))
            return File(url, place.path.rpartition("/")[2], int(size), version), address
        if not response.is_redirect:
            break
    raise Transient("the Hub did not state the file's size")


def stat(url: str) -> File | None:
    place = HubAddress.of(url)
    if not place.path:
        return None
    try:
        file, address = retrying(url, lambda: _look_up(place, url))
    except NotFoundError:
        return None
    _link(_resolve(place), os.getpid()).address = address
    return file


def get(expected: Expected, start: int, stop: int | None) -> Body:
    url, place = expected.url, HubAddress.of(expected.url)
    address, link = _resolve(place), _link(_resolve(place), os.getpid())
    with link.lock:
        if not link.address and (expected.size or 0) > _WORTH_A_LINK:
            link.address = _look_up(place, url)[1]
        linked = link.address
    response = _send("GET", linked or address, url, start=start, stop=stop)
    if linked and linked != address and not response.ok and response.status_code != 416:
        transport.finish(response)  # the link has expired
        link.address = None
        response = _send("GET", address, url, start=start, stop=stop)
    if not response.ok and response.status_code != 416:
        raise transport.refusal(response, url)
    # A commit never changes, and the ETag of a link is not the one in listings.
    return replace(transport.body(response, url, start), version="")
