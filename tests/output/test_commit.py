import pytest

from tests.support.faults import disk_faults
from tests.support.published import files_in
from tokenmill import DataError, StorageError, UsageError
from tokenmill.output import commit
from tokenmill.output.commit import Move, NewFile
from tokenmill.storage.marker import refuse_incomplete

NOTICE = b"a test is writing\n"
OLD = {"key": b"old", "deep/down/old": b"old", ".stage/b": b"new b"}
NEW = {"key": b"new", "a/b": b"new b"}


def fill(folder):
    commit.apply(str(folder), [NewFile.of_bytes(name, data) for name, data in OLD.items()])
    return str(folder)


def replace(folder):
    changes = ["key", "deep/down/old", Move(".stage/b", "a/b"), NewFile.of_bytes("key", b"new")]
    commit.commit(folder, NOTICE, changes)


def test_a_commit_leaves_the_new_files_and_no_emptied_folder(tmp_path):
    replace(fill(tmp_path))
    assert files_in(tmp_path) == NEW
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "key"]


def test_after_a_failure_at_any_step_the_folder_is_old_new_or_refused(tmp_path):
    folder = fill(tmp_path / "clean")
    with disk_faults() as clean:
        replace(folder)
    marked = 0
    for nth in range(len(clean.calls)):
        folder = fill(tmp_path / str(nth))
        with disk_faults(nth), pytest.raises(StorageError):
            replace(folder)
        if files_in(tmp_path / str(nth)) not in (OLD, NEW):
            marked += 1
            assert commit.is_marked_with(folder, NOTICE)
            with pytest.raises(DataError, match="incomplete"):
                refuse_incomplete(folder)
    assert marked > 4


def test_the_marker_of_another_command_is_told_from_ours(tmp_path):
    assert not commit.is_marked_with(str(tmp_path), NOTICE)
    commit.mark(str(tmp_path), NOTICE + b"and more")
    assert not commit.is_marked_with(str(tmp_path), NOTICE)


def test_only_files_on_the_record_may_be_in_the_way():
    commit.refuse_foreign("out", ["a"], ["a", "b"])
    with pytest.raises(UsageError, match="out holds b and 1 more, which tokenmill did not write"):
        commit.refuse_foreign("out", ["c", "b", "a"], ["a"])
