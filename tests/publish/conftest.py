import pytest

from tests.support.published import build_mix


@pytest.fixture(scope="session")
def mix(tmp_path_factory):
    return build_mix(tmp_path_factory.mktemp("mix"), shard_tokens=20_000)


@pytest.fixture(scope="session")
def other_mix(tmp_path_factory):
    """Other tokens, in fewer shards."""
    return build_mix(tmp_path_factory.mktemp("other"), seed=1, shard_tokens=60_000)


@pytest.fixture
def small_commits(hub, monkeypatch):
    """Limits under which a small dataset takes many commits and many Parquet files."""
    hub.limits.commit_files = 8
    monkeypatch.setattr("tokenmill.publish.repo.COMMIT_FILES", 8)
    monkeypatch.setattr("tokenmill.publish.parquet.FILE_BYTES", 150_000)
