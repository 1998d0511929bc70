"""Benchmarks as they are published: their files, their items, and the texts worth looking for."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tokenmill import storage
from tokenmill.curate.benchmark_fields import Field, FieldKind, fields_of
from tokenmill.curate.benchmark_items import Item, Value, items_of
from tokenmill.curate.leak_rules import Sought, is_stock, is_telling, with_answers
from tokenmill.curate.letters import fold_letters
from tokenmill.documents import data_files
from tokenmill.documents.fields import fold as fold_key
from tokenmill.documents.whole_rows import read_rows
from tokenmill.errors import DataError, NotFoundError, UsageError
from tokenmill.ragged import Ragged
from tokenmill.report import progress
from tokenmill.storage.hub_address import REPO_ID

MAX_BYTES = 2 << 30

_STOCK_FROM = 50  # items of one benchmark that have the same text
_COMMON_FROM = 3  # items that ask the same short question, with different answers


class Text(NamedTuple):
    item: int
    field: str
    written: str
    sought: Sought


@dataclass
class Benchmark:
    name: str
    files: list[storage.File]
    items: list[str] = field(default_factory=list)  # each as its file and its number there
    texts: list[Text] = field(default_factory=list)
    too_short: list[str] = field(default_factory=list)  # the items whose question is not sought
    kinds: dict[str, FieldKind] = field(default_factory=dict)  # of its fields that hold text

    @property
    def most_sharers(self) -> int:
        """The most items that may share some wording before it counts as an instruction."""
        return min(_STOCK_FROM - 1, max(len(self.items) // 2, 2))


class _ItemText(NamedTuple):
    """One text of an item."""

    field: str
    written: str
    letters: bytes
    kind: FieldKind
    is_wanted: bool


def read_benchmarks(inputs: Sequence[str], fields: Sequence[str]) -> list[Benchmark]:
    """Read each input as a benchmark. With no `fields`, every text but metadata is sought."""
    listed = {location: _files(location) for location in inputs}
    if (size := sum(file.size for files in listed.values() for file in files)) > MAX_BYTES:
        raise UsageError(
            f"--against names {size:,} bytes, and the most is {MAX_BYTES:,}. Name only the "
            "benchmarks' own files, with a glob such as '*/test-*'."
        )
    names, benchmarks = Counter(map(storage.public, listed)), []
    with progress("reading benchmarks", size, "B") as advance:
        for location, files in listed.items():
            name = storage.public(location)
            # Two files named test.jsonl are told apart by their folders.
            if (names[name] > 1 or storage.is_glob(name)) and "://" not in name:
                name = "/".join(os.path.abspath(location).split(os.sep)[-2:])
            benchmarks.append(_read(Benchmark(name, files), fields))
            advance(sum(file.size for file in files))
    known = dict.fromkeys(name for benchmark in benchmarks for name in benchmark.kinds)
    for wanted in fields:
        if not any(_is_named(name, [wanted]) for name in known):
            raise UsageError(
                f"No benchmark has the field {wanted!r}. They have: {', '.join(known):.500}."
            )
    return benchmarks


def _files(location: str) -> list[storage.File]:
    if file := storage.stat(pinned := storage.pin(location)):
        return [file]
    if files := data_files(storage.list_files(pinned), chosen=storage.is_glob(location))[0]:
        return files
    advice = f" A Hub repo is hf://datasets/{location}." if REPO_ID.fullmatch(location) else ""
    raise NotFoundError(
        f"--against names {storage.shown(location)}, which has no data file.{advice}"
    )


def _read(benchmark: Benchmark, named: Sequence[str]) -> Benchmark:
    """Fill in a benchmark from its files."""
    items: list[list[_ItemText]] = []
    for file in benchmark.files:
        own = items_of(list(read_rows(file)))
        benchmark.items += [f"{file.name}:{number + 1}" for number in range(len(own))]
        items += _parts(own, named, benchmark.kinds)
    if not benchmark.kinds:
        raise DataError(f"{benchmark.name} holds no text.")
    if not any(part.is_wanted for item in items for part in item):
        lacks = f"none of the fields {', '.join(named)}" if named else "only metadata"
        raise UsageError(
            f"{benchmark.name} has {lacks}. Add one of its own fields as --text-field: "
            f"{', '.join(benchmark.kinds):.500}."
        )
    _choose_texts(benchmark, items)
    return benchmark


def _parts(
    items: Sequence[Item], named: Sequence[str], kinds: dict[str, FieldKind]
) -> Iterator[list[_ItemText]]:
    """Fold the texts of one file's items, and say what each is. `kinds` learns of their fields."""
    fields = fields_of(items)
    wanted = {
        name: _is_named(name, named) if named else each.kind != FieldKind.METADATA
        for name, each in fields.items()
    }
    written = [value.text.encode(errors="replace") for item in items for value in item]
    folded = fold_letters(Ragged.from_bytes(written))
    data, ends = folded.values.tobytes(), folded.offsets.tolist()
    letters = (data[start:stop] for start, stop in pairwise(ends))
    for item in items:
        question, parts = _question(item, fields, wanted), []
        for value in item:
            kind = FieldKind.QUESTION if value is question else fields[value.field].kind
            if not value.is_number and (kind == FieldKind.QUESTION or value.field not in kinds):
                kinds[value.field] = kind
            is_wanted = wanted[value.field] and not value.is_number
            parts.append(_ItemText(value.field, value.text, next(letters), kind, is_wanted))
        yield parts


def _question(item: Item, fields: dict[str, Field], wanted: dict[str, bool]) -> Value | None:
    """Return the value of an item that is its question, or None if it has no text to seek."""
    texts = (each for each in item if wanted[each.field] and each.text and not each.is_number)
    return min(texts, key=lambda value: fields[value.field].rank, default=None)


def _choose_texts(benchmark: Benchmark, items: Sequence[Sequence[_ItemText]]) -> None:
    """List the texts to seek, and the items whose question cannot be sought."""
    # A file may hold the same item many times, which does not make an instruction of it.
    distinct = {tuple(p.letters for p in item if p.kind != FieldKind.METADATA) for item in items}
    sharers, most = Counter(text for item in distinct for text in set(item)), benchmark.most_sharers
    for number, item in enumerate(items):
        own: dict[bytes, Text] = {}
        is_sought = False
        for part in sorted(item, key=lambda part: part.kind != FieldKind.QUESTION):
            if not part.is_wanted:
                continue
            is_question, count = part.kind == FieldKind.QUESTION, sharers[part.letters]
            sought = None
            if count <= most and is_telling(part.written, part.letters, is_question):
                sought = Sought(part.letters)
            elif is_question:
                is_common = count >= _COMMON_FROM
                sought = with_answers(part.written, part.letters, _answers(item), is_common)
            if sought:
                own.setdefault(part.letters, Text(number, part.field, part.written, sought))
                is_sought |= is_question
        benchmark.texts += own.values()
        if not is_sought:
            benchmark.too_short.append(benchmark.items[number])


def _answers(item: Sequence[_ItemText]) -> list[bytes]:
    """Return an item's answers and choices, less such as "B" and "All of the above"."""
    return [
        part.letters
        for part in item
        if part.kind == FieldKind.ANSWER
        and (len(part.letters) > 1 or part.letters.isdigit())
        and (part.letters == b"true" or not is_stock(part.written, 1))
    ]


def _is_named(name: str, named: Sequence[str]) -> bool:
    return any(f"{fold_key(name)}.".startswith(f"{fold_key(wanted)}.") for wanted in named)
