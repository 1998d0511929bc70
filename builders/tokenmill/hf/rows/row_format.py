"""Token rows as Arrow tables, and Arrow tables as Python rows, with no Python work per token."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.errors import DataError, UsageError
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.ragged import arrow_numbers
from tokenmill.tokens.kept_columns import conformed
from tokenmill.tokens.labels import ids_and_labels

TABLE_TOKENS = 1 << 18  # small enough that a table stays in the processor's cache
LARGEST_ID = 2**31 - 1

_PAIRS = {"default": ["tokens", "input_ids"], "hf": ["input_ids", "labels"]}
_OURS = ("input_ids", "labels", "src")


@dataclass(frozen=True)
class RowFormat:
    """Which columns a row of tokens has. `context` is None for whole documents.

    The "default" `style` has `tokens` and, one place behind them, `input_ids`. The "hf" style has
    `input_ids` and `labels` in line, as Hugging Face models expect. Masked data always has those,
    and with a context `position_ids` too, which start again at each document.
    """

    style: str
    context: int | None
    eos_id: int | None
    sources: tuple[str, ...] = ()  # the values of `src`; no such column if empty
    masked: bool = False  # the ids come as `MaskInSign` gives them
    kept: pa.Schema | None = None  # the documents' own columns, which come last

    def __post_init__(self) -> None:
        if self.style not in _PAIRS:
            raise UsageError(f"columns is {self.style!r}; it must be 'default' or 'hf'.")
        if not self.has_labels and self.context and self.eos_id is None:
            raise UsageError(
                "The data does not state its EOS id, which `input_ids` begins with. "
                "Pass eos_id (50256 for GPT-2)."
            )

    @property
    def has_labels(self) -> bool:
        return self.style == "hf" or self.masked

    @property
    def has_positions(self) -> bool:
        return self.masked and self.context is not None

    @functools.cached_property
    def schema(self) -> pa.Schema:
        names = _PAIRS["hf" if self.has_labels else "default"].copy()
        if not self.has_labels and self.eos_id is None:
            del names[1]
        if self.has_positions:
            names.append("position_ids")
        ids = pa.list_(pa.int32(), self.context or -1)
        source = [("src", pa.string())] if self.sources else []
        kept = [(f"kept_{f.name}" if f.name in _OURS else f.name, f.type) for f in self.kept or ()]
        return pa.schema([(name, ids) for name in names] + source + kept)

    def table(
        self,
        ids: Ids,
        source: Offsets,
        ends: Offsets | None = None,
        kept: pa.Table | None = None,
        positions: Ids | None = None,
    ) -> pa.Table:
        """Make a table of `ids`, which are the rows end to end.

        `source` numbers each row's source. For documents, `ends` holds where each row ends in
        `ids`, and `kept` their own columns. With no `positions`, each row counts from 0.
        """
        labels = None
        if self.masked:
            ids, labels = ids_and_labels(ids.reshape(-1))
        tokens = _as_int32(ids.reshape(-1))
        values = [tokens]
        edges = None if ends is None else np.concatenate([[0], ends]).astype(np.int32)
        if self.has_labels:
            values.append(tokens if labels is None else labels.astype(np.int32))
        elif self.eos_id is not None:
            shifted = _empty(len(tokens))
            shifted[1:] = tokens[:-1]
            firsts = slice(0, None, self.context) if edges is None else edges[edges < len(tokens)]
            shifted[firsts] = self.eos_id
            values.append(shifted)
        if self.has_positions:
            counted = (
                np.arange(len(tokens)) % (self.context or 1) if positions is None else positions
            )
            values.append(_as_int32(counted.reshape(-1)))
        if edges is None:
            arrays = [
                pa.FixedSizeListArray.from_arrays(arrow_numbers(v), self.context) for v in values
            ]
        else:
            arrays = [
                pa.ListArray.from_arrays(arrow_numbers(edges), arrow_numbers(v)) for v in values
            ]
        if self.sources:
            arrays.append(source_column(self.sources, source))
        if self.kept:
            arrays += conformed(kept, list(self.kept), len(source)).columns
        return pa.Table.from_arrays(arrays, schema=self.schema)


def source_column(names: Sequence[str], source: Offsets) -> pa.Array:
    return pa.array(names, pa.string()).take(source)


def python_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    fixed = pa.types.is_fixed_size_list(table.schema[0].type)
    names = table.column_names
    if fixed and names[:2] in _PAIRS.values() and "position_ids" not in names:
        yield from _window_rows(table)
    else:
        for batch in table.to_batches(64):  # few enough strings to stay in the processor's cache
            yield from batch.to_pylist()


def _window_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Convert windows. Making the ints is nearly all of the cost, so both columns share them."""
    first, second = table.column_names[:2]
    for batch in table.to_batches():
        windows, others = (batch[n].flatten().to_numpy().reshape(len(batch), -1) for n in (0, 1))
        sources = batch["src"].to_pylist() if "src" in table.column_names else None
        for number, window in enumerate(windows):
            ids = window.tolist()
            twin = ids.copy()
            if second == "input_ids":
                twin.pop()
                twin.insert(0, int(others[number, 0]))
            row = {first: ids, second: twin}
            yield row | {"src": sources[number]} if sources else row


def _as_int32(ids: Ids) -> NDArray[np.int32]:
    if ids.dtype.kind == "i" or ids.dtype.itemsize > 2:
        for extreme in (ids.min(initial=0), ids.max(initial=0)):
            if not 0 <= extreme <= LARGEST_ID:
                raise DataError(
                    f"The data holds the id {extreme:,}, which no tokenizer gives. "
                    "Check dtype, or run `tokenmill verify` on it."
                )
    out = _empty(len(ids))
    out[:] = ids
    return out


def _empty(count: int) -> NDArray[np.int32]:
    """Allocate from Arrow, which reuses freed pages where malloc would fault them in again."""
    return np.frombuffer(pa.allocate_buffer(4 * count), np.int32)
