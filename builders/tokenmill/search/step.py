"""The rows of one step, each with the few numbers by which an odd one stands out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.protocol import Ids
from tokenmill.search.passages import Passage
from tokenmill.stream.saved_run import SavedRun
from tokenmill.tokenizer import TokenizerSpec

_GRAM, _FACTOR = 4, np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Row:
    """One row of a batch, with the passages that it holds."""

    number: int  # in the batch of all ranks
    source: str
    passes: int  # over the source that were finished before this row
    passages: list[Passage]
    is_target: NDArray[np.bool_]  # for each column: whether it has a target
    repetition: float
    edges: list[int]  # the places in the row at which a further passage or a hole begins
    removed: int  # tokens that `restrict` made padding

    @property
    def targets(self) -> int:
        return int(self.is_target.sum())

    def as_plain(self) -> dict[str, Any]:
        return {
            "row": self.number,
            "source": self.source,
            "pass": self.passes + 1,
            "targets": self.targets,
            **({"removed": self.removed} if self.removed else {}),
            "repetition": round(self.repetition, 4),
            "passages": [passage.as_plain() for passage in self.passages],
        }


def repetition(ids: Ids) -> float:
    """Return the share of runs of four tokens that repeat an earlier one."""
    if (count := len(ids) - _GRAM + 1) < 1:
        return 0.0
    hashes, wide = np.zeros(count, np.uint64), ids.astype(np.uint64)
    for at in range(_GRAM):
        hashes = (hashes + wide[at : at + count]) * _FACTOR
    hashes.sort()
    return int(np.count_nonzero(hashes[1:] == hashes[:-1])) / count


def read_step(run: SavedRun, step: int, spec: TokenizerSpec | None, most: int | None) -> list[Row]:
    tokens = {one.name: one.tokens for one in run.inputs}
    reader, ignore = run.order.reader(), run.order.state.spec.ignore_index
    reader.warns_of_repeats = False  # each row says which pass it is in
    places, targets = reader.locate(step), reader.read(step)["targets"]
    packers = {one.name: one.packer for one in run.order.pick(step).sources.values()}
    rows = []
    for number, place in enumerate(places):
        own, spans = tokens[place.source], place.spans
        shift = int(packers[place.source].first_input is not None)  # the row begins with an EOS
        # A token is a target of the column before its own, and the row's first has none before it.
        is_predicted = np.append(False, targets[number] != ignore)[shift:]
        passages = []
        for span in spans:
            first_target = span.start if is_predicted[span.place] else span.start + 1
            passage = Passage(own, span.start, span.stop, span.document, spec, most)
            passages.append(replace(passage, first_target=first_target))
        ids = np.concatenate([own[:0], *(own[span.start : span.stop] for span in spans)])
        rows.append(
            Row(
                number,
                place.source,
                place.passes,
                passages,
                is_target=targets[number] != ignore,
                repetition=repetition(ids),
                edges=sorted(shift + span.place for span in (*spans, *place.removed) if span.place),
                removed=sum(span.stop - span.start for span in place.removed),
            )
        )
    return rows


def most_repetitive_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: -row.repetition)


def by_source(rows: list[Row]) -> dict[str, dict[str, int]]:
    """Count the rows, passages and targets of each source."""
    totals: dict[str, dict[str, int]] = {}
    for row in sorted(rows, key=lambda row: row.source):
        own = totals.setdefault(row.source, {"rows": 0, "passages": 0, "targets": 0})
        own["rows"] += 1
        own["passages"] += len(row.passages)
        own["targets"] += row.targets
    return totals
