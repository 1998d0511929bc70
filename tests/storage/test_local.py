import os

import pytest

from tokenmill import NotFoundError, StorageError, UsageError, storage


def names(location):
    return [file.name for file in storage.list_files(location)]


def test_links_are_followed_but_not_in_circles(tmp_path):
    storage.write_bytes(tmp_path / "elsewhere" / "b.txt", b"b")
    storage.write_bytes(tmp_path / "data" / "a.txt", b"a")
    (tmp_path / "data" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data" / "self").symlink_to(tmp_path / "data")
    assert names(tmp_path / "data") == ["a.txt", "linked/b.txt"]
    assert names(tmp_path / "data" / "**" / "*.txt") == ["a.txt", "linked/b.txt"]


def test_a_broken_link_is_not_passed_over_unless_hidden(tmp_path):
    (tmp_path / ".#editor").symlink_to("nowhere")
    assert names(tmp_path) == []
    (tmp_path / "part-1.jsonl").symlink_to("nowhere")
    for location in (tmp_path, tmp_path / "*.jsonl"):
        with pytest.raises(StorageError, match=r"part-1\.jsonl is a link"):
            names(location)


def test_a_pipe_is_refused_rather_than_read_as_empty(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="pipe or a device"):
        names(tmp_path / "pipe")


def test_a_folder_is_not_a_file(tmp_path):
    assert storage.stat(tmp_path) is None
    with pytest.raises(NotFoundError, match="is a folder"):
        storage.read_bytes(tmp_path)


def test_the_version_follows_the_modification_time(tmp_path):
    storage.write_bytes(tmp_path / "a", b"a")
    os.utime(tmp_path / "a", ns=(0, 5 * 10**9))
    assert storage.stat(tmp_path / "a") == storage.File(str(tmp_path / "a"), "a", 1, "5000000000")


def test_a_glob_that_meets_a_link_to_a_missing_folder_is_refused(tmp_path):
    storage.write_bytes(tmp_path / "2023" / "a.txt", b"a")
    (tmp_path / "2024").symlink_to("unmounted")
    with pytest.raises(StorageError, match="2024 is a link to unmounted"):
        names(tmp_path / "*" / "*.txt")
    assert names(tmp_path / "*3" / "*.txt") == ["2023/a.txt"]
