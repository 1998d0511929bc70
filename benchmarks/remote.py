"""Train straight from the Hub: the wait for a first batch, and what an epoch fetches.

A 2 GB dataset is served by the loopback stand-in, which adds 50 ms to every request. Two ranks
share a cache of a quarter of its size, and keep in step as a training loop would.

    python -m benchmarks.remote [--bytes 2GB]
"""

import argparse
import contextlib
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xxhash

from benchmarks import harness
from tests.support.hub import Hub
from tokenmill import TokenStream
from tokenmill.counts import parse_count
from tokenmill.formats import manifest, megatron
from tokenmill.storage.checksums import block_sums, digest

REPO = "org/tokens"
SHARDS, DOCUMENT, RANKS = 10, 1000, 2
OPTIONS = {"context_size": 4096, "batch_size": 128, "shuffle": "blocks", "epochs": 1}

FIRST_BATCH = """
import sys, tokenmill, xxhash
batch = tokenmill.TokenStream(sys.argv[1], cache_dir=sys.argv[2], **{options})[0]
print(xxhash.xxh3_64_hexdigest(batch["targets"].tobytes()), flush=True)
"""


def write_dataset(folder: Path, size: int) -> None:
    rng, shards = np.random.default_rng(0), []
    lengths = np.full(size // 2 // SHARDS // DOCUMENT, DOCUMENT)
    for unit in range(SHARDS):
        ids = rng.integers(0, 2**64, lengths.sum() // 4, np.uint64).view("<u2")
        index = megatron.index_bytes(lengths, ids.dtype)
        sums, path = (
            block_sums(ids) + block_sums(index),
            manifest.shard_path("train", "web", unit, 0),
        )
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        for suffix, data in ((".bin", ids), (".idx", index), (".sum", sums)):
            (folder / (path + suffix)).write_bytes(data)
        shards.append(manifest.Shard(path, len(ids), len(lengths), 0, digest(sums)))
    splits = {"train": {"web": manifest.StoredSource(shards)}}
    described = manifest.Manifest("uint16", splits, verbatim=True, vocab_size=65536, eos_id=0)
    (folder / manifest.MANIFEST).write_bytes(described.to_bytes())


def first_batch(hub: Hub, location: str, cache: Path) -> tuple[float, int, str]:
    """Seconds from starting Python, the bytes sent by then, and a hash of the batch."""
    shutil.rmtree(cache, ignore_errors=True)
    hub.requests.clear()
    command = [sys.executable, "-c", FIRST_BATCH.format(options=OPTIONS), location, str(cache)]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        found = process.stdout.readline()
        measured = time.perf_counter() - began, hub.bytes_sent(), found
    if process.returncode:
        sys.exit(f"The first batch from {location} failed.")
    return measured


def run_rank(location: str, rank: int, cache: str, limit: int, barrier, hashes) -> None:
    total = xxhash.xxh3_64()
    where = {"rank": rank, "world_size": RANKS, "cache_dir": cache, "cache_limit": limit}
    for batch in TokenStream(location, **OPTIONS, **where):
        total.update(np.ascontiguousarray(batch["targets"]))
        barrier.wait(60)
    hashes[rank] = total.intdigest()


def disk_use(folder: Path) -> int:
    """Of the files that are there both before and after they are measured."""
    sizes = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            sizes[path] = max(path.stat().st_size, path.stat().st_blocks * 512)
    return sum(size for path, size in sizes.items() if path.exists())


def epoch(location: str, cache: Path, limit: int) -> tuple[float, int, list[int]]:
    """Seconds, the most that the cache was seen to hold, and a hash of each rank's batches."""
    shutil.rmtree(cache, ignore_errors=True)
    context = multiprocessing.get_context("spawn")
    shared = context.Barrier(RANKS), context.Array("Q", RANKS)
    ranks = [
        context.Process(target=run_rank, args=(location, rank, str(cache), limit, *shared))
        for rank in range(RANKS)
    ]
    began, peak = time.perf_counter(), 0
    for rank in ranks:
        rank.start()
    while any(rank.is_alive() for rank in ranks):
        peak = max(peak, disk_use(cache))
        time.sleep(0.1)
    if any(rank.exitcode for rank in ranks):
        sys.exit(f"The epoch over {location} failed.")
    return time.perf_counter() - began, peak, list(shared[1])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--bytes", default="2GB")
    size = parse_count(parser.parse_args().bytes, "--bytes")
    harness.DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=harness.DATA) as scratch, Hub(latency=0.05) as hub:
        data, cache, remote = Path(scratch, "data"), Path(scratch, "cache"), f"hf://datasets/{REPO}"
        write_dataset(data, size)
        hub.add(REPO, data)
        os.environ.update(hub.env(os.path.join(scratch, "home")))

        local = first_batch(hub, str(data), cache)
        seconds, sent, batches = zip(
            *(first_batch(hub, remote, cache) for _ in range(3)), strict=True
        )
        local_epoch = epoch(str(data), cache, size // 4)
        hub.requests.clear()
        elapsed, peak, hashes = epoch(remote, cache, size // 4)
        if set(batches) != {local[2]} or hashes != local_epoch[2]:
            sys.exit("Remote and local batches differ.")

        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"  first batch, local {local[0]:.2f} s; remote {spread} s")
        print(f"  epoch, local {local_epoch[0]:.1f} s; remote {elapsed:.1f} s", end=" ")
        print(f"({size / 2e6 / elapsed:.0f} Mtok/s, the server on the same cores)")
        print(f"  {hub.count('api')} API calls, {hub.count('resolve')} look-ups,", end=" ")
        print(f"{hub.count('cdn'):,} ranged requests")
        harness.at_most("first batch, from starting Python", statistics.median(seconds), 3, " s")
        harness.at_most("fetched by the first batch", 100 * max(sent) / size, 5, "%")
        harness.at_most("fetched in an epoch", hub.bytes_sent() / size, 1.2, "x")
        harness.at_most("largest cache seen", peak / 1e6, size // 4 / 1e6)


if __name__ == "__main__":
    main()
