import tarfile
from pathlib import Path

import pytest

import tokenmill
from tests.building.released_builds import ARCHIVE, CASES
from tests.support.builds import inodes
from tests.support.kills import published
from tokenmill import UsageError


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch, tiny_units):
    monkeypatch.undo()  # the release cut units of the real size
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_a_finished_build_of_the_release_is_up_to_date(name):
    out = Path("finished", name)
    before = inodes(out), published(out)
    for _ in range(2):  # the second run reads the plan that the first one upgraded
        assert "is up to date" in str(CASES[name](out))
    assert (inodes(out), published(out)) == before


@pytest.mark.parametrize("name", CASES)
def test_an_unfinished_build_of_the_release_resumes_past_its_shards(name):
    out = Path("unfinished", name)
    assert (out / "INCOMPLETE").exists()
    done = {file: made for file, made in inodes(out).items() if file.endswith("-00000.bin")}
    if name == "dataset":  # only full shards are kept, since a Python object may have grown
        done = {f: made for f, made in done.items() if (out / f.replace("0.bin", "1.bin")).exists()}
    assert done
    CASES[name](out)
    assert done.items() <= inodes(out).items()
    assert published(out) == published(Path("finished", name))


@pytest.mark.parametrize(("name", "tokens"), [("mix", 1300), ("positions", 200)])
def test_a_budget_of_the_release_can_be_raised(name, tokens):
    out = Path("finished", name)
    first = {file: made for file, made in inodes(out).items() if file.endswith("-00000.bin")}
    CASES[name](out, tokens=tokens)
    assert {(f, made) for f, made in first.items() if "train" in f} <= inodes(out).items()
    assert published(out) == published(CASES[name]("fresh", tokens=tokens))
    tokenmill.verify(out)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"val_ratio": 0.3}, "--val-ratio was 0.2"),
        ({"on_error": "fail"}, "--on-error was 'skip'"),
        ({"encoding": "cp1252"}, "--encoding of default was not given"),
    ],
)
def test_a_build_of_the_release_still_refuses_other_options_by_name(change, words):
    with pytest.raises(UsageError, match=words):
        CASES["text"]("unfinished/text", **change)
