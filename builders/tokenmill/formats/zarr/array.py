"""A zarr array as `Tokens`, row after row. A 2-D array holds one document a row.

Reading any token decodes its whole chunk, so order decides speed: `info.block_tokens` is the size
of a block of rows that shares its chunks. Within a block any order costs the same, and only the
chunk columns that are touched get decoded. A missing, short or undecodable chunk is an error.
"""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.lazy import lazy
from tokenmill.formats.options import OpenOptions
from tokenmill.formats.protocol import Backing, Ids, Offsets, Place, TokenInfo, Tokens
from tokenmill.formats.zarr import decoded
from tokenmill.formats.zarr.known import KNOWN_ARRAYS, KnownArray
from tokenmill.formats.zarr.metadata import ArrayMetadata, MissingChunkError, read_node
from tokenmill.formats.zarr.watch import Watch
from tokenmill.report import log
from tokenmill.splits import split_of
from tokenmill.storage import pool, shown
from tokenmill.storage.checksums import digest

if TYPE_CHECKING:
    from tokenmill.formats.zarr.store import CheckedStore

_SPLIT_FOLDERS = ("train", "heldout", "validation", "val")  # each followed by `.zarr`
_USUAL_MEMBERS = ("tokens", "data", "input_ids", "0.0", "0")  # for servers that cannot list
_LONG_WINDOW = 4096  # tokens, from which a Python call costs less than copying them once more
_BAND_BYTES = 1 << 19
_MAX_PROBED = 100_000
_STATED = ("eos_id", "vocab_size")


class ZarrTokens(Tokens):
    def __init__(self, metadata: ArrayMetadata, options: OpenOptions) -> None:
        self.metadata = metadata
        self._partial, self._cache = options.partial, options.cache
        self.key = uuid.uuid4().int  # copies of this object share decoded blocks; others do not
        self.remote, self.grid_columns = storage.is_remote(metadata.location), metadata.grid[1]
        self._width, self.chunk_columns = metadata.shape[1], metadata.chunk[1]
        dtype = metadata.dtype.newbyteorder("=")
        self._block_rows = _block_rows(metadata)
        self._block_tokens = self._block_rows * self._width

        given = {key: metadata.attributes.get(key) for key in _STATED}
        stated = {key: n for key, n in given.items() if type(n) is int and n >= 0}
        self.evidence = f"zarr v{metadata.parsed.zarr_format} metadata states {dtype}"
        if not stated and (known := _known_array(metadata, options)):
            stated = known.stated
            self.evidence += f", {known.evidence}"
        info = TokenInfo(
            dtype,
            vocab_size=stated.get("vocab_size") or None,
            eos_id=stated.get("eos_id"),
            row_length=self._width if metadata.ndim == 2 else None,
            block_tokens=self._block_tokens,
            remote=self.remote,
        )
        self.info = options.complete(info, shown(metadata.location))
        self._watch = Watch(metadata)
        self._process: tuple[int, CheckedStore] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_process": None}

    def __len__(self) -> int:
        return self._rows * self._width

    @property
    def num_documents(self) -> int | None:
        return self._rows if self.info.row_length else None

    def bounds(self, first: int, last: int) -> Offsets:
        if not self.info.row_length:
            return super().bounds(first, last)
        return np.arange(first, last + 1, dtype=np.int64) * self._width

    def document_at(self, offset: int) -> int:
        return offset // self._width if self.info.row_length else super().document_at(offset)

    def read_into(self, out: Ids, start: int) -> None:
        for number, low, high in self._pieces(start, start + len(out)):
            at = number * self._block_tokens + low - start
            columns = partial(self._columns, low, high)
            with decoded.shared().reading(self, number, columns) as block:
                out[at : at + high - low] = block.reshape(-1)[low:high]

    def gather(self, starts: Offsets, out: Ids) -> None:
        if not out.size:
            return
        size = out.shape[1]
        number = int(starts[0]) // self._block_tokens
        lows = starts - number * self._block_tokens
        if lows.min() >= 0 and lows.max() + size <= self._block_tokens:
            self._copy_windows(number, lows, out)
            return
        numbers, lows = np.divmod(starts, self._block_tokens)
        inside = lows + size <= self._block_tokens
        for number in dict.fromkeys(numbers.tolist()):
            if (mine := inside & (numbers == number)).any():
                found = np.empty((np.count_nonzero(mine), size), out.dtype)
                self._copy_windows(number, lows[mine], found)
                out[mine] = found
            for row in np.flatnonzero(~inside & (numbers == number)).tolist():
                self.read_into(out[row], int(starts[row]))

    def prefetch(self, start: int, stop: int) -> None:
        for number, low, high in self._pieces(max(start, 0), min(stop, len(self))):
            if not decoded.shared().hint(self, number, self._columns(low, high)):
                break

    def backing(self) -> Backing:
        return Backing(1, version=self.metadata.file.version)

    def locate(self, offset: int) -> Place:
        """Return the file of the token's chunk, and the token's offset in the array as stored."""
        number, low = divmod(offset, self._block_tokens)
        stored = self._first_row(number) * self._width + low
        row, column = divmod(stored, self._width)
        key = self.metadata.key(row // self.metadata.chunk[0], column // self.chunk_columns)
        return Place(shown(storage.join(self.metadata.location, key)), stored)

    def describe(self) -> Iterator[str]:
        """Yield notes for `inspect`: the layout, and whether a listing shows a partial copy."""
        metadata, name = self.metadata, storage.public(self.metadata.location)
        shape = " x ".join(f"{size:,}" for size in metadata.parsed.shape)
        chunk = " x ".join(f"{size:,}" for size in metadata.parsed.chunks)
        yield (
            f"{name} is {shape}, in {'sharded ' if metadata.sharding else ''}chunks of {chunk} "
            f"({', '.join(metadata.codecs) or 'not compressed'})."
        )
        if self._partial or (stored := _listed(metadata)):
            whole = len(self._present if self._partial else _complete_blocks(metadata, stored))
            if whole < (total := metadata.grid[0]):
                use = "Only those are counted" if self._partial else "--partial uses just those"
                yield f"{name} has {whole:,} of its {total:,} row blocks complete. {use}."

    def identity(self) -> str:
        return self._identity

    @lazy
    def _identity(self) -> str:
        """A hash of the shape, the blocks in use, and the first chunk as stored."""
        metadata, present = self.metadata, self._present
        top = present[0] * metadata.chunk[0]

        def check(whole: Ids) -> None:
            self._check_ids(whole[: metadata.shape[0] - top, : self._width], top, 0)

        try:
            content = self._store.digest(present[0], 0, check)
        except MissingChunkError:
            content = ""
        used = None if len(present) == metadata.grid[0] else present
        layout = f"{metadata.shape} {metadata.chunk} {metadata.dtype}"
        return digest(f"{layout} {used} {content}".encode())

    @lazy
    def _present(self) -> range | list[int]:
        """The rows of chunks that are served."""
        metadata, rows = self.metadata, self.metadata.grid[0]
        if not self._partial:
            return range(rows)
        if not (present := _complete_blocks(metadata, _listed(metadata))):
            last = metadata.key(0, self.grid_columns - 1)
            raise MissingChunkError(
                f"{shown(metadata.location)} has no complete row block, such as every file from "
                f"{metadata.key(0, 0)} to {last}. Fetch more of it."
            )
        if len(present) < rows:
            name = storage.public(metadata.location)
            log.warning("%s is partial: using %s of its %s row blocks.", name, len(present), rows)
        return present

    @lazy
    def _rows(self) -> int:
        height = self.metadata.chunk[0]
        last = min(height, self.metadata.shape[0] - self._present[-1] * height)
        return (len(self._present) - 1) * height + last

    @property
    def _store(self) -> "CheckedStore":
        if self._process is None or self._process[0] != os.getpid():
            from tokenmill.formats.zarr.store import CheckedStore

            self._process = os.getpid(), CheckedStore(self.metadata, self._cache, self._watch)
        return self._process[1]

    def _first_row(self, number: int) -> int:
        """Return the row of the stored array at which block `number` starts."""
        place, row = divmod(number * self._block_rows, self.metadata.chunk[0])
        return self._present[place] * self.metadata.chunk[0] + row

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        while start < stop:
            number, low = divmod(start, self._block_tokens)
            high = min(self._block_tokens, low + stop - start)
            yield number, low, high
            start += high - low

    def _columns(self, low: int, high: int) -> Iterable[int]:
        """Return the chunk columns under tokens `low` to `high - 1` of a block."""
        if high - low >= self._width:
            return range(self.grid_columns)
        left, right = low % self._width, (high - 1) % self._width
        first, last = left // self.chunk_columns, right // self.chunk_columns
        if left <= right:
            return range(first, last + 1)
        return dict.fromkeys([*range(first, self.grid_columns), *range(last + 1)])

    def _copy_windows(self, number: int, lows: Offsets, out: Ids) -> None:
        size = out.shape[1]

        def columns() -> list[int]:
            lefts = set((lows % self._width).tolist())
            return sorted({column for left in lefts for column in self._columns(left, left + size)})

        with decoded.shared().reading(self, number, columns) as block:
            ids = block.reshape(-1)
            if size >= _LONG_WINDOW:
                for row, low in enumerate(lows.tolist()):
                    out[row] = ids[low : low + size]
            else:
                out[:] = as_strided(ids, (ids.size - size + 1, size), ids.strides * 2)[lows]

    def allocate(self, number: int) -> Ids:
        self._store  # noqa: B018 (made here, under the blocks' lock, so that threads share one)
        rows = min(self._block_rows, self.metadata.shape[0] - self._first_row(number))
        return np.empty((rows, self._width), self.dtype)

    def fill(self, number: int, block: Ids, column: int) -> None:
        """Decode one chunk into its place in a block."""
        first, left = self._first_row(number), column * self.chunk_columns
        row, skipped = divmod(first, self.metadata.chunk[0])
        target = block[:, left : left + self.chunk_columns]

        def copy(whole: Ids) -> None:
            chunk = whole[skipped : skipped + len(target), : target.shape[1]]
            # In bands, so that what the check has read is still in the CPU's cache for the copy.
            height = max(_BAND_BYTES // chunk[0].nbytes, 1)
            for top in range(0, len(chunk), height):
                self._check_ids(ids := chunk[top : top + height], first + top, left)
                target[top : top + height] = ids

        self._store.read(row, column, copy)

    def _check_ids(self, ids: Ids, top: int, left: int) -> None:
        """Refuse an id past the vocabulary. `ids` starts at row `top` and column `left`."""
        limit = self.vocab_size
        if limit and (ids.max() >= limit or (ids.dtype.kind == "i" and ids.min() < 0)):
            down, across = np.argwhere((ids >= limit) | (ids < 0))[0].tolist()
            name = self._store.name(top // self.metadata.chunk[0], left // self.chunk_columns)
            raise DataError(
                f"The chunk {name} holds the id {ids[down, across]} in row {top + down:,}, column "
                f"{left + across:,}, but the largest id is {limit - 1}. It is damaged, or from "
                "another tokenizer: fetch it again."
            )


def open_zarr(location: str, options: OpenOptions) -> dict[str, ZarrTokens]:
    """Open the arrays at `location`, by split. An array that stands alone has the name ""."""
    node = read_node(location)
    if isinstance(node, ArrayMetadata):
        return {"": ZarrTokens(node, options)}
    found = {}
    for word in _SPLIT_FOLDERS:
        folder, split = storage.join(location, f"{word}.zarr"), split_of(word)
        if split not in found and (inner := read_node(folder)) is not None:
            array = inner if isinstance(inner, ArrayMetadata) else _only_member(folder, inner)
            found[split] = ZarrTokens(array, options)
    if node is not None and not found:
        return {"": ZarrTokens(_only_member(location, node), options)}
    for split, tokens in list(found.items()) if options.partial else ():
        try:
            len(tokens)
        except MissingChunkError as error:
            if len(found) == 1:
                raise
            log.warning("There is no %s split. %s", split, error)
            del found[split]
    return found


def _only_member(group: str, attributes: dict[str, Any]) -> ArrayMetadata:
    paths = (file.name.rpartition("/") for file in storage.list_files(group))
    listed = sorted({inner for inner, _, name in paths if name in (".zarray", "zarr.json")} - {""})
    names = listed or _USUAL_MEMBERS
    nodes = {name: read_node(storage.join(group, name)) for name in names}
    arrays = {name: node for name, node in nodes.items() if isinstance(node, ArrayMetadata)}
    if len(arrays) != 1:
        raise DataError(
            f"{shown(group)} is a zarr group with {len(arrays)} arrays"
            f"{': ' + ', '.join(arrays) if arrays else ' that could be found'}. "
            "Name the folder of the array that holds the tokens."
        )
    (array,) = arrays.values()
    array.attributes.update(attributes | array.attributes)
    return array


def _known_array(metadata: ArrayMetadata, options: OpenOptions) -> KnownArray | None:
    """Find the published array that this is a copy of, unless the caller states other ids."""
    name = storage.public(metadata.location).rstrip("/")
    for known in KNOWN_ARRAYS:
        if name.endswith(known.names):
            alike = (metadata.shape[1], metadata.dtype) == (known.row_length, np.dtype(known.dtype))
            if alike and all(getattr(options, key) in (None, n) for key, n in known.stated.items()):
                return known
    return None


def _block_rows(metadata: ArrayMetadata) -> int:
    """Choose how many rows to decode together: a chunk's, if those fit in memory.

    Otherwise it is a divisor of that number, and each chunk is decoded several times.
    """
    height, row_bytes = metadata.chunk[0], metadata.shape[1] * metadata.dtype.itemsize
    budget = decoded.shared().budget
    if min(height, metadata.shape[0]) * row_bytes <= budget or metadata.grid[1] == 1:
        return height
    most = max(budget // 2 // row_bytes, 1)
    return next(rows for rows in range(most, 0, -1) if height % rows == 0)


def _listed(metadata: ArrayMetadata) -> set[str]:
    """List the array's files. A web server gives none, nor does a bucket that forbids it."""
    if storage.is_web(metadata.location):
        return set()
    return {file.name for file in storage.list_files(metadata.location)}


def _complete_blocks(metadata: ArrayMetadata, stored: set[str]) -> list[int]:
    rows, columns = metadata.grid
    down, across = metadata.per_file

    def keys(row: int) -> list[str]:
        return [metadata.key(row, column) for column in range(0, columns, across)]

    if not stored:

        def whole(row: int) -> bool:
            files = (storage.join(metadata.location, key) for key in reversed(keys(row)))
            return all(map(storage.stat, files))

        tops = range(0, rows, down)
        if len(tops) > _MAX_PROBED:
            raise DataError(
                f"{shown(metadata.location)} has {len(tops):,} row blocks, too many to ask a web "
                f"server for one by one (at most {_MAX_PROBED:,}). Copy it to a disk or bucket."
            )
        firsts = [row for row, there in zip(tops, pool.each(whole, tops), strict=True) if there]
    else:
        words = {re.split("[./]", key)[-metadata.ndim :][0] for key in stored}
        seen = sorted(int(word) * down for word in words if word.isascii() and word.isdigit())
        firsts = [row for row in dict.fromkeys(seen) if stored.issuperset(keys(row))]
    return [row for first in firsts for row in range(first, min(first + down, rows))]
