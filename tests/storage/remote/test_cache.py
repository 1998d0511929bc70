import itertools
import os
import random
import shutil
import subprocess
import sys
from unittest import mock

import pytest

from tests.support.hub_repos import Sparse
from tokenmill import DataError, NotFoundError, storage
from tokenmill.formats import llmc
from tokenmill.storage import pool

DATA = random.Random(0).randbytes(3 << 20)


@pytest.fixture
def cache(tmp_path):
    return storage.Cache(str(tmp_path / "cache"))


@pytest.fixture(params=["hub", "web"])
def publish(request, hub):
    def publisher(files):
        if request.param == "web":
            return hub.serve(files)
        return f"hf://datasets/org/d@{hub.add('org/d', files)}"

    return publisher


@pytest.mark.parametrize(("start", "stop"), [(0, None), (0, 1024), (5, 4093), (9, 9), (7, 10**9)])
def test_a_range_is_downloaded_once_by_all_who_ask(hub, publish, cache, start, stop):
    (file,) = storage.list_files(publish({"a.bin": DATA}))
    hub.requests.clear()
    found = pool.each(lambda _: storage.read_cached(file, start, stop, cache=cache), range(8))
    assert found == [DATA[start:stop]] * 8
    assert hub.bytes_sent() == len(DATA[start:stop])
    assert hub.count("resolve", "plain") <= 1


def test_a_bare_url_costs_one_request_each_time_and_is_downloaded_once(hub, publish, cache):
    url = publish({"a.bin": DATA}) + "/a.bin"
    for times in (1, 2, 3):
        assert storage.read_cached(url, cache=cache) == DATA
        assert hub.count("resolve", "plain") <= times
    assert hub.bytes_sent() <= len(DATA) + 2  # asking for a web file's version reads a byte


def test_a_replaced_file_is_not_served_from_the_cache(hub, publish, cache):
    for hub.etags, data in itertools.product([True, False], [b"old", b"new"]):
        assert storage.read_cached(publish({"a": data}) + "/a", cache=cache) == data
    with pytest.raises(NotFoundError):
        storage.read_cached(publish({"a": b"a"}) + "/absent", cache=cache)


def test_a_web_file_is_held_to_its_listing(hub, cache):
    (file,) = storage.list_files(hub.serve({"a": b"old"}))
    hub.serve({"a": b"new"})
    with pytest.raises(DataError, match="changed"):
        storage.read_cached(file, cache=cache)


def test_what_fails_its_check_is_not_kept(hub, publish, cache):
    def check(data):
        if data != DATA:
            raise DataError("damaged")

    (file,) = storage.list_files(publish({"a.bin": DATA}))
    hub.fail("corrupt")
    with pytest.raises(DataError, match="damaged"):
        storage.read_cached(file, cache=cache, check=check)
    assert storage.read_cached(file, cache=cache, check=check) == DATA


@pytest.mark.parametrize("kept", [0, 4104, 5000])
def test_an_entry_that_was_cut_short_is_a_miss(publish, cache, tmp_path, kept):
    (file,) = storage.list_files(publish({"a.bin": DATA}))
    storage.read_cached(file, cache=cache)
    os.truncate(max((tmp_path / "cache" / "blocks").iterdir(), key=os.path.getsize), kept)
    assert storage.read_cached(file, cache=cache) == DATA


def test_a_range_is_read_even_if_it_cannot_be_kept(publish, tmp_path, caplog):
    (file,) = storage.list_files(publish({"a.bin": DATA}))
    (tmp_path / "file").touch()
    for cache in (storage.Cache(str(tmp_path / "file")), storage.Cache(str(tmp_path), 100_000)):
        assert storage.read_cached(file, cache=cache) == DATA
    assert caplog.text.count("Cannot write to the cache") == 1


@pytest.mark.parametrize("call", ["mkdir", "open", "listdir", "stat"])
def test_the_cache_survives_deletion_at_every_step_of_a_write(hub, cache, call):
    (file,) = storage.list_files(hub.serve({"a": DATA[:9000]}))
    plain, calls = getattr(os, call), []

    def delete_then_go_on(path, *arguments, **options):
        if str(path).startswith(cache.dir):
            calls.append(path)
            if len(calls) == step:
                shutil.rmtree(cache.dir, ignore_errors=True)
        return plain(path, *arguments, **options)

    for step in itertools.count(1):
        shutil.rmtree(cache.dir, ignore_errors=True)
        calls.clear()
        blob = storage.open_blob(file.url, file.size, cache=cache, version=file.version)
        with mock.patch.object(os, call, delete_then_go_on):
            assert blob.read(0, 9000) == DATA[:9000]
        if len(calls) < step:
            break
    assert step > 1


RANK = """
import sys, tokenmill
where = {"rank": int(sys.argv[1]), "world_size": 8}
tokenmill.TokenStream("hf://datasets/org/d", 1024, 64, shuffle="blocks", **where)[0]
"""


@pytest.mark.full
def test_eight_ranks_open_1030_files_within_the_hubs_quota(hub, monkeypatch):
    monkeypatch.delenv("TOKENMILL_RETRY_SECONDS")  # how long a rank waits for another follows it
    tokens = 100_000_000
    header = {0: llmc.header_bytes(tokens, "<u2")}
    names = (llmc.shard_name("web", "train", number) for number in range(1, 1031))
    hub.add("org/d", {name: Sparse(1024 + 2 * tokens, header, name) for name in names})
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, str(rank)]) for rank in range(8)]
    try:
        assert [rank.wait(200) for rank in ranks] == [0] * 8
    finally:
        for rank in ranks:
            rank.kill()
    print("look-ups:", hub.count("resolve"), "API calls:", hub.count("api"))
    assert 1030 <= hub.count("resolve") < 1500
