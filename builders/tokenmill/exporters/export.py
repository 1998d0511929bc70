"""Export or merge: choose the documents and their order from the indexes, then write them once."""

import contextlib
from collections.abc import Iterator

import numpy as np

from tokenmill.errors import DataError, TokenmillError
from tokenmill.exporters import arrangement, selection, writers
from tokenmill.exporters.options import ExportOptions, Written
from tokenmill.exporters.zarr_rows import export_zarr
from tokenmill.formats import origin
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.output.guard import Inputs
from tokenmill.report import log

_WRITERS = {
    "raw": writers.write_raw,
    "nanogpt": writers.write_nanogpt,
    "llmc": writers.write_llmc,
    "megatron": writers.write_megatron,
    "datatrove": writers.write_datatrove,
}
_BOTH_SPLITS = ("nanogpt", "llmc")
_READ_IN_ORDER = {"llmc": "llm.c and modded-nanogpt read", "datatrove": "datatrove's loader reads"}


class OutOfMemoryError(TokenmillError, MemoryError):
    """The documents of an export or a merge do not fit in memory."""


@contextlib.contextmanager
def within_memory(way_out: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise OutOfMemoryError(
            f"There is not enough memory to keep track of so many documents. {way_out}, or use a "
            "machine with more memory."
        ) from error


@within_memory("Take a sample with --tokens, export one --source at a time, leave out --shuffle")
def export_corpus(
    corpus: Corpus, options: ExportOptions, out: str, into_folder: bool, inputs: Inputs
) -> Written:
    if options.format == "zarr":
        return export_zarr(corpus, options, out, inputs)
    names = selection.choose_splits(corpus, options, paired=options.format in _BOTH_SPLITS)
    source = next(iter(selection.chosen_sources(corpus, options, names[0]).values()))
    dtype = selection.output_dtype(source, options)
    splits = {name: selection.arrange(corpus, options, name) for name in names}
    export = writers.Export(corpus, options, splits, dtype, out, into_folder, inputs)
    files = _WRITERS[options.format](export)

    if options.seed and not options.shuffle:
        log.warning("--seed has no effect without --shuffle: the documents are in their order.")
    indexed = export.main.sources[0].num_documents is not None
    if indexed and not options.shuffle and options.format in _READ_IN_ORDER:
        log.info(
            "%s a shard from start to end. Unless the documents are in random order already, "
            "pass --shuffle.",
            _READ_IN_ORDER[options.format],
        )
    return Written(
        sorted(files),
        dtype.name,
        sum(split.size for split in splits.values()),
        sum(split.documents for split in splits.values()) if indexed else None,
        {name: split.taken for name, split in splits.items()},
    )


def write_merged(view: Tokens, out: str, inputs: Inputs) -> Written:
    """One headerless file, with a Megatron index if the view knows its documents.

    If it knows its tokenizer, a file beside it says which.
    """
    if not len(view):
        raise DataError("The merge has no tokens, so nothing was written.")
    indexed = view.num_documents is not None
    if indexed and not out.endswith(".bin"):
        log.warning("An index is found only beside a .bin, so %s gets no document bounds.", out)
        indexed = False
    offer = arrangement.in_order(view) if indexed else arrangement.whole(view)
    ids = arrangement.Arrangement({"": offer})
    narrow = view.dtype.itemsize <= 2
    dtype = np.dtype("<u2" if narrow else "<u4")
    about = origin.origin_bytes(view.info, ids.size, dtype) if view.info.tokenizer else None
    files = (writers.write_pair if indexed else writers.write_ids)(out, ids, dtype, inputs, about)
    return Written(files, dtype.name, ids.size, ids.documents if indexed else None)
