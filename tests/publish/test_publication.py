"""The published rows and tokens are the input's, for every kind of input."""

import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import tokenmill
from tests.support import binpack
from tests.support.published import (
    REPO,
    byte_tokenizer,
    files_in,
    loader_rows,
    parquet_rows,
    write_texts,
)
from tokenmill import DataError, UsageError
from tokenmill.publish import publication, shards
from tokenmill.tokens.open import open_corpus

SPLITS = ("train", "validation")
STOCK = """
import json, sys
sys.modules["tokenmill"] = None  # so that importing it fails
import datasets
found = {
    f"{streaming} {split}": list(rows)
    for streaming in (True, False)
    for split, rows in datasets.load_dataset(sys.argv[1], "16k", streaming=streaming).items()
}
found["default"] = next(iter(datasets.load_dataset(sys.argv[1], split="train", streaming=True)))
json.dump(found, sys.stdout)
"""


def random_ids(count, seed=0):
    """Ids below 300, of which 256 ends a document."""
    return np.random.default_rng(seed).integers(0, 300, count)


def test_stock_datasets_without_tokenmill_gives_the_rows_of_our_loader(
    hub, mix, small_commits, tmp_path
):
    tokenmill.push(mix, REPO, ["16k", "documents"])
    done = subprocess.run([sys.executable, "-c", STOCK, REPO], capture_output=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr.decode()
    found = json.loads(done.stdout)
    assert found.pop("default") == found["True train"][0]
    assert {row["src"] for row in found["True train"]} == {"web", "code"}
    rows = {split: loader_rows("loaders/token_bin", "16k", split, data_dir=mix) for split in SPLITS}
    assert found == {f"{mode} {split}": rows[split] for mode in (True, False) for split in SPLITS}


@pytest.mark.parametrize("columns", ["default", "hf"])
def test_the_parquet_rows_are_the_loaders_mix_included(hub, mix, small_commits, columns):
    configs = ["512", "documents"]
    tokenmill.push(mix, REPO, configs, columns=columns)
    for config in configs:
        for split in SPLITS:
            rows = loader_rows("loaders/token_bin", config, split, data_dir=mix, columns=columns)
            assert parquet_rows(hub.files(REPO), config, split) == rows


def test_row_groups_are_bounded_and_have_a_page_index(hub, mix, monkeypatch):
    monkeypatch.setattr("tokenmill.publish.parquet.ROW_GROUP_BYTES", 100_000)
    monkeypatch.setattr("tokenmill.hf.rows.stored.TABLE_TOKENS", 4096)
    tokenmill.push(mix, REPO, "1k", split="train")
    (data,) = (data for name, data in hub.files(REPO).items() if name.endswith(".parquet"))
    facts = pq.read_metadata(pa.BufferReader(data))
    groups = [facts.row_group(number) for number in range(facts.num_row_groups)]
    assert len(groups) > 5 and max(group.num_rows for group in groups) * 8192 <= 100_000
    assert all(group.column(0).has_offset_index for group in groups)


def test_one_source_keeps_its_shards_and_loses_the_command(hub, mix):
    pushed = tokenmill.push(mix, REPO, "1k", source="code")
    files = hub.files(REPO)
    assert (
        not any("/web/" in name for name in files) and b"tokenmill build" not in files["README.md"]
    )
    assert (tokenmill.open_tokens(pushed)[:] == tokenmill.open_tokens(mix, source="code")[:]).all()
    rows = loader_rows("loaders/token_bin", "1k", "train", data_dir=mix, source="code")
    assert parquet_rows(files, "1k", "train") == rows


@pytest.mark.parametrize("form", ["nanogpt", "megatron", "llmc", "datatrove"])
def test_other_tools_files_become_a_built_dataset(hub, mix, tmp_path, monkeypatch, form):
    monkeypatch.setattr("tokenmill.building.token_feeds.UNIT_TOKENS", 30_000)
    out = tmp_path / "private-folder" / "tokens"
    tokenmill.export(mix, format=form, out=out)
    pushed = tokenmill.push(out, REPO, "1k", tokenizer=mix)
    local, remote = open_corpus(out, eos_id=256), open_corpus(pushed.url)
    assert list(remote.splits) == list(local.splits) and remote.manifest.eos_id == 256
    for split in local.splits:
        assert (remote.sources(split)["default"][:] == local.sources(split)["default"][:]).all()
        for config in ("1k", "documents"):
            rows = loader_rows("loaders/token_bin", config, split, data_dir=out, eos_id=256)
            assert loader_rows("loaders/token_bin", config, split, data_dir=pushed.url) == rows
    files = hub.files(REPO)
    rows = loader_rows("loaders/token_bin", "1k", "train", data_dir=out, eos_id=256)
    assert parquet_rows(files, "1k", "train") == rows
    assert sum(name.endswith(".bin") for name in files) > 4 and "tokenizer.json" in files
    assert b"private-folder" not in files["README.md"] + files["manifest.json"]
    assert tokenmill.push(out, REPO, "1k", tokenizer=mix).url == pushed.url


def test_tokens_with_no_known_eos_are_pushed_whole_but_cannot_be_shifted(
    hub, tmp_path, monkeypatch
):
    monkeypatch.setattr(shards, "UNBOUNDED_DOCUMENT", 700_000)
    ids = random_ids(1_000_000) + 70_000
    np.save(tmp_path / "ids.npy", ids)
    with pytest.raises(UsageError, match="eos_id"):
        tokenmill.push(tmp_path / "ids.npy", REPO, "1k", no_eos=True)
    with pytest.raises(UsageError, match=r"ids\.npy.*--eos-id.*--no-eos"):
        tokenmill.push(tmp_path / "ids.npy", REPO)
    tokens = tokenmill.open_tokens(tokenmill.push(tmp_path / "ids.npy", REPO, no_eos=True).url)
    assert tokens.dtype == np.uint32 and (tokens[:] == ids).all()
    assert b"no document bounds" in hub.files(REPO)["README.md"]


def test_a_change_anywhere_in_a_file_replaces_its_parquet(hub, tmp_path):
    path, ids = tmp_path / "train.bin", random_ids(600_000).astype("<u2")
    for ids[123_457] in (1, 2):
        ids.tofile(path)
        os.utime(path, (0, 0))
        tokenmill.push(path, REPO, "64k", eos_id=256, dtype="uint16")
        rows = parquet_rows(hub.files(REPO), "64k", "train")
        assert rows[1]["tokens"] == ids[65_536 : 2 * 65_536].tolist()


@pytest.mark.parametrize("bad", [-100, 257])
def test_an_id_that_the_tokenizer_lacks_is_refused(hub, mix, tmp_path, bad):
    np.save(tmp_path / "ids.npy", np.array([5, 6, bad, 256]))
    with pytest.raises(DataError, match=f"{bad} at token 2"):
        tokenmill.push(tmp_path / "ids.npy", REPO, tokenizer=mix)
    assert not hub.repos


def test_a_file_that_changes_during_the_push_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenmill.building.token_feeds.UNIT_TOKENS", 2000)
    monkeypatch.setattr("tokenmill.building.unstored.KEPT_BYTES", 1)
    random_ids(5000).astype("<u2").tofile(tmp_path / "a.bin")
    corpus = open_corpus(tmp_path / "a.bin", dtype="uint16", eos_id=256)
    planned = publication.plan(corpus, {}, str(tmp_path / "scratch"))
    random_ids(5000, 1).astype("<u2").tofile(tmp_path / "a.bin")
    with pytest.raises(DataError, match="changed while"):
        planned.items[0].hash("sha256")


def test_a_zarr_loader_is_pushed_as_its_rows_and_its_windows(hub, tmp_path):
    for name, count in (("train", 9), ("heldout", 3)):
        rows = random_ids(count * 1500, count).reshape(count, -1).astype("<u2")
        zarr.create_array(tmp_path / f"{name}.zarr", data=rows, chunks=(4, 512), zarr_format=2)
    given = {"data_dir": tmp_path, "order": "rectangles"}
    pushed = tokenmill.push(
        "loaders/longcrawl64", REPO, "512", data_dir=tmp_path, argument={"order": "rectangles"}
    )
    for split in SPLITS:
        expected = loader_rows("loaders/longcrawl64", "512", split, **given)
        assert parquet_rows(hub.files(REPO), "512", split) == expected
    held_out = tokenmill.open_tokens(pushed, "validation")
    assert held_out.eos_id == 50256 and (held_out.document(2) == rows[2]).all()


def test_a_text_loader_is_pushed_as_shards_and_its_own_rows(
    hub, tmp_path, small_commits, monkeypatch
):
    monkeypatch.setattr("tokenmill.publish.parquet.FILE_BYTES", 1)
    for name in "ab":
        texts = write_texts(tmp_path / "texts" / f"{name}.jsonl", 1200, name).parent
    given = {"data_dir": texts, "tokenizer": byte_tokenizer(tmp_path / "tokenizer")}
    pushed = tokenmill.push("loaders/text_corpus", REPO, ["512", "text"], **given)
    files = hub.files(REPO)
    for config, arguments in {"512": given, "text": {"data_dir": texts}}.items():
        for split in SPLITS:
            rows = loader_rows("loaders/text_corpus", config, split, **arguments)
            assert parquet_rows(files, config, split) == rows
    assert tokenmill.open_tokens(pushed, "validation").num_documents == len(rows)
    assert sum("parquet/512/train" in name for name in files) > 1
    assert str(tmp_path).encode() not in files["README.md"] + files["manifest.json"]
    assert tokenmill.push("loaders/text_corpus", REPO, ["512", "text"], **given).url == pushed.url


def test_positions_are_pushed_with_their_targets_from_the_loader_or_a_build(hub, tmp_path):
    rows, targets = binpack.random_records(50, 30)
    dense = binpack.write(tmp_path / "dense" / "a.binpack", rows, targets).parent
    pushed = tokenmill.push("loaders/binpack", REPO, "sparse", data_dir=dense)
    assert binpack.all_batches(pushed.url, 8) == binpack.reference_batches(rows, targets, 8)
    expected = loader_rows("loaders/binpack", "sparse", "train", data_dir=dense)
    assert parquet_rows(hub.files(REPO), "sparse", "train") == expected
    tokenmill.build("loaders/binpack", tmp_path / "built", data_dir=dense)
    tokenmill.export(tmp_path / "built", format="parquet", out=tmp_path / "out")
    assert parquet_rows(files_in(tmp_path / "out"), "sparse", "train") == expected


@pytest.mark.parametrize("streaming", [False, True])
def test_push_to_hub_works_on_what_a_loader_returns(hub, mix, tmp_path, streaming):
    import datasets

    if streaming and not hasattr(datasets.IterableDataset, "push_to_hub"):
        pytest.skip("this release of datasets cannot push a stream")
    given = {"data_dir": mix, "split": "train", "streaming": streaming, "cache_dir": str(tmp_path)}
    ours = tokenmill.load_dataset("loaders/token_bin", "16k", **given)
    ours.push_to_hub(REPO, num_shards=1)
    loaded = datasets.load_dataset(REPO, split="train", streaming=True)
    assert sorted(map(str, loaded)) == sorted(map(str, ours))
