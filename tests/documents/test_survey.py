import json
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.documents import parquet, small_batches, write
from tokenmill import DataError, storage
from tokenmill.documents import ReadOptions, ReadReport, limits, plan_units, read_documents
from tokenmill.documents.kept import KeptFields, parse_keep
from tokenmill.documents.kept_types import parse_type
from tokenmill.documents.survey import survey_sources

NAN = float("nan")


def lines(rows):
    return "".join(json.dumps({"text": "t"} | row) + "\n" for row in rows)


def kept_from(location, keep="x", **options):
    """The columns' types, and each document's values."""
    files, options = storage.list_files(location), ReadOptions(**options)
    kept = survey_sources([(files, options)], KeptFields.untyped(parse_keep(keep)))
    tables = [
        pa.table(dict(batch["default"].columns))
        for unit in plan_units(files, options)
        for batch in read_documents(unit, options, ReadReport(), keep=kept)
    ]
    return dict(kept), pa.concat_tables(tables).to_pylist()


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([None, 1, NAN], "int64", [None, 1, None]),
        ([1, 2.5], "double", None),
        ([1, 2**64 - 1], "uint64", None),
        ([-1, 2**64 - 1], "decimal128(38, 0)", None),
        ([3.0, 2**60 + 1], "decimal128(38, 0)", None),
        ([0.5, 2**60 + 1], "string", ["0.5", str(2**60 + 1)]),
        ([1, True], "string", ["1", "true"]),
        ([2.6, "N/A"], "string", ["2.6", "N/A"]),
        ([[], [1.5, NAN], None], "list<item: double>", [[], [1.5, None], None]),
        ([{"a": [{"id": 2**63}]}, None], "struct<a: list<item: struct<id: uint64>>>", None),
        (
            [{"b": 1}, {"a": "2024-01-02"}],
            "struct<a: string, b: int64>",
            [{"a": None, "b": 1}, {"a": "2024-01-02", "b": None}],
        ),
        ([[1], {"a": NAN}], "string", ["[1]", '{"a": null}']),
        ([{"a": 1, "A": 2}], "string", ['{"a": 1, "A": 2}']),
        ([None], "null", None),
    ],
)
@pytest.mark.parametrize("backwards", [False, True])
def test_values_stay_what_they_are_in_any_order(tmp_path, values, kind, expected, backwards):
    order = slice(None, None, -1 if backwards else 1)
    for number, value in enumerate(values[order]):
        write(tmp_path / f"{number}.jsonl", lines([{"x": value}]))
    types, rows = kept_from(tmp_path)
    assert (str(types["x"]), [row["x"] for row in rows]) == (kind, (expected or values)[order])
    assert parse_type(kind) == types["x"]


VALUES = st.recursive(
    st.none() | st.sampled_from([True, -1, 7, 2**53 + 1, 2**63, 0.5, 3.0, NAN, "", "é"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner, min_size=1)
    ),
    max_leaves=4,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(VALUES, min_size=1, max_size=4))
def test_arrows_parser_keeps_what_pythons_does(tmp_path_factory, values):
    folder, rows = tmp_path_factory.mktemp("twins"), [{"text": "t", "x": v} for v in values]
    by_python = kept_from(write(folder / "a.json", json.dumps(rows)))
    with pytest.MonkeyPatch.context() as patch:
        small_batches(patch, 40)
        assert kept_from(write(folder / "a.jsonl", lines(rows))) == by_python


def test_tables_keep_their_own_types_until_they_disagree(tmp_path):
    scores = pa.array([0.65, NAN], pa.float32())
    write(tmp_path / "a.parquet", parquet({"text": ["a", "b"], "x": scores, "y": [[NAN], [1.0]]}))
    types, rows = kept_from(tmp_path, ["x", "y"])
    assert (types["x"], rows[0]["y"], rows[1]["x"]) == (pa.float32(), [None], None)
    write(tmp_path / "b.jsonl", lines([{"x": 3}]))
    write(tmp_path / "c.parquet", parquet({"text": ["c"], "x": pa.array([4], pa.int8())}))
    assert [row["x"] for row in kept_from(tmp_path)[1]] == [0.65, None, 3.0, 4.0]
    write(tmp_path / "d.parquet", parquet({"text": ["d"], "x": [Decimal("1.10")]}))
    assert [row["x"] for row in kept_from(tmp_path)[1]] == ["0.65", None, "3", "4", "1.10"]


def test_a_field_may_first_appear_after_the_first_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PROBE_BYTES", 100)
    path = write(tmp_path / "a.jsonl", lines([{}] * 50 + [{"meta": {"url": "u"}, "n": 1}]))
    assert kept_from(path, ["meta.url", "n"])[1][-1] == {"meta.url": "u", "n": 1}


def test_a_star_keeps_every_other_field_of_every_file(tmp_path):
    write(tmp_path / "a.csv", ",text,zip\n0,t,007\n")
    write(tmp_path / "b.jsonl", lines([{"id": 1}, {"source": "web"}]))
    write(tmp_path / "c.parquet", parquet({"text": ["t"], "tags": [["a"]]}))
    types, rows = kept_from(tmp_path, ["n=id", "*"])
    assert list(types) == ["n", "kept_source", "tags", "zip"]
    assert [{name: value for name, value in row.items() if value} for row in rows] == [
        {"zip": "007"},
        {"n": 1},
        {"kept_source": "web"},
        {"tags": ["a"]},
    ]


def test_a_star_keeps_what_stands_beside_nested_and_exploded_text(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"repo": 1, "files": [{"m": {"body": "t", "n": 2}}]}\n')
    assert kept_from(path, "*", explode="files", text_field="m.body")[1] == [{"m.n": 2, "repo": 1}]


def test_a_value_that_the_survey_missed_is_never_skipped_or_changed(tmp_path, monkeypatch):
    small_batches(monkeypatch, 64)
    monkeypatch.setattr(limits, "SURVEY_BYTES", 64)
    path = write(tmp_path / "a.json", json.dumps([{"text": "t", "x": x} for x in [1] * 50 + [2.5]]))
    with pytest.raises(DataError, match=r"a\.json, line 1: .*'x' needs double"):
        kept_from(path, on_error="skip")
