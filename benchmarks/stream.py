"""Shuffled training batches of 64 x 1,024, and resuming at step 100,000, against four peers.

Every side imports torch and yields int64 tensors from a warm page cache. Rates leave out start-up,
which a training run pays once. The shuffles are not equally good: TokenStream, nanoGPT and Megatron
draw each row from the whole dataset, while litdata and `datasets` read rows that were cut in
advance, and shuffle within a chunk or a buffer. `python -m benchmarks.stream [REPEATS]`
"""

import json
import mmap
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import corpus
from benchmarks.harness import DATA, TOKENMILL, Runs, at_least, compare, run, warm

PEERS = {
    "nanogpt": "nanoGPT get_batch",
    "megatron": "Megatron GPTDataset",
    "litdata": "litdata",
    "datasets": "datasets streaming",
}
# No rivals, but the most that each way to fetch random rows allows: no order, state or checks.
BOUNDS = {"preads": "bare loop, one pread a row", "mapped": "bare loop, a memory map"}
SIDES = {"tokenmill": "TokenStream", **PEERS}
# Installed without their dependencies, so that they share this environment's torch.
PACKAGES = ["megatron-core==0.16.1", "litdata==0.2.76", "lightning-utilities", "tifffile"]
PACKAGES += ["boto3", "botocore", "jmespath", "s3transfer"]


def build_corpus(out: Path, *options: str) -> None:
    """The benchmark corpus as GPT-2 tokens."""
    text = corpus.ensure("corpus.jsonl")
    tokenizer = ["--tokenizer", "openai-community/gpt2", "--val-ratio", "0"]
    run([*TOKENMILL, "build", text, "--out", out, *tokenizer, *options])


def install_peers() -> None:
    folder, partial = DATA / "stream-peers", DATA / "stream-peers.partial"
    if not folder.exists():
        shutil.rmtree(partial, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", str(partial)]
        subprocess.run([*pip, *PACKAGES], check=True)
        partial.rename(folder)


def _commands(job: str, work: Path) -> dict[str, list[str | Path]]:
    reader = [sys.executable, "-m", "benchmarks.stream_readers"]
    sides = SIDES | BOUNDS if job == "read" else SIDES
    return {label: [*reader, name, job, work] for name, label in sides.items()}


def reported(runs: Runs, key: str) -> list[Any]:
    return [json.loads(out.splitlines()[-1])[key] for out in runs.stdout]


def _prepare(work: Path) -> None:
    build_corpus(work / "built")
    run([*TOKENMILL, "export", work / "built", "--format", "megatron", "--out", work / "train"])
    for name, command in _commands("prepare", work).items():
        if name != PEERS["nanogpt"]:
            run(command)


def check_rows(work: Path, name: str, rows: list[list[int]]) -> None:
    """Each side has its own order, so the test is that its rows are stretches of the data."""
    with (
        (work / "train.bin").open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        for row in np.array(rows, np.uint16):
            parts = np.split(row, np.flatnonzero(row == 50256) + 1)  # Megatron shuffles documents
            if any(data.find(part.tobytes(), 0) < 0 for part in parts):
                sys.exit(f"{name} gave tokens that are not the data's.")


def _measure(work: Path, repeats: int) -> None:
    ours, peers = SIDES["tokenmill"], list(PEERS.values())
    print("Shuffled batches: whole processes that read for one second, then their rates")
    read, rates = compare(_commands("read", work), repeats, lambda _: warm(work)), {}
    for name, runs in read.items():
        found = [rate / 1e6 for rate in reported(runs, "rate")]
        rates[name] = statistics.median(found)
        print(f"  {name:32}{rates[name]:8.1f} Mtok/s ({min(found):.1f} to {max(found):.1f})")
    best = max(peers, key=rates.__getitem__)
    at_least(f"shuffled batches against {peers[0]}", rates[ours] / rates[peers[0]], 5)
    at_least(f"shuffled batches against the best peer, {best}", rates[ours] / rates[best], 5)

    print("Resuming at step 100,000: whole processes, then the time from imports to a batch")
    resumed, waits = compare(_commands("resume", work), repeats, lambda _: warm(work)), {}
    for name, runs in resumed.items():
        waits[name] = statistics.median(reported(runs, "first"))
        print(f"  {name:32}{waits[name] * 1000:8.1f} ms")
    whole = {name: runs.median for name, runs in resumed.items()}
    for what, times in {"whole process": whole, "after imports": waits}.items():
        best = min(peers, key=times.__getitem__)
        at_least(f"resume, {what}, against the best peer, {best}", times[best] / times[ours], 1)
    for name, runs in read.items():  # last, as a child's peak memory starts from its parent's
        check_rows(work, name, reported(runs, "rows")[0])


def main(repeats: int = 2) -> None:
    work = DATA / "stream"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    try:
        install_peers()
        _prepare(work)
        _measure(work, repeats)
    finally:
        shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
