"""Every way to write a place on the Hugging Face Hub. Nothing here touches a network.

    hf://datasets/OWNER/NAME[@REVISION][/PATH]
    hf://[models/]OWNER/NAME[@REVISION][/PATH]
    https://huggingface.co/datasets/OWNER/NAME[/tree|blob|resolve/REVISION[/PATH]]

The last is an address copied from a browser, and may also name hf.co or the mirror in HF_ENDPOINT.
A revision with a slash is written `refs/pr/1` or `refs/convert/parquet`, or else with `%2F`.
"""

import os
import re
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import quote, unquote

from tokenmill.errors import UsageError
from tokenmill.report import printable

REPO_ID = re.compile(r"[\w.-]+/[\w.-]+", re.ASCII)
COMMIT = re.compile("[0-9a-f]{40}")

_HOME = "https://huggingface.co"
_REVISION = r"refs/\w+/[^/]+|[^/]+"
_HF = re.compile(
    rf"(?i:hf)://(?:(datasets|models)/)?({REPO_ID.pattern})(?:@({_REVISION}))?(?:/(.*))?", re.DOTALL
)
_OWNERLESS = re.compile(r"hf://(datasets/)?([^/@]+)(?:@([^/]+))?")
_PAGE = re.compile(
    rf"/datasets/({REPO_ID.pattern})(?:/(?:tree|blob|resolve)/({_REVISION})(?:/(.*))?)?/?"
)
_NOT_OWNERS = ("datasets", "spaces", "buckets")


def endpoint() -> str:
    """Return the URL of the Hub, or of the mirror that stands in for it."""
    return (os.environ.get("HF_ENDPOINT") or _HOME).rstrip("/")


@dataclass(frozen=True)
class HubAddress:
    repo: str  # OWNER/NAME
    revision: str | None = None  # None if the address names none, which means the main branch
    path: str = ""  # within the repo, with no slash at either end
    kind: Literal["datasets", "models"] = "datasets"

    @classmethod
    def parse(cls, location: object) -> "HubAddress | None":
        """Parse a Hub location, or return None for any other. A malformed `hf://` is refused."""
        if not isinstance(location, str):
            return None
        if location[:5].lower() == "hf://":
            return _from_hf(location)
        return _from_page(location) if "/datasets/" in location else None

    @classmethod
    def of(cls, url: str) -> "HubAddress":
        """Parse a pinned `url` back into its address. The oldest models have no owner."""
        if ownerless := _OWNERLESS.fullmatch(url):
            kind, name, revision = ownerless.groups()
            return cls(name, revision and unquote(revision), kind="datasets" if kind else "models")
        return _from_hf(url)

    @property
    def url(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf://{self.site_path}{revision}/{self.path}".removesuffix("/")

    @property
    def site_path(self) -> str:
        """Where the repo's page is, below the endpoint."""
        return f"datasets/{self.repo}" if self.kind == "datasets" else self.repo

    @property
    def repo_type(self) -> str:
        """The kind, as `huggingface_hub` spells it."""
        return self.kind.removesuffix("s")

    @property
    def ref(self) -> str:
        """The revision as git names it. `~parquet` is the Hub's short form."""
        return (self.revision or "main").replace("~parquet", "refs/convert/parquet")

    @property
    def is_pinned(self) -> bool:
        return bool(COMMIT.fullmatch(self.revision or ""))

    @property
    def root(self) -> "HubAddress":
        """The whole repo, at the same revision."""
        return replace(self, path="")

    def at(self, revision: str | None) -> "HubAddress":
        return replace(self, revision=revision)


def with_revision(location: str, revision: str) -> str:
    """Set the revision of a Hub location. Refuse one that is elsewhere or names another."""
    if not isinstance(revision, str) or not revision.strip():
        raise UsageError(f"revision is {revision!r}; it must name a branch, a tag or a commit.")
    if (address := HubAddress.parse(location)) is None:
        raise UsageError("revision is for data on the Hub, but this data is elsewhere. Omit it.")
    if address.revision not in (None, revision):
        raise UsageError(
            f"{printable(address.url)} names a revision, and revision={revision!r} another. "
            "Keep one."
        )
    return address.at(revision).url


def _from_hf(url: str) -> HubAddress:
    match = _HF.fullmatch(url)
    owner = match[2].partition("/")[0] if match and not match[1] else ""
    if not match or owner in _NOT_OWNERS or ".." in url.split("/"):
        if owner in ("spaces", "buckets"):
            raise UsageError(
                f"{printable(url)} is among the Hub's {owner}, and only datasets and models can be "
                "read. Download the files, or put them in a dataset."
            )
        raise UsageError(
            f"{printable(url)} is not a Hub location. "
            "Write hf://datasets/OWNER/NAME[@REVISION]/PATH."
        )
    return HubAddress(
        match[2],
        match[3] and unquote(match[3]),
        _tidy(match[4] or ""),
        "datasets" if match[1] == "datasets" else "models",
    )


def _from_page(url: str) -> HubAddress | None:
    page = url.partition("#")[0].partition("?")[0]
    for site in (endpoint(), _HOME, "https://hf.co"):
        if page.startswith(site) and (match := _PAGE.fullmatch(page, len(site))):
            path = unquote(match[3] or "")
            return HubAddress(match[1], match[2] and unquote(match[2]), _tidy(path))
    return None


def _tidy(path: str) -> str:
    return "/".join(part for part in path.split("/") if part not in ("", "."))
