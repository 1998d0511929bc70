import csv
import json

import pytest

from tests.support import builds
from tokenmill.curate.benchmarks import read_benchmarks

SENTENCES = [f"{text} and {n} more" for n, text in enumerate(builds.texts(120, longest=12))]
ASKED = [f"How many sacks does miller number {n} grind on a windy day in May?" for n in range(30)]
PASSAGE = "The mill stands where two rivers meet, and has ground the valley's grain for ages."


def read(path, content=None, fields=()):
    if isinstance(content, str):
        path.write_text(content)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(content)
    else:
        path.write_text(json.dumps(content))
    (benchmark,) = read_benchmarks([str(path)], fields)
    return benchmark


def questions(benchmark):
    asked = [name for name, kind in benchmark.kinds.items() if kind == "question"]
    return [text.written for text in benchmark.texts if text.field in asked]


def rows(first, last, name="question"):
    return [{name: text} for text in ASKED[first:last]]


@pytest.mark.parametrize(
    "content",
    [
        {"examples": rows(0, 2), "test": rows(2, 6)},
        {"name": "Mills", "keywords": ["grain"], "splits": {"a": rows(0, 2, "x"), "b": ASKED[2:6]}},
        {f"id{n}": row for n, row in enumerate(rows(0, 6))},
        {"data": [{"paragraphs": [{"context": PASSAGE, "qas": rows(n, n + 3)}]} for n in (0, 3)]},
        [{"passage": {"text": PASSAGE, "questions": rows(n, n + 3)}} for n in (0, 3)],
    ],
)
def test_every_list_of_a_json_file_holds_items(tmp_path, content):
    benchmark = read(tmp_path / "a.json", content)
    assert (len(benchmark.items), questions(benchmark)) == (6, ASKED[:6])
    assert (PASSAGE in str(content)) == any(text.written == PASSAGE for text in benchmark.texts)


def test_one_question_with_a_list_of_choices_is_one_item(tmp_path):
    row = {"question": {"stem": ASKED[0], "choices": [{"text": PASSAGE}, {"text": "two"}]}}
    assert read(tmp_path / "a.json", row).items == ["a.json:1"]


def test_choices_may_be_the_keys_of_their_scores(tmp_path):
    examples = [{"input": "Who grinds the oats?", "target_scores": {"the miller": 1, "Ann": 0}}]
    (text,) = read(tmp_path / "a.json", {"examples": examples}).texts
    assert text.sought.answers == (b"themiller", b"ann")


def test_fields_are_told_apart_without_their_names(tmp_path):
    content = [
        [n, f"Mill_{n}x", "ab"[n % 2] + " topic", SENTENCES[n], text, f"https://a.example/{n}", key]
        for n, (text, key) in enumerate(zip(ASKED, "ABC" * 10, strict=True))
    ]
    kinds = list(read(tmp_path / "a.csv", content).kinds.values())
    assert kinds == [*["metadata"] * 3, "answer", "question", "metadata", "metadata"]


@pytest.mark.parametrize(
    ("first", "is_header"),
    [
        (["Which gland is it?", "pineal", "C"], False),
        (["Millers grind", "12", "C"], False),
        (["磨坊主磨的是", "小麦", "A"], False),
        (["题目", "选项", "答案"], True),
        (["Question", "Best Answer", "Answer key"], True),
        (["0", "1", "2"], True),
    ],
)
def test_the_first_row_of_a_csv_is_an_item_unless_it_names_the_columns(tmp_path, first, is_header):
    content = [first, *([text, SENTENCES[n], "AB"[n % 2]] for n, text in enumerate(ASKED))]
    assert len(read(tmp_path / "a.csv", content).items) == len(ASKED) + (not is_header)


def test_an_item_that_is_listed_many_times_is_no_instruction(tmp_path):
    benchmark = read(tmp_path / "a.json", [{"id": n, "q": ASKED[0]} for n in range(60)])
    assert not benchmark.too_short


def test_titles_above_a_header_are_no_items(tmp_path):
    content = [["Mill quiz"], [], ["Question", "Answer", "Key"], *([q, "7", "A"] for q in ASKED)]
    benchmark = read(tmp_path / "a.csv", content, ["question"])
    assert (len(benchmark.items), questions(benchmark)) == (len(ASKED), ASKED)
