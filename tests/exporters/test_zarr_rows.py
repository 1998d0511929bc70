import json

import numpy as np
import pytest
import zarr

import tokenmill
from tests.support.array_tokens import ArrayTokens
from tests.support.exports import build_two_sources, documents, tree
from tokenmill import DataError, UsageError, export
from tokenmill.exporters import zarr_rows


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return build_two_sources(tmp_path_factory.mktemp("built"))


def rows_of(path):
    return zarr.open_array(path, mode="r")[:]


def unrolled(rows):
    """Rows of ascending ids, turned back, and how far each had been rolled."""
    shifts = rows.argmin(axis=1)
    return np.array([np.roll(row, -shift) for row, shift in zip(rows, shifts, strict=True)]), shifts


@pytest.mark.parametrize("length", [1, 16, 37, 150])
def test_rows_are_the_long_documents_truncated_shuffled_and_rolled(tmp_path, monkeypatch, length):
    monkeypatch.setattr(zarr_rows, "CHUNK", 16)
    lengths = np.random.default_rng(0).integers(1, 300, 120)
    source = ArrayTokens(np.arange(lengths.sum(), dtype="u2"), lengths)
    written = export(source, "zarr", tmp_path, row_length=length, split="train")
    rows, shifts = unrolled(rows_of(tmp_path / "train.zarr"))
    kept = [source.document(i)[:length].tolist() for i in np.flatnonzero(lengths >= length)]
    assert sorted(rows.tolist()) == kept != rows.tolist()
    assert len(set(shifts)) > min(length, len(kept)) / 2
    assert (written.documents, written.files) == (len(kept), [str(tmp_path / "train.zarr")])


def test_the_layout_is_that_of_longcrawl64_and_the_bytes_follow_from_the_seed(tmp_path):
    source = ArrayTokens(np.random.default_rng(0).integers(0, 99, (2100, 2100), "u2"), eos_id=98)
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        export(source, "zarr", tmp_path / name, row_length=2100, seed=seed)
    assert tree(tmp_path / "a") == tree(tmp_path / "b") != tree(tmp_path / "c")
    layout = json.loads((tmp_path / "a/train.zarr/.zarray").read_text())
    assert (layout["zarr_format"], layout["dtype"], layout["chunks"]) == (2, "<u2", [2048, 2048])
    assert {"cname": "lz4", "clevel": 5, "shuffle": 1}.items() <= layout["compressor"].items()
    ours = tokenmill.open_tokens(tmp_path / "a")
    assert ours.eos_id == 98
    assert np.array_equal(ours[:], rows_of(tmp_path / "a/train.zarr").ravel())


def test_heldout_comes_from_the_validation_split(data, tmp_path):
    export(data, format="zarr", out=tmp_path, row_length=64)
    for split, name in ("train", "train.zarr"), ("validation", "heldout.zarr"):
        expected = [sorted(one[:64]) for one in documents(data, split) if len(one) >= 64]
        assert sorted(np.sort(rows_of(tmp_path / name)).tolist()) == sorted(expected)


def test_without_validation_a_hundredth_of_the_rows_is_held_out(tmp_path):
    array = np.arange(300 * 8, dtype="u4").reshape(300, 8) + 70_000
    export(ArrayTokens(array), "zarr", tmp_path, row_length=8)
    train, heldout = (rows_of(tmp_path / name) for name in ("train.zarr", "heldout.zarr"))
    assert len(heldout) == 3
    assert sorted(np.sort(np.concatenate([train, heldout])).tolist()) == array.tolist()


def test_weights_and_tokens_count_rows(data, tmp_path):
    mix = {"weight": {"web": 3, "code": 1}, "tokens": 32 * 40}
    assert export(data, "zarr", tmp_path, row_length=32, **mix).splits["train"] == {
        "code": 32 * 10,
        "web": 32 * 30,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"has 65,536 tokens: the longest has \d+\. Pass a smaller --row-length"),
        ({"row_length": 200, "weight": {"web": 1, "code": 1}}, "web has nothing to export"),
    ],
)
def test_documents_that_are_all_too_short_are_an_error(data, tmp_path, options, message):
    with pytest.raises(DataError, match=message):
        export(data, "zarr", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_an_array_that_someone_else_wrote_is_never_replaced(data, tmp_path):
    zarr.create_array(tmp_path / "train.zarr", data=np.ones((4, 4), "u2"), zarr_format=2)
    before = tree(tmp_path)
    with pytest.raises(UsageError, match="which tokenmill did not write"):
        export(data, "zarr", tmp_path, row_length=64)
    assert tree(tmp_path) == before
