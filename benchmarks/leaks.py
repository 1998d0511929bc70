"""`decontaminate`, on the corpus with planted items.

`python -m benchmarks.leaks [PART]...`. `published` plants the items of real benchmarks, which are
kept outside the repository, and counts what is found and what is removed wrongly. `speed` races
decon on generated questions, and needs a `python3.12` on the PATH the first time. `memory` searches
a document of 100 MB.

`TOKENMILL_BENCH_SHARE=0.05` runs the parts on that share of the corpus, to try them out.
"""

import json
import random
import re
import textwrap
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

import tokenmill
from benchmarks.build import remove
from benchmarks.cleaning import SHARE, corpus_texts, written_and_built
from benchmarks.harness import (
    TOKENMILL,
    at_least,
    at_most,
    compare,
    peer_python,
    run,
    run_parts,
    warm,
)
from tests.support import planted

FILES = Path(__file__).resolve().parents[2] / "shared" / "fixtures" / "benchmarks"

SPELLINGS = [
    lambda text: text,
    str.upper,
    lambda text: re.sub(r"[^\w ]", "", text.lower()),
    lambda text: textwrap.fill(text, 37, initial_indent="# ", subsequent_indent="# "),
    lambda text: text.replace(" ", "  ").replace(",", " ,").replace("'", "’"),
]


def published(work: Path) -> None:
    """An item counts as found only if it is reported in the very page that it was planted in."""
    if not FILES.is_dir():
        print(f"  skipped: it needs the benchmarks' own files in {FILES}")
        return
    rng, texts, kinds = random.Random(0), corpus_texts(), planted.plantings(FILES)
    pages, as_it_is = [text for text in texts if len(text) < 4000], len(texts)
    texts += [planted.planted_in(rng.choice(pages), cited) for cited in planted.citations(FILES)]
    innocent, firsts = len(texts), {}
    for name, (_, quotes) in kinds.items():
        firsts[name] = len(texts)
        texts += [planted.planted_in(rng.choice(pages), quote) for _, quote in quotes]
    against = [FILES / name for name in planted.FILES]
    view = tokenmill.decontaminate(written_and_built(work, texts), work / "view", against=against)
    for name, (target, quotes) in kinds.items():
        found = planted.percent_found(view.report, [item for item, _ in quotes], firsts[name])
        at_least(f"{name} ({len(quotes):,})", found, target, "%")
    gone = pq.read_table(work / "view" / "removed.parquet")["document"].to_pylist()
    for name, own in (("the corpus", range(as_it_is)), ("citing pages", range(as_it_is, innocent))):
        count = sum(number in own for number in gone)
        at_most(f"removed of {name} ({count} of {len(own):,})", 1e4 * count / len(own), 1, "/10k")


def memory(work: Path) -> None:
    size, corpus = int(100e6 * SHARE), corpus_texts()
    items = quiz_items(corpus, 10_000, random.Random(0))
    text = "\n".join(corpus).encode()[:size].decode(errors="ignore")
    data = written_and_built(work, [f"{text}\n{items[0]['question']}", "Another document."])
    (quiz := work / "quiz.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
    runs = run([*TOKENMILL, "decontaminate", data, "--against", quiz, "--out", work / "view"])
    assert "1 (benchmark)" in runs.stdout[0]
    at_most("decontaminate of a 100 MB document", runs.peak_mb, 1000 + 4 * size / 1e6)


def quiz_items(corpus: list[str], count: int, rng: random.Random) -> list[dict[str, str]]:
    """Questions of the corpus's own words, in stock frames, with answers."""
    common = Counter(re.findall(r"\b[a-z]{3,12}\b", " ".join(corpus[:3000]))).most_common(8000)
    frames = [
        "Which of the following best describes {}, given that {}?",
        "If {}, then what is the most likely reason that it's {}?",
        "Write a function that returns {}; assume that {}.",
    ]

    def phrase(least: int, most: int) -> str:
        return " ".join(word for word, _ in rng.sample(common, rng.randint(least, most)))

    return [
        {
            "question": rng.choice(frames).format(phrase(6, 20), phrase(6, 20)),
            "answer": phrase(1, 5),
        }
        for _ in range(count)
    ]


def speed(work: Path) -> None:
    rng, texts = random.Random(0), corpus_texts()
    items, leaky = quiz_items(texts, 10_000, rng), rng.sample(range(len(texts)), int(1000 * SHARE))
    for number, (item, document) in enumerate(zip(items, leaky, strict=False)):
        before, _, after = texts[document].partition("\n")
        spelt = SPELLINGS[number % len(SPELLINGS)](f"{item['question']} {item['answer']}")
        texts[document] = f"{before}\n{spelt}\n{after}"
    data = written_and_built(work, texts)
    (quiz := work / "evals" / "quiz.jsonl").parent.mkdir()
    quiz.write_text("".join(json.dumps(item) + "\n" for item in items))
    (labelled := work / "labelled" / "quiz.jsonl").parent.mkdir()
    labels = (
        {"eval_key": "quiz", "eval_instance_index": n, "doc_id": n, "split": "test"}
        for n in range(10_000)
    )
    labelled.write_text(
        "".join(json.dumps(a | b) + "\n" for a, b in zip(items, labels, strict=True))
    )
    decon = peer_python("decon", ["decontaminate==0.3.0.post4"], "python3.12")
    script = (
        "import decon, sys; _, text, evals, out = sys.argv; "
        "decon.detect(decon.Config(training_dir=text, evals_dir=evals, report_output_dir=out))"
    )
    commands = {
        "tokenmill": [
            *TOKENMILL,
            "decontaminate",
            data,
            "--against",
            quiz,
            "--out",
            work / "tokenmill",
        ],
        "decon": [decon, "-c", script, work / "text", labelled.parent, work / "decon"],
    }
    run(commands["tokenmill"])  # the first run compiles
    runs = compare(commands, 3, lambda name: (remove(work / name), warm(work)))
    gone = set(pq.read_table(work / "tokenmill" / "removed.parquet")["document"].to_pylist())
    reports = (work / "decon").rglob("*.jsonl")
    print(f"  decon reported {sum(len(p.read_bytes().splitlines()) for p in reports):,} findings")
    at_least("planted items found", 100 * len(gone & set(leaky)) / len(leaky), 99, "%")
    at_most("clean documents flagged", len(gone - set(leaky)), 0, "")
    at_least("decontaminate against decon", runs["decon"].median / runs["tokenmill"].median, 5)


if __name__ == "__main__":
    run_parts(published, speed, memory)
