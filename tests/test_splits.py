import pytest

from tokenmill.splits import split_of, token_file_splits


@pytest.mark.parametrize("name", ["val", "valid", "Validation", "dev", "heldout", "holdout"])
def test_every_spelling_of_validation_is_one_split(name):
    assert split_of(name) == "validation"


def test_a_split_of_another_name_keeps_it():
    assert [split_of(name) for name in ("training", "Extra")] == ["train", "Extra"]


@pytest.mark.parametrize(
    "expected",
    [
        {"web_train.bin": "train", "web_val.parquet": "validation", "interval.bin": None},
        {"val/train_0.bin": "validation", "train_val_2.bin": "validation"},
        {"train.bin": "train", "eval.bin": "validation", "test.bin": "test", "testing.bin": None},
        {"web.bin": None, "dev.bin": None, "test.bin": None, "HeldOut3.bin": "validation"},
    ],
)
def test_token_files_follow_the_documented_rule(expected):
    assert token_file_splits(list(expected)) == list(expected.values())
