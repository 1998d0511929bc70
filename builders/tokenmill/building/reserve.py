"""Prepare a build's held-out documents: their hashes, and the reserve that stores them.

The reserve holds what no split stores in full: test files, and validation that has a cap. Its
feeds run as any other, into the work folder, where `dedup` finds them (`tokens/held_out.py`).
"""

import json
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from tokenmill import storage
from tokenmill.building.build import Build
from tokenmill.building.copies import HeldOut, hashes_of, joined, load_hashes, save_hashes
from tokenmill.building.feed import Feed, Unit, is_reserve
from tokenmill.building.results import Outcome
from tokenmill.building.token_feeds import documents_of
from tokenmill.building.worker import Worker
from tokenmill.documents import ReadReport
from tokenmill.documents.documents import Documents
from tokenmill.documents.validation import Hashes
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.built import built_corpus
from tokenmill.formats.manifest import MANIFEST, InputFile, Manifest, StoredSource, read_manifest
from tokenmill.report import progress
from tokenmill.splits import TRAIN, is_held_out
from tokenmill.storage.checksums import digest
from tokenmill.tokens.held_out import RESERVE, held_out_tokens

_HASHES = f"{RESERVE}/hashes"


def with_held_out(build: Build, storing: bool = False) -> Build:
    """Give the build the hashes of its held-out documents. A build that has a key saves them.

    With `storing`, remote files go into the reserve as they are hashed, to download them once.
    """
    if build.spec.exact or not any(feed.split == TRAIN for feed in build.feeds):
        return build
    # A feed with a cap has a twin in the reserve, which is read in its place.
    held = {
        index: feed
        for index, feed in enumerate(build.feeds)
        if is_reserve(feed.split) or (is_held_out(feed.split) and not feed.capped)
    }
    feeds = list(held.values())
    files = [(file.name, file.size, file.version) for feed in feeds for file in feed.files]
    key, location = json.dumps([build.key, build.stamp, files]), build.path(_HASHES)
    is_saved = bool(feeds and build.key) and not any(feed.in_memory for feed in feeds)
    if (hashes := load_hashes(location, key) if is_saved else None) is None:
        hashes = _hash_feeds(build, held, storing) if held else hashes_of(())
        if is_saved:
            save_hashes(location, key, hashes)
    drops_by_hash = any(feed.val_ratio and not feed.hashed_validation for feed in build.feeds)
    identity = digest(hashes.tobytes()) if len(hashes) or drops_by_hash else None
    return replace(build, held_out=HeldOut(hashes, identity))


@dataclass
class _HashingUnit(Unit):
    """Wraps a unit, and hashes its documents as whoever reads it takes them."""

    unit: Unit
    found: Hashes | None = None  # once it has been read to its end

    @property
    def size(self) -> int:
        return self.unit.size

    @property
    def key(self) -> str:
        return self.unit.key

    def hashes(self) -> list[InputFile]:
        return self.unit.hashes()

    def read(self, report: ReadReport) -> Generator[dict[str, Documents], None, None]:
        found = []
        with closing(self.unit.read(report)) as batches:
            for by_source in batches:
                found.append(hashes_of(by_source.values()))
                yield by_source
        self.found = joined(found)


def _hash_feeds(build: Build, feeds: Mapping[int, Feed], storing: bool) -> Hashes:
    found, worker = [], Worker(build)
    with progress("held-out data", sum(f.size for f in feeds.values()) or None, "B") as advance:
        for index, feed in feeds.items():
            is_remote = any(storage.is_remote(file.url) for file in feed.files)
            for number, unit in enumerate(feed.units):
                hashing = _HashingUnit(unit.for_task())
                if storing and is_remote and is_reserve(feed.split):
                    worker.run(replace(build.task(index, number), unit=hashing))
                if hashing.found is None:
                    deque(hashing.read(ReadReport()), maxlen=0)
                assert hashing.found is not None
                found.append(hashing.found)
                advance(unit.size)
    return joined(found)


def without_reserve(build: Build) -> Build:
    """Plan the same shards, for a caller that keeps no work folder."""
    feeds = [
        replace(feed, caps={to: cap for to, cap in feed.caps.items() if not is_reserve(to.split)})
        for feed in build.feeds
        if not is_reserve(feed.split)
    ]
    return replace(build, feeds=feeds)


def only_reserve(build: Build) -> Build:
    """Plan the reserve's own feeds alone. Each keeps its place, which work records go by."""
    feeds = [feed if is_reserve(feed.split) else replace(feed, units=()) for feed in build.feeds]
    return replace(build, feeds=feeds)


def _has_reserve(build: Build) -> bool:
    return any(is_reserve(dest.split) for feed in build.feeds for dest in feed.caps)


def publish_reserve(build: Build, outcomes: Sequence[Outcome]) -> None:
    """Write the reserve's manifest, and remove the shards that ran ahead of a budget."""
    if not _has_reserve(build):
        return
    splits: dict[str, dict[str, StoredSource]] = {}
    for outcome in outcomes:
        for dest, shards in outcome.shards.items():
            if shards and is_reserve(dest.split):
                inside = [shard._replace(path=_inside(shard.path)) for shard in shards]
                source = StoredSource(inside, outcome.lengths[dest])
                splits.setdefault(_inside(dest.split), {})[dest.source] = source
    info = build.info
    manifest = Manifest(
        info.dtype.name,
        splits,
        tokenizer=info.tokenizer,
        vocab_size=info.vocab_size,
        eos_id=info.eos_id,
        bos_id=build.bos_id,
    )
    wanted = {*manifest.shard_files(), _inside(_HASHES)}
    for file in storage.list_files(build.path(RESERVE)):
        if file.name not in wanted:
            storage.remove(file.url)
    storage.write_bytes(build.path(f"{RESERVE}/{MANIFEST}"), manifest.to_bytes())


def _inside(path: str) -> str:
    return path.removeprefix(f"{RESERVE}/")


def reserve_is_whole(build: Build) -> bool:
    if not _has_reserve(build):
        return True
    try:
        manifest = read_manifest(build.path(RESERVE))
    except DataError:
        return False
    found = {file.name: file.size for file in storage.list_files(build.path(RESERVE))}
    return manifest is not None and manifest.shard_files().items() <= found.items()


def refuse_leaks(build: Build, manifest: Manifest) -> None:
    """Refuse a dataset that trains on a held-out document, as one of release 0.2 may."""
    corpus = built_corpus(build.folder, manifest, storage.Cache())
    held = HeldOut(
        hashes_of(batch for one in held_out_tokens(corpus) for batch in documents_of(one))
    )
    for name, tokens in corpus.splits.get(TRAIN, {}).items():
        if any(held.copies_among(batch).any() for batch in documents_of(tokens)):
            raise UsageError(
                f"{storage.shown(build.folder)} was built by an older release, and its source "
                f"{name!r} trains on copies of held-out documents. Pass --overwrite to build it "
                "without them."
            )
