"""Prepared datasets: the same rows as streamed, and never from a stale cache."""

import functools
import os
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest

from tests.support.loading import EOS, column, cut, prose, write_ids, write_jsonl
from tokenmill import DataError, StorageError, UsageError, load_dataset
from tokenmill.hf.load import loader_builder


@pytest.fixture
def prepare(load):
    given = {"eos_id": EOS, "context_size": 8, "split": "train"}
    return lambda data_dir, **more: load("loaders/token_bin", data_dir=data_dir, **given | more)


@pytest.mark.parametrize("num_proc", [None, 2])
def test_prepared_rows_are_the_windows_in_order(prepare, tmp_path, num_proc):
    ids = write_ids(tmp_path / "train.bin", 1001)
    dataset = prepare(tmp_path, num_proc=num_proc)
    assert type(dataset) is datasets.Dataset
    assert column(dataset) == cut(ids, 8)
    assert str(dataset.data.schema.field("tokens").type) == "fixed_size_list<item: int32>[8]"


def test_split_slices_and_whole_dictionaries_work(prepare, tmp_path):
    train, val = write_ids(tmp_path / "train.bin", 800), write_ids(tmp_path / "val.bin", 80, 1)
    assert column(prepare(tmp_path, split="train[10:20]")) == cut(train, 8)[10:20]
    both = prepare(tmp_path, split=None, max_rows=30)
    assert column(both["train"]) == cut(train, 8)[:30]
    assert column(both["validation"]) == cut(val, 8)


def test_unchanged_files_are_not_prepared_twice(prepare, tmp_path):
    write_ids(tmp_path / "train.bin", 800)
    [file] = prepare(tmp_path).cache_files
    written = os.stat(file["filename"]).st_mtime_ns
    assert prepare(tmp_path).cache_files == [file]
    assert os.stat(file["filename"]).st_mtime_ns == written


@pytest.mark.parametrize("name", ["", "train.bin", "*.bin"])
def test_one_changed_token_makes_the_cache_stale(prepare, tmp_path, name):
    ids = write_ids(tmp_path / "train.bin", 1_500_000)
    prepare(tmp_path / name, context_size=1000)
    ids[777_777] += 1
    ids.tofile(tmp_path / "train.bin")
    assert prepare(tmp_path / name, context_size=1000)[777]["tokens"][777] == ids[777_777]


def test_a_relative_folder_means_the_one_here(prepare, tmp_path, monkeypatch):
    for seed, place in enumerate(["a", "b"]):
        ids = write_ids(tmp_path / place / "data" / "train.bin", 800, seed)
        monkeypatch.chdir(tmp_path / place)
        streamed = prepare("data", streaming=True)
        assert column(prepare("data")) == cut(ids, 8)
        monkeypatch.chdir(tmp_path)
        assert column(streamed) == cut(ids, 8)


def test_each_argument_that_changes_rows_has_its_own_cache(prepare, tmp_path):
    write_ids(tmp_path / "train.bin", 800)
    changes = [
        {},
        {"seed": 1},
        {"max_rows": 5},
        {"eos_id": 0},
        {"columns": "hf"},
        {"context_size": 9},
    ]
    for change in changes:
        assert list(prepare(tmp_path, **change)) == list(
            prepare(tmp_path, streaming=True, **change)
        )


def test_a_cache_among_the_data_is_reused(tmp_path):
    write_ids(tmp_path / "train.bin", 4096)
    given = {"data_dir": tmp_path, "cache_dir": tmp_path / "cache", "eos_id": EOS}
    first, second = (load_dataset("loaders/token_bin", **given) for _ in range(2))
    assert first.cache_files == second.cache_files


def test_a_builder_reopens_changed_data_and_finds_its_prepared_copy(tmp_path):
    given = {"data_dir": tmp_path / "d", "cache_dir": tmp_path / "c", "eos_id": EOS}
    builder = loader_builder("loaders/token_bin", "512", **given)
    for count in (1024, 2048):
        ids = write_ids(tmp_path / "d" / "train.bin", count)
        builder.download_and_prepare()
        assert column(builder.as_dataset("train")) == cut(ids, 512)
    assert len(loader_builder("loaders/token_bin", "512", **given).as_dataset("train")) == 4


def test_what_cannot_fit_is_refused_with_its_size_and_the_ways_out(prepare, tmp_path):
    ids = write_ids(tmp_path / "train.bin", 8000)
    os.truncate(tmp_path / "train.bin", shutil.disk_usage(tmp_path).total // 2 * 2)
    with pytest.raises(StorageError, match=r"about [\d.,]+ [GT]B.*streaming=True, max_rows"):
        prepare(tmp_path, dtype="uint16")
    assert column(prepare(tmp_path, dtype="uint16", max_rows=3)) == cut(ids, 8)[:3]


@pytest.mark.parametrize("num_proc", [None, 2])
def test_bad_data_found_while_preparing_is_our_own_error(prepare, tmp_path, num_proc):
    np.save(tmp_path / "ids.npy", np.array([*range(99), 2**31, *range(60)], np.int64))
    with pytest.raises(DataError, match="2,147,483,648"):
        prepare(tmp_path / "ids.npy", num_proc=num_proc)


@pytest.mark.parametrize("streaming", [True, False])
def test_a_split_too_short_for_a_row_is_left_out_and_named(prepare, tmp_path, streaming, caplog):
    write_ids(tmp_path / "train.bin", 800)
    write_ids(tmp_path / "val.bin", 7)
    assert list(prepare(tmp_path, split=None, streaming=streaming)) == ["train"]
    assert "validation split is too short" in caplog.text
    with pytest.raises(UsageError, match="no rows in split 'validation'"):
        prepare(tmp_path, split="validation", streaming=streaming)
    with pytest.raises(UsageError, match="800 tokens"):
        prepare(tmp_path, context_size=801, streaming=streaming)


def prepared_rows(dataset):
    """How many rows lie in the whole cache that `dataset` came from."""
    cache = Path(dataset.cache_files[0]["filename"]).parents[4]
    return sum(len(datasets.Dataset.from_file(str(file))) for file in cache.rglob("*.arrow"))


@pytest.mark.parametrize(
    ("split", "rows"),
    [
        ("validation", range(100, 110)),
        ("train[10:37]", range(10, 37)),
        ("train[-5%:]", range(95, 100)),
        ("validation[:2]+train[:3]", [100, 101, 0, 1, 2]),
        (datasets.ReadInstruction("train", to=4, unit="%"), range(4)),
    ],
    ids=str,
)
def test_only_the_rows_asked_for_are_prepared(prepare, tmp_path, split, rows):
    train, val = write_ids(tmp_path / "train.bin", 800), write_ids(tmp_path / "val.bin", 80, 1)
    dataset = prepare(tmp_path, split=split)
    assert column(dataset) == [(cut(train, 8) + cut(val, 8))[row] for row in rows]
    assert prepared_rows(dataset) == len(rows)


def test_a_prepared_split_serves_its_slices(prepare, tmp_path):
    write_ids(tmp_path / "train.bin", 800), write_ids(tmp_path / "val.bin", 80)
    assert len(prepare(tmp_path, split="train[5:5]")) == 0
    whole, part = prepare(tmp_path, split=["train", "train[7:9]"])
    assert (column(part), part.cache_files[0]["filename"]) == (
        column(whole)[7:9],
        whole.cache_files[0]["filename"],
    )


def test_the_start_of_a_text_split_is_prepared_alone(load, tmp_path):
    texts = prose(50)
    given = {"data_files": write_jsonl(tmp_path / "a.jsonl", texts), "val_ratio": 0}
    part = load("loaders/text_corpus", split="train[3:9]", **given)
    assert (column(part, "text"), prepared_rows(part)) == (texts[3:9], 6)
    assert column(load("loaders/text_corpus", split="train[-10%:]", **given), "text") == texts[45:]


def test_what_was_prepared_loads_offline(prepare, hub, monkeypatch):
    ids = np.arange(800, dtype="<u2")
    hub.add("me/ids", {"train.bin": ids.tobytes(), "val.bin": ids[:80].tobytes()})
    remote = functools.partial(prepare, "hf://datasets/me/ids", dtype="uint16")
    remote(split="validation"), remote(split="train[:5%]")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert column(remote(split="validation[2:]")) == cut(ids, 8)[2:10]
    assert column(remote(split="train[:5%]")) == cut(ids, 8)[:5]
    for other in ({"split": "train"}, {"split": "validation", "context_size": 4}):
        with pytest.raises(StorageError, match="HF_HUB_OFFLINE"):
            remote(**other)
    assert hub.requests == []
