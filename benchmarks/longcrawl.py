"""LongCrawl64 at 16k: streaming, `TokenStream` and `build`, against reading with zarr itself.

The array is real text as GPT-2 tokens, in the published chunk layout, with a short last block.
Rates are those of whole processes. zarr's row-by-row rate is from a sample, and so leaves out its
start-up. Streaming is held to it in the same way, after imports, and as a whole process too.
`python -m benchmarks.longcrawl [WHOLE_BLOCKS]`
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import xxhash

import tokenmill
from benchmarks import corpus
from benchmarks.harness import DATA, TOKENMILL, at_least, at_most, compare, run, warm

ROW, CHUNK, LAST_BLOCK, CONTEXT = 65_536, 2048, 931, 16_384

# Each reader prints the sum of every 64th token, which no order of windows changes.
BLOCKS = """
import sys, zarr
array = zarr.open(sys.argv[1] + "/train.zarr", mode="r")
print(sum(int(array[top : top + 2048][:, ::64].sum()) for top in range(0, array.shape[0], 2048)))
"""
ROWS = """
import sys, time, zarr
array = zarr.open(sys.argv[1] + "/train.zarr", mode="r")
array[0]
began = time.perf_counter()
print(sum(len(array[row]) for row in range(1, 9)) / (time.perf_counter() - began))
"""
STREAMING = """
import importlib.util, sys, time, datasets, tokenmill
if importlib.util.find_spec("torch"):  # `datasets` would import it later
    import torch
began = time.perf_counter()
rows = tokenmill.load_dataset(
    "loaders/longcrawl64", "16k", data_dir=sys.argv[1], split="train", streaming=True,
    order=sys.argv[2], cache_dir=sys.argv[1] + "-cache",
)
print(sum(int(batch["tokens"][:, ::64].sum()) for batch in rows.with_format("numpy").iter(8)))
print(time.perf_counter() - began)
"""
TOKEN_STREAM = """
import sys, tokenmill
stream = tokenmill.TokenStream(sys.argv[1], context_size=16384, batch_size=4, epochs=1)
print(sum(int(batch["targets"][:, ::64].sum()) for batch in stream))
"""
# What the disk allows a build: as many bytes, written back as they come and flushed.
DISK = """
import os, sys
block, size = os.urandom(8 << 20), int(sys.argv[2])
with open(sys.argv[1], "wb", buffering=0) as file:
    for start in range(0, size, len(block)):
        file.write(block[: size - start])
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    os.fsync(file.fileno())
"""
REPEATS = 5


def real_tokens(out: Path) -> np.ndarray:
    """Build the benchmark corpus with GPT-2 in `out`, and return its ids."""
    text = corpus.ensure("corpus.jsonl")
    options = ["--tokenizer", "openai-community/gpt2", "--val-ratio", "0", "--overwrite"]
    run([*TOKENMILL, "build", text, "--out", out, *options])
    return tokenmill.open_tokens(out)[:]


def write_longcrawl(folder: Path, ids: np.ndarray, rows: int) -> str:
    """Each row is a stretch of `ids` from a random place. Returns a hash of all rows."""
    import numcodecs
    import zarr

    array = zarr.create_array(
        str(folder / "train.zarr"),
        shape=(rows, ROW),
        chunks=(CHUNK, CHUNK),
        dtype="<u2",
        compressors=numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE),
        zarr_format=2,
    )
    stretches = np.lib.stride_tricks.sliding_window_view(ids, ROW)
    starts = np.random.default_rng(0).integers(0, len(stretches), rows)
    content = xxhash.xxh3_64()
    for top in range(0, rows, CHUNK):
        array[top : top + CHUNK] = block = stretches[starts[top : top + CHUNK]]
        content.update(block)
    return content.hexdigest()


def _built_hash(folder: Path) -> str:
    content = xxhash.xxh3_64()
    for shard in sorted(folder.glob("train/**/*.bin")):
        content.update(shard.read_bytes())
    return content.hexdigest()


def _measure(work: Path, rows: int) -> None:
    data, out = work / "data", work / "out"
    # In a process of its own: a child's peak memory starts from its parent's size.
    [content] = run([sys.executable, "-m", "benchmarks.longcrawl", "write", work, rows]).stdout
    tokens = rows * ROW
    print(f"{rows:,} rows, {tokens / 1e6:,.0f}M tokens")
    python = [sys.executable, "-c"]
    build = [*TOKENMILL, "build", "loaders/longcrawl64", "--config", "16k", "--data-dir", data]
    commands = {
        "zarr, row by row": [*python, ROWS, data],
        "zarr, whole blocks": [*python, BLOCKS, data],
        "streaming": [*python, STREAMING, data, "rows"],
        "streaming, rectangles": [*python, STREAMING, data, "rectangles"],
        "TokenStream": [*python, TOKEN_STREAM, data],
        "build": [*build, "--out", out / "built"],
        "the disk alone": [*python, DISK, out / "plain", str(2 * tokens)],
    }

    def before(name: str) -> None:
        if name == "zarr, row by row":  # well ahead of the writers, as freeing keeps a disk busy
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
        warm(data)

    results = compare(commands, REPEATS, before)
    by_row = float(np.median(list(map(float, results.pop("zarr, row by row").stdout))))
    readers = results.keys() - {"build", "the disk alone"}
    sums = {out.split()[0] for name in readers for out in results[name].stdout}
    if len(sums) != 1 or _built_hash(out / "built") != content.strip():
        sys.exit("The readers gave different tokens.")

    rate = {name: tokens / runs.median for name, runs in results.items()}
    for name, value in {"zarr, row by row": by_row, **rate}.items():
        print(f"  {name:32}{value / 1e6:8.2f} Mtok/s")
    for name in ("streaming", "streaming, rectangles"):
        working = tokens / float(np.median([float(out.split()[1]) for out in results[name].stdout]))
        print(f"       {name}, as a whole process: {rate[name] / by_row:.0f}x zarr row by row")
        claim = f"{name}, {working / 1e6:.0f} Mtok/s after imports, against zarr row by row"
        at_least(claim, working / by_row, 200)
    for name in ("TokenStream", "build"):
        at_least(
            f"{name} against zarr in whole blocks", rate[name] / rate["zarr, whole blocks"], 0.5
        )
    print(f"       build against the disk alone: {rate['build'] / rate['the disk alone']:.2f}x")
    for name in ("streaming", "streaming, rectangles", "TokenStream", "build"):
        at_most(f"{name}, peak memory", results[name].peak_mb, 1000)


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["write"]:
        work = Path(arguments[1])
        print(write_longcrawl(work / "data", real_tokens(work / "built"), int(arguments[2])))
        return
    work = DATA / "longcrawl"
    shutil.rmtree(work, ignore_errors=True)
    try:
        _measure(work, CHUNK * int(arguments[0] if arguments else 6) + LAST_BLOCK)
    finally:
        shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1:])
