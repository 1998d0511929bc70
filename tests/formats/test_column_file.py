import gc
import io
import weakref
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenmill import DataError
from tokenmill.formats import column_file, spilled_table
from tokenmill.storage.blob import LocalBlob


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


@pytest.mark.parametrize("place", ["memory", "disk", None])
def test_a_file_that_is_read_at_random_is_held_where_there_is_room(tmp_path, monkeypatch, place):
    monkeypatch.setattr(column_file, "GROUP_ROWS", 16)
    monkeypatch.setattr(column_file, "_MOST_HELD", 1 << 20 if place == "memory" else 0)
    monkeypatch.setattr(column_file, "_SPILLED_PART", 1000)
    monkeypatch.setattr(spilled_table, "_SHARE_OF_FREE_SPACE", 0.25 if place else 0)
    monkeypatch.setattr(spilled_table, "_scratches", weakref.WeakValueDictionary())
    monkeypatch.setattr(column_file, "_held_bytes", {})
    table, rng = (
        pa.table({"n": range(300), "word": [*map(str, range(300))]}),
        np.random.default_rng(0),
    )
    size = (path := tmp_path / "columns.parquet").write_bytes(written(table, []))
    file = column_file.ColumnFile(LocalBlob(str(path), size), path.name)
    for first in [*range(0, 300, 50)] * 3:
        assert file.rows(first, first + 50) == table.slice(first, 50)
    assert not column_file._held_bytes  # reading straight through wastes little
    for _ in range(20):
        rows = np.unique(rng.integers(0, 300, rng.integers(1, 40)))
        assert file.take(rows) == table.take(rows)
        assert file.take(rows, ["word"]) == table.take(rows).select(["word"])
    assert bool(column_file._held_bytes) == (place == "memory")
    assert bool(spilled_table._scratches) == (place == "disk")
    if place:
        path.write_bytes(bytes(size))  # which shows that nothing more is decoded
    assert file.rows(7, 293) == table.slice(7, 286)
    with pytest.raises(DataError, match="fewer rows"):
        file.take(np.array([3, 301]))
    del file
    gc.collect()
    assert not column_file._held_bytes and not spilled_table._scratches
