"""Write documents as JSON lines: each one's text, its source and its columns.

An order gives places in tokens, so a source that has columns keeps its index in memory, at 8 bytes
a document, to find each place's document.
"""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from tokenmill.errors import UsageError
from tokenmill.exporters.arrangement import Stretches
from tokenmill.exporters.copying import BUFFER_TOKENS, common_dtype, read_stretches
from tokenmill.exporters.options import Written
from tokenmill.exporters.writers import Export
from tokenmill.formats.column_values import python_rows
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.output.landing import land_file
from tokenmill.report import plain, progress
from tokenmill.tokens.compose import scan_bounds
from tokenmill.tokens.kept_columns import columns_at, first_columns
from tokenmill.tokens.placement import edges_of

_FIRST_BATCH, _BYTES_A_BATCH = 256, 16 << 20  # documents at first, and then bytes of output
_COMPRESSED = (".gz", ".zst", ".bz2", ".xz")

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=plain).encode


def write_jsonl(export: Export) -> Written:
    path = export.file(".jsonl")
    if path.endswith(_COMPRESSED):
        raise UsageError(f"{path} would not be compressed. Name it .jsonl, and compress it after.")
    lines, most = _Lines(export), _FIRST_BATCH
    with (
        land_file(path, export.inputs) as stage,
        stage.open(os.path.basename(path)) as file,
        progress("writing", export.main.size) as advance,
    ):
        for page in export.main.spans():
            ends, done = np.cumsum(page.lengths), 0
            while done < len(ends):
                fit = int(ends.searchsorted(ends[done] + BUFFER_TOKENS, "right"))
                batch = page.part(slice(done, min(done + most, fit)))
                file.write(data := "".join(lines.of(batch)).encode())
                done += len(batch.source)
                most = _BYTES_A_BATCH * len(batch.source) // len(data) + 1
                advance(int(batch.lengths.sum()))
    return export.written([path])


class _Lines:
    """Makes the lines of an export's documents, a batch at a time."""

    def __init__(self, export: Export) -> None:
        # Slow imports, which the other formats do without.
        from tokenmill.tokenizer.decoding import decoder_of
        from tokenmill.tokens.vocabulary import tokenizer_of

        self._sources, self._names = export.main.sources, export.main.names
        corpus, first = export.corpus, self._sources[0]
        spec = tokenizer_of(first, corpus.tokenizer, export.options.tokenizer)
        self._decoder = decoder_of(spec)
        self._eos_id = spec.eos_id if first.eos_id is None else first.eos_id
        self._bos_id = corpus.origin.bos_id if corpus.origin else spec.bos_id
        self._indexes = {
            n: _index(one) for n, one in enumerate(self._sources) if first_columns(one)
        }
        self._empty_ones = Counter[tuple[int, int]]()  # written so far, by source and start

    def of(self, batch: Stretches) -> Iterator[str]:
        from tokenmill.tokenizer.decoding import body_ranges

        ids = np.empty(batch.lengths.sum(), common_dtype(self._sources))
        if len(ids):
            read_stretches(self._sources, batch.part(np.flatnonzero(batch.lengths)), ids)
        bodies = body_ranges(ids, edges_of(batch.lengths), self._eos_id, self._bos_id)
        texts = self._decoder.strings(ids, *bodies).to_pylist()
        for text, source, kept in zip(texts, batch.source.tolist(), self._kept(batch), strict=True):
            row = {"text": text, "source": self._names[source], **kept}
            try:
                yield _encode(row) + "\n"
            except ValueError:
                yield _encode(_finite(row)) + "\n"

    def _kept(self, batch: Stretches) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = [{}] * len(batch.source)
        for source in self._indexes.keys() & set(batch.source.tolist()):
            places = np.flatnonzero(batch.source == source)
            table = columns_at(self._sources[source], self._numbers(source, batch.part(places)))
            if table is not None:
                table = table.rename_columns([_key(name) for name in table.column_names])
                for place, row in zip(places.tolist(), python_rows(table), strict=True):
                    rows[place] = row
        return rows

    def _numbers(self, source: int, own: Stretches) -> Offsets:
        """Find the documents at these places. Empty ones that share a start are taken in turn."""
        index = self._indexes[source]
        numbers = index.searchsorted(own.starts, "right") - 1
        for at in np.flatnonzero(own.lengths == 0).tolist():
            start = int(own.starts[at])
            numbers[at] = index.searchsorted(start) + self._empty_ones[source, start]
            self._empty_ones[source, start] += 1
        return numbers


def _index(tokens: Tokens) -> Offsets:
    """Return where each document starts."""
    return np.concatenate([bounds[:-1] for _, bounds in scan_bounds(tokens)])


def _key(column: str) -> str:
    """Name a column in a line. `text` is taken, so it becomes `_text`, and `_text` `__text`."""
    return f"_{column}" if column.lstrip("_") == "text" else column


def _finite(value: Any) -> Any:
    """Replace NaN and the infinities, which JSON cannot hold, with null."""
    if isinstance(value, dict):
        return {key: _finite(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
