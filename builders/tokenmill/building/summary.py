"""What a build returns and prints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tokenmill.building.build import Build
from tokenmill.building.feed import is_reserve
from tokenmill.building.results import Outcome
from tokenmill.building.task import BY_HASH, COPIES
from tokenmill.counts import format_bytes
from tokenmill.formats.manifest import Manifest
from tokenmill.parallel.units import part_is_done
from tokenmill.report import log, printable, table
from tokenmill.splits import TRAIN, VALIDATION

_SHOWN = 5
_DROPPED = {
    "empty": "empty documents were dropped",
    "null": "rows with null or missing text were dropped",
    "filtered": "rows were dropped by filters",
    "surrogates": "lone surrogates were replaced by U+FFFD",
    "padding": "ids were dropped as padding, by their attention_mask",
    COPIES: "copies of held-out documents were dropped from train",
    BY_HASH: "documents were kept out of train by the hash that makes another source's validation",
}


@dataclass(frozen=True)
class BuildResult:
    """The dataset's path, usable wherever a path is, with its counts by split and source."""

    path: str
    tokens: dict[str, dict[str, int]] = field(default_factory=dict)
    documents: dict[str, dict[str, int]] = field(default_factory=dict)
    summary: str = ""

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.summary


def summarise_part(out: str, units: int) -> BuildResult:
    summary = part_is_done(f"in {printable(out)}", units)
    return BuildResult(out, summary=summary)


def summarise(
    build: Build, out: str, manifest: Manifest, outcomes: Sequence[Outcome], seconds: float
) -> BuildResult:
    """Describe a finished build. There are no `outcomes` if the dataset was up to date."""
    splits = manifest.splits
    rows = [
        [split, name, f"{source.tokens:,}", f"{source.documents:,}", f"{len(source.shards):,}"]
        for split, sources in splits.items()
        for name, source in sources.items()
    ]
    size = format_bytes(sum(manifest.shard_files().values()))
    state = f"Built {out} in {seconds:.1f} s" if outcomes else f"{out} is up to date"
    lines = [
        f"{state}: {size} of {manifest.dtype} shards.",
        table([["split", "source", "tokens", "documents", "shards"], *rows], left=2),
        _how(manifest, sum((outcome.work for outcome in outcomes), Counter())),
        *(f"{count:,} {_DROPPED[kind]}." for kind, count in manifest.dropped.items()),
        *_kept(manifest),
        *_masks(manifest),
        *_spelling(sum(outcome.spelling for outcome in outcomes)),
        *build.notes[:_SHOWN],
        *_some("Files that were not read", build.passed_over, ", "),
        *_some("Skipped, as manifest.json records", manifest.losses, "\n  "),
    ]
    notes = (note for outcome in outcomes for drops in outcome.drops for note in drops.notes)
    for note in list(dict.fromkeys(notes))[:_SHOWN]:
        log.warning("%s", note)
    for warning in _shortfalls(build, manifest):
        log.warning("%s", warning)
    return BuildResult(
        out,
        {split: {name: s.tokens for name, s in of.items()} for split, of in splits.items()},
        {split: {name: s.documents for name, s in of.items()} for split, of in splits.items()},
        printable("\n".join(lines)),
    )


def _how(manifest: Manifest, work: Counter[str]) -> str:
    if manifest.verbatim:
        if manifest.options.get("add_eos"):
            return f"The ids were copied, with EOS {manifest.eos_id} added where it was missing."
        dropped = "" if manifest.dropped else ", nothing dropped"
        return f"The ids were copied as they are: no EOS added{dropped}."
    bos = "" if manifest.bos_id is None else f"BOS {manifest.bos_id}, "
    eos = "no EOS" if manifest.eos_id is None else f"EOS {manifest.eos_id}"
    engines = ", ".join(f"{engine} for {count:,}" for engine, count in work.most_common())
    return f"Tokenizer {manifest.tokenizer_name}: {manifest.vocab_size:,} ids, {bos}{eos}." + (
        f" Engine: {engines} documents." if engines else ""
    )


def _kept(manifest: Manifest) -> list[str]:
    columns = (f"{n} ({kind})" for types in manifest.kept.values() for n, kind in types.items())
    return [f"Columns: {', '.join(dict.fromkeys(columns))}."] if manifest.kept else []


def _masks(manifest: Manifest) -> list[str]:
    reading = manifest.options.get("reading", {}).values()
    fields = dict.fromkeys(name for settings in reading for name in settings.get("masks", ()))
    shares = [
        f"{source.target_tokens / source.tokens:.1%} of {split}/{name}"
        for split, sources in manifest.splits.items()
        for name, source in sources.items()
        if source.target_tokens < source.tokens
    ]
    origin = f", from {', '.join(fields)}" if fields else ""
    return [f"Loss mask{origin}. The targets are {', '.join(shares)}."] if shares else []


def _spelling(documents: int) -> list[str]:
    note = (
        f"{documents:,} documents spell out a special token, which was tokenised as plain text. "
        "To store it as its id, pass --allow-special TOKEN."
    )
    return [note] if documents else []


def _some(title: str, items: Sequence[str], between: str) -> list[str]:
    """Make a line that lists the first few items, or no line if there are none."""
    distinct = list(dict.fromkeys(items))
    shown = distinct[:_SHOWN]
    if len(distinct) > _SHOWN:
        shown.append(f"and {len(distinct) - _SHOWN:,} more")
    after_title = between.lstrip(",")
    return [f"{title}:{after_title}{between.join(shown)}"] if shown else []


def _shortfalls(build: Build, manifest: Manifest) -> list[str]:
    found = []
    for feed in build.feeds:
        for dest, cap in feed.caps.items():
            if is_reserve(dest.split):
                continue
            source = manifest.splits.get(dest.split, {}).get(dest.source)
            tokens = source.tokens if source else 0
            if source and tokens and not source.target_tokens:
                found.append(f"No token of {dest} is a target: its mask is 0 throughout.")
            if dest.split == TRAIN and cap and tokens < cap:
                found.append(
                    f"The source {dest.source} ran out at {tokens:,} tokens, short of its share "
                    f"of {cap:,}. Nothing was repeated."
                )
            elif not source and cap != 0 and dest.split == VALIDATION:
                found.append(
                    f"The validation split of {dest.source} is empty: no document fell to it. "
                    "Add text, or raise --val-ratio."
                )
            elif not source and cap != 0:
                found.append(f"The {dest.split} split of {dest.source} has no documents.")
    return found
