import shutil
import subprocess
import sys
import weakref
from itertools import islice
from pathlib import Path

import datasets
import numpy as np
import pytest
import zarr
from datasets.distributed import split_dataset_by_node

import tokenmill
from tests.support.loading import EOS, column, cut, rectangles, resumed
from tests.support.longcrawl import count_decodes, random_rows, write_array, write_longcrawl
from tokenmill import DataError, StorageError, UsageError, storage
from tokenmill.building import token_feeds
from tokenmill.counts import CONTEXTS
from tokenmill.formats.zarr import decoded as zarr_blocks
from tokenmill.formats.zarr.array import ZarrTokens
from tokenmill.hf.rows import stored
from tokenmill.tokens.open import open_corpus

CHUNKS = (40, 16)
TRAIN, HELDOUT = random_rows(3 * 40 + 17, 64), random_rows(45, 64, seed=1)


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return write_longcrawl(tmp_path_factory.mktemp("longcrawl"), TRAIN, HELDOUT, CHUNKS)


@pytest.fixture
def data(pristine, tmp_path):
    return Path(shutil.copytree(pristine, tmp_path / "copy"))


@pytest.fixture
def crawl(load, data, monkeypatch):
    """Small arrays under the real limits: memory for two blocks, and many tables a block."""
    monkeypatch.setattr(zarr_blocks, "_shared", zarr_blocks.Blocks(2 * (40 * 128 + 4 * 2048)))
    monkeypatch.setattr(stored, "TABLE_TOKENS", 16)
    given = {"data_dir": data, "context_size": 8, "split": "train", "streaming": True}
    return lambda **more: load("loaders/longcrawl64", **given | more)


@pytest.fixture
def decoded(monkeypatch):
    return count_decodes(monkeypatch)


@pytest.mark.parametrize("streaming", [True, False])
def test_the_published_example_gives_its_six_rows(load, tmp_path, streaming):
    write_longcrawl(tmp_path, np.arange(1, 31).reshape(3, 10))
    given = {"data_dir": tmp_path, "context_size": 4, "streaming": streaming}
    found = list(load("loaders/longcrawl64", split="train", **given))
    assert [row["tokens"][0] for row in found] == [1, 5, 11, 15, 21, 25]
    assert found[1] == {"tokens": [5, 6, 7, 8], "input_ids": [EOS, 5, 6, 7]}


@pytest.mark.parametrize("streaming", [True, False])
def test_every_config_equals_the_plain_reference(load, tmp_path, streaming):
    train, heldout = random_rows(5, 65536), random_rows(1, 65536, seed=1)
    write_longcrawl(tmp_path, train, heldout, (2, 2048))
    contexts = [(name, size) for name, size in CONTEXTS.items() if size <= 65536]
    for name, context in [(None, 65536), ("default", 65536), *contexts]:
        both = load("loaders/longcrawl64", name, data_dir=tmp_path, streaming=streaming)
        for split, array in (("train", train), ("validation", heldout)):
            [batch] = both[split].with_format("numpy").iter(1000)
            assert np.array_equal(batch["tokens"], array.reshape(-1, context))
            assert np.array_equal(batch["input_ids"][:, 1:], batch["tokens"][:, :-1])
            assert (batch["input_ids"][:, 0] == EOS).all()


@pytest.mark.parametrize("context", [1, 5, 16, 24, 63, 64])
def test_both_orders_equal_the_reference_and_decode_each_chunk_once(crawl, decoded, context):
    orders = {"rows": cut(TRAIN, context), "rectangles": rectangles(TRAIN, context, CHUNKS)}
    for order, expected in orders.items():
        decoded.clear()
        assert column(crawl(context_size=context, order=order)) == expected
        assert set(decoded.values()) == {1}


def test_zarr_3_and_a_group_with_one_array_are_read(crawl, tmp_path):
    write_array(tmp_path / "train.zarr", TRAIN, CHUNKS, version=3)
    zarr.create_group(tmp_path / "heldout.zarr", zarr_format=2)
    write_array(tmp_path / "heldout.zarr" / "0.0", HELDOUT, CHUNKS)
    both = crawl(data_dir=tmp_path, split=None)
    assert (column(both["train"]), column(both["validation"])) == (cut(TRAIN, 8), cut(HELDOUT, 8))


def test_an_array_that_states_its_own_eos_and_vocabulary_keeps_them(crawl, tmp_path):
    stated = {"eos_id": 0, "vocab_size": 65536}
    write_array(tmp_path / "train.zarr", np.full((1, 8), 60000), (1, 8), attributes=stated)
    assert column(crawl(data_dir=tmp_path), "input_ids") == [[0] + [60000] * 7]


def test_a_context_longer_than_the_row_is_an_error(crawl):
    with pytest.raises(UsageError, match="rows of 64"):
        crawl(context_size=65)


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), r"2\.1 is missing.*partial=True"),
        (lambda file: file.write_bytes(file.read_bytes()[:-4]), r"2\.1 is damaged"),
        (lambda file: file.write_bytes(b"<html>Not found, sorry</html>"), r"2\.1 is damaged"),
        (
            lambda file: zarr.open(file.parent, mode="r+").__setitem__((81, 17), 50257),
            r"2\.1 holds the id 50257",
        ),
    ],
)
def test_a_bad_chunk_is_an_error_that_names_it(crawl, data, damage, message, streaming):
    damage(data / "train.zarr" / "2.1")
    with pytest.raises(DataError, match=message):
        list(crawl(streaming=streaming))


def test_partial_uses_the_complete_blocks_and_says_how_many(crawl, data, caplog):
    (data / "train.zarr" / "0.3").unlink()
    (data / "train.zarr" / "2.0").unlink()
    assert column(crawl(partial=True)) == cut(np.vstack([TRAIN[40:80], TRAIN[120:]]), 8)
    assert "2 of its 4 row blocks" in caplog.text


def test_a_copy_with_only_heldout_gives_validation(crawl, data):
    for file in (data / "train.zarr").glob("*.0"):
        file.unlink()
    assert list(crawl(partial=True, split=None)) == ["validation"]
    shutil.rmtree(data / "train.zarr")
    assert column(crawl(split="validation")) == cut(HELDOUT, 8)


def test_a_rewritten_chunk_makes_the_prepared_copy_stale(crawl, data):
    crawl(streaming=False)
    zarr.open(data / "train.zarr", mode="r+")[136, 63] = 7
    assert crawl(streaming=False)[-1]["tokens"][-1] == 7


def test_an_array_on_a_web_server_is_never_served_from_an_old_copy(crawl, data, hub):
    given = {"data_dir": hub.serve(data), "streaming": False}
    crawl(**given)
    zarr.open(data / "train.zarr", mode="r+")[60, 63] = 7
    hub.serve(data)
    assert crawl(**given)[60 * 8 + 7]["tokens"][-1] == 7


def test_without_data_dir_the_folder_here_comes_before_the_mirror(crawl, data, hub, monkeypatch):
    monkeypatch.chdir(data.rename(data.with_name("data")).parent)
    assert column(crawl(data_dir=None)) == cut(TRAIN, 8)
    assert not hub.requests


def test_the_mirror_is_read_as_a_partial_copy(crawl, data, hub, monkeypatch):
    (data / "train.zarr" / "1.2").unlink()
    hub.add("clankur/longcrawl64", data)
    monkeypatch.chdir(data)
    assert column(crawl(data_dir=None)) == cut(np.delete(TRAIN, np.s_[40:80], 0), 8)


def test_with_neither_the_error_says_what_to_pass(crawl, data, hub, monkeypatch):
    monkeypatch.chdir(data)
    with pytest.raises(StorageError, match=r"(?s)not in \./data.*mirror.*Pass data_dir"):
        crawl(data_dir=None)
    with pytest.raises(StorageError, match=r"neither train\.zarr nor heldout\.zarr"):
        crawl(data_dir="elsewhere")


def test_a_shard_of_a_shuffle_keeps_its_rows_and_decodes_its_blocks_once(crawl, decoded):
    rows = crawl(context_size=2, seed=1).shard(2, 1)
    rows.set_epoch(1)
    later = column(rows)
    assert set(decoded.values()) == {1}
    rows.set_epoch(0)
    assert later != column(rows) and sorted(later) == sorted(column(rows))


@pytest.mark.parametrize("more", [{}, {"order": "rectangles"}, {"seed": 0}, {"streaming": False}])
def test_over_http_no_chunk_is_requested_twice(crawl, data, hub, more):
    assert list(crawl(data_dir=hub.serve(data), **more)) == list(crawl(**more))
    chunks = [
        r.file for r in hub.requests if r.sent and "train.zarr/" in r.file and r.file[-1].isdigit()
    ]
    assert len(chunks) == len(set(chunks)) == 16


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
def test_ranks_split_by_block(crawl, decoded, seed):
    parts = [column(split_dataset_by_node(crawl(seed=seed), rank, 4)) for rank in range(4)]
    blocks = [sorted(cut(TRAIN[top : top + 40], 8)) for top in range(0, len(TRAIN), 40)]
    assert sorted(map(sorted, parts)) == sorted(blocks)
    assert set(decoded.values()) == {1}


def test_ranks_that_do_not_divide_the_blocks_still_get_each_row_once(crawl):
    parts = [column(split_dataset_by_node(crawl(), rank, 3)) for rank in range(3)]
    assert parts == [cut(TRAIN, 8)[rank::3] for rank in range(3)]


def test_workers_split_by_block(crawl):
    torch = pytest.importorskip("torch")
    batches = column(torch.utils.data.DataLoader(crawl().with_format("torch"), 320, num_workers=2))
    assert batches == [cut(TRAIN[top : top + 40], 8) for top in range(0, len(TRAIN), 40)]


@pytest.mark.parametrize("epoch", [0, 1])
@pytest.mark.parametrize("max_rows", [None, 3000])
def test_a_shuffle_decodes_each_block_once(crawl, decoded, max_rows, epoch):
    rows = crawl(context_size=2, max_rows=max_rows).shuffle(seed=0)
    rows.set_epoch(epoch)
    shuffled, in_order = column(rows), cut(TRAIN, 2)[:max_rows]
    assert shuffled != in_order
    assert sorted(shuffled) == sorted(in_order)
    assert set(decoded.values()) == {1}


@pytest.mark.parametrize("more", [{}, {"order": "rectangles"}, {"seed": 5}])
def test_a_resume_is_exact(crawl, more):
    assert resumed(lambda: crawl(**more), [3, 317, 500]) == list(crawl(**more))


def test_a_resume_does_not_decode_what_it_skips(crawl, decoded):
    first, second = crawl(), crawl()
    for _ in zip(range(2 * 320 + 9), first, strict=False):
        pass
    second.load_state_dict(first.state_dict())
    decoded.clear()
    assert column(second) == cut(TRAIN, 8)[2 * 320 + 9 :]
    assert {block for block, _ in decoded} == {2, 3}


def test_the_next_block_is_asked_for_before_it_is_needed(crawl, monkeypatch):
    hinted = []
    monkeypatch.setattr(ZarrTokens, "prefetch", lambda _, a, b: hinted.append((a // 64, b // 64)))
    for _ in zip(range(200), crawl(), strict=False):
        pass
    assert set(hinted) == {(0, 40), (40, 80)}


def test_a_few_rectangles_decode_one_chunk(crawl, decoded):
    assert len(column(crawl(order="rectangles", max_rows=50))) == 50
    assert list(decoded) == [(0, 0)]


def test_a_state_saved_with_smaller_tables_continues_in_the_same_order(crawl, monkeypatch):
    before = crawl()
    begun = [row["tokens"] for row in islice(before, 43)]
    monkeypatch.setattr(stored, "TABLE_TOKENS", 64)
    after = crawl()
    after.load_state_dict(before.state_dict())
    assert begun + column(after) == cut(TRAIN, 8)


def test_preparing_leaves_no_decoded_block_in_memory(crawl, monkeypatch):
    blocks, allocate = [], ZarrTokens.allocate

    def watched(self, number):
        blocks.append(weakref.ref(block := allocate(self, number)))
        return block

    monkeypatch.setattr(ZarrTokens, "allocate", watched)
    assert column(crawl(streaming=False)) == cut(TRAIN, 8)
    assert blocks and not any(block() is not None for block in blocks)


def test_build_stores_one_window_a_document(data, tmp_path):
    wide = random_rows(5, 1100)
    write_longcrawl(data, wide, wide[:2], (2, 256))
    tokenmill.build("loaders/longcrawl64", tmp_path / "out", config="512", data_dir=data, workers=1)
    for split, array in (("train", wide), ("validation", wide[:2])):
        tokens = tokenmill.open_tokens(tmp_path / "out", split)
        assert [tokens.document(i).tolist() for i in range(tokens.num_documents)] == cut(array, 512)


@pytest.mark.parametrize("config", [None, "16k"])
def test_a_build_needs_no_datasets_and_gives_what_the_builder_would(tmp_path, config):
    data = write_longcrawl(tmp_path / "d", random_rows(5, 65536), random_rows(1, 65536), (2, 8192))
    given = {"config": config, "data_dir": str(data), "workers": 1}
    call = f"tokenmill.build('loaders/longcrawl64', {str(tmp_path / 'quick')!r}, **{given})"
    script = f"import sys, tokenmill; {call}; assert 'datasets' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    tokenmill.build("loaders/longcrawl64", tmp_path / "plain", argument={"partial": False}, **given)
    quick, plain = (open_corpus(tmp_path / name).manifest for name in ("quick", "plain"))
    assert (quick.splits, quick.inputs) == (plain.splits, plain.inputs)


@pytest.mark.parametrize("budget", [None, 130 * 64])
def test_a_build_decodes_each_chunk_once(crawl, data, tmp_path, decoded, monkeypatch, budget):
    monkeypatch.setattr(token_feeds, "UNIT_TOKENS", 1)  # a block to a unit, as in the real data
    given = {"data_dir": data, "argument": {"context_size": 8}, "tokens": budget, "workers": 1}
    tokenmill.build("loaders/longcrawl64", tmp_path / "out", **given)
    assert (tokenmill.open_tokens(tmp_path / "out")[:] == TRAIN.ravel()[:budget]).all()
    # Counts are by place, and both arrays have blocks 0 and 1.
    assert decoded == {(row, column): 1 + (row < 2) for row in range(4) for column in range(4)}


def test_a_build_with_a_budget_decodes_only_the_block_that_it_needs(tmp_path, decoded):
    write_longcrawl(tmp_path / "d", np.ones((3 * 2048, 8192), "<u2"))
    given = {"config": "1k", "data_dir": tmp_path / "d", "tokens": 5000, "workers": 1}
    tokenmill.build("loaders/longcrawl64", tmp_path / "out", **given)
    assert len(tokenmill.open_tokens(tmp_path / "out")) == 5 * 1024
    assert len({block for block, _ in decoded}) == 1


@pytest.mark.full
@pytest.mark.parametrize("store", ["s3", "gcs"])
def test_a_partial_copy_in_a_bucket_is_read(crawl, data, request, store):
    url = request.getfixturevalue(store)
    (data / "train.zarr" / "1.2").unlink()
    for file in storage.list_files(data):
        storage.write_bytes(storage.join(url, file.name), storage.read_bytes(file.url))
    for streaming in (True, False):
        found = crawl(data_dir=url, partial=True, streaming=streaming)
        assert column(found) == cut(np.delete(TRAIN, np.s_[40:80], 0), 8)


@pytest.mark.skipif(int(datasets.__version__[0]) > 3, reason="datasets 4 and later run no scripts")
@pytest.mark.parametrize("streaming", [True, False])
def test_the_script_runs_as_a_stock_script(data, tmp_path, monkeypatch, streaming):
    monkeypatch.setattr(datasets.config, "HF_MODULES_CACHE", tmp_path / "modules")
    dataset = datasets.load_dataset(
        str(Path(__file__).parents[2] / "loaders" / "longcrawl64"),
        "16k",
        data_dir=str(data),
        context_size=8,
        split="train",
        streaming=streaming,
        cache_dir=str(tmp_path / "cache"),
        trust_remote_code=True,
    )
    assert column(dataset) == cut(TRAIN, 8)


def test_an_array_of_another_vocabulary_is_not_given_gpt2s_eos(crawl, data):
    zarr.open(data / "train.zarr").attrs["vocab_size"] = 50_304
    assert next(iter(crawl()))["input_ids"][0] == EOS
    zarr.open(data / "train.zarr").attrs["vocab_size"] = 65_000
    with pytest.raises(UsageError, match="does not state its EOS"):
        crawl()
    assert next(iter(crawl(columns="hf")))["labels"] == TRAIN[0, :8].tolist()
