"""One build, fully described, and the manifest that its results make."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from tokenmill.formats.manifest import Input, InputFile, Manifest, Source
from tokenmill.formats.protocol import TokenInfo
from tokenmill.materialize.feed import Feed
from tokenmill.materialize.job import Job
from tokenmill.materialize.options import Shape
from tokenmill.materialize.plan import BOS, Plan, make_plan
from tokenmill.materialize.schedule import Tally
from tokenmill.storage.checksums import digest
from tokenmill.tokenizer import TokenizerSpec, tokenizer_files


@dataclass(frozen=True)
class Request:
    feeds: Sequence[Feed]
    shape: Shape
    info: TokenInfo  # of the shards to be
    verbatim: bool
    tokenizer: TokenizerSpec | None = None
    weights: dict[str, Fraction] | None = None
    reads: Sequence[str] = ()  # locations that it reads besides the feeds' files
    command: Sequence[str] = ()

    @cached_property
    def extras(self) -> dict[str, bytes]:
        return tokenizer_files(self.tokenizer, bos=self.shape.bos) if self.tokenizer else {}

    @cached_property
    def plan(self) -> Plan:
        settings: dict[str, Any] = {
            "the tokenizer's content hash": self.info.tokenizer,
            "the EOS id": self.info.eos_id,
            "--dtype": self.info.dtype.name,
            "--weight": self._weights,
            "the row length": self.info.row_length,
        }
        if self.tokenizer and self.shape.bos:
            settings[BOS] = self.tokenizer.bos_id
        for name, value in asdict(self.shape).items():
            if name != "tokens":
                settings[f"--{name.replace('_', '-')}"] = value
        return make_plan(self.feeds, settings, self.shape.tokens)

    @property
    def _weights(self) -> dict[str, str] | None:
        return {name: str(weight) for name, weight in sorted((self.weights or {}).items())} or None

    def job(self, folder: str) -> Job:
        return Job(
            folder=folder,
            key=self.plan.key,
            dtype=self.info.dtype.name,
            shard_tokens=self.shape.shard_tokens,
            tokenizer=None if self.verbatim else self.tokenizer,
            bos=self.shape.bos,
            vocab_size=self.info.vocab_size,
        )

    def manifest(self, tallies: Sequence[Tally]) -> Manifest:
        splits: dict[str, dict[str, Source]] = {}
        lanes = [(lane, tally) for tally in tallies for lane in tally.shards if tally.shards[lane]]
        for lane, tally in sorted(lanes, key=lambda pair: pair[0]):
            source = Source(tally.shards[lane], tally.lengths[lane])
            splits.setdefault(lane.split, {})[lane.source] = source
        inputs: dict[str, Input] = {}
        for feed, tally in zip(self.feeds, tallies, strict=True):
            so_far, files = inputs.get(feed.origin.name, feed.origin), _whole_files(tally.hashes)
            if feed.holdout:
                inputs[feed.origin.name] = replace(so_far, holdout=so_far.holdout + files)
            else:
                inputs[feed.origin.name] = replace(so_far, files=so_far.files + files)
        weights = {n: w for n, w in (self._weights or {}).items() if n in splits.get("train", ())}
        reading = {feed.origin.name: feed.settings for feed in self.feeds if feed.settings}
        return Manifest(
            dtype=self.info.dtype.name,
            splits=splits,
            verbatim=self.verbatim,
            tokenizer_name=self.tokenizer.name if self.tokenizer else None,
            tokenizer=self.info.tokenizer,
            vocab_size=self.info.vocab_size,
            eos_id=self.info.eos_id,
            bos_id=self.tokenizer.bos_id if self.tokenizer and self.shape.bos else None,
            row_length=self.info.row_length,
            targets=any(tally.targets for tally in tallies),
            weights=weights or None,
            options=asdict(self.shape) | {"reading": reading},
            command=list(self.command),
            inputs=list(inputs.values()),
            dropped=dict(sorted(sum((tally.dropped for tally in tallies), Counter()).items())),
            losses=list(dict.fromkeys(loss for tally in tallies for loss in tally.losses)),
            files={name: digest(data) for name, data in self.extras.items()},
        )


def _whole_files(pieces: Sequence[InputFile]) -> list[InputFile]:
    """A file that was read in several pieces gets a hash of their hashes."""
    found: dict[tuple[str, int], list[str]] = {}
    for name, size, value in pieces:
        found.setdefault((name, size), []).append(value)
    return [
        InputFile(*key, values[0] if len(set(values)) == 1 else digest("".join(values).encode()))
        for key, values in found.items()
    ]
