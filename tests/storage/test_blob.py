import os
import pickle
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tokenmill import DataError, NotFoundError, storage
from tokenmill.storage import blob as module
from tokenmill.storage.checksums import block_sums, digest

DATA = np.arange(1000, dtype="<u2")


@pytest.fixture(params=["preadv", "as on Windows"])
def blob(request, tmp_path, monkeypatch):
    if request.param != "preadv":
        monkeypatch.setattr(module, "_preadv", module._seek_and_read)
    DATA.tofile(tmp_path / "a.bin")
    return storage.open_blob(tmp_path / "a.bin", 2000)


def test_every_way_of_reading_gives_the_files_bytes(blob):
    rows, raw = np.empty((2, 3), "<u2"), bytearray(4)
    blob.gather(np.array([1994, 2]), rows)
    assert rows.tolist() == [[997, 998, 999], [1, 2, 3]]
    blob.read_into(rows, np.int64(20))
    assert rows.tolist() == [[10, 11, 12], [13, 14, 15]]
    blob.read_into(raw, 2)
    assert raw == pickle.loads(pickle.dumps(blob)).read(2, 4) == b"\1\0\2\0"
    assert blob.read(2000, 0) == b""


@pytest.mark.parametrize("offset", [-2, 1998, 2000, 2**70])
def test_a_read_outside_the_file_is_an_error(blob, offset):
    with pytest.raises(DataError, match="has no bytes"):
        blob.read_into(np.empty(2, "<u2"), offset)
    with pytest.raises(DataError, match="has no bytes"):
        blob.gather([0, offset], np.empty((2, 2), "<u2"))


@pytest.mark.parametrize("width", [3, 10_000])
def test_rows_are_gathered_from_several_files_open_or_not(tmp_path, width):
    ids = np.arange(60_000, dtype="<u2").reshape(3, -1)
    for number, row in enumerate(ids):
        row.tofile(tmp_path / str(number))
    blobs = [storage.open_blob(tmp_path / str(number), 40_000) for number in range(3)]
    for picks in ([(2, 7), (0, 0), (2, 9000)], [(0, 1), (2, 5)], [(0, 3), (1, 4)]):
        out = np.empty((len(picks), width), "<u2")
        storage.gather([blobs[n] for n, _ in picks], [2 * at for _, at in picks], out)
        assert out.tolist() == [ids[n, at : at + width].tolist() for n, at in picks]


def test_a_claimed_size_decides_no_allocation(blob):
    with pytest.raises(DataError):
        blob.read(0, 2**60)


def test_a_file_of_another_size_is_refused_before_and_after_opening(blob):
    blob.read(0, 2)
    os.truncate(blob.path, 1000)
    with pytest.raises(DataError, match="cut short while"):
        blob.read(998, 4)
    with pytest.raises(DataError, match="1,000 bytes, but should be 2,000"):
        storage.open_blob(blob.path, 2000).read(0, 2)


def test_a_file_is_not_opened_until_it_is_read(tmp_path):
    absent = storage.open_blob(tmp_path / "absent", 2)
    with pytest.raises(NotFoundError):
        absent.read(0, 2)


def test_a_replaced_file_is_refused_but_a_touched_one_is_not(blob):
    blob.read(0, 2)
    os.utime(blob.path, (1, 1))
    module._keep_open(0)
    assert blob.read(2, 2) == b"\1\0"
    storage.write_bytes(blob.path, DATA[::-1].copy())
    os.utime(blob.path, (2, 2))
    module._keep_open(0)
    with pytest.raises(DataError, match="was replaced"):
        blob.read(2, 2)


def test_partial_reads_are_completed(blob, monkeypatch):
    real = module._preadv

    def three_bytes(descriptor, buffers, offset):
        return real(descriptor, [memoryview(buffers[0]).cast("B")[:3]], offset)

    monkeypatch.setattr(module, "_preadv", three_bytes)
    assert blob.read(0, 2000) == DATA.tobytes()


def test_offsets_past_four_gibibytes_work(tmp_path):
    with open(tmp_path / "a", "wb") as file:
        file.seek(2**33)
        file.write(b"far")
    assert storage.open_blob(tmp_path / "a", 2**33 + 3).read(2**33, 3) == b"far"


def test_threads_read_5000_files_with_256_descriptors(tmp_path):
    for number in range(5000):
        (tmp_path / str(number)).write_bytes(number.to_bytes(2))
    blobs = [storage.open_blob(tmp_path / str(number), 2) for number in range(5000)]

    def misread(seed):
        order = np.random.default_rng(seed).permutation(5000).tolist()
        return [n for n in order if blobs[n].read(0, 2) != n.to_bytes(2)]

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(misread, range(4))) == [[]] * 4
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_ranges_of_any_sizes_are_read_end_to_end(blob):
    for _ in ("before the file is open", "and after"):
        out = np.zeros(6, "<u2")
        storage.read_ranges([blob] * 3, [20, 0, 1994], [2, 4, 6], out)
        storage.prefetch_ranges([blob] * 2, [20, 0], [2, 4])
        assert out.tolist() == [10, 0, 1, 997, 998, 999]


def overwrite(path):
    DATA[::-1].tofile(path)
    os.utime(path, (2, 2))


def rename_over(path):
    overwrite(f"{path}.new")
    os.replace(f"{path}.new", path)


@pytest.mark.parametrize("change", [overwrite, rename_over])
@pytest.mark.parametrize("state", ["listed", "open", "in a worker"])
def test_a_file_that_changes_under_a_reader_is_refused(tmp_path, monkeypatch, change, state):
    monkeypatch.setattr(module, "_CHECK_SECONDS", -1)
    DATA.tofile(path := tmp_path / "a.bin")
    blob = storage.open_blob(path, 2000, version=storage.stat(path).version)
    if state != "listed":
        blob.read(0, 2)
    if state == "in a worker":
        blob = pickle.loads(pickle.dumps(blob))
    change(path)
    for read in (lambda: blob.gather([0], np.zeros((1, 2), "<u2")), lambda: blob.read(0, 2)):
        with pytest.raises(DataError, match="was replaced or modified"):
            read()


def test_an_open_file_may_be_touched_or_moved_away(blob, monkeypatch):
    monkeypatch.setattr(module, "_CHECK_SECONDS", -1)
    blob.read(0, 2)
    os.utime(blob.path, (1, 1))
    assert blob.read(2, 2) == b"\1\0"
    os.rename(blob.path, blob.path + ".moved")
    assert blob.read(4, 2) == b"\2\0"


@pytest.mark.parametrize("cache", [storage.Cache(), storage.Cache(check=False)])
def test_a_sum_file_tells_a_rebuilt_shard_from_an_identical_one(tmp_path, cache):
    path, table = tmp_path / "a.bin", tmp_path / "a.sum"

    def build(ids):
        storage.write_bytes(path, ids)
        storage.write_bytes(table, block_sums(ids))

    sums = storage.Sums(str(table), digest(block_sums(DATA)))
    first, second = (storage.open_blob(path, 2000, sums=sums, cache=cache) for _ in range(2))
    build(DATA)
    assert first.read(2, 2) == b"\1\0"
    build(DATA + 1)
    with pytest.raises(DataError, match="was replaced"):
        second.read(2, 2)


@pytest.mark.parametrize("cache", [storage.Cache(), storage.Cache(check=False)])
def test_a_shard_that_is_swapped_in_before_its_sum_file_is_refused(tmp_path, cache):
    path, table = tmp_path / "a.bin", tmp_path / "a.sum"
    storage.write_bytes(table, block_sums(DATA))
    sums = storage.Sums(str(table), digest(block_sums(DATA)), opened_ns=time.time_ns() - 10**9)
    storage.write_bytes(path, DATA)
    assert storage.open_blob(path, 2000, sums=sums, cache=cache).read(2, 2) == b"\1\0"
    storage.write_bytes(path, DATA + 1)
    with pytest.raises(DataError, match="was replaced"):
        storage.open_blob(path, 2000, sums=sums, cache=cache).read(2, 2)


@pytest.mark.skipif(not hasattr(os, "RWF_NOWAIT"), reason="only Linux says what is cached")
@pytest.mark.parametrize(
    ("count", "cached_bytes", "hints"), [(2000, 2000, 0), (2000, 1900, 2000), (50, 2000, 50)]
)
def test_many_ranges_are_hinted_only_if_some_would_wait(
    tmp_path, monkeypatch, count, cached_bytes, hints
):
    def preadv(descriptor, buffers, offset, flags):
        if offset >= cached_bytes:
            raise BlockingIOError

    (path := tmp_path / "ids").write_bytes(bytes(2000))
    (file := module.LocalBlob(str(path), 2000)).read(0, 1)
    hinted = []
    monkeypatch.setattr(os, "preadv", preadv)
    monkeypatch.setattr(os, "posix_fadvise", lambda *arguments: hinted.append(arguments))
    storage.prefetch_ranges([file] * count, range(count), [1] * count)
    assert len(hinted) == hints
