import itertools
import logging
import math
import random
import time
import traceback
from concurrent.futures import CancelledError

import pytest

from tests.support.s3 import free_ports
from tokenmill import DataError, NotFoundError, StorageError, UsageError, storage
from tokenmill.storage.remote import download

DATA = random.Random(0).randbytes(3 << 20)
CONTENT = "^GET /(cdn|files)/"


@pytest.fixture(params=["hub", "web"])
def url(request, hub):
    if request.param == "web":
        return hub.serve({"a.bin": DATA}) + "/a.bin"
    return f"hf://datasets/org/d@{hub.add('org/d', {'a.bin': DATA})}/a.bin"


@pytest.mark.parametrize("fault", [429, 500, 502, 503, "hangup", "ignore-range"])
def test_a_passing_fault_changes_nothing(hub, url, fault):
    hub.fail(fault, CONTENT, times=2)
    assert storage.read_bytes(url, 1000, 2_000_000) == DATA[1000:2_000_000]
    assert any(request.fault == fault for request in hub.requests)


@pytest.mark.parametrize("fault", ["drop", "short", "stall"])
def test_a_broken_reply_is_resumed_at_the_byte(hub, url, fault, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "2")
    hub.fail(fault, CONTENT, at=1_234_567)
    assert storage.read_bytes(url, 10) == DATA[10:]
    assert hub.requests[-1].range == "bytes=1234577-"
    assert hub.bytes_sent() == len(DATA) - 10


def test_progress_renews_the_time_allowed(hub, url, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "0.5")
    hub.fail("drop", CONTENT, at=250_000, times=math.inf)
    assert storage.read_bytes(url) == DATA


@pytest.mark.parametrize("status", [429, 503])
def test_the_wait_that_a_server_asks_for_is_kept(hub, status):
    url = hub.serve({"a": b"a"}) + "/a"
    hub.fail(status, wait=1)
    assert storage.read_bytes(url) == b"a"
    assert [b.time - a.time >= 1 for a, b in itertools.pairwise(hub.requests)] == [True]


def test_a_wait_longer_than_allowed_is_an_error_at_once(hub, url):
    hub.fail(429, wait=3600)
    with pytest.raises(StorageError, match=r"429.*3600 s.*TOKENMILL_RETRY_SECONDS"):
        storage.read_bytes(url)
    assert len(hub.requests) == 1


@pytest.mark.parametrize("call", [storage.stat, storage.list_files, storage.read_bytes])
def test_a_503_is_never_taken_for_absence(hub, url, call, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "0.2")
    hub.fail(503, times=math.inf)
    with pytest.raises(StorageError, match=r"a\.bin: the server answered 503.*Gave up") as caught:
        call(url)
    assert not isinstance(caught.value, NotFoundError)


def test_a_server_that_was_never_reached_is_given_up_early(monkeypatch):
    monkeypatch.setattr("tokenmill.storage.remote.retry._FIRST_CONTACT_SECONDS", 0.2)
    monkeypatch.setattr("tokenmill.storage.remote.retry._reached", set())
    with pytest.raises(StorageError, match=r"Connection refused.*Check the address"):
        storage.stat(f"http://127.0.0.1:{free_ports(1)[0]}/a")


def test_a_far_byte_of_a_server_without_ranges_is_refused(hub, url, monkeypatch):
    monkeypatch.setattr(download, "_LONGEST_SKIP", 1 << 20)
    hub.fail("ignore-range", times=math.inf)
    assert storage.stat(url).size == len(DATA)
    with pytest.raises(StorageError, match="ignores Range"):
        storage.read_bytes(url, 2 << 20)


@pytest.mark.parametrize("other", [DATA[::-1], DATA[:-1], b""], ids=["same size", "cut", "empty"])
def test_a_file_that_changed_since_it_was_listed_is_refused(hub, other):
    file = storage.stat(hub.serve({"a.bin": DATA}) + "/a.bin")
    hub.serve({"a.bin": other})
    with pytest.raises(DataError, match="changed"):
        storage.open_read(file, 5).read(10)


def test_two_versions_are_never_spliced(hub):
    url = hub.serve({"a.bin": DATA}) + "/a.bin"
    hub.fail(lambda request: hub.serve({"a.bin": DATA[::-1]}), skip=1)
    hub.fail("drop")
    with pytest.raises(DataError, match="changed while"):
        storage.read_bytes(url)


@pytest.mark.parametrize("fault", [400, 401, 403, 404, 503, "hangup", "drop"])
def test_no_credential_reaches_a_message_or_a_traceback(hub, url, fault, monkeypatch, caplog):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "0.1")
    caplog.set_level(logging.DEBUG, "tokenmill")
    secret = "open" + "sesame"
    if url.startswith("http"):
        url = url.replace("://", f"://me:{secret}@") + f"?key={secret}"
    hub.fail(fault, CONTENT, times=math.inf, at=0)
    with pytest.raises(StorageError, match=r"a\.bin") as caught:
        storage.read_bytes(url)
    text = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert [word for word in (secret, hub.token, hub.signature) if word in text] == []


def test_closing_a_stream_ends_its_retries(hub, url):
    stream = storage.open_read(storage.stat(url))
    hub.fail(503, CONTENT, times=math.inf, skip=0)
    task = stream._begin(0, 10, None).download
    time.sleep(0.1)
    stream.close()
    with pytest.raises(CancelledError):
        task.result()


@pytest.mark.parametrize("value", ["soon", "-1", "nan"])
def test_a_bad_time_to_give_up_is_named(url, value, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", value)
    with pytest.raises(UsageError, match="TOKENMILL_RETRY_SECONDS"):
        storage.read_bytes(url)
