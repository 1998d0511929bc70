"""What a build reads, whatever the input is: feeds, made of units, which yield `Documents`.

Files, tokens and Python datasets each say only what their units are. `plan_feeds` then decides how
much of each feed is wanted, and in what order it is read.

A destination is one split of one source: a folder of shards. A feed has a main destination for each
of its sources, and text may send a share of its documents to the validation split beside it. Every
unit writes its own shards in each destination, so units need nothing from each other.
Held-out documents that no split stores in full also go to a split of the reserve (`reserve.py`).
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from tokenmill.building.sampling import Sample
from tokenmill.building.spec import VAL_TOKENS, BuildSpec
from tokenmill.documents import ReadReport
from tokenmill.documents.documents import Documents
from tokenmill.documents.kept import KeptFields
from tokenmill.documents.reading import Render
from tokenmill.errors import UsageError
from tokenmill.formats.manifest import InputFile, InputRecord
from tokenmill.order import derive_key, permute
from tokenmill.order.weights import divide
from tokenmill.splits import TRAIN, VALIDATION, is_held_out
from tokenmill.storage import File
from tokenmill.tokens.held_out import RESERVE

Shares = Mapping[str, Fraction]
NOT_HASHED = ""  # stands for the hash of a local file of which a sample took only the start


def in_reserve(split: str) -> str:
    """Name a split of the reserve. The name is its folder's path, as that of any split is."""
    return f"{RESERVE}/{split}"


def is_reserve(split: str) -> bool:
    return split.startswith(RESERVE)


class Destination(NamedTuple):
    """One split of one source: a folder of shards."""

    split: str
    source: str

    def __str__(self) -> str:
        return f"{self.split}/{self.source}"


Caps = Mapping[Destination, int | None]  # tokens wanted; None is all there are


class Unit(Protocol):
    """A slice of the input that depends on the input alone."""

    @property
    def size(self) -> int:
        """The number of input bytes that it covers."""

    @property
    def key(self) -> str:
        """A name for this slice of the input. Work records hash it, so it may not change."""

    def read(self, report: ReadReport) -> Generator[dict[str, Documents], None, None]:
        """Yield documents by source, a few MB at a time."""

    @property
    def files(self) -> Sequence[str]:
        """The names of the files that it reads."""
        return ()

    def hashes(self) -> list[InputFile]:
        """Hash each piece of a file that the unit covers."""
        return []

    def hashes_if_cut_short(self) -> list[InputFile] | None:
        """Return what stands for `hashes` if a cap ends the reading early, or None for the same."""
        return None

    def expecting(self, tokens: int) -> "Unit":
        """Return this unit, set to fetch ahead no more than `tokens` are likely to need."""
        return self

    def for_task(self) -> "Unit":
        """Return this unit with the facts that a worker cannot look up, such as line numbers."""
        return self

    def rendering(self, render: Render) -> "Unit":
        """Return this unit, set to turn its conversations into text with `render`."""
        return self

    def prefetch(self) -> None:
        """Start fetching the whole unit in the background, since it will be read next."""
        return


@dataclass(frozen=True)
class Feed:
    """The units of one split of an input."""

    origin: InputRecord  # for the manifest, which adds the files that were read
    split: str
    sources: Sequence[str]
    units: Sequence[Unit]
    is_text: bool
    files: Sequence[File] = ()
    is_chat: bool = False  # its text is conversations
    settings: dict[str, Any] = field(default_factory=dict)  # what else decides its documents
    kept: Mapping[str, pa.DataType] = field(default_factory=dict)  # its documents' Arrow columns
    fixed_order: bool = False
    sample: Sample | None = None  # how a budget is spread over its units, which are in that order
    in_memory: bool = False  # a Python object: it stays in this process, and may change unseen
    revisions: Mapping[str, str] = field(default_factory=dict)  # that a rerun must keep to
    hashed_validation: bool = False  # its sources have no validation data of their own
    # `plan_feeds` sets these.
    caps: Caps = field(default_factory=dict)  # of every destination
    val_ratio: float = 0  # the share of its documents that a hash takes out of training

    @property
    def size(self) -> int:
        return sum(unit.size for unit in self.units)

    @property
    def capped(self) -> bool:
        return any(cap is not None for cap in self.caps.values())


def keep_settings(kept: KeptFields) -> dict[str, Any]:
    """Record the kept columns and their types, which a rerun must not change."""
    columns = [f"{name}={field} ({kept[name]})" for name, field in kept.columns.items()]
    return {"keep": columns} if kept.is_wanted else {}


def mask_settings(fields: Sequence[str]) -> dict[str, Any]:
    """Describe the mask fields that ids come with, which a rerun must not change."""
    return {"masks": list(fields)} if fields else {}


def by_split(feeds: Sequence[Feed]) -> list[Feed]:
    """Group feeds by split. Work records are filed under a feed's place in this order."""
    splits = list(dict.fromkeys(feed.split for feed in feeds))
    return sorted(feeds, key=lambda feed: splits.index(feed.split))


def plan_feeds(feeds: Sequence[Feed], weights: Shares | None, spec: BuildSpec) -> list[Feed]:
    """Give each feed its caps and its order. Under a budget, every split is bounded."""
    reserve = [feed for feed in feeds if is_reserve(feed.split)]
    feeds = [feed for feed in feeds if not is_reserve(feed.split)]
    splits = dict.fromkeys(feed.split for feed in feeds)
    if spec.tokens and TRAIN not in splits:
        raise UsageError(
            f"--tokens bounds the train split, and the input has only {', '.join(splits)}. "
            "Leave it out, or name the split train."
        )
    shares = {split: _shares(feeds, split, weights) for split in splits}
    # A document that one source holds out by its hash may lie in any other too.
    by_hash = any(feed.split == TRAIN and feed.hashed_validation for feed in feeds)
    planned = []
    for feed in feeds:
        if feed.split == TRAIN:
            caps = _caps(feed, TRAIN, spec.tokens, shares[TRAIN])
            if by_hash and spec.val_ratio:
                feed = replace(feed, val_ratio=spec.val_ratio)
                if feed.hashed_validation:
                    caps |= _caps(feed, VALIDATION, spec.val_tokens, shares[TRAIN])
                if spec.val_tokens or not feed.hashed_validation:
                    caps |= _caps(feed, in_reserve("by.hash"), None, {})
            feed = replace(feed, units=_in_reading_order(feed, spec))
        elif feed.split == VALIDATION and not spec.val_ratio:
            reserve.append(replace(feed, split=in_reserve(feed.split)))
            continue
        elif feed.is_text and feed.files:  # a holdout file may be huge, so it is always bounded
            caps = _caps(feed, feed.split, spec.val_tokens or VAL_TOKENS, shares[TRAIN])
        else:
            total = spec.val_tokens or (VAL_TOKENS if spec.tokens else None)
            caps = _caps(feed, feed.split, total, shares[feed.split])
        planned.append(feed := replace(feed, caps=caps))
        if feed.capped and is_held_out(feed.split):
            reserve.append(replace(feed, split=in_reserve(feed.split)))
    if spec.exact or TRAIN not in splits:
        return planned
    return planned + [replace(feed, caps=_caps(feed, feed.split, None, {})) for feed in reserve]


def _shares(feeds: Sequence[Feed], split: str, weights: Shares | None) -> Shares:
    """Give each source's weight in a split, or else the size of its input."""
    found: dict[str, Fraction] = {}
    for feed in feeds:
        if feed.split == split:
            size = feed.size if feed.is_text and feed.files else feed.size or 1
            by_size = Fraction(size, len(feed.sources))
            found |= {n: weights.get(n, Fraction(0)) if weights else by_size for n in feed.sources}
    return found


def _caps(
    feed: Feed, split: str, total: int | None, shares: Shares
) -> dict[Destination, int | None]:
    amounts = {} if total is None else divide(total, shares)
    return {Destination(split, name): amounts.get(name) for name in feed.sources}


def _in_reading_order(feed: Feed, spec: BuildSpec) -> Sequence[Unit]:
    """Shuffle the units under a budget, because the first files of a crawl are a biased sample."""
    count = len(feed.units)
    if spec.tokens is None or spec.in_order or feed.fixed_order or feed.sample or not count:
        return feed.units
    order = permute(np.arange(count), count, derive_key(spec.seed, "units", feed.origin.name))
    return [feed.units[number] for number in order.tolist()]
