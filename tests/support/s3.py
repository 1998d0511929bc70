"""Real object stores on loopback, for `full` tests: SeaweedFS for S3, and an emulator for GCS.

The `s3` and `gcs` fixtures give the URL of an empty folder, and point this process and its children
at the server. Credentials and endpoints are explicit, so no driver looks for them elsewhere.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import requests

KEY, SECRET = "tokenmill-tests", "not-a-real-secret"
BUCKET = "tokenmill"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def s3_env(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "TOKENMILL_RETRY_SECONDS": "10",
    }


def gcs_env(endpoint):
    return {
        "STORAGE_EMULATOR_HOST": endpoint,
        "FSSPEC_GS_TOKEN": "anon",
        "FSSPEC_GS_PROJECT": "tests",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # which would speak gRPC to Google
        "TOKENMILL_RETRY_SECONDS": "10",
    }


@contextlib.contextmanager
def strict_bucket(files, may_list=False, private=(), refusal="AccessDenied"):
    """`s3://bucket` with Amazon's answer for an absent key, a 403, which SeaweedFS does not give.

    `may_list` is a right to list that is limited by prefix, and so leaves that answer as it is.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def log_message(self, *arguments):
            pass

        def answer(self):
            url = urlsplit(self.path)
            key, query = unquote(url.path).removeprefix("/bucket/"), parse_qs(url.query)
            if may_list and "list-type" in query:
                prefix = query.get("prefix", [""])[0]
                inside = [k for k in files if k.startswith(prefix) and "/" not in k[len(prefix) :]]
                entry = "<Contents><Key>{}</Key><Size>{}</Size></Contents>"
                listed = "".join(entry.format(key, len(files[key])) for key in inside)
                return 200, {}, f"<ListBucketResult>{listed}</ListBucketResult>".encode()
            if key not in files or key in private:
                return 403, {}, f"<Error><Code>{refusal}</Code></Error>".encode()
            first, last = self.headers.get("Range", "0-").removeprefix("bytes=").split("-")
            body = files[key][int(first) : int(last) + 1 if last else None]
            return 206 if "Range" in self.headers else 200, {"ETag": '"1"'}, body

        def do_GET(self):
            status, headers, body = self.answer()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with mock.patch.dict(os.environ, s3_env(f"http://127.0.0.1:{server.server_port}")):
            try:
                yield "s3://bucket"
            finally:
                server.shutdown()


@contextlib.contextmanager
def _running(command, folder, is_ready):
    if not shutil.which(command[0]):
        pytest.fail(f"{command[0]} is not on PATH. .ci/full installs it.")
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                is_ready()
                break
            except Exception as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start: {error}\n{log.read_text()[-3000:]}")
                time.sleep(0.3)
        yield
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The variables that reach the server, for processes that do not inherit them."""
    import s3fs

    folder = tmp_path_factory.mktemp("s3")
    names = [
        f"{part}.port{end}" for part in ("s3", "master", "volume", "filer") for end in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    env = s3_env(f"http://127.0.0.1:{ports['s3.port']}")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = ["weed", "server", "-s3", f"-dir={folder}", "-s3.config=s3.json"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=200MiB"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]

    def is_ready():
        socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
        with mock.patch.dict(os.environ, env):
            filesystem = s3fs.S3FileSystem(skip_instance_cache=True)
            filesystem.makedirs(BUCKET, exist_ok=True)
            for _ in range(3):  # the first can slip through before a pause of about ten seconds
                filesystem.pipe_file(f"{BUCKET}/ready", b"ready" * 1000)

    with _running(command, folder, is_ready):
        yield env
    for part in ("s3", "master", "volume", "filer"):  # no flag moves these
        Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(True)


@pytest.fixture(scope="session")
def gcs_server(tmp_path_factory):
    (port,) = free_ports(1)
    endpoint = f"http://127.0.0.1:{port}"
    command = ["gcp-storage-emulator", "start", "--host=127.0.0.1", f"--port={port}"]
    command += ["--in-memory", f"--default-bucket={BUCKET}"]

    def is_ready():
        requests.get(f"{endpoint}/storage/v1/b/{BUCKET}", timeout=5).raise_for_status()

    with _running(command, tmp_path_factory.mktemp("gcs"), is_ready):
        yield gcs_env(endpoint)


@contextlib.contextmanager
def _folder(scheme, env, tmp_path_factory):
    cache = {"TOKENMILL_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    with mock.patch.dict(os.environ, env | cache):
        yield f"{scheme}://{BUCKET}/{uuid.uuid4().hex[:12]}"


@pytest.fixture
def s3(s3_server, tmp_path_factory):
    with _folder("s3", s3_server, tmp_path_factory) as url:
        yield url


@pytest.fixture
def gcs(gcs_server, tmp_path_factory):
    import fsspec.config

    with (
        _folder("gs", gcs_server, tmp_path_factory) as url,
        mock.patch.dict(fsspec.config.conf),
    ):
        fsspec.config.set_conf_env(fsspec.config.conf)  # which fsspec does only when imported
        yield url
