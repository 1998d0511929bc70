import math
import os
import subprocess
import sys
import time
import uuid
from unittest import mock

import fsspec
import numpy as np
import pytest

import tokenmill
from tests.support.s3 import free_ports, s3_env, strict_bucket
from tokenmill import DataError, NotFoundError, StorageError, UsageError, storage
from tokenmill.storage.disk import LOCK

full = pytest.mark.full


@pytest.fixture(params=["memory", pytest.param("s3", marks=full), pytest.param("gcs", marks=full)])
def folder(request):
    if request.param == "memory":
        return f"memory://{uuid.uuid4().hex}/a"
    return request.getfixturevalue(request.param)


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setattr("fsspec.core.url_to_fs", mock.Mock(side_effect=ImportError))
    with pytest.raises(UsageError, match="`gcs` extra"):
        storage.stat("gs://no-driver/a")


def test_an_s3_driver_that_is_too_old_is_refused(monkeypatch):
    old = fsspec.AbstractFileSystem()  # as s3fs was up to 0.4
    monkeypatch.setattr("fsspec.core.url_to_fs", mock.Mock(return_value=(old, "")))
    with pytest.raises(UsageError, match="newer s3fs"):
        storage.stat("s3://old-driver/a")


@pytest.mark.parametrize("other", [b"9876543210", b"01"])
def test_an_object_that_changed_since_it_was_listed_is_refused(folder, other):
    storage.write_bytes(f"{folder}/a", b"0123456789")
    file = storage.stat(f"{folder}/a")
    storage.write_bytes(f"{folder}/a", other)
    with pytest.raises(DataError, match="changed"):
        storage.open_read(file, 4).read()


def test_a_lease_that_is_not_renewed_runs_out(folder, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "1")
    storage.write_bytes(f"{folder}/{LOCK}", b"another-machine 1 abc")
    began = time.monotonic()
    with storage.lock(folder):
        assert time.monotonic() - began >= 1
    assert storage.stat(f"{folder}/{LOCK}") is None


def test_a_writer_that_lost_its_lease_stops_writing(folder, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "1")
    with storage.lock(folder), pytest.raises(StorageError, match="took over"):
        for _ in range(200):
            storage.write_bytes(f"{folder}/{LOCK}", b"another-machine 1 abc")
            time.sleep(0.05)
    assert storage.read_bytes(f"{folder}/{LOCK}") == b"another-machine 1 abc"


@full
def test_the_lease_of_a_dead_process_on_this_machine_is_taken_with_no_wait(s3, caplog):
    code = (
        "import os, sys; from tokenmill import storage\nwith storage.lock(sys.argv[1]): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, s3], check=True)
    assert storage.stat(f"{s3}/{LOCK}")
    with caplog.at_level("INFO", "tokenmill"), storage.lock(s3):
        assert "Watching" not in caplog.text


@full
def test_wrong_credentials_say_how_to_log_in(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    for call in (storage.stat, storage.list_files, lambda url: storage.write_bytes(url, b"a")):
        with pytest.raises(StorageError, match=r"access is denied.*AWS_ACCESS_KEY_ID") as caught:
            call(f"{s3}/a")
        assert "wrong-secret" not in str(caught.value)


@full
def test_an_unreachable_bucket_fails_at_the_start_with_the_cause():
    env = s3_env(f"http://127.0.0.1:{free_ports(1)[0]}") | {"TOKENMILL_RETRY_SECONDS": "600"}
    with (
        mock.patch.dict(os.environ, env),
        pytest.raises(StorageError, match=r"no connection.*Check the address"),
        storage.lock("s3://unreachable/out"),
    ):
        pass


@full
@pytest.mark.parametrize("fault", [429, 500, 503, "hangup"])
def test_a_failing_bucket_is_retried_and_never_taken_for_empty(hub, fault):
    hub.fail(fault, times=math.inf)
    calls = [storage.stat, storage.read_bytes, lambda url: storage.write_bytes(url, b"a")]
    calls += [
        lambda url: storage.list_files(url + "/*"),
        lambda url: storage.list_files(url + "/**"),
    ]
    with mock.patch.dict(os.environ, s3_env(hub.url) | {"TOKENMILL_RETRY_SECONDS": "0.7"}):
        for call in calls:
            with pytest.raises(StorageError, match="Gave up") as caught:
                call("s3://failing/a")
            assert not isinstance(caught.value, NotFoundError)


@full
def test_a_bucket_is_read_without_the_right_to_list(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("tokenmill.storage.remote.retry._warned", set())
    monkeypatch.setenv("TOKENMILL_CACHE_DIR", str(tmp_path / "cache"))
    ids = np.arange(1, 641, dtype="<u2")
    np.save(tmp_path / "ids.npy", ids.reshape(10, 64))
    tokenmill.build(tokenmill.open_tokens(tmp_path / "ids.npy"), tmp_path / "built")
    files = {file.name: storage.read_bytes(file.url) for file in storage.list_files(tmp_path)}
    with strict_bucket(files | {"raw/train.bin": ids.tobytes()}) as bucket:
        for name in ("built", "ids.npy", "raw/train.bin"):
            assert (tokenmill.open_tokens(f"{bucket}/{name}", dtype="uint16")[:] == ids).all()
        assert "count as absent" in caplog.text
        for pattern in ("raw", "raw/*", "raw/**"):
            assert storage.list_files(f"{bucket}/{pattern}") == []
        assert "s3:ListBucket" in caplog.text
        with pytest.raises(StorageError, match="s3:ListBucket"), storage.lock(f"{bucket}/out"):
            pass


@full
def test_a_listing_tells_an_absent_key_from_a_private_one():
    with strict_bucket({"d/a": b"a"}, may_list=True, private=["d/a"]) as bucket:
        assert storage.stat(f"{bucket}/d/b") is None
        assert storage.stat(f"{bucket}/d") is None
        with pytest.raises(StorageError, match="access is denied"):
            storage.stat(f"{bucket}/d/a")


@full
@pytest.mark.parametrize("code", ["SignatureDoesNotMatch", "InvalidAccessKeyId"])
def test_wrong_credentials_are_never_taken_for_an_absent_key(code):
    with strict_bucket({}, refusal=code) as bucket:
        for call, name in ((storage.stat, "a"), (storage.list_files, "*")):
            with pytest.raises(StorageError, match="AWS_ACCESS_KEY_ID"):
                call(f"{bucket}/{name}")
