"""Exporting a view that has groups, in order and shuffled, against exporting its copy.

Each figure is the least CPU time of three calls in this process, so start-up hides nothing.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tokenmill
from benchmarks import harness

SHAPES = ((20, 2), (300, 2), (300, 16), (4000, 2))  # tokens a document, and groups


def cpu_seconds(data: Path, shuffle: bool) -> float:
    seconds = []
    for _ in range(3):
        began = time.process_time()
        tokenmill.export(data, "raw", data.with_suffix(".bin"), shuffle=shuffle)
        seconds.append(time.process_time() - began)
    return min(seconds)


def race(folder: Path, tokens: int, length: int, groups: int) -> None:
    count = tokens // length
    ids = np.random.default_rng(0).integers(1, 50_000, count * length, np.int32)
    rows = pa.LargeListArray.from_arrays(np.arange(count + 1) * length, ids)
    pq.write_table(pa.table({"input_ids": rows}), folder / "ids.parquet")
    base = tokenmill.build(folder / "ids.parquet", folder / "base", dtype="uint16")
    view, copy = folder / "view", folder / "copy"
    tokenmill.select(base, view, group_by=f"'g' || (hash(document) % {groups})")
    tokenmill.build(view, copy)
    for shuffle in False, True:
        of_view, of_copy = cpu_seconds(view, shuffle), cpu_seconds(copy, shuffle)
        if view.with_suffix(".bin").read_bytes() != copy.with_suffix(".bin").read_bytes():
            raise SystemExit("The view and its copy gave different bytes.")
        shape = f"{length} tokens a document, {groups} groups{', shuffled' if shuffle else ''}"
        harness.at_most(f"{shape} ({of_view:.2f} s)", of_view / of_copy, 3, "x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=100_000_000)
    tokens = parser.parse_args().tokens
    for length, groups in SHAPES:
        with tempfile.TemporaryDirectory() as scratch:
            race(Path(scratch), tokens, length, groups)
