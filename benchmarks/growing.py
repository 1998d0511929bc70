"""A stream whose context grows, against plain streams of each of its contexts, from a warm cache.

The growing one also has a cap and a skip. `python -m benchmarks.growing [MILLIONS_OF_TOKENS]`
"""

import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import at_least, at_most, warm
from tokenmill import TokenStream

BATCH_TOKENS = 1 << 16
CONTEXTS = {0: 256, 10**6: 1024, 10**9: 4096}
STEPS, REPEATS = 256, 7


def _growing(data: dict[str, Path], seed: int) -> TokenStream:
    options = {"batch_tokens": BATCH_TOKENS, "max_passes": {"code": 10**9}, "dtype": "uint16"}
    stream = TokenStream(data, CONTEXTS, seed=seed, **options)
    stream.skip(200, at=100)
    return stream


def _seconds(stream: TokenStream, steps: range) -> float:
    began = time.perf_counter()
    for step in steps:
        stream[step]
    return time.perf_counter() - began


def _rates(data: dict[str, Path]) -> None:
    for first, context in CONTEXTS.items():
        steps, growing, plain = range(first, first + STEPS), [], []
        for seed in range(REPEATS):
            growing.append(_seconds(_growing(data, seed), steps))
            rival = TokenStream(data, context, BATCH_TOKENS // context, seed, dtype="uint16")
            plain.append(_seconds(rival, steps))
        ours, theirs = (STEPS * BATCH_TOKENS / statistics.median(s) / 1e6 for s in (growing, plain))
        print(f"Context {context:,}: growing {ours:,.0f}M tokens a second, plain {theirs:,.0f}M")
        at_least(f"a growing stream against a plain one at {context:,}", ours / theirs, 0.8)


def _far_steps(data: dict[str, Path]) -> None:
    seconds: dict[int, list[float]] = {10**9: [], 10**12: []}
    for seed in range(100):
        for step, times in seconds.items():
            times.append(_seconds(_growing(data, seed), range(step, step + 1)))
    near, far = map(statistics.median, seconds.values())
    print(f"A first batch: as the last phase begins {near * 1e3:.2f} ms, far in {far * 1e3:.2f} ms")
    at_most("step 10**12 against the first step of its phase", far / near, 1.2, "x")


def main() -> None:
    logging.getLogger("tokenmill").setLevel(logging.ERROR)  # later phases are many passes in
    tokens = 10**6 * (int(sys.argv[1]) if sys.argv[1:] else 200)
    with tempfile.TemporaryDirectory() as folder:
        data = {name: Path(folder, f"{name}.bin") for name in ("web", "code")}
        for path, size in zip(data.values(), (tokens * 3 // 4, tokens // 4), strict=True):
            np.random.default_rng(size).integers(50_257, size=size, dtype="<u2").tofile(path)
            warm(path)
        _rates(data)
        _far_steps(data)


if __name__ == "__main__":
    main()
