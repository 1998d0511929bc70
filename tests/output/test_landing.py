import errno
import os
import random
import shutil
from dataclasses import dataclass

import numpy as np
import pytest

import tokenmill
from tests.support import kills
from tests.support.exports import build_two_sources, tree, write_megatron, write_raw
from tests.support.faults import disk_faults
from tokenmill import StorageError, TokenmillError, UsageError, export, merge
from tokenmill.exporters import zarr_rows
from tokenmill.output import landing
from tokenmill.output.guard import Inputs
from tokenmill.storage import disk


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return build_two_sources(tmp_path_factory.mktemp("built"))


def preprocess(data, out, new):
    text, tokenizer = data.parent / f"{'web' if new else 'code'}.jsonl", data / "tokenizer.json"
    tokenmill.preprocess(text, out, tokenizer, 0.1)


def exporting(format, name="", **options):
    def run(data, out, new):
        export(data, format, out / name, tokens=6000 if new else 12_000, shuffle=new, **options)

    return run


# For each command: how to run it with old or new content, what to open, and its key file.
COMMANDS = {
    "raw": (exporting("raw", "x.bin"), "x.bin", "x.bin"),
    "megatron": (exporting("megatron", "x"), "x", "x.bin"),
    "nanogpt": (exporting("nanogpt"), "", "train.bin"),
    "llmc": (exporting("llmc", shard_tokens=4000), "", "data_val_000000.bin"),
    "datatrove": (exporting("datatrove", shard_tokens=5000), "", "00000_train.ds"),
    "zarr": (exporting("zarr", row_length=200), "", "train.zarr/.zarray"),
    "merge": (lambda d, out, new: merge(d, out / "x.bin", repeat={d: 1 + new}), "x", "x.bin"),
    "preprocess": (preprocess, "", "train.bin"),
    "overlap": (lambda d, out, new: tokenmill.overlap(d, out / "r", ngram=6 + new), None, "r"),
}


@dataclass
class Outputs:
    old: dict
    new: dict
    opened: str | None
    key: str

    def check(self, out):
        """What is visible is a part of one output, and whole if anything would read it."""
        seen = tree(out, hidden=False)
        marked = seen.pop("INCOMPLETE", None) is not None
        assert seen.items() <= self.old.items() or seen.items() <= self.new.items()
        whole = seen in (self.old, self.new) and bool(seen)
        assert whole or self.key not in seen
        if self.opened is not None and (marked or not whole):
            with pytest.raises(TokenmillError):
                tokenmill.open_tokens(out / self.opened)
        return whole and not marked


def prepared(command, data, folder):
    run, opened, key = COMMANDS[command]
    for name in "old", "new":
        run(data, folder / name, name == "new")
    old, new = (tree(folder / name, hidden=False) for name in ("old", "new"))
    assert old != new
    return run, Outputs(old, new, opened, key)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(zarr_rows, "CHUNK", 100)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_kill_between_any_two_steps_mixes_nothing_and_a_rerun_mends_it(
    data, tmp_path, monkeypatch, command
):
    run, outputs = prepared(command, data, tmp_path)
    out, flush, moments = tmp_path / "old", disk.flush, []

    def keep_a_copy(descriptor, path):  # a flush follows every write, removal and rename
        flush(descriptor, path)
        moments.append(shutil.copytree(out, tmp_path / f"moment-{len(moments)}"))

    with monkeypatch.context() as patch:
        patch.setattr(disk, "flush", keep_a_copy)
        run(data, out, True)
    monkeypatch.setattr(disk, "flush", lambda descriptor, path: None)
    whole = [outputs.check(moment) for moment in moments]
    assert whole[0] and whole[-1]
    for moment in moments:
        run(data, moment, True)
        assert tree(moment) == tree(tmp_path / "new")
        assert sorted(os.listdir(moment)) == sorted(os.listdir(tmp_path / "new"))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_failure_of_any_write_flush_or_rename_is_reported_and_mixes_nothing(
    data, tmp_path, monkeypatch, command
):
    monkeypatch.setattr(disk, "flush", lambda descriptor, path: None)
    run, outputs = prepared(command, data, tmp_path)
    with disk_faults() as clean:
        run(data, shutil.copytree(tmp_path / "old", tmp_path / "clean"), True)
    last_staged = max(
        n for n, call in enumerate(clean.calls) if call.kind == "write" and "/files/" in call.path
    )
    for nth in range(len(clean.calls)):
        out = shutil.copytree(tmp_path / "old", tmp_path / f"fault-{nth}")
        error = (errno.ENOSPC, errno.EIO)[nth % 2]
        with disk_faults(nth, error, stay=nth % 3 == 0), pytest.raises(StorageError):
            run(data, out, True)
        outputs.check(out)
        if nth <= last_staged:
            assert tree(out) == tree(tmp_path / "old")
        run(data, out, True)
        assert tree(out) == tree(tmp_path / "new")


def test_every_file_is_flushed_before_the_first_old_one_goes(data, tmp_path):
    export(data, "nanogpt", tmp_path)
    with disk_faults() as record:
        export(data, "nanogpt", tmp_path, shuffle=True)
    swap = record.calls.index(("rename", str(tmp_path / "INCOMPLETE")))
    flushed = {os.path.basename(path) for kind, path in record.calls[:swap] if kind == "flush"}
    assert {"train.bin", "val.bin", "meta.pkl"} <= flushed


def kill_at_random(command, folder, count):
    rng = np.random.default_rng(0)
    lists = np.split(rng.integers(0, 50_000, 6_000_000), 3000)
    source = write_megatron(folder / "in", lists)
    if command == "export":
        opened, key = "", "00000_train.ds"
        words = ["export", source, "--format", "datatrove", "--shard-tokens", "500k", "--out"]
        changed = ["--shuffle"]
    else:
        opened, key = "x.bin", "x.bin"
        words, changed = ["merge", source, "--out"], ["--repeat", f"{source}=3"]

    def arguments(out, new=True):
        return [*words, out / opened, *(changed if new else [])]

    def rerun(out, new=True):
        if command == "export":
            export(source, "datatrove", out, shard_tokens="500k", shuffle=new)
        else:
            merge(source, out / opened, repeat={source: 3 if new else 1})

    rerun(folder / "old", new=False)
    rerun(folder / "new")
    outputs = Outputs(*(tree(folder / name, False) for name in ("old", "new")), opened, key)
    out, moments, landed = folder / "out", random.Random(0), 0
    for _ in range(10 * count):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(folder / "old", out)
        # Half of the kills aim at the staging, half at the swap, which is over in milliseconds.
        if moments.random() < 0.5:
            ready, delay = lambda: any(out.glob(".*.tmp-tokenmill")), moments.uniform(0, 0.06)
        else:
            ready, delay = lambda: not (out / key).exists(), moments.uniform(0, 0.004)
        landed += kills.kill_when(arguments(out), ready, delay)
        outputs.check(out)
        rerun(out)
        assert tree(out) == tree(folder / "new")
        if landed == count:
            break
    assert landed == count


@pytest.mark.parametrize("count", [2, pytest.param(35, marks=pytest.mark.full)])
@pytest.mark.parametrize("command", ["export", "merge"])
def test_kill_9_at_random_moments_leaves_nothing_that_passes_for_complete(tmp_path, command, count):
    kill_at_random(command, tmp_path, count)


def test_surplus_shards_of_an_earlier_export_go_and_other_files_stay(data, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    export(data, "llmc", tmp_path, name="other")
    kept = tree(tmp_path, hidden=False)
    export(data, "llmc", tmp_path, shard_tokens=2000)
    export(data, "llmc", tmp_path)
    now = tree(tmp_path, hidden=False)
    assert kept.items() <= now.items()
    assert now.keys() - kept.keys() == {"data_train_000000.bin", "data_val_000000.bin"}


@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("llmc", "data_train_000099.bin"),
        ("nanogpt", "train.bin"),
        ("nanogpt", "meta.pkl"),
        ("datatrove", "00007_train.ds"),
    ],
)
@pytest.mark.parametrize("after_ours", [False, True])
def test_a_file_of_the_users_that_would_be_replaced_or_read_along_is_refused(
    data, tmp_path, format, name, after_ours
):
    if after_ours:
        export(data, format, tmp_path)
    (tmp_path / name).write_bytes(b"the user's own")
    before = tree(tmp_path)
    with pytest.raises(UsageError, match=f"holds {name}, which tokenmill did not write"):
        export(data, format, tmp_path)
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    "record",
    ['{"nanogpt": {"../x": 4, "notes": 4}}', "[1]", '{"nanogpt": 3}', "{", "[" * 10**5],
    ids=lambda record: record[:20],
)
def test_an_edited_record_never_gets_another_file_deleted(data, tmp_path, record):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / landing.RECORD).write_text(record)
    for name in "x", "out/notes":
        (tmp_path / name).write_text("mine")
    export(data, "nanogpt", tmp_path / "out")
    assert tree(tmp_path)["x"] == tree(tmp_path)["out/notes"] == b"mine"


def test_the_marker_of_another_command_is_left_standing(data, tmp_path):
    (tmp_path / "INCOMPLETE").write_text("a build")
    with pytest.raises(UsageError, match="unfinished output of another command"):
        export(data, "nanogpt", tmp_path)
    assert tree(tmp_path) == {"INCOMPLETE": b"a build"}


def test_a_second_writer_of_one_file_is_refused_but_not_of_its_neighbour(tmp_path):
    source = write_raw(tmp_path / "in.bin", range(1000, 1100))
    with landing.land_file(str(tmp_path / "a.bin"), Inputs()) as stage:
        stage.write("a.bin", b"first")
        with pytest.raises(UsageError, match=r"Another tokenmill process is writing a\.bin"):
            merge(source, tmp_path / "a.bin")
        merge(source, tmp_path / "b.bin")
    assert tree(tmp_path)["a.bin"] == b"first"
    assert tree(tmp_path)["b.bin"] == source.read_bytes()


def test_a_lone_file_is_written_through_a_link(tmp_path):
    source = write_raw(tmp_path / "in.bin", range(1000, 1100))
    (tmp_path / "out.bin").symlink_to(tmp_path / "big-disk/real.bin")
    merge(source, tmp_path / "out.bin")
    assert (tmp_path / "big-disk/real.bin").read_bytes() == source.read_bytes()


def test_an_output_of_the_wrong_kind_is_refused(data, tmp_path):
    with pytest.raises(UsageError, match="is a folder"):
        merge(data, tmp_path)
    (tmp_path / "file").write_text("mine")
    with pytest.raises(TokenmillError, match="file"):
        export(data, "nanogpt", tmp_path / "file")
    assert tree(tmp_path) == {"file": b"mine"}


@pytest.mark.parametrize(
    ("format", "options"), [("nanogpt", {}), ("llmc", {}), ("zarr", {"row_length": 200})]
)
def test_naming_a_split_replaces_that_split_alone(data, tmp_path, format, options):
    export(data, format, tmp_path / "both", **options)
    for split in "train", "validation", "train":
        export(data, format, tmp_path / "apart", split=split, **options)
    assert tree(tmp_path / "apart", hidden=False) == tree(tmp_path / "both", hidden=False)
    export(data, format, tmp_path / "apart", **options)
    assert tree(tmp_path / "apart") == tree(tmp_path / "both")


def test_a_datatrove_folder_never_holds_training_and_held_out_files(data, tmp_path, caplog):
    export(data, "datatrove", tmp_path)
    assert not caplog.text
    before = tree(tmp_path)
    with pytest.raises(UsageError, match=r"00000_train\.ds.*a folder of its own"):
        export(data, "datatrove", tmp_path, split="validation")
    assert tree(tmp_path) == before
    with pytest.raises(UsageError, match=r"00000_train\.ds.*name a \.ds file"):
        export(data, "datatrove", tmp_path, source="web", name="web")
    assert tree(tmp_path) == before
    export(data, "datatrove", tmp_path / "web.ds", source="web")
    assert (tmp_path / "web.ds").exists()
