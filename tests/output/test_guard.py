import os

import pytest

import tokenmill
from tests.support.exports import tree, write_megatron, write_raw
from tokenmill import UsageError, export, merge, overlap


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("in")
    os.makedirs("other")
    write_megatron("in/a", [[1000, 2000], [3000]])
    for number in range(2):
        write_raw(f"other/part_{number}.bin", range(1000, 1100))
    os.symlink("in/a.bin", "link.bin")
    os.link("in/a.bin", "hard.bin")
    os.symlink("in", "linked")
    os.link("in/a.idx", "twin.idx")
    return tmp_path


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("in/a.bin", "in/a.bin"),
        ("in/a.bin", "other/../in/a.bin"),
        ("in/a.bin", "link.bin"),
        ("in/a.bin", "hard.bin"),
        ("in/a.bin", "linked/a.bin"),
        ("in/a.bin", "in/a.idx"),
        ("in/a.bin", "twin.bin"),
        ("link.bin", "in/a.bin"),
        ("in/a", "in/a.bin"),
        ("in/a", "in/a"),
        ("in/a.idx", "in/a.bin"),
        ("in", "hard.bin"),
        ("in", "linked/deeper/new.bin"),
        ("in/*.bin", "in/new.bin"),
        ("in/**/*.bin", "in/deeper/new.bin"),
        ("other/part", "other/part_0.bin"),
        ("other/part", "other/part_all.bin"),
    ],
)
def test_an_output_that_is_or_would_become_an_input_is_refused(folder, source, out):
    before = tree(folder)
    for run in (
        lambda: merge(source, out, eos_id=1050),
        lambda: export(source, "megatron", out.replace(".idx", ""), eos_id=1050),
    ):
        with pytest.raises(UsageError, match="the input"):
            run()
    assert tree(folder) == before


@pytest.mark.parametrize(
    ("source", "out"),
    [("in/a", "in/a_twice.bin"), ("in/*.bin", "in/deeper/new.bin"), ("in", "in2/new.bin")],
)
def test_an_output_that_is_merely_near_an_input_is_written_again_and_again(folder, source, out):
    assert merge(source, out).tokens == merge(source, out).tokens == 3


@pytest.mark.parametrize("out", ["in", "linked"])
def test_a_folder_that_holds_an_input_is_refused(folder, out):
    with pytest.raises(UsageError, match="a folder of its own"):
        export("in/a.bin", "nanogpt", out)


def test_the_files_behind_an_open_view_are_protected(folder):
    before = tree(folder)
    with pytest.raises(UsageError, match="is also the input"):
        export(tokenmill.open_tokens("other"), "raw", "other/part_1.bin")
    assert tree(folder) == before


def test_overlap_protects_both_sides(folder):
    for out in "in/a.idx", "other/part_0.bin":
        with pytest.raises(UsageError, match="is also the input"):
            overlap("in/a", out, against="other/part_0.bin", eos_id=1050)
