"""Paths and URLs as text. Nothing here reads a file or touches a network."""

import os
import re
from dataclasses import dataclass, replace
from urllib.parse import quote

from tokenmill.report import printable
from tokenmill.storage.hub_address import HubAddress

Location = str | os.PathLike[str]

TEMPORARY = ".tmp-tokenmill"
WILDCARD = re.compile(r"[*?\[]")

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")  # one letter would be a Windows drive


@dataclass(frozen=True)
class File:
    url: str  # an absolute path or a pinned URL
    name: str  # posix, relative to the folder or glob root that was listed
    size: int
    version: str  # an ETag or content hash when remote, the mtime in nanoseconds when local


def scheme(location: Location) -> str:
    match = _URL.match(os.fspath(location))
    return match[1].lower() if match else "file"


def is_remote(location: Location) -> bool:
    return "://" in os.fspath(location) and scheme(location) != "file"


def is_web(location: Location) -> bool:
    return scheme(location) in ("http", "https")


def is_hub(location: Location) -> bool:
    """Tell whether `location` is an `hf://` URL, as every pinned Hub location is."""
    return scheme(location) == "hf"


def is_writable(location: Location) -> bool:
    """Tell whether `location` is on a disk or in a bucket."""
    return not (is_hub(location) or is_web(location))


def _split_query(url: str) -> tuple[str, str]:
    """Split the query off a web URL. Elsewhere `?` is a wildcard or part of a name."""
    if not is_web(url):
        return url, ""
    path, mark, query = url.partition("#")[0].partition("?")
    return path, mark + query


def join(location: Location, *parts: str) -> str:
    location = os.fspath(location)
    parts = tuple(part for part in parts if part)
    if not is_remote(location):
        return os.path.join(location, *parts)
    if is_web(location):
        parts = tuple(quote(part, safe="/*[]") for part in parts)
    path, query = _split_query(location)
    return "/".join([path.rstrip("/"), *(part.strip("/") for part in parts)]) + query


def parent(location: Location) -> str:
    """Return the folder above. The root of a disk, server, bucket or repo is its own parent."""
    location = os.fspath(location)
    if not is_remote(location):
        return os.path.dirname(os.path.abspath(location))
    if is_hub(location) and (address := HubAddress.parse(location)):
        return replace(address, path=address.path.rpartition("/")[0]).url
    path, query = _split_query(location)
    parts = path.rstrip("/").split("/")
    return "/".join(parts[: max(3, len(parts) - 1)]) + query


def follow(folder: str, stored: str) -> str:
    """Resolve a location that a file in `folder` stores. `./` makes it relative to `folder`."""
    if not stored.startswith("./"):
        return stored
    location = folder if is_remote(folder) else os.path.realpath(folder)
    for part in stored.split("/"):
        if part == "..":
            location = parent(location)
        elif part != ".":
            location = join(location, part)
    return location


def public(location: Location) -> str:
    """Cut a location to what may be published: a path's last name, or a URL without secrets."""
    location = os.fspath(location)
    if not is_remote(location):
        return os.path.basename(os.path.abspath(location))
    return re.sub(r"(?<=://)[^/]*@", "", _split_query(location)[0], count=1)


def shown(location: str) -> str:
    """Spell a location for a message: a whole path, or a URL without its credentials."""
    return printable(public(location)) if is_remote(location) else location
