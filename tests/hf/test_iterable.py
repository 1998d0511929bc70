"""Streaming loaders do what users of `datasets` expect."""

from itertools import islice

import datasets
import numpy as np
import pytest
from datasets.distributed import split_dataset_by_node

from tests.support.loading import EOS, column, copied, cut, resumed, write_ids
from tokenmill import UsageError
from tokenmill.hf import iterable
from tokenmill.hf.rows import stored
from tokenmill.tokens.windows import Windows

CONTEXT, ROWS = 16, 203


@pytest.fixture
def expected(tmp_path):
    return cut(write_ids(tmp_path / "train.bin", CONTEXT * ROWS + 5), CONTEXT)


@pytest.fixture
def stream(load, tmp_path, expected, monkeypatch):
    monkeypatch.setattr(stored, "TABLE_TOKENS", 7 * CONTEXT)  # several tables a shard
    given = {"data_dir": tmp_path, "eos_id": EOS, "context_size": CONTEXT, "split": "train"}
    return lambda **more: load("loaders/token_bin", streaming=True, **given | more)


def test_a_stream_is_a_plain_iterable_dataset_that_can_be_read_twice(stream, expected):
    dataset = stream()
    assert type(dataset) is datasets.IterableDataset
    assert dataset.column_names == ["tokens", "input_ids"]
    assert column(dataset) == column(dataset) == column(copied(dataset)) == expected


def test_take_skip_shard_map_and_filter_give_the_right_rows(stream, expected):
    assert column(stream().take(30)) == expected[:30]
    assert column(stream().skip(30).take(50)) == expected[30:80]
    assert [row for i in range(3) for row in column(stream().shard(3, i))] == expected
    firsts = stream().map(lambda row: {"first": row["tokens"][0]})
    assert column(firsts, "first") == [row[0] for row in expected]
    odd = stream().filter(lambda row: row["tokens"][0] % 2)
    assert column(odd) == [row for row in expected if row[0] % 2]


@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_formatted_batches_are_rectangular_int64(stream, expected, kind):
    pytest.importorskip(kind)
    batches = list(stream().with_format(kind).iter(batch_size=32))
    assert tuple(batches[0]["input_ids"].shape) == (32, CONTEXT)
    assert str(batches[0]["tokens"].dtype).endswith("int64")
    assert np.concatenate([batch["tokens"] for batch in batches]).tolist() == expected


@pytest.mark.parametrize("columns", ["default", "hf"])
def test_python_rows_equal_the_arrow_ones_and_share_no_list(stream, columns):
    found = list(stream(columns=columns))
    assert found == [t.to_pylist()[0] for t in stream(columns=columns).with_format("arrow")]
    assert len(set(map(id, found[0].values()))) == 2


def test_shuffle_gives_each_row_once_in_an_order_set_by_seed_and_epoch(stream, expected):
    dataset = stream().shuffle(seed=1, buffer_size=20)
    first = column(dataset)
    assert first == column(stream().shuffle(seed=1, buffer_size=20))
    dataset.set_epoch(1)
    assert expected != first != column(dataset)
    assert sorted(first) == sorted(column(dataset)) == sorted(expected)


def test_seed_shuffles_the_whole_split_from_the_first_rows(stream, expected):
    shuffled = column(stream(seed=0))
    assert sorted(shuffled) == sorted(expected)
    assert shuffled == column(stream(seed=0)) != column(stream(seed=1))
    assert {expected.index(row) * 4 // ROWS for row in shuffled[:25]} == {0, 1, 2, 3}
    assert column(stream(seed=0, max_rows=9)) == shuffled[:9]


@pytest.mark.parametrize("world_size", [2, 3, 8])
def test_ranks_share_the_rows_to_within_one(stream, expected, world_size):
    parts = [column(split_dataset_by_node(stream(), r, world_size)) for r in range(world_size)]
    assert sorted(row for part in parts for row in part) == sorted(expected)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("kind", [None, "numpy"])
@pytest.mark.parametrize("stops", [[1, 1, 1], [7, 19], [26, 3, 100], [ROWS]])
def test_resuming_again_and_again_loses_and_repeats_nothing(stream, seed, kind, stops):
    def make():
        return stream(seed=seed).with_format(kind) if kind else stream(seed=seed)

    assert column(resumed(make, stops)) == column(make())


@pytest.mark.parametrize("size", [4, 5, 32])
@pytest.mark.parametrize("kind", [None, "numpy"])
def test_resuming_between_batches_loses_and_repeats_nothing(stream, expected, size, kind):
    def make():
        return stream().with_format(kind) if kind else stream()

    for stops in ([1], [2], [3], [1, 1], [2, 1, 1, 1]):
        batches = resumed(make, stops, lambda dataset: dataset.iter(size))
        assert np.concatenate(column(batches)).tolist() == expected, stops


@pytest.mark.parametrize("kind", [None, "numpy"])
@pytest.mark.parametrize(
    "change",
    [
        lambda dataset: split_dataset_by_node(dataset, 1, 2),
        lambda dataset: split_dataset_by_node(dataset, 1, 3),
        lambda dataset: dataset.skip(11).take(150),
        lambda dataset: dataset.map(lambda batch: batch, batched=True, batch_size=5),
        lambda dataset: dataset.set_epoch(2) or dataset,
    ],
    ids=["by shard", "by row", "skip and take", "map", "later epoch"],
)
def test_a_resume_is_exact_under_other_operations(stream, change, kind):
    def make():
        return change(stream(seed=1).with_format(kind) if kind else stream(seed=1))

    assert column(resumed(make, [9, 1, 30])) == column(make())


@pytest.mark.parametrize("kind", [None, "numpy"])
def test_a_resume_reads_at_most_two_tables_that_it_does_not_need(stream, monkeypatch, kind):
    first, second = (stream().with_format(kind) if kind else stream() for _ in range(2))
    for _ in zip(range(150), first, strict=False):
        pass
    read, take = [], Windows.take
    monkeypatch.setattr(Windows, "take", lambda self, rows: read.extend(rows) or take(self, rows))
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == ROWS - 150
    assert min(read) >= 150 - 2 * 7


def test_a_state_for_other_rows_is_refused(stream):
    saved = stream(seed=1)
    next(iter(saved))
    others = {
        "other loader arguments": stream(seed=2),
        "other shards": split_dataset_by_node(stream(seed=1), 1, 2),
    }
    for message, other in others.items():
        other.load_state_dict(saved.state_dict())
        with pytest.raises(UsageError, match=message):
            next(iter(other))


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
def test_workers_give_each_row_once(stream, expected, start):
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(
        stream().with_format("torch"), 8, num_workers=2, multiprocessing_context=start
    )
    assert sorted(row for batch in column(loader) for row in batch) == sorted(expected)


def test_a_stateful_loader_with_workers_resumes_exactly(stream):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def make():
        return stateful.StatefulDataLoader(stream(seed=0).with_format("torch"), 8, num_workers=2)

    first, second = make(), make()
    batches = iter(first)
    for _ in range(5):
        next(batches)
    second.load_state_dict(first.state_dict())
    assert column(second) == column(batches)


def test_a_stream_of_stored_tokens_knows_its_row_count(stream):
    assert stream().info.splits["train"].num_examples == ROWS
    assert stream(max_rows=9).with_format("numpy").info.splits["train"].num_examples == 9


@pytest.mark.parametrize("world_size", [8, 16, 64])
def test_ranks_together_read_each_row_once(stream, expected, monkeypatch, world_size):
    read, take, whole = [], Windows.take, stream()
    monkeypatch.setattr(Windows, "take", lambda self, rows: read.extend(rows) or take(self, rows))
    parts = [column(split_dataset_by_node(whole, r, world_size)) for r in range(world_size)]
    assert sorted(read) == list(range(ROWS))
    assert sorted(row for part in parts for row in part) == sorted(expected)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


@pytest.mark.parametrize("workers", [3, 9, 16, 64, 70])
def test_any_number_of_workers_shares_all_the_rows(stream, expected, workers):
    rows = stream()._ex_iterable
    active = range(min(workers, rows.num_shards))  # `datasets` stops the others
    parts = [rows.shard_data_sources(workers, index, contiguous=False) for index in active]
    assert sorted(row["tokens"] for part in parts for _, row in part) == sorted(expected)


@pytest.mark.parametrize("kind", [None, "numpy"])
@pytest.mark.parametrize("stop", [1, 4])
def test_a_state_from_when_every_rank_read_everything_continues(stream, monkeypatch, kind, stop):
    def make():
        return split_dataset_by_node(stream(seed=1).with_format(kind), 5, 16)

    def as_in_the_first_release():
        dataset = make()
        dataset._ex_iterable = dataset._ex_iterable.as_released()
        return dataset

    with monkeypatch.context() as then:
        then.setattr(iterable, "_RANKS", ())
        before, wanted = as_in_the_first_release(), column(as_in_the_first_release())
        begun = column(islice(before, stop))
    after, last = make(), make()
    after.load_state_dict(before.state_dict())
    begun += column(islice(after, 3))
    last.load_state_dict(after.state_dict())
    assert begun + column(last) == wanted != column(make())
