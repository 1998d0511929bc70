import json
import time

import pytest

from tests.support.documents import TEXTS, jsonl, mutations, read, skipping, small_batches, write
from tokenmill import DataError
from tokenmill.documents import Filter, ReadReport, json_lines, limits

CLEAN = jsonl(TEXTS)
ROWS = [json.loads(line) for line in CLEAN.split("\n")[:-1]]
SAVED = {
    "bom.jsonl": CLEAN.encode("utf-8-sig"),
    "utf16.jsonl": CLEAN.encode("utf-16"),
    "utf16be.jsonl": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf32.jsonl": CLEAN.encode("utf-32"),
    "crlf.jsonl": CLEAN.replace("\n", "\r\n"),
    "no final newline.ndjson": CLEAN[:-1],
    "blank [1] é.JSONL": "\n \n" + CLEAN.replace("\n", "\n\n\t\n"),
    "lines.json": CLEAN,
    "part-00000": CLEAN,
    "array.json": json.dumps(ROWS),
    "array.jsonl": json.dumps(ROWS, indent=2),
    "strings.json": json.dumps(TEXTS),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "joined.jsonl": "\ufeff"
    + jsonl(TEXTS[:2])[:-1]
    + jsonl(TEXTS[2:4])
    + "\ufeff"
    + jsonl(TEXTS[4:]),
    "case.jsonl": jsonl(TEXTS, " Text "),
    "mixed case.jsonl": jsonl(TEXTS[:3]) + jsonl(TEXTS[3:], "TEXT"),
    "nan.jsonl": CLEAN.replace('"id": 1', '"id": NaN').replace('"id": 2', '"id": -Infinity'),
    "drift.jsonl": CLEAN.replace('"id": 1', '"id": {"a": [1]}').replace('"id": 2', '"id": "x"'),
    "long number.jsonl": CLEAN.replace('"id": 1', f'"id": {"9" * 5000}'),
    "repeated key.jsonl": CLEAN.replace('"id": 1', '"text": "first"'),
}


@pytest.mark.parametrize("name", SAVED)
def test_json_as_people_save_it_gives_the_clean_documents(tmp_path, name):
    path = write(tmp_path / name, SAVED[name])
    assert read(path) == read(path, unit_bytes=40) == TEXTS


def test_line_ends_inside_a_string_are_kept(tmp_path):
    assert read(write(tmp_path / "a.jsonl", jsonl(["a\r\nb\rc\n"]))) == ["a\r\nb\rc\n"]


def test_a_nested_field_is_found_and_a_key_with_a_dot_comes_first(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"A": {"b": "inner"}}\n{"A": null}\n{"A": {"b": "two"}}\n')
    assert read(path, text_field="a.b") == ["inner", "two"]
    write(path, '{"a": {"b": "inner"}, "a.b": "dotted"}\n')
    assert read(path, text_field="a.b") == ["dotted"]


def test_a_missing_field_lists_the_keys_and_names_the_flag(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"body": "x", "meta": {"url": "u"}}\n' * 9)
    with pytest.raises(DataError, match=r"(?s)a\.jsonl.*'body', 'meta\.url'.*--text-field"):
        read(path)
    assert len(skipping(path, unit_bytes=50)[1]) == 1


def test_the_field_may_first_appear_after_many_rows(tmp_path, monkeypatch):
    small_batches(monkeypatch, 1000)
    path = write(tmp_path / "a.jsonl", '{"id": 1}\n' * 1000 + CLEAN)
    assert read(path) == read(path, unit_bytes=4000) == TEXTS


def test_missing_text_is_dropped_and_lone_surrogates_replaced_and_all_are_counted(tmp_path):
    rows = '{"id": 1}\n{"text": null}\n{"text": ""}\n{"text": NaN}\n{"text": "a\\ud800 \\udc00"}\n'
    report = ReadReport()
    path = write(tmp_path / "a.jsonl", rows + '{"text": "\\ud83d\\ude00"}')
    assert read(path, report=report) == ["a\ufffd \ufffd", "😀"]
    assert (report.null, report.empty, report.surrogates) == (3, 1, 2)


@pytest.mark.parametrize("unit_bytes", [1 << 20, 50])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "cut', "not valid JSON"),
        (b'{"text": 7}', "'text' is a number"),
        (b"[1, 2]", "a list, not an object"),
        (b'{"text": "caf\xe9"}', "UTF-8.\n.*--encoding"),
        (b'{"text": "a", "other": "caf\xe9"}', "UTF-8"),
        (
            b'{"text": "a", "x": '
            + b"[" * 1500
            + b"]" * 1500
            + b', "y": "\\ud800"}',  # which Arrow rejects
            "nested more than 100",
        ),
    ],
    ids=range(6),
)
def test_a_bad_line_is_named_or_skipped_alone(tmp_path, line, cause, unit_bytes):
    path = write(tmp_path / "a.jsonl", (CLEAN + "\n").encode() + line + b"\n" + CLEAN.encode())
    with pytest.raises(DataError, match=rf"a\.jsonl, line 8: .*{cause}"):
        read(path, unit_bytes)
    documents, (loss,) = skipping(path, unit_bytes=unit_bytes)
    assert documents == TEXTS * 2
    assert loss.startswith("a.jsonl, line ")


def test_a_bad_line_in_a_big_block_leaves_the_rest_to_arrow(tmp_path, monkeypatch):
    texts = ["x" * 1000] * 2000
    path = write(tmp_path / "a.jsonl", jsonl(texts) + "oops\n" + jsonl(texts))
    parsed, parse = [], json_lines.parse_line
    monkeypatch.setattr(json_lines, "parse_line", lambda line: parsed.append(1) or parse(line))
    documents, (loss,) = skipping(path)
    assert (documents, "line 2001:" in loss) == (texts * 2, True)
    assert len(parsed) < 300


def test_losses_past_the_limit_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LISTED_LOSSES", 2)
    documents, losses = skipping(write(tmp_path / "a.jsonl", CLEAN + "oops\n" * 7))
    assert (documents, losses[2:]) == (TEXTS, ["a.jsonl: 5 more losses"])


@pytest.mark.parametrize("cut", [1, 2, 9])
def test_an_array_that_is_cut_short_is_an_error_and_skipping_keeps_its_start(tmp_path, cut):
    path = write(tmp_path / "a.json", json.dumps(ROWS, indent=1)[:-cut])
    with pytest.raises(DataError, match=r"a\.json, line 2\d: it is not valid JSON"):
        read(path)
    assert skipping(path)[0] == (TEXTS if cut < 9 else TEXTS[:-1])


def test_an_array_names_the_line_that_is_not_utf8(tmp_path):
    path = write(tmp_path / "a.json", b'[\n{"text": "a"},\n{"text": "caf\xe9"}\n]')
    with pytest.raises(DataError, match=r"line 3: .*UTF-8"):
        read(path)
    assert read(path, encoding="cp1252") == ["a", "café"]


def test_a_list_is_exploded_and_filtered_by_its_elements_and_its_row(tmp_path):
    rows = [
        {"stars": 9, "files": [{"text": "a", "kind": "py"}, {"text": "b"}]},
        {"stars": 9, "files": None},
        {"stars": 1, "files": [{"text": "c", "kind": "c"}]},
    ]
    path = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    assert read(path, explode="files") == ["a", "b", "c"]
    filters = [Filter("kind", "not_in", ("py",)), Filter("stars", "min", (2,))]
    assert read(path, explode="files", filters=filters) == ["b"]
    assert read(write(path, '{"data": ["x", "y"]}'), explode="data") == ["x", "y"]


def test_a_million_open_brackets_are_refused_quickly(tmp_path):
    began = time.process_time()
    for name, start in ("a.jsonl", '{"text": '), ("a.json", ""):
        with pytest.raises(DataError, match="nested more than 100"):
            read(write(tmp_path / name, start + "[" * 1_000_000))
    assert time.process_time() - began < 10


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_value_past_the_size_limit_is_refused(tmp_path, monkeypatch, name):
    small_batches(monkeypatch, 64)
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 1000)
    as_json = jsonl if name == "a.jsonl" else json.dumps
    assert read(write(tmp_path / name, as_json(["x" * 900] * 3))) == ["x" * 900] * 3
    with pytest.raises(DataError, match="over the limit of 1,000 bytes"):
        read(write(tmp_path / name, as_json(["a", "x" * 2000])))


def test_arrow_and_python_agree_on_mutated_lines(tmp_path, monkeypatch):
    filters = [Filter("id", "not_in", (3,))]
    for index, data in enumerate(mutations(CLEAN.encode(), 400)):
        path = write(tmp_path / "a.jsonl", data)
        fast = skipping(path, filters=filters[: index % 2])
        with monkeypatch.context() as patch:
            patch.setattr(json_lines, "_by_arrow", lambda *arguments: None)
            assert fast == skipping(path, filters=filters[: index % 2]), data


def test_a_mutated_array_gives_what_json_gives_or_an_error(tmp_path):
    accepted = 0
    for data in mutations(json.dumps(ROWS, indent=1).encode(), 400):
        try:
            documents = read(write(tmp_path / "a.json", data))
        except DataError:
            continue
        accepted += 1
        texts = [
            {k.strip().lower(): v for k, v in row.items()}.get("text")
            for row in json.loads(data or "[]")
        ]
        assert documents == [
            text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            for text in filter(None, texts)
        ]
    assert accepted > 20
