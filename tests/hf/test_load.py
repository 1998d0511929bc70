import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest

import tokenmill
from tests.support.loading import EOS, column, cut, write_ids, write_jsonl
from tokenmill.hf.load import is_loader, loader_builder


@pytest.fixture
def registered(monkeypatch):
    for module in (datasets.load, datasets.inspect):
        monkeypatch.setattr(module, "dataset_module_factory", module.dataset_module_factory)
    monkeypatch.setattr(datasets.load, "load_dataset_builder", datasets.load.load_dataset_builder)
    tokenmill.register()
    tokenmill.register()


def test_a_loader_is_named_in_any_usual_way():
    names = ["loaders/token_bin", "./loaders/token_bin/", Path("loaders/token_bin/token_bin.py")]
    assert all(map(is_loader, names))
    assert not any(map(is_loader, ["token_bin", "me/loaders/token_bin", "loaders/mine", None]))


def test_asking_whether_a_path_is_a_loader_does_not_import_datasets():
    code = "import sys, tokenmill.hf.load as m; m.is_loader('loaders/x'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tokenmill.hf.load" in modules
    assert not {"datasets", "numpy", "pyarrow"} & set(modules)


def test_loading_patches_nothing_and_takes_positional_arguments(load, tmp_path):
    ids = write_ids(tmp_path / "train.bin", 1024)
    before = dict(vars(datasets.load)), dict(vars(datasets.builder))
    dataset = load("loaders/token_bin", "512", tmp_path, None, "train", eos_id=EOS)
    assert column(dataset) == cut(ids, 512)
    assert (vars(datasets.load), vars(datasets.builder)) == before


def test_other_paths_go_to_stock_datasets(load, tmp_path, hub, registered):
    file = str(write_jsonl(tmp_path / "a.jsonl", ["one", "two"]))
    assert column(load("json", data_files=file, split="train"), "text") == ["one", "two"]


@pytest.mark.parametrize("streaming", [True, False])
def test_after_register_stock_datasets_runs_the_loaders(registered, tmp_path, streaming):
    ids = write_ids(tmp_path / "d" / "train.bin", 4096)
    given = {"data_dir": str(tmp_path / "d"), "cache_dir": str(tmp_path / "c"), "eos_id": EOS}
    dataset = datasets.load_dataset("loaders/token_bin", "2k", streaming=streaming, **given)
    assert column(dataset["train"]) == cut(ids, 2048)


def test_after_register_a_loader_can_be_inspected_without_its_data(registered, tmp_path):
    builder = datasets.load_dataset_builder("loaders/longcrawl64", "16k", cache_dir=str(tmp_path))
    assert isinstance(builder, datasets.GeneratorBasedBuilder)
    assert builder.info.features["input_ids"].length == builder.config.context_size == 16384
    assert "64k" in datasets.get_dataset_config_names("loaders/longcrawl64")


def test_arguments_do_not_leak_into_the_next_builder(tmp_path):
    loader_builder("loaders/longcrawl64", "1k", data_dir=tmp_path / "a", seed=1, cache_dir=tmp_path)
    loader_builder("loaders/longcrawl64", "1k", data_dir=tmp_path / "a", cache_dir=tmp_path)
    config = loader_builder("loaders/longcrawl64", "1k", cache_dir=tmp_path).config
    assert (config.data_dir, config.seed) == (None, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "loaders/tokenbin"}, "The loaders are .*loaders/token_bin"),
        ({"name": "3k"}, "no config '3k'.*16k.*context_size=N"),
        ({"maxrows": 3}, "Did you mean max_rows"),
        ({"max_rows": 0}, "max_rows is 0"),
        ({"context_size": 0}, "context_size is 0"),
        ({"context_size": 1.5}, "context_size is 1.5"),
        ({"context_size": "long"}, "context_size is 'long'"),
        ({"seed": "x"}, "seed is 'x'"),
        ({"eos_id": -1}, "eos_id is -1"),
        ({"columns": "labels"}, "columns is 'labels'"),
        ({"shuffle": True}, "seed=N"),
        ({"name": "documents", "context_size": 8}, "no context_size"),
        ({"data_dir": None}, "needs data_dir or data_files"),
        ({"data_dir": 3}, "data_dir is 3"),
        ({"data_files": []}, "data_files is"),
        ({"streaming": True, "num_proc": 2}, "DataLoader workers"),
    ],
)
def test_a_wrong_argument_is_named_before_any_data_is_read(load, arguments, message):
    with pytest.raises(tokenmill.UsageError, match=message):
        load(**{"path": "loaders/token_bin", "data_dir": "nowhere"} | arguments)


@pytest.mark.parametrize("streaming", [True, False])
def test_push_to_hub_publishes_the_loaders_rows(load, two_sources, hub, streaming):
    if not hasattr(datasets.IterableDataset, "push_to_hub") and streaming:
        pytest.skip("this release of datasets cannot push a stream")
    ours = load("loaders/token_bin", "512", data_dir=two_sources, streaming=streaming)
    ours.push_to_hub("me/windows", "512")
    theirs = load("me/windows", "512")
    for split in ("train", "validation"):
        assert list(theirs[split]) == list(ours[split])
        assert theirs[split].features == ours[split].features


def test_after_register_stock_datasets_takes_a_revision_and_prepares_one_split(
    registered, hub, tmp_path
):
    def ids(value):
        return np.full(1024, value, "<u2").tobytes()

    old = hub.add("me/ids", {"train.bin": ids(111), "val.bin": ids(112)})
    hub.add("me/ids", {"val.bin": ids(222)})
    given = {"data_dir": "hf://datasets/me/ids", "dtype": "uint16", "eos_id": 0, "revision": old}
    rows = datasets.load_dataset("loaders/token_bin", split="validation", **given)
    assert column(rows) == [[112] * 1024]
    assert list(rows.info.splits) == ["validation"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"revision": "v2"}, "revision is not used"),
        ({"tokenizer": "gpt2"}, "tokenizer is not used"),
        ({"storage_options": {"anon": True}}, "storage_options is not used"),
        ({"data_files": {"train": "a.jsonl"}, "val_ratio": 0.5}, "val_ratio is not used"),
        ({"keep_in_memory": True}, "keep_in_memory is not used"),
        ({"download_mode": "force_redownload"}, "download_mode is not used"),
        ({"source": "default", "weights": {"default": 1}}, "weights is not used"),
    ],
)
def test_an_argument_without_effect_is_refused(load, tmp_path, arguments, message):
    write_jsonl(tmp_path / "a.jsonl", ["one", "two"])
    with pytest.raises(tokenmill.UsageError, match=message):
        load("loaders/text_corpus", data_dir=tmp_path, streaming=True, **arguments)


def test_the_modes_that_datasets_has_by_default_may_be_passed_to_a_stream(load, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", ["one", "two"])
    given = {
        "download_mode": datasets.DownloadMode.REUSE_DATASET_IF_EXISTS,
        "verification_mode": "no_checks",
        "keep_in_memory": False,
        "download_config": datasets.DownloadConfig(),
    }
    rows = load("loaders/text_corpus", data_dir=tmp_path, streaming=True, val_ratio=0, **given)
    assert column(rows["train"], "text") == ["one", "two"]
