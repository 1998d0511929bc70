"""Objects in S3, Google Cloud Storage and whatever else fsspec reaches.

An object appears whole or not at all, so a write needs no rename. It is gathered in an unnamed
local file first, so that a failed upload can be sent again.
"""

import contextlib
import functools
import io
import logging
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import IO, Any, BinaryIO, TypeVar, cast

import fsspec

from tokenmill.errors import NotFoundError, StorageError, TokenmillError, UsageError
from tokenmill.storage.locations import File, join, scheme, shown
from tokenmill.storage.remote.client_errors import Trouble, troubles
from tokenmill.storage.remote.failures import (
    ABSENT_OR_PRIVATE,
    Answer,
    RefusedError,
    UnlistableError,
    classify,
    scrubbed,
)
from tokenmill.storage.remote.retry import retrying, stall_seconds, warn_once
from tokenmill.storage.remote.server import Body, Expected

T = TypeVar("T")

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_LOG_IN = {
    "s3": "Run `aws configure`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; "
    "for a public bucket, set FSSPEC_S3_ANON=true.",
    "gcs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
}
_SETTINGS = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_", "TOKENMILL_RETRY_")
_VERSION_FIELDS = ("ETag", "etag", "generation", "LastModified", "mtime", "updated", "created")
_PART = 32 << 20
_MOST_PARTS = 9000

_opening: dict[int, threading.Lock] = {}  # by process, as a fork can copy a held lock


@functools.lru_cache(maxsize=16)
def _filesystem(root: str, settings: object) -> Any:
    options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    extra = _EXTRAS.get(scheme(root))
    if extra == "s3":  # retries are ours, so that the time to give up holds
        own = {"retries": {"total_max_attempts": 1}, "read_timeout": max(5, stall_seconds())}
        options["config_kwargs"] = own | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    if extra == "gcs":  # else each failure that we report is also printed as a traceback
        logging.getLogger("gcsfs").addHandler(logging.NullHandler())
    try:
        filesystem = fsspec.core.url_to_fs(root, **options)[0]
    except ImportError as error:
        way_out = f"Install tokenmill's `{extra}` extra: pip install {extra}fs" if extra else error
        raise UsageError(f"{scheme(root)}:// needs a package that is missing. {way_out}") from None
    except ValueError as error:
        raise UsageError(f"Cannot use {shown(root)}: {scrubbed(error)}.") from None
    if extra == "s3":
        if not filesystem.async_impl:  # 0.4, which installers pick to suit a newer boto3
            raise UsageError(
                f"{scheme(root)}:// needs a newer s3fs. Install tokenmill's `s3` extra, or run "
                "pip install 's3fs>=2024.12'"
            )
        filesystem.retries = 1
    return filesystem


def _explained(error: Exception, url: str, verb: str, unrelated: BaseException | None) -> Exception:
    """Translate a driver's exception into ours. Drivers also raise disk errors and login errors."""
    if isinstance(error, FileNotFoundError):
        if verb == "read":
            return NotFoundError(f"{shown(url)} does not exist.")
        return NotFoundError(f"Cannot {verb} {shown(url)}: it or its bucket does not exist.")
    failure = classify(error, url, verb, unrelated)
    if failure and not isinstance(failure, RefusedError):
        return failure
    answer, text = Answer.of_error(error), scrubbed(error) or type(error).__name__
    # gcsfs reports a 403 as a bare `OSError`.
    is_refused = (answer and answer.status in (401, 403)) or text.startswith("Forbidden")
    if is_refused or Trouble.NO_CREDENTIALS in troubles(error, error.__cause__):
        way_out = _LOG_IN.get(_EXTRAS.get(scheme(url), ""), "Check your credentials.")
        text = f"access is denied ({text}). {way_out.removesuffix('.')}"
    return RefusedError(f"Cannot {verb} {shown(url)}: {text}.", answer)


def _once(url: str, action: Callable[[Any, str], T], verb: str = "read") -> T:
    """Call `action` with the URL's filesystem and its path there."""
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(_SETTINGS))
    unrelated = sys.exception()
    try:
        with _opening.setdefault(os.getpid(), threading.Lock()):
            filesystem = _filesystem("/".join(url.split("/")[:3]), (os.getpid(), settings))
        return action(filesystem, filesystem._strip_protocol(url))
    except (TokenmillError, MemoryError):
        raise
    except Exception as error:
        raise _explained(error, url, verb, unrelated) from None


def call(url: str, action: Callable[[Any, str], T], verb: str = "read") -> T:
    return retrying(url, lambda: _once(url, action, verb), verb)


def pin(url: str) -> str:
    rest = url.partition("://")[2].rstrip("/")
    if not rest:
        raise UsageError(f"{url} names no bucket. Write {scheme(url)}://BUCKET/PATH.")
    return f"{scheme(url)}://{rest}"


def _file(url: str, name: str, info: dict[str, Any]) -> File | None:
    if info["type"] != "file" or info["name"].endswith("/"):  # web consoles mark folders so
        return None
    version = next((info[field] for field in _VERSION_FIELDS if info.get(field)), "")
    if isinstance(version, datetime):  # some drivers give a time in two forms
        version = version.timestamp()
    return File(url, name, int(info["size"]), str(version).strip('"'))


def stat(url: str) -> File | None:
    try:
        info = call(url, lambda filesystem, path: filesystem.info(path))
    except NotFoundError:
        return None
    except RefusedError as error:
        if _is_s3(url) and error.answer.status == 403 and _may_be_absent(url):
            return None
        raise
    return _file(url, url.rpartition("/")[2], info)


def _is_s3(url: str) -> bool:
    return _EXTRAS.get(scheme(url)) == "s3"


def _may_be_absent(url: str) -> bool:
    """Tell whether a 403 from S3 may only mean that the key is absent.

    S3 answers so unless the caller may list the whole bucket. The reply has no body, so it takes a
    listing to tell this from wrong credentials or a private file.
    """

    def is_listed(filesystem: Any, path: str) -> bool:
        listed = filesystem.ls(path, detail=True)
        return any(info["name"] == path and info["type"] == "file" for info in listed)

    try:
        return not call(url, is_listed)
    except NotFoundError:
        return True
    except RefusedError as error:
        if error.answer.code != "AccessDenied":
            raise
    warn_once(url, ABSENT_OR_PRIVATE)
    return True


def entries(url: str, recursive: bool) -> dict[str, File | None]:
    def look(filesystem: Any, path: str) -> dict[str, File | None]:
        if recursive:
            infos = filesystem.find(path, detail=True).values()
        else:
            infos = filesystem.ls(path, detail=True)
        prefix, found = path.rstrip("/") + "/", {}
        for info in infos:
            if info["name"].startswith(prefix) and (name := info["name"][len(prefix) :].strip("/")):
                found[name] = _file(join(url, name), name, info)
        return found

    try:
        return call(url, look)
    except NotFoundError:
        return {}
    except RefusedError as error:
        if _is_s3(url) and error.answer.code == "AccessDenied":
            raise UnlistableError(url) from None
        raise


def get(expected: Expected, start: int, stop: int | None) -> Body:
    def read(filesystem: Any, path: str) -> Body:
        def describe() -> File:
            if file := _file(expected.url, "", filesystem.info(path)):
                return file
            raise FileNotFoundError

        before = describe() if expected.size is None else expected
        assert before.size is not None
        end = before.size if stop is None else min(stop, before.size)
        try:
            data = filesystem.cat_file(path, start=start, end=end) if start < end else b""
        except OSError:
            if describe().size == before.size:
                raise
            data = b""  # the range is past the end of a file that shrank
        # If the version is the same afterwards, the bytes were of that version.
        after = describe() if before.version or len(data) != end - start else before
        if len(data) > max(0, end - start) or (before is not expected and after != before):
            raise ConnectionError("the server sent other bytes than those asked for")
        return Body(start, after.size, after.version, io.BytesIO(data).read, lambda: None)

    return _once(expected.url, read)


def _upload(filesystem: Any, path: str, spool: IO[bytes], size: int) -> None:
    spool.seek(0)
    if size <= _PART:
        filesystem.pipe_file(path, spool.read())
        return
    part = _PART * -(-size // (_PART * _MOST_PARTS))
    file = filesystem.open(path, "wb", block_size=part, autocommit=False)
    try:
        shutil.copyfileobj(spool, file, part)
        file.close()
        file.commit()
    except BaseException:
        with contextlib.suppress(Exception):
            file.discard()
            file.closed = True
        raise


class _Spool(io.BufferedIOBase):
    """Gathers an upload in a temporary file, which stays open when the writer closes this."""

    def __init__(self, file: IO[bytes], url: str) -> None:
        self._file, self._url = file, url
        self.failure: StorageError | None = None

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def write(self, data: Any) -> int:
        try:
            count = self._file.write(data)
            self._file.flush()
        except OSError as error:
            self.failure = StorageError(
                f"Cannot gather {shown(self._url)} in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a disk with room for the largest file."
            )
            raise self.failure from error
        return count


@contextlib.contextmanager
def atomic_write(url: str) -> Iterator[BinaryIO]:
    file = tempfile.SpooledTemporaryFile(_PART)  # noqa: SIM115 (closing may fail as the write did)
    try:
        spool = _Spool(file, url)
        yield cast(BinaryIO, spool)
        if spool.failure:
            raise spool.failure
        size = file.seek(0, os.SEEK_END)
        call(url, lambda filesystem, path: _upload(filesystem, path, file, size), "write")
    finally:
        with contextlib.suppress(OSError):
            file.close()


def remove(url: str) -> None:
    with contextlib.suppress(NotFoundError):
        call(url, lambda filesystem, path: filesystem.rm_file(path), "remove")


def move(source: str, url: str) -> None:
    """Copy, then remove. After a crash between the two, both exist."""

    def copy(filesystem: Any, path: str) -> None:
        filesystem.cp_file(path, filesystem._strip_protocol(url))

    if source != url:
        call(source, copy, "move")
        remove(source)
