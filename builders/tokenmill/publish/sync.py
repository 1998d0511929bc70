"""Bring a repository or a folder to the state of a publication, never passing for whole too soon.

1. The marker goes in and the manifest comes out. The ledger claims every file about to be written.
2. Old shards are removed, and the files that are missing or differ are written.
3. The manifest and the card go in and the marker comes out, in one step.
4. Old Parquet is removed, in that same step if it fits: until then the old card pointed at it.

Each step is worked out from what is there, so a rerun is a resume. A small change is made in a
single commit, with no marker.
"""

import contextlib
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from tokenmill.cards import render_card
from tokenmill.cards.owner_text import Metadata, merge_card, owners_part, split_card
from tokenmill.errors import DataError
from tokenmill.formats.manifest import MANIFEST, Manifest, read_manifest
from tokenmill.output import commit
from tokenmill.output.commit import NewFile
from tokenmill.publish import unnamed
from tokenmill.publish.ledger import LEDGER, Ledger, parse_ledger
from tokenmill.publish.parquet import is_parquet_file
from tokenmill.publish.publication import CARD, Publication
from tokenmill.report import progress
from tokenmill.storage import pool
from tokenmill.storage.marker import INCOMPLETE

Upload = NewFile | str  # a `commit.Change` that the Hub can make: it cannot move a file

_ONE_COMMIT_BYTES = 64 << 20
_COMPARED_AT_ONCE = 4
_PUBLISH = "Publish the dataset"
_NOTICE = b"tokenmill has not finished writing this dataset. Run the same command again.\n"


class PushStep(NamedTuple):
    title: str
    changes: list[Upload]
    together: bool = False  # they must be one commit, where there are commits


class PushTarget(Protocol):
    """Where a publication goes: a repository on the Hub, or a folder."""

    name: str
    repo_id: str | None
    atomic: int  # how many changes it can make as one

    @property
    def url(self) -> str:
        """Where its present files can be read."""

    def names(self) -> Collection[str]: ...

    def read(self, name: str) -> bytes: ...

    def holds(self, item: NewFile) -> bool:
        """Tell whether the file of this name, which exists, has the item's bytes."""

    def apply(self, step: PushStep) -> None:
        """Make the changes in order."""


@dataclass(frozen=True)
class Difference:
    added: list[str]
    replaced: list[str]
    removed: list[str]
    unchanged: int
    card: str
    steps: list[PushStep]


def _differing(
    target: PushTarget, items: Sequence[NewFile], present: Collection[str]
) -> list[NewFile]:
    with progress("Comparing", len(items), "files") as advance:

        def differs(item: NewFile) -> bool:
            same = item.name in present and (item.size is None or target.holds(item))
            advance(1)
            return not same

        return list(itertools.compress(items, pool.each(differs, items, _COMPARED_AT_ONCE)))


def _is_small(items: Sequence[NewFile]) -> bool:
    """Tell whether `items` are few enough bytes to send again if their one commit fails."""
    guess = _ONE_COMMIT_BYTES // 16
    return sum(guess if item.size is None else item.size for item in items) <= _ONE_COMMIT_BYTES


def _either(old: Metadata, new: Metadata) -> Metadata:
    """Join the configs of two cards, since an unfinished push may have left either card."""
    configs = old.get("configs", [])
    return old | {"configs": configs + [c for c in new.get("configs", ()) if c not in configs]}


def _last_manifest(target: PushTarget, ledger: Ledger) -> Manifest | None:
    """Read the manifest of the last push, or what an unfinished one has left untouched."""
    if MANIFEST in target.names() and MANIFEST in ledger.files:
        with contextlib.suppress(DataError):  # a damaged one is replaced
            return read_manifest(target.url)
    return ledger.untouched


def _finished_configs(target: PushTarget, ledger: Ledger) -> list[Metadata]:
    """List the configs that earlier pushes wrote, less those that an unfinished one only began."""
    configs: list[Metadata] = ledger.metadata.get("configs", [])
    if INCOMPLETE not in target.names():
        return configs
    card = target.read(CARD).decode(errors="replace") if CARD in target.names() else ""
    return [one for one in configs if all(file["path"] in card for file in one["data_files"])]


def _with_unnamed(
    named: Publication, target: PushTarget, ledger: Ledger, owned: Collection[str]
) -> tuple[Publication, Manifest | None]:
    """Add what can stay of earlier pushes. Also describe the splits that will not be touched."""
    previous = _last_manifest(target, ledger)
    whole = unnamed.with_kept_splits(named, previous, owned)
    same = unnamed.unchanged_splits(previous, whole.manifest)
    configs = _finished_configs(target, ledger)
    whole = unnamed.with_kept_configs(whole, configs, same, owned, target.url)
    if not whole.kept:
        return named, None
    splits = {
        split: sources
        for split, sources in whole.manifest.splits.items()
        if split in same or split not in named.manifest.splits
    }
    return whole, replace(whole.manifest, splits=splits)


def compare(named: Publication, target: PushTarget, prune: bool = False) -> Difference:
    """Work out the steps that bring `target` to the state of `named`. Nothing is written.

    Without `prune`, what earlier pushes wrote and `named` does not replace is kept, or refused.
    """
    present = set(target.names())
    old = Ledger(frozenset(), {})
    if LEDGER in present:
        old = parse_ledger(target.read(LEDGER), f"{target.name}/{LEDGER}")
    owned = (old.files | {INCOMPLETE}) & present if LEDGER in present else set()
    publication, untouched = (named, None) if prune else _with_unnamed(named, target, old, owned)
    wanted = {*(item.name for item in publication.items), *publication.kept, MANIFEST}
    stale = sorted(owned - wanted - {INCOMPLETE})
    if not prune:
        unnamed.refuse_deleting(stale, named, target.name)
    generated = render_card(
        publication.manifest, target.repo_id, publication.configs, publication.about
    )
    writing, card_name = publication.writing, f"{target.name}/{CARD}"
    if CARD in present:
        writing = owners_part(target.read(CARD), old.metadata, card_name).over(writing)
    card = merge_card(generated, writing, card_name)

    manifest = NewFile.of_bytes(MANIFEST, publication.manifest.to_bytes())
    data = _differing(target, publication.items, present)
    last = _differing(target, [NewFile.of_bytes(CARD, card.encode()), manifest], present)
    written = {item.name for item in data + last}
    commit.refuse_foreign(target.name, (written | {INCOMPLETE}) & present, owned | {CARD})
    ours = (owned | written) & wanted
    metadata = split_card(generated)[0]

    def ledger(*more: str) -> NewFile:
        return NewFile.of_bytes(LEDGER, Ledger(frozenset({*ours, *more}), metadata).to_bytes())

    late = [name for name in stale if is_parquet_file(name)]
    early: list[Upload] = [name for name in stale if not is_parquet_file(name)]
    unmark = [INCOMPLETE] if INCOMPLETE in present else []
    final: list[Upload] = [*last, *late, *_differing(target, [ledger()], present), *unmark]
    if len(early) + len(data) + len(final) <= target.atomic and _is_small(data):
        steps = [PushStep(_PUBLISH, [*early, *data, *final], together=True)]
    else:
        claimed = frozenset(owned - {INCOMPLETE} | ours)
        claim = Ledger(claimed, _either(old.metadata, metadata), untouched)
        last = [item for item in last if item is not manifest] + [manifest]
        at_once = len(late) + len(last) + 2 <= target.atomic or not late
        closing: list[Upload] = [*last, *late, ledger()] if at_once else [*last, ledger(*late)]
        if MANIFEST in present:
            early.insert(0, MANIFEST)
        changes = commit.under_marker(
            _NOTICE,
            [*early, *data, *closing],
            marked=INCOMPLETE in present,
        )
        claiming = _differing(target, [NewFile.of_bytes(LEDGER, claim.to_bytes())], present)
        cut = len(changes) - len(closing) - 1
        steps = [
            PushStep("Upload data; the dataset is incomplete", [*claiming, *changes[:cut]]),
            PushStep(_PUBLISH, changes[cut:], together=True),
        ]
        if not at_once:
            steps.append(
                PushStep("Remove Parquet files that are no longer used", [*late, ledger()])
            )
    return Difference(
        added=sorted(written - present),
        replaced=sorted(written & present),
        removed=stale,
        unchanged=len((wanted | {CARD}) - written),
        card=card,
        steps=[step for step in steps if step.changes],
    )
