"""What a view removed: the counts of each command, and its first removals with their evidence."""

import difflib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.curate.removed import SCHEMA, read_removed
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.view import View
from tokenmill.search.passages import Passage
from tokenmill.tokenizer import TokenizerSpec
from tokenmill.tokens.compose import with_bounds

TOKENS_SHOWN = 400
_BEFORE = 40  # tokens shown before a match, a cut or a difference
_EXAMPLES = 8  # of each reason of each command


class Only(NamedTuple):
    """The split and the source that a page was narrowed to, if any."""

    split: str | None = None
    source: str | None = None


class Example(NamedTuple):
    row: dict[str, Any]  # of `removed.parquet`
    passage: Passage
    twin: Passage | None
    same_tokens: int | None  # with which a duplicate and its twin begin


@dataclass
class Removal:
    """What went for one reason. `command` is its place among the view's, if that is known."""

    command: int | None
    reason: str
    documents: int  # or cuts, if the reason is `passage`
    rows_here: int = 0  # of `removed.parquet`, in the sources that the page shows
    examples: list[Example] = field(default_factory=list)


def removals(corpus: Corpus, only: Only, spec: TokenizerSpec | None) -> list[Removal]:
    """List the removals of a view. The examples come from `only` the split and source named."""
    if corpus.view is None or corpus.base is None:
        return []
    found, evidence = _groups(corpus.view), _Evidence(corpus.base, spec)
    bases, seen = _bases(corpus, only), Counter[str]()
    for batch in read_removed(corpus):
        is_here = np.zeros(len(batch), np.bool_)
        for split, names in bases.items():
            is_here |= _among(batch["split"], [split]) & _among(batch["source"], names)
        for reason in corpus.view.removed:
            # The file has the commands' rows in turn, so their counts tell whose each row is.
            places, start = np.flatnonzero(_among(batch["reason"], [reason])), -seen[reason]
            seen[reason] += len(places)
            groups = [group for group in found if group.reason == reason]
            for group in groups:
                stop = len(places) if group is groups[-1] else start + group.documents
                own, start = places[max(start, 0) : max(stop, 0)], stop
                own = own[is_here[own]]
                group.rows_here += len(own)
                rows = batch.take(own[: _EXAMPLES - len(group.examples)]).to_pylist()
                group.examples += map(evidence.example, rows)
    return found


def _among(column: pa.Array, words: list[str]) -> NDArray[np.bool_]:
    return np.asarray(pc.is_in(column, pa.array(words, pa.string())))


def _groups(view: View) -> list[Removal]:
    """Make a group for each command and reason, or for each reason if rows cannot be told apart.

    A view of version 2 has no counts by command, and a joined document has a row for each part.
    """
    has_joined = any(
        word.startswith("--concat-by") for words in view.commands[:-1] for word in words
    )
    if has_joined or len(view.removed_by) < len(view.commands):
        return [Removal(None, reason, gone[0]) for reason, gone in view.removed.items()]
    return [
        Removal(command, reason, gone[0])
        for command, removed in enumerate(view.removed_by)
        for reason, gone in removed.items()
    ]


def _bases(corpus: Corpus, only: Only) -> dict[str, list[str]]:
    """Name the sources of the base whose removals the page shows, by split."""
    assert corpus.view is not None and corpus.base is not None
    found = {}
    for split in corpus.base.splits if only == Only() else corpus.splits:
        own = corpus.view.splits.get(split, {}).get(only.source or "")
        found[split] = own.bases if own else list(corpus.base.splits[split])
    return found


class _Evidence:
    """Reads a removed document and its twin from the base, and marks what the row is about."""

    def __init__(self, base: Corpus, spec: TokenizerSpec | None) -> None:
        self._base, self._spec = base, spec
        self._indexed: dict[tuple[str, str], Tokens] = {}

    def example(self, row: dict[str, Any]) -> Example:
        row = dict.fromkeys(SCHEMA.names) | row  # an older file lacks some columns
        own, twin = self._document(row["split"], row["source"], row["document"]), None
        if row["twin_document"] is not None and not row["twin_path"]:
            twin = self._document(row["twin_split"], row["twin_source"], row["twin_document"])
        if row["offset"] is not None:
            size = 0 if row["stop"] is None else row["stop"] - row["offset"]
            if twin and row["twin_offset"] is not None:
                twin = _around(twin, row["twin_offset"], size)
            return Example(row, _around(own, row["offset"], size), twin, None)
        if twin and row["twin_offset"] is not None:  # it went for its repeated passages
            return Example(row, own, _around(twin, row["twin_offset"], 0), None)
        return Example(row, *_differences(own, twin)) if twin else Example(row, own, None, None)

    def _document(self, split: str, source: str, number: int) -> Passage:
        if (split, source) not in self._indexed:
            self._indexed[split, source] = with_bounds(self._base.splits[split][source])
        return Passage.of_document(self._indexed[split, source], number, self._spec, TOKENS_SHOWN)


def _around(document: Passage, offset: int, size: int) -> Passage:
    """Mark `size` tokens from `offset` on, and begin a little before them."""
    start = document.start + offset
    marks = (range(start, start + size),)
    return replace(document, start=max(start - _BEFORE, document.start), marks=marks)


def _differences(one: Passage, other: Passage) -> tuple[Passage, Passage, int]:
    """Begin both a little before their first difference, and mark what only one of them has."""
    ids = [each.tokens[each.start : each.stop] for each in (one, other)]
    shorter = min(map(len, ids))
    same = int(np.append(ids[0][:shorter] != ids[1][:shorter], True).argmax())
    if same == len(ids[0]) == len(ids[1]):
        return one, other, same
    # More is compared than is shown, since what lies at the end of a stretch seems to differ.
    a, b = (each[same : same + 2 * TOKENS_SHOWN].tolist() for each in ids)
    edits = difflib.SequenceMatcher(None, a, b, autojunk=False).get_opcodes()

    def marked(document: Passage, ranges: Iterator[tuple[int, int]]) -> Passage:
        at = document.start + same
        marks = tuple(range(at + low, at + high) for low, high in ranges)
        return replace(document, start=max(at - _BEFORE, document.start), marks=marks)

    own = marked(one, ((low, high) for kind, low, high, _, _ in edits if kind != "equal"))
    twin = marked(other, ((low, high) for kind, _, _, low, high in edits if kind != "equal"))
    return own, twin, same
