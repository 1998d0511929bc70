"""`annotate --function`: run a user's function over the units, and make a column of its values.

Records hold the values as JSON. The column's type is chosen once all are known, as that of a kept
field is, so it does not depend on how the documents were batched.
"""

import functools
import glob
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tokenmill.curate.annotating.scan import (
    ColumnUnit,
    ComputedColumns,
    RecordedColumns,
    Scan,
    Sources,
)
from tokenmill.curate.annotating.user_function import UserFunction
from tokenmill.curate.candidates import Candidates
from tokenmill.documents.kept_types import from_python, wider
from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Tokens
from tokenmill.parallel.records import Record, Sections, records_for
from tokenmill.parallel.units import Spread, Step, map_units
from tokenmill.report import log
from tokenmill.storage.checksums import digest
from tokenmill.tokens.cutting import DocumentRange, cut_documents

if TYPE_CHECKING:
    from tokenmill.tokenizer.decoding import Decoder

BATCH = 256  # texts

# A function may be a thousand times slower than a scan of ours, so its units are smaller.
_UNIT_TOKENS, _UNIT_DOCUMENTS, _MOST_GROWTH, _UNITS_WANTED = 1 << 18, 1 << 10, 64, 1 << 14
_TOKENS_A_PROCESS = 1 << 20


def check_spread(function: UserFunction, spread: Spread) -> None:
    """Refuse to send a function to other processes if it cannot be pickled."""
    if not function.pickles and (spread.ray or spread.part or (spread.workers or 1) > 1):
        raise UsageError(
            f"{function.title} holds something that cannot be pickled, so it can run only in this "
            "process. Put it in a file, and name it as 'MODULE:FUNCTION'."
        )


def function_column(
    function: UserFunction,
    splits: Sequence[Candidates],
    decoder: "Decoder",
    work: str,
    spread: Spread,
    keep_finished: bool,
) -> ComputedColumns | None:
    """Run `function` on the units that have no record yet. A part gives None."""
    scan = Scan.over(splits, _cut)
    job = json.dumps([function.column, decoder.spec.identity, scan.key])
    name = f"function-{digest(job.encode())}"
    records = records_for(work, name, function.version, scan.units)
    records = _with_earlier(function, records, os.path.join(work, name), keep_finished)
    shared = function, decoder, scan.sources, {split.split: split for split in splits}
    step = Step(function.column, _call_on_unit, shared, scan.units, scan.sizes)
    step = replace(step, size_a_process=_TOKENS_A_PROCESS, threads=False)
    map_units(step, records, spread if function.pickles else Spread(workers=1))
    if spread.part:
        return None
    kind = functools.reduce(wider, map(_values, records), pa.null())
    schema = pa.schema([(function.column, kind)])

    def read(record: Record) -> pa.Table:
        return pa.Table.from_arrays([from_python(_values(record), kind)], schema=schema)

    return RecordedColumns(schema, scan.units, records, read)


def _cut(tokens: Tokens) -> list[DocumentRange]:
    count = max(len(tokens) // _UNIT_TOKENS, (tokens.num_documents or 0) // _UNIT_DOCUMENTS)
    growth = min(1 + count // _UNITS_WANTED, _MOST_GROWTH)
    return cut_documents(tokens, growth * _UNIT_TOKENS, growth * _UNIT_DOCUMENTS)


def _with_earlier(
    function: UserFunction, records: list[Record], prefix: str, keep_finished: bool
) -> list[Record]:
    """Use the records that other versions of the function left, or say that they are not used."""
    paths = sorted(glob.glob(f"{glob.escape(prefix)}-*/*"), key=os.path.getmtime)
    newest = {os.path.basename(path): Record(path) for path in paths}
    kept = [
        record if record.exists() else newest.get(os.path.basename(record.path), record)
        for record in records
    ]
    if kept != records and not keep_finished:
        log.warning(
            "%s may have changed since the run that stopped, so it starts again. If its earlier "
            "values still hold, stop this run and pass --keep-finished.",
            function.title,
        )
    return kept if keep_finished else records


def _call_on_unit(
    shared: tuple[UserFunction, "Decoder", Sources, dict[str, Candidates]], unit: ColumnUnit
) -> Sections:
    function, decoder, sources, splits = shared
    split = splits[unit.split]
    batches, number = [], split.firsts[unit.source] + unit.span.first  # of the next document

    def describe(place: int) -> str:
        return split.describe(number + place)

    for run in unit.read(sources).batches(_UNIT_TOKENS):
        texts = decoder.documents(run.values, run.offsets)
        for first in range(0, len(texts), BATCH):
            batch = texts.slice(first, BATCH).to_pylist()
            batches.append(function.values(batch, describe))
            number += len(batch)
    return [f"[{','.join(batches)}]".encode()]


def _values(record: Record) -> list[Any]:
    return [value for batch in json.loads(record.read()) for value in batch]
