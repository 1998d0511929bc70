import multiprocessing
import sys
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.longcrawl import count_decodes, random_rows, write_array
from tokenmill import open_tokens
from tokenmill.formats.zarr import decoded as zarr_blocks
from tokenmill.formats.zarr.array import ZarrTokens

HEIGHT, WIDTH, BAND = 512, 4096, 1024
BLOCK = HEIGHT * WIDTH
ROWS = random_rows(4 * HEIGHT + 7, WIDTH)
EACH_ONCE = Counter((row, column) for row in range(5) for column in range(4))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_array(tmp_path_factory.mktemp("blocks") / "a.zarr", ROWS, (HEIGHT, BAND))


@pytest.fixture
def decoded(monkeypatch):
    """Counts decodes, with room for two blocks, as there is for LongCrawl64's."""
    monkeypatch.setattr(zarr_blocks, "_shared", zarr_blocks.Blocks(2 * 2 * BLOCK))
    return count_decodes(monkeypatch)


def rectangle(tokens, block, band):
    rows = np.arange(block * HEIGHT, min((block + 1) * HEIGHT, len(ROWS)))
    out = np.empty((len(rows), BAND), np.uint16)
    tokens.gather(rows * WIDTH + band * BAND, out)
    assert (out == ROWS[rows, band * BAND : (band + 1) * BAND]).all()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_nothing_is_decoded_before_it_is_needed(path, decoded):
    tokens = open_tokens(path)
    tokens.identity()
    assert not decoded
    rectangle(tokens, 3, 2)
    assert decoded == {(3, 2): 1}


@pytest.mark.parametrize("order", [range(5), [3, 0, 4, 2, 1]])
@pytest.mark.parametrize("ahead", [0, 1, 4])
def test_a_pass_decodes_each_chunk_once_however_far_it_hints(path, decoded, order, ahead):
    tokens = open_tokens(path)
    for place, block in enumerate(order):
        for hinted in order[place : place + ahead + 1]:
            tokens.prefetch(hinted * BLOCK, (hinted + 1) * BLOCK)
        for band in range(4):
            rectangle(tokens, block, band)
    assert decoded == EACH_ONCE


def test_a_hint_that_finds_no_room_is_taken_up_when_the_reader_moves_on(path, decoded):
    tokens = open_tokens(path)
    tokens.document(0)
    tokens.prefetch(BLOCK, 3 * BLOCK)
    eventually(lambda: decoded.total() == 8)
    tokens.document(HEIGHT)
    eventually(lambda: decoded.total() == 12)
    assert {row for row, _ in decoded} == {0, 1, 2}


def test_a_pass_holds_two_blocks_of_memory_and_uses_them_again(path, decoded, monkeypatch):
    blocks, allocate = [], ZarrTokens.allocate

    def watched(self, number):
        blocks.append(weakref.ref(block := allocate(self, number)))
        return block

    monkeypatch.setattr(ZarrTokens, "allocate", watched)
    tokens = open_tokens(path)
    for row in range(0, 4 * HEIGHT, HEIGHT):
        tokens.document(row)
    eventually(lambda: [block() is not None for block in blocks] == [True, True, False, False])


def test_the_memory_of_a_block_that_is_being_read_is_not_used_again(path, decoded):
    tokens = open_tokens(path)
    with zarr_blocks.shared().reading(tokens, 0, lambda: range(4)) as block:
        assert (tokens[BLOCK:] == ROWS[HEIGHT:].ravel()).all()
        assert (block == ROWS[:HEIGHT]).all()


def test_the_memory_of_a_block_that_is_being_filled_is_not_used_again(path, decoded, monkeypatch):
    begun, go_on, ended = (threading.Event() for _ in range(3))
    fill = ZarrTokens.fill

    def held_up(self, number, block, column):
        if number == 0:
            begun.set()
            assert go_on.wait(60)
        fill(self, number, block, column)
        if number == 0:
            ended.set()

    monkeypatch.setattr(ZarrTokens, "fill", held_up)
    tokens = open_tokens(path)
    tokens.remote = True  # so that there are threads to spare on any machine
    tokens.prefetch(0, 1)
    assert begun.wait(60)
    with zarr_blocks.shared().reading(tokens, 1, lambda: range(4)):
        pass
    monkeypatch.setattr(zarr_blocks, "_PATIENCE", 0)
    with zarr_blocks.shared().reading(tokens, 2, lambda: range(4)) as block:
        go_on.set()
        assert ended.wait(60)
        assert (block == ROWS[2 * HEIGHT : 3 * HEIGHT]).all()


def test_threads_that_read_one_block_share_its_decoding(path, decoded):
    tokens = open_tokens(path)
    with ThreadPoolExecutor(10) as pool:
        assert np.array_equal(list(pool.map(tokens.document, range(40))), ROWS[:40])
    assert list(decoded.values()) == [1] * 4


def test_threads_that_fight_over_the_budget_still_read_the_right_rows(path, decoded):
    tokens, rows = open_tokens(path), np.random.default_rng(0).integers(len(ROWS), size=40)

    def read(row):
        tokens.prefetch(int(row) // 2 * WIDTH, len(tokens))
        return tokens.document(row)

    with ThreadPoolExecutor(6) as pool:
        assert np.array_equal(list(pool.map(read, rows)), ROWS[rows])


def test_a_block_larger_than_the_budget_is_held_a_slice_at_a_time(path, decoded, monkeypatch):
    monkeypatch.setattr(zarr_blocks, "_shared", zarr_blocks.Blocks(BLOCK))
    tokens = open_tokens(path)
    assert tokens.info.block_tokens == BLOCK // 4
    assert (tokens[:] == ROWS.ravel()).all()
    assert max(decoded.values()) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_decoding_reads_on(path):
    tokens = open_tokens(path)
    tokens.document(0)
    tokens.prefetch(0, len(tokens))
    child = multiprocessing.get_context("fork").Process(target=rectangle, args=(tokens, 3, 3))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_waiting_hint_is_not_overtaken_when_a_reader_passes_to_another_array(path, decoded):
    first, second = open_tokens(path), open_tokens(path)
    first.document(2 * HEIGHT)
    first.prefetch(3 * BLOCK, 4 * BLOCK)
    second.prefetch(0, BLOCK)  # no room yet
    first.document(3 * HEIGHT)
    second.prefetch(BLOCK, 2 * BLOCK)
    eventually(lambda: decoded.total() == 12)
    assert {row for row, _ in decoded} == {2, 3, 0}
    second.document(0)
    second.document(HEIGHT)
    assert set(decoded.values()) == {1}
