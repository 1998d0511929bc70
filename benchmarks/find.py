"""How fast `find` is: `python -m benchmarks.find [scan|steps]...`.

`scan` searches four copies of the large corpus on one core, from the page cache, beside a loop that
only reads them. `steps` times the way from a hit to its steps in a mix of a trillion tokens.
"""

import os
import random
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import tokenmill
from benchmarks.build import build_command, saved_gpt2
from benchmarks.corpus import ensure
from benchmarks.harness import at_least, at_most, compare, run, run_parts, warm
from tests.support.array_tokens import ArrayTokens
from tokenmill.stream.saved_run import open_saved_run
from tokenmill.stream.visits import visits
from tokenmill.tokens.compose import repeat

TEXTS = [
    "photosynthesis",
    "elephant",
    "to be or not to be",
    "It was the best of times, it was the worst of times",
    "static int __init tokenmill_probe(struct device *dev)",
    "吾輩は猫である",
]
SCAN = """
import sys, time, tokenmill
from tokenmill.tokens.compose import repeat, scan
data, copies, text = sys.argv[1:]
tokens = repeat(tokenmill.open_tokens(data), int(copies))
began = time.perf_counter()
found = tokenmill.find(tokens, text, tokenizer=data) if text else [0 for _ in scan(tokens)]
print(len(tokens) / (time.perf_counter() - began) / 1e6)
"""


def scan(work: Path) -> None:
    run(build_command(ensure("large.jsonl"), saved_gpt2(), work / "data"))
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    script = [sys.executable, "-c", SCAN, work / "data"]
    commands = {text[:30] or "only reading": [*script, "4", text] for text in ["", *TEXTS]}
    runs = compare(
        {**commands, "ten times as much": [*script, "40", TEXTS[3]]},
        dict.fromkeys(commands, 3) | {"ten times as much": 1},
        lambda _: warm(work / "data"),
    )
    os.sched_setaffinity(0, cores)
    rates = {name: statistics.median(map(float, runs[name].stdout)) for name in commands}
    floor = rates.pop("only reading")
    for name, rate in rates.items():
        at_least(f"{name!r}, at {rate / floor:.2f}x only reading", rate, 500, " Mtok/s")
    growth = runs["ten times as much"].peak_mb / max(runs[name].peak_mb for name in rates)
    at_most("memory at ten times the tokens", growth, 1.2, "x")


def steps(work: Path) -> None:
    rng = np.random.default_rng(0)
    rng.integers(0, 50_000, 10**8, np.uint16).tofile(work / "a.bin")
    lengths = rng.geometric(1 / 500, 1_000_000)
    chat = ArrayTokens(np.zeros(lengths.sum(), np.uint16), lengths=lengths, eos_id=0)
    data = {"web": repeat(tokenmill.open_tokens(work / "a.bin"), 10**4), "chat": chat}
    stream = tokenmill.TokenStream(
        data,
        {0: "2k", 100_000: "8k", 200_000: "32k"},
        batch_tokens=2**22,
        weights={0: {"web": 999, "chat": 1}, 150_000: {"web": 99, "chat": 1}},
        packing={"chat": "best-fit"},
    )
    stream.skip(200, at=41_200)
    order, pick = open_saved_run(data, stream.state_dict()).order, random.Random(0)
    for name, tokens in data.items():
        seconds, found = [], 0
        for start in (pick.randrange(len(tokens) - 20) for _ in range(200)):
            began = time.perf_counter()
            found += len(visits(order, name, start, start + 20, 10**12 // 2**22))
            seconds.append(time.perf_counter() - began)
        claim = f"the steps of a hit in {name} ({found / 200:.1f} rows each), 95th percentile"
        at_most(claim, np.percentile(seconds, 95) * 1e3, 10, " ms")


if __name__ == "__main__":
    run_parts(scan, steps)
