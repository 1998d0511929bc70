"""`dedup --passages`, and reading what it leaves.

`python -m benchmarks.passages [speed|scale|reading]...`. `speed` races it against a suffix array
with LCP, which only finds the repeats. `scale` takes ten times the tokens, in three shapes.
`reading` streams a view with 15% of its tokens cut, beside its base.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tokenmill
from benchmarks.build import PEERS, build_command, remove, saved_gpt2
from benchmarks.corpus import ensure
from benchmarks.harness import TOKENMILL, Command, at_least, at_most, compare, run, run_parts, warm
from benchmarks.views import READ

EOS, NEWLINE = 50256, 198


def _cut(data: Path, out: Path, *flags: str | Path) -> Command:
    return [*TOKENMILL, "dedup", data, "--passages", "--out", out, *flags]


def _built(work: Path) -> Path:
    run(build_command(ensure("corpus.jsonl"), saved_gpt2(), work / "data"))
    run(_cut(work / "data", work / "view"))  # which compiles the loops
    return work / "data"


def speed(work: Path) -> None:
    data = _built(work)
    commands = {
        "tokenmill": _cut(data, work / "tokenmill"),
        "suffix array": [sys.executable, PEERS / "with_suffix_array.py", data, "50"],
    }
    runs = compare(commands, {"tokenmill": 3, "suffix array": 1}, lambda n: remove(work / n))
    print(runs["tokenmill"].stdout[0])
    at_least("against a suffix array", runs["suffix array"].median / runs["tokenmill"].median, 5)


def scale(work: Path) -> None:
    corpus = tokenmill.open_tokens(_built(work))[:]
    page = np.append(corpus[corpus != EOS][:999], EOS).astype(np.uint16)

    def respelt(number: int) -> np.ndarray:
        """The corpus with other ids for its words, so that it repeats only itself."""
        table = np.arange(EOS + 1, dtype=np.uint16)
        table[256:EOS] = np.roll(table[256:EOS], number)
        return table[corpus]

    shapes = {
        "the corpus": respelt,
        "100,000 copies of a page": lambda _: np.tile(page, 100_000),
        "one token 100 million times": lambda _: np.full(100_000_000, NEWLINE, np.uint16),
    }
    flags = "--dtype", "uint16", "--eos-id", str(EOS), "--tokenizer", saved_gpt2()
    for shape, tenth in shapes.items():
        runs = []
        for times in (1, 10):
            with (path := work / "ids.bin").open("wb") as file:
                for number in range(times):
                    tenth(number).tofile(file)
                page.tofile(file)
            runs.append(run(_cut(path, work / "cut", *flags)))
            print(f"  {times:2} x {shape:32}{runs[-1]}")
            remove(work / "cut")
        at_most(f"ten times {shape}", runs[1].median / runs[0].median, 12, "x")
        at_most("its memory", runs[1].peak_mb, 1000)


def reading(work: Path) -> None:
    """Documents of 20 lines of 50 tokens. A line is a stock one with a chance of 15%."""
    rng = np.random.default_rng(0)
    lines = rng.integers(256, 50_000, (2_000_000, 51), np.uint16)
    lines[:, -1] = NEWLINE
    is_stock = rng.random(len(lines)) < 0.15
    lines[is_stock] = lines[rng.integers(0, 100, is_stock.sum())]
    lines[19::20, -1] = EOS
    documents = pa.FixedSizeListArray.from_arrays(lines.ravel(), 20 * 51)
    pq.write_table(pa.table({"input_ids": documents}), work / "ids.parquet", 10_000)
    base = tokenmill.build(work / "ids.parquet", work / "base", saved_gpt2(), val_ratio=0)
    view = tokenmill.dedup(base, work / "view", passages=True)
    print(view.summary.partition("\n")[0])
    commands = {
        name: [sys.executable, "-c", READ, work / name, "1000"] for name in ("base", "view")
    }
    runs = compare(commands, 5, lambda _: warm(work))
    rates = {name: np.median(list(map(float, each.stdout))) for name, each in runs.items()}
    at_least(f"a cut view, at {rates['view']:.0f} Mtok/s", rates["view"] / rates["base"], 0.4)


if __name__ == "__main__":
    run_parts(speed, scale, reading)
