"""The commands that scan data give the same result however they are spread."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tokenmill
from tests.support import builds
from tests.support.kills import published
from tokenmill.storage import Cache
from tokenmill.tokens import cutting, verify, verify_units


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("spread"), builds.texts(300, 0, longest=60)
    items = sorted(texts, key=len)[-5:]
    (folder / "quiz.jsonl").write_text("".join(json.dumps({"q": item}) + "\n" for item in items))
    path, tokenizer = builds.write_jsonl(folder / "a.jsonl", texts), builds.train(folder / "bpe")
    tokenmill.build(path, folder / "data", tokenizer, val_ratio=0)
    return folder / "data"


def test_decontaminate_gives_one_view_on_any_workers_and_parts(data, tmp_path, monkeypatch):
    def run(name, **flags):
        quiz = data.parent / "quiz.jsonl"
        return tokenmill.decontaminate(data, tmp_path / name, against=quiz, **flags)

    whole = run("whole")
    assert sum(whole.removed_documents.values()) == 5
    monkeypatch.setattr(cutting, "UNIT_DOCUMENTS", 40)
    assert "once more without --part" in str(run("parts", part="1/3", workers=2))
    assert len(list(tmp_path.glob("parts/.tokenmill/leaks-*/*"))) == 3
    assert run("parts").report == whole.report
    assert published(tmp_path / "parts") == published(whole.path)
    assert not (tmp_path / "parts" / ".tokenmill").exists()


def test_verify_gives_one_verdict_on_any_workers_and_parts(data, tmp_path, monkeypatch, cli):
    whole, copy = tokenmill.verify(data), shutil.copytree(data, tmp_path / "copy")
    assert "once more without --part" in cli("verify", copy, "--part", "0/2").stdout
    assert tokenmill.verify(copy) == whole
    monkeypatch.setattr(verify, "UNIT_TOKENS", 1000)
    assert tokenmill.verify(copy, workers=2) == whole

    (shard,) = copy.rglob("*.bin")
    shard.write_bytes(shard.read_bytes()[::-1])
    for part in range(2):
        tokenmill.verify(copy, part=(part, 2))
    monkeypatch.setattr(verify_units, "check_shard", lambda *_: None)
    with pytest.raises(tokenmill.DataError, match="only its unit is redone"):
        tokenmill.verify(copy)
    assert not any(Path(Cache().folder()).glob("verify/*"))


def test_a_long_document_is_searched_in_windows_with_the_same_findings(data, tmp_path, monkeypatch):
    path = builds.write_jsonl(tmp_path / "a.jsonl", ["\n".join(builds.texts(300, 0, longest=60))])
    long = tokenmill.build([path, data.parent / "a.jsonl"], tmp_path / "long", data, val_ratio=0)
    whole = tokenmill.decontaminate(long, tmp_path / "a", against=data.parent / "quiz.jsonl")
    monkeypatch.setattr("tokenmill.curate.leaks.WINDOW", 500)
    monkeypatch.setattr("tokenmill.curate.leaks.OVERLAP", 400)
    monkeypatch.setattr("tokenmill.tokens.blocks.BLOCK_TOKENS", 500)
    found = tokenmill.decontaminate(long, tmp_path / "b", against=data.parent / "quiz.jsonl")
    assert found.report == whole.report and len(whole.report["quiz.jsonl"]["found"]) == 10


@pytest.mark.full
@pytest.mark.parametrize("step", ["hashes", "buckets", "lots"])
def test_ctrl_c_and_a_second_run_cost_no_finished_work(tmp_path, cli, step):
    ids = np.random.default_rng(0).integers(0, 50_000, (300_000, 40), np.uint16)
    ids[1::4, :-1] = ids[::4, :-1]
    np.save(tmp_path / "a.npy", ids)
    command = ["dedup", str(tmp_path / "a.npy"), "--out", str(out := tmp_path / "view")]
    job = subprocess.Popen(
        [sys.executable, "-m", "tokenmill", *command],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while job.poll() is None and not any(out.glob(f".tokenmill/{step}-*/[!.]*")):
        time.sleep(0.005)
    job.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(tokenmill.UsageError, match="Another tokenmill"):
            tokenmill.dedup(tmp_path / "a.npy", out)
    finally:
        job.send_signal(signal.SIGINT)
        job.send_signal(signal.SIGCONT)
    assert (job.communicate()[1], job.returncode) == (b"", 130)
    assert any(out.glob(f".tokenmill/{step}-*/[!.]*"))
    cli(*command)
    assert published(out) == published(tokenmill.dedup(tmp_path / "a.npy", tmp_path / "whole").path)
