"""Shuffled batches of 64 x 1,024 from data that is not in the page cache, against four peers.

The sides are those of `benchmarks.stream`, on random ids. Before each run, every file is evicted
with `POSIX_FADV_DONTNEED`, so this needs Linux and a real disk. With `--released`, the same reader
also runs under that interpreter, in which an earlier tokenmill is installed.

`python -m benchmarks.stream_cold [--tokens N] [--repeats N] [--released PYTHON]`
"""

import argparse
import os
import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tokenmill
from benchmarks.harness import DATA, Command, at_least, compare, run, warm
from benchmarks.stream import PEERS, SIDES, check_rows, install_peers, reported
from tokenmill.counts import parse_count
from tokenmill.formats.megatron import index_bytes

OURS, HINTED, RELEASED = SIDES["tokenmill"], "bare loop, hinted preads", "TokenStream, released"
ONE_BY_ONE = "bare loop, one pread a row"
EOS = 50256


def write_pair(prefix: Path, tokens: int) -> None:
    """A Megatron pair of random ids, in log-normal documents with a mean of 1,000 tokens."""
    random = np.random.default_rng(0)
    lengths = np.maximum(random.lognormal(np.log(1000) - 0.5, 1, tokens // 1000), 2).astype(int)
    prefix.with_suffix(".idx").write_bytes(index_bytes(lengths, "<u2"))
    with prefix.with_suffix(".bin").open("wb") as file:
        for some in np.array_split(lengths, len(lengths) // 10_000 + 1):
            ids = random.integers(0, EOS, some.sum(), "<u2")
            ids[some.cumsum() - 1] = EOS
            file.write(ids.data)


def evict(work: Path) -> None:
    for path in filter(Path.is_file, work.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())  # pages that are still to be written would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _reader(name: str, job: str, work: Path, python: str = sys.executable) -> Command:
    return [python, "-m", "benchmarks.stream_readers", name, job, work]


def _rates(
    work: Path, commands: dict[str, Command], repeats: int, before: Callable[[str], object]
) -> dict[str, float]:
    rates = {}
    for name, runs in compare(commands, repeats, before).items():
        found = [rate / 1e6 for rate in reported(runs, "rate")]
        rates[name] = statistics.median(found)
        print(f"  {name:32}{rates[name]:8.1f} Mtok/s ({min(found):.1f} to {max(found):.1f})")
        if name == OURS:
            check_rows(work, name, reported(runs, "rows")[0][:1])
    return rates


def _measure(work: Path, repeats: int, released: str | None) -> None:
    def ours(job: str) -> dict[str, Command]:
        earlier = {RELEASED: _reader("tokenmill", job, work, released)} if released else {}
        return {OURS: _reader("tokenmill", job, work), **earlier}

    print("Evicted data: whole processes that read for one second, then their rates")
    peers = {label: _reader(name, "read", work) for name, label in PEERS.items()}
    sides = ours("read") | {HINTED: _reader("hinted", "read", work)} | peers
    rates = _rates(work, sides, repeats, lambda _: evict(work))
    at_least("evicted, against a bare hinted pread loop", rates[OURS] / rates[HINTED], 0.7)
    best = max(PEERS["nanogpt"], PEERS["megatron"], key=rates.__getitem__)
    at_least(f"evicted, against the better full shuffle, {best}", rates[OURS] / rates[best], 15)

    print("With 2 ms added to every read, and hints ignored")
    warm(work / "built")
    sides = ours("far") | {ONE_BY_ONE: _reader("preads", "far", work)}
    rates, slow = _rates(work, sides, 1, lambda _: None), RELEASED if released else ONE_BY_ONE
    at_least(f"with 2 ms a read, against {slow}", rates[OURS] / rates[slow], 10)

    if released:
        print("From the page cache")
        rates = _rates(work, ours("read"), 2 * repeats - 1, lambda _: warm(work / "built"))
        at_least(f"warm, against {RELEASED}", rates[OURS] / rates[RELEASED], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", default="1B")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--released", metavar="PYTHON")
    flags, work = parser.parse_args(), DATA / "stream-cold"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    try:
        install_peers()
        write_pair(work / "train", parse_count(flags.tokens, "--tokens"))
        tokens = tokenmill.open_tokens(work / "train.bin", eos_id=EOS)
        tokenmill.build(tokens, work / "built", val_ratio=0)
        for name in ("megatron", "litdata", "datasets"):
            run(_reader(name, "store", work))
        _measure(work, flags.repeats, flags.released)
    finally:
        shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main()
