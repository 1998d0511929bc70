import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

import tokenmill
from tests.building.released_builds import ARCHIVE, CASES, WITH_TEST_FILES
from tests.support.builds import inodes
from tests.support.kills import published
from tokenmill import UsageError
from tokenmill.formats.manifest import MANIFEST, read_manifest
from tokenmill.tokens.held_out import held_out_tokens
from tokenmill.tokens.open import open_corpus


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch, tiny_units):
    monkeypatch.undo()  # the release cut units of the real size
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def contents(folder):
    """A dataset's files, with its manifest as values, less the options that are not set."""

    def given(options):
        return {k: given(v) if isinstance(v, dict) else v for k, v in options.items() if v}

    manifest = read_manifest(str(folder))
    return published(folder) | {MANIFEST: replace(manifest, options=given(manifest.options))}


@pytest.mark.parametrize("name", CASES)
def test_a_finished_build_of_the_release_is_up_to_date(name):
    out = Path("finished", name)
    before = inodes(out), published(out)
    for _ in range(2):  # the second run reads the plan that the first one upgraded
        assert "is up to date" in str(CASES[name](out))
    assert (inodes(out), published(out)) == before


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"dataset"}))
def test_an_unfinished_build_of_the_release_resumes_past_its_shards(name):
    out = Path("unfinished", name)
    assert (out / "INCOMPLETE").exists()
    done = {file: made for file, made in inodes(out).items() if file.endswith("-00000.bin")}
    assert done
    CASES[name](out)
    assert done.items() <= inodes(out).items()
    assert contents(out) == contents(Path("finished", name))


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


def test_a_build_with_test_files_is_up_to_date_and_gains_its_reserve():
    out = Path("finished/apart")
    before = inodes(out), published(out)
    for _ in range(2):
        assert "is up to date" in str(WITH_TEST_FILES["apart"](out))
    assert (inodes(out), published(out)) == before
    assert sorted(tokens.num_documents for tokens in held_out_tokens(open_corpus(out))) == [4, 5, 5]


def test_a_build_of_the_release_keeps_a_file_named_eval_out_of_validation():
    next(Path("apart").glob("test*")).rename("apart/eval.jsonl")  # its plan lists no test file
    for _ in range(2):
        assert "is up to date" in str(WITH_TEST_FILES["apart"]("finished/apart"))


def test_a_build_that_trains_on_held_out_documents_is_refused_with_its_ways_out():
    for _ in range(2):
        with pytest.raises(UsageError, match=r"copies of held-out.*--overwrite"):
            WITH_TEST_FILES["leaky"]("finished/leaky")
    rebuilt = WITH_TEST_FILES["leaky"]("finished/leaky", overwrite=True)
    assert rebuilt.documents["train"] == {"default": 80}
    with pytest.raises(UsageError, match=r"--overwrite.*--train-on-all"):
        WITH_TEST_FILES["glob"]("finished/glob")
    assert "is up to date" in str(WITH_TEST_FILES["glob"]("finished/glob", train_on_all=True))


def test_an_unfinished_build_is_finished_without_the_copies_that_it_may_hold():
    resumed = CASES["dataset"]("unfinished/dataset")
    assert published(resumed) == published(CASES["dataset"]("fresh"))
