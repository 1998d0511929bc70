"""Open a stream's `data` as named sources, and work out what each weighs."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

from tokenmill.errors import StorageError, UsageError
from tokenmill.formats.agreement import refuse_mixed_tokenizers
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.order.weights import check_sources, replace_weights, shares_of
from tokenmill.report import log
from tokenmill.storage import HubAddress
from tokenmill.stream.spec import StreamSpec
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


def open_inputs(data: Data, spec: StreamSpec, revisions: Iterable[str] = ()) -> list[OpenedSource]:
    """Every source in name order. A Hub repo that is among `revisions` opens at that commit."""
    entries = dict(data) if isinstance(data, Mapping) else {"": data}
    if isinstance(data, Mapping) and not (data and all(isinstance(k, str) and k for k in data)):
        raise UsageError('A dict of data needs a name for each entry, as in {"web": "data/web"}.')
    revisions = list(revisions)
    inputs: dict[str, OpenedSource] = {}
    for entry, where in entries.items():
        corpus = _open(where, spec, revisions)
        found = corpus.sources(spec.split or _held_out(corpus))
        hub = HubAddress.parse(corpus.location)
        for source, tokens in found.items():
            name = entry if entry and list(found) == ["default"] else f"{entry}/{source}"
            name = name.removeprefix("/") if not entry else name
            if name in inputs:
                raise UsageError(f"Two sources would be called {name!r}. Rename one of them.")
            weight = corpus.weights.get(source, Fraction(0)) if corpus.weights else None
            revision = hub.root.url if hub and hub.revision else None
            inputs[name] = OpenedSource(name, tokens, entry, weight, corpus.tokenizer, revision)
    chosen = [inputs[name] for name in sorted(inputs)]
    if spec.source is not None:
        chosen = _named(chosen, spec.source)
        if len(chosen) == 1:
            chosen = [dataclasses.replace(chosen[0], weight=None)]
    refuse_mixed_tokenizers([(repr(one.name), one.tokens.info) for one in chosen])
    return chosen


def follows_a_branch(data: Data) -> bool:
    """Whether opening `data` again could give another commit of a Hub repo."""
    return any(map(_branch, data.values() if isinstance(data, Mapping) else [data]))


def shares(
    inputs: list[OpenedSource], rows: Callable[[str], int], weights: Mapping[str, Fraction] | None
) -> tuple[Fraction, ...]:
    """Each source's share of rows. Without `weights`: its manifest's, else by size.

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
    """Each source's value of an option that is one for all, or a dict by name.

    A value for a dataset goes to those of its sources that have none of their own.
    """
    if not isinstance(given, Mapping):
        return [given] * len(inputs)
    names = dict.fromkeys(one.name for one in inputs)
    entries = {one.entry for one in inputs if one.entry}
    check_sources([name for name in given if name not in entries], names)
    return [given.get(one.name, given.get(one.entry)) for one in inputs]


def _named(inputs: list[OpenedSource], name: str) -> list[OpenedSource]:
    """The source of this name, or else the sources nested under it."""
    found = [one for one in inputs if one.name == name]
    found = found or [one for one in inputs if name and one.entry == name]
    if not found:
        check_sources([name], [one.name for one in inputs])
    return found


def _branch(where: Entry) -> HubAddress | None:
    hub = HubAddress.parse(where)
    return hub if hub and not hub.is_pinned else None


def _open(where: Entry, spec: StreamSpec, revisions: list[str]) -> Corpus:
    options: dict[str, Any] = {
        "dtype": spec.dtype,
        "eos_id": spec.eos_id,
        "partial": spec.partial,
        "cache": spec.cache,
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
    """A file that the user picked out is meant, whatever its name. A folder's train never is."""
    return str(getattr(corpus, "also", "validation"))
