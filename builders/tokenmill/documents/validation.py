"""Hold documents out for validation by a hash of their content.

Exact copies therefore fall on one side, and a document keeps its side as the corpus grows.
"""

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenmill.documents.documents import Documents

Hashes = NDArray[np.uint64]


def content_hashes(documents: Documents) -> Hashes:
    """Give the xxh3-64 of each document's UTF-8 bytes, or of its ids as uint32."""
    values, offsets = documents.content.values, documents.content.offsets
    values = np.ascontiguousarray(values, np.uint8 if documents.is_text else "<u4")
    data, cuts = values.view(np.uint8).data, (offsets * values.itemsize).tolist()
    rows = map(data.__getitem__, map(slice, cuts, cuts[1:]))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64, len(documents))


def split_by_hash(documents: Documents, ratio: float) -> tuple[Documents, Documents]:
    """Divide documents of text into those to train on, and the `ratio` that is held out."""
    if ratio and len(documents):
        held = content_hashes(documents) < np.uint64(int(ratio * 2**64))
        if held.any():
            return documents.keep(~held), documents.keep(held)
    return documents, documents.span(0, 0)
