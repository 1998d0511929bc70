import json
import os
import re
import shutil

import pytest

import tokenmill
from tests.support import builds
from tests.support.builds import inodes, stored
from tests.support.kills import published
from tokenmill import DataError, TokenmillError, UsageError, storage
from tokenmill.documents import limits


def test_a_rerun_touches_nothing_even_if_the_input_was_copied(build, corpus, tmp_path):
    before = inodes(build())
    shutil.copytree(corpus.parent, tmp_path / "copy", copy_function=shutil.copyfile)
    assert inodes(build(inputs=tmp_path / "copy" / corpus.name)) == before


def test_a_touched_input_that_a_budget_read_in_part_gives_the_same_bytes(build, corpus):
    before = published(build(tokens=9000))
    os.utime(corpus, (1, 1))
    assert published(build(tokens=9000)) == before


@pytest.mark.parametrize(
    ("first", "then", "words"),
    [
        ({}, {"val_ratio": 0.2}, "--val-ratio was 0.1, and is now 0.2"),
        ({}, {"shard_tokens": 99}, "--shard-tokens was 2500"),
        ({}, {"dtype": "uint32"}, "--dtype"),
        ({}, {"tokens": 9000}, "--tokens was not given"),
        ({"tokens": 9000}, {"tokens": 8000}, "--tokens was 9000"),
        ({"on_error": "skip"}, {}, "--on-error was 'skip'"),
    ],
)
def test_other_options_are_refused_by_name_unless_overwriting(build, first, then, words):
    before = published(out := build(**first))
    with pytest.raises(UsageError, match=f"{words}.*--overwrite"):
        build(**then)
    assert published(out) == before
    assert published(build(overwrite=True, **then)) == published(build("fresh", **then))
    assert not (out / ".tokenmill" / "next").exists()


def test_changed_inputs_are_refused_by_name(build, corpus):
    build(inputs=corpus.parent)
    corpus.write_text(corpus.read_text().replace("river", "RIVER", 1))
    with pytest.raises(UsageError, match=r"content of the input corpus\.jsonl"):
        build(inputs=corpus.parent)
    builds.write_jsonl(corpus.parent / "more.jsonl", ["more"])
    with pytest.raises(UsageError, match=r"more\.jsonl is new"):
        build(inputs=corpus.parent)


def test_a_tokenizer_with_the_same_name_and_other_content_is_refused(build, tmp_path):
    build(tokenizer=builds.train(tmp_path / "mine"))
    with pytest.raises(UsageError, match="tokenizer"):
        build(tokenizer=builds.train(tmp_path / "mine", vocab_size=300))


def test_overwriting_keeps_files_that_are_not_ours(build):
    out = build()
    mine = {"notes.txt": b"a", "train/default/0000/mine.bin": b"b", "train/x/y.idx": b"c"}
    for name, data in mine.items():
        storage.write_bytes(out / name, data)
    (out / "README.md").write_text("My own words")
    found = published(build(overwrite=True, val_ratio=0))
    assert found == published(build("fresh", val_ratio=0)) | mine | {
        "README.old.md": b"My own words"
    }


@pytest.mark.parametrize("name", ["README.md", "manifest.json", "tokenizer.json"])
def test_somebody_elses_file_is_never_replaced(build, tmp_path, name):
    storage.write_bytes(tmp_path / "out" / name, b"{}")
    with pytest.raises(UsageError, match=name):
        build(overwrite=True)
    assert published(tmp_path / "out") == {name: b"{}"}


def test_an_output_that_holds_the_input_is_refused(build, corpus, tmp_path):
    (tmp_path / "link").symlink_to(corpus.parent)
    for name in ("in", "link"):
        for inputs in (corpus, corpus.parent):
            with pytest.raises(TokenmillError, match="output"):
                build(name, inputs)
    assert os.listdir(corpus.parent) == [corpus.name]


def test_two_builds_cannot_share_an_output(build, tmp_path):
    with storage.lock(tmp_path / "out" / ".tokenmill"), pytest.raises(UsageError, match="Another"):
        build()


@pytest.mark.parametrize("options", [{}, {"tokens": 20_000}])
@pytest.mark.parametrize("split", ["train", "validation"])
def test_deleting_a_shard_and_rerunning_redoes_only_its_unit(build, options, split):
    out = build(**options)
    whole, before = published(out), inodes(out)
    (out / split / "default/0000/0000001-00000.bin").unlink()
    assert published(build(**options)) == whole
    redone = [name for name in before if inodes(out)[name] != before[name]]
    assert redone
    assert all(name.startswith(f"{split}/default/0000/0000001-") for name in redone)


def test_a_flipped_bit_in_any_file_fails_verify_by_name(build):
    out = build(tokens=3000)
    for name, data in published(out).items():
        if name == "README.md":
            continue
        for at in (0, len(data) // 2, len(data) - 2):
            (out / name).write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
            with pytest.raises(DataError, match=name):
                tokenmill.verify(out)
        (out / name).write_bytes(data)
    tokenmill.verify(out)


def test_a_dataset_without_its_work_records_reads_and_can_be_overwritten(build):
    out = build()
    before = stored(out)
    shutil.rmtree(out / ".tokenmill")
    assert tokenmill.open_tokens(out).num_documents == len(before)
    with pytest.raises(UsageError, match="--overwrite"):
        build()
    assert stored(build(overwrite=True)) == before


@pytest.mark.parametrize("options", [{}, {"val_tokens": 900}])
def test_parts_and_a_last_plain_run_give_a_local_builds_bytes(build, options):
    for part in (2, 0, 1):
        out = build(part=f"{part}/3", **options)
        with pytest.raises(DataError, match="incomplete"):
            tokenmill.open_tokens(out)
    before = {name: made for name, made in inodes(out).items() if name.startswith("train")}
    assert published(build(**options)) == published(build("local", **options))
    assert {n: made for n, made in inodes(out).items() if n.startswith("train")} == before


def test_another_bos_is_refused(build, tok, tmp_path):
    own = shutil.copytree(tok, tmp_path / "own")
    config = own / "tokenizer_config.json"
    config.write_text(json.dumps({"eos_token": builds.EOS, "bos_token": "a"}))
    before = inodes(build(tokenizer=own, bos=True))
    config.write_text(json.dumps({"eos_token": builds.EOS, "bos_token": "b"}))
    with pytest.raises(UsageError, match="the BOS id was"):
        build(tokenizer=own, bos=True)
    config.write_text(json.dumps({"eos_token": builds.EOS, "bos_token": "a"}))
    assert inodes(build(tokenizer=own, bos=True)) == before


def test_losses_past_the_limit_are_counted_over_all_batches(build, corpus, docs, monkeypatch):
    monkeypatch.setattr(limits, "LISTED_LOSSES", 2)
    monkeypatch.setattr(limits, "CHUNK_BYTES", limits.BATCH_BYTES)
    corpus.write_text("".join(json.dumps({"text": text}) + "\noops\n" for text in docs))
    losses = json.loads((build(on_error="skip") / "manifest.json").read_text())["losses"]
    counted = [re.search(r"(\d+) more losses", loss) for loss in losses]
    assert sum(int(found[1]) if found else 1 for found in counted) == len(docs)
