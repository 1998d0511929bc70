"""What a kind of server must offer, and which kind a URL names."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, cast

from tokenmill.errors import StorageError
from tokenmill.storage.locations import File, scheme


class OfflineError(StorageError):
    """The Hub is needed, and HF_HUB_OFFLINE forbids it."""


def is_offline() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


@dataclass(frozen=True)
class Expected:
    """A file to read, with any size and version that the server's replies have to match."""

    url: str
    size: int | None = None
    version: str = ""


@dataclass(frozen=True)
class Body:
    """One reply. It may begin before the byte asked for, and `read` gives b"" at its end."""

    start: int
    size: int | None  # of the whole file
    version: str
    read: Callable[[int], bytes]
    close: Callable[[], object]


class Server(Protocol):
    def pin(self, url: str) -> str: ...

    def stat(self, url: str) -> File | None: ...

    def entries(self, url: str, recursive: bool) -> Mapping[str, File | None]:
        """List a folder by relative name, with None for a subfolder. An absent one is empty."""

    def get(self, expected: Expected, start: int, stop: int | None) -> Body:
        """Request a range once, which may raise `Transient`. The other methods retry."""


@functools.cache
def _load(name: str) -> Server:
    return cast(Server, import_module(f"tokenmill.storage.remote.{name}"))


def server_of(url: str) -> Server:
    name = {"hf": "hub", "http": "web", "https": "web"}.get(scheme(url), "buckets")
    return _load("downloaded" if name == "hub" and is_offline() else name)
