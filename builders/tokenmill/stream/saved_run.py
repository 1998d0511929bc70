"""Find the rows of a run from its saved state alone. Sources are recognised by their content."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.errors import TokenmillError, UsageError
from tokenmill.splits import Naming
from tokenmill.stream.inputs import (
    Data,
    Location,
    OpenedSource,
    open_entry,
    open_inputs,
    restricted,
)
from tokenmill.stream.matching import count_missing, match_sources
from tokenmill.stream.row_order import RowOrder
from tokenmill.stream.source import RowCutter, SourceRecord, check_same_rows
from tokenmill.stream.spec import StreamSpec
from tokenmill.stream.state import StreamState, read_state, read_state_file
from tokenmill.stream.timeline import Timeline
from tokenmill.tokens.compose import concatenate

Saved = Location | Mapping[str, Any]


class SavedRun(NamedTuple):
    order: RowOrder  # of whole batches, the rows of all ranks
    inputs: list[OpenedSource]  # the sources that were found, under the state's names
    stop: int  # the step at which the stream ends. `order` goes on past its `epochs`


def open_saved_run(data: Data, saved: Saved, dtype: DTypeLike | None = None) -> SavedRun:
    """Match a saved state with its data, which includes any view that the run was restricted to.

    Several paths are tried as the shards of one source, as a shell's glob gives them, and then as
    a dataset each.
    """
    state = read_state(saved if isinstance(saved, Mapping) else read_state_file(storage.pin(saved)))
    if not isinstance(data, list | tuple):
        return _open(data, state, dtype)
    if len(data) > 1:
        with contextlib.suppress(TokenmillError):
            joined = _open(data, state, dtype)
            if len(joined.inputs) == len(state.sources):
                return joined
    return _open({str(number): path for number, path in enumerate(data)}, state, dtype)


def _candidates(
    data: Data, spec: StreamSpec, revisions: list[str], naming: Naming | None = None
) -> list[OpenedSource]:
    """Open every source, and each dataset's sources joined, as a run on `open_tokens` read them."""
    opened = open_inputs(data, spec, revisions, naming)
    for entry in sorted({one.entry for one in opened}):
        parts = [one for one in opened if one.entry == entry]
        if len(parts) > 1:
            joined = concatenate([one.tokens for one in parts])
            opened.append(dataclasses.replace(parts[0], tokens=joined, aliases=()))
    return opened


def _described(opened: list[OpenedSource], spec: StreamSpec) -> list[SourceRecord]:
    return [RowCutter(one, "concat", None, spec).record() for one in opened]


def _open(data: Data, state: StreamState, dtype: DTypeLike | None) -> SavedRun:
    stop = Timeline(state).stop
    width = StreamSpec.parse(dtype=dtype).dtype or state.spec.dtype
    spec = dataclasses.replace(state.spec, dtype=width, epochs=None)
    revisions = [record.revision for record in state.sources if record.revision]
    opened = _candidates(data, spec, revisions)
    if missing := count_missing(state, _described(opened, spec)):
        with contextlib.suppress(TokenmillError):  # 0.2 trained on some files that are now held out
            older = _candidates(data, spec, revisions, Naming.AS_IN_0_2)
            if count_missing(state, _described(older, spec)) < missing:
                opened = older
    if any(record.restrictions for record in state.sources):
        for where in data.values() if isinstance(data, Mapping) else [data]:
            if (corpus := open_entry(where, spec, revisions)).view:
                opened = restricted(opened, corpus, 0, spec) or opened
    at_hand = _described(opened, spec)
    records = [dataclasses.replace(record, dropped=True) for record in state.sources]
    cutters: list[RowCutter] = []
    for slot, record in sorted(enumerate(state.sources), key=lambda pair: pair[1].dropped):
        if not (found := match_sources([record], at_hand)):
            continue
        # A dropped source may have left its name to a newer one.
        taken = any(cutter.input.name == record.name for cutter in cutters)
        name = f"{record.name} (before the remix)" if taken else record.name
        one = dataclasses.replace(opened[min(found)], name=name)
        cutters.append(RowCutter(one, record.packing, record.overlong, spec))
        check_same_rows(record, cutters[-1].record())
        records[slot] = dataclasses.replace(record, name=name, dropped=False)
    if not cutters:
        names = ", ".join(f"{one.name} ({one.tokens:,} tokens)" for one in state.sources)
        raise UsageError(
            f"The state was saved with other data: none of its sources is here. They are: {names}."
        )
    state = dataclasses.replace(state, spec=spec, sources=tuple(records))
    return SavedRun(RowOrder(state, cutters, 0, 1), [cutter.input for cutter in cutters], stop)
