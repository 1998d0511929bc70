"""Packings and document bounds that are worked out once, and kept in the cache folder."""

import pickle
import shutil
import threading
import time

import numpy as np
import pytest

from tests.support.array_tokens import ArrayTokens
from tests.support.streams import EOS, plain
from tokenmill import DataError, TokenStream
from tokenmill.stream.packing import bounds as pack_bounds
from tokenmill.stream.packing import grouped
from tokenmill.stream.packing import saved_rows as pack_table

LENGTHS = np.random.default_rng(0).lognormal(2, 1.2, 9000).astype(int)


class Watched(ArrayTokens):
    index_reads = 0

    def bounds(self, first, last):
        self.index_reads += 1
        return super().bounds(first, last)


def data():
    return Watched(np.arange(LENGTHS.sum()), LENGTHS, eos_id=EOS)


def stream(tokens, cache, packing="best-fit", rows=64):
    return TokenStream(tokens, 16, rows, packing=packing, boundaries=True, cache_dir=cache)


@pytest.fixture
def saving(monkeypatch):
    monkeypatch.setattr(grouped, "_SAVED_FROM", 1)
    monkeypatch.setattr(pack_bounds, "_SAVED_FROM", 1)
    monkeypatch.setattr(pack_table, "_PIECES_A_TASK", 7000)


def table(cache):
    (file,) = cache.glob("packings/*/table")
    return file


@pytest.mark.parametrize("packing", ["best-fit", "documents", "windows"])
def test_a_saved_table_gives_the_rows_of_a_packing_in_memory(tmp_path, request, packing):
    rows = len(TokenStream(data(), 16, 1, packing=packing, epochs=1))
    in_memory = stream(data(), tmp_path, packing, rows)
    assert not any(tmp_path.iterdir())
    request.getfixturevalue("saving")
    stream(data(), tmp_path, packing, rows)
    again = stream(tokens := data(), tmp_path, packing, rows)
    assert plain(again[0]) == plain(in_memory[0])
    assert again.state_dict() == in_memory.state_dict()
    assert tokens.index_reads == 0


def test_processes_write_the_table_that_one_thread_writes(tmp_path, saving, monkeypatch):
    stream(data(), tmp_path / "alone")
    monkeypatch.setattr(pack_table, "_TASKS_A_PROCESS", 1)
    monkeypatch.setattr(pack_table, "cores", lambda: 2)
    started, start = [], pack_table.worker_processes
    monkeypatch.setattr(
        pack_table, "worker_processes", lambda n, **more: started.append(n) or start(n, **more)
    )
    stream(data(), tmp_path / "together")
    assert started == [2]
    assert table(tmp_path / "together").read_bytes() == table(tmp_path / "alone").read_bytes()


def test_ranks_that_start_together_pack_once(tmp_path, saving):
    class Slow(Watched):
        def bounds(self, first, last):
            time.sleep(0.02)
            return super().bounds(first, last)

    ranks = [Slow(np.arange(LENGTHS.sum()), LENGTHS) for _ in range(4)]
    batches = []
    threads = [
        threading.Thread(target=lambda one=one: batches.append(plain(stream(one, tmp_path)[0])))
        for one in ranks
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sum(one.index_reads > 0 for one in ranks) == 1
    assert batches == [batches[0]] * 4


def test_a_table_made_in_advance_serves_from_another_folder(tmp_path, saving):
    expected = plain(stream(data(), tmp_path / "cheap")[3])
    shutil.copytree(tmp_path / "cheap", tmp_path / "rented")
    assert plain(stream(tokens := data(), tmp_path / "rented")[3]) == expected
    assert tokens.index_reads == 0


def test_a_damaged_table_is_made_again_and_gives_no_wrong_row(tmp_path, saving):
    rows = len(TokenStream(data(), 16, 1, packing="best-fit", epochs=1, cache_dir=tmp_path))
    expected = stream(data(), tmp_path, rows=rows)[0]["targets"]
    good = table(tmp_path).read_bytes()
    damaged = [b"", good[:-1], good[8:], bytes(len(good)), bytes(4096) + good[4096:]]
    for at in [0, 4, len(good) - 1, len(good) - 20, len(good) - 30, *range(99, len(good), 60_001)]:
        damaged.append(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
    for bad in damaged:
        table(tmp_path).write_bytes(bad)
        assert np.array_equal(stream(data(), tmp_path, rows=rows)[0]["targets"], expected)
        assert table(tmp_path).read_bytes() == good


def test_a_copy_of_a_stream_outlives_its_cache_folder(tmp_path, saving):
    first = stream(ArrayTokens(np.arange(LENGTHS.sum()), LENGTHS), tmp_path / "cache")
    expected, copy = plain(first[5]), pickle.dumps(first)
    shutil.rmtree(tmp_path / "cache")
    assert plain(pickle.loads(copy)[5]) == expected


def test_documents_that_changed_under_a_stream_are_an_error(tmp_path, saving):
    running = stream(tokens := data(), tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache")
    tokens._bounds[1:-1] = 0
    with pytest.raises(DataError, match="have changed"):
        running[0]


def test_a_cache_that_cannot_be_written_costs_a_warning(tmp_path, saving, caplog):
    (tmp_path / "file").touch()
    assert plain(stream(data(), tmp_path / "file")[0]) == plain(stream(data(), tmp_path)[0])
    assert "cannot be written to" in caplog.text


@pytest.mark.parametrize("documents", [511, 512, 3000])
@pytest.mark.parametrize("packing", ["concat", "best-fit"])
def test_data_with_no_index_is_scanned_once(tmp_path, request, monkeypatch, packing, documents):
    ids = np.random.default_rng(0).integers(0, 9, 40_000)
    tokens = ArrayTokens(ids[: np.flatnonzero(ids == 0)[documents - 1]], eos_id=0)
    rows = len(tokens) // 17
    expected = plain(stream(tokens, tmp_path, packing, rows)[0])
    request.getfixturevalue("saving")
    stream(tokens, tmp_path, packing, rows)
    with monkeypatch.context() as patch:
        patch.delattr(pack_bounds, "eos_bounds")
        assert plain(stream(tokens, tmp_path, packing, rows)[0]) == expected
    for file in tmp_path.glob("packings/*/table"):
        file.write_bytes(bytes(64) + file.read_bytes()[64:])
    assert plain(stream(tokens, tmp_path, packing, rows)[0]) == expected
