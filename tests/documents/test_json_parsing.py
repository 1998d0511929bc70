"""Huge values, which never become a `str`, held to the plain way of reading them."""

import json
import random
import tracemalloc

import pytest

from tests.support.documents import delimited, mutations, read, small_batches, write
from tokenmill import storage
from tokenmill.documents import Filter, ReadOptions, ReadReport, limits, plan_units, read_documents

PARTS = [*'aé東😀"\\\n[}', "\\u", "\\ud83d", "NaN", '":', "\ud83d", "\ude00"]
FILES = {
    "a.jsonl": lambda rows: "\n".join(rows),
    "a.json": lambda rows: "[" + ",\n".join(rows) + "]",
}


def rows(seed):
    rng = random.Random(seed)
    for number in range(6):
        text, other = ("".join(rng.choices(PARTS, k=rng.choice([9, 900]))) for _ in range(2))
        row = {"a": float("nan"), other: [other, -float("inf")], "text": text, "tag": "é" * 300}
        line = json.dumps(row | {"z": float("nan")}, ensure_ascii=number % 2 == 0)
        yield line.encode("utf-8", "backslashreplace").decode()


def outcome(path, **options):
    report = ReadReport()
    documents = read(path, report=report, on_error="skip", **options)
    return documents, report.surrogates, len(report.losses)


@pytest.mark.parametrize("name", FILES)
def test_huge_json_gives_what_small_json_gives_also_when_mutated(tmp_path, monkeypatch, name):
    clean = [FILES[name](rows(seed)).encode() for seed in range(20)]
    filters = [Filter("tag", "in", ("é" * 300,))]
    for index, data in enumerate([*clean, *mutations(clean[0], 80)]):
        path = write(tmp_path / name, data)
        expected = outcome(path, filters=filters)
        assert index >= len(clean) or (len(expected[0]), expected[2]) == (6, 0)
        with monkeypatch.context() as patch:
            small_batches(patch, 300 + index)
            patch.setattr(limits, "HUGE_BYTES", 100)
            assert outcome(path, filters=filters) == expected, data


def test_a_huge_cell_is_kept_exactly_and_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HUGE_BYTES", 10)
    texts = ['à "b"\r\n\x85😀' * 9, "\xa0é"]
    path = write(tmp_path / "a.csv", delimited(texts).encode() + b"2,a long caf\xe9\n")
    assert outcome(path) == (texts, 0, 1)


@pytest.mark.parametrize(
    ("name", "before", "after", "times"),
    [
        ("a.jsonl", '{"score": NaN, "text": "', '"}\n', 4),
        ("a.json", '[{"text": "', '"}]', 4),
        ("a.json", '["', '"]', 4),
        ("a.csv", 'id,text\n1,"', '"\n', 8),
    ],
)
def test_an_emoji_does_not_multiply_the_memory_of_a_huge_document(
    tmp_path, monkeypatch, name, before, after, times
):
    small_batches(monkeypatch, 1 << 16)
    monkeypatch.setattr(limits, "HUGE_BYTES", 1 << 16)
    text = "😀" + "word " * 800_000
    path, options = write(tmp_path / name, before + text + after), ReadOptions()
    (unit,) = plan_units(storage.list_files(path), options)
    tracemalloc.start()
    try:
        (batch,) = read_documents(unit, options, ReadReport())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert batch["default"].texts.to_pylist() == [text]
    assert peak < times * len(text)
