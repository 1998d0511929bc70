"""A value means in `select` what it meant in its file."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support import views
from tokenmill import DataError, UsageError

BIG = 2**64 - 1


@pytest.fixture(scope="module")
def data(tok, tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    metas = [{"id": BIG - n, "tags": ["a", "b"][: n % 3], "late": n or None} for n in range(4)]
    table = {
        "text": list("abcd"),
        "n": [0, 1, 2, 3],
        "id": ["007", "7", "2020-01-02T00:00:00Z", "0000000A-0000-0000-0000-000000000ABC"],
        "url": [f"https://{host}/x" for host in ("a.org", "b.org", "a.org", "c.org")],
        "narrow": pa.array([0.64, 0.65, 0.65, 0.9], pa.float32()),
        "cell": ["2.6", "3", "3.0", "3.4"],
        "long": [str(2**60 + n) for n in range(4)],
        "scores": [[1.0], [float("nan")], [9.0, float("nan")], []],
        "meta": list(map(json.dumps, metas)),
        "day": [f"2020-01-14T{hour}:00:00Z" for hour in (10, 16, 20, 23)],
    }
    pq.write_table(pa.table(table), folder / "a.parquet")
    return tokenmill.build(
        folder / "a.parquet", folder / "data", tok, keep=list(table)[1:], val_ratio=0
    )


@pytest.fixture
def kept(data, tmp_path):
    def run(where, path=data, **flags):
        view = tokenmill.select(path, tmp_path / "view", where=where, overwrite=True, **flags)
        return [row["n"] for row in views.rows(view)]

    return run


@pytest.mark.parametrize(
    ("where", "wanted"),
    [
        ("narrow >= 0.65", [1, 2, 3]),
        ("narrow = 6.5e-1", [1, 2]),
        ("cell = 3", [1, 2]),
        ("cell >= 3", [1, 2, 3]),
        ("cell IN (3, 4)", [1, 2]),
        ("trim(cell) BETWEEN 2.5 AND n + 1", [2, 3]),
        ("cell = '3'", [1]),
        (f"long = {2**60 + 1}", [1]),
        ("list_max(scores) > 5", [2]),
        (f"meta.id = {BIG - 2}", [2]),
        ("list_contains(meta.tags, 'b')", [2]),
        ("meta.late > 1", [2, 3]),
        ("row_number() OVER (PARTITION BY url) = 1", [0, 1, 3]),
        ("rank() OVER (ORDER BY narrow) = 2", [1, 2]),
    ],
)
def test_a_kept_value_is_compared_as_it_is(kept, where, wanted):
    assert kept(where) == wanted


def test_a_float32_beside_another_source_s_doubles_keeps_its_value(kept, tok, tmp_path):
    sources = {}
    for n, kind in enumerate([pa.float32(), pa.float64()]):
        table = pa.table({"text": ["ab"[n]], "n": [n], "score": pa.array([0.65], kind)})
        pq.write_table(table, sources.setdefault(f"s{n}", tmp_path / f"{n}.parquet"))
    both = tokenmill.build(
        None, tmp_path / "both", tok, source=sources, keep=["n", "score"], val_ratio=0
    )
    assert kept("score = 0.65", both) == [0, 1]


def test_the_time_zone_makes_no_difference(cli, data, tmp_path):
    where = ["--where", "day::TIMESTAMPTZ::DATE = '2020-01-14'", "--out", tmp_path / "view"]
    cli("select", data.path, *where, env=os.environ | {"TZ": "Asia/Tokyo"})
    assert len(views.rows(tmp_path / "view")) == 4


@pytest.mark.parametrize(
    ("name", "text", "on", "where", "wanted"),
    [
        ("r.csv", '"","n","q"\n"1",0,NA\n"2",1,0.2\n"3",2,0.8\n', "n", "q > 0.5", [2]),
        ("r.csv", "n,q\n0,n/a\n1,<NA>\n2,0.8\n", "n", "q > 0.5", [2]),
        ("r.csv", "n,land\n0,NA\n1,DE\n", "n", "land = 'NA'", [0]),
        (
            "de.csv",
            "n;q;gut\r\n0;0,25;WAHR\r\n1;1;FALSCH\r\n2;0,75;WAHR\r\n",
            "n",
            "q>.5 AND gut",
            [2],
        ),
        ("de.csv", "sep=;\r\nn;q\r\n0;0,25\r\n1;0,75\r\n", "n", "q > 0.5", [1]),
        ("a.csv", "id,q\n007,1\n7,2\n", "id", "q = 2", [1]),
        ("a.csv", "n,q\n1.0,1\n2.6,1\n", "n", "q = 1", [1]),
        ("a.csv", "n,zip\n0,01067\n1,10115\n", "n", "zip = '01067'", [0]),
        ("a.csv", f"n,hash\n0,{BIG}\n1,{BIG - 1}\n", "n", f"hash = {BIG}", [0]),
        ("a.csv", "n,seen\n0,2019-03-01\n1,2021-03-01\n", "n", "year(seen) > 2020", [1]),
        ("a.csv", "host,q\na.org,1\nb.org,0\n", "host = split_part(url, '/', 3)", "q = 1", [0, 2]),
        ("a.csv", "host,q\nb.org,1\n", "split_part(url, '/', 3) AS host", "q = 1", [1]),
        ("a.jsonl", '{"id": "2020-01-02T00:00:00Z", "q": 1}', "id", "q = 1", [2]),
        ("a.json", '[{"id": "0000000A-0000-0000-0000-000000000ABC", "q": 1}]', "id", "q = 1", [3]),
        ("a.jsonl", '{"n":0,"q":2.6}\n{"n":1,"q":3}\n{"n":9,"q":"x"}', "n", "q >= 3", [1]),
        ("a.jsonl", '{"n":2.6,"q":1}\n{"n":1,"q":1}', "n", "q = 1", [1]),
    ],
)
def test_a_joined_value_is_compared_as_it_is(kept, tmp_path, name, text, on, where, wanted):
    (tmp_path / name).write_bytes(text.encode())
    assert kept(where, join=tmp_path / name, on=on) == wanted


def test_a_joined_file_in_a_code_page_needs_its_name(kept, tmp_path):
    (path := tmp_path / "a.csv").write_bytes("n;Güte\n1;0,5\n".encode("cp1252"))
    with pytest.raises(DataError, match="--encoding"):
        kept("Güte > 0", join=path, on="n")
    assert kept("Güte > 0", join=path, on="n", encoding="cp1252") == [1]


@pytest.mark.parametrize("pattern", ["scores", "scores/part-*"])
@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_join_takes_the_parts_that_a_job_wrote(kept, tmp_path, pattern, suffix):
    (folder := tmp_path / "scores").mkdir()
    (folder / "_SUCCESS").touch()
    for part, scores in enumerate([np.float16([0.65, 0.6]), np.float64([0.1, 0.65])]):
        table = pa.table({"n": [2 * part, 2 * part + 1], "q": scores}).to_pandas()
        path = folder / f"part-{part:05}.{suffix}"
        if suffix == "parquet":
            table.to_parquet(path)
        elif suffix == "csv":
            table.to_csv(path, index=False)
        else:
            table.to_json(path, orient="records", lines=True, double_precision=2)
    assert kept("q >= 0.65", join=tmp_path / pattern, on="n") == [0, 3]


def test_a_cell_that_is_no_number_is_named(kept, tmp_path):
    (path := tmp_path / "a.csv").write_text("n,quality\n0,1\n1,good\n")
    with pytest.raises(DataError, match=r"'good'.* quality"):
        kept("quality >= 1", join=path, on="n")
    with pytest.raises(UsageError, match="name the file's column"):
        kept("quality >= 1", join=path, on="n + 1")
