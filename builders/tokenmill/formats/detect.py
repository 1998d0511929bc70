"""Recognise other tools' token files, and open them in place.

Each file costs one small read: its index's header, or its first KiB. Files that do not state their
width cost a few samples more, for the whole set.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tokenmill import storage
from tokenmill.formats import datatrove, dolma, llmc, megatron, npy, raw, width
from tokenmill.formats.concat import Concat
from tokenmill.formats.flat import FlatTokens
from tokenmill.formats.layout import Layout
from tokenmill.formats.options import OpenOptions
from tokenmill.formats.protocol import TokenInfo, Tokens
from tokenmill.formats.sampling import fingerprint, sample, threads_for
from tokenmill.storage import pool, shown

SUFFIXES = (".bin", ".npy", ".ds")
_HEAD = 1024

# The file of a given name in the same folder as another, if there is one.
Beside = Callable[[storage.File, str], storage.File | None]


class Described(NamedTuple):
    layouts: list[Layout]  # each with a dtype
    evidence: str


def describe(files: Sequence[storage.File], beside: Beside, options: OpenOptions) -> Described:
    """What each file is. One that is cut short or contradicts itself is refused."""
    recognise = partial(_recognise, beside=beside, options=options)
    found = pool.each(recognise, files, threads_for(files))
    layouts: list[Layout] = []
    evidence = []
    for name, run in groupby(found, lambda pair: pair[0].format):
        same, heads = map(list, zip(*run, strict=True))
        same, how = _with_dtypes(
            dolma.with_widths(same) if name == "dolma" else same, heads, options
        )
        layouts += same
        evidence.append(how)
    if names := sorted({layout.tokenizer_name for layout in layouts if layout.tokenizer_name}):
        evidence.append(f"tokenised with {', '.join(names)}")
    return Described(layouts, "; ".join(dict.fromkeys(evidence)))


def join(layouts: Sequence[Layout], options: OpenOptions) -> Tokens:
    """The files as one sequence."""
    remote = storage.is_remote(layouts[0].file.url)
    infos: dict[tuple[Any, int | None], TokenInfo] = {}
    parts = []
    identity = partial(_identity, layouts)
    for layout in layouts:
        file, dtype, header, row_length = (
            layout.file,
            layout.dtype,
            layout.header,
            layout.row_length,
        )
        assert dtype is not None
        if (info := infos.get((dtype, row_length))) is None:
            limit = options.cache.capacity if remote else None
            stated = TokenInfo(dtype, row_length=row_length, remote=remote, cache_limit=limit)
            info = infos[dtype, row_length] = options.complete(stated, shown(file.url))
        length = (file.size - header) // dtype.itemsize
        parts.append(
            FlatTokens(
                partial(options.blob, file),
                info,
                name=shown(file.url),
                length=length,
                header=header,
                index=layout.bounds,
                identity=identity if len(layouts) == 1 else None,
            )
        )
    return parts[0] if len(parts) == 1 else Concat(parts, identity)


def _identity(layouts: Sequence[Layout]) -> str:
    """The ids, and how they are cut into documents."""
    kinds = dict.fromkeys(f"{one.format} {one.dtype} {one.row_length}" for one in layouts)
    indexes = [one.index_file for one in layouts if one.index_file]
    label = " ".join(kinds) + (fingerprint(indexes, "") if indexes else "")
    return fingerprint([layout.file for layout in layouts], label)


def _recognise(file: storage.File, beside: Beside, options: OpenOptions) -> tuple[Layout, bytes]:
    """The layout of a file, and its first bytes if those had to be read."""
    name = file.name.rpartition("/")[2]
    stem, dot, suffix = name.rpartition(".")
    suffix = dot + suffix.lower()
    if suffix == ".bin" and (index := beside(file, stem + (".IDX" if name[-1] == "N" else ".idx"))):
        return megatron.layout(file, index, options), b""
    if suffix == ".ds":
        sidecars = beside(file, name + datatrove.INDEX), beside(file, name + datatrove.METADATA)
        if any(sidecars):
            return datatrove.layout(file, *sidecars, options), b""
    head = storage.read_bytes(file.url, 0, _HEAD) if file.size else b""
    if llmc.recognises(file, head, options.dtype is not None):
        return llmc.layout(file, head), head
    if npy.recognises(head):
        return npy.layout(file, head), head
    raw.refuse_other_content(file, head, options.dtype is not None)
    if suffix == ".npy":
        return dolma.layout(file, beside(file, stem + dolma.TABLE)), head
    return raw.layout(file, beside(file, raw.META) if name in raw.META_COUNTS else None), head


def _with_dtypes(
    layouts: list[Layout], heads: list[bytes], options: OpenOptions
) -> tuple[list[Layout], str]:
    """Give a dtype to the files of one format that state none, and say how all got theirs."""
    stated = {layout.dtype: layout for layout in layouts if layout.dtype is not None}
    how = "; ".join(f"{one.stated_by} states {dtype}" for dtype, one in stated.items())
    silent = [
        (one.file, head) for one, head in zip(layouts, heads, strict=True) if one.dtype is None
    ]
    if not silent:
        return layouts, how
    if options.dtype is not None:
        dtype, how = options.dtype, how or f"no header; {options.dtype} was given"
    elif len(stated) == 1:
        (dtype,) = stated
    else:
        dtype = None
    dtype, sampled = _sampled_dtype(silent, dtype)
    for file, _ in silent:
        if file.size % dtype.itemsize:
            raise width.WidthError(
                f"{shown(file.url)} is {file.size:,} bytes, not a whole number of {dtype} tokens.",
                "The copy may have been cut short: fetch it again, or pass --dtype if it is not "
                f"{dtype}.",
            )
    filled = [one._replace(dtype=dtype) if one.dtype is None else one for one in layouts]
    return filled, sampled or how


def _sampled_dtype(
    files: list[tuple[storage.File, bytes]], claimed: np.dtype[Any] | None
) -> tuple[np.dtype[Any], str]:
    """`claimed` unless the bytes plainly deny it; without one, what they show, and why."""
    first = shown(files[0][0].url)
    where = first if len(files) == 1 else f"{first} and {len(files) - 1:,} more"
    runs = sample([file for file, _ in files], 16, 4096)
    pooled = width.judge([b"".join(run + bytes(-len(run) % 8) for run in runs)])
    evident, how = int(pooled.widths[0]), ""
    if claimed is None:
        if not evident and not any(file.size for file, _ in files):
            return width.DTYPES[2], ""
        if not evident:
            raise width.UnknownWidthError(
                f"{where}: there is no header, and the bytes do not show how wide an id is. "
                "Pass dtype (--dtype): uint16 or uint32."
            )
        claimed, how = width.DTYPES[evident], f"no header; {width.REASONS[evident]}"

    # A set is judged as a whole, and then each file by its start, in case one of them differs.
    alone = width.judge([head for _, head in files]) if len(files) > 1 else pooled
    for verdicts in (pooled, alone):
        differs = verdicts.contradict(claimed)
        if differs.any():
            number = int(differs.argmax())
            found = int(verdicts.widths[number])
            name = where if verdicts is pooled else shown(files[number][0].url)
            way_out = (
                f"Pass --dtype {width.DTYPES[found]}, or leave it out."
                if verdicts is pooled
                else "Files of different widths must be opened apart."
            )
            raise width.WidthError(
                f"{name} holds {width.DTYPES[found]}, not {claimed}: {width.REASONS[found]}.",
                way_out,
            )
    return claimed, how
