import csv
import gzip
import json
import random
import textwrap
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenmill
from tests.support import builds, chats, views
from tests.support.views import removed
from tokenmill import TokenmillError
from tokenmill.curate.folding import TokenFolder, fold
from tokenmill.ragged import Ragged
from tokenmill.tokenizer import Encoder, load_tokenizer
from tokenmill.tokens import blocks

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


QUESTIONS = [question(seed) for seed in range(40)]


def lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def clean(tmp_path, tok):
    def run(documents, against, tokenizer=tok, **flags):
        rows = ({"text": text, "n": n} for n, text in enumerate(documents))
        options = {"val_ratio": 0, "keep": "n", "shard_tokens": 900, "overwrite": True}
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
    misses = [QUESTIONS[36][:-9], QUESTIONS[37][:40], QUESTIONS[37][40:], " " * 900, *around]
    against = lines(tmp_path / "quiz.jsonl", ({"question": q, "answer": "7"} for q in QUESTIONS))
    view = clean(leaks + misses, against, chats.chat_tokenizer(chats.CHATML, kind))
    assert [row["n"] for row in views.rows(view)] == list(range(35, 35 + len(misses)))
    wanted = [("quiz.jsonl", f"quiz.jsonl:{n + 1}", n) for n in range(35)]
    assert [(row["benchmark"], row["item"], row["document"]) for row in removed(view)] == wanted
    assert ["quiz.jsonl", "40", "35", "35", "0"] in [line.split() for line in str(view).split("\n")]


def test_it_says_at_which_token(clean, tok, tmp_path):
    view = clean(
        ["other", "mill stone\n" + QUESTIONS[0]], lines(tmp_path / "a.jsonl", [{"q": QUESTIONS[0]}])
    )
    offset = len(builds.encode(tok, ["mill stone\n"])[0]) - 1 + QUESTIONS[0].startswith(("(", "$"))
    found = {
        "item": "a.jsonl:1",
        "field": "q",
        "source": "default",
        "document": 1,
        "offset": offset,
    }
    assert view.report == {"a.jsonl": {"items": 1, "too_short": [], "found": [found]}}


@pytest.fixture(scope="module")
def tools(tok):
    return Encoder(load_tokenizer(tok)), TokenFolder(load_tokenizer(tok))


@given(
    st.lists(
        st.text(st.characters(codec="utf-8"), max_size=30) | st.sampled_from(WORDS), min_size=1
    )
)
def test_folded_ids_are_the_folded_text(tools, texts):
    encoder, folder = tools
    ids = encoder.tokenise(Ragged.from_bytes([text.encode() for text in texts]))
    found = folder(ids.values, ids.offsets)
    assert [found.row(n).tobytes().decode() for n in range(len(texts))] == list(map(fold, texts))
    assert len(folder(ids.values[::-1], np.arange(len(ids.values) + 1))) == len(ids.values)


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
