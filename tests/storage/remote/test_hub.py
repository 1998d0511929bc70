import json
import math
import random
from unittest import mock

import huggingface_hub
import pytest

from tests.support.hub import Hub
from tests.support.hub_repos import Content, Reply, Sparse, refusal
from tokenmill import NotFoundError, StorageError, TokenmillError, storage
from tokenmill.storage.remote import hub_client

REPO = "hf://datasets/org/d"
DATA = random.Random(0).randbytes(3 << 20)


def test_a_pinned_repo_does_not_change_under_a_job(hub):
    commit = hub.add("org/d", {"a.txt": "old"})
    pinned = storage.pin(REPO + "/")
    hub.add("org/d", {"a.txt": "new", "b.txt": "new"})
    assert pinned == storage.pin(pinned) == f"{REPO}@{commit}"
    assert [storage.read_bytes(file.url) for file in storage.list_files(pinned)] == [b"old"]
    assert storage.read_bytes(REPO + "/a.txt") == b"new"


def test_every_spelling_of_a_revision_is_pinned(hub):
    hub.add("org/d", {"a b.txt": "main"})
    commit = hub.add("org/d", {"a b.txt": "converted"}, branch="refs/convert/parquet")
    for revision in ("refs/convert/parquet", "refs%2Fconvert%2Fparquet", "~parquet", commit[:7]):
        assert storage.pin(f"{REPO}@{revision}/a b.txt") == f"{REPO}@{commit}/a b.txt"
    copied = f"{hub.url}/datasets/org/d/blob/refs%2Fconvert%2Fparquet/a%20b.txt?download=true"
    assert storage.read_bytes(copied) == b"converted"


def test_a_model_repo_can_be_read(hub):
    hub.add("models/org/m", {"tokenizer.json": "{}"})
    assert storage.read_bytes("hf://org/m/tokenizer.json") == b"{}"


def test_27838_files_take_about_one_call_a_thousand(hub):
    names = [f"global_{i % 10}/local_{i // 10 % 10}/{i:05}.jsonl.zst" for i in range(27_838)]
    hub.add("org/d", dict.fromkeys([*names, "README.md"], b"x"))
    found = storage.list_files(REPO + "/global_*/local_*/*.jsonl.zst")
    assert [file.name for file in found] == sorted(names)
    assert len(hub.requests) <= 31


def test_only_the_folders_that_a_glob_needs_are_listed(hub):
    crawl = {f"data/dump-{i}/{j}.parquet": b"x" for i in range(30) for j in range(30)}
    hub.add("org/d", crawl | {f"sample/10BT/{i}.parquet": b"x" for i in range(14)})
    root = storage.pin(REPO)
    hub.page = 50
    for pattern, files, calls in [("sample/10BT/*.parquet", 14, 1), ("data/dump-2[01]/*", 60, 3)]:
        hub.requests.clear()
        assert len(storage.list_files(f"{root}/{pattern}")) == files
        assert len(hub.requests) == calls


def test_a_listing_survives_faults_and_never_ends_short(hub):
    hub.add("org/d", {f"{i}.txt": b"x" for i in range(40)})
    hub.page = 4
    hub.chaos(0.4)
    assert len(storage.list_files(REPO)) == 40
    hub.faults.clear()
    hub.add("org/d", {f"{i}.txt": b"y" for i in range(40)})
    hub.fail(404, "/tree/", skip=3)
    with pytest.raises(StorageError, match="broke off"):
        storage.list_files(REPO)


def test_a_mutated_listing_gives_files_or_our_error(hub, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "0")
    hub.add("org/d", {"a.bin": b"a", "b/c.txt": b"c"})
    commit, rng, refused = hub.repos["org/d"].at(), random.Random(0), 0
    page = json.dumps([commit.entry(path) for path in ("a.bin", "b", "b/c.txt")]).encode()
    for number in range(100):
        root = f"{REPO}@{number:040}"  # a commit is listed only once
        at = rng.randrange(len(page))
        reply = Reply(Content(page[:at] + rng.choice([b"", b"\xff", b"1", b"["]) + page[at + 1 :]))
        with mock.patch.object(hub, "_route", lambda request, reply=reply: lambda: reply):
            try:
                assert all(file.url.startswith(root) for file in storage.list_files(root))
            except TokenmillError:
                refused += 1
    assert 0 < refused < 100


@pytest.mark.parametrize(
    ("options", "token", "location", "advice"),
    [
        ({"gated": True}, "", REPO, "gated. Accept its terms at .*/datasets/org/d.*hf auth login"),
        ({"gated": True}, "stranger", REPO, "gated"),
        ({"private": True}, "", REPO, "does not exist, or is private.*HF_TOKEN"),
        ({"private": True}, "stranger", REPO, "does not exist, or is private"),
        ({}, "hf_expired", REPO, "refused your token"),
        ({}, "", REPO + "@v9", "no branch, tag or commit 'v9'"),
        ({}, "", "hf://org/d", "A dataset is written hf://datasets/org/d"),
    ],
)
def test_a_refusal_says_what_to_do(hub, monkeypatch, options, token, location, advice):
    hub.add("org/d", {"a.txt": "a"}, **options)
    monkeypatch.setenv("HF_TOKEN", hub.stranger if token == "stranger" else token)
    for call in (storage.stat, storage.read_bytes):
        with pytest.raises(StorageError, match=advice) as caught:
            call(location + "/a.txt")
        assert not isinstance(caught.value, NotFoundError)


def test_the_token_goes_to_the_hub_and_nowhere_else(hub):
    hub.add("org/d", {"a.bin": DATA}, private=True)
    assert storage.read_bytes(REPO + "/a.bin") == DATA
    assert storage.open_read(storage.stat(REPO + "/a.bin")).read() == DATA
    assert storage.read_bytes(hub.serve({"a": b"a"}) + "/a") == b"a"
    seen = {(request.kind, request.token) for request in hub.requests}
    assert seen == {("api", hub.token), ("resolve", hub.token), ("cdn", None), ("plain", None)}


def test_a_big_file_is_looked_up_once_and_again_when_its_link_expires(hub):
    hub.add("org/d", {"a.bin": DATA})
    (file,) = storage.list_files(REPO)
    for signature, most in (("first", 1), ("second", 3)):
        hub.signature = signature
        hub.requests.clear()
        for start in range(0, len(DATA), 300_000):
            assert storage.open_read(file, start).read(5) == DATA[start : start + 5]
        assert hub.count("resolve", "api") <= most


def test_a_mirror_that_serves_files_itself_works(hub):
    hub.redirects = False
    hub.add("org/d", {"a.bin": DATA})
    hub.fail("drop", times=math.inf, at=1 << 20)
    assert storage.open_read(storage.stat(REPO + "/a.bin")).read() == DATA


def test_offline_mode_sends_nothing(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(StorageError, match="HF_HUB_OFFLINE"):
        storage.pin(REPO)
    assert hub.requests == []


def test_a_listing_stays_on_a_mirror(hub):
    hub.add("org/d", {f"data/{i}.txt": b"x" for i in range(10)})
    with Hub() as origin:
        hub.page, hub.origin = 3, origin.url
        assert len(storage.list_files(REPO + "/data")) == 10
        assert origin.requests == []


@pytest.mark.parametrize("route", ["/revision/", "/tree/", "/resolve/"])
@pytest.mark.parametrize("status", [402, 403, 429])
def test_the_hubs_own_message_is_shown(hub, monkeypatch, route, status):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "0")
    hub.add("org/d", {"a.txt": "a"})
    hub.fail(refusal(status, "Your allowance is used up."), route, times=math.inf)
    with pytest.raises(StorageError, match=rf"{status} \(Your allowance is used up\)"):
        storage.read_bytes(storage.list_files(REPO)[0].url)


def test_a_silent_listing_is_given_up(hub, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "0.1")
    hub.add("org/d", {"a.txt": "a"})
    hub.fail(lambda _: hub._closed.wait(60), "/tree/")
    with pytest.raises(StorageError, match="stalled"):
        storage.list_files(REPO)


def test_the_far_end_of_600_gb_costs_what_is_read(hub):
    size = 600 * 10**9
    hub.add("org/d", {"a.bin": Sparse(size, {size - 4: b"last"})})
    (file,) = storage.list_files(REPO)
    assert storage.open_blob(file.url, file.size).read(size - 6, 6) == b"\0\0last"
    assert hub.bytes_sent() <= 1 << 20


def test_the_librarys_session_is_left_as_it_was_found(hub):
    hub.add("org/d", {"a.txt": "a"})
    hub.fail(503)
    assert hub_client.call(REPO, lambda: hub_client.api().dataset_info("org/d")).id == "org/d"
    assert "send" not in vars(huggingface_hub.get_session())
