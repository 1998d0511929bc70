"""The context rows of data with a loss mask: whole conversations, packed as a stream packs them.

The stream's packers decide what each row holds, and its `fill` lays the rows out. So a loader, a
pushed Parquet file and a `TokenStream` agree on them. A source with no mask is cut as by "concat".
"""

import dataclasses
from collections.abc import Mapping
from typing import cast

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.formats.protocol import Ids, Tokens
from tokenmill.hf.rows.stored import RowOptions, TokenTables, Weights, WindowTables
from tokenmill.storage.checksums import digest
from tokenmill.stream.batches import IGNORE, empty_batch, fill
from tokenmill.stream.packing.conversations import overlong_rule
from tokenmill.stream.packing.packers import make_packer


class _PackedRows(Tokens):
    """One source's rows, counted as documents of one length. They are read through `packer`."""

    def __init__(self, name: str, tokens: Tokens, options: RowOptions) -> None:
        packing = "concat" if tokens.mask is None else "best-fit"
        rule, context = overlong_rule(tokens, packing, options.overlong), options.context or 0
        self.packer = make_packer(
            name, tokens, context, packing, storage.Cache(), boundaries=True, overlong=rule
        )
        self.info = dataclasses.replace(tokens.info, row_length=context, block_tokens=None)

    def __len__(self) -> int:
        return self.packer.rows * self.packer.context

    @property
    def num_documents(self) -> int:
        return self.packer.rows

    def read_into(self, out: Ids, start: int) -> None:
        raise NotImplementedError("Packed rows are read whole, through their packer.")

    def identity(self) -> str:
        return digest(f"packed {self.packer.tokens.identity()} {self.packer.context}".encode())


class PackedTables(TokenTables):
    """Rows of `input_ids`, `labels` and `position_ids`, in which no label crosses documents."""

    def __init__(
        self, sources: Mapping[str, Tokens], weights: Weights, options: RowOptions
    ) -> None:
        super().__init__(sources, weights, options)
        self._given = sources, weights, options

    def as_released(self) -> WindowTables:
        return WindowTables(*self._given)

    def part(self, name: str, tokens: Tokens) -> Tokens:
        return _PackedRows(name, tokens, self.options)

    def table(self, start: int, stop: int) -> pa.Table:
        source, numbers = self.pick(start, stop)
        batch = empty_batch(source, self.options.context or 0, boundaries=True)
        for which in np.unique(source).tolist():
            packer, where = cast(_PackedRows, self.parts[which]).packer, source == which
            pieces = packer.locate(numbers[where], by_document=True)
            if packer.tokens.info.remote:
                packer.tokens.prefetch_ranges(*pieces.ranges())
            fill(batch, np.flatnonzero(where), packer, pieces, pieces.read(packer.tokens), IGNORE)
        ids = batch["input_ids"]
        is_target = np.zeros(ids.shape, np.bool_)
        is_target[:, 1:] = batch["targets"][:, :-1] != IGNORE
        signed = np.where(is_target, ids, ~ids)  # as `MaskInSign` gives them
        return self.row_format.table(signed, source, positions=batch["position_ids"])
