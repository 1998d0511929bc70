"""A class that only says where its data is has everything that a bundled loader has."""

import gc
import json

import numpy as np
import pytest

import tokenmill
from tests.support.loading import column, copied, cut, prose, resumed, write_ids, write_jsonl
from tokenmill import StorageError, TextBuilder, TokensBuilder, UsageError

CARD = b"""---
configs:
- {config_name: small, data_files: "small/*"}
- {config_name: large, data_files: "large/*"}
---
"""


def records(tag, count=6):
    rows = ({"body": f"{tag} {n}", "score": n, "meta": {"url": f"u{n}"}} for n in range(count))
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


class Stories(TextBuilder):
    DATA = "hf://datasets/me/stories"
    SUBSET = "small"
    TEXT_FIELD = "body"


class Ids(TokensBuilder):
    DATA = "hf://datasets/me/ids"
    DTYPE = "uint16"
    EOS_ID = 7


@pytest.fixture
def stories(load, hub):
    files = {"README.md": CARD, "small/a.jsonl": records("s"), "large/a.jsonl": records("l")}
    hub.add("me/stories", files)
    return lambda **more: load(
        Stories, **{"split": "train", "streaming": True, "val_ratio": 0} | more
    )


def test_a_subset_is_a_config_of_the_repos_card(stories):
    assert column(stories(), "text")[0] == "s 0"
    assert column(stories(subset="large"), "text")[0] == "l 0"
    with pytest.raises(UsageError, match="subset=NAME"):
        stories(name="large")


def test_a_copy_is_read_with_its_card_or_without(stories, tmp_path):
    (tmp_path / "copy/large").mkdir(parents=True)
    (tmp_path / "copy/large/a.jsonl").write_bytes(records("copy"))
    assert column(stories(data_dir=tmp_path / "copy"), "text")[0] == "copy 0"
    (tmp_path / "copy/README.md").write_bytes(CARD)
    assert column(stories(data_dir=tmp_path / "copy", subset="large"), "text")[0] == "copy 0"
    with pytest.raises(UsageError, match="none of the training files"):
        stories(data_dir=tmp_path / "copy")


@pytest.mark.parametrize("streaming", [True, False])
def test_filters_choose_documents_and_keep_adds_their_fields(stories, streaming):
    rows = stories(filters=[("score", ">=", 4)], keep=["meta.url", "score"], streaming=streaming)
    assert list(rows) == [{"text": f"s {n}", "meta.url": f"u{n}", "score": n} for n in (4, 5)]
    assert rows.features["score"].dtype == "int64"
    with pytest.raises(UsageError, match="no field 'scor'"):
        stories(keep=["scor"])
    with pytest.raises(UsageError, match="runs across documents"):
        stories(name="1k", keep=["score"])


def test_a_revision_chooses_the_commit_of_text_and_of_tokens(stories, load, hub):
    hub.add("me/stories", {"README.md": CARD, "small/a.jsonl": records("v2")}, branch="v2")
    assert column(stories(revision="v2"), "text")[0] == "v2 0"
    assert column(stories(revision="v2", data_dir=Stories.DATA), "text")[0] == "v2 0"
    with pytest.raises(UsageError, match="names a revision"):
        stories(revision="v2", data_dir=Stories.DATA + "@main")
    with pytest.raises(UsageError, match="3 repos"):
        load("loaders/gpt_u", revision="v2", streaming=True)
    old = hub.add("me/ids", {"train.bin": np.full(1024, 111, "<u2").tobytes()})
    assert load(Ids, split="train")[0]["input_ids"][:2] == [7, 111]
    hub.add("me/ids", {"train.bin": np.full(1024, 222, "<u2").tobytes()})
    assert load(Ids, split="train")[0]["tokens"][0] == 222
    assert load(Ids, split="train", revision=old)[0]["tokens"][0] == 111


def test_a_token_serves_a_private_repo_for_as_long_as_the_stream_lives(load, hub, monkeypatch):
    hub.add("me/stories", {"README.md": CARD, "small/a.jsonl": records("s")}, private=True)
    given = {"split": "train", "streaming": True, "val_ratio": 0}
    with pytest.raises(StorageError, match="private"):
        load(Stories, token=False, **given)
    monkeypatch.setenv("HF_TOKEN", "")
    rows = copied(load(Stories, token=hub.token, **given))
    gc.collect()
    assert len(list(rows)) == 6


def test_text_has_the_splits_that_build_finds(load, tmp_path):
    texts = {split: prose(9, n) for n, split in enumerate(["train", "validation", "test"])}
    for split, folder in zip(texts, ["train", "val", "test"], strict=True):
        write_jsonl(tmp_path / "d" / folder / "a.jsonl", texts[split])
    found = load("loaders/text_corpus", data_dir=tmp_path / "d", streaming=True)
    assert {split: column(rows, "text") for split, rows in found.items()} == texts


def test_named_splits_load_resume_and_build(load, tmp_path, small_tokenizer):
    class Named(TextBuilder):
        DATA = {  # noqa: RUF012
            "train": write_jsonl(tmp_path / "a.jsonl", prose(30)),
            "validation": write_jsonl(tmp_path / "b.jsonl", prose(7, 1)),
        }
        TOKENIZER = str(small_tokenizer)

    built = tokenmill.build(Named, tmp_path / "out", workers=1)
    assert tokenmill.open_tokens(built, "validation").num_documents == 7
    rows = resumed(lambda: load(Named, "512", split="train", streaming=True), [2])
    assert column(rows) == cut(tokenmill.open_tokens(built)[:], 512)


def test_a_named_test_split_is_kept_out_of_a_build(tmp_path, small_tokenizer):
    class Named(TextBuilder):
        DATA = {  # noqa: RUF012
            "train": write_jsonl(tmp_path / "a.jsonl", prose(30)),
            "test": write_jsonl(tmp_path / "b.jsonl", prose(30)[:7]),
        }

    built = tokenmill.build(Named, tmp_path / "out", small_tokenizer, val_ratio=0, workers=1)
    assert tokenmill.open_tokens(built).num_documents == 23


def test_a_glob_holds_out_files_by_name_unless_all_are_to_be_trained_on(load, tmp_path):
    for seed, name in enumerate(["web", "test"]):
        write_jsonl(tmp_path / f"{name}.jsonl", prose(5, seed))
        write_ids(tmp_path / f"{name}.bin", 1024, seed)
    for loader, more, each in (
        ("text_corpus", {"data_files": tmp_path / "*.jsonl", "val_ratio": 0}, 5),
        ("token_bin", {"data_files": tmp_path / "*.bin", "eos_id": 0}, 1),
    ):
        for train_on_all, counts in ((False, [each, each]), (True, [2 * each])):
            found = load(f"loaders/{loader}", streaming=True, train_on_all=train_on_all, **more)
            assert [len(list(rows)) for rows in found.values()] == counts
    named = {"train": tmp_path / "web.jsonl", "check": tmp_path / "*.jsonl"}
    assert len(list(load("loaders/text_corpus", data_files=named, streaming=True)["check"])) == 10


def test_text_with_a_gap_in_its_numbers_needs_partial(load, tmp_path):
    for number in (0, 1, 3):
        write_jsonl(tmp_path / f"d/part-{number:05d}-of-00004.jsonl", prose(5, number))
    given = {"data_dir": tmp_path / "d", "val_ratio": 0, "split": "train", "streaming": True}
    with pytest.raises(tokenmill.TokenmillError, match="partial"):
        load("loaders/text_corpus", **given)
    assert len(list(load("loaders/text_corpus", partial=True, **given))) == 15


def test_a_script_that_opens_its_own_data_refuses_arguments_about_files(load, tmp_path):
    ids = write_ids(tmp_path / "train.bin", 1024)

    class Own(TokensBuilder):
        def corpus(self):
            return tokenmill.tokens.open.open_corpus(tmp_path / "train.bin", eos_id=0)

    assert column(load(Own, "512", split="train", streaming=True)) == cut(ids, 512)
    with pytest.raises(UsageError, match="Own has no argument 'dtype'"):
        load(Own, dtype="uint32")
