import os
import threading

import pyarrow as pa
import pytest

from tokenmill import DataError, UsageError
from tokenmill.parallel.records import Record, records_for, table_sections
from tokenmill.parallel.units import Spread, Step, map_units, run_units
from tokenmill.parallel.work import resumable

UNITS = list(range(7))


def step(function, shared=10, **more):
    return Step("test", function, shared, UNITS, [1] * len(UNITS), **more)


@pytest.mark.parametrize("workers", [None, 1, 2])
def test_results_come_in_order_wherever_units_run(workers):
    found = run_units(step(lambda base, unit: (base + unit, os.getpid())), Spread(workers))
    assert [value for value, _ in found] == list(range(10, 17))
    assert (os.getpid() in {pid for _, pid in found}) == (workers != 2)


def test_a_function_that_is_not_safe_on_threads_gets_none():
    found = run_units(step(lambda *_: threading.get_ident(), threads=False), Spread())
    assert set(found) == {threading.get_ident()}


def test_parts_failures_and_reruns_do_each_unit_once(tmp_path):
    work, calls = str(tmp_path / "out" / "work"), []
    records = records_for(work, "test", {"version": 1}, UNITS)

    def run(spread, fails_at=None):
        def function(_, unit):
            if unit == fails_at:
                raise DataError("bad unit")
            calls.append(unit)
            return [bytes([unit])]

        with resumable(work, spread.part):
            map_units(step(function), records, spread)
            return None if spread.part else [record.read()[0] for record in records]

    assert run(Spread(1, part=(1, 3))) is None and calls == [1, 4]
    with pytest.raises(DataError, match="bad unit"):
        run(Spread(1), fails_at=3)
    assert not any(other.exists() for other in records_for(work, "test", {"version": 2}, UNITS))
    assert run(Spread()) == sorted(calls) == UNITS
    assert not os.path.exists(work)


@pytest.mark.parametrize(("first", "second"), [(None, None), ((0, 2), None), ((0, 2), (0, 2))])
def test_a_second_run_is_refused_and_takes_no_records(tmp_path, first, second):
    with resumable(work := str(tmp_path / "work"), first):
        (record,) = records_for(work, "test", None, [0])
        record.write([b"kept"])
        with pytest.raises(UsageError, match="Another tokenmill"), resumable(work, second):
            pass
        assert record.read() == b"kept"


def test_any_damage_to_a_record_is_found(tmp_path):
    record, sections = Record(str(path := tmp_path / "record")), [b"one", b"", b"three"]
    record.write(sections)
    assert (record.read(), record.read(1, 3), record.read(1, 2)) == (b"one", b"three", b"")
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*flipped, whole[:-1], whole[:30], bytes(len(whole))]:
        path.write_bytes(damaged)
        try:
            assert record.read(0, 3) == b"onethree"  # an empty section may lie anywhere
        except DataError:
            assert not record.exists()


def test_a_record_holds_a_table(tmp_path):
    record, table = Record(str(tmp_path / "record")), pa.table({"a": [1, None], "b": ["x", "y"]})
    record.write(table_sections(table))
    assert record.read_table() == table
