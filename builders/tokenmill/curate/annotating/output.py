"""Name the new columns, and write them as a view of every document."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from tokenmill.curate.annotating.scan import ComputedColumns
from tokenmill.curate.annotating.summary import summarised
from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.curate.choice import Choice, NewColumns, Selection
from tokenmill.curate.document_rows import SPLIT, TEXT
from tokenmill.curate.view_output import ViewOutput
from tokenmill.curate.writing import write_view
from tokenmill.documents.kept import RESERVED
from tokenmill.errors import UsageError
from tokenmill.splits import TRAIN


def check_column_name(name: object, flag: str) -> None:
    if not isinstance(name, str) or not name.isidentifier():
        raise UsageError(f"{flag} names the column {name!r}. Use letters, digits and _ alone.")
    if name.casefold() in (*RESERVED, SPLIT, TEXT):
        raise UsageError(f"{flag} names the column {name!r}, which is taken. Choose another name.")


def refuse_same_names(named: Iterable[tuple[str, str]]) -> None:
    """Refuse two new columns that SQL could not tell apart. Each is given with its flag."""
    seen: dict[str, str] = {}
    for flag, name in named:
        if (other := seen.get(name.casefold())) is not None:
            raise UsageError(f"{other} and {flag} both give a column {name!r}. Rename one.")
        seen[name.casefold()] = flag


def write_columns(
    splits: Sequence[Candidates],
    groups: Sequence[ComputedColumns],
    flaw: str | None,
    output: ViewOutput,
    chosen_by: Sequence[Sequence[str]],
) -> Selection:
    """Write the view. The summary counts the values of the column `flaw`, if one is named."""
    # SQL tells no upper case from lower, so a column that is replaced keeps its spelling.
    old = {field.name.casefold(): field.name for split in splits for field in split.fields}
    fields = [field for group in groups for field in group.schema]
    schema = pa.schema(f.with_name(old.get(f.name.casefold(), f.name)) for f in fields)
    flaws: Counter[str | None] = Counter()

    def chosen(split: Candidates) -> tuple[Candidates, Choice]:
        def of(chunk: Chunk) -> pa.Table:
            tables = [group.of(split.split, chunk) for group in groups]
            columns = {name: table[name] for table in tables for name in table.column_names}
            if flaw and split.split == TRAIN:
                pairs = columns[flaw].value_counts().to_pylist()
                flaws.update({pair["values"]: pair["counts"] for pair in pairs})
            return pa.Table.from_arrays(list(columns.values()), schema=schema)

        return split, replace(Choice.of_all(split), columns=NewColumns(schema, of))

    train, *others = map(chosen, splits)
    view = write_view(*train, output, others, chosen_by)
    replaced = [name for name in schema.names if name.casefold() in old]
    return summarised(view, list(schema), replaced, flaws if flaw else None)
