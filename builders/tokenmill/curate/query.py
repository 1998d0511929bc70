"""`select`'s SQL: one query over each split, which gives a label for every document.

The documents stream through DuckDB, so memory is two bytes a document. If the view is also to be
ordered, joined or repeated, the query's result is kept as a table, from which `arranging` goes on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenmill.curate.arranging import Arrangement
from tokenmill.curate.candidates import Candidates
from tokenmill.curate.choice import Choice
from tokenmill.curate.database import batches_of, quoted
from tokenmill.curate.expressions import NUMBER, Expression
from tokenmill.curate.sql import MATCHED, DocumentSql, check_matches
from tokenmill.documents import arrays
from tokenmill.errors import UsageError
from tokenmill.recipes.recipe import check_name
from tokenmill.report import progress
from tokenmill.splits import TRAIN

MAX_GROUPS = 10_000

_ROWS = 1 << 16


@dataclass(frozen=True)
class Query:
    where: Sequence[Expression]
    group_by: Expression | None
    arrangement: Arrangement


def choose(sql: DocumentSql, candidates: Candidates, query: Query) -> Choice:
    database, arrangement = sql.database, query.arrangement.for_split(candidates)
    with sql.documents(candidates) as source:
        tests = [where.spelled(source) for where in query.where]
        for test in tests:
            if (kind := database.sql(f"SELECT {test} FROM {source}").types[0]).id != "boolean":
                raise UsageError(
                    f"--where gives {kind}, not true or false. Compare it: score >= 3."
                )
        group = query.group_by.spelled(source) if query.group_by else "NULL"
        outputs = [
            f"{quoted(NUMBER)} AS number",
            f"coalesce({' AND '.join(tests) or 'true'}, false)::TINYINT AS stays",
            f"{group}::VARCHAR AS name",
            f"{quoted(MATCHED)} AS matched",
        ]
        select = f"SELECT {', '.join(outputs)} FROM {source}"
        if arrangement:
            table = arrangement.store(database, candidates, outputs, source)
            select = f"SELECT number, stays, name, matched FROM {table}"
        return _labelled(candidates, query, batches_of(database, select, _ROWS))


def _labelled(candidates: Candidates, query: Query, batches: Iterator[pa.RecordBatch]) -> Choice:
    choice, matched = Choice.of_all(candidates), 0
    groups: dict[str, tuple[str, int]] = {}  # by folded name: as it is spelt, and its label
    with progress("selecting", len(candidates), "doc") as advance:
        for batch in batches:
            numbers, stays = arrays.integers(batch[0]), arrays.integers(batch[1]) != 0
            matched += int(np.count_nonzero(arrays.integers(batch[3])))
            if not stays.all():
                choice.labels[numbers[~stays]] = choice.label_for("where")
            if query.group_by is not None and stays.any():
                coded = arrays.keep(batch[2], stays).dictionary_encode(null_encoding="encode")
                places = arrays.integers(coded.indices)
                labels = []
                for place, name in enumerate(coded.dictionary.to_pylist()):
                    if name is None or groups.get(name.casefold(), ("",))[0] != name:
                        example = int(numbers[stays][places == place][0])
                        _add_group(groups, name, candidates, example)
                    labels.append(groups[name.casefold()][1])
                choice.labels[numbers[stays]] = np.array(labels, np.int16)[places]
            advance(len(batch))
    if not matched and candidates.split != TRAIN:
        raise UsageError(
            f"No document of the split {candidates.split} has a row in the file of --join. Add "
            "their rows, or pass --keep-validation to leave that split as it is."
        )
    check_matches(candidates, matched)
    if query.group_by is not None:
        choice.names, choice.regrouped = [name for name, _ in groups.values()], True
    return choice


def _add_group(
    groups: dict[str, tuple[str, int]], name: str | None, candidates: Candidates, example: int
) -> None:
    subject = f"--group-by for {candidates.describe(example)}"
    if name is None:
        raise UsageError(
            f"{subject} is null. Name a group for such documents, as in coalesce(language, "
            "'other'), or leave them out with --where."
        )
    check_name(name, subject)
    if other := groups.get(name.casefold()):
        raise UsageError(
            f"--group-by gives both {other[0]!r} and {name!r}, which would share a folder. "
            "Use lower()."
        )
    if len(groups) == MAX_GROUPS:
        raise UsageError(f"--group-by gives more than {MAX_GROUPS:,} groups. Make them coarser.")
    groups[name.casefold()] = name, len(groups)
