"""Streams over storage that is slow to read: servers, and compressed arrays."""

import itertools
import json
import time
from collections import Counter

import numpy as np
import pytest

from tests.support.loading import small_tokenizer, two_sources  # noqa: F401
from tests.support.longcrawl import random_rows, write_array
from tests.support.streams import counting, plain, saved_at
from tokenmill import TokenStream, UsageError, eval_batches
from tokenmill.formats.protocol import TokenInfo, Tokens
from tokenmill.stream import source

REPO = "hf://datasets/org/data"


class Imagined(Tokens):
    """Any number of tokens, which records what is asked of it. An id is its offset."""

    def __init__(self, length, **info):
        self.length, self.info = length, TokenInfo(np.dtype(np.int64), eos_id=0, **info)
        self.calls = []

    def __len__(self):
        return self.length

    def identity(self):
        return str(self.length)

    def read_into(self, out, start):
        self.calls.append(("read", start, start + len(out)))
        out[:] = np.arange(start, start + len(out))

    def prefetch(self, start, stop):
        self.calls.append(("hint", start, stop))

    @property
    def num_documents(self):
        return self.info.row_length and self.length // self.info.row_length


@pytest.fixture
def built(two_sources):  # noqa: F811
    return two_sources


def test_the_blocks_of_large_data_are_pinned():
    def shape(tokens, context=1024, **options):
        stream = TokenStream(tokens, context, 2, **options)
        ((_, record),) = stream.state_dict()["sources"][0]["cuts"]
        rows = [place.row for place in stream.locate(10**6)]
        return record["block_rows"], record["window_blocks"], *rows

    assert shape(Imagined(10**8), shuffle="blocks") == (4096, 2, 97481, 95476)
    assert shape(Imagined(10**9), 1000, shuffle="blocks") == (4194, 8, 57574, 633553)
    assert shape(Imagined(10**12), shuffle="blocks") == (4096, 64, 33708085, 33708888)
    longcrawl = Imagined(6_609_334 << 16, row_length=1 << 16, block_tokens=1 << 27)
    assert shape(longcrawl, 20_000) == (6144, 1, 1916930, 1919183)
    assert shape(Imagined(1 << 30, row_length=4096, block_tokens=1 << 23)) == (
        8192,
        4,
        399713,
        336891,
    )


@pytest.mark.parametrize("shuffle", [True, False, "blocks", "offsets"])
def test_remote_rows_are_asked_for_together_before_any_is_read(shuffle):
    tokens = Imagined(10**7, remote=True, cache_limit=10**9)
    TokenStream(tokens, 100, 8, shuffle=shuffle)[0]
    hints, reads = tokens.calls[:8], tokens.calls[8:16]
    assert [("read", *hint[1:]) for hint in hints] == reads


def test_the_next_window_is_fetched_from_half_way_and_not_past_the_last_step(monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_TOKENS", 100)
    tokens = Imagined(401, remote=True, cache_limit=10**9)
    hinted = []
    for _ in TokenStream(tokens, 10, 5, shuffle="blocks", epochs=1):
        hinted.append(len({start for _, start, stop in tokens.calls if stop - start > 11}))
        tokens.calls.clear()
    assert hinted == [2, 0, 4, 0, 2, 0, 2, 0]


def test_a_compressed_block_is_asked_for_a_whole_block_ahead_of_need():
    block = 1 << 26
    tokens = Imagined(5 * block - (1 << 25), row_length=1 << 24, block_tokens=block)
    tokens.read_into = lambda out, start: tokens.calls.append(("read", start, start))
    tokens.gather = lambda starts, out: [tokens.read_into(None, start) for start in starts.tolist()]
    stream = TokenStream(tokens, 1 << 16, 1, epochs=1)
    for step in range(0, len(stream), 128):
        stream[step]
    first = {}
    for at, (kind, start, _) in enumerate(tokens.calls):
        first.setdefault((kind, start // block), at)
    order = [number for kind, number in first if kind == "read"]
    assert sorted(order) == [0, 1, 2, 3, 4]
    for earlier, later in itertools.pairwise(order):
        assert first["read", earlier] < first["hint", later] <= first["read", earlier] + 2


@pytest.mark.parametrize(
    ("shuffle", "way_out"),
    [(True, 'shuffle="blocks"'), ("offsets", 'shuffle="blocks"'), ("blocks", "Pass a cache_limit")],
)
def test_a_cache_too_small_for_the_shuffle_is_an_error_with_a_way_out(shuffle, way_out):
    with pytest.raises(UsageError, match=way_out) as refusal:
        TokenStream(Imagined(10**10, remote=True, cache_limit=10**8), 8, 8, shuffle=shuffle)
    enough = int(str(refusal.value).split("at least ")[1].split(",")[0])
    TokenStream(Imagined(10**10, remote=True, cache_limit=enough), 8, 8, shuffle=shuffle)


def test_reading_more_compressed_blocks_than_stay_decoded_is_warned_about(caplog):
    array = Imagined(1 << 30, row_length=1 << 16, block_tokens=1 << 25)
    TokenStream({"a": array, "b": array}, 8, 8)
    assert not caplog.records
    TokenStream({"a": array, "b": array, "c": array}, 8, 8)
    TokenStream(array, 8, 8, shuffle="offsets")
    assert ["fewer arrays" in caplog.messages[0], "shuffle=True" in caplog.messages[1]] == [
        True
    ] * 2


def test_a_source_with_no_weight_needs_no_room_in_the_cache():
    data = {"far": Imagined(10**10, remote=True, cache_limit=10**8), "near": counting(99)}
    assert TokenStream(data, 8, 8, weights={"near": 1})[0]["source"].all()


@pytest.mark.parametrize("shuffle", [True, False, "blocks", "offsets"])
def test_remote_and_local_batches_are_identical(hub, built, tmp_path, shuffle):
    hub.add("org/data", built)
    local = TokenStream(built, 32, 8, shuffle=shuffle, boundaries=True)
    for url in (REPO, hub.serve(built)):
        remote = TokenStream(url, 32, 8, shuffle=shuffle, boundaries=True, cache_dir=tmp_path)
        remote.load_state_dict(saved_at(local, 40))
        assert [plain(next(remote)) for _ in range(3)] == [plain(local[n]) for n in (40, 41, 42)]
    assert any(tmp_path.iterdir())


def test_remote_validation_batches_are_the_local_ones(hub, built, tmp_path):
    hub.add("org/data", built)
    remote = eval_batches(REPO, 64, 16, cache_dir=tmp_path)
    assert [*map(plain, remote)] == [*map(plain, eval_batches(built, 64, 16))]


def raw(first):
    return {"train.bin": np.arange(first, first + 999, dtype="<u2").tobytes()}


def test_a_resume_reopens_the_commit_that_it_started_on(hub, tmp_path):
    def make(url=REPO):
        return TokenStream(url, 8, 4, dtype="uint16", cache_dir=tmp_path)

    commit = hub.add("org/data", raw(0))
    first = make()
    state = saved_at(first, 5)
    assert commit in json.dumps(state)
    newer = hub.add("org/data", raw(5000))
    resumed = make()
    assert resumed[5]["targets"].min() > 5000
    resumed.load_state_dict(state)
    assert plain(next(resumed)) == plain(first[5])
    assert commit in json.dumps(resumed.state_dict())
    with pytest.raises(UsageError, match="other data"):
        make(f"{REPO}@{newer}").load_state_dict(state)


def test_a_resume_survives_rewritten_history_if_the_data_is_the_same(hub, tmp_path):
    commit = hub.add("org/data", raw(0))
    first = TokenStream(REPO, 8, 4, dtype="uint16", cache_dir=tmp_path)
    state, expected = saved_at(first, 5), plain(first[5])
    del hub.repos["org/data"]
    hub.add("org/data", {"README.md": b"squashed"})
    assert hub.add("org/data", raw(0) | {"README.md": b"squashed"}) != commit
    resumed = TokenStream(REPO, 8, 4, dtype="uint16", cache_dir=tmp_path)
    resumed.load_state_dict(state)
    assert plain(next(resumed)) == expected


def test_two_ranks_fetch_an_epoch_about_once_through_a_quarter_size_cache(hub, tmp_path):
    size = 96 << 20
    ids = np.resize(random_rows(1, 1_000_003)[0], size // 2)
    hub.add("org/data", {"a.bin": ids[:20_000_001].tobytes(), "b.bin": ids[20_000_001:].tobytes()})
    options = {"shuffle": "blocks", "epochs": 1, "cache_dir": tmp_path, "cache_limit": size // 4}
    ranks = [TokenStream(REPO, 16_000, 16, 0, rank, 2, **options) for rank in range(2)]
    assert sum(1 for _ in zip(*ranks, strict=True)) == 196
    assert 0.99 * size < hub.bytes_sent() < 1.2 * size


@pytest.mark.parametrize("context", [16, 20])
def test_a_zarr_pass_gives_every_window_and_requests_each_chunk_once(
    hub, tmp_path, monkeypatch, context
):
    monkeypatch.setattr(source, "_DECODED_WINDOW_TOKENS", 1)
    rows = random_rows(27, 64)
    url = hub.serve(write_array(tmp_path / "own.zarr", rows, chunks=(8, 16)))
    batches = list(TokenStream(url, context, 3, epochs=1, eos_id=0))
    targets = np.concatenate([batch["targets"] for batch in batches])
    windows = rows[:, : 64 // context * context].reshape(-1, context)
    assert sorted(targets.tolist()) == sorted(windows.tolist())

    blocks = [windows.tolist().index(row) // (8 * (64 // context)) for row in targets.tolist()]
    assert np.count_nonzero(np.diff(blocks)) == 3
    time.sleep(0.05)  # a hint that should not have been given would arrive about now
    chunks = Counter(r.file for r in hub.requests if r.file and r.file[-1].isdigit() and r.sent)
    assert len(chunks) == 16 and set(chunks.values()) == {1}
