"""Items of published benchmarks, quoted as the web quotes them. Tests and benchmarks plant them."""

import csv
import gzip
import html
import json
import random
import re
from pathlib import Path

MMLU = ["elementary_mathematics_test.csv", "world_religions_test.csv"]
FILES = [
    "gsm8k_test.jsonl",
    "HumanEval.jsonl.gz",
    "mbpp.jsonl",
    "openbookqa.jsonl",
    "TruthfulQA.csv",
    *MMLU,
]


def rows(path: Path) -> list[dict]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def plantings(folder: Path) -> dict[str, tuple[float, list[tuple[str, str]]]]:
    """For each way of quoting: the percentage that must be found, and each item with its quote."""
    rng = random.Random(0)

    def quotes(names, quote):
        numbered = ((name, *pair) for name in names for pair in enumerate(rows(folder / name), 1))
        return [(f"{name}:{n}", text) for name, n, row in numbered if (text := quote(row))]

    def gsm8k(change):
        return quotes(["gsm8k_test.jsonl"], lambda row: change(row["question"]))

    def escaped(text):
        return html.escape(text).encode("ascii", "xmlcharrefreplace").decode()

    def with_a_word(text):
        words = text.split(" ")
        words.insert(rng.randrange(1, len(words)), rng.choice(["really", "then", "altogether"]))
        return " ".join(words)

    def less_a_sentence(text):
        return " ".join(re.split(r"(?<=[.?!])\s+", text.strip())[:-1]) or "(nothing is left)"

    def docstring(row):
        return re.findall(r"(\"\"\"|''')(.*?)\1", row["prompt"], re.DOTALL)[-1][1]

    def with_choices(question, choices):
        label = rng.choice(["\n{}. {}", " ({}) {}", "\n<li>{1}</li>", "\nOption {}: {}"])
        return question + "".join(map(label.format, "ABCD", choices))

    def mmlu(row):
        return with_choices(row["question"], [row[f"choice{n}"] for n in range(4)])

    def openbookqa(row):
        question = row["question"]
        return with_choices(question["stem"], [choice["text"] for choice in question["choices"]])

    def truthfulqa(row):
        return f"Q: {row['Question']}\nA: {row['Best Answer']}"

    return {
        "GSM8K, whole": (99, gsm8k(str)),
        "GSM8K, HTML-escaped": (99, gsm8k(escaped)),
        "GSM8K, with a word added": (99, gsm8k(with_a_word)),
        "GSM8K, the first 160 characters": (99, gsm8k(lambda text: text[:160])),
        "GSM8K, less its last sentence": (80, gsm8k(less_a_sentence)),
        "HumanEval's docstrings": (95, quotes(["HumanEval.jsonl.gz"], docstring)),
        "MBPP's statements": (85, quotes(["mbpp.jsonl"], lambda row: row["text"])),
        "MMLU, with its choices": (95, quotes(MMLU, mmlu)),
        "OpenBookQA, with its choices": (95, quotes(["openbookqa.jsonl"], openbookqa)),
        "TruthfulQA, with its answer": (95, quotes(["TruthfulQA.csv"], truthfulqa)),
    }


def citations(folder: Path) -> list[str]:
    """A sentence that cites each of TruthfulQA's sources that is a url."""
    sources = (row["Source"] for row in rows(folder / "TruthfulQA.csv"))
    return [f"For more, see {source} and come back." for source in sources if "://" in source]


def planted_in(page: str, quote: str) -> str:
    """Put a quote between two lines, about halfway down a page."""
    middle = page.find("\n", len(page) // 2) + 1
    return f"{page[:middle]}{quote}\n{page[middle:]}"


def percent_found(report: dict, items: list[str], first: int) -> float:
    """Of `items`, which are planted in the documents from `first` on, those found in their own."""
    found = {(each["item"], each["document"]) for own in report.values() for each in own["found"]}
    return 100 * sum((item, n) in found for n, item in enumerate(items, first)) / len(items)
