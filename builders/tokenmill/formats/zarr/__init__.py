"""zarr arrays as `Tokens`, read through the `zarr` library, which is imported when one is found.

`metadata` says what is stored, `store` hands the library checked chunks, `blocks` keeps decoded
rows within a memory budget, and `array` serves tokens from them.
"""

from typing import NamedTuple

METADATA_FILES = (".zarray", "zarr.json", ".zgroup")


class KnownArray(NamedTuple):
    """A published array that states nothing of itself: `KNOWN_ARRAY` in a loader's `corpus.py`."""

    names: tuple[str, ...]
    row_length: int
    dtype: str
    stated: dict[str, int]  # what its attributes would say
    evidence: str
