import random
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

import tokenmill
from tokenmill import DataError, NotFoundError, storage

REPO = "hf://datasets/org/d"
DATA = random.Random(0).randbytes(300_000)
FILES = {"README.md": b"hello", "a/x y.bin": DATA, "a/deep/z.txt": b"z", "b/[w].txt": b"w"}

needs_saved_listings = pytest.mark.skipif(
    not hasattr(huggingface_hub, "get_cached_repo_tree"), reason="huggingface_hub saves no listing"
)


@pytest.fixture
def download(hub, monkeypatch, tmp_path):
    """`hf download`, after which the network is off."""

    def downloader(has_listing=True, **options):
        folder = huggingface_hub.snapshot_download("org/d", repo_type="dataset", **options)
        if not has_listing:  # as older releases leave the cache
            trees = shutil.ignore_patterns("trees")
            shutil.copytree(Path(folder).parents[2], tmp_path / "hub", symlinks=True, ignore=trees)
            monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        hub.requests.clear()
        return Path(folder)

    yield downloader
    assert hub.requests == []


@needs_saved_listings
def test_a_download_is_offline_what_the_repo_is_online(hub, download):
    hub.add("org/d", FILES)
    places = [REPO + path for path in ("", "/a", "/a/*", "/*/*.txt", "/**/z.*", "/README.md", "/c")]

    def seen():
        return [(storage.pin(p), storage.stat(p), storage.list_files(p)) for p in places]

    online = seen()
    download()
    assert seen() == online
    file = storage.stat(REPO + "/a/x y.bin")
    assert storage.read_bytes(file.url, 5, 10**9) == storage.open_read(file, 5).read() == DATA[5:]
    assert storage.read_cached(file, 1, 9) == DATA[1:9]
    assert storage.open_blob(file.url, file.size, version=file.version).read(7, 9) == DATA[7:16]
    with pytest.raises(NotFoundError):
        storage.read_bytes(REPO + "/absent")


@pytest.mark.parametrize("has_listing", [True, False])
def test_a_stream_goes_on_offline_from_its_saved_state(hub, download, tmp_path, has_listing):
    np.save(tmp_path / "ids.npy", np.arange(6400, dtype="<u2").reshape(100, 64))
    tokenmill.build(tokenmill.open_tokens(tmp_path / "ids.npy"), tmp_path / "built")
    hub.add("org/d", tmp_path / "built")
    online = tokenmill.TokenStream(REPO, 16, 4, packing="concat")
    next(online)
    state, following = online.state_dict(), next(online)
    download(has_listing=has_listing)
    offline = tokenmill.TokenStream(REPO, 16, 4, packing="concat", cache_dir=tmp_path / "unused")
    offline.load_state_dict(state)
    assert (next(offline)["targets"] == following["targets"]).all()
    assert not (tmp_path / "unused" / "blocks").exists()


def test_each_revision_is_its_own_download(hub, download):
    hub.add("org/d", {"a.txt": "main"})
    commit = hub.add("org/d", {"a.txt": "converted"}, branch="refs/convert/parquet")
    download(revision="refs/convert/parquet")
    for revision in (commit, "~parquet", "refs/convert/parquet"):
        assert storage.read_bytes(f"{REPO}@{revision}/a.txt") == b"converted"
    for place in (REPO, f"{REPO}@{'0' * 40}"):
        with pytest.raises(storage.OfflineError, match="hf download org/d --repo-type dataset"):
            storage.list_files(place)


@needs_saved_listings
def test_a_part_does_not_pass_for_the_whole(hub, download):
    hub.add("org/d", FILES)
    download(allow_patterns="b/*")
    assert [file.name for file in storage.list_files(REPO)] == sorted(FILES)
    assert storage.read_bytes(REPO + "/b/[w].txt") == b"w"
    with pytest.raises(storage.OfflineError, match=r"hf download org/d 'a/x y\.bin' --repo-type"):
        storage.read_bytes(REPO + "/a/x y.bin")


def test_with_no_saved_listing_files_are_read_by_name_but_not_listed(hub, download):
    hub.add("org/d", FILES)
    download(has_listing=False, allow_patterns="b/*")
    assert storage.read_bytes(REPO + "/b/[w].txt") == b"w"
    with pytest.raises(storage.OfflineError, match="pass the folder") as caught:
        storage.list_files(REPO)
    snapshot = str(caught.value).rpartition("pass the folder ")[2]
    assert [file.name for file in storage.list_files(snapshot)] == ["b/[w].txt"]


@needs_saved_listings
def test_a_download_that_was_cut_short_is_refused(hub, download):
    hub.add("org/d", FILES)
    (download() / "a/x y.bin").resolve().write_bytes(DATA[:-2])
    with pytest.raises(DataError, match="but should be 300,000"):
        storage.open_read(storage.stat(REPO + "/a/x y.bin")).read()
