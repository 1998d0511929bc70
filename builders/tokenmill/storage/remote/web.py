"""Files on a plain web server. A folder can be listed only if the server shows an index page."""

from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

from tokenmill.errors import NotFoundError, StorageError, UsageError
from tokenmill.storage import pool
from tokenmill.storage.hub_address import HubAddress
from tokenmill.storage.locations import File, join, shown
from tokenmill.storage.remote import transport
from tokenmill.storage.remote.failures import ABSENT_OR_PRIVATE, UnlistableError
from tokenmill.storage.remote.retry import retrying, warn_once
from tokenmill.storage.remote.server import Body, Expected, server_of

_DEEPEST = 20  # a link to its own folder makes an index endless
_LARGEST_UNSIZED = 256 << 20


def pin(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"{shown(url)} is not a valid URL.")
    if address := HubAddress.parse(url):
        return server_of(address.url).pin(address.url)
    return url


def get(expected: Expected, start: int, stop: int | None) -> Body:
    response = transport.send("GET", expected.url, expected.url, start=start, stop=stop)
    return transport.body(response, expected.url, start)


def _is_folder(response: transport.Response) -> bool:
    is_page = "html" in response.headers.get("Content-Type", "")
    return is_page and response.status_code != 401 and urlsplit(response.url).path.endswith("/")


def _may_be_absent(response: transport.Response, url: str) -> bool:
    """Recognise the 403 that a public bucket gives for any absent file if it cannot be listed."""
    if response.status_code != 403 or "?" in url:
        return False
    if "xml" not in response.headers.get("Content-Type", ""):
        return False
    if b"<Code>AccessDenied</Code>" not in transport.content(response, url):
        return False
    warn_once(url, ABSENT_OR_PRIVATE)
    return True


def _measure(url: str) -> int:
    """Download a file to count its bytes, for a server that states no size."""
    body, size = get(Expected(url), 0, None), 0
    try:
        while size <= _LARGEST_UNSIZED:
            if not (chunk := body.read(1 << 20)):
                return size
            size += len(chunk)
    finally:
        body.close()
    raise StorageError(f"The server of {shown(url)} does not state its size. Download it first.")


def stat(url: str) -> File | None:
    def attempt() -> File | None:
        response = transport.send("GET", url, url, stop=1)  # signed URLs refuse HEAD
        try:
            if _is_folder(response) or _may_be_absent(response, url):
                return None
            body = transport.body(response, url, 0)
        except NotFoundError:
            return None
        finally:
            transport.finish(response)
        name = unquote(urlsplit(url).path.rpartition("/")[2])
        return File(url, name, _measure(url) if body.size is None else body.size, body.version)

    return retrying(url, attempt)


class _IndexPage(HTMLParser):
    """Collects the links that lead one level down. A folder's name keeps its slash."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self.folder = folder
        self.names: set[str] = set()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = dict(attrs).get("href") if tag == "a" else None
        if link and not set(link) & set("?#") and ":" not in link.partition("/")[0]:
            name = unquote(link).removeprefix(self.folder).removeprefix("./")
            if (bare := name.removesuffix("/")) not in ("", ".", "..") and "/" not in bare:
                self.names.add(name)


def _index(url: str) -> list[str]:
    """Return the names on a folder's index page, or none if the server has no such page."""
    path, mark, query = url.partition("?")
    response = transport.send("GET", path.rstrip("/") + "/" + mark + query, url)
    if response.status_code == 401:
        raise transport.refusal(response, url)
    if not (response.ok and _is_folder(response)):
        transport.finish(response)
        if response.status_code == 403:
            raise UnlistableError(url)
        return []
    index = _IndexPage(unquote(urlsplit(response.url).path))
    try:
        index.feed(transport.content(response, url).decode(errors="replace"))
    except AssertionError:  # how the parser refuses a malformed declaration
        raise StorageError(f"{shown(url)} is not a readable index. Name the files.") from None
    return sorted(index.names)


def entries(url: str, recursive: bool, depth: int = 0) -> dict[str, File | None]:
    if depth > _DEEPEST:
        raise StorageError(f"{shown(url)} lies over {_DEEPEST} folders deep. Name the files.")
    names = retrying(url, lambda: _index(url))
    files = pool.each(lambda name: None if name.endswith("/") else stat(join(url, name)), names, 8)
    found = {name.rstrip("/"): file for name, file in zip(names, files, strict=True)}
    for folder in [name for name, file in found.items() if recursive and not file]:
        inside = entries(join(url, folder), True, depth + 1)
        found |= {f"{folder}/{name}": file for name, file in inside.items()}
    return found
