"""Write arrays as LongCrawl64 is stored, by the `zarr` library itself, and watch them be read."""

import threading
from collections import Counter

import numpy as np

from tokenmill.formats.zarr import store


def random_rows(rows, columns, seed=0, vocab_size=50257):
    return np.random.default_rng(seed).integers(1, vocab_size, (rows, columns), dtype=np.uint16)


def write_array(path, rows, chunks=(2048, 2048), *, version=2, shards=None, **options):
    """A root array under blosc lz4 level 5 with byte shuffle. `options` go to zarr."""
    import numcodecs
    import zarr

    rows = np.asarray(rows, options.pop("dtype", "<u2"))
    if version == 2:
        blosc = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
    else:
        blosc = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    array = zarr.create_array(
        str(path),
        shape=rows.shape,
        dtype=rows.dtype,
        chunks=chunks,
        shards=shards,
        zarr_format=version,
        config={"write_empty_chunks": True},
        overwrite=True,
        **{"compressors": blosc} | options,
    )
    array[...] = rows
    return path


def write_longcrawl(folder, train, heldout=None, chunks=(2048, 2048), **options):
    """`train.zarr`, and `heldout.zarr` if it is given, in `folder`."""
    write_array(folder / "train.zarr", train, chunks, **options)
    if heldout is not None:
        write_array(folder / "heldout.zarr", heldout, chunks, **options)
    return folder


def count_decodes(monkeypatch):
    """How often each chunk, as (block, column), is decoded, of arrays first read from now on.

    An earlier test's hints may still be running in other threads, and must not be counted.
    """
    counts, lock = Counter(), threading.Lock()

    class Counted(store.CheckedStore):
        def read(self, row, column, use):
            with lock:
                counts[row, column] += 1
            super().read(row, column, use)

    monkeypatch.setattr(store, "CheckedStore", Counted)
    return counts
