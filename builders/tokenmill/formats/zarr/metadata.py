"""Find a zarr array's metadata, version 2 or 3, and hold it to what token ids can be.

The `zarr` library parses it. That loads any codec that is named there, `pickle` included, so the
names are checked first.
"""

import json
import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.storage import shown

CODECS = ("blosc", "zstd", "gzip", "zlib", "lz4", "crc32c")
MAX_CHUNK_BYTES = 1 << 30
MAX_ROW_TOKENS = 1 << 27
_MAX_METADATA_BYTES = 1 << 24
_ARRANGING = ("transpose", "bytes")  # the version 3 codecs that come before those of `CODECS`

Json = dict[str, Any]


class MissingChunkError(DataError):
    """A chunk is absent, as in a partial copy."""


@dataclass(frozen=True)
class ArrayMetadata:
    """The layout of a stored array. A 1-D array is described as a single column."""

    location: str
    file: storage.File  # the `.zarray` or `zarr.json`
    parsed: Any  # the library's record
    shape: tuple[int, int]
    chunk: tuple[int, int]
    per_file: tuple[int, int]  # how many chunks a file holds, down and across
    dtype: np.dtype[Any]  # as stored
    by_column: bool  # whether a chunk holds its columns end to end, and not its rows
    codecs: tuple[str, ...]  # in the order that they were applied
    attributes: Json

    @property
    def ndim(self) -> int:
        return len(self.parsed.shape)

    @property
    def sharding(self) -> Any:
        """The library's codec for several chunks in a file, or None."""
        return self.parsed.codecs[0] if self.parsed.shards else None

    @property
    def grid(self) -> tuple[int, int]:
        return -(-self.shape[0] // self.chunk[0]), -(-self.shape[1] // self.chunk[1])

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize

    def key(self, row: int, column: int) -> str:
        """Name the file that holds a chunk."""
        numbers = row // self.per_file[0], column // self.per_file[1]
        return str(self.parsed.encode_chunk_key(numbers[: self.ndim]))


def read_node(location: str) -> ArrayMetadata | Json | None:
    """Read an array's metadata or a group's attributes. Return None if there is neither."""
    try:
        if file := storage.stat(storage.join(location, ".zarray")):
            return _array(location, file, _read_json(file) | {"attributes": _zattrs(location)})
        if file := storage.stat(storage.join(location, "zarr.json")):
            values = _read_json(file)
            if values["node_type"] == "group":
                return dict(values.get("attributes") or {})
            return _array(location, file, values)
        return _zattrs(location) if storage.stat(storage.join(location, ".zgroup")) else None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise DataError(
            f"The zarr metadata of {shown(location)} cannot be used: {cause}. "
            "If it is damaged, fetch it again."
        ) from None


def _zattrs(location: str) -> Json:
    file = storage.stat(storage.join(location, ".zattrs"))
    return _read_json(file) if file else {}


def _read_json(file: storage.File) -> Json:
    if file.size > _MAX_METADATA_BYTES:
        raise ValueError(f"{file.name} is {file.size:,} bytes")
    values = json.loads(storage.read_bytes(file.url))
    if not isinstance(values, dict):
        raise ValueError(f"{file.name} is not a JSON object")
    return values


def _array(location: str, file: storage.File, values: Json) -> ArrayMetadata:
    from zarr import AsyncArray
    from zarr.storage import MemoryStore, StorePath

    codecs = _allowed_codecs(values)
    stated: Any = values | {"fill_value": 0}  # which is never used: a missing chunk is an error
    with warnings.catch_warnings(action="ignore"):  # about what other tools might not read
        array: Any = AsyncArray(stated, StorePath(MemoryStore()))
    parsed, dtype = array.metadata, array.dtype
    parsed.encode_chunk_key((0,) * len(parsed.shape))  # zarr 3.1.0 lets a wrong separator through
    if dtype.kind not in "iu":
        raise ValueError(f"it holds {dtype}, and token ids are integers")
    shape, chunk, stored = map(_pair, (parsed.shape, parsed.chunks, parsed.shards or parsed.chunks))
    if not math.prod(shape):
        raise ValueError("the array is empty")
    if len(parsed.chunks) != len(parsed.shape) or min(*chunk, *stored) < 1:
        raise ValueError(f"its chunks of {parsed.chunks} do not fit its shape")
    if stored[0] % chunk[0] or stored[1] % chunk[1]:
        raise ValueError(f"chunks of {chunk} do not tile shards of {stored}")
    if parsed.zarr_format == 2:
        by_column = parsed.order == "F"
    else:
        inner = parsed.codecs[0].codecs if parsed.shards else parsed.codecs
        dtype = dtype.newbyteorder(">" if _is_big_endian(inner[-1 - len(codecs)]) else "<")
        by_column = tuple(getattr(inner[0], "order", ())) == (1, 0)  # of a transpose
    per_file = stored[0] // chunk[0], stored[1] // chunk[1]
    metadata = ArrayMetadata(
        location,
        file,
        parsed,
        shape,
        chunk,
        per_file,
        dtype,
        by_column,
        codecs,
        dict(parsed.attributes),
    )
    _check_limits(metadata)
    return metadata


def _is_big_endian(codec: Any) -> bool:
    return bool(codec.to_dict().get("configuration", {}).get("endian") == "big")


def _pair(sizes: tuple[int, ...]) -> tuple[int, int]:
    if len(sizes) not in (1, 2):
        raise ValueError(f"token ids are a 1-D or 2-D array, and it has the sizes {sizes}")
    return sizes[0], sizes[1] if len(sizes) == 2 else 1


def _allowed_codecs(values: Json) -> tuple[str, ...]:
    """List the codecs that compress a chunk, in order. Refuse any that is not in `CODECS`."""
    if values["zarr_format"] == 2:
        chain = [*(values["filters"] or []), *filter(None, [values["compressor"]])]
        names = [codec["id"] for codec in chain]
    else:
        if values.get("storage_transformers"):
            raise ValueError("storage transformers are not supported")
        chain = values["codecs"]
        if len(chain) == 1 and chain[0]["name"] == "sharding_indexed":
            first, *rest = chain[0]["configuration"]["index_codecs"]
            little = first.get("configuration", {}).get("endian", "little") == "little"
            known = [codec["name"] for codec in (first, *rest)] in (["bytes"], ["bytes", "crc32c"])
            if not (little and known):
                raise ValueError("the encoding of its shards' tables is not supported")
            chain = chain[0]["configuration"]["codecs"]
        names = [codec["name"].removeprefix("numcodecs.") for codec in chain]
        for name in _ARRANGING:
            names = names[1:] if names[:1] == [name] else names
    for name in names:
        if name not in CODECS:
            raise ValueError(f"its codec {name!r} is not one of {', '.join(CODECS)}")
    return tuple(names)


def _check_limits(metadata: ArrayMetadata) -> None:
    if metadata.chunk_bytes > MAX_CHUNK_BYTES:
        raise ValueError(f"a chunk is {metadata.chunk_bytes:,} bytes; the limit is 1 GiB")
    rows, columns = metadata.shape
    too_many = metadata.grid[0] > 1 << 24 or metadata.grid[1] > 1 << 16
    if too_many or columns > MAX_ROW_TOKENS or rows * columns >= 1 << 56:
        raise ValueError(f"its shape {metadata.shape} is too large for chunks of {metadata.chunk}")
