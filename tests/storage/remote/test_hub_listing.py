"""A folder of a commit is listed once, for all globs, ranks and runs that share a cache."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tokenmill import StorageError, storage
from tokenmill.storage.remote import hub_listing

REPO = "hf://datasets/org/d"
FILES = {f"data/{language}-{n}.txt": b"x" for language in ("de", "en", "fr") for n in range(10)}


@pytest.fixture
def root(hub):
    hub.page = 10
    return f"{REPO}@{hub.add('org/d', FILES)}"


def list_afresh(location):
    """List as a new process would, which has only the cache folder to go by."""
    hub_listing._cached.cache_clear()
    return storage.list_files(location)


def test_many_globs_and_later_runs_share_one_listing(hub, root):
    for language in ("de", "en", "fr"):
        names = [file.name for file in list_afresh(f"{root}/data/{language}-*.txt")]
        assert names == [f"{language}-{n}.txt" for n in range(10)]
    assert hub.count("api") == 3


def test_the_cached_listing_has_the_sizes_and_versions_of_the_files(hub):
    root = f"{REPO}@{hub.add('org/d', {'a b/é.txt': b'small', 'a b/big.bin': b'in LFS'})}"
    expected = [storage.stat(f"{root}/a b/{name}") for name in ("big.bin", "é.txt")]
    assert list_afresh(f"{root}/a b") == list_afresh(f"{root}/a b") == expected


def test_ranks_wait_for_the_one_that_lists_even_through_a_rate_limit(hub, root, monkeypatch):
    monkeypatch.setattr("tokenmill.storage.remote.cache.stall_seconds", lambda: 0.1)
    hub.fail(429, "/tree/", skip=1, wait=1)
    with ThreadPoolExecutor(8) as ranks:
        assert set(map(len, ranks.map(list_afresh, [f"{root}/data"] * 8))) == {30}
    assert hub.count("api") == 3 + 1


def test_a_new_commit_is_listed_anew(hub, root):
    assert len(storage.list_files(f"{REPO}/data")) == 30
    hub.add("org/d", FILES | {"data/new.txt": b"x"})
    assert len(storage.list_files(f"{REPO}/data")) == 31


def test_a_listing_that_broke_off_is_not_kept(hub, root):
    hub.fail(404, "/tree/", skip=1)
    with pytest.raises(StorageError, match="broke off"):
        storage.list_files(f"{root}/data")
    assert len(storage.list_files(f"{root}/data")) == 30


def test_a_damaged_cache_costs_only_another_listing(root, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_CACHE_DIR", str(tmp_path))
    expected = list_afresh(f"{root}/data")
    (path,) = (path for path in (tmp_path / "listings").iterdir() if path.name != "total")
    path.write_bytes(path.read_bytes().replace(b"en-3", b"en-X"))
    assert list_afresh(f"{root}/data") == expected


def test_a_private_listing_is_not_served_to_another_login(hub, monkeypatch):
    root = f"{REPO}@{hub.add('org/d', FILES, private=True)}"
    assert len(storage.list_files(f"{root}/data/*")) == 30
    monkeypatch.setenv("HF_TOKEN", hub.stranger)
    with pytest.raises(StorageError, match="private"):
        storage.list_files(f"{root}/data/*")


def test_the_stand_in_allows_500_anonymous_calls_in_five_minutes(hub, root):
    address, began = f"{hub.url}/api/datasets/org/d/auth-check", time.monotonic()
    with requests.Session() as session:
        assert {session.get(address).status_code for _ in range(500)} == {200}
        refused = session.get(address)
        assert session.get(address, headers={"Authorization": f"Bearer {hub.token}"}).ok
    assert refused.status_code == 429
    wait = int(refused.headers["RateLimit"].rpartition("t=")[2])
    assert 300 - (time.monotonic() - began) <= wait <= 300
