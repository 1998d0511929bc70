"""Files on the Hugging Face Hub, always at a fixed commit.

The Hub limits API calls and file look-ups, but not requests to the signed link that a look-up
returns. So pinning costs one API call, a listing one for each 1,000 entries, and a big file one
look-up, however many ranges are read from it.
"""

import functools
import json
import os
import re
import threading
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from huggingface_hub import constants

from tokenmill.errors import NotFoundError, StorageError
from tokenmill.report import printable
from tokenmill.storage import hub_login
from tokenmill.storage.hub_address import COMMIT, HubAddress, endpoint
from tokenmill.storage.locations import File
from tokenmill.storage.remote import transport
from tokenmill.storage.remote.retry import Transient, retrying, shown
from tokenmill.storage.remote.server import Body, Target

_PINNED = re.compile(r"hf://datasets/\w[\w.-]*/[\w.-]+@[0-9a-f]{40}(?:/[^/.][^/]*)*")
_WORTH_A_LINK = 1 << 20
_LOG_IN = "run `hf auth login`, or set HF_TOKEN"


def _parse(url: str) -> HubAddress:
    place = HubAddress.parse(url)
    assert place
    return place


def _revision(place: HubAddress) -> str:
    return quote((place.revision or "main").replace("~parquet", "refs/convert/parquet"), safe="")


def _page(place: HubAddress) -> str:
    return f"{endpoint()}/{place.site_path}"


def _resolve(place: HubAddress) -> str:
    return f"{_page(place)}/resolve/{_revision(place)}/{quote(place.path)}"


def _api(place: HubAddress, route: str) -> str:
    return f"{endpoint()}/api/{place.kind}/{place.repo}/{route}/{_revision(place)}"


def _is_own(address: str) -> bool:
    return urlsplit(address)[:2] == urlsplit(endpoint())[:2]


def _send(method: str, address: str, url: str, **options: Any) -> transport.Response:
    if constants.HF_HUB_OFFLINE:
        raise StorageError(f"Cannot read {shown(url)} while HF_HUB_OFFLINE is set. Unset it.")
    token = hub_login.token_for(_parse(url)) if _is_own(address) else None
    return transport.send(method, address, url, token=token, **options)


def _refusal(response: transport.Response, place: HubAddress, url: str) -> StorageError:
    status, code = response.status_code, response.headers.get("X-Error-Code")
    if code == "GatedRepo":
        cause = f"the repo is gated. Accept its terms at {shown(_page(place))}, then {_LOG_IN}"
    elif code == "RevisionNotFound":
        cause = f"the repo has no branch, tag or commit {printable(place.revision or 'main')!r}"
    elif "Invalid credentials" in response.headers.get("X-Error-Message", ""):
        cause = f"the Hub refused your token. Make a new one, then {_LOG_IN}"
    elif code == "RepoNotFound" or status == 401:
        cause = f"the repo does not exist, or is private. If it is private, {_LOG_IN}"
        if place.kind == "models":
            cause += f". A dataset is written hf://datasets/{place.repo}"
    elif status == 403:
        cause = f"the Hub denied access (403). With a token that may read the repo, {_LOG_IN}"
    else:
        return transport.refusal(response, url)
    transport.finish(response)
    return StorageError(f"Cannot read {shown(url)}: {cause}.")


def _ask(address: str, place: HubAddress, url: str, parse: Any) -> tuple[Any, str | None]:
    """One page from the API, parsed, and the address of the next."""

    def attempt() -> tuple[Any, str | None]:
        response = _send("GET", address, url)
        if not response.ok:
            raise _refusal(response, place, url)
        following = response.links.get("next", {}).get("url")
        data = transport.content(response, url)
        try:
            return parse(json.loads(data)), following and urljoin(address, following)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise Transient("the reply is not the Hub's", unreachable=True) from None

    return retrying(url, attempt)


def _commit_of(info: Any) -> str:
    if not COMMIT.fullmatch(info["sha"]):
        raise ValueError
    return str(info["sha"])


def pin(url: str) -> str:
    if _PINNED.fullmatch(url) and not hub_login.is_active():
        return url
    hub_login.adopt(place := _parse(url))
    if not place.is_pinned:
        commit, _ = _ask(_api(place, "revision") + "?expand=sha", place, url, _commit_of)
        place = place.at(commit)
    return place.url


def entries(url: str, recursive: bool) -> dict[str, File | None]:
    place = _parse(url)
    prefix = place.path and place.path + "/"

    def parse(page: Any) -> dict[str, File | None]:
        found: dict[str, File | None] = {}
        for entry in page:
            if not entry["path"].startswith(prefix):
                continue  # the folder is a file
            name = entry["path"].removeprefix(prefix)
            found[name] = None
            if entry["type"] == "file":
                version = (entry.get("lfs") or entry)["oid"]
                found[name] = File(f"{url}/{name}", name, int(entry["size"]), str(version))
        return found

    folder = place.path and "/" + quote(place.path, safe="")
    address: str | None = f"{_api(place, 'tree')}{folder}?recursive={str(recursive).lower()}"
    found: dict[str, File | None] = {}
    seen = set()
    while address and address not in seen:
        seen.add(address)
        try:
            page, address = _ask(address, place, url, parse)
        except NotFoundError:
            if len(seen) == 1:
                return {}
            break
        found |= page
    if address:
        raise StorageError(f"The Hub's listing of {shown(url)} broke off. Run the command again.")
    return found


@dataclass
class _Link:
    address: str | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@functools.lru_cache(maxsize=8192)
def _link(address: str, process: int) -> _Link:
    return _Link()


def _look_up(place: HubAddress, url: str) -> tuple[File, str]:
    """A file's facts, and the address of its bytes."""
    address = _resolve(place)
    for _ in range(10):  # a renamed repo, or a small file, redirects within the Hub
        response = _send("HEAD", address, url, follow=False)
        if not response.ok:
            raise _refusal(response, place, url)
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
    place = _parse(url)
    if not place.path:
        return None
    try:
        file, address = retrying(url, lambda: _look_up(place, url))
    except NotFoundError:
        return None
    _link(_resolve(place), os.getpid()).address = address
    return file


def get(target: Target, start: int, stop: int | None) -> Body:
    url, place = target.url, _parse(target.url)
    address, link = _resolve(place), _link(_resolve(place), os.getpid())
    with link.lock:
        if not link.address and (target.size or 0) > _WORTH_A_LINK:
            link.address = _look_up(place, url)[1]
        linked = link.address
    response = _send("GET", linked or address, url, start=start, stop=stop)
    if linked and linked != address and not response.ok and response.status_code != 416:
        transport.finish(response)  # the link has expired
        link.address = None
        response = _send("GET", address, url, start=start, stop=stop)
    if not response.ok and response.status_code != 416:
        raise _refusal(response, place, url)
    # A commit never changes, and the ETag of a link is not the one in listings.
    return replace(transport.body(response, url, start), version="")
