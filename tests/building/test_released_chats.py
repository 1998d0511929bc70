import tarfile
from pathlib import Path

import pytest

from tests.building.released_chats import ARCHIVE, build
from tests.support.builds import inodes
from tests.support.kills import published
from tokenmill import UsageError


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch, tiny_units):
    monkeypatch.undo()  # the release cut units of the real size
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_conversations_that_the_release_stored_rightly_are_up_to_date():
    before = inodes(Path("plain"))
    assert "is up to date" in str(build("plain"))
    assert inodes(Path("plain")) == before


def test_a_missing_shard_of_such_a_build_is_made_again():
    lost = sorted(Path("plain/train").rglob("*.mask"))[1]
    content = lost.read_bytes()
    lost.unlink()
    build("plain")
    assert lost.read_bytes() == content


@pytest.mark.parametrize("name", ["weight", "system"])
def test_conversations_with_a_field_that_the_release_ignored_are_refused(name):
    before = published(Path(name))
    for _ in range(2):
        with pytest.raises(UsageError, match=r"older release.*--overwrite"):
            build(name)
    assert published(Path(name)) == before
    build(name, overwrite=True)
    assert published(Path(name)) != before
    assert "is up to date" in str(build(name))
