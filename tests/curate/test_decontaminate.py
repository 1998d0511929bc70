import csv
import gzip
import json
import random
import signal
import subprocess
import sys
import textwrap
import time
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support import builds, chats, planted, views
from tests.support.kills import published
from tests.support.views import removed
from tokenmill import TokenmillError
from tokenmill.storage.checksums import digest
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokenizer.decoding import token_spellings
from tokenmill.tokens import blocks
from tokenmill.tokens.view import read_view

WORDS = [
    "Miller's",
    "apples,",
    "cost:",
    "$3.50",
    "each;",
    "Élodie",
    "buys",
    "(twelve)",
    "naïve",
    "Σοφός",
    "粉屋",
    "straße",
]
SPELLINGS = {
    "plain": str,
    "upper": str.upper,
    "wrapped": lambda text: textwrap.fill(text, 17).replace("\n", "\r\n  > "),
    "bare": lambda text: "".join(c for c in text if c.isalnum() or c == " "),
    "typeset": lambda text: text.replace("'", "’").replace(" ", "\u00a0").replace("3", "３"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "spaced": " ".join,
}


def question(seed):
    return " ".join(random.Random(seed).choices(WORDS, k=16)) + f" in {seed} days?"


FERRY = (
    "A ferry carries nineteen lorries on each crossing of the strait and crosses six times a day"
)
QUESTIONS = [question(seed) for seed in range(40)]


def lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def clean(tmp_path, tok):
    def run(documents, against, tokenizer=tok, shard_tokens=900, **flags):
        rows = ({"text": text, "n": n} for n, text in enumerate(documents))
        options = {"val_ratio": 0, "keep": "n", "shard_tokens": shard_tokens, "overwrite": True}
        data = tokenmill.build(
            lines(tmp_path / "corpus.jsonl", rows), tmp_path / "data", tokenizer, **options
        )
        flags |= {"against": against, "overwrite": True}
        return tokenmill.decontaminate(data, tmp_path / "view", **flags)

    return run


@pytest.mark.parametrize("kind", ["bytes", "nfc", "pieces"])
def test_an_item_is_found_however_it_is_spelt_and_tokenised(clean, tmp_path, kind, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_TOKENS", 700)
    spellings, around = [*SPELLINGS.values()], builds.texts(40, longest=9)
    leaks = [f"{around[n]}{spellings[n % 7](QUESTIONS[n])}{around[-n]}" for n in range(35)]
    misses = [QUESTIONS[36][:40], QUESTIONS[37][-40:], " " * 900, *around]
    against = lines(tmp_path / "quiz.jsonl", ({"question": q, "answer": "7"} for q in QUESTIONS))
    view = clean(leaks + misses, against, chats.chat_tokenizer(chats.CHATML, kind))
    assert [row["n"] for row in views.rows(view)] == list(range(35, 35 + len(misses)))
    wanted = [("quiz.jsonl", f"quiz.jsonl:{n + 1}", n) for n in range(35)]
    assert [(row["benchmark"], row["item"], row["document"]) for row in removed(view)] == wanted
    assert ["quiz.jsonl", "40", "35", "35", "0"] in [line.split() for line in str(view).split("\n")]


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_it_says_which_text_and_which_tokens(clean, tmp_path, kind):
    item, against = f"{FERRY} 粉屋", tmp_path / "a.jsonl"
    lines(against, [{"id": "quiz-17", "q": item}])
    tokenizer = chats.chat_tokenizer(chats.CHATML, kind)
    view = clean(["other", f"mill &amp; 石\n{item}\nand more"], against, tokenizer)
    (row,) = removed(view)
    assert (row["item_text"], quoted(tmp_path / "data", row)) == (item, item)
    found = {"item": "a.jsonl:1", "field": "q", "source": "default", "document": 1}
    assert view.report["a.jsonl"] == {
        "items": 1,
        "fields": {"id": "metadata", "q": "question"},
        "too_short": [],
        "found": [found | {"offset": row["offset"], "stop": row["stop"]}],
    }
    assert read_view(view.path).chosen_by == [["a.jsonl", digest(against.read_bytes())]]


def test_the_range_is_that_of_the_base_in_a_view_of_cut_and_joined_documents(tok, tmp_path):
    notice = "".join(f"Line {n} of a notice that every page of the site has.\n" for n in range(9))
    texts = [f"{notice}{builds.texts(3, n, longest=30)[0]} page {n} ends here." for n in range(4)]
    texts[3] = f"{notice}Homework: {FERRY}\nThanks."
    rows = ({"text": text, "site": n // 2} for n, text in enumerate(texts))
    data = tokenmill.build(
        lines(tmp_path / "a.jsonl", rows), tmp_path / "data", tok, keep="site", val_ratio=0
    )
    cut = tokenmill.dedup(data, tmp_path / "cut", passages=True)
    joined = tokenmill.select(cut, tmp_path / "joined", concat_by="site")
    against = lines(tmp_path / "quiz.jsonl", [{"q": FERRY}])
    view = tokenmill.decontaminate(joined, tmp_path / "view", against=against)
    assert 3 in [row["document"] for row in removed(view) if row["reason"] == "passage"]
    other, holder = (row for row in removed(view) if row["reason"] == "benchmark")
    assert (other["document"], other["offset"], other["stop"]) == (2, None, None)
    assert quoted(data, holder) == FERRY


def quoted(data, row):
    ids = tokenmill.open_tokens(data).document(row["document"])[row["offset"] : row["stop"]]
    return token_spellings(load_tokenizer(data)).take(ids).values.tobytes().decode().strip()


def gone(view):
    return [row["document"] for row in removed(view)]


def test_most_of_a_text_or_a_long_run_of_it_is_a_quote(clean, tmp_path):
    story = " ".join(f"{word} sells {n} sacks," for n, word in enumerate(FERRY.split() * 2))
    echo = "; ".join(f"{who} said that the millstone turns ever more slowly" for who in "ABC")
    against = lines(tmp_path / "a.jsonl", [{"q": text} for text in (FERRY, story, echo)])
    quotes = [FERRY.replace(word, f"{word} <b>truly</b>") for word in ("ferry", "each", "times")]
    quotes += [FERRY[:70], FERRY.replace(" ", "&nbsp;"), story[200:350]]
    apart = "\n".join(story[at : at + 50] + " wheel" * 30 for at in range(0, 400, 50))
    misses = [FERRY[:50], story[200:300], apart, "said that the millstone turns ever more slowly"]
    assert gone(clean(quotes + misses, against)) == list(range(len(quotes)))


def test_a_short_question_counts_with_its_answer_or_its_choices(clean, tmp_path):
    items = [
        {"question": "Which gland makes melatonin?", "answer": "the pineal gland"},
        {"question": "Millers grind", "choices": ["oats", "slate", "wool", "tin"]},
        {"question": "What is 17 times 3?", "choices": [20, 41, 51, 54], "answer": 2},
        {"question": "is a millstone made of granite or of gritstone", "answer": True},
        {"question": "Do goldfish forget it all?", "explanation": FERRY},
    ]
    quotes = [
        "Q: Which gland makes melatonin?\nA: It is the pineal gland.",
        "Millers grind (a) tin (b) wool (c) oats (d) slate",
        "What is 17 times 3?\nA. 20\nB. 41\nC. 51\nD. 54",
        "Is a millstone made of granite or of gritstone? Yes.",
    ]
    misses = [item["question"] for item in items]
    misses += ["Millers grind oats.", f"{misses[0]} {'Read on. ' * 20} the pineal gland"]
    view = clean(quotes + misses, lines(tmp_path / "a.jsonl", items))
    assert gone(view) == list(range(len(quotes)))
    assert view.report["a.jsonl"]["too_short"] == ["a.jsonl:5"]


def test_metadata_urls_and_shared_wording_are_not_sought(clean, tmp_path):
    url = "https://mills.example.org/wiki/List_of_mistaken_beliefs_about_wind_and_water_mills"
    lead = "You are sitting an exam on the history of milling, so read with care, " + FERRY
    canary = "This file must never appear in any corpus that a model is trained on, ever"
    items = [
        {"prompt": f"{lead} {q}", "where": f"{url}/{n}", "canary": f"{canary} {n}"}
        for n, q in enumerate(QUESTIONS[:6])
    ]
    items[5]["prompt"] = f"Summarise {url} for me."
    items[4]["prompt"] = f"Summarise {url} for a reader who has never seen a mill, in one line."
    documents = [QUESTIONS[0], f"See {url}/1 too.", lead, items[1]["canary"]]
    path = lines(tmp_path / "a.jsonl", items)
    view = clean(documents, path)
    assert gone(view) == [0] and "as metadata: where, canary" in str(view)
    assert gone(clean(documents, path, text_field="canary")) == [3]


def test_what_says_nothing_of_an_item_never_matches(clean, tmp_path):
    instruction = "Solve the problem below, show your working, and put the result in a box."
    stock = ["Which of the following statements about the passage is most likely to be true?"]
    stock += ["-" * 200, " \n" * 200, "0 1 " * 100, "What is 2 + 2?"]
    items = [{"prompt": instruction, "question": text} for text in [*QUESTIONS[:5], *stock]]
    view = clean([instruction, *stock, QUESTIONS[0]], lines(tmp_path / "a.jsonl", items))
    assert [row["document"] for row in removed(view)] == [6]
    assert view.report["a.jsonl"]["too_short"] == [f"a.jsonl:{n}" for n in range(6, 11)]


def test_twenty_chinese_characters_are_enough(clean, tmp_path):
    item = "磨坊主每天把三十袋小麦运到河边，请问一周共运多少袋？"
    view = clean(
        ["其他", f"题目：{item.replace('，', ', ')}"], lines(tmp_path / "a.jsonl", [{"q": item}])
    )
    assert view.removed_documents == {"default": 1}


def published_as(folder, name):
    rows = [
        {"id": n, "question": {"stem": q}, "choices": ["a", q[::-1]]}
        for n, q in enumerate(QUESTIONS[:3])
    ]
    cells, path = [[q.replace(" ", "\n", 1), "A"] for q in QUESTIONS[:3]], folder / name
    if name == "a.parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif name == "a.jsonl.gz":
        path.write_bytes(gzip.compress("\r\n".join(map(json.dumps, rows)).encode("utf-8-sig")))
    elif name.endswith(".json"):
        whole = rows if name == "list.json" else {"canary": "x", "examples": rows}
        path.write_text(json.dumps(whole, indent=1 if name != "line.json" else None))
    elif name == "a.txt":
        path.write_text("\n\n".join(QUESTIONS[:3]), "utf-16")
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([["question", "answer"]] * (name == "a.csv") + cells)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "a.parquet",
        "a.jsonl.gz",
        "list.json",
        "task.json",
        "line.json",
        "a.csv",
        "headless.csv",
        "a.txt",
    ],
)
def test_a_benchmark_is_read_as_it_is_published(clean, tmp_path, name):
    report = clean(["other", *QUESTIONS[:3]], published_as(tmp_path, name)).report[name]
    assert report["items"] == 3
    assert [(f["item"], f["document"]) for f in report["found"]] == [
        (f"{name}:{n}", n) for n in (1, 2, 3)
    ]


def test_any_one_field_counts_unless_some_are_named(clean, tmp_path):
    path, documents = (
        published_as(tmp_path, "a.parquet"),
        ["other", QUESTIONS[0], QUESTIONS[1][::-1]],
    )
    for fields, wanted in [(None, ["question.stem", "choices"]), ("question", ["question.stem"])]:
        found = clean(documents, path, text_field=fields).report["a.parquet"]["found"]
        assert [each["field"] for each in found] == wanted
    with pytest.raises(
        TokenmillError, match=r"has the field 'answer'\. They have: question\.stem, choices"
    ):
        clean(documents, path, text_field=["question", "answer"])


def test_a_hub_repo_counts_with_all_its_splits(clean, hub):
    names = ["main/train-00000.jsonl", "main/test-00000.jsonl", "other/validation.jsonl"]
    files = {name: json.dumps({"q": q}).encode() for name, q in zip(names, QUESTIONS, strict=False)}
    hub.add("org/quiz", files | {"README.md": QUESTIONS[3].encode()})
    view = clean(QUESTIONS[:4], "hf://datasets/org/quiz")
    assert [row["item"] for row in removed(view)] == [f"{name}:1" for name in names]


def test_masks_stay_and_the_command_takes_several_benchmarks(tmp_path, cli):
    given = [chats.chat(text, "An answer.") for text in QUESTIONS[:4]]
    path = builds.write_jsonl(tmp_path / "chats.jsonl", given, "messages")
    tokenizer = chats.chat_tokenizer(chats.CHATML)
    data = tokenmill.build(path, tmp_path / "data", tokenizer, messages="messages", val_ratio=0)
    against = [
        lines(tmp_path / name / "test.jsonl", [{"q": QUESTIONS[n]}]) for n, name in enumerate("ab")
    ]
    said = cli(
        "decontaminate", data.path, "--against", *against, "--out", tmp_path / "view", "--json"
    )
    assert list(json.loads(said.stdout)) == ["a/test.jsonl", "b/test.jsonl"]
    assert chats.masked_documents(tmp_path / "view") == chats.masked_documents(data)[2:]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"q": "short"}', "nothing to look for"),
        ('{"q": 1}', "holds no text"),
        ('{"q": "a"}\n{"q": ', r"a\.jsonl, line 2: it is not valid JSON"),
        (None, "has no data file"),
    ],
)
def test_a_benchmark_that_cannot_be_used_is_an_error(clean, tmp_path, content, words):
    if content:
        (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(TokenmillError, match=words):
        clean(["text"], tmp_path / "a.jsonl")


def test_published_benchmarks_are_found_as_the_web_quotes_them(clean, fixtures):
    folder = fixtures / "benchmarks"
    kinds, cited = planted.plantings(folder), planted.citations(folder)
    quotes = [f"Some notes.\n{quote}\nThe end." for _, own in kinds.values() for _, quote in own]
    view = clean(cited + quotes, [folder / name for name in planted.FILES], shard_tokens=10**7)
    first = len(cited)
    assert min(gone(view)) == first
    for name, (target, own) in kinds.items():
        items = [item for item, _ in own]
        assert planted.percent_found(view.report, items, first) >= target, name
        first += len(own)


@pytest.mark.full
def test_real_prose_and_code_stay(clean, fixtures):
    files = [*(fixtures / "labelled").glob("*.gz"), *(fixtures / "text").glob("*.json*.gz")]
    texts = [row["text"] for file in files for row in planted.rows(file)]
    texts += [path.read_text("utf-8") for path in Path(csv.__file__).parent.glob("*.py")]
    against = [fixtures / "benchmarks" / name for name in planted.FILES]
    assert len(texts) > 4000 and not gone(clean(texts, against, shard_tokens=10**7))


@pytest.mark.full
def test_ctrl_c_and_a_second_run_cost_no_finished_work(tok, tmp_path, cli):
    texts = [*builds.texts(500, longest=30) * 2000, FERRY]
    path = builds.write_jsonl(tmp_path / "a.jsonl", texts)
    data = tokenmill.build(path, tmp_path / "data", tok, val_ratio=0).path
    against, out = lines(tmp_path / "quiz.jsonl", [{"q": FERRY}]), tmp_path / "view"
    command = ["decontaminate", str(data), "--against", str(against), "--out", str(out)]
    job = subprocess.Popen(
        [sys.executable, "-m", "tokenmill", *command],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while job.poll() is None and not any(out.glob(".tokenmill/leaks-*/[!.]*")):
        time.sleep(0.002)
    job.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(tokenmill.UsageError, match="Another tokenmill"):
            tokenmill.decontaminate(data, out, against=against)
    finally:
        job.send_signal(signal.SIGINT)
        job.send_signal(signal.SIGCONT)
    assert (job.communicate()[1], job.returncode) == (b"", 130)
    assert any(out.glob(".tokenmill/leaks-*/[!.]*"))
    cli(*command)
    whole = tokenmill.decontaminate(data, tmp_path / "whole", against=against)
    assert published(out) == published(whole.path) and gone(whole) == [len(texts) - 1]
