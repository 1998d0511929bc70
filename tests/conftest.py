import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.hub", "tests.support.loading", "tests.support.s3"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_of_the_tests(tmp_path_factory):
    """Every build records its checks in the cache, which must not be the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKENMILL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def fixtures():
    """The folder of files that other projects wrote. It is not part of this repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "fixtures"
    if not folder.is_dir():
        pytest.skip("needs other projects' test files, which are kept outside the repository")
    return folder


@pytest.fixture(scope="session")
def cli():
    """Run `tokenmill` as a process. It must exit with `status` and print no traceback."""

    def run(*args, status=0, **kwargs):
        command = [sys.executable, "-m", "tokenmill", *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **kwargs)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
