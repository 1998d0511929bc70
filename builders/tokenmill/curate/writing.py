"""Write a choice of documents as a view, in one pass over the base's index.

A choice that cuts, joins or repeats documents takes a pass before that, to count the pieces. The
files are staged out of sight and swapped in together, so a kill leaves the old view or none.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.curate import removed
from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.curate.choice import Choice, NewColumns, Selection
from tokenmill.curate.summary import summarise
from tokenmill.curate.tally import Tally
from tokenmill.curate.view_files import SourceSize, SourceWriter
from tokenmill.curate.view_output import ViewOutput
from tokenmill.errors import DataError
from tokenmill.formats import view as stored
from tokenmill.formats.column_file import ColumnsWriter
from tokenmill.formats.manifest import MANIFEST, add_histograms
from tokenmill.formats.protocol import Offsets
from tokenmill.formats.view import COLUMNS, REMOVED, ROWS, SUMS, View, ViewSource
from tokenmill.output.guard import Inputs
from tokenmill.output.landing import Family, Stage, land_folder
from tokenmill.ragged import arrow_numbers
from tokenmill.report import progress
from tokenmill.tokens.kept_columns import conformed, take
from tokenmill.tokens.placement import Placement
from tokenmill.tokens.view import checksum_of, sums_of

_FILES = Family("a view", fixed=(MANIFEST, ROWS, SUMS, REMOVED, COLUMNS))
_LABELS_AT_ONCE, _COPIED_AT_ONCE = 1 << 20, 16 << 20

Chosen = tuple[Candidates, Choice]


def write_view(
    candidates: Candidates,
    choice: Choice,
    output: ViewOutput,
    others: Sequence[Chosen] = (),
    chosen_by: Sequence[Sequence[str]] = (),
) -> Selection:
    """Write `choice` of the training documents, and `others`: the choices for other splits.

    A split that has no choice stays as it is. `chosen_by` has the name and hash of each file that
    the command read in order to choose.
    """
    if choice.labels.max(initial=-1) < 0:
        raise DataError(
            f"None of the {len(candidates):,} training documents would stay, so no view was "
            f"written. All are removed by these rules: {', '.join(choice.reasons)}."
        )
    splits = _splits_to_list((candidates, choice), others)
    sizes = [_sizes(*split) for split in splits]
    widths = _widths(splits, sizes)
    with land_folder(output.folder, Inputs(), _FILES) as stage:
        with contextlib.ExitStack() as files:
            rows = files.enter_context(stage.open(ROWS))
            add = files.enter_context(removed.writing(files.enter_context(stage.open(REMOVED))))
            for batch in removed.read_removed(candidates.corpus):
                add(dict(zip(batch.column_names, batch.columns, strict=True)))
            columns = _open_columns(stage, files, candidates, choice.columns)
            tallies = [Tally(add, *split) for split in splits]
            writer = _TablesWriter(rows, widths, columns)
            sources = [writer.write(*pair) for pair in zip(tallies, sizes, strict=True)]
        view = _view(output, tallies, widths, sources, chosen_by)
        output.refuse_other_documents(view)
        checked = [_staged(stage, name) for name in (ROWS, COLUMNS) if name in stage.names]
        stage.write(SUMS, b"".join(map(sums_of, checked)))
        checksums = {name: checksum_of(_staged(stage, name)) for name in (SUMS, REMOVED)}
        column_bytes = sum(file.size for file in checked[1:])
        stage.write(MANIFEST, replace(view, column_bytes=column_bytes, files=checksums).to_bytes())
    return summarise(output.folder, view, tallies)


def _splits_to_list(train: Chosen, others: Sequence[Chosen]) -> list[Chosen]:
    """Complete the choices. A split is left unlisted if it is still just the base's own."""
    (candidates, choice), given = train, {each[0].split: each for each in others}
    view, splits = candidates.corpus.view, [train]
    for split in sorted(candidates.corpus.splits.keys() - {candidates.split}):
        is_listed = choice.columns is not None or (view is not None and split in view.splits)
        if split in given and (is_listed or not given[split][1].changes_nothing):
            other, own = given[split]
        elif is_listed:
            own = Choice.of_all(other := candidates.of_split(split))
        else:
            continue
        columns = own.columns or (choice.columns and _constant(choice.columns))
        splits.append((other, replace(own, columns=columns)))
    return splits


def _constant(columns: NewColumns) -> NewColumns:
    numbers = {
        name: arrow_numbers(np.full(1, n, np.int64)) for name, n in columns.elsewhere.items()
    }
    row = conformed(pa.table(numbers), list(columns.schema), 1)  # `from_pylist` imports pandas
    return NewColumns(columns.schema, lambda chunk: take(row, np.zeros_like(chunk.lengths)))


def _kept(
    candidates: Candidates, choice: Choice, tally: Tally | None = None
) -> Iterator[tuple[Offsets, Placement, Chunk | None]]:
    """Yield runs of the documents that stay, in order: their numbers, placement and chunk.

    A joined document has the number of its first part. `tally` is told of all that goes.
    """
    if tally or not choice.sequence:
        for chunk in candidates.chunks():
            placement = candidates.placement(chunk)
            stays = choice.labels[chunk.among_all] >= 0
            cuts = choice.cuts(chunk) if choice.cuts else None
            if tally:
                tally.add(chunk, placement, cuts)
            if cuts and len(cuts.starts):
                start = chunk.bounds[0]
                placement = placement.without(cuts.starts - start, cuts.stops - start)
            if not choice.sequence and stays.any():
                places = np.flatnonzero(stays)
                yield places + chunk.among_all.start, placement.take(places), chunk
    for numbers, continues in choice.sequence() if choice.sequence else ():
        placement = candidates.placement_at(numbers)
        if continues.any():
            numbers, placement = numbers[~continues], placement.joined(continues)
        yield numbers, placement, None


def _sizes(candidates: Candidates, choice: Choice) -> dict[int, SourceSize]:
    """Count what each source will hold, by its label and in the order of the sources' names."""
    view, count = candidates.corpus.view, len(choice.names)
    earlier = view.splits.get(candidates.split, {}) if view else {}
    has_pieces = any(source.pieces for source in earlier.values())
    may_outgrow = len(candidates.tokens) > len(candidates.base_tokens)
    totals = np.zeros((3, count), np.int64)
    if choice.cuts or choice.sequence or has_pieces or may_outgrow:
        for numbers, placement, _ in _kept(candidates, choice):
            labels = choice.labels[numbers]
            np.add.at(totals[0], labels, 1)
            np.add.at(totals[1], labels, np.diff(placement.piece_bounds))
            np.add.at(totals[2], labels, placement.lengths)
    else:
        for first in range(0, len(choice.labels), _LABELS_AT_ONCE):
            labels = choice.labels[first : first + _LABELS_AT_ONCE]
            totals[:2] += np.bincount(labels[labels >= 0], minlength=count)
    in_use = sorted(np.flatnonzero(totals[0]).tolist(), key=choice.names.__getitem__)
    return {label: SourceSize(*totals[:, label].tolist()) for label in in_use}


def _widths(splits: Sequence[Chosen], sizes: Sequence[dict[int, SourceSize]]) -> list[int]:
    """Choose the bytes for each number of a record: the fewest that hold its greatest value."""
    candidates, choice = splits[0]
    bases = [each.base.splits[each.split].values() for each, _ in splits]
    tokens = max(sum(source.tokens for source in base) for base in bases)
    documents = max(sum(source.documents or 0 for source in base) for base in bases)
    sources = [size for of in sizes for size in of.values()]
    pieces = max(size.extra_pieces or 0 for size in sources)
    greatest = [max(tokens, pieces, *(size.tokens for size in sources)), tokens, documents]
    widths = [_bytes_for(most) for most in greatest]
    if choice.columns:
        return [*widths, _bytes_for(sum(size.pieces for size in sources))]
    return [*widths, *(candidates.corpus.view.widths[3:] if candidates.corpus.view else ())]


def _bytes_for(number: int) -> int:
    return -(-(number or 1).bit_length() // 8)


def _open_columns(
    stage: Stage, files: contextlib.ExitStack, candidates: Candidates, new: NewColumns | None
) -> ColumnsWriter | None:
    """Begin `view.parquet`. With no new columns, the earlier view's file is copied as it is."""
    own = candidates.own_columns
    if new is not None:
        fields = {field.name: field for field in [*(own.schema if own else ()), *new.schema]}
        writer = ColumnsWriter(files.enter_context(stage.open(COLUMNS)), pa.schema(fields.values()))
        return files.enter_context(contextlib.closing(writer))
    if own is not None:
        with stage.open(COLUMNS) as file:
            for start in range(0, own.blob.size, _COPIED_AT_ONCE):
                file.write(own.blob.read(start, min(_COPIED_AT_ONCE, own.blob.size - start)))
    return None


class _TablesWriter:
    """Writes the splits' tables one after another."""

    def __init__(self, file: BinaryIO, widths: list[int], columns: ColumnsWriter | None) -> None:
        self._file, self._widths, self._columns, self._at = file, widths, columns, 0

    def write(self, tally: Tally, sizes: dict[int, SourceSize]) -> dict[str, ViewSource]:
        candidates, choice, writers = tally.candidates, tally.choice, {}
        for label, size in sizes.items():
            writers[label] = SourceWriter(self._file, self._at, size, self._widths)
            self._at += stored.source_bytes(size.documents, size.extra_pieces, self._widths)
        total = sum(size.documents for size in sizes.values())
        with progress("writing the view", total, "doc") as advance:
            for numbers, placement, chunk in _kept(candidates, choice, tally):
                if self._columns and choice.columns and chunk:
                    new = take(choice.columns.of(chunk), numbers - chunk.among_all.start)
                    placement = self._with_columns(candidates, placement, new)
                labels = choice.labels[numbers]
                order = np.argsort(labels, kind="stable")
                for run in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
                    own = placement if len(run) == len(order) else placement.take(run)
                    writers[int(labels[run[0]])].add(own, candidates.by_base_source(own.numbers)[0])
                advance(len(numbers))
        bases = list(candidates.base.splits[candidates.split])
        return {choice.names[label]: writer.finish(bases) for label, writer in writers.items()}

    def _with_columns(
        self, candidates: Candidates, placement: Placement, new: pa.Table
    ) -> Placement:
        """Write a row for each piece, of its earlier columns and of its document's new ones."""
        assert self._columns is not None
        table = new if placement.firsts is None else take(new, placement.owners)
        earlier = [name for name in self._columns.schema.names if name not in new.column_names]
        if earlier and candidates.own_columns and placement.rows is not None:
            found = candidates.own_columns.at(placement.rows, earlier)
            for name in earlier:
                table = table.append_column(name, found[name])
        rows = self._columns.add(conformed(table, list(self._columns.schema), len(table)))
        return replace(placement, rows=rows)


def _staged(stage: Stage, name: str) -> storage.File:
    file = storage.stat(stage.staged(name))
    assert file is not None
    return file


def _view(
    output: ViewOutput,
    tallies: Sequence[Tally],
    widths: list[int],
    sources: Sequence[dict[str, ViewSource]],
    chosen_by: Sequence[Sequence[str]],
) -> View:
    corpus, base = tallies[0].candidates.corpus, tallies[0].candidates.base
    earlier = corpus.view or View(base, None, [], None, [], {})
    counted = {t.candidates.split: t.candidates.base.splits[t.candidates.split] for t in tallies}
    paths = [stored.as_stored(path, output.folder) for path in base.paths]
    gone = _added([tally.by_reason() for tally in tallies])
    weights = tallies[0].weights()
    # A split that an earlier command emptied stays listed, or the base's would come back.
    splits = dict(zip(counted, sources, strict=True))
    splits |= {split: {} for split, of in earlier.splits.items() if not of}
    return View(
        base=replace(base, paths=paths, splits=base.splits | counted),
        tokenizer=corpus.tokenizer and stored.as_stored(corpus.tokenizer, output.folder),
        commands=output.commands,
        weights={name: str(weight) for name, weight in weights.items()} if weights else None,
        widths=widths,
        splits=splits,
        removed=_added([earlier.removed, gone]),
        removed_by=[*earlier.removed_by, gone],
        chosen_by=[*earlier.chosen_by, *map(list, chosen_by)],
    )


def _added(counts: Sequence[stored.Removed]) -> stored.Removed:
    reasons = dict.fromkeys(reason for each in counts for reason in each)
    return {r: add_histograms(*(each.get(r, ()) for each in counts)) for r in reasons}
