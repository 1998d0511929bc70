import json
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.documents import COMPRESSORS, jsonl, noise, parquet, read, small_batches, write
from tokenmill import storage
from tokenmill.documents import ReadOptions, ReadReport, limits, plan_units, read_documents
from tokenmill.storage import File

texts = st.lists(st.text('ab \n\r"é😀{', max_size=30), max_size=12)
line_ends = st.sampled_from(["\n", "\r\n", "\r"])
encodings = st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16"])


def spans(files, unit_bytes, **options):
    files = [File(name, name, size, "") for name, size in files.items()]
    units = plan_units(files, ReadOptions(**options), unit_bytes)
    return [[(p.file.name, p.start, p.stop) for p in unit.pieces] for unit in units]


def assert_cuts_change_nothing(name, data, expected, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, name), data)
        counts = set()
        for unit_bytes, batch_bytes in (
            (1 << 20, 1 << 20),
            (1 << 20, 16),
            (3, 64),
            (17, 16),
            (60, 21),
        ):
            report = ReadReport()
            with mock.patch.multiple(limits, BATCH_BYTES=batch_bytes, CHUNK_BYTES=batch_bytes):
                assert read(path, unit_bytes, report, **options) == expected
            assert report.position == len(data)
            counts.add((report.empty, report.null))
        assert len(counts) == 1


def test_small_files_share_a_unit_and_big_ones_are_cut_evenly():
    assert spans({"a.txt": 4, "b.txt": 5, "c.txt": 2, "d.jsonl": 21, "e.txt": 1}, 10) == [
        [("a.txt", 0, 4), ("b.txt", 0, 5)],
        [("c.txt", 0, 2)],
        [("d.jsonl", 0, 7)],
        [("d.jsonl", 7, 14)],
        [("d.jsonl", 14, 21)],
        [("e.txt", 0, 1)],
    ]


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.csv", "a.arrow", "a.txt"])
def test_a_file_that_must_be_read_from_its_start_is_one_piece(name):
    assert spans({name: 100, "b.txt": 1}, 10) == [[(name, 0, 100)], [("b.txt", 0, 1)]]


def test_a_hundred_thousand_tiny_files_make_many_units():
    units = spans({f"{n}.txt": 1 for n in range(100_000)}, 64 << 20)
    assert len(units) == 25
    assert sum(map(len, units)) == 100_000


@given(texts, line_ends, encodings, st.booleans(), st.booleans())
def test_json_lines_are_the_same_wherever_the_cuts_fall(texts, end, encoding, blanks, final):
    text = jsonl(texts).replace("\n", end * (1 + blanks))
    data = (text if final else text.rstrip("\r\n")).encode(encoding)
    assert_cuts_change_nothing("a.jsonl", data, [text for text in texts if text])


@given(texts, st.sampled_from([None, 1]), encodings)
def test_a_json_array_is_the_same_wherever_the_cuts_fall(texts, indent, encoding):
    rows = [{"n": -1.5e-7, "text": text, "flag": False} for text in texts]
    data = json.dumps(rows, indent=indent, ensure_ascii=bool(indent)).encode(encoding)
    assert_cuts_change_nothing("a.json", data, [text for text in texts if text])


@given(
    st.lists(st.sampled_from(["--", "--", " -- ", "", " ", "a", "é😀 --", "-" * 40]), max_size=20),
    st.sampled_from(["--", "", "\n"]),
    line_ends,
    encodings,
    st.booleans(),
)
def test_separated_text_is_the_same_wherever_the_cuts_fall(lines, separator, end, encoding, final):
    text = "\n".join(lines) + "\n" * final
    documents = [[]]
    for line in text.splitlines():
        if separator == "\n":
            documents.append([line])
        elif line.strip() == separator:
            documents.append([])
        else:
            documents[-1].append(line)
    expected = list(filter(None, map("\n".join, documents)))
    data = text.replace("\n", end).encode(encoding)
    assert_cuts_change_nothing("a.txt", data, expected, separator=separator)


@pytest.mark.parametrize("rows", [1, 3, 100])
def test_row_groups_are_read_once_wherever_the_cuts_fall(tmp_path, rows):
    texts = noise(20, 50)
    path = write(tmp_path / "a.parquet", parquet({"text": texts}, row_group_size=rows))
    for unit_bytes in 7, 100, 1000:
        assert read(path, unit_bytes) == texts


@pytest.mark.parametrize("name", ["a.jsonl", "part-00000"])
def test_a_file_that_turns_out_not_to_split_is_read_by_its_first_piece(tmp_path, name):
    texts = noise(20, 50)
    assert read(write(tmp_path / name, COMPRESSORS["gz"](jsonl(texts).encode())), 50) == texts
    assert read(write(tmp_path / name, parquet({"text": texts})), 50) == texts
    assert read(write(tmp_path / "notes.md", "one\ndocument\n"), 3) == ["one\ndocument\n"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.zst", "a.jsonl.gz", "a.parquet"])
def test_the_position_keeps_pace_with_the_documents(tmp_path, monkeypatch, name):
    small_batches(monkeypatch, 1 << 19)
    texts = noise(400, 10_000)
    data = parquet({"text": texts}) if name == "a.parquet" else jsonl(texts).encode()
    data = COMPRESSORS.get(name.rpartition(".")[2], bytes)(data)
    (unit,) = plan_units(storage.list_files(write(tmp_path / name, data)), ReadOptions())
    report, count = ReadReport(), 0
    for batch in read_documents(unit, ReadOptions(), report):
        assert len(batch["default"]) < 120
        count += len(batch["default"])
        assert report.position / unit.size == pytest.approx(count / 400, abs=0.08)
    assert count == 400
