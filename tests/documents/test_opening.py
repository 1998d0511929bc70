import gzip
import io

import pyarrow as pa
import pytest
from pyarrow import orc

from tests.support.documents import arrow, delimited, jsonl, parquet, read, write
from tokenmill import storage
from tokenmill.documents import ReadOptions
from tokenmill.documents.kinds import Kind
from tokenmill.documents.whole_rows import read_rows
from tokenmill.recipes import Recipe, Source, resolve

TEXTS = ["One page.", "Another, é."]


def wet(texts):
    head = b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: %d\r\n\r\n%s\r\n\r\n"
    return b"".join(head % (len(data), data) for data in map(str.encode, texts))


def orc_file(texts):
    orc.write_table(pa.table({"text": texts}), sink := io.BytesIO())
    return sink.getvalue()


SAMPLES = {
    Kind.TEXT: "\n".join(TEXTS).encode(),
    Kind.JSON: jsonl(TEXTS).encode(),
    Kind.CSV: delimited(TEXTS).encode(),
    Kind.PARQUET: parquet({"text": TEXTS}),
    Kind.ARROW: arrow({"text": TEXTS}),
    Kind.ORC: orc_file(TEXTS),
    Kind.WET: wet(TEXTS),
}


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind is not Kind.OTHER], ids=str)
def test_a_benchmark_is_read_from_every_format_that_a_build_reads(tmp_path, kind):
    name, data = f"a{kind.value.suffixes[0]}", SAMPLES[kind]
    paths = [write(tmp_path / name, data)]
    if kind.value.takes != "file":
        paths.append(write(tmp_path / f"{name}.gz", gzip.compress(data)))
    if kind.value.signature and kind is not Kind.ORC:
        paths.append(write(tmp_path / "unnamed", data))
    for path in paths:
        rows = read_rows(storage.stat(str(path)))
        assert [row["text"] for row in rows] == read(path, separator="\n") == TEXTS


@pytest.mark.parametrize(("text", "is_used"), [(jsonl(TEXTS), True), ("Prose.", False)])
def test_a_text_field_is_of_use_in_a_text_file_only_if_that_holds_json(
    tmp_path, caplog, text, is_used
):
    source = Source("a", (str(write(tmp_path / "a.txt", text)),), options=ReadOptions("text"))
    resolve(Recipe("inputs", (source,)))
    assert ("text_field has no effect" in caplog.text) != is_used
