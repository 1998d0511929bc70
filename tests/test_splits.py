import pytest

from tokenmill.splits import (
    Naming,
    file_splits,
    position_file_splits,
    split_of,
    token_file_splits,
    with_folders,
)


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
        {"train.bin": "train", "eval.bin": "validation", "test.bin": "test", "testing.bin": "test"},
        {
            "web.bin": None,
            "dev.bin": "validation",
            "test.bin": "test",
            "HeldOut3.bin": "validation",
        },
    ],
)
def test_token_files_follow_the_documented_rule(expected):
    assert token_file_splits(list(expected)) == list(expected.values())


@pytest.mark.parametrize(
    ("stem", "split"),
    [
        *dict.fromkeys(
            ["test", "tests", "evals-1", "web.test.raw", "split=test/0", "testset", "devtest"],
            "test",
        ).items(),
        ("c4_test_text_document", "test"),
        *dict.fromkeys(["held-out", "hold_out_3", "ValSet", "dev/0", "eval"], "validation").items(),
        *dict.fromkeys(["test_scores", "contest", "tests/a", "interval"]).items(),
    ],
)
def test_text_tokens_and_positions_follow_one_rule(stem, split):
    for rule, suffix in [
        (file_splits, ".jsonl.gz"),
        (file_splits, ".txt"),
        (token_file_splits, ".bin"),
        (position_file_splits, ".binpack"),
    ]:
        names = [f"shard_0{suffix}", stem + suffix]
        assert rule(names) == [None, split]
        assert rule(names, Naming.NOTHING) == ["train", "train"]


def test_plurals_are_held_out_beside_train():
    names = ["train.jsonl", "tests.jsonl", "my_evals.jsonl", "tests/a.jsonl", "contests.jsonl"]
    assert file_splits(names) == ["train", "test", "test", "test", None]


def test_chess_terms_name_no_split():
    names = ["test80-2023.binpack", "test79.binpack", "d9_eval.binpack", "eval.binpack"]
    assert position_file_splits(names) == [None, None, None, "validation"]


def test_a_held_out_file_in_a_training_folder_is_held_out():
    names = ["training_data/val.bin", "training_data/0.bin", "more/0.bin"]
    assert token_file_splits(names) == ["validation", "train", None]


def test_only_folders_near_the_files_count_in_a_list():
    shell = [("/home/dev/train/c1/0.gz", "0.gz"), ("/home/dev/test/c1/1.gz", "1.gz")]
    assert with_folders(shell) == ["train/0.gz", "test/1.gz"]
    assert with_folders([("/home/dev/web/a", "a"), ("/data/b", "b")]) == ["a", "b"]


@pytest.mark.parametrize("rule", [file_splits, token_file_splits, position_file_splits])
@pytest.mark.parametrize(
    "expected",
    [
        {"myTrain.x": "train", "myVal.x": "validation", "myTestSet2.x": "test"},
        {"train.x": "train", "newsdev2016.x": "validation", "newstest2014.x": "test"},
        {"train.x": "train", "tst2013.x": "test", "eng.testa.x": "test", "eng.testb.x": "test"},
        {"train.x": "train", "WebDev.x": None, "NewTestament.x": None, "Interval.x": None},
    ],
)
def test_names_in_camel_case_and_those_of_shared_tasks_count(rule, expected):
    assert rule(list(expected)) == list(expected.values())
