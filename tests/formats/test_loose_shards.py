import json
import shutil
from pathlib import Path

import pytest

import tokenmill
from tests.support import builds, chats
from tokenmill import DataError, TokenStream, open_tokens


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return chats.build_mix(tmp_path_factory.mktemp("chat"))[0]


def test_shards_keep_their_mask_by_any_path(data, tmp_path):
    whole, shards = open_tokens(data, source="chat"), sorted(data.glob("train/chat/*/*.bin"))
    (tmp_path / "link").symlink_to(data / "train/chat/0000")
    for path in data / "train/chat", data / "train/chat/*/*.bin", shards, tmp_path / "link":
        tokens = open_tokens(path)
        assert tokens.mask[:].tolist() == whole.mask[:].tolist()
        assert tokens.info == whole.info
    for path in shards[0], shards[0].with_suffix(".idx"), shards[0].with_suffix(""):
        tokens = open_tokens(path)
        assert tokens.mask[:].tolist() == whole.mask[: len(tokens)].tolist()
    assert open_tokens(data / "train").mask[:].tolist() == open_tokens(data).mask[:].tolist()
    assert (TokenStream(data / "train/chat", 512, 2)[0]["targets"] == -100).any()


def test_a_masked_shard_away_from_its_manifest_is_refused_even_as_a_partial_copy(data, tmp_path):
    shutil.copytree(data / "train/chat/0000", tmp_path / "flat")
    with pytest.raises(DataError, match="loss mask"):
        open_tokens(tmp_path / "flat", partial=True)


def test_shards_keep_their_columns_and_the_identity_that_saved_states_know(tmp_path):
    rows = [{"text": text, "n": n} for n, text in enumerate(builds.texts(50))]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    builds.train(tmp_path / "tok")
    options = {"keep": ["n"], "val_ratio": 0, "shard_tokens": 2000}
    tokenmill.build(tmp_path / "a.jsonl", tmp_path / "data", tmp_path / "tok", **options)
    shutil.copytree(
        tmp_path / "data/train/default/0000",
        tmp_path / "pairs",
        ignore=shutil.ignore_patterns("*.sum", "*.parquet"),
    )
    tokens = open_tokens(tmp_path / "data/train")
    assert [tokens.columns(n)["n"] for n in range(50)] == list(range(50))
    then, now = (
        TokenStream(tmp_path / path, 32, 2, packing="documents") for path in ("pairs", "data/train")
    )
    next(then)
    now.load_state_dict(then.state_dict())
    assert (next(now)["targets"] == next(then)["targets"]).all()
    for glob in "*.bin", "*-00000.bin":
        ours = open_tokens(tmp_path / "data/train/default/0000" / glob)
        assert ours.identity() == open_tokens(tmp_path / "pairs" / glob).identity()


def test_a_loader_state_of_0_2_continues_on_shards_that_then_stated_no_eos():
    folder = Path(__file__).parents[1] / "released/0.2.0/data/train"
    options = {"context_size": 8, "columns": "hf", "split": "train", "streaming": True}
    rows = tokenmill.load_dataset("loaders/token_bin", data_dir=str(folder), **options)
    # The release saved this after one row.
    saved = {
        "cursor": None,
        "rows_past_cursor": 1,
        "data": "052c77a11b78f8cd",
        "shards": "1bbc2979ef3fd6d2",
    }
    batches = {
        "previous_state": None,
        "batch_idx": 0,
        "num_chunks_since_previous_state": 0,
        "cropped_chunk_length": 0,
        "type": "RebatchedArrowExamplesIterable",
    }
    if "batch_idx" in rows.state_dict()["examples_iterable"]:  # as newer `datasets` wraps it
        saved = {"examples_iterable": saved, **batches}
    rows.load_state_dict({"examples_iterable": saved, "epoch": 0})
    assert next(iter(rows))["input_ids"] == [310, 290, 276, 310, 0, 17, 13, 18]
