"""`--order-by`, `--concat-by` and `--repeat`: the sequence of the documents that stay.

DuckDB sorts, spilling to its scratch folder, and the writer reads the sequence from it in runs.
A joined document stands where its first part would. The copies of a document are spread evenly
through its source, so that no row holds it twice, unless `--order-by` says where it belongs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.curate.candidates import Candidates
from tokenmill.curate.choice import Choice, Sequenced
from tokenmill.curate.database import ArrowScan, batches_of, quoted
from tokenmill.curate.expressions import Expression
from tokenmill.documents import arrays
from tokenmill.errors import UsageError
from tokenmill.order import derive_key
from tokenmill.order.permutation import subkeys
from tokenmill.ragged import arrow_numbers
from tokenmill.splits import TRAIN

MAX_REPEAT = 10_000

_ROWS = 1 << 21  # each run costs a pass over the index
_DRAW_BITS = 53


@dataclass(frozen=True)
class Arrangement:
    order_by: Sequence[Expression] = ()
    concat_by: Expression | None = None
    repeat: Expression | None = None
    seed: int = 0

    def __bool__(self) -> bool:
        return bool(self.order_by or self.concat_by or self.repeat)

    def for_split(self, candidates: Candidates) -> "Arrangement":
        """Leave repeats out of a held-out split, where each target is to count once."""
        return self if candidates.split == TRAIN else replace(self, repeat=None)

    def store(self, database: Any, candidates: Candidates, outputs: list[str], source: str) -> str:
        """Keep `outputs` and this arrangement's values for every document. Return the table."""
        if self.concat_by and candidates.tokens.info.rows_are_samples:
            raise UsageError("--concat-by joins documents, but this data has whole training rows.")
        values = {f"term{n}": term.spelled(source) for n, term in enumerate(self.order_by)}
        values["key"] = self.concat_by.spelled(source) if self.concat_by else "NULL"
        values["times"] = f"{self.repeat.spelled(source)}::DOUBLE" if self.repeat else "1"
        named = [*outputs, *(f"{sql} AS {name}" for name, sql in values.items())]
        table = _table("picked", candidates)
        database.execute(f"CREATE TEMP TABLE {table} AS SELECT {', '.join(named)} FROM {source}")
        return table

    def apply(self, database: Any, candidates: Candidates, choice: Choice) -> None:
        """Give `choice` its sequence, which is read from `database`. Its labels must be final."""
        picked, ranked = _table("picked", candidates), _table("ranked", candidates)
        terms = [f"term{n} {term.suffix}" for n, term in enumerate(self.order_by)]
        with self._labels(candidates, choice).scanned(database, "labels"):
            database.execute(
                f"""CREATE TEMP TABLE {ranked} AS
                SELECT number, label, key, times, draw,
                    row_number() OVER (ORDER BY {", ".join([*terms, "number"])}) AS rank
                FROM {picked} JOIN labels USING (number)"""
            )
        # A document with no key is joined to none.
        parts = "PARTITION BY label, key, CASE WHEN key IS NULL THEN number END ORDER BY rank"
        window = f"OVER ({parts})" if self.concat_by else None
        first = {n: f"first({n}) {window}" if window else n for n in ("rank", "times", "draw")}
        table = _table("arranged", candidates)
        database.execute(
            f"""CREATE TEMP TABLE {table} AS
            SELECT number, rank, times, {first["rank"]} AS lead, {first["times"]} AS lead_times,
                floor({first["times"]} + {first["draw"]} / {2**_DRAW_BITS}) AS copies
            FROM {ranked};
            DROP TABLE {ranked}; DROP TABLE {picked}"""
        )
        order, rows = "lead, rank", table
        if self.repeat:
            _check_repeats(database, candidates, table)
            for batch in batches_of(
                database, f"SELECT number FROM {table} WHERE copies = 0", _ROWS
            ):
                choice.labels[arrays.integers(batch[0])] = choice.label_for("repeat")
            rows = f"(SELECT *, unnest(range(copies::BIGINT)) AS copy FROM {table})"
            order = "lead, copy, rank"
            if not self.order_by:
                last = f"(SELECT max(rank) FROM {table})"
                order = f"(copy + (lead - 1) / {last}) / copies, {order}"
        query = f"SELECT number, (rank > lead)::TINYINT FROM {rows} ORDER BY {order}"
        choice.sequence = lambda: _whole_documents(batches_of(database, query, _ROWS))

    def _labels(self, candidates: Candidates, choice: Choice) -> ArrowScan:
        """Make a table of the documents that stay, each with the number that decides a fraction."""
        schema = pa.schema([(name, pa.int64()) for name in ("number", "label", "draw")])
        key, shift = derive_key(self.seed, "repeat"), np.uint64(64 - _DRAW_BITS)

        def batches() -> Iterator[pa.RecordBatch]:
            for chunk in candidates.chunks():
                labels = choice.labels[chunk.among_all].astype(np.int64)
                stay = np.flatnonzero(labels >= 0)
                draws = subkeys(key, candidates.placement(chunk).leads[stay]) >> shift
                columns = stay + chunk.among_all.start, labels[stay], draws.view(np.int64)
                yield pa.record_batch(list(map(arrow_numbers, columns)), schema=schema)

        return ArrowScan(schema, batches)


def _table(kind: str, candidates: Candidates) -> str:
    return quoted(f"{kind} {candidates.split}")


def _check_repeats(database: Any, candidates: Candidates, table: str) -> None:
    wrong = f"NOT coalesce(times BETWEEN 0 AND {MAX_REPEAT}, false) OR times != lead_times"
    query = f"SELECT number, times, lead_times FROM {table} WHERE {wrong} ORDER BY number LIMIT 1"
    for number, times, lead_times in database.execute(query).fetchall():
        subject = f"--repeat is {'null' if times is None else times} for "
        subject += candidates.describe(number)
        if times is not None and 0 <= times <= MAX_REPEAT:
            raise UsageError(
                f"{subject}, but {lead_times} for the first part that it is joined to. Give all "
                "the parts one number, as in max(copies) OVER (PARTITION BY repo)."
            )
        raise UsageError(
            f"{subject}; it must be from 0 to {MAX_REPEAT:,}. Bound it, as in "
            "least(coalesce(copies, 1), 4)."
        )


def _whole_documents(batches: Iterator[pa.RecordBatch]) -> Iterator[Sequenced]:
    """Cut the sequence again, so that no joined document is divided between two runs."""
    numbers, continues = np.zeros(0, np.int64), np.zeros(0, np.bool_)
    for batch in batches:
        numbers = np.concatenate([numbers, arrays.integers(batch[0])])
        continues = np.concatenate([continues, arrays.integers(batch[1]) != 0])
        if len(numbers) and (last := int(np.flatnonzero(~continues)[-1])):
            yield Sequenced(numbers[:last], continues[:last])
            numbers, continues = numbers[last:], continues[last:]
    if len(numbers):
        yield Sequenced(numbers, continues)
