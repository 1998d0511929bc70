"""Where the cache folder is, how large it may grow, and whether local reads are checked."""

import os
from dataclasses import dataclass

from tokenmill.counts import parse_count
from tokenmill.storage.local import absolute
from tokenmill.storage.locations import is_hub, is_remote
from tokenmill.storage.remote.server import is_offline


@dataclass(frozen=True)
class Cache:
    """The folder for blocks of remote files, and for the records of checks on local ones."""

    dir: str | None = None
    limit: int | None = None  # in bytes, for the blocks
    check: bool = True  # whether local blocks are held to their checksums. Downloads always are.

    def folder(self) -> str:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.join("~", ".cache")
        chosen = self.dir or os.environ.get("TOKENMILL_CACHE_DIR")
        return absolute(chosen or os.path.join(home, "tokenmill"))

    @property
    def capacity(self) -> int:
        if self.limit is not None:
            return self.limit
        name = "TOKENMILL_CACHE_LIMIT"
        return parse_count(os.environ.get(name) or "20GB", name)

    def capacity_for(self, location: str) -> int | None:
        """Return the capacity, or None for data on a disk or, offline, in the Hub's own cache."""
        is_fetched = is_remote(location) and not (is_hub(location) and is_offline())
        return self.capacity if is_fetched else None

    @staticmethod
    def limit_for(size: int, files: int = 0) -> int:
        """Return a limit under which `size` bytes, in so many files, all stay in the cache.

        Pages carry checksums, a 64th is freed at a time, and each file ends in a partial page and
        may have a `.sum` file or a header beside it.
        """
        return size + size // 32 + 3 * 4224 * (files + 1)
