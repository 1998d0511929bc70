"""`tokenmill.decontaminate`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.counts import Count
from tokenmill.curate import removed
from tokenmill.curate.benchmarks import SHORTEST, Benchmark, Text, read_benchmarks
from tokenmill.curate.candidates import Candidates, Path
from tokenmill.curate.choice import Choice, Selection
from tokenmill.curate.folding import TokenFolder
from tokenmill.curate.leaks import Leak, TextIndex, find_leaks
from tokenmill.curate.view_output import command_words, view_output
from tokenmill.curate.writing import write_view
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.manifest import WORK
from tokenmill.formats.protocol import Offsets
from tokenmill.parallel.units import Spread, part_is_done
from tokenmill.parallel.work import resumable
from tokenmill.report import printable, table
from tokenmill.tokens.vocabulary import tokenizer_of

_PLACES_SHOWN = 3


def decontaminate(
    path: Path | Sequence[Path],
    out: Path | None = None,
    *,
    against: Path | Sequence[Path] | None = None,
    text_field: str | Sequence[str] | None = None,
    overwrite: bool = False,
    tokenizer: Any = None,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    partial: bool = False,
    workers: Count | None = None,
    ray: str | None = None,
    part: str | tuple[int, int] | None = None,
) -> Selection:
    """Write a view of `path` without the training documents that hold an item of a benchmark.

    `against` is files, folders, globs or Hub repos. Any text of an item counts, or with
    `text_field` those fields alone. The result's `report` has every finding, by benchmark.
    Calling it again resumes.
    """
    inputs = [against] if isinstance(against, str | os.PathLike) else list(against or ())
    if not inputs:
        raise UsageError("Name the benchmarks to look for, with --against.")
    fields = [text_field] if isinstance(text_field, str) else list(text_field or ())
    spread = Spread.parse(workers, ray, part)
    candidates = Candidates.open(path, dtype, eos_id, partial)
    spec = tokenizer_of(candidates.tokens, candidates.corpus.tokenizer, tokenizer)
    benchmarks = read_benchmarks([os.fspath(each) for each in inputs], fields)
    names = [benchmark.name for benchmark in benchmarks]
    command = command_words("decontaminate", against=names, text_field=fields)
    output = view_output(out, candidates, command, overwrite)
    owners: dict[bytes, list[tuple[Benchmark, Text]]] = {}
    for benchmark in benchmarks:
        for text in benchmark.texts:
            owners.setdefault(text.folded, []).append((benchmark, text))
    if not owners:
        raise DataError(
            f"No item has a text of {SHORTEST} letters and digits that is its own, so there is "
            "nothing to look for. Check --against and --text-field."
        )

    index, work = TextIndex([*owners], TokenFolder(spec)), os.path.join(output.folder, WORK)
    with resumable(work, spread.part), spread.connected(work):
        leaks = list(find_leaks(index, [*candidates.sources.values()], work, spread))
        if spread.part:
            return Selection(output.folder, {}, {}, {}, {}, part_is_done("searched"))
        choice, report = _choice(candidates, benchmarks, [*owners.values()], leaks)
        view = write_view(candidates, choice, output)
    return replace(view, summary=f"{view.summary}\n{printable(_findings(report))}", report=report)


def _choice(
    candidates: Candidates,
    benchmarks: Sequence[Benchmark],
    owners: Sequence[Sequence[tuple[Benchmark, Text]]],
    leaks: Sequence[tuple[int, Leak]],
) -> tuple[Choice, dict[str, Any]]:
    """Remove each document that has a leak, and report every leak by benchmark."""
    report: dict[str, Any] = {
        each.name: {"items": len(each.items), "too_short": each.too_short(), "found": []}
        for each in benchmarks
    }
    sources = [*candidates.sources]
    first: dict[int, tuple[str, str, int]] = {}  # the evidence against each document
    for place, (document, number, offset) in leaks:
        source = sources[place]
        for benchmark, text in owners[number]:
            item, where = benchmark.items[text.item], {"document": document, "offset": offset}
            found = {"item": item, "field": text.field, "source": source, **where}
            report[benchmark.name]["found"].append(found)
            first.setdefault(candidates.firsts[source] + document, (benchmark.name, item, offset))

    def evidence(numbers: Offsets) -> dict[str, Any]:
        names, items, offsets = zip(*map(first.__getitem__, numbers.tolist()), strict=True)
        every = np.arange(len(numbers))
        columns = removed.words(names, every), removed.words(items, every), np.array(offsets)
        return dict(zip(("benchmark", "item", "offset"), columns, strict=True))

    choice = replace(Choice.of_all(candidates), evidence=evidence)
    choice.labels[list(first)] = choice.label_for("benchmark")
    return choice, report


def _findings(report: dict[str, Any]) -> str:
    rows = [["benchmark", "items", "found", "in documents", "too short"]]
    places: list[str] = []
    for name, own in report.items():
        by_item = {each["item"]: each for each in reversed(own["found"])}
        documents = {(each["source"], each["document"]) for each in own["found"]}
        counts = own["items"], len(by_item), len(documents), len(own["too_short"])
        rows.append([name, *(f"{count:,}" for count in counts)])
        line = "  {item} ({field}) is in {source}, document {document}, from token {offset}"
        places += map(line.format_map, list(by_item.values())[::-1][:_PLACES_SHOWN])
    more = "--json lists every finding, and the items that were too short to look for."
    return "\n".join([table(rows), *(["For example:"] * bool(places)), *places, more])
