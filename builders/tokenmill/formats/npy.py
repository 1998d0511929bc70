"""A true `.npy` of integers: 1-D, or 2-D with a document a row. Nothing is ever unpickled."""

import io
import math
import tokenize
import warnings

from numpy.lib import format as numpy_format

from tokenmill.errors import DataError
from tokenmill.formats.layout import Layout, UnknownFile, check_size
from tokenmill.storage import shown

MAGIC = b"\x93NUMPY"
_MAX_HEADER = 10_000


def read(found: UnknownFile) -> Layout | None:
    """Recognise a NumPy header, even if its magic is damaged: dolma's `.npy` files have none."""
    file, head = found.file, found.head
    if not head.startswith(MAGIC) and b"{'descr': " not in head[:24]:
        return None
    if b"\n" not in head[12:]:
        head = found.options.read(file, 0, _MAX_HEADER)
    stream = io.BytesIO(head)
    try:
        with warnings.catch_warnings(action="ignore"):  # about headers that Python 2 wrote
            if numpy_format.read_magic(stream)[0] == 1:
                shape, by_column, dtype = numpy_format.read_array_header_1_0(stream)
            else:
                shape, by_column, dtype = numpy_format.read_array_header_2_0(stream)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise DataError(
            f"{shown(file.url)} has a damaged .npy header ({str(error)[:100]}). Fetch it again."
        ) from None
    if dtype.kind not in "iu" or len(shape) not in (1, 2) or min(shape) < 0:
        raise DataError(
            f"{shown(file.url)} is an array of {dtype} with shape {shape}. Token ids are a 1-D "
            "or 2-D array of integers; arrays of Python objects are never unpickled."
        )
    if not dtype.isnative or (by_column and len(shape) == 2 and min(shape) > 1):
        raise DataError(
            f"{shown(file.url)} is big-endian or stored by column, so it cannot be read in place. "
            f"Save it again as np.ascontiguousarray(ids, '{dtype.name}')."
        )
    check_size(file, math.prod(shape), dtype, "its header", stream.tell())
    row_length = shape[1] if len(shape) == 2 and shape[1] else None
    return Layout(file, "npy", dtype, "the .npy header", stream.tell(), row_length=row_length)
