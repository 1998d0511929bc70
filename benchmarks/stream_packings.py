"""What each packing costs at 100 million documents: its first start, its second, a step, memory.

The data is hard links to one Megatron pair of 100,000 documents, so 100 billion tokens take 200 MB
of disk, and ids come from the page cache. The saved packings are of full size, 4 GB together.
Batches are 64 x 4,096. `python -m benchmarks.stream_packings [DOCUMENTS]`
"""

import json
import os
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.harness import DATA, Command, at_least, at_most, compare, warm
from benchmarks.stream_cold import EOS, write_pair
from tokenmill.counts import parse_count

PAIR, SMALL = 100_000, 1_000_000  # documents
PACKINGS = ("concat", "windows", "documents", "best-fit")

READ = f"""
import sys, time, tokenmill
data, cache, packing, steps = sys.argv[1:]
stream = tokenmill.TokenStream(data, 4096, 64, packing=packing, eos_id={EOS}, cache_dir=cache)
next(stream)
for _ in range(int(steps)):  # which opens the files
    next(stream)
began = time.perf_counter()
for _ in range(int(steps)):
    next(stream)
print((time.perf_counter() - began) / max(int(steps), 1))
"""


def _linked(work: Path, documents: int) -> Path:
    folder = work / f"documents-{documents}"
    folder.mkdir()
    for number in range(documents // PAIR):
        for suffix in (".bin", ".idx"):
            os.link(work / f"pair{suffix}", folder / f"{number:05}{suffix}")
    return folder


def _measure(work: Path, documents: int) -> None:
    large, small, cache = _linked(work, documents), _linked(work, SMALL), work / "cache"

    def read(data: Path, packing: str, steps: int = 0) -> Command:
        return [sys.executable, "-c", READ, data, cache, packing, str(steps)]

    starts = {packing: read(large, packing) for packing in PACKINGS}
    print(f"A first batch from {documents:,} documents, as a whole process: the first start")
    peaks = [runs.peak_mb for runs in compare(starts, 1).values()]
    print("Later starts")
    for packing, runs in compare(starts).items():
        at_most(f"a second start of {packing}", runs.median, 2, " s")

    print("400 steps, as whole processes, then the cost of a step")
    warm(work / "pair.bin")
    sides = {
        "best-fit": read(large, "best-fit", 200),
        f"best-fit, {SMALL:,} documents": read(small, "best-fit", 200),
        "concat": read(large, "concat", 200),
    }
    steps = []
    for name, runs in compare(sides, 3, lambda _: warm(cache)).items():
        steps.append(statistics.median(map(json.loads, runs.stdout)))
        peaks.append(runs.peak_mb)
        print(f"  {name:32}{steps[-1] * 1e3:8.2f} ms")
    at_most(f"a best-fit step, against its cost at {SMALL:,}", steps[0] / steps[1], 2, "x")
    at_least("the rate of best-fit, against concat", steps[2] / steps[0], 0.2)
    at_most("peak memory of any process, first starts included", max(peaks), 500)


def main(documents: str = "100M") -> None:
    work = DATA / "stream-packings"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    try:
        write_pair(work / "pair", 1000 * PAIR)
        _measure(work, parse_count(documents, "DOCUMENTS", 2 * SMALL))
    finally:
        shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
