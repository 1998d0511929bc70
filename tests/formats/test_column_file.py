import io
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenmill.formats import column_file


def written(table, cuts):
    writer = column_file.ColumnsWriter(file := io.BytesIO(), table.schema)
    for first, last in pairwise([0, *cuts, len(table)]):
        assert writer.add(table.slice(first, last - first)).tolist() == [*range(first, last)]
    writer.close()
    return file.getvalue()


@pytest.mark.parametrize(
    ("width", "groups"), [(1, [300]), (100, [128, 128, 44]), (10**4, [1] * 300)]
)
def test_wide_rows_come_in_small_groups_however_they_are_batched(monkeypatch, width, groups):
    monkeypatch.setattr(column_file, "GROUP_BYTES", 10_000)
    table = pa.table({"page": ["x" * width] * 300, "n": [None, *range(299)]})
    data = written(table, [])
    assert data == written(table, [1, 1, 7, 130, 299])
    file = pq.ParquetFile(io.BytesIO(data))
    assert [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)] == groups
    assert file.read() == table
