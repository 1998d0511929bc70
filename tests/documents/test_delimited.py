import csv
import io

import pytest

from tests.support.documents import (
    COMPRESSORS,
    TEXTS,
    delimited,
    mutations,
    read,
    skipping,
    small_batches,
    write,
)
from tokenmill import DataError
from tokenmill.documents import Filter, ReadReport

CLEAN = delimited(TEXTS)
SAVED = {
    "a.csv": CLEAN,
    "lf.csv": delimited(TEXTS, lineterminator="\n"),
    "cr.csv": delimited(TEXTS, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "semicolons.CSV": delimited(TEXTS, delimiter=";"),
    "excel.csv": ("sep=;\r\n" + delimited(TEXTS, delimiter=";")).encode("utf-8-sig"),
    "tabs.csv": delimited(TEXTS, delimiter="\t").encode("utf-16"),
    "a.tsv": delimited(TEXTS, delimiter="\t"),
    "a.csv.gz": COMPRESSORS["gz"](CLEAN.encode()),
    "title.csv": "Export of 2 January,\r\n\r\n" + CLEAN,
    "header.csv": delimited(TEXTS, ("ID", " Text ")),
    "blank rows.csv": CLEAN.replace("\r\n", "\r\n,\r\n\r\n"),
    "trailing cells.csv": CLEAN.replace("\r\n", ",,\r\n"),
    "no final newline.csv": CLEAN.rstrip(),
    "joined.csv": delimited(TEXTS[:2]) + delimited(TEXTS[2:]),
    "joined from excel.csv": "\ufeff" + delimited(TEXTS[:2]) + "\ufeff" + delimited(TEXTS[2:]),
    "joined and quoted.csv": "".join(
        "\ufeff" + delimited(part, quoting=csv.QUOTE_ALL) for part in (TEXTS[:2], TEXTS[2:])
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_csv_as_people_save_it_gives_the_clean_documents(tmp_path, monkeypatch, name):
    small_batches(monkeypatch, 100)
    assert read(write(tmp_path / name, SAVED[name])) == TEXTS


def test_a_cell_is_kept_exactly_however_long(tmp_path):
    texts = ["a\r\nb", "NA", "null", "1e5", "x" * 1_000_000]
    assert read(write(tmp_path / "a.csv", delimited(texts))) == texts


def test_in_a_single_column_a_document_may_equal_the_header(tmp_path):
    assert read(write(tmp_path / "a.csv", "text\na; b\ntext\n")) == ["a; b", "text"]


def test_a_space_after_every_delimiter_is_no_part_of_the_text(tmp_path):
    assert read(write(tmp_path / "a.csv", 'id, text\n1, one\n2, " two, too"\n')) == [
        "one",
        " two, too",
    ]
    assert read(write(tmp_path / "a.csv", "id, text\n1,one\n2,  two\n")) == ["one", "  two"]
    assert read(write(tmp_path / "a.csv", 'id, text\n1," a,b"\n2, two\n')) == [" a,b", "two"]


def test_tsv_without_quoting_keeps_its_quotation_marks(tmp_path):
    path = write(tmp_path / "a.tsv", 'id\ttext\n1\t"Hi," she said\n2\t"Bye"\n')
    assert read(path) == ['"Hi," she said', '"Bye"']


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"1,one, two\r\n", "3 cells and the header 2"),
        (b"rest of a broken line\r\n", "1 cells and the header 2"),
        (b'1,"never closed\r\n', "quotes do not pair up"),
        (b"1,caf\xe9\r\n", "UTF-8.\n.*--encoding"),
    ],
)
def test_a_bad_row_is_named_by_its_line_or_skipped(tmp_path, row, cause):
    path = write(tmp_path / "a.csv", CLEAN.encode() + row)
    with pytest.raises(DataError, match=rf"a\.csv, line 9: .*{cause}"):
        read(path)
    documents, losses = skipping(path)
    assert (documents, len(losses)) == (TEXTS, 1)


def test_a_missing_or_repeated_column_is_an_error(tmp_path):
    with pytest.raises(DataError, match=r"(?s)'id', 'body'.*--text-field"):
        read(write(tmp_path / "a.csv", delimited(TEXTS, ("id", "body"), delimiter=";")))
    with pytest.raises(DataError, match="two columns are named 'text'"):
        read(write(tmp_path / "a.csv", "text,text\na,b\n"))


def test_a_mutated_file_gives_cells_that_csv_gives_or_an_error(tmp_path):
    accepted, header = 0, b"id,text\r\n"
    for data in mutations(CLEAN.encode().removeprefix(header), 400):
        try:
            documents = read(write(tmp_path / "a.csv", header + data))
        except DataError:
            continue
        accepted += 1
        rows = [row for row in csv.reader(io.StringIO(data.decode(), "")) if "".join(row).strip()]
        assert documents == [row[1] for row in rows if row[1]]
    assert accepted > 50


def test_a_row_that_holds_the_word_text_is_not_taken_for_the_header_in_silence(tmp_path):
    path = write(tmp_path / "a.csv", "id,type,body\n1,text,hello\n2,code,x\n")
    with pytest.raises(DataError, match=r"(?s)'id', 'type', 'body'.*--text-field"):
        read(path)
    assert read(path, text_field="body") == ["hello", "x"]
    with pytest.raises(DataError, match="If line 2 is the header"):
        read(write(path, "kind,body\ntext,hello\ncode,x\n"))


def test_the_rows_that_an_open_quote_swallows_are_all_recorded(tmp_path):
    documents, (loss,) = skipping(write(tmp_path / "a.csv", 'id,text\n0,a\n1,"oops\n2,b\n3,c\n'))
    assert documents == ["a"] and loss.endswith("skipped lines 3 to 5")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_filter_tells_long_ids_from_their_neighbours(tmp_path, name):
    ids = [1234567890123456788, 1234567890123456789]
    line = "{0},{1}\n" if name == "a.csv" else '{{"id": {0}, "text": "{1}"}}\n'
    path = write(
        tmp_path / name, "id,text\n" * (name == "a.csv") + "".join(map(line.format, ids, "ab"))
    )
    assert read(path, filters=[Filter("id", "not_in", (ids[1],))]) == ["a"]
    assert read(path, filters=[Filter("id", "in", (ids[1],))]) == ["b"]


FILLER = ["A plain sentence."] * 5000


def noted(path, **options):
    report = ReadReport()
    return read(path, report=report, **options), report.notes


@pytest.mark.parametrize("name", ["a.tsv", "a.tsv.gz"])
@pytest.mark.parametrize(
    ("rows", "in_doubt"),
    [
        (['"Hello," she said.'], False),
        (['"Bye"', *FILLER, '"Hello," she said.'], False),
        (['"Never closed', *FILLER], False),
        (['5" of snow'], False),
        (['"Bye"', 'He said "no".'], False),
        (['"Bye"'], True),
        (['"It began here.', "It went on.", 'It ended here."'], True),
    ],
)
def test_tsv_without_quoting_is_told_however_late_that_shows(tmp_path, name, rows, in_doubt):
    texts = FILLER + rows
    data = ("id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))).encode()
    path = write(tmp_path / name, COMPRESSORS["gz"](data) if name.endswith("gz") else data)
    if in_doubt:
        with pytest.raises(DataError, match=r"(?s)line 5002: .*--quoting csv.*--quoting none"):
            read(path)
    else:
        assert noted(path) == (texts, [])
    assert noted(path, quoting="none") == (texts, [])


@pytest.mark.parametrize("last", ["two\nlines", 'say "hi"', "a\tb", "if a:\n\tb\nc"])
def test_quoted_tsv_is_told_however_late_that_shows(tmp_path, last):
    path = write(tmp_path / "a.tsv", delimited([*FILLER, last], delimiter="\t"))
    assert noted(path) == ([*FILLER, last], [])


@pytest.mark.parametrize("texts", [["plain", "if a:\n\tb"], ['say "hi"', "a\n2\tb"]])
def test_lines_that_look_like_rows_merge_only_when_the_flag_says_so(tmp_path, texts):
    path = write(tmp_path / "a.tsv", delimited(texts, delimiter="\t"))
    with pytest.raises(DataError, match=r"(?s)lines? 3.*--quoting none"):
        read(path)
    assert noted(path, quoting="csv") == (texts, [])


def test_csv_without_quoting_is_read_once_the_flag_says_so(tmp_path):
    path = write(tmp_path / "a.csv", 'id;text\n1;"Hi," she said\n')
    with pytest.raises(DataError, match="--quoting none"):
        read(path)
    assert read(path, quoting="none") == ['"Hi," she said']
