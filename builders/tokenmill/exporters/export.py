"""Write a merge, and turn a lack of memory in an export or a merge into advice."""

import contextlib
from collections.abc import Iterator

import numpy as np

from tokenmill.errors import DataError, TokenmillError
from tokenmill.exporters import arrangement, writers
from tokenmill.exporters.options import Written
from tokenmill.formats.protocol import Tokens
from tokenmill.output.guard import Inputs
from tokenmill.report import log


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


def write_merged(view: Tokens, out: str, inputs: Inputs) -> Written:
    """Write one headerless file, with a Megatron index if `view` knows its documents."""
    if not len(view):
        raise DataError("The merge has no tokens, so nothing was written.")
    indexed = view.num_documents is not None
    if indexed and not out.endswith(".bin"):
        log.warning("An index is found only beside a .bin, so %s gets no document bounds.", out)
        indexed = False
    offer = arrangement.in_order(view) if indexed else arrangement.whole(view)
    ids = arrangement.DocumentOrder({"": offer})
    narrow = view.dtype.itemsize <= 2
    dtype = np.dtype("<u2" if narrow else "<u4")
    files = (writers.write_pair if indexed else writers.write_ids)(out, ids, dtype, inputs)
    return Written(files, dtype.name, ids.size, ids.documents if indexed else None)
