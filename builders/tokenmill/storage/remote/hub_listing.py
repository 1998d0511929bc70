"""List the folders of a Hub commit, once for all the processes that share a cache.

A listing costs one API call for each 1,000 entries, and the Hub allows an anonymous caller 500
calls in five minutes. A commit never changes, so a finished listing is kept in the cache folder.
While one process lists a folder, the others wait for its result.
"""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from tokenmill.errors import NotFoundError, StorageError
from tokenmill.storage import hub_login
from tokenmill.storage.cache_options import Cache
from tokenmill.storage.hub_address import HubAddress, endpoint
from tokenmill.storage.locations import File, shown
from tokenmill.storage.remote import transport
from tokenmill.storage.remote.cache import BlockCache, make_key
from tokenmill.storage.remote.retry import Transient, patience, retrying

_CACHE_BYTES = 1 << 30  # a listing takes about 150 bytes a file


class _Entry(NamedTuple):
    path: str  # from the root of the repo
    size: int | None  # None for a folder
    version: str


def entries(url: str, recursive: bool) -> Mapping[str, File | None]:
    """Return what a folder of a pinned commit holds, as `Server.entries` describes it."""
    place = HubAddress.of(url)
    address = f"{endpoint()}/api/{place.kind}/{place.repo}/tree/{quote(place.ref, safe='')}"
    if place.path:
        address += f"/{quote(place.path, safe='')}"
    address += f"?recursive={str(recursive).lower()}&expand=false"
    try:
        return _cached(url, address, hub_login.token_for(place), Cache().folder())
    except NotFoundError:
        return {}


@functools.lru_cache(maxsize=8)  # a card may have hundreds of globs over one folder
def _cached(url: str, address: str, token: str | None, folder: str) -> Mapping[str, File | None]:
    """Read a listing from the cache, or fetch it. Only the token that fetched it finds it there."""
    stored = BlockCache(Cache(folder, _CACHE_BYTES), "listings").shared(
        make_key(address, token),
        lambda: json.dumps(list(_listed(url, address, token))).encode(),
        longest_wait=patience(),  # the process that lists may be waiting out a rate limit
    )
    return {
        name: None if size is None else File(f"{url}/{name}", name, size, version)
        for name, size, version in json.loads(stored)
    }


def _listed(url: str, address: str, token: str | None) -> Iterator[tuple[str, int | None, str]]:
    """Yield the name, size and version of every entry. A page that fails is asked for again."""
    folder = HubAddress.of(url).path
    prefix = f"{folder}/" if folder else ""
    broke_off = StorageError(f"The Hub's listing of {shown(url)} broke off. Run the command again.")
    asked: set[str] = set()
    seen: set[str] = set()
    following: str | None = address
    while following:
        if following in asked:  # the pages go round in a circle
            raise broke_off
        asked.add(following)
        try:
            page, following = retrying(url, functools.partial(_page, url, following, token))
        except NotFoundError:
            if len(asked) > 1:
                raise broke_off from None
            raise
        for path, size, version in page:
            if path in seen:
                raise broke_off
            seen.add(path)
            if path.startswith(prefix):  # if `url` names a file, the Hub lists that file
                yield path.removeprefix(prefix), size, version


def _page(url: str, address: str, token: str | None) -> tuple[list[_Entry], str | None]:
    """Fetch one page of a listing, and return it with the address of the next."""
    response = transport.send("GET", address, url, token=token)
    if not response.ok:
        raise transport.refusal(response, url)
    try:
        items = json.loads(transport.content(response, url))
        if not isinstance(items, list):
            raise TypeError
        page = [_entry(item) for item in items]
        link = response.links.get("next", {}).get("url")
        # A mirror passes on links to the Hub itself, so only the link's query is used.
        return page, link and urlsplit(address)._replace(query=urlsplit(link).query).geturl()
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise Transient("the reply is not the Hub's", unreachable=True) from None


def _entry(item: Any) -> _Entry:
    if not isinstance(path := item["path"], str) or item["type"] not in ("file", "directory"):
        raise ValueError
    if item["type"] == "directory":
        return _Entry(path, None, "")
    return _Entry(path, int(item["size"]), str((item.get("lfs") or item)["oid"]))
