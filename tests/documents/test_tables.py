import datetime
import json

import pyarrow as pa
import pytest

from tests.support.documents import (
    TEXTS,
    arrow,
    delimited,
    mutations,
    noise,
    parquet,
    read,
    skipping,
    small_batches,
    write,
)
from tests.support.gpt_u import code_file, code_table
from tokenmill import DataError, UsageError, storage
from tokenmill.documents import (
    Documents,
    Filter,
    ReadOptions,
    ReadReport,
    id_field,
    plan_units,
    read_documents,
)

WRITERS = {
    "a.parquet": parquet,
    "a.arrow": arrow,
    "a.feather": lambda columns: arrow(columns, pa.ipc.new_file),
}
each_format = pytest.mark.parametrize(("name", "encode"), WRITERS.items(), ids=WRITERS)


@each_format
@pytest.mark.parametrize(
    "kind",
    [
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.dictionary(pa.int32(), pa.string()),
    ],
    ids=str,
)
def test_text_of_any_arrow_type_is_read_and_nulls_are_counted(tmp_path, name, encode, kind):
    report = ReadReport()
    columns = {"id": range(8), " TEXT": pa.array([None, "", *TEXTS], kind)}
    assert read(write(tmp_path / name, encode(columns)), report=report) == TEXTS
    assert (report.null, report.empty) == (1, 1)


@each_format
def test_a_nested_field_is_found_among_maps_and_lists(tmp_path, name, encode):
    columns = {
        "tags": pa.array([[("k", [1])]] * 3, pa.map_(pa.string(), pa.list_(pa.int8()))),
        "doc": pa.array(
            [{"n": [1], "body": "a"}, None, {"n": [], "body": "b"}],
            pa.struct({"n": pa.list_(pa.int64()), "body": pa.string()}),
        ),
    }
    path = write(tmp_path / name, encode(columns))
    assert read(path, text_field="doc.body") == ["a", "b"]
    with pytest.raises(DataError, match=r"(?s)'tags', 'doc.n', 'doc.body'.*--text-field"):
        read(path)
    with pytest.raises(DataError, match=r"'doc\.n' holds list<.*not text"):
        read(path, text_field="doc.n")


@each_format
def test_a_dictionary_is_decoded_a_little_at_a_time(tmp_path, monkeypatch, name, encode):
    small_batches(monkeypatch, 50_000)
    texts = pa.DictionaryArray.from_arrays([0, None] * 200, ["x" * 10_000])
    data = arrow({"text": texts}, rows=400) if name == "a.arrow" else encode({"text": texts})
    (unit,) = plan_units(storage.list_files(write(tmp_path / name, data)), ReadOptions())
    before, count = pa.total_allocated_bytes(), 0
    for batch in read_documents(unit, ReadOptions(), ReadReport()):
        assert pa.total_allocated_bytes() - before < 1_500_000
        count += len(batch["default"])
    assert count == 200


def test_a_row_group_is_never_held_whole(tmp_path, monkeypatch):
    small_batches(monkeypatch, 200_000)
    repos = [[code_file(text, "C", False)] * 4 for text in noise(4000, 2000)]
    data = parquet(code_table(repos), compression="none", use_dictionary=False, write_batch_size=64)
    options = ReadOptions("content", explode="files")
    (unit,) = plan_units(storage.list_files(write(tmp_path / "a.parquet", data)), options)
    before, count = pa.total_allocated_bytes(), 0
    for batch in read_documents(unit, options, ReadReport()):
        assert pa.total_allocated_bytes() - before < len(data) / 4
        count += len(batch["default"])
    assert count == 16_000


def test_files_whose_columns_differ_are_read_together(tmp_path):
    write(tmp_path / "a.parquet", parquet({"text": ["a"], "n": [1]}))
    write(tmp_path / "b.parquet", parquet({"n": ["x"], "Text": pa.array(["b"], pa.large_string())}))
    write(tmp_path / "c.parquet", parquet({"text": [None]}))
    write(tmp_path / "d.parquet.gzip", parquet({"text": ["d"]}, compression="gzip"))
    write(tmp_path / "e.parquet", parquet({"text": pa.array([], pa.string())}))
    assert read(tmp_path) == ["a", "b", "d"]


@each_format
def test_a_string_that_is_not_utf8_is_named_by_its_row(tmp_path, name, encode):
    texts = pa.array([b"a", b"b", b"caf\xe9", b"d"]).view(pa.string())
    path = write(tmp_path / name, encode({"text": texts}))
    with pytest.raises(DataError, match=r"row 3: .*UTF-8"):
        read(path)
    assert skipping(path)[0] == ["a", "b", "d"]


@pytest.mark.parametrize("compliant", [True, False])
def test_one_read_explodes_a_list_for_several_selections(tmp_path, monkeypatch, compliant):
    small_batches(monkeypatch, 1000)
    texts = noise(300, 100)
    files = [code_file(text, [None, "Python", "C"][n % 3], None) for n, text in enumerate(texts)]
    data = parquet(
        code_table([files[:-1], None, [], files[-1:]]), use_compliant_nested_type=compliant
    )
    options = ReadOptions("content", explode="files")
    (unit,) = plan_units(storage.list_files(write(tmp_path / "a.parquet", data)), options)
    selections = {
        "py": (Filter("language", "in", ("Python",)), Filter("is_vendor", "not_in", (True,))),
        "last": (Filter("repo_path", "in", ("owner/repo3",)),),
    }
    batches = list(read_documents(unit, options, ReadReport(), selections))
    assert max(len(batch["py"]) for batch in batches) < 10
    assert [text for batch in batches for text in batch["py"].texts.to_pylist()] == texts[1::3]
    assert [text for batch in batches for text in batch["last"].texts.to_pylist()] == texts[-1:]


@pytest.mark.parametrize(
    ("values", "test", "kept"),
    [
        (["en", "de", None], Filter("x", "in", ("en", "fr")), "a"),
        (["en", "de", None], Filter("x", "not_in", ("en",)), "bc"),
        ([True, False, None], Filter("x", "not_in", (True,)), "bc"),
        ([1, 0, None], Filter("x", "in", (True,)), "a"),
        ([None, None, None], Filter("x", "not_in", (True,)), "abc"),
        ([3, 2, None], Filter("x", "min", (2.5,)), "a"),
        ([0.9, float("nan"), 1.5], Filter("x", "max", (0.9,)), "a"),
        (["2020-01-02", "2019-12-31", None], Filter("x", "min", ("2020",)), "a"),
    ],
)
def test_a_filter_means_the_same_in_every_format(tmp_path, values, test, kept):
    rows = list(zip(values, "abc", strict=True))
    files = {
        "a.parquet": parquet({"X": values, "text": list("abc")}),
        "a.jsonl": "\n".join(json.dumps({"X": value, "text": text}) for value, text in rows),
        "a.csv": delimited([], ("X", "text"))
        + "".join(f"{'' if v is None else v},{t}\n" for v, t in rows),
    }
    for name, data in files.items():
        assert read(write(tmp_path / name, data), filters=[test]) == list(kept), name


def test_float32_and_dates_compare_as_they_are_written(tmp_path):
    columns = {"p": pa.array([0.9, 0.8], pa.float32()), "text": ["a", "b"]}
    columns["day"] = [datetime.date(2020, 1, 2), datetime.date(2019, 1, 2)]
    path = write(tmp_path / "a.parquet", parquet(columns))
    assert read(path, filters=[Filter("p", "min", (0.9,))]) == ["a"]
    assert read(path, filters=[Filter("day", "max", ("2019-06-01",))]) == ["b"]


def test_a_filter_that_cannot_apply_is_an_error(tmp_path):
    path = write(tmp_path / "a.parquet", parquet({"language": ["en"], "text": ["a"]}))
    with pytest.raises(DataError, match="no field 'langauge'"):
        read(path, filters=[Filter("langauge", "not_in", ("en",))])
    with pytest.raises(DataError, match="'language' is 'en', and its filter needs a number"):
        read(path, filters=[Filter("language", "min", (1,))])
    with pytest.raises(UsageError):
        Filter("language", "in", ("en", 1))


def test_a_fault_that_only_a_later_piece_meets_is_recorded(tmp_path):
    data = parquet({"text": list("abc"), "n": ["1", "2", "many"]}, row_group_size=1)
    path, filters = write(tmp_path / "a.parquet", data), [Filter("n", "min", (0,))]
    documents, (loss,) = skipping(path, unit_bytes=50, filters=filters)
    assert (documents, loss[:22]) == (["a", "b"], "a.parquet, from row 3:")


def test_skipping_loses_only_the_damaged_row_group(tmp_path):
    texts = noise(9, 100)
    options = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    data = parquet({"text": texts}, row_group_size=3, **options)
    path = write(tmp_path / "a.parquet", data.replace(texts[4].encode(), b"x" * 100))
    with pytest.raises(DataError, match="row group 1 is damaged"):
        read(path)
    documents, (loss,) = skipping(path, unit_bytes=200)
    assert (documents, loss[-14:]) == (texts[:3] + texts[6:], "skipped 3 rows")


@each_format
def test_a_file_cut_at_any_byte_is_an_error(tmp_path, name, encode):
    data = encode({"text": TEXTS})
    for size in range(0, len(data), 4):
        with pytest.raises(DataError, match=name):
            read(write(tmp_path / name, data[:size]))


@each_format
def test_a_mutated_file_never_raises_anything_but_a_data_error(tmp_path, name, encode):
    refused = 0
    columns = {"n": [{"deep": 1}] * 6, "text": pa.array(TEXTS).dictionary_encode()}
    for data in mutations(encode(columns), 400):
        try:
            assert all(read(write(tmp_path / name, data)))
        except DataError:
            refused += 1
    assert 100 < refused < 400


def read_ids(path, field=None):
    (file,) = storage.list_files(path)
    field = id_field(file, ReadOptions(field))
    units = plan_units([file], ReadOptions(), 100)
    batches = (b for u in units for b in read_documents(u, ReadOptions(), ReadReport(), ids=field))
    found = Documents.concatenate([batch["default"] for batch in batches])
    return [found.content.values.tolist(), found.lengths.tolist()]


@each_format
def test_ids_are_copied_as_they_are(tmp_path, name, encode):
    rows = pa.array([[1, 2], [], [2**32 - 1]], pa.large_list(pa.uint32()))
    path = write(tmp_path / name, encode({"input_ids": rows}))
    assert read_ids(path) == [[1, 2, 2**32 - 1], [2, 0, 1]]
    fixed = pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int32(), 2))
    assert read_ids(write(path, encode({"input_ids": rows, "tokens": fixed})))[0] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]


def test_text_comes_before_ids_unless_they_are_named(tmp_path):
    path = write(tmp_path / "a.parquet", parquet({"input_ids": [[1]], "text": ["a"]}))
    assert id_field(storage.stat(path), ReadOptions()) is None
    assert read_ids(path, "input_ids") == [[1], [1]]


@pytest.mark.parametrize(
    ("row", "cause"), [(None, "is null"), ([1, None], "a null"), ([-100], "-100")]
)
def test_a_row_that_is_not_ids_is_named(tmp_path, row, cause):
    path = write(tmp_path / "a.parquet", parquet({"tokens": [[1], [], row]}, row_group_size=2))
    with pytest.raises(DataError, match=f"row 3: .*{cause}"):
        read_ids(path)


def test_other_projects_parquet_is_read(fixtures):
    fruit = read(fixtures / "parquet/delta_length_byte_array.parquet", text_field="FRUIT")
    assert (len(fruit), fruit[0]) == (1000, "apple_banana_mango0")
    with pytest.raises(DataError, match="row 2: it holds a null"):
        read_ids(fixtures / "parquet/list_columns.parquet", "int64_list")
