"""The engine that defines the right ids: `tokenizers` itself.

It needs over a hundred bytes of memory for each byte of text, so it is given a megabyte at a time.
"""

from itertools import chain

import numpy as np
import pyarrow as pa

from tokenmill.ragged import Ragged
from tokenmill.tokenizer.spec import TokenizerSpec, backend, tokenizers_errors

_BATCH_BYTES = 1 << 20


class Reference:
    def __init__(self, spec: TokenizerSpec, parse_special: bool) -> None:
        self._name = spec.name
        self.tokenizer = backend(spec.json, parse_special, spec.exact_scores)

    def encode(self, texts: Ragged) -> Ragged:
        return Ragged.concatenate([self._encode(batch) for batch in texts.batches(_BATCH_BYTES)])

    def _encode(self, texts: Ragged) -> Ragged:
        strings = texts.to_arrow(pa.large_string()).to_pylist()
        with tokenizers_errors(f"{self._name} could not tokenise a document"):
            rows = self.tokenizer.encode_batch_fast(strings, add_special_tokens=False)
        lengths = [len(row) for row in rows]
        ids = np.fromiter(chain.from_iterable(row.ids for row in rows), np.uint32, sum(lengths))
        return Ragged.from_lengths(ids, lengths)
