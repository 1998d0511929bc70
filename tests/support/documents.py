"""Read files to lists of strings, and write the files that the readers' tests need."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from tokenmill import storage
from tokenmill.documents import (
    UNIT_BYTES,
    ReadOptions,
    ReadReport,
    limits,
    plan_units,
    read_documents,
)

TEXTS = [
    "First.\nSecond line",
    ' café, "東京"; 😀\t',
    "2024-01-02",
    "007",
    "a\u2028b\0c\x85d",
    "last",
]
COMPRESSORS = {
    "gz": gzip.compress,
    "zst": zstandard.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
}


def read(location, unit_bytes=UNIT_BYTES, report=None, filters=(), threads=False, **options):
    options, report = ReadOptions(**options), report or ReadReport()
    return [
        text
        for unit in plan_units(storage.list_files(location), options, unit_bytes)
        for batch in read_documents(
            unit, options, report, {"default": tuple(filters)}, threads=threads
        )
        for text in batch["default"].texts.to_pylist()
    ]


def skipping(location, **options):
    """The documents and the losses."""
    report = ReadReport()
    return read(location, report=report, on_error="skip", **options), report.losses


def small_batches(monkeypatch, size):
    monkeypatch.setattr(limits, "BATCH_BYTES", size)
    monkeypatch.setattr(limits, "CHUNK_BYTES", size)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def jsonl(texts, key="text"):
    rows = ({"id": index, key: text} for index, text in enumerate(texts))
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def delimited(texts, header=("id", "text"), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([header, *enumerate(texts)])
    return out.getvalue()


def parquet(columns, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


def arrow(columns, new=pa.ipc.new_stream, rows=2):
    sink, table = pa.BufferOutputStream(), pa.table(columns)
    with new(sink, table.schema) as writer:
        writer.write_table(table, rows)
    return sink.getvalue().to_pybytes()


def noise(count, size, seed=0):
    """Texts that do not compress much."""
    rng = random.Random(seed)
    return [rng.randbytes(size // 2).hex() for _ in range(count)]


def mutations(data, count, seed=0):
    """The data with a bit flipped, a span cut, repeated or overwritten, or its end lost."""
    rng = random.Random(seed)
    for _ in range(count):
        at = rng.randrange(len(data))
        end = at + rng.choice([1, 1, 4, 20])
        yield rng.choice(
            [
                data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
                data[:at] + data[end:],
                data[:end] + data[at:],
                data[:at]
                + rng.choice([b"\xff\xff\xff\x7f", b'"', b"[", b"\n", b"\0"])
                + data[end:],
                data[:at],
            ]
        )
