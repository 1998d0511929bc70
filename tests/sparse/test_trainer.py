import os
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import binpack
from tests.support.binpack import GOLDEN, all_batches, open_stream, reference_batches, unpack
from tokenmill import DataError, UsageError, sparse
from tokenmill.sparse import dense


@pytest.fixture
def golden(tmp_path):
    return binpack.write(tmp_path / "golden.binpack", *GOLDEN)


def test_the_golden_file_gives_the_golden_batches(golden):
    assert all_batches([golden], 2) == [
        {"indices": [[0, 0], [1, 3]], "values": [[1, 0], [1, 1]], "targets": [0.5, -1]},
        {"indices": [[0]], "values": [[0]], "targets": [3]},
    ]


@given(
    counts=st.lists(st.integers(0, 60), min_size=1, max_size=4).filter(any),
    features=st.integers(1, 70),
    size=st.integers(1, 90),
    density=st.sampled_from([0, 0.02, 0.3, 50]),
    concurrency=st.integers(0, 3),
    pad=st.sampled_from([0, -1]),
    buffer=st.sampled_from([1, 700, 1 << 20]),
    seed=st.integers(0, 99),
)
def test_batches_equal_the_row_by_row_reference(
    tmp_path_factory, counts, features, size, density, concurrency, pad, buffer, seed
):
    folder = tmp_path_factory.mktemp("dense")
    rows, _ = binpack.random_records(sum(counts), features, seed, density)
    targets = np.random.default_rng(seed).normal(size=len(rows)).astype(np.float32)
    cuts = np.cumsum(counts)[:-1]
    parts = zip(np.split(rows, cuts), np.split(targets, cuts), strict=True)
    paths = [binpack.write(folder / f"{9 - n}.bin", *part) for n, part in enumerate(parts)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dense, "_BUFFER_BYTES", buffer)
        patch.setattr(dense, "_WORDS_A_PASS", buffer // 20)
        found = all_batches(paths, size, concurrency=concurrency, pad_index=pad)
    assert found == reference_batches(rows, targets, size, pad)


def test_no_feature_is_dropped_however_many_are_set(tmp_path):
    rows = np.zeros((3, 70_001), np.uint8)
    rows[0], rows[2, [0, 65_536, 70_000]] = 1, 7
    path = binpack.write(tmp_path / "wide.binpack", rows, [1, 2, 3])
    assert all_batches(path, 3) == reference_batches(rows, [1, 2, 3], 3)


@pytest.mark.parametrize("concurrency", [0, 1, 4])
def test_a_cyclic_stream_repeats_its_short_last_batch(golden, concurrency):
    stream = open_stream([golden], 2, concurrency, cyclic=True)
    found = [unpack(sparse.fetch_next_sparse_batch(stream)) for _ in range(6)]
    assert found == reference_batches(*GOLDEN, 2) * 3


def test_the_end_stays_the_end(golden):
    stream = open_stream([golden], 100, 2)
    assert sparse.fetch_next_sparse_batch(stream).contents.num_inputs == 4
    assert [sparse.fetch_next_sparse_batch(stream) for _ in range(3)] == [None] * 3


def test_concurrency_reads_ahead_by_that_many_batches_and_no_more(tmp_path, monkeypatch):
    path = binpack.write(tmp_path / "a.binpack", *binpack.random_records(50, 8))
    read, firsts = dense.DenseFile.read, threading.Semaphore(0)
    seen = []

    def spy(self, first, last):
        seen.append(first)
        firsts.release()
        return read(self, first, last)

    monkeypatch.setattr(dense.DenseFile, "read", spy)
    stream = open_stream([path], 5, 3)
    sparse.fetch_next_sparse_batch(stream)
    assert all(firsts.acquire(timeout=20) for _ in range(4))
    assert not firsts.acquire(timeout=0.1)
    assert sorted(seen) == [0, 5, 10, 15]


def test_destroying_is_harmless_at_any_time(golden):
    stream = open_stream([golden], 2, 2)
    batch = sparse.fetch_next_sparse_batch(stream)
    for _ in range(2):
        sparse.destroy_sparse_batch(batch)
        sparse.destroy_sparse_batch(None)
        sparse.destroy_sparse_batch_stream(stream)
    assert unpack(batch) == reference_batches(*GOLDEN, 2)[0]
    with pytest.raises(UsageError, match="destroyed"):
        sparse.fetch_next_sparse_batch(stream)


def test_destroying_a_stream_ends_its_threads(golden):
    for thread in threading.enumerate():  # those of earlier tests would be used again
        if thread.name == "tokenmill-pool":
            thread.join(20)
    before = set(threading.enumerate())
    stream = open_stream([golden], 1, 3, cyclic=True)
    sparse.fetch_next_sparse_batch(stream)
    started = set(threading.enumerate()) - before
    sparse.destroy_sparse_batch_stream(stream)
    for thread in started:
        thread.join(20)
    assert started and not any(thread.is_alive() for thread in started)


@pytest.mark.parametrize("concurrency", [0, 2])
def test_a_file_cut_short_while_it_is_read_is_an_error_and_no_batch_is_skipped(
    tmp_path, concurrency
):
    rows, targets = binpack.random_records(40, 8)
    path = binpack.write(tmp_path / "a.binpack", rows, targets)
    whole, stream = path.read_bytes(), open_stream([path], 4, concurrency)
    found = [unpack(sparse.fetch_next_sparse_batch(stream))]
    os.truncate(path, 20 + 12 * 38)
    with pytest.raises(DataError, match=r"a\.binpack"):
        while True:
            found.append(unpack(sparse.fetch_next_sparse_batch(stream)))
    path.write_bytes(whole)
    found.append(unpack(sparse.fetch_next_sparse_batch(stream)))
    assert found == reference_batches(rows, targets, 4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_stream_continues_in_a_forked_process(tmp_path):
    rows, targets = binpack.random_records(12, 8)
    stream = open_stream([binpack.write(tmp_path / "a.binpack", rows, targets)], 2, 2)
    sparse.fetch_next_sparse_batch(stream)
    time.sleep(0.05)
    if not (child := os.fork()):
        try:
            found = [unpack(sparse.fetch_next_sparse_batch(stream)) for _ in range(5)]
            os._exit(found != reference_batches(rows, targets, 2)[1:])
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("size", [0, -1, 1.5, None])
def test_a_batch_size_below_one_is_an_error_that_names_the_file(golden, size):
    with pytest.raises(UsageError, match=r"batch size for .*golden\.binpack"):
        open_stream([golden], size)


@pytest.mark.parametrize(
    "config",
    [SimpleNamespace(filtered=True, random_fen_skipping=3, param_index=0), {"wld_filtered": True}],
)
def test_a_config_that_asks_for_skipping_is_refused(golden, config):
    with pytest.raises(UsageError, match=r"filtered.*config=None"):
        all_batches([golden], 1, config=config)


def test_a_config_that_skips_nothing_gives_every_position(golden):
    config = SimpleNamespace(filtered=False, early_fen_skipping=-1, random_fen_skipping=0, pc_y1=1)
    assert all_batches([golden], 1, config=config) == reference_batches(*GOLDEN, 1)
