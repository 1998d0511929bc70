"""Recognise other tools' token files, and open them in place.

Each file costs one small read: its index's header, or its first KiB. Files that do not state their
width cost a few samples more, for the whole set.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tokenmill import storage
from tokenmill.formats import dolma, litdata, origin, width
from tokenmill.formats.agreement import refuse_mixed_tokenizers
from tokenmill.formats.concat import Concat
from tokenmill.formats.flat import FlatTokens
from tokenmill.formats.layout import Layout, UnknownFile
from tokenmill.formats.options import OpenOptions
from tokenmill.formats.parts import Beside, PartedFile, join_parts, stored_files
from tokenmill.formats.probes import fingerprint, sample, threads_for
from tokenmill.formats.protocol import Backing, TokenInfo, Tokens
from tokenmill.formats.table import TOKEN_FORMATS
from tokenmill.storage import pool, shown


class Described(NamedTuple):
    layouts: list[Layout]  # each with a dtype
    evidence: str


def describe(
    files: Sequence[storage.File], beside: Beside, options: OpenOptions, picked: bool
) -> Described:
    """Work out the layout of each file. Refuse one that is cut short or contradicts itself.

    Unless the user `picked` the files, all that an index among them describes must be there.
    """
    files = join_parts(files, beside, picked)
    files, chunks = litdata.listed_chunks(files, beside, options, picked)

    def recognise(file: storage.File) -> tuple[Layout, bytes]:
        found = UnknownFile(file, beside, options)
        if chunk := chunks.get(file.url):
            return litdata.read_listed(found, chunk), b""
        layout = next(filter(None, (row.read(found) for row in TOKEN_FORMATS)))
        if layout.format in ("raw", "megatron"):  # what `merge` writes
            sidecar = found.beside(found.name + origin.SUFFIX)
            layout = origin.with_origin(layout, sidecar, options) if sidecar else layout
        return layout, found.head if layout.dtype is None else b""  # to judge its width by

    found = pool.each(recognise, files, threads_for(files))
    layouts: list[Layout] = []
    evidence = []
    for name, group in groupby(found, lambda pair: pair[0].format):
        same, heads = map(list, zip(*group, strict=True))
        same, how = _with_dtypes(
            dolma.with_widths(same) if name == "dolma" else same, heads, options
        )
        layouts += same
        evidence.append(how)
    refuse_mixed_tokenizers((shown(one.file.url), _stated_info(one)) for one in layouts)
    if names := sorted({layout.tokenizer_name for layout in layouts if layout.tokenizer_name}):
        evidence.append(f"tokenised with {', '.join(names)}")
    return Described(layouts, "; ".join(dict.fromkeys(evidence)))


def join(layouts: Sequence[Layout], options: OpenOptions, shards: Mapping[str, Tokens]) -> Tokens:
    """Open the files as one sequence. `shards` holds those of built datasets, by location."""
    remote = storage.is_remote(layouts[0].file.url)
    cache_limit = options.cache.capacity_for(layouts[0].file.url)
    infos: dict[TokenInfo, TokenInfo] = {}  # files that state the same share one
    parts: list[Tokens] = []
    identity = partial(_identity, layouts, options)
    for layout in layouts:
        file, dtype = layout.file, layout.dtype
        if file.url in shards:
            parts.append(shards[file.url])
            continue
        assert dtype is not None
        if (stated := _stated_info(layout)) not in infos:
            info = replace(stated, remote=remote, cache_limit=cache_limit)
            infos[stated] = options.complete(info, shown(file.url))
        parts.append(
            FlatTokens(
                partial(options.blob, file),
                infos[stated],
                name=shown(file.url),
                length=(file.size - layout.header) // dtype.itemsize,
                header=layout.header,
                index=layout.bounds,
                identity=identity if len(layouts) == 1 else None,
                backing=_backing(layout),
            )
        )
    # Saved states know these files by `identity`, and a shard of ours has another of its own.
    if len(parts) == 1 and layouts[0].file.url not in shards:
        return parts[0]
    return Concat(parts, identity)


def _stated_info(layout: Layout) -> TokenInfo:
    assert layout.dtype is not None
    return TokenInfo(
        layout.dtype, layout.vocab_size, layout.eos_id, layout.tokenizer, layout.row_length
    )


def _backing(layout: Layout) -> Backing:
    indexes = [layout.index_file] if layout.index_file else []
    files = [*stored_files(layout.file), *indexes]
    versions = " ".join(file.version for file in files)
    return Backing(len(files), sum(file.size for file in indexes), versions)


def _identity(layouts: Sequence[Layout], options: OpenOptions) -> str:
    """Hash a sample of the ids, and of the indexes that cut them into documents.

    The parts of a `.bin` count as files of plain ids, so that a stream state holds with their index
    or without it.
    """
    kinds, indexes = [], []
    for one in layouts:
        if isinstance(one.file, PartedFile):
            assert one.dtype is not None
            kinds.append(f"raw {width.DTYPES.get(one.dtype.itemsize, one.dtype)} None")
        else:
            kinds.append(f"{one.format} {one.dtype} {one.row_length}")
            indexes += [one.index_file] if one.index_file else []
    label = " ".join(dict.fromkeys(kinds)) + (fingerprint(indexes, "", options) if indexes else "")
    return fingerprint([file for one in layouts for file in stored_files(one.file)], label, options)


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
    dtype, sampled = _sampled_dtype(silent, dtype, options)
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
    files: list[tuple[storage.File, bytes]], claimed: np.dtype[Any] | None, options: OpenOptions
) -> tuple[np.dtype[Any], str]:
    """Return the dtype of headerless files, and the reason if their bytes decided it.

    A `claimed` dtype stands unless the bytes plainly deny it.
    """
    first = shown(files[0][0].url)
    where = first if len(files) == 1 else f"{first} and {len(files) - 1:,} more"
    runs = sample([file for file, _ in files], 16, 4096, options)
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
