"""`.shuffle()` and `set_epoch` reorder a loader's rows well, and a resume loses none of them."""

import json
from functools import partial
from itertools import islice, pairwise

import datasets
import numpy as np
import pytest
from datasets.distributed import split_dataset_by_node

from tests.support.loading import EOS, column, copied, cut, prose, resumed, write_ids, write_jsonl
from tokenmill import UsageError
from tokenmill.hf import text_builder
from tokenmill.hf.rows import stored
from tokenmill.tokens.windows import Windows

CONTEXT, ROWS = 4, 203


@pytest.fixture
def expected(tmp_path):
    return cut(write_ids(tmp_path / "ids" / "train.bin", CONTEXT * ROWS), CONTEXT)


@pytest.fixture
def tokens(load, tmp_path, expected, monkeypatch):
    monkeypatch.setattr(stored, "TABLE_TOKENS", 7 * CONTEXT)
    given = {"data_dir": tmp_path / "ids", "eos_id": EOS, "context_size": CONTEXT}
    return lambda **more: load("loaders/token_bin", split="train", streaming=True, **given | more)


@pytest.fixture
def texts(load, tmp_path, monkeypatch):
    monkeypatch.setattr(
        text_builder, "plan_units", partial(text_builder.plan_units, unit_bytes=1000)
    )  # 4+ shards
    for number in range(4):
        write_jsonl(tmp_path / "text" / f"{number}.jsonl", [t[:30] for t in prose(30, number)])
    given = {"data_dir": tmp_path / "text", "val_ratio": 0, "split": "train", "streaming": True}
    return lambda **more: load("loaders/text_corpus", **given | more)


def neighbours(rows):
    return set(pairwise(map(tuple, rows)))


def in_epoch(dataset, epoch):
    dataset.set_epoch(epoch)
    return dataset


def spelled(rows):
    return [json.dumps(row, default=lambda value: value.tolist()) for row in rows]


def test_shuffling_stored_tokens_is_the_order_of_seed_and_holds_no_rows(tokens, monkeypatch):
    wanted = column(tokens(seed=7))
    assert column(tokens().shuffle(seed=7)) == column(copied(tokens()).shuffle(7)) == wanted
    assert column(tokens().with_format("numpy").shuffle(seed=7)) == wanted
    assert column(tokens().map(lambda row: row).filter(bool).shuffle(seed=7)) == wanted
    assert column(tokens(seed=7).shuffle(seed=7)) != wanted
    read, take = [], Windows.take
    monkeypatch.setattr(Windows, "take", lambda self, rows: read.extend(rows) or take(self, rows))
    next(iter(tokens().shuffle(seed=7)))
    assert len(read) == 7


def test_a_shuffled_mix_keeps_its_weights(load, two_sources):
    rows = load("loaders/token_bin", data_dir=two_sources, context_size=16, streaming=True)
    for epoch in (0, 1):
        first = in_epoch(rows.shuffle(seed=1)["train"], epoch)
        assert column(islice(first, 400), "src").count("code") == 100


@pytest.mark.parametrize(
    "make",
    [
        lambda tokens: tokens(seed=0),
        lambda tokens: tokens().shuffle(seed=0),
        lambda tokens: tokens(),
        lambda tokens: tokens(seed=0, max_rows=150),
        lambda tokens: tokens().shard(2, 1).shuffle(seed=0),
        lambda tokens: tokens().shuffle(seed=0).shard(2, 1),
        lambda tokens: tokens().take(150).shuffle(seed=0),
    ],
    ids=["seed", "shuffle", "plain", "max_rows", "shard first", "shard last", "take"],
)
def test_each_epoch_gives_the_same_rows_with_new_neighbours(tokens, make):
    first, second, third = (column(in_epoch(make(tokens), epoch)) for epoch in range(3))
    assert sorted(first) == sorted(second) == sorted(third)
    assert len(neighbours(first) & neighbours(second)) < 8
    assert len(neighbours(second) & neighbours(third)) < 8
    assert second == column(in_epoch(make(tokens), 1))


def test_shuffling_a_part_keeps_to_that_part(tokens, expected):
    assert sorted(column(tokens(max_rows=50).shuffle(seed=0))) == sorted(expected[:50])
    assert sorted(column(tokens().skip(50).shuffle(seed=0))) == sorted(expected[50:])
    part = tokens().shard(3, 1)
    assert sorted(column(part.shuffle(seed=0))) == sorted(column(part))


@pytest.mark.parametrize("ranks", [2, 3, 16])
def test_ranks_share_each_epoch_whether_they_split_before_or_after(tokens, expected, ranks):
    for make in (
        lambda rank: split_dataset_by_node(tokens().shuffle(seed=1), rank, ranks),
        lambda rank: split_dataset_by_node(tokens(), rank, ranks).shuffle(seed=1),
    ):
        parts = [column(in_epoch(make(rank), 2)) for rank in range(ranks)]
        assert sorted(row for part in parts for row in part) == sorted(expected)
        assert max(map(len, parts)) - min(map(len, parts)) <= 1
    assert tokens().shuffle(seed=1).num_shards == 64


def test_ranks_that_would_each_shuffle_their_own_way_are_refused(tokens):
    with pytest.raises((UsageError, RuntimeError), match="seed="):  # `datasets` 3 refuses it too
        next(iter(split_dataset_by_node(tokens().shuffle(), 0, 2)))


def doubled(batch):
    return {key: [value for value in values for _ in range(2)] for key, values in batch.items()}


@pytest.mark.parametrize("kind", [None, pytest.param("numpy", marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.shuffle(seed=1, buffer_size=16),
        lambda rows: in_epoch(rows.shuffle(seed=1, buffer_size=16), 3),
        lambda rows: rows.shuffle(seed=1),
        lambda rows: split_dataset_by_node(rows.shuffle(seed=1, buffer_size=16), 1, 2),
        lambda rows: split_dataset_by_node(rows, 1, 3).shuffle(seed=1, buffer_size=16),
        lambda rows: rows.map(lambda row: row).shuffle(seed=1, buffer_size=16),
        lambda rows: rows.map(doubled, batched=True, batch_size=5).shuffle(seed=1, buffer_size=16),
        lambda rows: rows.shuffle(seed=1, buffer_size=16).map(lambda row: row),
        lambda rows: rows.take(90).shuffle(seed=1, buffer_size=16),
        lambda rows: rows.shuffle(seed=1, buffer_size=16).shuffle(seed=2, buffer_size=7),
        lambda rows: datasets.interleave_datasets([rows, rows.skip(9)]).shuffle(1, buffer_size=16),
    ],
    ids=[
        *("plain", "epoch", "one buffer", "ranks", "odd ranks", "map", "batched map", "map after"),
        *("take", "twice", "interleaved"),
    ],
)
@pytest.mark.parametrize("loader", ["tokens", "texts"])
def test_a_shuffled_stream_resumes_exactly(request, loader, change, kind):
    rows = request.getfixturevalue(loader)()

    def make():
        return change(rows.with_format(kind) if kind else rows)

    assert spelled(resumed(make, [1, 15, 16, 3])) == spelled(make())


@pytest.mark.parametrize("kind", [None, "numpy"])
def test_shuffled_windows_of_text_resume_between_batches(texts, small_tokenizer, kind):
    def make():
        rows = texts(tokenizer=small_tokenizer, context_size=16).shuffle(seed=1, buffer_size=16)
        return rows.with_format(kind) if kind else rows

    batches = resumed(make, [1, 2, 3], lambda dataset: dataset.iter(5))
    assert np.concatenate(column(batches)).tolist() == column(make())


def test_shuffled_text_gives_each_document_once_and_each_epoch_differs(texts):
    assert texts().num_shards >= 4
    whole = column(texts(), "text")
    first, second = (column(in_epoch(texts().shuffle(seed=0), n), "text") for n in (0, 1))
    assert sorted(first) == sorted(second) == sorted(whole)
    assert len(neighbours(first) & (neighbours(second) | neighbours(whole))) < 10


@pytest.mark.parametrize("loader", ["tokens", "texts"])
def test_shuffled_workers_resume_exactly(request, loader):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")
    rows = request.getfixturevalue(loader)

    def make():
        shuffled = in_epoch(rows().shuffle(seed=0, buffer_size=16), 1)
        return stateful.StatefulDataLoader(shuffled, None, num_workers=2)

    first, second = make(), make()
    items = iter(first)
    begun = list(islice(items, 21))
    second.load_state_dict(first.state_dict())
    rest = list(second)
    assert rest == list(items)
    assert sorted(spelled(begun + rest)) == sorted(spelled(rows()))


def test_a_state_brings_its_epoch(tokens):
    first, second = in_epoch(tokens(seed=0), 2), tokens(seed=0)
    rows = iter(first)
    next(rows)
    second.load_state_dict(first.state_dict())
    assert column(second) == column(rows)
    assert len(list(in_epoch(second, 3))) == ROWS
    with pytest.raises(UsageError, match="on from 2"):
        next(iter(in_epoch(second, 1)))


def test_remote_tokens_are_shuffled_in_runs_that_fit_the_cache(load, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_RUN_TOKENS", 64)
    ids = write_ids(tmp_path / "train.bin", 4096)
    hub.add("me/ids", {"train.bin": ids.tobytes()})
    given = {
        "data_dir": "hf://datasets/me/ids",
        "eos_id": EOS,
        "context_size": 8,
        "dtype": "uint16",
    }
    rows = partial(load, "loaders/token_bin", split="train", streaming=True, **given)
    assert column(rows().shuffle(seed=4)) == column(rows(seed=4, shuffle="blocks"))
    assert column(rows().shuffle(seed=4)) != column(rows(seed=4))


@pytest.mark.parametrize("loader", ["tokens", "texts"])
def test_a_state_is_refused_by_a_stream_that_would_lose_rows_with_it(request, loader):
    rows = request.getfixturevalue(loader)
    saved = rows().shuffle(seed=1).with_format("numpy")
    next(saved.iter(8))
    others = [
        (rows().shuffle(seed=2).with_format("numpy"), 8),
        (rows().with_format("numpy"), 8),
        (rows(max_rows=70).shuffle(seed=1).with_format("numpy"), 8),
        (rows().shuffle(seed=1).with_format("numpy"), 4),
        (rows().shuffle(seed=1), 8),
    ]
    for other, size in others:
        other.load_state_dict(saved.state_dict())
        with pytest.raises(UsageError, match="This state was saved"):
            next(other.iter(size))


def test_a_state_from_a_later_release_is_refused(tokens):
    rows = tokens()
    later = json.dumps(rows.state_dict()).replace('"tokenmill_state": 2', '"tokenmill_state": 3')
    rows.load_state_dict(json.loads(later))
    with pytest.raises(UsageError, match="Upgrade tokenmill"):
        next(iter(rows))


def test_other_datasets_keep_the_stock_shuffle(tokens):
    tokens()
    other = datasets.Dataset.from_dict({"n": range(50)}).to_iterable_dataset(5)
    stock = datasets.IterableDataset.shuffle.__wrapped__
    assert list(other.shuffle(seed=0, buffer_size=8)) == list(stock(other, seed=0, buffer_size=8))
