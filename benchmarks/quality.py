"""`annotate` and `train-scorer` against datatrove and fastText, and a whole cleaning pipeline.

`python -m benchmarks.quality [PART]...`. `agreement` compares `flaw` with datatrove's verdicts, and
`auc` a scorer with a tuned fastText; both read `../shared/fixtures`, or `TOKENMILL_FIXTURES`.
`signals` and `scoring` are the races, in which each peer gets a file for each core. `headline` goes
from a raw crawl to a first batch. `memory` annotates the corpus, and then ten times as much.

`TOKENMILL_BENCH_SHARE=0.05` runs the races on that share of their data, to try them out.
"""

import gzip
import json
import os
import random
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import tokenmill
from benchmarks.build import PEERS, datatrove_python, remove, saved_gpt2
from benchmarks.cleaning import corpus_texts, with_twins, written_and_built
from benchmarks.harness import (
    TOKENMILL,
    Command,
    at_least,
    at_most,
    compare,
    peer_python,
    run,
    run_parts,
    warm,
)
from benchmarks.leaks import quiz_items
from tokenmill.curate.annotating.signals import signals_of
from tokenmill.ragged import Ragged

FIXTURES = Path(os.environ.get("TOKENMILL_FIXTURES", Path(__file__).parents[2] / "shared/fixtures"))
FILTERS, FASTTEXT = PEERS / "with_datatrove_filters.py", PEERS / "with_fasttext.py"
LABELLED = ("fineweb-c-danish", "ag-news-business-science")
FOLDS = 3

_PIPELINE = """
import sys, tokenmill
text, out, tokenizer, items = sys.argv[1:]
view = tokenmill.build(text, f"{out}/crawl", tokenizer).path
view = tokenmill.annotate(view, f"{out}/measured", signals=True)
view = tokenmill.select(view, f"{out}/good", where="flaw IS NULL")
view = tokenmill.dedup(view, f"{out}/unique")
view = tokenmill.decontaminate(view, f"{out}/safe", against=items)
next(iter(tokenmill.TokenStream(view, 1024, 8)))
print(sum(view.tokens.values()))
"""


def fasttext_python() -> Path:
    return peer_python("fasttext", ["fasttext-community==0.11.9"])


def _rows(pattern: str) -> list[dict]:
    files = sorted(FIXTURES.glob(pattern))
    if not files:
        print(f"  skipped: there is no {FIXTURES / pattern}")
    return [json.loads(row) for f in files for row in gzip.decompress(f.read_bytes()).splitlines()]


def _jsonl(path: Path, rows: Sequence[dict]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _flaws(texts: Sequence[str]) -> list[str | None]:
    return signals_of(Ragged.from_bytes([text.encode() for text in texts]))["flaw"].to_pylist()


def agreement(work: Path) -> None:
    """Nearly all Danish pages lack English stop words, so that rule is left out for them."""
    sets = {
        name: [row.get("text") or row["raw_content"] for row in _rows(pattern)]
        for name, pattern in (("English", "text/*.gz"), ("Danish", "labelled/fineweb-c*"))
    }
    for name, texts in (sets | {"corpus": _pages()[::30]}).items():
        if not texts:
            continue
        file = _jsonl(work / name, [{"text": text} for text in texts])
        lines = run([datatrove_python(), FILTERS, "verdicts", file]).stdout[0].splitlines()
        excused = {"few_stop_words", "gopher_enough_stop_words"} if name == "Danish" else set()
        ours = [None if flaw in excused else flaw for flaw in _flaws(texts)]
        reasons = ([r for r in json.loads(line) if r and r not in excused] for line in lines)
        theirs = [own[0] if own else None for own in reasons]
        differing = Counter(p for p in zip(ours, theirs, strict=True) if bool(p[0]) != bool(p[1]))
        print(
            f"  {name}: the same verdict on {len(texts) - differing.total():,} of {len(texts):,}"
            f" pages; we reject {sum(map(bool, ours))}, and datatrove {sum(map(bool, theirs))}"
        )
        for (flaw, reason), count in differing.most_common():
            print(f"    {count:4} only {'we' if flaw else 'datatrove'}: {flaw or reason}")


def auc(work: Path) -> None:
    """Both learn from the same two thirds, and choose their settings within those."""
    for name in LABELLED:
        labelled = _rows(f"labelled/{name}.*")
        if not (rows := [{"text": row["text"], "good": row["value"] >= 1} for row in labelled]):
            continue
        random.Random(0).shuffle(rows)
        ours, theirs = [], []
        for fold in range(FOLDS):
            stem, test = work / f"{name}-{fold}", rows[fold::FOLDS]
            train = [row for number, row in enumerate(rows) if number % FOLDS != fold]
            for part, own in (("train", train), ("test", test)):
                _jsonl(stem.with_suffix(f".{part}"), own)
                file = _jsonl(work / "rows.jsonl", own)
                tokenmill.build(file, stem / part, saved_gpt2(), keep=["good"], val_ratio=0)
            scorer = tokenmill.train_scorer(stem / "train", stem / "scorer", label="good")
            view = tokenmill.annotate(stem / "test", stem / "scored", scorer={"score": scorer})
            found = tokenmill.open_tokens(view).column_table(0, len(test)).to_pydict()
            ours.append(roc_auc_score(found["good"], found["score"]))
            tuned = json.loads(run([fasttext_python(), FASTTEXT, "tune", stem]).stdout[0])
            theirs.append(roc_auc_score([row["good"] for row in test], tuned["scores"]))
            print(f"  {name}: {ours[-1]:.3f}, and fastText {theirs[-1]:.3f} {tuned['settings']}")
        means = np.mean(ours), np.mean(theirs)
        claim = f"{name}: an AUC of {means[0]:.3f}, less fastText's {means[1]:.3f}"
        at_least(claim, 100 * (means[0] - means[1]), 0, " points")


def _race(work: Path, commands: dict[str, Command]) -> tuple[float, list[str]]:
    """Return how many times faster the first is, and what each printed. It compiles untimed."""
    ours, peer = commands
    run(commands[ours])
    runs = compare(commands, {ours: 3, peer: 1}, lambda name: (remove(work / name), warm(work)))
    return runs[peer].median / runs[ours].median, [each.stdout[0] for each in runs.values()]


def _megabytes(texts: Sequence[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def _pages() -> list[str]:
    """The corpus, less its few documents that are too long for a crawl, or for spaCy."""
    return [text for text in corpus_texts() if len(text) < 200_000]


def signals(work: Path) -> None:
    texts = _pages()
    data = written_and_built(work, texts)
    print(f"  {_megabytes(texts):,.0f} MB of text")
    commands = {
        "tokenmill": [*TOKENMILL, "annotate", data, "--signals", "--out", work / "tokenmill"],
        "datatrove": [datatrove_python(), FILTERS, "filter", work / "text", work / "datatrove"],
    }
    at_least("signals against datatrove's filters", _race(work, commands)[0], 100)


def _scorer(work: Path, texts: Sequence[str]) -> tuple[Path, Path]:
    """Teach a scorer to tell prose from code. Return its folder, and the examples."""
    short = [text[:3000] for text in texts[:3000]]
    file = _jsonl(work / "examples.jsonl", [{"text": t, "good": "import" not in t} for t in short])
    data = tokenmill.build(file, work / "examples", saved_gpt2(), keep=["good"]).path
    return Path(tokenmill.train_scorer(data, work / "scorer", label="good")), file


def scoring(work: Path) -> None:
    """The corpus four times over. Neither side remembers one document at the next."""
    texts = corpus_texts()
    scorer, examples = _scorer(work, texts)
    data, fasttext = written_and_built(work, texts * 4), [fasttext_python(), FASTTEXT]
    run([*fasttext, "train", examples, work / "model"])
    print(f"  {4 * _megabytes(texts):,.0f} MB of text")
    flags = ["--scorer", f"prose={scorer}", "--out", work / "tokenmill"]
    commands = {
        "tokenmill": [*TOKENMILL, "annotate", data, *flags],
        "fastText": [*fasttext, "score", work / "model", work / "text"],
    }
    at_least("scoring against fastText", _race(work, commands)[0], 10)


def headline(work: Path) -> None:
    """A twentieth of the pages are near copies, and a hundredth quote a benchmark's items."""
    rng, pages = random.Random(0), _pages()
    items = quiz_items(pages, 1000, rng)
    texts = with_twins(pages, len(pages) // 20, rng)
    for item, at in zip(items, rng.sample(range(len(texts)), len(texts) // 100), strict=False):
        texts[at] += f"\n{item['question']} {item['answer']}"
    rng.shuffle(texts)
    remove(written_and_built(work, texts))
    print(f"  {_megabytes(texts):,.0f} MB of text")
    text, quiz, gpt2 = work / "text", _jsonl(work / "quiz.jsonl", items), saved_gpt2()
    theirs = [text, work / "datatrove", gpt2 / "tokenizer.json", quiz]
    commands = {
        "tokenmill": [sys.executable, "-c", _PIPELINE, text, work / "tokenmill", gpt2, quiz],
        "datatrove": [datatrove_python(), FILTERS, "pipeline", *theirs],
    }
    ratio, printed = _race(work, commands)
    print("  tokens left: {:,} and {:,}".format(*(int(out.split()[-1]) for out in printed)))
    at_least("from a crawl to a batch, against datatrove", ratio, 50)
    sizes = {path: path.stat().st_size for path in (work / "tokenmill").rglob("*.*")}
    shards = sum(sizes[path] for path in (work / "tokenmill" / "crawl").rglob("*.bin"))
    at_most("bytes written, against the tokens alone", sum(sizes.values()) / shards, 1.1, "x")


def memory(work: Path) -> None:
    texts = corpus_texts()
    scorer, _ = _scorer(work, texts)
    data = written_and_built(work, texts)
    sources = {f"copy{number}": data for number in range(10)}
    large = tokenmill.build(None, work / "large", source=sources).path
    flags = ["--signals", "--scorer", f"prose={scorer}", "--out", work / "view"]
    commands = {
        "the corpus": [*TOKENMILL, "annotate", data, *flags],
        "ten times as much": [*TOKENMILL, "annotate", large, *flags],
    }
    run(commands["the corpus"])
    once, tenfold = compare(commands, 1, lambda _: remove(work / "view")).values()
    at_most("memory at ten times the corpus", tenfold.peak_mb / once.peak_mb, 1.2, "x")
    at_most("its time", tenfold.median / once.median, 11, "x")


if __name__ == "__main__":
    run_parts(agreement, auc, signals, scoring, headline, memory)
