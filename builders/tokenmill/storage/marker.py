"""The marker of a folder whose files are being replaced. `output/commit.py` writes it."""

from tokenmill import storage
from tokenmill.errors import DataError

INCOMPLETE = "INCOMPLETE"


def is_incomplete(folder: str) -> bool:
    return storage.stat(storage.join(folder, INCOMPLETE)) is not None


def refuse_incomplete(folder: str) -> None:
    if is_incomplete(folder):
        raise DataError(
            f"{folder} is incomplete: the command that writes it is still running, or was "
            "interrupted. Run that command again to finish it."
        )
