"""A zarr array as `Tokens`, row after row. A 2-D array holds one document a row.

Reading any token decodes its whole chunk, so order decides speed: `info.block_tokens` is the size
of a block of rows that shares its chunks. Within a block any order costs the same, and only the
chunk columns that are touched get decoded. A missing, short or undecodable chunk is an error.
"""

import os
import uuid
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats import zarr_blocks
from tokenmill.formats.layout import Reading, each
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Ids, Offsets, Place, TokenInfo, Tokens
from tokenmill.formats.zarr_chunks import Chunks, MissingChunkError
from tokenmill.formats.zarr_layout import ArrayLayout, read_node
from tokenmill.report import log
from tokenmill.storage import shown
from tokenmill.storage.checksums import digest

_SPLIT_FOLDERS = {
    "train": ("train.zarr",),
    "validation": ("heldout.zarr", "validation.zarr", "val.zarr"),
}
_USUAL_MEMBERS = ("tokens", "data", "input_ids", "0.0", "0")  # for servers that cannot list
_WEB = ("http://", "https://")
_MAX_PROBED = 100_000
GPT2 = {"eos_id": 50256, "vocab_size": 50257}


class ZarrTokens(Tokens):
    def __init__(self, layout: ArrayLayout, reading: Reading) -> None:
        self.layout = layout
        self._partial = reading.partial
        self.key = uuid.uuid4().int  # copies of this object share decoded blocks; others do not
        self.remote, self.columns = storage.is_remote(layout.location), layout.grid[1]
        self._width, self.chunk_columns = layout.shape[1], layout.chunk[1]
        dtype = layout.dtype.newbyteorder("=")
        self._block_rows = _block_rows(layout)
        self._block_tokens = self._block_rows * self._width

        stated = {key: layout.attributes.get(key) for key in GPT2}
        stated = {key: n for key, n in stated.items() if type(n) is int and n >= 0}
        self.evidence = f"zarr v{layout.version} metadata states {dtype}"
        agrees = all(getattr(reading, key) in (None, value) for key, value in GPT2.items())
        if not stated and agrees and _is_longcrawl(layout):
            stated = dict(GPT2)
            self.evidence += ", with LongCrawl64's name and rows, so the ids are GPT-2's"
        info = TokenInfo(
            dtype,
            vocab_size=stated.get("vocab_size") or None,
            eos_id=stated.get("eos_id"),
            row_length=self._width if layout.ndim == 2 else None,
            block_tokens=self._block_tokens,
            remote=self.remote,
        )
        self.info = reading.complete(info, shown(layout.location))
        self._process: tuple[int, Chunks] | None = None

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
            with zarr_blocks.shared().reading(self, number, columns) as block:
                out[at : at + high - low] = block.reshape(-1)[low:high]

    def gather(self, starts: Offsets, out: Ids) -> None:
        if not out.size:
            return
        size = out.shape[1]
        numbers, lows = np.divmod(starts, self._block_tokens)
        inside = lows + size <= self._block_tokens
        if inside.all() and (numbers == numbers[0]).all():
            out[:] = self._windows(int(numbers[0]), lows, size)
            return
        for number in dict.fromkeys(numbers.tolist()):
            if (mine := inside & (numbers == number)).any():
                out[mine] = self._windows(number, lows[mine], size)
            for row in np.flatnonzero(~inside & (numbers == number)).tolist():
                self.read_into(out[row], int(starts[row]))

    def prefetch(self, start: int, stop: int) -> None:
        for number, low, high in self._pieces(max(start, 0), min(stop, len(self))):
            if not zarr_blocks.shared().hint(self, number, self._columns(low, high)):
                break

    def locate(self, offset: int) -> Place:
        """The chunk's file, and the token's offset in the whole array as stored."""
        number, low = divmod(offset, self._block_tokens)
        stored = self._first_row(number) * self._width + low
        row, column = divmod(stored, self._width)
        key = self.layout.key(row // self.layout.chunk[0], column // self.chunk_columns)
        return Place(shown(storage.join(self.layout.location, key)), stored)

    def describe(self) -> Iterator[str]:
        """For people: the layout, and whether this is a partial copy where a listing can tell."""
        layout, name = self.layout, storage.public(self.layout.location)
        shape, chunk = (
            " x ".join(f"{n:,}" for n in x[: layout.ndim]) for x in (layout.shape, layout.chunk)
        )
        yield (
            f"{name} is {shape}, in {'sharded ' if layout.sharding else ''}chunks of {chunk} "
            f"({', '.join(layout.codecs) or 'not compressed'})."
        )
        if self._partial or not layout.location.startswith(_WEB):
            whole = len(self._present if self._partial else _complete_blocks(layout))
            if whole < layout.grid[0]:
                use = "Only those are counted" if self._partial else "--partial uses just those"
                yield f"{name} has {whole:,} of its {layout.grid[0]:,} row blocks complete. {use}."

    def identity(self) -> str:
        return self._identity

    @lazy
    def _identity(self) -> str:
        """The shape, the blocks in use, and the first chunk as stored. Nothing is decoded."""
        layout, present = self.layout, self._present
        try:
            content = self._chunks.digest(present[0], 0)
        except MissingChunkError:
            content = ""
        blocks = None if len(present) == layout.grid[0] else present
        return digest(f"{layout.shape} {layout.chunk} {layout.dtype} {blocks} {content}".encode())

    @lazy
    def _present(self) -> range | list[int]:
        """The rows of chunks that are served."""
        layout, rows = self.layout, self.layout.grid[0]
        if not self._partial:
            return range(rows)
        if not (present := _complete_blocks(layout)):
            raise MissingChunkError(
                f"{shown(layout.location)} has no complete row block, such as every file from "
                f"{layout.key(0, 0)} to {layout.key(0, self.columns - 1)}. Fetch more of it."
            )
        if len(present) < rows:
            name = storage.public(layout.location)
            log.warning("%s is partial: using %s of its %s row blocks.", name, len(present), rows)
        return present

    @lazy
    def _rows(self) -> int:
        height = self.layout.chunk[0]
        last = min(height, self.layout.shape[0] - self._present[-1] * height)
        return (len(self._present) - 1) * height + last

    @property
    def _chunks(self) -> Chunks:
        if self._process is None or self._process[0] != os.getpid():
            self._process = os.getpid(), Chunks(self.layout)
        return self._process[1]

    def _first_row(self, number: int) -> int:
        """The row of the stored array at which a block starts."""
        place, row = divmod(number * self._block_rows, self.layout.chunk[0])
        return self._present[place] * self.layout.chunk[0] + row

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        while start < stop:
            number, low = divmod(start, self._block_tokens)
            high = min(self._block_tokens, low + stop - start)
            yield number, low, high
            start += high - low

    def _columns(self, low: int, high: int) -> Iterable[int]:
        """The chunk columns under a range of a block."""
        if high - low >= self._width:
            return range(self.columns)
        left, right = low % self._width, (high - 1) % self._width
        first, last = left // self.chunk_columns, right // self.chunk_columns
        if left <= right:
            return range(first, last + 1)
        return dict.fromkeys([*range(first, self.columns), *range(last + 1)])

    def _windows(self, number: int, lows: Offsets, size: int) -> Ids:
        def columns() -> list[int]:
            lefts = set((lows % self._width).tolist())
            return sorted({column for left in lefts for column in self._columns(left, left + size)})

        with zarr_blocks.shared().reading(self, number, columns) as ids:
            windows: Ids = as_strided(ids, (ids.size - size + 1, size), (ids.itemsize,) * 2)[lows]
        return windows

    def allocate(self, number: int) -> Ids:
        self._chunks  # noqa: B018 (made here, under the blocks' lock, so that threads share one)
        rows = min(self._block_rows, self.layout.shape[0] - self._first_row(number))
        return np.empty((rows, self._width), self.dtype)

    def fill(self, number: int, block: Ids, column: int) -> None:
        """Decode one chunk into its place in a block."""
        first, left = self._first_row(number), column * self.chunk_columns
        row, skipped = divmod(first, self.layout.chunk[0])
        target = block[:, left : left + self.chunk_columns]
        chunk = self._chunks.read(row, column, sampled=(row, column) == (self._present[0], 0))
        ids = chunk[skipped : skipped + len(target), : target.shape[1]]
        limit = self.vocab_size
        if limit and (ids.max() >= limit or (ids.dtype.kind == "i" and ids.min() < 0)):
            down, across = np.argwhere((ids >= limit) | (ids < 0))[0].tolist()
            raise DataError(
                f"The chunk {self._chunks.name(row, column)} holds the id {ids[down, across]} in "
                f"row {first + down:,}, column {left + across:,}, but the largest id is "
                f"{limit - 1}. It is damaged, or from another tokenizer: fetch it again."
            )
        target[:] = ids


def open_zarr(location: str, reading: Reading) -> dict[str, ZarrTokens]:
    """The arrays at `location` by split. One that is not in a folder of splits has the name ""."""
    node = read_node(location)
    if isinstance(node, ArrayLayout):
        return {"": ZarrTokens(node, reading)}
    found = {}
    for split, names in _SPLIT_FOLDERS.items():
        for folder in (storage.join(location, name) for name in names):
            if (inner := read_node(folder)) is not None:
                array = inner if isinstance(inner, ArrayLayout) else _only_member(folder, inner)
                found[split] = ZarrTokens(array, reading)
                break
    if node is not None and not found:
        return {"": ZarrTokens(_only_member(location, node), reading)}
    for split, tokens in list(found.items()) if reading.partial else ():
        try:
            len(tokens)
        except MissingChunkError as error:
            if len(found) == 1:
                raise
            log.warning("There is no %s split. %s", split, error)
            del found[split]
    return found


def _only_member(group: str, attributes: dict[str, Any]) -> ArrayLayout:
    paths = (file.name.rpartition("/") for file in storage.list_files(group))
    listed = sorted({inner for inner, _, name in paths if name in (".zarray", "zarr.json")} - {""})
    names = listed or _USUAL_MEMBERS
    nodes = {name: read_node(storage.join(group, name)) for name in names}
    arrays = {name: node for name, node in nodes.items() if isinstance(node, ArrayLayout)}
    if len(arrays) != 1:
        raise DataError(
            f"{shown(group)} is a zarr group with {len(arrays)} arrays"
            f"{': ' + ', '.join(arrays) if arrays else ' that could be found'}. "
            "Name the folder of the array that holds the tokens."
        )
    (array,) = arrays.values()
    array.attributes.update(attributes | array.attributes)
    return array


def _is_longcrawl(layout: ArrayLayout) -> bool:
    """Whatever its version and chunks, which change when a copy is saved again."""
    named = storage.public(layout.location).rstrip("/").endswith(("train.zarr", "heldout.zarr"))
    return named and (layout.ndim, layout.shape[1], layout.dtype) == (2, 65536, np.dtype("<u2"))


def _block_rows(layout: ArrayLayout) -> int:
    """A chunk's rows, unless so many cannot be held: then a divisor, at several decodes a chunk."""
    height, row_bytes = layout.chunk[0], layout.shape[1] * layout.dtype.itemsize
    budget = zarr_blocks.shared().budget
    if min(height, layout.shape[0]) * row_bytes <= budget or layout.grid[1] == 1:
        return height
    most = max(budget // 2 // row_bytes, 1)
    return next(rows for rows in range(most, 0, -1) if height % rows == 0)


def _complete_blocks(layout: ArrayLayout) -> list[int]:
    rows, columns = layout.grid
    down, across = layout.sharding.chunks if layout.sharding else (1, 1)

    def keys(row: int) -> list[str]:
        return [layout.key(row, column) for column in range(0, columns, across)]

    if layout.location.startswith(_WEB):

        def whole(row: int) -> bool:
            return all(storage.stat(storage.join(layout.location, key)) for key in keys(row)[::-1])

        tops = range(0, rows, down)
        if len(tops) > _MAX_PROBED:
            raise DataError(
                f"{shown(layout.location)} has {len(tops):,} row blocks, too many to ask a web "
                f"server for one by one (at most {_MAX_PROBED:,}). Copy it to a disk or bucket."
            )
        firsts = [row for row, there in zip(tops, each(whole, tops, True), strict=True) if there]
    else:
        stored = {file.name for file in storage.list_files(layout.location)}
        words = {key.split(layout.separator)[-layout.ndim :][0] for key in stored}
        seen = sorted(int(word) * down for word in words if word.isascii() and word.isdigit())
        firsts = [row for row in dict.fromkeys(seen) if stored.issuperset(keys(row))]
    return [row for first in firsts for row in range(first, min(first + down, rows))]
