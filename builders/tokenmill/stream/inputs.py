"""Open a stream's `data` as named sources, and work out what each weighs."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

from tokenmill import storage
from tokenmill.errors import StorageError, UsageError
from tokenmill.formats.agreement import refuse_mixed_tokenizers
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.order.weights import check_sources, replace_weights, shares_of
from tokenmill.report import log
from tokenmill.splits import VALIDATION, Naming
from tokenmill.storage import HubAddress
from tokenmill.storage.checksums import digest
from tokenmill.stream.restrict import RestrictingView
from tokenmill.stream.spec import StreamSpec
from tokenmill.stream.token_ranges import TokenRanges
from tokenmill.tokens.open import open_corpus

T = TypeVar("T")

Location = str | os.PathLike[str]
Entry = Location | Sequence[Location] | Tokens
Data = Entry | Mapping[str, Entry]


@dataclass(frozen=True)
class OpenedSource:
    """One source, as it was opened."""

    name: str
    tokens: Tokens
    entry: str  # its key in a dict of data, else ""
    weight: Fraction | None  # from its manifest
    tokenizer: str | None  # a location that `load_tokenizer` takes
    revision: str | None  # hf://datasets/OWNER/NAME@COMMIT
    view: str | None = None  # the location of the view that it is a source of
    aliases: tuple[str, ...] = ()  # names that it shares with its copies, or with its original
    removals: tuple[tuple[int, TokenRanges], ...] = ()  # what `restrict` takes out, by first step


def open_inputs(
    data: Data, spec: StreamSpec, revisions: Iterable[str] = (), naming: Naming | None = None
) -> list[OpenedSource]:
    """Open every source, in name order.

    A Hub repo that is among `revisions` opens at that commit. `naming` replaces the spec's rule
    for the names of files.
    """
    entries = dict(data) if isinstance(data, Mapping) else {"": data}
    if isinstance(data, Mapping) and not (data and all(isinstance(k, str) and k for k in data)):
        raise UsageError('A dict of data needs a name for each entry, as in {"web": "data/web"}.')
    revisions = list(revisions)
    inputs: dict[str, OpenedSource] = {}
    for entry, where in entries.items():
        corpus = open_entry(where, spec, revisions, naming)
        split = corpus.split_named(spec.split or _held_out(corpus))
        found, originals = corpus.sources(spec.split or split), _originals(corpus)
        view = storage.shown(corpus.location) if corpus.view else None
        hub = HubAddress.parse(corpus.location)
        for source, tokens in found.items():
            name = entry if entry and list(found) == ["default"] else f"{entry}/{source}"
            name = name.removeprefix("/") if not entry else name
            if name in inputs:
                raise UsageError(f"Two sources would be called {name!r}. Rename one of them.")
            weight = corpus.weights.get(source, Fraction(0)) if corpus.weights else None
            revision = hub.root.url if hub and hub.revision else None
            shape = f"{split} {source} {len(tokens)} {tokens.num_documents}" if originals else ""
            aliases = tuple(sorted(digest(f"{one} {shape}".encode()) for one in originals))
            inputs[name] = OpenedSource(
                name, tokens, entry, weight, corpus.tokenizer, revision, view, aliases
            )
    chosen = [inputs[name] for name in sorted(inputs)]
    if spec.source is not None:
        chosen = _named(chosen, spec.source)
        if len(chosen) == 1:
            chosen = [dataclasses.replace(chosen[0], weight=None)]
    refuse_mixed_tokenizers([(repr(one.name), one.tokens.info) for one in chosen])
    for step, views in spec.restrict.items():
        for where in views:
            corpus = open_entry(where, dataclasses.replace(spec, train_on_all=False), revisions)
            if (narrowed := restricted(chosen, corpus, step, spec)) is None:
                raise UsageError(
                    f"restrict names the view {storage.shown(corpus.location)}, which holds none "
                    "of this stream's sources. Make the view from the very data that the stream "
                    "reads, and not from its original or a copy."
                )
            chosen = narrowed
    return chosen


def restricted(
    inputs: list[OpenedSource], view: Corpus, step: int, spec: StreamSpec
) -> list[OpenedSource] | None:
    """Note in each source what `view` lacks of it. None if the view is of other data."""
    restricting = RestrictingView(view, spec.split or VALIDATION, spec.cache)
    found = [restricting.lacks_of(one.tokens) for one in inputs]
    if all(ranges is None for ranges in found):
        return None
    return [
        dataclasses.replace(one, removals=(*one.removals, (step, ranges)))
        if ranges is not None and ranges.tokens
        else one
        for one, ranges in zip(inputs, found, strict=True)
    ]


def _originals(corpus: Corpus) -> list[str]:
    """List the identities of a view or built dataset, and of what it was copied from in order.

    A copy that dropped or added anything has another number of tokens or documents.
    """
    manifest = corpus.manifest
    if corpus.view and corpus.base and all(w[1:2] == ["annotate"] for w in corpus.view.commands):
        return [corpus.identity(), *_originals(corpus.base)]  # it adds columns, and nothing else
    if manifest is None:
        return [corpus.identity()] if corpus.view else []
    if manifest.options.get("tokens"):  # a budget takes its input in another order
        return [corpus.identity()]
    # A copy of tokens lists no files, and has its original's identity as the revision.
    copied = [one.revision for one in manifest.inputs if not (one.files or one.repo)]
    copied += [one.get("revision") for one in manifest.options.get("copied_from", ())]
    return [corpus.identity(), *filter(None, copied)]


def follows_a_branch(data: Data) -> bool:
    """Say whether opening `data` again could give another commit of a Hub repo."""
    return any(map(_branch, data.values() if isinstance(data, Mapping) else [data]))


def shares(
    inputs: list[OpenedSource], rows: Callable[[str], int], weights: Mapping[str, Fraction] | None
) -> tuple[Fraction, ...]:
    """Work out each source's share of rows: from `weights`, else its manifest, else its size.

    `rows` counts a source's rows, which may take a scan, so it is asked only where it matters.
    """
    names = [one.name for one in inputs]
    entries: dict[str, dict[str, Fraction]] = {}
    for one in inputs:
        entries.setdefault(one.entry, {})[one.name] = one.weight or Fraction(0)
    for entry, own in entries.items():
        if not any(own.values()) and (weights is None or weights.get(entry)):
            own.update({name: Fraction(rows(name)) for name in own})
    found: dict[str, Fraction] = {}
    if weights is None:
        for own in entries.values():
            size = sum(map(rows, own)) if len(entries) > 1 else 1
            found |= {name: size * share for name, share in shares_of(own).items()}
    else:
        entries.pop("", None)
        found = replace_weights(weights, names, entries)
    found = shares_of(found)
    if left_out := [name for name in names if name not in found]:
        log.info("These sources have no weight, so they are left out: %s", ", ".join(left_out))
    return tuple(found.get(name, Fraction(0)) for name in names)


def by_source(
    inputs: list[OpenedSource], given: T | Mapping[str, T | None] | None
) -> list[T | None]:
    """Return each source's value of an option that is one for all, or a dict by name.

    A value for a dataset goes to those of its sources that have none of their own.
    """
    if not isinstance(given, Mapping):
        return [given] * len(inputs)
    names = dict.fromkeys(one.name for one in inputs)
    entries = {one.entry for one in inputs if one.entry}
    check_sources([name for name in given if name not in entries], names)
    return [given.get(one.name, given.get(one.entry)) for one in inputs]


def _named(inputs: list[OpenedSource], name: str) -> list[OpenedSource]:
    """Pick the source of this name, or else the sources nested under it."""
    found = [one for one in inputs if one.name == name]
    found = found or [one for one in inputs if name and one.entry == name]
    if not found:
        check_sources([name], [one.name for one in inputs])
    return found


def _branch(where: Entry) -> HubAddress | None:
    hub = HubAddress.parse(where)
    return hub if hub and not hub.is_pinned else None


def open_entry(
    where: Entry, spec: StreamSpec, revisions: list[str], naming: Naming | None = None
) -> Corpus:
    """Open one dataset with the stream's options, as `open_inputs` does."""
    options: dict[str, Any] = {
        "dtype": spec.dtype,
        "eos_id": spec.eos_id,
        "partial": spec.partial,
        "cache": spec.cache,
        "naming": naming or Naming.of(spec.train_on_all),
    }
    if hub := _branch(where):
        for pinned in map(HubAddress.parse, revisions):
            if pinned and pinned.site_path == hub.site_path:
                try:
                    return open_corpus(hub.at(pinned.revision).url, **options)
                except StorageError as error:
                    # History may have been squashed. Identities decide whether that matters.
                    log.warning("%s Trying %s instead.", error, where)
    return open_corpus(where, **options)


def _held_out(corpus: Corpus) -> str:
    """Name the split to evaluate on: validation, unless the user named a single file."""
    return str(getattr(corpus, "also", "validation"))
