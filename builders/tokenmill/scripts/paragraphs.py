"""The documents of a `preprocess` corpus: stripped lines, joined by spaces, between separators.

Each batch of lines goes through three Arrow kernels, with no Python for each line. Memory is one
batch plus the document that is still open.
"""

from collections.abc import Generator, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from tokenmill.counts import format_bytes
from tokenmill.errors import DataError

SEPARATOR = "<|endoftext|>"
MAX_DOCUMENT_BYTES = 1 << 30

# The characters that `str.strip` removes, of which U+3000 is the highest.
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_SPACE = pa.scalar(" ", pa.large_string())


def _joined(lines: pa.Array, cuts: ArrayLike) -> pa.Array:
    return pc.binary_join(pa.LargeListArray.from_arrays(pa.array(cuts, pa.int64()), lines), _SPACE)


def paragraphs(batches: Iterable[pa.Array], name: str) -> Generator[pa.Array, None, None]:
    """Yield batches of documents, none of them empty."""
    waiting: list[pa.Array] = []  # the open document: one string for each batch that it spans
    size = read = opened = 0
    for batch in batches:
        lines = pc.utf8_trim(batch, _WHITESPACE)
        separates = pc.equal(lines, SEPARATOR).to_numpy(zero_copy_only=False)
        holds_text = (pc.binary_length(lines).to_numpy() > 0) & ~separates
        cuts = np.cumsum(holds_text)[separates]
        text = lines.filter(holds_text)
        closed = int(cuts[-1]) if len(cuts) else 0
        if len(cuts):
            before = sum(map(len, waiting))
            done = pa.concat_arrays([*waiting, text[:closed]]) if waiting else text[:closed]
            waiting, size, opened = [], 0, read + int(np.flatnonzero(separates)[-1]) + 1
            if len(done):
                done = _joined(done, np.unique(np.append(0, cuts + before)))
                yield done
        if closed < len(text):
            waiting.append(_joined(text, [closed, len(text)]))
            size += waiting[-1].nbytes
            if size > MAX_DOCUMENT_BYTES:
                raise DataError(
                    f"{name}: the document that starts at line {opened + 1:,} is longer than "
                    f"{format_bytes(MAX_DOCUMENT_BYTES)}. End each document with a line that "
                    f"reads {SEPARATOR}."
                )
        read += len(batch)
    if waiting:
        last = _joined(pa.concat_arrays(waiting), [0, len(waiting)])
        waiting.clear()
        yield last
