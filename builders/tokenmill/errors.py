"""The errors that tokenmill raises. Each names the file, the place, the cause and a way out."""


class TokenmillError(Exception):
    """The base of every error that tokenmill raises on purpose."""


class UsageError(TokenmillError, ValueError):
    """An argument is wrong, whatever the data holds. The command line exits with 2."""


class DataError(TokenmillError):
    """The data is damaged, or is not what it was said to be."""


class StorageError(TokenmillError):
    """A disk or a server failed or refused. The data itself may be fine."""


class NotFoundError(StorageError):
    """The file is certainly absent. If a server fails to answer, that is a `StorageError`."""


class ConversationError(DataError):
    """One conversation cannot be used. The reader that met it adds the file and the line."""

    def __init__(self, cause: str, way_out: str | None = None) -> None:
        super().__init__(cause)
        self.way_out = way_out
