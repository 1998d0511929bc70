"""The dataset that `build` makes of dense files gives the same batches as they do."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.support import binpack
from tests.support.binpack import all_batches, open_stream, reference_batches
from tests.support.faults import sign_again
from tests.support.published import build_mix
from tokenmill import DataError, UsageError
from tokenmill.sparse import SparseStream, built, files, open_writer, units


def build(folder, **options):
    return tokenmill.build(
        "loaders/binpack", folder / "built", data_dir=folder / "dense", workers=1, **options
    )


@settings(max_examples=20)
@given(
    counts=st.lists(st.integers(0, 30), min_size=1, max_size=3).filter(any),
    features=st.integers(1, 40),
    density=st.sampled_from([0, 0.03, 0.5]),
    size=st.integers(1, 40),
    unit_bytes=st.sampled_from([200, 1 << 30]),
    shard_tokens=st.sampled_from([50, 10_000]),
)
def test_built_batches_equal_the_reference(
    tmp_path_factory, counts, features, density, size, unit_bytes, shard_tokens
):
    folder = tmp_path_factory.mktemp("sparse")
    rows, targets = binpack.random_records(sum(counts), features, size, density)
    cuts = np.cumsum(counts)[:-1]
    for number, part in enumerate(zip(np.split(rows, cuts), np.split(targets, cuts), strict=True)):
        binpack.write(folder / "dense" / f"{number}.binpack", *part)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(units, "UNIT_BYTES", unit_bytes)
        build(folder, shard_tokens=shard_tokens)
    assert all_batches([folder / "built"], size) == reference_batches(rows, targets, size)
    assert list(files.check(folder / "built")) == []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(built, "CACHE_BYTES", 0)
        patch.setattr(built, "BLOCK_ROWS", 1)
        stream = SparseStream(folder / "built", size)
    found = {name: array.tolist() for name, array in stream[0].items()}
    assert found == binpack.reference_batch(rows[stream.locate(0)], targets[stream.locate(0)])


@pytest.mark.parametrize("cache_bytes", [0, 3000, 1 << 28])
@pytest.mark.parametrize("shuffle", [True, "blocks", False])
def test_a_run_on_dense_files_resumes_on_the_built_dataset(
    tmp_path, monkeypatch, cache_bytes, shuffle
):
    monkeypatch.setattr(built, "CACHE_BYTES", cache_bytes)
    monkeypatch.setattr(built, "BLOCK_ROWS", 50)
    binpack.write(tmp_path / "dense" / "a.binpack", *binpack.random_records(330, 25))
    build(tmp_path, shard_tokens=200)
    dense, ours = (
        SparseStream(tmp_path / name, 100, shuffle=shuffle) for name in ("dense", "built")
    )
    next(dense), next(ours), next(dense)
    ours.load_state_dict(dense.state_dict())
    ours = pickle.loads(pickle.dumps(ours))
    for _ in range(8):
        np.testing.assert_equal(next(ours), next(dense))


@pytest.mark.parametrize("features", [23_296, 70_000])
def test_real_sized_positions_take_under_a_hundredth_of_the_disk(tmp_path, features):
    random = np.random.default_rng(0)
    with open_writer(tmp_path / "dense" / "a.binpack", features) as writer:
        writer.write([[features - 1], *random.integers(0, features, (499, 30))], range(500))
    build(tmp_path)
    dense, ours = (
        sum(file.stat().st_size for file in (tmp_path / name).rglob("*") if file.is_file())
        for name in ("dense", "built")
    )
    assert ours < dense / 100
    assert all_batches(tmp_path / "built", 128) == all_batches(tmp_path / "dense", 128)


def test_built_and_dense_data_are_read_as_one_sequence_and_splits_are_kept(tmp_path):
    rows, targets = binpack.random_records(30, 9)
    binpack.write(tmp_path / "dense" / "train.binpack", rows[:10], targets[:10])
    binpack.write(tmp_path / "dense" / "val.binpack", rows[10:20], targets[10:20])
    more = binpack.write(tmp_path / "more.binpack", rows[20:], targets[20:])
    build(tmp_path)
    kept = np.r_[:10, 20:30]
    assert all_batches([tmp_path / "built", more], 7) == reference_batches(
        rows[kept], targets[kept], 7
    )
    held_out = all_batches(tmp_path / "built", 7, split="validation")
    assert held_out == reference_batches(rows[10:20], targets[10:20], 7)


def test_a_changed_file_is_not_taken_for_the_one_that_was_built(tmp_path):
    rows, targets = binpack.random_records(500, 9)
    binpack.write(tmp_path / "dense" / "a.binpack", rows, targets)
    build(tmp_path)
    targets[101] = -1
    binpack.write(tmp_path / "dense" / "a.binpack", rows, targets)
    with pytest.raises(UsageError, match="--overwrite"):
        build(tmp_path)


def test_an_index_past_the_features_never_reaches_the_trainer(tmp_path):
    binpack.write(tmp_path / "dense" / "a.binpack", *binpack.GOLDEN)
    build(tmp_path)
    (shard,) = (tmp_path / "built").rglob("*.bin")
    np.array([0, 1, 4], "<u2").tofile(shard)
    with pytest.raises(DataError, match="fails its checksum"):
        all_batches(tmp_path / "built", 3)
    sign_again(tmp_path / "built")
    with pytest.raises(DataError, match="feature 4 "):
        all_batches(tmp_path / "built", 3)
    np.array([0, 3, 1], "<u2").tofile(shard)
    sign_again(tmp_path / "built")
    assert "do not ascend; the first is position 1" in next(files.check(tmp_path / "built"))


@pytest.mark.parametrize("at", [34 + 3, 34 + 12 + 8 + 2, 34 + 12 + 7])
def test_a_damaged_index_is_an_error_when_positions_are_read_one_by_one(tmp_path, monkeypatch, at):
    monkeypatch.setattr(built, "CACHE_BYTES", 0)
    binpack.write(tmp_path / "dense" / "a.binpack", *binpack.GOLDEN)
    build(tmp_path)
    (index,) = (tmp_path / "built").rglob("*.idx")
    index.write_bytes(index.read_bytes()[:at] + b"\xff" + index.read_bytes()[at + 1 :])
    sign_again(tmp_path / "built")
    monkeypatch.setattr(built, "BLOCK_ROWS", 1)
    with pytest.raises(DataError, match="index that is wrong"):
        files.open_positions(tmp_path / "built")[0].take(np.array([2, 0, 1]))


def test_unfinished_data_and_tokens_are_refused_at_creation(tmp_path):
    with pytest.raises(DataError, match="holds tokens, not positions"):
        open_stream(build_mix(tmp_path), 1)
    (tmp_path / "data" / "INCOMPLETE").touch()
    with pytest.raises(DataError, match="incomplete"):
        open_stream(tmp_path / "data", 1)
