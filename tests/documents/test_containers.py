import gzip
import io
import tarfile

import pyarrow as pa
import pytest
from pyarrow import orc
from warcio.warcwriter import WARCWriter

from tests.support.documents import (
    COMPRESSORS,
    TEXTS,
    mutations,
    noise,
    read,
    skipping,
    small_batches,
    write,
)
from tokenmill import DataError, storage
from tokenmill.documents import (
    Filter,
    ReadOptions,
    ReadReport,
    id_field,
    plan_units,
    read_documents,
)
from tokenmill.documents.kept import KeptFields, parse_keep
from tokenmill.documents.survey import survey_sources

PAGES = [*TEXTS, "WARC/1.0\r\n\r\nA page about the format\r\n"]


def warc(pages, kind="conversion", gzip=False):
    out = io.BytesIO()
    writer = WARCWriter(out, gzip=gzip)
    writer.write_record(writer.create_warcinfo_record("a.wet", {"software": "test"}))
    for number, page in enumerate(pages):
        data = page.encode() if isinstance(page, str) else page
        headers = {"WARC-Identified-Content-Language": "deu" if number else "eng"}
        url = f"https://example.org/{number}"
        writer.write_record(
            writer.create_warc_record(url, kind, io.BytesIO(data), warc_headers_dict=headers)
        )
    return out.getvalue()


@pytest.mark.parametrize("name", ["a.warc.wet.gz", "a.wet", "whole.gz", "a.zst", "part-00000"])
def test_wet_gives_its_pages_however_it_is_packed(tmp_path, monkeypatch, name):
    small_batches(monkeypatch, 100)
    data = warc(PAGES, gzip=name == "a.warc.wet.gz")
    if name in ("whole.gz", "a.zst"):
        data = COMPRESSORS[name.partition(".")[2]](data)
    assert read(write(tmp_path / name, data), unit_bytes=500) == PAGES


def test_a_pages_headers_are_fields(tmp_path):
    path = write(tmp_path / "a.wet", warc(PAGES))
    report = ReadReport()
    assert read(path, report=report, filters=[Filter("language", "in", ("eng",))]) == PAGES[:1]
    assert report.filtered == len(PAGES) - 1
    file, options = storage.stat(path), ReadOptions()
    keep = survey_sources([([file], options)], KeptFields.untyped(parse_keep("url")))
    (batch,) = read_documents(*plan_units([file], options), options, report, keep=keep)
    assert batch["default"].columns["url"][1].as_py() == "https://example.org/1"


def test_wet_that_is_cut_inside_a_record_is_an_error(tmp_path):
    data = warc(["first", "second"])
    for cut in range(data.rindex(b"WARC/1.0") + 1, len(data) - 4, 3):
        with pytest.raises(DataError, match="record 3"):
            read(write(tmp_path / "a.wet", data[:cut]))
    with pytest.raises(DataError, match=r"record 3: .*Content-Length"):
        read(write(tmp_path / "a.wet", data.replace(b"Length: 6", b"Length: 4")))


def test_a_page_that_does_not_decode_is_skipped_alone(tmp_path):
    documents, (loss,) = skipping(write(tmp_path / "a.wet", warc(["a", b"caf\xe9", "b"])))
    assert documents == ["a", "b"] and "record 3" in loss


def test_mutated_wet_reads_or_raises_our_error(tmp_path):
    refused = 0
    for data in mutations(warc(PAGES), 150):
        try:
            read(write(tmp_path / "a.wet", data))
        except DataError:
            refused += 1
    assert 20 < refused < 140


@pytest.mark.parametrize("compression", ["uncompressed", "zstd", "snappy"])
@pytest.mark.parametrize("name", ["a.orc", "000000_0"])
def test_orc_gives_its_text_column_over_many_stripes(tmp_path, name, compression):
    texts = TEXTS + noise(3000, 100)
    table = pa.table({"n": range(len(texts)), "text": texts})
    orc.write_table(table, path := tmp_path / name, stripe_size=1 << 16, compression=compression)
    assert orc.ORCFile(path).nstripes > 1
    assert read(path) == texts
    assert read(path, filters=[Filter("n", "below", (2,))]) == texts[:2]
    with pytest.raises(DataError, match="ORC data is damaged"):
        read(write(path, path.read_bytes()[:-100]))


def test_text_that_begins_like_orc_is_text(tmp_path):
    assert read(write(tmp_path / "a.txt", "ORC\nA monster.")) == ["ORC\nA monster."]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_json_with_a_field_of_ids_gives_the_ids(tmp_path, name):
    rows = ['{"cluster": 1, "tokens": [5, 70000]}', '{"cluster": 2, "tokens": [0]}']
    path = write(tmp_path / name, "\n".join(rows) if name == "a.jsonl" else f"[{','.join(rows)}]")
    file, options = storage.stat(path), ReadOptions()
    field = id_field(file, options)
    (batch,) = read_documents(*plan_units([file], options), options, ReadReport(), ids=field)
    found = batch["default"]
    assert (found.content.values.tolist(), found.lengths.tolist()) == ([5, 70000, 0], [2, 1])


def webdataset():
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        member = tarfile.TarInfo("000.txt")
        member.size = 5
        archive.addfile(member, io.BytesIO(b"hello"))
    return out.getvalue()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("name", "data", "named"),
    [
        ("a.warc", warc(["<html>"], "resource"), "WARC or WAT archive.*WET files"),
        ("a.warc.wat", warc(["{}"], "metadata"), "WARC or WAT archive"),
        ("000.tar", webdataset(), "WebDataset.*Unpack"),
        ("shard.00000.mds", b"\2\0\0\0 some text", "MDS.*LocalDataset"),
        ("a.lance", b"some text", "Lance"),
        ("a.tfrecord-00000-of-00001", b"\x10\0\0\0", "TFRecord"),
        ("a.jsonl", b'{"text": ["a", "b"]}\n', "list of strings.*explode"),
        ("unknown.dat", bytes.fromhex(noise(1, 8000)[0]), "binary data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_healthy_container_is_refused_by_name(tmp_path, name, data, named, packed):
    path = write(tmp_path / (name + ".gz" * packed), gzip.compress(data) if packed else data)
    with pytest.raises(DataError, match=f"(?s){named}") as raised:
        read(path)
    assert not any(bad in str(raised.value) for bad in ("--encoding", "--on-error", " again"))
