"""Sample the kept columns of a split, so that its charts need not read every document.

Each source gives runs of documents, from its first to its last, in proportion to its size and at
least one. A sampled document then stands for as many as its source has for each that it gave.
Only numbers and short labels are kept, so memory does not grow with the width of a column.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tokenmill.documents.kept import INPUT_ROW
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.report import as_one_line

SAMPLE_DOCUMENTS, _RUN = 20_000, 100
_LABEL = 120  # characters


@dataclass
class SampledColumn:
    """The values of one column that are not null, each with its document's place in the sample."""

    type: str
    values: list[NDArray[Any]] = field(default_factory=list)
    places: list[Offsets] = field(default_factory=list)


@dataclass(frozen=True)
class PageSample:
    sources: list[str]  # of each sampled document
    documents: list[int]  # its number in that source
    weights: NDArray[np.float64]  # how many documents it stands for
    columns: dict[str, SampledColumn]


def sample_columns(sources: Mapping[str, Tokens]) -> PageSample:
    total = sum(tokens.num_documents or 0 for tokens in sources.values())
    names: list[str] = []
    documents: list[int] = []
    weights: list[float] = []
    columns: dict[str, SampledColumn] = {}
    for source, tokens in sources.items():
        count = tokens.num_documents or 0
        runs = list(_runs(count, -(-SAMPLE_DOCUMENTS * count // (total or 1))))
        weight = count / (sum(map(len, runs)) or 1)
        for run in runs:
            for name, column in _flat_columns(tokens.column_table(run.start, run.stop)).items():
                own = columns.setdefault(name, SampledColumn(str(column.type)))
                if column.null_count < len(column):
                    own.values.append(_comparable(column.drop_null()))
                    own.places.append(len(documents) + np.flatnonzero(column.is_valid()))
            names += [source] * len(run)
            documents += run
            weights += [weight] * len(run)
    return PageSample(names, documents, np.array(weights), columns)


def _flat_columns(table: pa.Table | None) -> dict[str, pa.ChunkedArray]:
    """List the columns that are worth a chart. Each field of a struct counts as a column."""
    if table is None:
        return {}
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    named = zip(table.column_names, table.columns, strict=True)
    return {name: column for name, column in named if name != INPUT_ROW}


def _runs(count: int, wanted: int) -> Iterator[range]:
    """Spread about `wanted` of `count` documents over runs, the first and last at the two ends."""
    if wanted >= count:
        yield from (range(first, min(first + _RUN, count)) for first in range(0, count, _RUN))
        return
    number = max(-(-wanted // _RUN), 2)
    size = max(wanted // number, 1)
    for first in (n * (count - size) // (number - 1) for n in range(number)):
        yield range(first, first + size)


def _comparable(column: pa.ChunkedArray) -> NDArray[Any]:
    """Convert numbers and times to NumPy's own types, and any other value to a short label."""
    kind = column.type
    if pa.types.is_decimal(kind):
        return np.array(column.to_pylist(), np.float64)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if is_number or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return np.asarray(column.to_numpy())
    return np.array(list(map(_label, column.to_pylist())), object)


def _label(value: Any) -> str:
    """Spell a value. A long one is cut, and ends in a hash that tells it from others."""
    text = value if isinstance(value, str) and value.strip() else as_one_line(value)
    if len(text) <= _LABEL:
        return text
    return f"{text[:_LABEL]}… ({xxhash.xxh32_hexdigest(text.encode())})"
