from itertools import islice

import numpy as np
import pytest

import tokenmill
from tests.support import binpack
from tokenmill import DataError, UsageError

ROWS, TARGETS = binpack.random_records(60, 15)
EXPECTED = [
    {"indices": np.flatnonzero(row).tolist(), "target": target}
    for row, target in zip(ROWS, TARGETS.tolist(), strict=True)
]


@pytest.fixture
def data(tmp_path):
    for name, part in {"2": slice(20), "10": slice(20, 50), "val": slice(50, 60)}.items():
        binpack.write(tmp_path / "data" / f"{name}.binpack", ROWS[part], TARGETS[part])
    return tmp_path / "data"


@pytest.fixture
def load(tmp_path):
    def load(**arguments):
        return tokenmill.load_dataset(
            "loaders/binpack", cache_dir=str(tmp_path / "cache"), **arguments
        )

    return load


@pytest.mark.parametrize("streaming", [True, False])
def test_rows_are_each_positions_indices_and_target(load, data, tmp_path, streaming):
    tokenmill.build("loaders/binpack", tmp_path / "built", data_dir=data, workers=1)
    for folder in (data, tmp_path / "built"):
        splits = load(data_dir=folder, streaming=streaming)
        assert {name: list(rows) for name, rows in splits.items()} == {
            "train": EXPECTED[:50],
            "validation": EXPECTED[50:],
        }


def test_data_files_keep_their_order_and_their_splits(load, data):
    named = {"train": [data / "val.binpack", data / "2.binpack"], "validation": data / "1*"}
    splits = load(data_files=named, streaming=True, max_rows=25)
    assert list(splits["train"]) == EXPECTED[50:] + EXPECTED[:15]
    assert list(splits["validation"]) == EXPECTED[20:45]


def test_a_stream_resumes_exactly(load, data):
    first, second = (load(data_dir=data, split="train", streaming=True) for _ in range(2))
    rows = list(islice(first, 23))
    second.load_state_dict(first.state_dict())
    assert rows + list(second) == EXPECTED[:50]


def test_a_changed_file_is_prepared_again(load, tmp_path):
    rows, targets = binpack.random_records(500, 4)
    for targets[101] in (-1, -2):
        path = binpack.write(tmp_path / "a.binpack", rows, targets)
        assert load(data_files=path, split="train")[101]["target"] == targets[101]


def test_bad_input_is_an_error_before_any_row(load, data):
    with pytest.raises(UsageError, match="data_dir or data_files"):
        load(streaming=True)
    binpack.write(data / "val.binpack", [[1, 0]], [0])
    with pytest.raises(DataError, match=r"val\.binpack has 2 features"):
        load(data_dir=data, streaming=True)


def test_a_build_refuses_max_rows(data, tmp_path):
    with pytest.raises(tokenmill.UsageError, match=r"max_rows\. Use --tokens"):
        tokenmill.build("loaders/binpack", tmp_path / "o", data_dir=data, argument={"max_rows": 5})


def test_train_on_all_takes_the_validation_files_too(load, data):
    apart = load(data_dir=data, streaming=True)
    whole = load(data_dir=data, streaming=True, train_on_all=True)
    assert list(whole) == ["train"]
    assert len(list(whole["train"])) == len([*apart["train"], *apart["validation"]])
