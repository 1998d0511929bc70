"""`annotate --join`: match a file's rows to the documents, and keep the result in DuckDB."""

from collections.abc import Sequence

import pyarrow as pa

from tokenmill.curate.candidates import Candidates, Chunk
from tokenmill.curate.database import quoted
from tokenmill.curate.expressions import NUMBER
from tokenmill.curate.sql import MATCHED, DocumentSql, check_matches
from tokenmill.documents.kept_types import stored_type
from tokenmill.errors import UsageError


class JoinedColumns:
    """The columns of the file that `sql` has loaded. They last as long as its database."""

    def __init__(self, sql: DocumentSql, splits: Sequence[Candidates]) -> None:
        if sql.ambiguous:
            raise UsageError(
                f"Both the data and the file of --join have a column {sql.ambiguous[0]!r}. Rename "
                "the file's, or pass it to --on as well."
            )
        if not sql.joined:
            raise UsageError("The file of --join has no column besides those of --on.")
        self._database, self._names = sql.database, ", ".join(map(quoted, sql.joined.values()))
        self._tables = {split.split: f"matched{number}" for number, split in enumerate(splits)}
        for split in splits:
            table, number = self._tables[split.split], quoted(NUMBER)
            with sql.documents(split) as source:
                sql.database.execute(
                    f"CREATE TEMP TABLE {table} AS SELECT {number}, {quoted(MATCHED)}, "
                    f"{self._names} FROM {source} ORDER BY {number}"
                )
            counted = sql.database.execute(f"SELECT sum({quoted(MATCHED)}) FROM {table}")
            check_matches(split, counted.fetchall()[0][0] or 0)
        found = self._rows(splits[0].split, slice(0, 0)).schema
        self.schema = pa.schema((field.name, stored_type(field.type)) for field in found)

    def of(self, split: str, chunk: Chunk) -> pa.Table:
        return self._rows(split, chunk.among_all).cast(self.schema)

    def _rows(self, split: str, among: slice) -> pa.Table:
        number = quoted(NUMBER)
        return self._database.sql(
            f"SELECT {self._names} FROM {self._tables[split]} "
            f"WHERE {number} >= {among.start} AND {number} < {among.stop} ORDER BY {number}"
        ).to_arrow_table()
