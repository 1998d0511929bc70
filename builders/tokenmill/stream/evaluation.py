"""Validation batches: every target once, in order, one source at a time.

A source is cut into rows as in training, but its remainder is padded rather than dropped, and so
is its last batch. Any batch is found by arithmetic, so every rank has the same number of them.
"""

import operator
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.counts import Count, parse_context
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.protocol import OutOfRangeError
from tokenmill.order.ranks import rank_slice, refuse_process_group
from tokenmill.storage.read_ahead import ReadAhead
from tokenmill.stream.batches import (
    IGNORE,
    Batch,
    add_sequence_lengths,
    empty_batch,
    fill,
)
from tokenmill.stream.inputs import Data, Location, OpenedSource, open_inputs
from tokenmill.stream.packing.conversations import Overlong
from tokenmill.stream.packing.packers import Packing, make_packer
from tokenmill.stream.packing.pieces import Numbers, Packer, Pieces
from tokenmill.stream.spec import StreamSpec, options_among, parse_batch_size
from tokenmill.stream.start import choose_packings


def eval_batches(
    data: Data,
    context_size: Count,
    batch_size: Count,
    source: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    *,
    split: str | None = None,
    packing: Packing | None = None,
    overlong: Overlong | None = None,
    boundaries: bool | None = None,
    ignore_index: int = IGNORE,
    tokenizer: Any = None,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    partial: bool = False,
    cache_dir: Location | None = None,
    cache_limit: Count | None = None,
    check: bool = True,
) -> "EvalBatches":
    """Return the validation split as batches of `input_ids`, `targets` and `source`.

    Where the data has its tokenizer, or `tokenizer` names it, a batch also has `bytes`: how many
    bytes of text each target stands for (0 for padding and special tokens). A rank's part of a
    source's last batch may be all padding, so add losses up and divide once at the end.

    `packing`, `overlong`, `boundaries` and `ignore_index` are as in `TokenStream`.
    """
    context_size, batch_size = parse_context(context_size), parse_batch_size(batch_size)
    spec = StreamSpec.parse(**options_among(locals()))
    mine = rank_slice(batch_size, rank, world_size)
    inputs = open_inputs(data, spec)
    packings, rules, settled = choose_packings(inputs, spec)
    packers = {
        one.name: _packer(one, packing, rule, settled)
        for one, packing, rule in zip(inputs, packings, rules, strict=True)
    }
    if not sum(packer.rows for packer in packers.values()):
        raise UsageError("There is nothing to evaluate: the data holds no target.")
    batches = EvalBatches(packers, settled, mine, _byte_table(inputs, tokenizer))
    batches._has_rank = rank is not None and world_size is not None
    batches._boundaries_by_default = boundaries is None
    return batches


def _packer(one: OpenedSource, packing: str, overlong: str | None, spec: StreamSpec) -> Packer:
    packer = make_packer(
        one.name,
        one.tokens,
        spec.longest_context,
        packing,
        spec.cache,
        boundaries=bool(spec.boundaries),
        remainders=True,
        overlong=overlong,
    )
    if packing == "windows" and not one.tokens.info.row_length:
        raise UsageError(
            f'Evaluating with packing="windows" needs documents of one length, and those of '
            f'{one.name!r} are not. Use packing="concat".'
        )
    return packer


class EvalBatches:
    """A sequence of batches, which gives the same ones every time that it is iterated."""

    _has_rank = True  # whether the user gave `rank` and `world_size`
    _boundaries_by_default = False  # whether the user left `boundaries` to the data

    def __init__(
        self, packers: dict[str, Packer], spec: StreamSpec, mine: slice, byte_table: Numbers | None
    ) -> None:
        self.boundaries, self.ignore_index = bool(spec.boundaries), spec.ignore_index
        batch_size = spec.batch_size.at(0)
        self.sources, self._packers = list(packers), list(packers.values())
        rows_a_rank = mine.stop - mine.start
        self.rank, self.world_size = mine.start // rows_a_rank, batch_size // rows_a_rank
        self._batch_size, self._mine, self._byte_table = batch_size, mine, byte_table
        counts = (-(-packer.rows // batch_size) for packer in self._packers)
        self._firsts = list(accumulate(counts, initial=0))
        self._ahead = [ReadAhead(packer.tokens) for packer in self._packers]

    def __len__(self) -> int:
        return self._firsts[-1]

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: SupportsIndex) -> Batch:
        if not self._has_rank:
            refuse_process_group()
        step = operator.index(index)
        if not -len(self) <= step < len(self):
            raise OutOfRangeError(f"There is no batch {step:,}: there are {len(self):,}.")
        step %= len(self)
        source = bisect_right(self._firsts, step) - 1
        packer, first = self._packers[source], (step - self._firsts[source]) * self._batch_size
        rows = np.arange(first, first + self._batch_size)[self._mine]
        pieces = _locate_or_pad(packer, rows, self.boundaries)
        batch = empty_batch(np.full(len(rows), source, np.int64), packer.context, self.boundaries)
        fill(batch, slice(None), packer, pieces, pieces.read(packer.tokens), self.ignore_index)
        if self.boundaries:
            add_sequence_lengths(batch)
        if len(pieces.starts):
            self._ahead[source].reached(int(pieces.starts[-1] + pieces.lengths[-1]))
        if (table := self._byte_table) is not None:
            targets = batch["targets"]
            if targets.max() >= len(table):
                raise DataError(
                    f"The source {self.sources[source]!r} holds the id {targets.max():,}, but the "
                    f"tokenizer has only {len(table):,} ids. The data was made with another one."
                )
            batch["bytes"] = np.where(targets < 0, 0, table[targets.clip(0)])
        return batch


def _locate_or_pad(packer: Packer, rows: Numbers, by_document: bool) -> Pieces:
    """Locate `rows`, and give no piece to those that lie past the source's last row."""
    real = rows[rows < packer.rows]
    pieces = packer.locate(real, by_document) if len(real) else Pieces.one_a_row(real, real, real)
    padded = np.full(len(rows) - len(real), pieces.firsts[-1])
    return pieces._replace(firsts=np.append(pieces.firsts, padded))


def _byte_table(inputs: list[OpenedSource], given: Any) -> Numbers | None:
    own = next((one.tokenizer for one in inputs if one.tokenizer), None)
    if given is None and own is None:
        return None
    from tokenmill.tokenizer import load_tokenizer, token_bytes

    spec = load_tokenizer(own if given is None else given)
    for one in inputs:
        if one.tokens.info.vocab_size not in (None, spec.vocab_size) and one.tokens.info.tokenizer:
            raise UsageError(
                f"The source {one.name!r} was not made with {spec.name}: it has "
                f"{one.tokens.vocab_size:,} ids, not {spec.vocab_size:,}. Leave out tokenizer."
            )
    return token_bytes(spec)
