import errno
import gzip
import os
import random
import shutil
import signal
import time

import numpy as np
import psutil
import pytest

import tokenmill
from tests.support import builds, small_units
from tests.support.builds import inodes
from tests.support.faults import disk_faults
from tests.support.kills import kill_when, published, start, wait_for
from tokenmill import StorageError, TokenmillError
from tokenmill.building import token_feeds
from tokenmill.building.executors import _ThreadExecutor

SMALL = small_units.PROGRAM


def readable(out):
    """What a reader would find, or None if it is refused."""
    try:
        tokenmill.open_tokens(out)
    except TokenmillError:
        return None
    return {name: data for name, data in published(out).items() if ".tmp-" not in name}


@pytest.fixture
def command(tmp_path, tok, corpus):
    """The arguments that match the `build` fixture."""
    flags = ["--tokenizer", tok, "--val-ratio", 0.1, "--shard-tokens", 2500]
    return ["build", corpus, "--out", tmp_path / "out", *flags]


def test_data_is_flushed_before_the_rename_that_publishes_it(build):
    with disk_faults() as disk:
        build()
    renamed = [path for kind, path in disk.calls if kind == "rename"]
    for at, (kind, path) in enumerate(disk.calls):
        if kind == "rename":
            assert [k for k, p in disk.calls[:at] if p == path][-1] == "flush"
    assert os.path.basename(renamed[0]) == "INCOMPLETE"
    assert os.path.basename(renamed[-1]) == "manifest.json"


def test_a_shards_folder_is_flushed_once_its_files_have_their_names(build):
    with disk_faults() as disk:
        build()
    renamed = {path: at for at, (kind, path) in enumerate(disk.calls) if kind == "rename"}
    stems = [path.removesuffix(".bin") for path in renamed if path.endswith(".bin")]
    assert stems
    for stem in stems:
        last = max(at for path, at in renamed.items() if path.startswith(f"{stem}."))
        assert ("flush", os.path.dirname(stem)) in disk.calls[last:]


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_disk_fault_at_any_step_is_mended_by_a_rerun(build, corpus, docs, overwrite, stride):
    builds.write_jsonl(corpus, docs[:70])
    options = {"tokens": 6000, "in_order": True, "overwrite": overwrite}
    old, new = build("old", val_ratio=0), published(build("new", **options))
    out = old.with_name("out")
    for nth in range(1, 10_000, stride):
        shutil.rmtree(out, ignore_errors=True)
        if overwrite:
            shutil.copytree(old, out)
        error, stay = [(errno.ENOSPC, True), (errno.EIO, False)][nth % 2]
        with disk_faults(nth, error, stay=stay) as disk:
            try:
                build(**options)
            except StorageError as failure:
                assert os.strerror(error) in str(failure)
        if not disk.failed:
            break
        assert readable(out) in ([published(old)] if overwrite else []) + [None, new], nth
        assert published(build(**options)) == new, nth
    assert nth > 50


def test_a_write_that_fails_behind_the_tokeniser_fails_the_build(tmp_path, monkeypatch):
    monkeypatch.setattr(token_feeds, "_BATCH_TOKENS", 600_000)  # each enough for a thread
    ids = np.random.default_rng(0).integers(1, 50_000, (24, 100_000), np.uint16)
    np.save(tmp_path / "rows.npy", ids)
    rows = tokenmill.open_tokens(tmp_path / "rows.npy")
    with disk_faults(kinds=["write"]) as clean:
        whole = published(tokenmill.build(rows, tmp_path / "clean", workers=1))
    writes = [nth for nth, call in enumerate(clean.calls) if call.path.endswith(".bin")]
    assert len(writes) >= 4
    for nth in writes:
        out = tmp_path / str(nth)
        with disk_faults(nth, kinds=["write"]), pytest.raises(StorageError, match="Free some"):
            tokenmill.build(rows, out, workers=1)
        assert not list(out.rglob("*.bin*"))
        assert published(tokenmill.build(rows, out, workers=1)) == whole
    assert (tokenmill.open_tokens(out)[:] == ids.ravel()).all()
    assert tokenmill.verify(out)["tokens"] == ids.size


@pytest.mark.parametrize("kills", [2, pytest.param(35, marks=pytest.mark.full)])
@pytest.mark.parametrize("kind", ["plain", "one archive", "budget", "overwrite"])
def test_kill_9_at_any_moment_loses_only_the_shards_in_flight(build, command, corpus, kind, kills):
    rng, out, options = random.Random(kind), command[3], {}
    if kind == "one archive":
        options["inputs"] = command[1] = corpus.with_suffix(".jsonl.gz")
        command[1].write_bytes(gzip.compress(corpus.read_bytes()))
    if kind == "budget":
        options["tokens"] = 25_000
        command += ["--tokens", 25_000]
    old = build("old", val_ratio=0)
    whole = published(build("clean", **options))
    shards = sum(name.endswith(".bin") for name in whole)
    if kind == "overwrite":
        options["overwrite"] = True
        command.append("--overwrite")
    work = out / ".tokenmill" / "next" if kind == "overwrite" else out
    landed = 0
    while landed < kills:
        shutil.rmtree(out, ignore_errors=True)
        if kind == "overwrite":
            shutil.copytree(old, out)
        goal = rng.randint(0, shards)

        def ready(goal=goal):
            if kind == "overwrite" and (out / "INCOMPLETE").exists():
                return True
            return (work / "INCOMPLETE").exists() and len(
                list(work.glob("[tv]*/*/*/*.sum"))
            ) >= goal

        delay = rng.random() * (0.05 if goal == shards else 0.005)
        landed += kill_when(command, ready, delay, program=SMALL)
        assert readable(out) in [None, whole, *[published(old)] * (kind == "overwrite")]
        before = inodes(out)
        assert published(build(**options)) == whole
        if kind != "overwrite":
            redone = [name for name, made in inodes(out).items() if before.get(name, made) != made]
            series = [name.rpartition("-")[0] for name in redone]  # SPLIT/SOURCE/FOLDER/UNIT
            assert len(set(series)) == len(redone)  # a unit loses at most one shard of a split
            assert len({name[-7:] for name in series}) <= _ThreadExecutor.slots


def _running(command, corpus, workers):
    builds.write_jsonl(corpus, builds.texts(4000))
    process = start(*command, "--workers", workers, program=SMALL)
    assert wait_for(process, lambda: any(command[3].glob("train/*/*/*.sum")))
    return process


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_stops_without_a_traceback(command, corpus, workers):
    process = _running(command, corpus, workers)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert readable(command[3]) is None


def test_a_dead_worker_is_an_error_and_the_rerun_finishes(build, command, corpus):
    process = _running(command, corpus, 2)
    children = psutil.Process(process.pid).children()
    next(child for child in children if "LokyProcess" in " ".join(child.cmdline())).kill()
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "worker process died" in errors
    assert "Traceback" not in errors
    assert published(build()) == published(build("clean"))


def test_workers_do_not_outlive_a_killed_driver(command, corpus):
    process = _running(command, corpus, 2)
    process.kill()
    process.communicate(timeout=60)  # the workers hold its pipes open for as long as they live
    before = inodes(command[3])
    time.sleep(0.2)
    assert inodes(command[3]) == before
    assert readable(command[3]) is None
