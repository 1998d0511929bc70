"""What `restrict` costs: `python -m benchmarks.restrict [DOCUMENTS]`.

The data is a built dataset of random ids, by default 4 million documents of about 150 tokens. Rates
are of CPU time, from the page cache, and each is the best of five turns with its unrestricted twin.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tokenmill
from benchmarks.harness import DATA, at_least, at_most

SHAPES = {
    "64 x 1k": {"context_size": 1024, "batch_size": 64},
    "8 x 512": {"context_size": 512, "batch_size": 8},
    "64 x 8k": {"context_size": 8192, "batch_size": 64},
    "64 x 1k, best fit with boundaries": {
        "context_size": 1024,
        "batch_size": 64,
        "packing": "best-fit",
        "boundaries": True,
    },
}
TURNS, SECONDS = 5, 0.2


def write_data(work: Path, documents: int) -> Path:
    rng = np.random.default_rng(0)
    with (work / "ids.bin").open("wb") as file:
        for _ in range(0, documents, 50_000):
            ends = rng.integers(20, 280, 50_000).cumsum()
            ids = rng.integers(1, 50_000, ends[-1], np.uint16)
            ids[ends - 1] = 0
            ids.tofile(file)
    options = {"dtype": "uint16", "eos_id": 0, "val_ratio": 0}
    return Path(tokenmill.build(work / "ids.bin", work / "data", **options))


def rate(stream: tokenmill.TokenStream) -> float:
    """Read on for a while, and return millions of tokens a CPU second."""
    began, tokens = time.process_time(), 0
    while (spent := time.process_time() - began) < SECONDS:
        tokens += sum(next(stream)["input_ids"].size for _ in range(16))
    return tokens / spent / 1e6


def main(work: Path, documents: int) -> None:
    data = write_data(work, documents)
    few = tokenmill.select(data, work / "few", where="hash(document) % 1000 > 0")
    for name, options in SHAPES.items():
        streams = [
            tokenmill.TokenStream(data, restrict=restrict, cache_dir=work / "cache", **options)
            for restrict in (None, {0: few})
        ]
        whole, restricted = np.max([list(map(rate, streams)) for _ in range(TURNS)], axis=0)
        print(f"{name}: {whole:,.0f} Mtok/s unrestricted, {restricted:,.0f} restricted")
        at_least(f"one document in a thousand removed, {name}", restricted / whole, 0.7)

    half = tokenmill.select(data, work / "half", where="document % 2 = 0")
    began = time.process_time()
    stream = tokenmill.TokenStream(data, 1024, 64, restrict={0: half}, cache_dir=work / "cache")
    seconds = time.process_time() - began
    print(f"every other document removed: {seconds:.2f} s to start, {rate(stream):,.0f} Mtok/s")
    size = len(json.dumps(stream.state_dict()))
    at_most(f"a state with {documents // 2:,} documents removed", size, 2000, " bytes")


if __name__ == "__main__":
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        main(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 4_000_000)
