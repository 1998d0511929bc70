"""The commands that scan data give the same result however they are spread."""

import json
import shutil
from pathlib import Path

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
