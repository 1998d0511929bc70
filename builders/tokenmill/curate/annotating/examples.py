"""Draw the labelled documents that a scorer is trained on: a sample of bounded size."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenmill.curate.candidates import Candidates
from tokenmill.curate.database import quoted
from tokenmill.curate.document_rows import TOKENS
from tokenmill.curate.expressions import NUMBER
from tokenmill.curate.sql import DocumentSql
from tokenmill.documents import arrays
from tokenmill.errors import DataError, UsageError
from tokenmill.ragged import Ragged

_MOST_DOCUMENTS = 1 << 21
_NUMBERS = ("boolean", "float", "double", "decimal")  # and every type of integer


@dataclass(frozen=True)
class Examples:
    documents: Ragged
    labels: NDArray[np.float64]
    is_sample: bool  # whether more documents had a label

    def followed_by(self, other: "Examples") -> "Examples":
        documents = Ragged.concatenate([self.documents, other.documents])
        labels = np.concatenate([self.labels, other.labels])
        return Examples(documents, labels, self.is_sample or other.is_sample)


def draw_examples(sql: DocumentSql, candidates: Candidates, label: str, tokens: int) -> Examples:
    """Read about `tokens` of the documents whose `label` is not null, chosen by their numbers."""
    expression, number = sql.expression(label, "--label"), quoted(NUMBER)
    with sql.documents(candidates) as source:
        value = expression.spelled(source)
        kind = sql.database.sql(f"SELECT {value} FROM {source}").types[0]
        if kind.id not in _NUMBERS and not kind.id.endswith(("int", "integer")):
            raise UsageError(
                f"--label gives {kind}. It must give a number, or true or false: topic = 'science'."
            )
        table = sql.database.sql(
            f"FROM (SELECT {number} AS number, {TOKENS}, ({value})::DOUBLE AS label FROM {source}) "
            f"WHERE NOT isnan(label) ORDER BY hash(number), number LIMIT {_MOST_DOCUMENTS}"
        ).to_arrow_table()
    if not len(table):
        raise DataError(
            "--label is null for every training document, so there is nothing to learn."
        )
    numbers, lengths, values = (column.combine_chunks() for column in table.columns)
    count = int(np.cumsum(arrays.integers(lengths)).searchsorted(tokens)) + 1
    order = np.argsort(arrays.integers(numbers)[:count])
    chosen, labels = arrays.integers(numbers)[order], arrays.floats(values)[order]
    if (infinite := chosen[np.isinf(labels)]).size:
        raise DataError(
            f"--label is infinite for {candidates.describe(infinite[0])}. Make it null there."
        )
    is_sample = count < len(table) or len(table) == _MOST_DOCUMENTS
    return Examples(candidates.ids_of(candidates.placement_at(chosen)), labels, is_sample)
