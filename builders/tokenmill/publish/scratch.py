"""The temporary folder in which a push makes the files that are not on disk yet."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

_PREFIX = "tokenmill-push-"
_LOCK = "lock"
_CLAIMED = "claimed"  # made only once the lock is held, so a folder is never taken from a live push


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """Make a temporary folder for a push, and remove any that a killed push left."""
    for claim in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_CLAIMED}"):
        with contextlib.suppress(OSError), FileLock(claim.with_name(_LOCK), timeout=0):
            shutil.rmtree(claim.parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder, FileLock(Path(folder, _LOCK)):
        Path(folder, _CLAIMED).touch()
        yield folder
