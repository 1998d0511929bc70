"""The commands that scan data give the same result however they are spread."""

import json

import pytest

import tokenmill
from tests.support import builds
from tests.support.kills import published
from tokenmill.tokens import cutting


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
