import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from tokenmill.errors import DataError, UsageError
from tokenmill.ragged import Ragged


def rows_of(ragged):
    return [ragged.row(i).tolist() for i in range(len(ragged))]


@pytest.mark.parametrize("seed", range(5))
def test_every_operation_gives_what_lists_give(seed):
    rng = np.random.default_rng(seed)
    rows = [rng.integers(0, 999, rng.integers(0, 6)).tolist() for _ in range(40)]
    ragged = Ragged.from_rows([np.array(row, np.uint16) for row in rows])
    picks = rng.integers(0, 40, 25)
    assert rows_of(ragged.take(picks)) == [rows[i] for i in picks]
    assert rows_of(ragged.take([])) == []
    assert rows_of(ragged.span(7, 19)) == rows[7:19]
    assert rows_of(Ragged.concatenate(list(ragged.batches(9)))) == rows
    edge = np.array([1000], np.uint16)
    assert rows_of(ragged.framed(edge[:0], edge)) == [[*row, 1000] for row in rows]
    replaced = ragged.replace([3, 9], ragged.take([0, 1]))
    assert rows_of(replaced) == [*rows[:3], rows[0], *rows[4:9], rows[1], *rows[10:]]


def test_ids_of_different_types_join_as_integers():
    big = 2**53 + 1
    parts = [Ragged.from_rows([np.array([big], kind)]) for kind in (np.int64, np.uint64)]
    assert Ragged.concatenate(parts).values.tolist() == [big, big]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_a_slice_of_arrow_strings_comes_back_as_it_was(kind):
    texts = pa.array(["a", "", "né", "z"], kind)[1:3]
    assert Ragged.from_arrow(texts).to_arrow(pa.large_string()).to_pylist() == ["", "né"]


def test_what_is_not_text_is_refused():
    with pytest.raises(UsageError):
        Ragged.from_arrow(pa.array(["a", None]))
    with pytest.raises(DataError):
        Ragged.from_arrow(pa.array([b"\xff"]).view(pa.string()))


def test_importing_it_does_not_import_arrow():
    code = "import sys, tokenmill.ragged; assert 'pyarrow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
