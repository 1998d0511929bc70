import contextlib
import functools
import http.server
import random
import threading
from unittest import mock

import pytest

from tests.support.hub_repos import Content, Reply
from tokenmill import StorageError, TokenmillError, storage


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


class Unsized(Quiet):
    def send_header(self, keyword, value):
        if keyword != "Content-Length":
            super().send_header(keyword, value)


@pytest.mark.parametrize("handler", [Quiet, Unsized])
def test_pythons_own_server_can_be_listed_and_read(tmp_path, handler):
    storage.write_bytes(tmp_path / "a b" / "é&.txt", b"0123456789")
    handler = functools.partial(handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            (file,) = storage.list_files(f"http://127.0.0.1:{server.server_port}")
            assert (file.name, file.size) == ("a b/é&.txt", 10)
            assert storage.open_read(file, 4).read(3) == b"456"
        finally:
            server.shutdown()


def test_files_can_be_read_where_folders_cannot_be_listed(hub):
    hub.indexes = False
    folder = hub.serve({"a[1].txt": b"a"})
    assert storage.list_files(folder) == []
    assert [file.name for file in storage.list_files(folder + "/a[1].txt")] == ["a[1].txt"]


def answering(hub, reply):
    return mock.patch.object(hub, "_route", lambda request: lambda: reply)


def test_a_public_buckets_403_counts_as_absence_but_a_signed_urls_does_not(hub, caplog):
    denied = Content("<Error><Code>AccessDenied</Code></Error>")
    reply = Reply(denied, 403, {"Content-Type": "application/xml"})
    reply.is_file = False
    with answering(hub, reply):
        assert storage.stat(hub.url + "/INCOMPLETE") is None
        assert "absent or private" in caplog.text
        with pytest.raises(StorageError, match="may have expired"):
            storage.stat(hub.url + "/a.bin?signature=1")


def test_other_bytes_than_those_asked_for_are_refused(hub, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "0")
    for stated in ("bytes 3-4/10", "bytes */10", "items 2-3/10", ""):
        reply = Reply(12, 206, {"Content-Range": stated})
        with answering(hub, reply), pytest.raises(StorageError, match="other bytes"):
            storage.read_bytes(hub.url + "/a", 2, 4)


def test_a_mutated_index_never_leads_out_of_its_folder(hub):
    page = '<a href="../">..</a><a href="a.txt">a</a><![CDATA[x]]><a href="%2E%2E/b.txt">b</a>'
    folder, rng, found = hub.serve({"a.txt": b"a"}), random.Random(0), set()
    hub.serve({"b.txt": b"outside"}, "other")
    route = hub._route
    for _ in range(60):
        at = rng.randrange(len(page))
        text = page[:at] + rng.choice(["", "<![", "/", '"', "\0", "&#"]) + page[at + 1 :]
        reply = Reply(Content(text), 200, {"Content-Type": "text/html"})

        def index_or_file(request, reply=reply):
            return (lambda: reply) if request.path == "/files/data/" else route(request)

        with mock.patch.object(hub, "_route", index_or_file), contextlib.suppress(TokenmillError):
            found |= {file.url for file in storage.list_files(folder)}
    assert found == {folder + "/a.txt"}


def test_a_listed_folder_that_is_forbidden_is_refused(tmp_path):
    class Forbidding(Quiet):
        def do_GET(self):
            self.send_error(403) if self.path == "/b/" else super().do_GET()

    for name in ("a/1.txt", "b/2.txt"):
        storage.write_bytes(tmp_path / name, b"x")
    handler = functools.partial(Forbidding, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            root = f"http://127.0.0.1:{server.server_port}"
            for location in (root, f"{root}/*/*.txt"):
                with pytest.raises(StorageError, match="/b, so its files would be left out"):
                    storage.list_files(location)
            files = storage.list_files(f"{root}/a")
        finally:
            server.shutdown()
    assert [file.name for file in files] == ["1.txt"]
