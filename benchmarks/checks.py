"""What checking blocks costs a stream: on data that has passed, and on a fresh copy.

Shuffled batches of 64 x 1,024 come from a built dataset of random ids, from the page cache and
evicted from it. The baseline is the interpreter of `--released`, in which an earlier tokenmill is
installed, or else `check=False`. It needs Linux and a real disk.

`python -m benchmarks.checks [--tokens N] [--repeats N] [--released PYTHON]`
"""

import argparse
import json
import os
import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import tokenmill
from benchmarks.harness import DATA, Command, at_most, compare, run, warm
from benchmarks.stream_cold import EOS, evict, write_pair
from tokenmill.counts import parse_count

# Prints the seconds, by the clock and on the processor, to the first batch and for `steps` more.
READ = """
import itertools, json, sys, time
from tokenmill import TokenStream
steps, options = json.loads(sys.argv[2])
began = time.perf_counter(), time.process_time()
stream = iter(TokenStream(sys.argv[1], 1024, 64, epochs=1, **options))
next(stream)
first = time.perf_counter() - began[0]
for _ in itertools.islice(stream, steps):
    pass
print(json.dumps([first, time.perf_counter() - began[0], time.process_time() - began[1]]))
"""
BUILD = """
import sys, tokenmill
tokens = tokenmill.open_tokens(sys.argv[1], eos_id=int(sys.argv[3]))
tokenmill.build(tokens, sys.argv[2], val_ratio=0)
"""
COLD_STEPS = 1000  # few enough that most rows still come from the disk


def _race(
    flags: argparse.Namespace, built: Path, steps: int | None, before: Callable[[], object]
) -> tuple[list[float], list[float]]:
    """Return the medians of what `READ` prints, with checks and for the baseline."""

    def reader(python: str, **options: bool) -> Command:
        return [python, "-c", READ, built, json.dumps([steps, options])]

    baseline = reader(flags.released) if flags.released else reader(sys.executable, check=False)
    sides = {"with checks": reader(sys.executable), "baseline": baseline}
    ours, theirs = (
        list(map(statistics.median, zip(*map(json.loads, runs.stdout), strict=True)))
        for runs in compare(sides, flags.repeats, lambda _: before()).values()
    )
    for label, a, b in zip(("first batch", "in all", "processor"), ours, theirs, strict=True):
        print(f"  {label:32}{a:8.3f} s against {b:.3f} s, {a / b:.2f}x")
    return ours, theirs


def _measure(flags: argparse.Namespace, work: Path, built: Path) -> None:
    states = {"warm": (None, lambda: warm(built)), "cold": (COLD_STEPS, lambda: evict(work))}
    for name, (steps, prepare) in states.items():
        print(f"Checked data, {name}")
        ours, theirs = _race(flags, built, steps, prepare)
        at_most(f"time for {name} batches from checked data", ours[1] / theirs[1], 1.05, "x")

    for name, (_, prepare) in states.items():

        def as_if_copied(prepare: Callable[[], object] = prepare) -> None:
            shutil.rmtree(work / "cache", ignore_errors=True)
            prepare()

        print(f"A first pass over a fresh copy, {name}")
        _race(flags, built, None, as_if_copied)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", default="1B")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--released", metavar="PYTHON")
    flags, work = parser.parse_args(), DATA / "checks"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    os.environ["TOKENMILL_CACHE_DIR"] = str(work / "cache")
    try:
        write_pair(work / "train", parse_count(flags.tokens, "--tokens"))
        builder = flags.released or sys.executable  # an earlier release opens no later dataset
        run([builder, "-c", BUILD, work / "train.bin", work / "built", str(EOS)])
        tokenmill.verify(work / "built")
        _measure(flags, work, work / "built")
    finally:
        shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main()
