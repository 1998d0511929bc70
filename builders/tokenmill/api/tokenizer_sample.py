"""Draw a bounded sample of text in a mix's proportions, to train a tokenizer on.

Each source's share comes in equal parts from several units in a seeded order, because the start of
a corpus is a biased sample. Only if the other units cannot make up the share is a unit read again,
for the rest of it. Holdout files are never opened. The sample is held in memory.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import pyarrow as pa

from tokenmill import documents
from tokenmill.building.file_feeds import stated_weights
from tokenmill.errors import DataError
from tokenmill.order import derive_key, permute
from tokenmill.order.weights import divide
from tokenmill.ragged import Ragged
from tokenmill.recipes import Group
from tokenmill.report import log, progress

_UNITS = 8
_LEAST_FROM_A_UNIT = 4 << 20  # the smallest read of a unit fetches about this much
_UNSEEN_BYTES = 1 << 20


@dataclass
class Texts:
    """Documents up to a number of bytes. The one that crosses it is cut short."""

    limit: int
    batches: list[pa.Array] = field(default_factory=list)
    size: int = 0

    def add(self, texts: Ragged, most: float = math.inf) -> int:
        """Take up to `most` bytes more, rounded up to a document. Returns the documents taken."""
        room = self.limit - self.size
        count = int(np.searchsorted(texts.offsets[:-1], min(room, most)))
        stop = min(room, int(texts.offsets[count]))
        while stop < len(texts.values) and texts.values[stop] & 0xC0 == 0x80:
            stop += 1
        if count:
            kept = Ragged(texts.values[:stop].copy(), np.append(texts.offsets[:count], stop))
            self.batches.append(kept.to_arrow(pa.large_string()))
            self.size += stop
        return count

    def shrink(self, limit: int) -> None:
        """Keep the same fraction of each batch, so that the sample stays spread."""
        batches, size = self.batches[::-1], self.size
        self.batches, self.size, seen = [], 0, 0
        while batches:
            texts = Ragged.from_arrow(batches.pop())
            seen += len(texts.values)
            self.limit = max(self.size, math.ceil(limit * seen / size))
            self.add(texts)


@dataclass
class SourceSample:
    train: Texts
    unseen: Texts = field(default_factory=lambda: Texts(_UNSEEN_BYTES))  # for the report


def draw(
    groups: Sequence[Group], size: int, val_ratio: float, seed: int
) -> dict[str, SourceSample]:
    stated = stated_weights(groups)
    weights = stated or {
        name: Fraction(sum(file.size for file in group.train) + 1, len(group.selections))
        for group in groups
        for name in group.selections
    }
    samples = {name: SourceSample(Texts(share)) for name, share in divide(size, weights).items()}
    with progress("sampling", size, "B") as advance:
        for group in groups:
            _draw_group(group, samples, val_ratio, seed, advance)
    for name, sample in samples.items():
        if not sample.train.size and (stated or not any(s.train.size for s in samples.values())):
            raise DataError(
                f"The source {name!r} has no text to train on, validation documents aside. "
                "Check its files, and --text-field."
            )
    if stated:
        _restore_proportions(samples, stated)
    return {name: sample for name, sample in samples.items() if sample.train.size}


def _draw_group(
    group: Group,
    samples: Mapping[str, SourceSample],
    val_ratio: float,
    seed: int,
    advance: Callable[[int], object],
) -> None:
    units = documents.plan_units(group.train, group.options, documents.UNIT_BYTES)
    order = permute(np.arange(len(units)), len(units), derive_key(seed, "sample", group.name))
    shares = {name: samples[name].train for name in group.selections}

    def read(
        unit: documents.PieceRun, quota: float, skip: Mapping[str, int]
    ) -> dict[str, int] | None:
        """Read a unit. Count the documents used of each source, or give None if it is spent."""
        report, used, seen = documents.ReadReport(), dict(skip), dict.fromkeys(shares, 0)
        goals = {
            name: min(share.limit, share.size + max(quota * share.limit, _LEAST_FROM_A_UNIT))
            for name, share in shares.items()
        }
        whole = True
        batches = documents.read_documents(unit, group.options, report, group.selections)
        with closing(batches):
            for batch in batches:
                for name, found in batch.items():
                    texts, held = (
                        part.content for part in documents.split_by_hash(found, val_ratio)
                    )
                    if not any(skip.values()):
                        samples[name].unseen.add(held)
                    fresh = texts.span(min(len(texts), max(0, skip[name] - seen[name])), len(texts))
                    seen[name] += len(texts)
                    share, before = shares[name], shares[name].size
                    used[name] += share.add(fresh, goals[name] - before)
                    advance(share.size - before)
                if all(shares[name].size >= goal for name, goal in goals.items()):
                    whole = False
                    break
        for loss in report.losses:
            log.warning("%s", loss)
        wanting = [name for name, share in shares.items() if share.size < share.limit]
        return None if whole and all(used[name] == seen[name] for name in wanting) else used

    queue = [(units[i], 1 / min(len(units), _UNITS), dict.fromkeys(shares, 0)) for i in order]
    for unit, quota, skip in queue:
        if all(share.size >= share.limit for share in shares.values()):
            break
        if used := read(unit, quota, skip):
            queue.append((unit, 1.0, used))


def _restore_proportions(
    samples: Mapping[str, SourceSample], weights: Mapping[str, Fraction]
) -> None:
    """Take less of the other sources if one of them ran out."""
    scarce = min(samples, key=lambda name: samples[name].train.size / weights[name])
    if samples[scarce].train.size >= samples[scarce].train.limit or len(samples) == 1:
        return
    log.info("The source %r ran out, so less is taken of the others, to keep the weights.", scarce)
    scale = samples[scarce].train.size / weights[scarce]
    for name, sample in samples.items():
        sample.train.shrink(math.ceil(scale * weights[name]))
