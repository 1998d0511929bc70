"""Make a batch of located rows: inputs, targets, padding, and where documents begin.

Every packing, in training and in evaluation, goes through `fill`. Rows that are full cost two
casts; the others cost a few slices each.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenmill.counts import parse_count
from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Ids
from tokenmill.stream.packing.pieces import Numbers, Packer, Pieces
from tokenmill.stream.token_ranges import TokenRanges
from tokenmill.tokens.labels import IGNORE as IGNORE
from tokenmill.tokens.labels import MaskInSign, ids_and_labels
from tokenmill.tokens.placement import edges_of

Batch = dict[str, NDArray[Any]]
Array = TypeVar("Array")


def parse_ignore_index(value: object) -> int:
    if not isinstance(value, int | np.integer) or not -(2**63) <= value < 0:
        raise UsageError(
            f"ignore_index is {value!r}; it must be a negative whole number, such as -100 or -1, "
            "so that it is no token's id."
        )
    return int(value)


def empty_batch(source: Numbers, context: int, boundaries: bool) -> Batch:
    """Allocate a batch whose rows come from the sources with these numbers."""
    both = np.empty((2, len(source), context), np.int64)
    batch: Batch = {"input_ids": both[0], "targets": both[1], "source": source}
    if boundaries:
        batch["position_ids"], batch["document_ids"] = np.empty_like(both)
    return batch


def fill(
    batch: Batch, where: Numbers | slice, packer: Packer, pieces: Pieces, ids: Ids, ignore: int
) -> Numbers | None:
    """Write the rows `where` of a batch, from their `pieces` and the `ids` that those hold.

    `where` ascends. A row's pieces lie end to end, and the last token of a piece has no target. A
    row may have no piece, and is then all padding. If this call wrote the boundaries of the whole
    batch, it returns the edges of their runs, for `add_sequence_lengths`.
    """
    inputs, targets = batch["input_ids"], batch["targets"]
    rows = labels = _as_rows(ids, pieces, packer)
    if type(packer.tokens) is MaskInSign:
        rows, labels = ids_and_labels(rows, ignore)
    if packer.first_input is None:
        inputs[where], targets[where] = rows[:, :-1], labels[:, 1:]
    else:
        inputs[where, 0], inputs[where, 1:] = packer.first_input, rows[:, :-1]
        targets[where] = labels
    one_piece_fills_each = len(ids) == rows.size and len(pieces.starts) == len(rows)
    if one_piece_fills_each and "position_ids" not in batch:
        return None

    offsets = edges_of(pieces.lengths)
    if len(ids) == rows.size == len(inputs) * rows.shape[1]:
        # No row is short or missing, so a piece's place in the batch follows from its offset.
        row_of, columns = np.divmod(offsets, rows.shape[1])
        edges = row_of * packer.context + columns
        targets.reshape(-1)[edges[columns > 0] - 1] = ignore
        if "position_ids" not in batch:
            return None
        assert pieces.documents is not None
        return _set_runs(batch, where, edges, pieces.documents)

    places = np.arange(len(inputs))[where]
    row_offsets = offsets[pieces.firsts]
    sizes = np.diff(row_offsets)
    with_target = np.maximum(sizes - (packer.first_input is None), 0)
    unpadded = np.minimum(sizes, packer.context) if packer.last_is_input else with_target
    padding = packer.tokens.eos_id or 0
    short_rows = np.stack([places, unpadded, with_target], 1)[with_target < packer.context]
    for place, input_count, target_count in short_rows.tolist():
        inputs[place, input_count:] = padding
        targets[place, target_count:] = ignore

    row_of = np.repeat(np.arange(len(rows)), np.diff(pieces.firsts))
    columns = offsets[:-1] - row_offsets[row_of]  # where each piece begins in its row
    later = columns > 0
    targets[places[row_of[later]], columns[later] - 1] = ignore

    if "position_ids" not in batch:
        return None
    assert pieces.documents is not None
    # Each row has a run for each piece, and then one for its padding.
    runs, documents = np.full((2, len(columns) + len(rows)), -1)
    own = np.arange(len(columns)) + row_of
    runs[own] = np.maximum(np.minimum(unpadded[row_of] - columns, pieces.lengths), 0)
    runs[pieces.firsts[1:] + np.arange(len(rows))] = packer.context - unpadded
    documents[own] = pieces.documents
    return _set_runs(batch, where, edges_of(runs), documents)


def _set_runs(
    batch: Batch, where: Numbers | slice, edges: Numbers, documents: Numbers
) -> Numbers | None:
    """Write the boundaries of the rows `where`, from the edges of each document's run in them."""
    runs, context = edges[1:] - edges[:-1], batch["input_ids"].shape[1]
    positions = (edges[:-1] % context).repeat(runs).reshape(-1, context)
    np.subtract(np.arange(context), positions, out=positions)
    documents = documents.repeat(runs).reshape(-1, context)
    if len(positions) < len(batch["input_ids"]):
        batch["position_ids"][where], batch["document_ids"][where] = positions, documents
        return None
    batch["position_ids"], batch["document_ids"] = positions, documents
    return np.concatenate([edges[:-1][runs > 0], edges[-1:]])


def pad_removed(
    batch: Batch,
    where: Numbers | slice,
    packer: Packer,
    pieces: Pieces,
    removed: TokenRanges,
    ignore: int,
) -> None:
    """Make the `removed` tokens padding, in rows that `fill` wrote. No other token moves.

    With boundaries, a hole is a run of its own, and what follows it begins again at position 0.
    """
    hit, lows, highs = removed.overlaps(pieces.starts, pieces.lengths)
    if not len(hit):
        return
    inputs, targets, documents = batch["input_ids"], batch["targets"], batch.get("document_ids")
    rows, offsets = pieces.firsts.searchsorted(hit, "right") - 1, edges_of(pieces.lengths)
    # Token j of a row is the input in column j, or in the next if the row begins with an EOS.
    columns = offsets[hit] - offsets[pieces.firsts[rows]] + (packer.first_input is not None)
    places, padding = np.arange(len(inputs))[where][rows], packer.tokens.eos_id or 0
    for place, low, high in np.stack([places, columns + lows, columns + highs], 1).tolist():
        inputs[place, low:high] = padding
        targets[place, max(low - 1, 0) : high - 1] = ignore
        if documents is not None:
            documents[place, low:high], targets[place, low:high] = -1, ignore
            positions = batch["position_ids"][place]
            positions[low:high] = np.arange(len(positions[low:high]))
            if (rest := positions[high:]).size and rest[0]:
                length = int(rest.argmin()) or len(rest)  # up to the next position 0
                rest[:length] = np.arange(length)


def _as_rows(values: Ids, pieces: Pieces, packer: Packer) -> Ids:
    """Lay out what `pieces.read` gave as a 2-D array of rows, with zeros after a short row."""
    shape = len(pieces.firsts) - 1, packer.context + (packer.first_input is None)
    if len(values) == shape[0] * shape[1]:
        return values.reshape(shape)
    rows = np.zeros(shape, values.dtype)
    edges = edges_of(pieces.lengths)[pieces.firsts].tolist()
    for row, start, stop in zip(rows, edges, edges[1:], strict=False):
        row[: stop - start] = values[start:stop]
    return rows


def add_sequence_lengths(batch: Batch, edges: Numbers | None = None) -> None:
    """Add `cu_seqlens` and `max_seqlen` to a filled batch that has `position_ids`."""
    if edges is None:
        positions = batch["position_ids"]
        edges = np.append(np.flatnonzero(positions == 0), positions.size)
    batch.update(_sequence_lengths(edges.astype(np.int32)))


def _sequence_lengths(edges: Any) -> dict[str, Any]:
    # `[...]` makes NumPy's scalar an array of no dimensions, which `torch.from_numpy` accepts.
    return {"cu_seqlens": edges, "max_seqlen": (edges[1:] - edges[:-1]).max()[...]}


def micro_batches(batch: Mapping[str, Array], size: int) -> list[dict[str, Array]]:
    """Split a batch of arrays or tensors into views of at most `size` rows each."""
    size = parse_count(size, "The size of a micro-batch")
    arrays: Mapping[str, Any] = batch
    rows, context = arrays["input_ids"].shape
    parts = []
    for first in range(0, rows, size):
        part = {
            name: array if name == "max_seqlen" else array[first : first + size]
            for name, array in arrays.items()
        }
        if "cu_seqlens" in part:
            edges = arrays["cu_seqlens"] - first * context
            part.update(_sequence_lengths(edges[(edges >= 0) & (edges <= size * context)]))
        parts.append(part)
    return parts
