"""What a build takes its input for, and which part of it."""

import numpy as np
import pytest

import tokenmill
from tests.support.builds import encode, stored, texts, write_jsonl
from tokenmill import DataError, UsageError, sparse

CARD = """---
configs:
- {config_name: default, data_files: data/*}
- {config_name: sample-10BT, data_files: sample/*}
---
"""


@pytest.fixture
def bins(tmp_path):
    (tmp_path / "bins").mkdir()
    for number, name in enumerate(["shard_0", "shard_1", "test"]):
        np.array([number + 1] * 50 + [0], "<u2").tofile(tmp_path / f"bins/{name}.bin")
    return tmp_path / "bins"


@pytest.mark.parametrize("flag", ["subset", "config"])
def test_a_subset_is_named_alike_for_a_loader_and_a_repo(tmp_path, build, tok, flag):
    sample = texts(5, 1)
    write_jsonl(tmp_path / "repo/data/0.jsonl", texts(5))
    write_jsonl(tmp_path / "repo/sample/0.jsonl", sample)
    (tmp_path / "repo/README.md").write_text(CARD)
    options = {flag: "sample-10BT", "val_ratio": 0}
    loader = build("a", "loaders/fineweb_edu", data_dir=tmp_path / "repo", **options)
    assert stored(loader) == stored(build("b", tmp_path / "repo", **options)) == encode(tok, sample)
    with pytest.raises(UsageError, match="--subset and --config"):
        build("c", tmp_path / "repo", subset="default", config="sample-10BT")


def test_token_files_named_test_are_held_out_however_they_arrive(tmp_path, bins):
    for given in (bins, bins / "*.bin", sorted(bins.iterdir())):
        assert set(tokenmill.open_tokens(given, dtype="uint16")[:]) == {0, 1, 2}
        assert set(tokenmill.open_tokens(given, "test", dtype="uint16")[:]) == {0, 3}
        assert len(tokenmill.open_tokens(given, dtype="uint16", train_on_all=True)) == 153
    built = tokenmill.build(bins, tmp_path / "out", dtype="uint16", eos_id=0, train_on_all=True)
    assert built.tokens == {"train": {"default": 153}}


def test_the_folders_of_a_list_of_token_files_name_their_splits(tmp_path, bins):
    for split, name in [("train", "shard_0"), ("val", "shard_1")]:
        (tmp_path / split).mkdir()
        (bins / f"{name}.bin").rename(tmp_path / split / "0.bin")
    folders = [tmp_path / "train", tmp_path / "val"]
    for given in (folders, [folder / "0.bin" for folder in folders]):
        assert set(tokenmill.open_tokens(given, dtype="uint16")[:]) == {0, 1}
        assert set(tokenmill.open_tokens(given, "val", dtype="uint16")[:]) == {0, 2}


def test_positions_named_test_are_held_out_and_an_old_state_goes_on_with_them(tmp_path):
    for name in ("train", "test"):
        with sparse.open_writer(tmp_path / f"games/{name}.binpack", features=9) as writer:
            writer.write([[1, 2]] * 10, targets=[len(name)] * 10)
    for given in (sorted((tmp_path / "games").iterdir()), tmp_path / "games"):
        stream = sparse.SparseStream(given, 2)
        assert stream.positions == 10
    every = sparse.SparseStream(tmp_path / "games", 2, train_on_all=True)  # as release 0.2 read it
    every.seek(3)
    stream.load_state_dict(every.state_dict())
    assert (stream.positions, stream.state_dict()) == (20, every.state_dict())


def test_a_script_beside_token_files_is_not_the_corpus(tmp_path, bins):
    (bins / "prepare.py").write_text("import numpy\n")
    built = tokenmill.build(bins, tmp_path / "out", dtype="uint16", eos_id=0)
    assert built.tokens["train"] == {"default": 102}


def test_half_a_copy_is_built_only_on_request(tmp_path, build, tok, docs):
    half = write_jsonl(tmp_path / "half/train-00001-of-00004.jsonl", docs).parent
    with pytest.raises(DataError, match=r"train-00000-of-00004.*--partial"):
        build(inputs=half)
    assert stored(build(inputs=half, partial=True, val_ratio=0)) == encode(tok, docs)
