"""What units add up to, and the manifest that this makes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tokenmill.building.build import Build
from tokenmill.building.feed import Destination, is_reserve
from tokenmill.building.task import Drops
from tokenmill.formats.manifest import (
    InputFile,
    InputRecord,
    Manifest,
    Shard,
    StoredSource,
    add_histograms,
)
from tokenmill.splits import TRAIN
from tokenmill.storage.checksums import digest


@dataclass
class Outcome:
    """What a finished task adds to the dataset, or several of them together."""

    shards: dict[Destination, list[Shard]] = field(default_factory=dict)
    lengths: dict[Destination, list[int]] = field(default_factory=dict)  # histograms
    columns: set[str] = field(default_factory=set)
    spelling: int = 0  # documents that spell out a special token
    drops: list[Drops] = field(default_factory=list)
    hashes: list[InputFile] = field(default_factory=list)
    work: Counter[str] = field(default_factory=Counter)  # documents made now, by engine

    def tokens(self, dest: Destination) -> int:
        return sum(shard.tokens for shard in self.shards[dest])

    def add(self, other: "Outcome") -> None:
        """Add another outcome, except its `work`, which also counts discarded attempts."""
        for dest, shards in other.shards.items():
            self.shards.setdefault(dest, []).extend(shards)
            self.lengths[dest] = add_histograms(self.lengths.get(dest, []), other.lengths[dest])
        self.columns |= other.columns
        self.spelling += other.spelling
        self.drops += other.drops
        self.hashes += other.hashes


def make_manifest(build: Build, outcomes: Sequence[Outcome]) -> Manifest:
    """Describe the dataset, given an outcome for each feed. The reserve is no part of it."""
    feeds = [feed for feed in build.feeds if not is_reserve(feed.split)]  # its feeds come last
    build, outcomes = replace(build, feeds=feeds), outcomes[: len(feeds)]
    found = {
        dest: StoredSource(shards, outcome.lengths[dest])
        for outcome in outcomes
        for dest, shards in outcome.shards.items()
        if shards and not is_reserve(dest.split)
    }
    splits: dict[str, dict[str, StoredSource]] = {}
    for dest in sorted(found):
        splits.setdefault(dest.split, {})[dest.source] = found[dest]
    drops = [drops for outcome in outcomes for drops in outcome.drops]
    dropped: Counter[str] = Counter()
    for each in drops:
        dropped.update(each.counts)
    weights = {n: w for n, w in (build.weights or {}).items() if n in splits.get(TRAIN, ())}
    reading = {feed.origin.name: feed.settings for feed in build.feeds if feed.settings}
    manifest = Manifest(
        dtype=build.info.dtype.name,
        splits=splits,
        verbatim=build.verbatim,
        tokenizer_name=build.tokenizer.name if build.tokenizer else None,
        tokenizer=build.info.tokenizer,
        vocab_size=build.info.vocab_size,
        eos_id=build.info.eos_id,
        bos_id=build.bos_id,
        row_length=build.info.row_length,
        columns=sorted({name for outcome in outcomes for name in outcome.columns}),
        kept={
            source: {name: str(kind) for name, kind in feed.kept.items()}
            for feed in build.feeds
            for source in feed.sources
            if feed.kept and any(source in sources for sources in splits.values())
        },
        weights=weights or None,
        options=build.spec.sharding() | build.chat_settings | {"reading": reading},
        command=list(build.command),
        inputs=_inputs(build, outcomes),
        dropped=dict(sorted(dropped.items())),
        losses=list(dict.fromkeys(loss for each in drops for loss in each.losses)),
        files={name: digest(data) for name, data in build.tokenizer_files.items()},
    )
    return build.provenance.applied_to(manifest)


def _inputs(build: Build, outcomes: Sequence[Outcome]) -> list[InputRecord]:
    inputs: dict[str, InputRecord] = {}
    for feed, outcome in zip(build.feeds, outcomes, strict=True):
        so_far, files = inputs.get(feed.origin.name, feed.origin), _whole_files(outcome.hashes)
        if feed.split == TRAIN:
            inputs[feed.origin.name] = replace(so_far, files=so_far.files + files)
        else:
            inputs[feed.origin.name] = replace(so_far, holdout=so_far.holdout + files)
    return list(inputs.values())


def _whole_files(pieces: Sequence[InputFile]) -> list[InputFile]:
    """Give one hash for each file. That of a file read in pieces is a hash of theirs."""
    found: dict[tuple[str, int], list[str]] = {}
    for name, size, value in pieces:
        found.setdefault((name, size), []).append(value)
    return [
        InputFile(*key, values[0] if len(set(values)) == 1 else digest("".join(values).encode()))
        for key, values in found.items()
    ]
