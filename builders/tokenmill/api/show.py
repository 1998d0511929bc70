"""`tokenmill show`: the text of a document, of a place, or of the rows of a training step."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from tokenmill.counts import Count, parse_count
from tokenmill.errors import UsageError
from tokenmill.formats.protocol import OutOfRangeError
from tokenmill.order.weights import check_sources
from tokenmill.pages.step import write_step_page
from tokenmill.pages.writing import page_file
from tokenmill.report import as_one_line, columns_in_brief, log, printable, table
from tokenmill.search.passages import Passage
from tokenmill.search.run_data import open_looked_at
from tokenmill.search.step import Row, by_source, most_repetitive_first, read_step
from tokenmill.storage import shown
from tokenmill.stream.inputs import Data, OpenedSource
from tokenmill.stream.saved_run import Saved
from tokenmill.tokenizer import TokenizerSpec
from tokenmill.tokens.compose import with_bounds
from tokenmill.tokens.vocabulary import tokenizer_of

_TOKENS_AT_AN_OFFSET = 256
_MOST_ROWS, _MOST_TOKENS = 64, 1 << 14  # a step with more of either is summarised
_ODDEST, _EXCERPT = 5, 48  # the most repetitive rows in a summary, and the tokens shown of each


def show(
    path: Data,
    *,
    document: Count | None = None,
    offset: Count | None = None,
    state: Saved | None = None,
    step: Count | None = None,
    row: Count | Sequence[Count] | None = None,
    tokens: Count | None = None,
    ids: bool = False,
    json: bool = False,
    html: str | os.PathLike[str] | None = None,
    tokenizer: Any = None,
    split: str | None = None,
    source: str | None = None,
    dtype: str | None = None,
    eos_id: int | None = None,
    partial: bool = False,
) -> Any:
    """Return the text at `document`, `offset` or `state`, under lines that say where it is.

    With `state`, `path` is every dataset that the stream read, `step` defaults to the last one
    before the state was saved, and `source` and `row` keep only those rows. A big step is
    summarised, unless `row` or `ids` is given; `row="all"` gives every one. `html` also writes the
    step as a page. `tokens` bounds each passage. With no tokenizer, or with `ids`, the ids stand in
    for the text. With `json`, the result is a dict of plain values instead of a string.
    """
    asked = list(row) if isinstance(row, list | tuple | range) else [] if row is None else [row]
    if sum(given is not None for given in (document, offset, state)) != 1:
        raise UsageError("Say what to show: one of --document, --offset or --state.")
    for name, given in (("step", step), ("row", asked or None), ("html", html)):
        if given is not None and state is None:
            raise UsageError(
                f"--{name} needs --state: a file that holds the stream's state, as JSON."
            )
    most = None if tokens is None else parse_count(tokens, "--tokens")
    page = None if html is None else page_file(html)
    inputs, run = open_looked_at(path, state, source, split, dtype, eos_id, partial)
    spec = None if ids else _tokenizer(inputs, tokenizer)
    if run is None:
        if document is not None:
            name, passage, before = _document(inputs, parse_count(document, "--document", 0))
        else:
            assert offset is not None
            name, passage, before = _offset(inputs, parse_count(offset, "--offset", 0), most)
        passage = dataclasses.replace(passage, spec=spec, most=most)
        if json:
            return {"source": name, **passage.as_plain()}
        parts = (_passage(part, before) for part in passage.parts)
        return printable("\n".join([f"=== source {name}", *parts]))

    check_sources([] if source is None else [source], [one.name for one in inputs])
    number = max(run.order.state.step - 1, 0) if step is None else parse_count(step, "--step", 0)
    every = read_step(run, number, spec, most)
    rows = _chosen(every, asked, source)
    note = _filter_note(every, rows, asked, source)
    if page:
        write_step_page(page, run, number, every, rows, note)
    if json:
        return {"step": number, "sources": by_source(rows), "rows": [r.as_plain() for r in rows]}
    size = sum(p.stop - p.start - p.left_out for one in rows for p in one.passages)
    is_big = len(rows) > _MOST_ROWS or (len(rows) > 1 and size > _MOST_TOKENS)
    if not rows:
        lines = [note]
    elif page or (is_big and not asked and not ids):
        lines = [*_summary(number, every, rows, note)]
    else:
        lines = [*_in_full(number, rows)]
    return printable("\n".join([*lines, f"Wrote {shown(page)}."] if page else lines))


def _tokenizer(inputs: list[OpenedSource], given: Any) -> TokenizerSpec | None:
    named = next((one for one in inputs if one.tokenizer), inputs[0])
    if given is None and named.tokenizer is None:
        log.info("This data does not name its tokenizer. Pass --tokenizer to see text.")
        return None
    return tokenizer_of(named.tokens, named.tokenizer, given)


def _document(inputs: list[OpenedSource], wanted: int) -> tuple[str, Passage, int]:
    """Find a document. Return its source, its passage, and the documents of earlier sources.

    Documents and offsets count through the sources in name order, as in `open_tokens`.
    """
    before = 0
    for one in inputs:
        tokens, number = with_bounds(one.tokens), wanted - before
        if number < (tokens.num_documents or 0):
            return one.name, Passage.of_document(tokens, number, None), before
        before += tokens.num_documents or 0
    raise OutOfRangeError(f"There is no document {wanted:,}: the data has {before:,}.")


def _offset(inputs: list[OpenedSource], wanted: int, most: int | None) -> tuple[str, Passage, int]:
    """Find the passage that starts at a token, and return it as `_document` does."""
    start, before = wanted, 0
    for one in inputs:
        tokens = one.tokens
        if start < len(tokens):
            stop = min(start + (most or _TOKENS_AT_AN_OFFSET), len(tokens))
            document = None if tokens.num_documents is None else tokens.document_at(start)
            return one.name, Passage(tokens, start, stop, document, None), before
        start, before = start - len(tokens), before + (tokens.num_documents or 0)
    raise OutOfRangeError(f"There is no token {wanted:,}: the data has {wanted - start:,}.")


def _chosen(rows: list[Row], asked: list[Any], source: str | None) -> list[Row]:
    if asked and asked != ["all"]:
        numbers = [parse_count(one, "--row", 0) for one in asked]
        if max(numbers) >= len(rows):
            raise OutOfRangeError(
                f"There is no row {max(numbers):,}: this step has rows 0 to {len(rows) - 1:,}."
            )
        rows = [rows[number] for number in numbers]
    return [row for row in rows if source in (None, row.source)]


def _filter_note(every: list[Row], rows: list[Row], asked: list[Any], source: str | None) -> str:
    """Say which flags chose `rows`, unless they are all the rows of the step."""
    if len(rows) == len(every):
        return ""
    flags = [f"--row {number}" for number in asked if number != "all"]
    if source is not None:
        flags.append(f"--source {source}")
    return f"{' '.join(flags)} keeps {len(rows):,} of this step's {len(every):,} rows."


def _passage(passage: Passage, documents_before: int = 0, *, is_brief: bool = False) -> str:
    start, stop, number = passage.start, passage.stop, passage.document
    file, at = passage.tokens.locate(start)
    own = f" ({number} of its source)" if documents_before else ""
    is_masked = passage.tokens.mask is not None
    place = [
        *([] if number is None else [f"document {documents_before + number}{own}"]),
        f"tokens {start} to {stop}" if stop > start else "empty",
        *([f"from token {at} of {file}"] if file else []),
        *(["targets in ⟦ ⟧"] if is_masked else []),
    ]
    text = "".join(f"⟦{r.text}⟧" if is_masked and r.is_target else r.text for r in passage.runs)
    if passage.left_out:
        text += f" [{passage.left_out:,} more tokens]"
    spell = columns_in_brief if is_brief else as_one_line
    columns = f"--- {spell(found)}\n" if (found := passage.columns) else ""
    return f"--- {', '.join(place)}\n{columns}{text}"


def _heading(step: int, row: Row) -> str:
    heading = f"=== step {step}, row {row.number}: source {row.source}, pass {row.passes + 1}"
    return f"{heading}, {row.removed:,} tokens removed by restrict" if row.removed else heading


def _in_full(step: int, rows: list[Row]) -> Iterator[str]:
    for row in rows:
        yield _heading(step, row)
        yield from (_passage(part) for passage in row.passages for part in passage.parts)


def _summary(step: int, every: list[Row], rows: list[Row], note: str) -> Iterator[str]:
    """Give the totals of `every` row of a step, and the oddest of the chosen `rows`."""
    yield f"Step {step}: {len(every):,} rows of {len(rows[0].is_target):,} tokens."
    counts = [[name, *(f"{n:,}" for n in own.values())] for name, own in by_source(every).items()]
    yield table([["source", "rows", "passages", "targets"], *counts])
    usual = median(row.repetition for row in every)
    sentences = f"The median row is {usual:.0%} repetition.", note, "These are the oddest:"
    yield "\n" + " ".join(filter(None, sentences))
    odd = {row.number: (row, "") for row in most_repetitive_first(rows)[:_ODDEST]}
    most, fewest = max(rows, key=lambda r: len(r.passages)), min(rows, key=lambda r: r.targets)
    if len(most.passages) > 2 * median(len(row.passages) for row in every):
        odd[most.number] = most, f", {len(most.passages):,} passages"
    if 2 * fewest.targets < median(row.targets for row in every):
        odd[fewest.number] = fewest, f", only {fewest.targets:,} targets"
    for row, remark in odd.values():
        yield f"{_heading(step, row)}, {row.repetition:.0%} repetition{remark}"
        if not row.passages:
            continue
        longest = max(row.passages, key=lambda passage: passage.stop - passage.start)
        excerpt = _passage(dataclasses.replace(longest, most=_EXCERPT), is_brief=True)
        *headings, text = excerpt.split("\n", 2 if longest.columns else 1)
        yield "\n".join([*headings, " ".join(text.split())])
    yield "\n--row N prints a row in full, and --row all or --json every one. --html draws them."
