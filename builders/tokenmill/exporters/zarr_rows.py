"""Zarr arrays of rows: the long documents, truncated to one length, shuffled and rolled.

A row is a document's first `row_length` ids, rotated by a seeded amount. The array is zarr v2, in
square chunks of Blosc's LZ4. It is written in bands of a few chunks, each gathered straight from
the source, so memory is one band whatever the row length, plus some tens of bytes a row.
"""

import functools
import json
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenmill.errors import DataError
from tokenmill.exporters import selection
from tokenmill.exporters.arrangement import DocumentOrder, Offer, Stretches, drawn, shuffle_key
from tokenmill.exporters.copying import common_dtype, converted, read_stretches
from tokenmill.exporters.options import ExportOptions, Written
from tokenmill.exporters.writers import Export
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Ids, Offsets, Tokens
from tokenmill.order import derive_key, permute
from tokenmill.output.landing import Family, Stage, land_folder
from tokenmill.report import log, progress
from tokenmill.splits import TRAIN, VALIDATION
from tokenmill.storage import pool
from tokenmill.tokens.compose import scan_bounds

CHUNK = 2048
ROW_LENGTH = 65_536
ARRAYS = {TRAIN: "train.zarr", VALIDATION: "heldout.zarr"}

_BAND_CHUNKS = 4
_HELD_OUT = 100  # without validation rows, one training row in this many takes their place
_CODEC = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0}
_MEMBERS = r"/(\.z\w+|zarr\.json|(c/)?\d+[./]\d+)"


def write_zarr(export: Export) -> Written:
    corpus, options, splits = export.corpus, export.options, export.split_names
    length, dtype = options.row_length or ROW_LENGTH, export.dtype
    selection.warn_of_slow_shuffle(selection.chosen_sources(corpus, options, splits[0]).values())
    arranged = {split: _long_documents(corpus, options, split, length) for split in splits}
    main = arranged[splits[0]]
    rows = {
        split: (found, Stretches(*map(np.concatenate, zip(*found.spans(), strict=True))))
        for split, found in arranged.items()
        if found.documents
    }
    if options.split is None and VALIDATION not in rows and main.documents > 1:
        cut, spans = main.documents - max(1, main.documents // _HELD_OUT), rows[splits[0]][1]
        rows = {
            splits[0]: (main, spans.part(slice(cut))),
            VALIDATION: (main, spans.part(slice(cut, None))),
        }
        log.info(
            "No validation document is long enough, so the last %s training rows are held out.",
            f"{main.documents - cut:,}",
        )

    taken = {}
    roles = {split: selection.role(corpus, options, split) for split in rows}
    names = {split: ARRAYS.get(role, f"{role}.zarr") for split, role in roles.items()}
    replaced = tuple((names if options.split else ARRAYS).values())
    family = Family("zarr", f"({'|'.join(map(re.escape, replaced))}){_MEMBERS}", below=replaced)
    with land_folder(export.out, export.inputs, family) as stage:
        for split, (found, spans) in rows.items():
            shifts = roll_shifts(len(spans.starts), length, derive_key(options.seed, "roll", split))
            _write_array(stage, names[split], found.sources, spans, shifts, dtype)
            counts = np.bincount(spans.source, minlength=len(found.names)) * length
            taken[split] = dict(zip(found.names, counts.tolist(), strict=True))
    total = sum(sum(counts.values()) for counts in taken.values())
    arrays = list(dict.fromkeys(map(os.path.dirname, stage.paths)))
    return Written(arrays, dtype.name, total, total // length, taken)


def roll_shifts(rows: int, length: int, key: int) -> Offsets:
    return permute(np.arange(rows), 1 << 62, key) % length


def _long_documents(
    corpus: Corpus, options: ExportOptions, split: str, length: int
) -> DocumentOrder:
    offered: dict[str, Offer] = {}
    documents = longest = 0
    limit = selection.token_limit(corpus, options, split)
    for name, tokens in selection.chosen_sources(corpus, options, split).items():
        tokens = selection.documented(corpus, tokens, limit)
        counts = []
        for first, bounds in scan_bounds(tokens):
            lengths = np.diff(bounds)
            counts.append((first, len(lengths), int((lengths >= length).sum())))
            documents, longest = documents + len(lengths), max(longest, int(lengths.max()))
        rows = sum(long for _, _, long in counts)
        look_up = functools.partial(_look_up_rows, tokens, counts, length)
        wanted = limit // length + 1 if limit else rows
        pages = drawn(rows, shuffle_key(options.seed, name), wanted, look_up)
        offered[name] = Offer(tokens, rows * length, pages)
    if longest < length and split == selection.only_or_train(corpus, options.split):
        raise DataError(
            f"No document in the {split} split of {corpus.location} has {length:,} tokens: the "
            f"longest has {longest:,}. Pass a smaller --row-length."
        )
    kept = sum(offer.size for offer in offered.values()) // length
    log.info(
        "%s: %s of %s documents have %s tokens or more.",
        *(split, f"{kept:,}", f"{documents:,}", f"{length:,}"),
    )
    return selection.interleave(corpus, options, split, offered)


def _look_up_rows(
    tokens: Tokens, counts: list[tuple[int, int, int]], length: int, numbers: Offsets
) -> Offsets:
    """Find the starts of some long documents, which `numbers` counts among the long ones alone.

    `counts` has, for each page of the index, its first document, its size and how many are long.
    """
    starts, before = [], 0
    for first, documents, long in counts:
        low, high = np.searchsorted(numbers, [before, before + long])
        if low < high:
            bounds = tokens.bounds(first, first + documents)
            starts.append(bounds[:-1][np.diff(bounds) >= length][numbers[low:high] - before])
        before += long
    return np.stack([np.concatenate(starts), np.full(len(numbers), length)])


def _as_json(value: Mapping[str, object]) -> bytes:
    return json.dumps(value, indent=4, sort_keys=True).encode() + b"\n"


def _write_array(
    stage: Stage,
    name: str,
    sources: list[Tokens],
    rows: Stretches,
    shifts: Offsets,
    dtype: np.dtype[Any],
) -> None:
    from numcodecs import blosc, get_codec

    count, length = len(shifts), int(rows.lengths[0])
    height, width = min(CHUNK, count), min(CHUNK, length)
    layout = {"shape": [count, length], "chunks": [height, width], "dtype": dtype.str, "order": "C"}
    coding = {"compressor": _CODEC, "filters": None, "fill_value": 0, "zarr_format": 2}
    stage.write(f"{name}/.zarray", _as_json(layout | coding))
    facts = {"eos_id": sources[0].eos_id, "vocab_size": sources[0].vocab_size}
    stage.write(f"{name}/.zattrs", _as_json({k: v for k, v in facts.items() if v is not None}))
    codec = get_codec(dict(_CODEC))

    def compress(ids: Ids) -> bytes:
        chunk = np.zeros((height, width), dtype)
        chunk[: ids.shape[0], : ids.shape[1]] = ids
        return bytes(codec.encode(chunk))

    blosc.use_threads = False  # as zarr sets it: the order of its threads would change the bytes
    with progress(name, count * length) as advance:
        for top in range(0, count, height):
            block = slice(top, top + height)
            for left in range(0, length, _BAND_CHUNKS * width):
                columns = range(left, min(left + _BAND_CHUNKS * width, length))
                band = _read_band(sources, rows.part(block), shifts[block], columns, dtype)
                chunks = np.split(band, range(width, len(columns), width), axis=1)
                for column, data in enumerate(pool.each(compress, chunks), left // width):
                    stage.write(f"{name}/{top // height}.{column}", data)
                advance(band.size)


def _read_band(
    sources: list[Tokens], rows: Stretches, shifts: Offsets, columns: range, dtype: np.dtype[Any]
) -> Ids:
    """Read some columns of the rolled rows. Where the roll wraps, a row is two stretches."""
    pieces = []
    for source, start, length, shift in np.column_stack([*rows, shifts]).tolist():
        first = (columns.start - shift) % length
        before_wrap = min(len(columns), length - first)
        pieces.append((source, start + first, before_wrap))
        if before_wrap < len(columns):
            pieces.append((source, start, len(columns) - before_wrap))
    stretches = Stretches(*np.array(pieces).T)
    band = np.empty(len(shifts) * len(columns), common_dtype(sources))
    ids = converted(read_stretches(sources, stretches, band), dtype, sources, stretches)
    return ids.reshape(len(shifts), len(columns))
