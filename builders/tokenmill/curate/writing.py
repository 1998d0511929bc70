"""Write a choice of documents as a view, in one pass over the base's index.

The files are staged out of sight and swapped in together, so a kill leaves the old view or none.
"""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import xxhash

from tokenmill import storage
from tokenmill.curate import removed
from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.curate.choice import Choice, Selection
from tokenmill.errors import DataError, UsageError
from tokenmill.formats import view as stored
from tokenmill.formats.manifest import MANIFEST, add_histograms
from tokenmill.formats.protocol import Offsets
from tokenmill.formats.view import REMOVED, ROWS, SUMS, View, ViewSource
from tokenmill.output.guard import Inputs
from tokenmill.output.landing import Family, Stage, land_folder, local_output
from tokenmill.report import flag, log, printable, progress, table
from tokenmill.splits import TRAIN
from tokenmill.storage import commit
from tokenmill.tokens.names import is_hidden
from tokenmill.tokens.view import checksum_of, sums_of

_FILES = Family("a view", fixed=(MANIFEST, ROWS, SUMS, REMOVED))
_SOURCES_SHOWN = 40


def view_folder(out: str | os.PathLike[str] | None, candidates: Candidates) -> str:
    """Check, before any work, that `out` is new, empty or an earlier view."""
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise UsageError("Say where to write the view: pass `out`, a folder.")
    folder = local_output(out)
    if os.path.isfile(folder):
        raise UsageError(f"{folder} is a file. --out must be a folder.")
    if os.path.realpath(folder) == os.path.realpath(candidates.corpus.location):
        raise UsageError(f"The output {folder} is also the input. Choose another --out.")
    names = [file.name for file in storage.list_files(folder) if not is_hidden(file.name)]
    if names and ROWS not in names and not commit.is_incomplete(folder):
        raise UsageError(
            f"{folder} holds {names[0]}, and is not a view. Give the view a folder of its own."
        )
    return folder


def command_words(name: str, **flags: Any) -> list[str]:
    """A command as a view records it. A list is a flag that is repeated."""
    words = ["tokenmill", name]
    for key, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False:
                words += [flag(key)] if value is True else [flag(key), str(value)]
    return words


class _SourceWriter:
    """The records of one source, whose place in the file is known from the start."""

    def __init__(self, file: BinaryIO, start: int, documents: int, widths: list[int]) -> None:
        self._file, self._at, self._widths = file, start, widths
        self._page, self._pages = stored.page_size(documents), bytearray()
        self._hash = xxhash.xxh3_64()
        self._tokens = self._documents = 0
        self._lengths: list[int] = []
        self._bases: set[int] = set()

    def add(self, lengths: Offsets, starts: Offsets, numbers: Offsets, bases: Offsets) -> None:
        own = self._tokens + np.cumsum(lengths) - lengths
        self._write(stored.encode_records([own, starts, numbers], self._widths))
        self._pages += own[-self._documents % self._page :: self._page].astype("<i8").tobytes()
        self._tokens += int(lengths.sum())
        self._documents += len(lengths)
        self._lengths = add_histograms(self._lengths, np.bincount(np.frexp(lengths)[1]).tolist())
        self._bases.update(np.flatnonzero(np.bincount(bases)).tolist())

    def finish(self, base_names: Sequence[str]) -> ViewSource:
        end = [np.array([number]) for number in (self._tokens, 0, 0)]
        self._write(stored.encode_records(end, self._widths))
        self._write(np.frombuffer(self._pages, np.uint8))
        bases = [base_names[place] for place in sorted(self._bases)]
        checksum = self._hash.hexdigest()
        return ViewSource(self._tokens, self._documents, self._lengths, bases, checksum)

    def _write(self, data: Any) -> None:
        self._file.seek(self._at)
        self._file.write(data.data)
        self._hash.update(data.data)
        self._at += data.size


class _Removals:
    """Writes down and counts the documents that go."""

    def __init__(
        self, add: Callable[[Mapping[str, Any]], None], candidates: Candidates, choice: Choice
    ) -> None:
        self._add, self._candidates, self._choice = add, candidates, choice
        self.documents: Counter[tuple[str, str]] = Counter()  # by source and reason
        self.tokens: Counter[tuple[str, str]] = Counter()

    def add(self, chunk: Chunk, gone: Offsets, numbers: Offsets) -> None:
        """`gone` are places in `chunk`, and `numbers` those documents' own in the base."""
        choice, reasons = self._choice, ~self._choice.labels[chunk.among_all][gone]
        sources, documents = self._candidates.by_base_source(numbers)
        columns = {
            "split": removed.words([TRAIN], np.zeros_like(gone)),
            "source": removed.words([*self._candidates.base.splits[TRAIN]], sources),
            "document": documents,
            "reason": removed.words(choice.reasons, reasons.astype(np.int64)),
        }
        evidence = choice.evidence(gone + chunk.among_all.start) if choice.evidence else {}
        self._add({**columns, **evidence})
        lengths = chunk.lengths[gone]
        for place, reason in enumerate(choice.reasons):
            if count := int(np.count_nonzero(reasons == place)):
                self.documents[chunk.source, reason] += count
                self.tokens[chunk.source, reason] += int(lengths[reasons == place].sum())


def write_view(
    candidates: Candidates, choice: Choice, folder: str, command: Sequence[str]
) -> Selection:
    """`command` is the words that made `choice`."""
    counts = np.zeros(len(choice.names), np.int64)
    for first in range(0, len(choice.labels), 1 << 20):
        labels = choice.labels[first : first + (1 << 20)]
        counts += np.bincount(labels[labels >= 0], minlength=len(counts))
    if not counts.any():
        raise DataError(
            f"None of the {len(candidates):,} training documents would stay, so no view was "
            f"written. They go for: {', '.join(choice.reasons)}."
        )
    with land_folder(folder, Inputs(), _FILES) as stage:
        with stage.open(ROWS) as rows, stage.open(REMOVED) as file, removed.writing(file) as add:
            for batch in removed.read_removed(candidates.corpus):
                add(dict(zip(batch.column_names, batch.columns, strict=True)))
            removals = _Removals(add, candidates, choice)
            widths, sources = _write_rows(rows, candidates, choice, counts.tolist(), removals)
        stage.write(SUMS, sums_of(_staged(stage, ROWS)))
        view = _view(candidates, choice, folder, command, widths, sources, removals)
        files = {name: checksum_of(_staged(stage, name)) for name in (SUMS, REMOVED)}
        stage.write(MANIFEST, replace(view, files=files).to_bytes())
    return _selection(candidates, choice, folder, view, removals)


def _staged(stage: Stage, name: str) -> storage.File:
    file = storage.stat(stage.staged(name))
    assert file is not None
    return file


def _write_rows(
    file: BinaryIO, candidates: Candidates, choice: Choice, counts: list[int], removals: _Removals
) -> tuple[list[int], dict[str, ViewSource]]:
    base = candidates.base.splits[TRAIN]
    tokens = sum(source.tokens for source in base.values())
    documents = sum(source.documents or 0 for source in base.values())
    widths = [-(-(most or 1).bit_length() // 8) for most in (tokens, tokens, documents)]
    labels = sorted(np.flatnonzero(counts).tolist(), key=choice.names.__getitem__)
    places = stored.row_starts([counts[label] for label in labels], widths)
    writers = {
        label: _SourceWriter(file, place, counts[label], widths)
        for label, place in zip(labels, places, strict=False)
    }
    with progress("writing the view", len(candidates), "doc") as advance:
        for chunk in candidates.chunks():
            starts, numbers = candidates.in_base(chunk)
            own = np.maximum(choice.labels[chunk.among_all], -1)
            order = np.argsort(own, kind="stable")
            columns = chunk.lengths, starts, numbers, candidates.by_base_source(numbers)[0]
            for run in np.split(order, np.flatnonzero(np.diff(own[order])) + 1):
                if (label := int(own[run[0]])) < 0:
                    removals.add(chunk, run, numbers[run])
                else:
                    writers[label].add(*(column[run] for column in columns))
            advance(len(own))
    return widths, {choice.names[label]: writers[label].finish([*base]) for label in labels}


def _view(
    candidates: Candidates,
    choice: Choice,
    folder: str,
    command: Sequence[str],
    widths: list[int],
    sources: dict[str, ViewSource],
    removals: _Removals,
) -> View:
    corpus, base, earlier = candidates.corpus, candidates.base, candidates.corpus.view
    weights = None if choice.regrouped else corpus.weights
    if weights and not any(map(weights.get, sources)):
        weights = None
    gone = {reason: list(counts) for reason, counts in earlier.removed.items()} if earlier else {}
    for (source, reason), count in removals.documents.items():
        totals = gone.setdefault(reason, [0, 0])
        totals[:] = totals[0] + count, totals[1] + removals.tokens[source, reason]
    return View(
        base=replace(base, paths=[stored.as_stored(path, folder) for path in base.paths]),
        tokenizer=corpus.tokenizer and stored.as_stored(corpus.tokenizer, folder),
        commands=[*(earlier.commands if earlier else ()), list(command)],
        weights={name: str(weight) for name, weight in weights.items()} if weights else None,
        widths=widths,
        sources=sources,
        removed=gone,
    )


def _selection(
    candidates: Candidates, choice: Choice, folder: str, view: View, removals: _Removals
) -> Selection:
    def total(counts: Counter[tuple[str, str]], key: str, place: int) -> int:
        return sum(count for pair, count in counts.items() if pair[place] == key)

    documents, tokens = (
        {name: total(counts, name, 0) for name in candidates.sources}
        for counts in (removals.documents, removals.tokens)
    )
    rows = [
        [name, (had.num_documents or 0) - gone, len(had) - tokens[name], gone, tokens[name]]
        for (name, had), gone in zip(candidates.sources.items(), documents.values(), strict=True)
    ]
    kept = [sum(column) for column in list(zip(*rows, strict=True))[1:]]
    titles = ["source", "documents kept", "tokens kept", "documents removed", "tokens removed"]
    lines = [
        f"Wrote the view {folder}. It keeps {kept[1] / (len(candidates.tokens) or 1):.1%} of the "
        "training tokens.",
        _table(titles, rows + [["(all)", *kept]] * (len(rows) > 1)),
    ]
    if choice.regrouped:
        groups = [[name, s.documents, s.tokens] for name, s in view.sources.items()]
        lines += ["Its sources:", _table(["source", "documents", "tokens"], groups)]
    reasons = [(reason, total(removals.documents, reason, 1)) for reason in choice.reasons]
    if why := ", ".join(f"{count:,} ({reason})" for reason, count in reasons if count):
        lines.append(f"Documents removed: {why}. {REMOVED} lists them.")
    for name in candidates.sources.keys() - view.sources.keys() if not choice.regrouped else ():
        log.warning("No document of the source %s stays, so the view has no such source.", name)
    return Selection(
        folder,
        {name: source.documents for name, source in view.sources.items()},
        {name: source.tokens for name, source in view.sources.items()},
        documents,
        tokens,
        printable("\n".join(lines)),
    )


def _table(titles: list[str], rows: list[list[Any]]) -> str:
    cells = [[name, *(f"{count:,}" for count in counts)] for name, *counts in rows]
    if len(cells) > _SOURCES_SHOWN:
        cells[_SOURCES_SHOWN - 1 : -1] = [["...", *[""] * (len(titles) - 1)]]
    return table([titles, *cells])
