import subprocess
import sys
import threading

import pytest

from tests.support.documents import (
    COMPRESSORS,
    jsonl,
    mutations,
    noise,
    parquet,
    read,
    skipping,
    small_batches,
    write,
)
from tokenmill import DataError
from tokenmill.documents import read_ahead
from tokenmill.documents.prefetch import read_in_threads


def test_the_next_batch_is_read_while_this_one_is_held_and_no_more():
    made, second, closed = [], threading.Event(), []

    def batches():
        try:
            for number in range(9):
                made.append(number)
                if number:
                    second.set()
                yield number
        finally:
            closed.append(True)

    reader = read_ahead(batches(), lambda batch: 1)
    assert next(reader) == 0
    assert second.wait(30)
    reader.close()
    assert (made, closed) == ([0, 1], [True])


def test_nothing_is_read_beside_a_huge_batch():
    made = []
    reader = read_ahead((made.append(n) or n for n in range(3)), lambda batch: 1 << 30)
    assert [(batch, len(made)) for batch in reader] == [(0, 1), (1, 2), (2, 3)]


def test_an_error_waits_until_its_batch_is_asked_for():
    def batches():
        yield 0
        raise DataError("damaged")

    left = read_ahead(batches(), lambda batch: 1)
    assert next(left) == 0
    left.close()
    with pytest.raises(DataError, match="damaged"):
        list(read_ahead(batches(), lambda batch: 1))


def test_a_process_that_abandons_a_reader_exits_quietly():
    script = """
from tokenmill.documents import read_ahead
reader = read_ahead((n for n in range(9)), int)
next(reader)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


def test_threads_run_at_once_within_their_room_and_keep_their_order():
    made, together = [], threading.Barrier(2, timeout=30)

    def reader(name):
        if name != "c":
            together.wait()
        for number in range(9):
            made.append(name)
            yield f"{name}{number}"

    found = read_in_threads(map(reader, "abc"), lambda batch: 1, room=3, threads=2)
    assert next(found) == "a0"
    found.close()
    assert (made.count("a") <= 3, made.count("b") <= 3, "c" in made) == (True, True, False)
    found = read_in_threads(map(reader, "abc"), lambda batch: 1, room=3, threads=2)
    assert list(found) == [f"{name}{number}" for name in "abc" for number in range(9)]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.zst", "a.jsonl.gz"])
def test_threads_change_neither_documents_nor_losses(tmp_path, monkeypatch, name):
    small_batches(monkeypatch, 2000)
    texts = noise(200, 100)
    if name == "a.parquet":
        clean = parquet({"text": texts}, row_group_size=20, write_page_checksum=True)
    else:
        clean = COMPRESSORS[name.rpartition(".")[2]](jsonl(texts).encode())
    assert read(write(tmp_path / name, clean), threads=True) == texts
    losses = 0
    for data in mutations(clean, 40):
        path = write(tmp_path / name, data)
        expected = skipping(path)
        assert skipping(path, threads=True) == expected
        losses += len(expected[1])
    assert losses > 10
    assert "tokenmill-read" not in [thread.name for thread in threading.enumerate()]
