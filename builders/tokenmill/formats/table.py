"""The table of token formats whose ids lie end to end in a file.

A row gives a format's suffix, its sidecars and its reader. Listing a folder, passing over sidecars,
recognising a file and protecting the inputs of a command all follow from the rows. Built datasets,
views and zarr arrays are folders with metadata of their own, and `tokens/open.py` opens those.
"""

from collections.abc import Callable
from typing import NamedTuple

from tokenmill.formats import datatrove, dolma, litdata, llmc, megatron, npy, origin, raw
from tokenmill.formats.layout import Layout, UnknownFile
from tokenmill.formats.manifest import COLUMN_FILES, MASK


class Sidecar(NamedTuple):
    """A file that describes the token file of the same stem."""

    ending: str  # takes the place of the token file's suffix
    names_its_data: bool = True  # whether a path to this file means the token file
    is_index: bool = False  # whether a folder is refused if it has this file and not the tokens


class TokenFormat(NamedTuple):
    name: str
    suffix: str
    # Returns None for a file of another format, and raises for a damaged one of this format.
    read: Callable[[UnknownFile], Layout | None]
    sidecars: tuple[Sidecar, ...] = ()


_ORIGIN = Sidecar(".bin" + origin.SUFFIX)
_OF_A_BUILT_SHARD = tuple(
    Sidecar(ending, names_its_data=False)
    for ending in (".sum", MASK, *(suffix for suffix, _ in COLUMN_FILES.values()))
)

# Readers are tried in this order. The last two take any ids, so a new format goes above them.
TOKEN_FORMATS = (
    TokenFormat(
        "megatron",
        ".bin",
        megatron.read,
        (Sidecar(".idx", is_index=True), _ORIGIN, *_OF_A_BUILT_SHARD),
    ),
    TokenFormat(
        "datatrove",
        ".ds",
        datatrove.read,
        (
            Sidecar(".ds" + datatrove.INDEX, is_index=True),
            Sidecar(".ds" + datatrove.METADATA),
            Sidecar(".ds" + datatrove.LOSS, names_its_data=False),
        ),
    ),
    TokenFormat("llmc", ".bin", llmc.read),
    TokenFormat("npy", ".npy", npy.read),
    TokenFormat("litdata", ".bin", litdata.read),
    TokenFormat("dolma", ".npy", dolma.read, (Sidecar(dolma.TABLE, names_its_data=False),)),
    TokenFormat("raw", ".bin", raw.read, (_ORIGIN, Sidecar(".pkl", names_its_data=False))),
)

SUFFIXES = tuple(dict.fromkeys(row.suffix for row in TOKEN_FORMATS))
# Each sidecar, with the suffix of the token file that it describes.
SIDECARS = {sidecar: row.suffix for row in TOKEN_FORMATS for sidecar in row.sidecars}


def sidecars_of(path: str) -> list[str]:
    """Return the path of every sidecar that the token file at `path` could have."""
    return [
        path.removesuffix(suffix) + sidecar.ending
        for sidecar, suffix in SIDECARS.items()
        if path.endswith(suffix)
    ]
