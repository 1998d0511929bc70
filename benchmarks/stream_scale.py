"""What a stream costs as data and runs grow: a trillion tokens, step 10**9, memory and padding.

The trillion tokens are sparse files, so they take no disk. `python -m benchmarks.stream_scale`
"""

import logging
import shutil
import statistics
import sys
import time
from pathlib import Path

import tokenmill
from benchmarks.harness import DATA, at_most, compare, warm
from benchmarks.stream import build_corpus

READ = """
import sys, time, tokenmill
stream = tokenmill.TokenStream(sys.argv[1], context_size=1024, batch_size=64, dtype="uint16")
next(stream)
stop = time.monotonic() + float(sys.argv[2])
while time.monotonic() < stop:
    next(stream)
print(stream.tokens_before(stream.step))
"""


def _trillion(work: Path, files: int) -> Path:
    folder = work / f"trillion-{files}"
    folder.mkdir()
    for number in range(files):
        with (folder / f"{number:04}.bin").open("wb") as file:
            file.truncate(2 * 10**12 // files)
    return folder


def _opening_and_memory(work: Path) -> None:
    python = [sys.executable, "-c", READ]
    folders = {"1 file": _trillion(work, 1), "1,000 files": _trillion(work, 1000)}
    print("A first batch from a trillion tokens, as a whole process")
    for name, runs in compare({name: [*python, at, "0"] for name, at in folders.items()}).items():
        at_most(f"a first batch from a trillion tokens in {name}", runs.median, 1, " s")

    print("Reading for longer")
    long = {
        "a trillion tokens, 10 s": [*python, folders["1,000 files"], "10"],
        "the corpus, 1 s": [*python, work / "built", "1"],
        "the corpus, 10 s": [*python, work / "built", "10"],
    }
    for name, runs in compare(long, 1, lambda _: warm(work / "built")).items():
        read = int(runs.stdout[0]) / 1e6
        at_most(f"peak memory, {name} ({read:,.0f}M tokens read)", runs.peak_mb, 300)


def _far_steps(built: Path) -> None:
    warm(built)
    seconds: dict[int, list[float]] = {0: [], 10**9: []}
    for seed in range(200):
        for step, times in seconds.items():
            stream = tokenmill.TokenStream(built, 1024, 64, seed=seed)
            began = time.perf_counter()
            stream[step]
            times.append(time.perf_counter() - began)
    near, far = map(statistics.median, seconds.values())
    print(f"A new stream's first batch: step 0 {near * 1e3:.2f} ms, step 10**9 {far * 1e3:.2f} ms")
    at_most("step 10**9 against step 0", far / near, 1.2, "x")


def _padding(built: Path) -> None:
    padding = positions = 0
    options = {"packing": "best-fit", "boundaries": True, "shuffle": False, "epochs": 1}
    for batch in tokenmill.TokenStream(built, 2048, 1, **options):
        padding += int((batch["document_ids"] < 0).sum())
        positions += batch["document_ids"].size
    if positions - padding != len(tokenmill.open_tokens(built)):
        sys.exit("Best-fit packing dropped or repeated tokens.")
    at_most("best-fit padding at 2,048", 100 * padding / positions, 2, "%")


def main() -> None:
    logging.getLogger("tokenmill").setLevel(logging.ERROR)  # step 10**9 is many passes in
    work = DATA / "stream-scale"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    try:
        build_corpus(work / "built")
        _opening_and_memory(work)
        _far_steps(work / "built")
        _padding(work / "built")
    finally:
        shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main()
