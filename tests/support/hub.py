"""A stand-in for the Hugging Face Hub, and a plain web server, on loopback.

The `hub` fixture starts one, and points this process and its children at it.

    commit = hub.add("org/name", folder)        # or {"a.txt": b"..."}; a model is "models/o/n"
    url = hub.serve(folder)                     # the same over plain HTTP
    hub.fail(503, "part-0", times=2)            # see `Fault`
    hub.requests; hub.bytes_sent("part-0"); hub.files("org/name"); hub.repos["org/name"].commits

As on the real Hub, big files redirect to a signed URL on another origin, and callers are held to
the published rate limits (see `Limits`).
"""

import contextlib
import math
import os
import random
import re
import socket
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from tests.support.hub_repos import Reply, Repo, contents, refusal
from tests.support.hub_routes import ROUTES

_CHUNK = 1 << 18
_BODY_FAULTS = ("drop", "stall", "short", "corrupt", "ignore-range")


@dataclass
class Request:
    method: str
    path: str
    raw_path: str = field(repr=False)
    query: dict = field(repr=False)
    token: str | None
    range: str | None
    body: bytes = field(repr=False)
    received: int
    kind: str = "other"  # api, resolve, cdn, plain, upload or commit
    file: str | None = None  # the file asked for, by its name in the repo or site
    status: int = 0
    sent: int = 0  # bytes of a file's content
    fault: object = None
    time: float = field(default_factory=time.monotonic)


@dataclass
class Fault:
    """`kind` is a status, a `refusal(...)`, a function to call with the `Request` first, or:

    hangup        close without answering         lose-reply    act, then close without answering
    drop          close after `at` bytes          stall         fall silent after `at` bytes
    short         send `at` bytes as if whole     corrupt       flip a bit in byte `at` of the reply
    ignore-range  send the whole file, as a 200

    The last five wait for a reply that holds a file. `match` is searched for in "METHOD /path".
    """

    kind: object
    match: str = ""
    times: float = 1
    skip: int = 0
    at: int | None = None  # default: half of the body
    wait: int | None = None  # seconds that a 429 or 503 asks for
    rate: float = 1


@dataclass
class Limits:
    commit_files: int = 100
    folder_entries: int = 10_000
    file_bytes: int = 500 * 10**9
    # How many requests of a kind are allowed in so many seconds, as the Hub publishes them for a
    # free account. A caller with no token has a separate, smaller allowance.
    rates: dict = field(
        default_factory=lambda: {"api": (1000, 300), "resolve": (5000, 300), "commit": (128, 3600)}
    )
    anonymous_rates: dict = field(
        default_factory=lambda: {"api": (500, 300), "resolve": (3000, 300)}
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = []
        while not parts or parts[-1]:
            parts.append(self.rfile.read(int(self.rfile.readline().strip() or b"0", 16)))
            self.rfile.readline()
        return b"".join(parts)

    def _answer(self):
        hub, url, body = self.server.hub, urlsplit(self.path), self._body()
        if len(body) < int(self.headers.get("Content-Length", 0)):
            raise ConnectionAbortedError
        token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        path, query, asked = unquote(url.path), parse_qs(url.query), self.headers.get("Range")
        request = Request(self.command, path, url.path, query, token, asked, body, len(body))
        time.sleep(hub.latency)
        reply, fault = hub._reply(request)
        if fault and fault.kind in ("hangup", "lose-reply"):
            raise ConnectionAbortedError
        self._send(hub, request, reply, fault or Fault(None))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _answer

    def _send(self, hub, request, reply, fault):
        size = reply.body.size
        start, stop, status, headers = 0, size, reply.status, dict(reply.headers)
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", request.range or "")
        if reply.is_file and asked and fault.kind != "ignore-range":
            start = int(asked[1]) if asked[1] else max(0, size - int(asked[2]))
            stop = min(size, int(asked[2]) + 1) if asked[1] and asked[2] else size
            status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{size}"
            if start >= size:
                start, stop, status, headers["Content-Range"] = 0, 0, 416, f"bytes */{size}"
        at = start + ((stop - start) // 2 if fault.at is None else fault.at)
        end = min(at, stop) if fault.kind in ("drop", "stall", "short") else stop
        request.status = status
        self.send_response(status)
        headers["Content-Length"] = (end if fault.kind == "short" else stop) - start
        for name, value in (headers | {"Accept-Ranges": "bytes"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if request.method == "HEAD":
            return
        for place in range(start, end, _CHUNK):
            chunk = reply.body.read(place, min(end, place + _CHUNK))
            if fault.kind == "corrupt" and place <= at < place + len(chunk):
                chunk = bytearray(chunk)
                chunk[at - place] ^= 1
            if hub.bandwidth:
                time.sleep(len(chunk) / hub.bandwidth)
            request.sent += len(chunk) * reply.is_file
            self.wfile.write(chunk)
        if fault.kind == "stall":
            hub._closed.wait(120)
        self.close_connection |= fault.kind in ("drop", "stall")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, hub, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.hub, self.url = hub, f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.connections = set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, request, client_address):
        self.connections.add(request)
        with contextlib.suppress(ConnectionError):
            super().finish_request(request, client_address)
        self.connections.discard(request)

    def close(self):
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Hub:
    user = "tester"
    token = "hf_MemberMemberMemberMemberMemberMemb"  # may read and write everything
    stranger = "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"  # valid, but has no rights

    def __init__(self, latency=0.0, page=1000, tls=None):
        self.latency, self.page = latency, page
        self.bandwidth = None  # bytes a second on each connection
        self.redirects, self.signature = True, "s3cr3tsignature"  # change it to expire CDN links
        self.indexes = self.etags = True  # whether the plain server lists folders, and sends ETags
        self.origin = None  # as a mirror does, name this server in links to the next page
        self.xet = False  # see `use_xet`
        self.limits = Limits()
        self.repos, self.site, self.objects = {}, {}, {}
        self.requests, self.faults = [], []
        self._allowed = {}  # when requests were let through, by kind and token
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._random = random.Random(0)
        self._servers = _Server(self, tls), _Server(self, tls)
        self.url, self.cdn = (server.url for server in self._servers)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._closed.set()
        for server in self._servers:
            server.close()

    def add(self, name, files, *, branch="main", private=False, gated=False):
        """Commit a snapshot of `files` as the whole of a repo, and return the commit's id."""
        repo = self.repos.setdefault(name, Repo(name, private, gated))
        return repo.commit(contents(files), "Add files", branch).oid

    def serve(self, files, name="data"):
        """Publish a snapshot of `files` over plain HTTP, and return the folder's URL."""
        self.site |= {f"{name}/{path}": content for path, content in contents(files).items()}
        return f"{self.url}/files/{name}"

    def files(self, name, revision="main"):
        return {path: c.read() for path, c in self.repos[name].at(revision).files.items()}

    def use_xet(self, folder):
        """Take uploads from the real Xet client, in processes without HF_HUB_DISABLE_XET.

        Its chunks are thrown away: a commit's hashes are looked up among the files of `folder`.
        """
        self.xet = True
        self.objects |= {content.sha256: content for content in contents(folder).values()}

    def fail(self, kind, match="", **how):
        self.faults.append(Fault(kind, match, **how))

    def chaos(self, rate=0.2, match=""):
        """Fail about this share of reads, with 429s, 503s and dropped connections."""
        for kind in (429, 503, "hangup", "drop"):
            self.fail(kind, f"^(GET|HEAD) .*{match}", times=math.inf, rate=rate / 4)

    def bytes_sent(self, match=""):
        return sum(r.sent for r in self.requests if r.file and re.search(match, r.file))

    def count(self, *kinds):
        return sum(request.kind in kinds for request in self.requests)

    def env(self, home, token=True):
        """Variables that send a process here, with its caches under `home`."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_TOKEN": self.token if token is True else token or "",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "TOKENMILL_CACHE_DIR": os.path.join(home, "blocks"),
            "TOKENMILL_RETRY_SECONDS": "10",
            # `datasets` also asks a host named after the endpoint. This keeps that on loopback.
            "http_proxy": self.url,
            "no_proxy": "127.0.0.1,localhost",
        }

    @contextlib.contextmanager
    def client(self, home, token=True):
        """Send this process and its children here, though the libraries are imported already."""
        from huggingface_hub import HfFileSystem, constants, file_download, hf_api, utils

        close_session = getattr(utils, "close_session", None) or utils.reset_sessions

        settings = {
            "ENDPOINT": self.url,
            "HF_ENDPOINT": self.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": self.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HUB_DATASETS_URL": self.url + "/datasets/{repo_id}/resolve/{revision}/{path}",
            "HF_HUB_CACHE": os.path.join(home, "hub"),
            "HF_DATASETS_CACHE": os.path.join(home, "datasets"),
            "HF_TOKEN_PATH": os.path.join(home, "token"),
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_UPDATE_DOWNLOAD_COUNTS": False,
            "USE_PARQUET_EXPORT": False,
        }
        with contextlib.ExitStack() as stack:
            for module in (constants, file_download, sys.modules.get("datasets.config")):
                for name in filter(lambda name: hasattr(module, name), settings):
                    stack.enter_context(mock.patch.object(module, name, settings[name]))
            stack.enter_context(mock.patch.object(hf_api.api, "endpoint", self.url))
            stack.enter_context(mock.patch.dict(os.environ, self.env(home, token)))
            for forget in (HfFileSystem.clear_instance_cache, close_session):
                forget()
                stack.callback(forget)
            yield self

    def _fault(self, request, late):
        for fault in self.faults:
            if (
                fault.times > 0
                and (fault.kind in _BODY_FAULTS) == late
                and re.search(fault.match, f"{request.method} {request.path}")
                and self._random.random() < fault.rate
            ):
                fault.skip -= 1
                if fault.skip < 0:
                    fault.times -= 1
                    request.fault = fault.kind
                    return fault
        return None

    def _route(self, request):
        method = "GET" if request.method == "HEAD" else request.method
        for kind, allowed, pattern, function in ROUTES:
            if allowed == method and (match := pattern.fullmatch(request.raw_path)):
                request.kind = kind
                return lambda: function(self, request, *(g and unquote(g) for g in match.groups()))
        return lambda: refusal(404, "The stand-in has no such route")

    def _over_rate(self, request):
        """Seconds until this kind of request is allowed again, or 0."""
        rates = self.limits.rates if request.token else self.limits.anonymous_rates
        if request.kind not in rates:
            return 0
        count, window = rates[request.kind]
        times = self._allowed.setdefault((request.kind, request.token), [])
        if len(times) >= count and (wait := times[-count] + window - request.time) > 0:
            return math.ceil(wait)
        times.append(request.time)
        return 0

    def _reply(self, request):
        with self._lock:
            answer = self._route(request)
            self.requests.append(request)
            fault, wait = self._fault(request, late=False), self._over_rate(request)
        if wait:
            fault = Fault(429, wait=wait)
        if fault and callable(fault.kind):
            fault.kind(request)
        elif fault and fault.kind == "hangup":
            return None, fault
        elif fault and isinstance(fault.kind, Reply):
            return fault.kind, None
        elif fault and isinstance(fault.kind, int):
            headers = {} if fault.wait is None else {"Retry-After": fault.wait}
            if fault.kind == 429:
                headers = {"RateLimit": f'"api";r=0;t={fault.wait or 0}'}
            return Reply({"error": "An injected fault"}, fault.kind, headers), None
        with self._lock:
            try:
                reply = answer()
            except Reply as refused:
                reply = refused
            request.body = b""
            if reply.is_file and request.method == "GET" and not fault:
                fault = self._fault(request, late=True)
        return reply, fault


@pytest.fixture
def hub(tmp_path_factory):
    with Hub() as server, server.client(tmp_path_factory.mktemp("hf")):
        yield server
