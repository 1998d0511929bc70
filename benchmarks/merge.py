"""`merge-expanded` against a Python loop of 64 MB reads and writes, as whole processes.

tokenmill flushes its output to disk before it reports success, and the plain loop does not, so the
loop is timed both ways. `--published` instead merges sparse inputs of the published GoLLeM-v5 sizes
once, which takes 16.6 GB of disk, and checks the total and tokens planted on both sides of 2**32.
"""

import argparse
import filecmp
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from tokenmill.loaders.gollem_v5.parts import EOS_ID, PUBLISHED

LOOP = """
import json, os, sys
corpus, fineweb, openstax, overlap, out, flush = sys.argv[1:]

def copy(path, start, stop):
    with open(path, "rb") as file:
        file.seek(start)
        while start < stop:
            start += target.write(file.read(min(64 << 20, stop - start)))

with open(out, "wb") as target:
    copy(corpus, 0, os.path.getsize(corpus))
    at = 0
    for row in map(json.loads, open(overlap)):
        copy(fineweb, at, row["bin_byte_start"])
        at = row["bin_byte_end"]
    copy(fineweb, at, os.path.getsize(fineweb))
    for _ in range(4):
        copy(openstax, 0, os.path.getsize(openstax))
    if flush == "flush":
        target.flush()
        os.fsync(target.fileno())
"""

CORPUS, SKIPPED, KEPT, OPENSTAX = PUBLISHED.values()
RANGES = 42_846
TOTAL = 8_293_595_760
NAMES = ("corpus", "fineweb", "openstax", "overlap")


def write_ranges(path: Path, count: int, skipped: int, fineweb: int) -> np.ndarray:
    """Evenly spaced ranges that skip `skipped` tokens in all."""
    starts = np.arange(count) * (fineweb // count) + 1000
    ranges = np.column_stack([starts, starts + np.diff(np.arange(count + 1) * skipped // count)])
    rows = ({"bin_byte_start": a, "bin_byte_end": b} for a, b in (2 * ranges).tolist())
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return ranges


def command(folder: Path, out: Path) -> list[str | Path]:
    flags = [word for name in NAMES for word in (f"--{name}", folder / name)]
    return [*harness.TOKENMILL, "merge-expanded", *flags, "--out", out]


def race(folder: Path, gigabytes: float, repeats: int) -> None:
    scale, rng = gigabytes * 1e9 / (2 * TOTAL), np.random.default_rng(0)
    sizes = [int(size * scale) for size in (CORPUS, KEPT + SKIPPED, OPENSTAX)]
    for name, size in zip(NAMES, sizes, strict=False):
        with open(folder / name, "wb") as file:
            for start in range(0, size, 1 << 22):
                file.write(rng.integers(0, EOS_ID, min(1 << 22, size - start), np.uint16).data)
    write_ranges(folder / "overlap", int(RANGES * scale), int(SKIPPED * scale), sizes[1])

    loop = [sys.executable, "-c", LOOP, *(folder / name for name in NAMES), folder / "loop.bin"]
    ours = folder / "ours.bin"

    def clear(name: str) -> None:
        (ours if name == "tokenmill" else folder / "loop.bin").unlink(missing_ok=True)
        os.sync()  # or one run would pay for what the last left unwritten

    print(f"Merging {gigabytes:g} GB, in the proportions of the published parts")
    commands = {"loop": [*loop, "no"], "loop, flushed": [*loop, "flush"]}
    runs = harness.compare({**commands, "tokenmill": command(folder, ours)}, repeats, clear)
    if not filecmp.cmp(ours, folder / "loop.bin", shallow=False):
        sys.exit("The two merges differ.")
    for name in commands:
        harness.at_least(
            f"merge against the {name}", runs[name].median / runs["tokenmill"].median, 1
        )
    harness.at_most("merge's peak memory", runs["tokenmill"].peak_mb, 200)


def published(folder: Path) -> None:
    ranges = write_ranges(folder / "overlap", RANGES, SKIPPED, KEPT + SKIPPED)
    skipped_before = np.append(0, np.cumsum(ranges[:, 1] - ranges[:, 0]))
    # For each input, offsets to plant a token at, and the offsets in the output where it belongs.
    places = {
        "corpus": {at: [at] for at in (0, 2**31, 2**32 - 1, 2**32, 2**32 + 1, CORPUS - 1)},
        "fineweb": {0: [CORPUS], KEPT + SKIPPED - 1: [CORPUS + KEPT - 1]},
        "openstax": {
            at: [CORPUS + KEPT + turn * OPENSTAX + at for turn in range(4)]
            for at in (0, OPENSTAX - 1)
        },
    }
    for number in range(0, RANGES, 997):
        start, stop = ranges[number].tolist()
        seam = CORPUS + start - int(skipped_before[number])
        places["fineweb"] |= {start - 1: [seam - 1], start: [], stop - 1: [], stop: [seam]}
    expected, token = {}, 1000
    for name, planted in places.items():
        with open(folder / name, "wb") as file:
            for at, destinations in planted.items():
                token += 1
                file.seek(2 * at)
                file.write(token.to_bytes(2, "little"))
                expected |= dict.fromkeys(destinations, token)

    runs = harness.run([*command(folder, folder / "out.bin"), "--strict"])
    merged = np.memmap(folder / "out.bin", "<u2", "r")
    wrong = [at for at, token in expected.items() if merged[at] != token]
    if len(merged) != TOTAL or wrong:
        sys.exit(f"The merge has {len(merged):,} tokens, and wrong ones at {wrong}.")
    past = sum(at >= 2**32 for at in expected)
    print(
        f"{len(merged):,} tokens; {len(expected)} planted ones in place, {past} of them past 2**32"
    )
    print(f"  {'tokenmill':32}{runs}")
    harness.at_most("merge's peak memory at the published sizes", runs.peak_mb, 200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--published", action="store_true")
    arguments = parser.parse_args()
    harness.DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=harness.DATA) as folder:
        if arguments.published:
            published(Path(folder))
        else:
            race(Path(folder), arguments.gigabytes, arguments.repeats)


if __name__ == "__main__":
    main()
