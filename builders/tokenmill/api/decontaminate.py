"""`tokenmill.decontaminate`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.counts import Count
from tokenmill.curate import removed
from tokenmill.curate.benchmark_fields import FieldKind
from tokenmill.curate.benchmarks import Benchmark, Text, read_benchmarks
from tokenmill.curate.candidates import Candidates, Path
from tokenmill.curate.choice import RANGE_IN, Choice, Selection
from tokenmill.curate.leak_rules import SHORTEST
from tokenmill.curate.leaks import Leak, Owners, Searcher, distinct_texts, find_leaks
from tokenmill.curate.view_output import command_words, file_hashes, view_output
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
    """Write a view of `path` without the training documents that quote an item of a benchmark.

    `against` is files, folders, globs or Hub repos. Any text of an item counts but its metadata,
    or with `text_field` those fields alone. A document goes if it holds all or much of a text, or a
    short question with its answers. The result's `report` has every finding, by benchmark.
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
    if not (owners := distinct_texts(benchmarks)):
        raise DataError(
            f"No item has a text of {SHORTEST} letters and digits that is its own, or a question "
            "with answers, so there is nothing to look for. Check --against and --text-field."
        )

    searcher, work = Searcher(owners, spec), os.path.join(output.folder, WORK)
    with resumable(work, spread.part), spread.connected(work):
        leaks = list(find_leaks(searcher, [*candidates.sources.values()], work, spread))
        if spread.part:
            return Selection(output.folder, {}, {}, {}, {}, part_is_done("searched"))
        hashes = file_hashes(file for benchmark in benchmarks for file in benchmark.files)
        view = write_view(candidates, _choice(candidates, owners, leaks), output, chosen_by=hashes)
    report = _report([*candidates.sources], benchmarks, owners, leaks)
    summary = f"{view.summary}\n{printable(_findings(report, bool(fields)))}"
    return replace(view, summary=summary, report=report)


def _choice(candidates: Candidates, owners: Owners, leaks: Sequence[tuple[int, Leak]]) -> Choice:
    """Remove each document that has a leak, with the first of them as the evidence."""
    firsts = list(candidates.firsts.values())
    first: dict[int, Leak] = {}
    for place, leak in leaks:
        first.setdefault(firsts[place] + leak.document, leak)

    def evidence(numbers: Offsets) -> dict[str, Any]:
        _, texts, offsets, stops = np.array([first[number] for number in numbers.tolist()]).T
        distinct, places = np.unique(texts, return_inverse=True)
        found: list[tuple[Benchmark, Text]] = [owners[text][0] for text in distinct.tolist()]
        parts, offsets, stops = candidates.ranges_in_base(numbers, offsets, stops)
        return {
            "benchmark": removed.words([benchmark.name for benchmark, _ in found], places),
            "item": removed.words([of.items[text.item] for of, text in found], places),
            "item_text": removed.words([text.written for _, text in found], places),
            "offset": offsets,
            "stop": stops,
            RANGE_IN: parts,
        }

    choice = replace(Choice.of_all(candidates), evidence=evidence)
    choice.labels[list(first)] = choice.label_for("benchmark")
    return choice


def _report(
    sources: Sequence[str],
    benchmarks: Sequence[Benchmark],
    owners: Owners,
    leaks: Sequence[tuple[int, Leak]],
) -> dict[str, Any]:
    """List every leak by benchmark, at its place in the data that was searched."""
    report: dict[str, Any] = {
        each.name: {
            "items": len(each.items),
            "fields": {name: kind.value for name, kind in each.kinds.items()},
            "too_short": each.too_short,
            "found": [],
        }
        for each in benchmarks
    }
    for place, (document, number, offset, stop) in leaks:
        where = {"source": sources[place], "document": document, "offset": offset, "stop": stop}
        for benchmark, text in owners[number]:
            found = {"item": benchmark.items[text.item], "field": text.field, **where}
            report[benchmark.name]["found"].append(found)
    return report


def _findings(report: dict[str, Any], are_fields_named: bool) -> str:
    """Summarise a report: its counts, how the fields were read, and a few of the places."""
    rows = [["benchmark", "items", "found", "in documents", "not sought"]]
    readings: list[str] = []
    places: list[str] = []
    for name, own in report.items():
        by_item: dict[str, Any] = {}
        for each in own["found"]:
            by_item.setdefault(each["item"], each)
        documents = {(each["source"], each["document"]) for each in own["found"]}
        counts = own["items"], len(by_item), len(documents), len(own["too_short"])
        rows.append([name, *(f"{count:,}" for count in counts)])
        reading = f"In {name}, the field with the question is {_fields(own, FieldKind.QUESTION)}."
        if not are_fields_named and (metadata := _fields(own, FieldKind.METADATA)):
            reading += f" Not sought, as metadata: {metadata}."
        readings.append(reading)
        line = "  {item} ({field}) is in {source}, document {document}, from token {offset}"
        places += map(line.format_map, list(by_item.values())[:_PLACES_SHOWN])
    lines = [table(rows), *readings]
    if places:
        lines += ["For example:", *places]
    lines.append("--json lists every finding, and the items that say too little to be sought.")
    return "\n".join(lines)


def _fields(report: dict[str, Any], kind: FieldKind) -> str:
    return f"{', '.join(name for name, own in report['fields'].items() if own == kind):.200}"
