"""`token_bin` and `longcrawl64` at 16k, against a `datasets` builder that yields Python lists.

The list builder reads as fast as it can: a memory map, or whole zarr blocks. Preparing is timed as
whole processes. Streaming is timed from the call to the last row, since the list builder is too
slow in some formats for a sample that would outweigh importing `datasets` and torch.
`python -m benchmarks.loaders [BLOCKS]`, where a block is 134M tokens.
"""

import json
import shutil
import statistics
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import tokenmill
from benchmarks.harness import DATA, at_least, compare, run, warm
from benchmarks.longcrawl import CHUNK, CONTEXT, ROW, real_tokens, write_longcrawl

EOS = 50256
BLOCKS = 3  # with fewer, importing `datasets` is most of our time
STREAMED_ROWS = {"python": 2048, "arrow": 256, "numpy": 8, "torch": 8}
SIDES = ("tokenmill", "lists")
OURSELVES = [sys.executable, "-m", "benchmarks.loaders"]
# What any builder must do: import `datasets`, and write eight bytes a token.
FLOOR = """
import datasets, os, sys
os.mkdir(sys.argv[1])
block = os.urandom(1 << 20)
with open(sys.argv[1] + "/rows", "wb") as file:
    for _ in range(int(sys.argv[2]) // len(block)):
        file.write(block)
"""


def _windows(loader: str, folder: str):
    if loader == "token_bin":
        for shard in sorted(Path(folder).glob("*.bin")):
            yield from np.memmap(shard, "<u2", "r").reshape(-1, CONTEXT)
    else:
        import zarr

        array = zarr.open(f"{folder}/train.zarr", mode="r")
        for top in range(0, array.shape[0], CHUNK):
            yield from array[top : top + CHUNK].reshape(-1, CONTEXT)


def _list_builder(loader: str, folder: str, cache: str):
    import datasets

    class Lists(datasets.GeneratorBasedBuilder):
        DEFAULT_WRITER_BATCH_SIZE = 32

        def _info(self):
            ids = datasets.Sequence(datasets.Value("int32"), length=CONTEXT)
            return datasets.DatasetInfo(features=datasets.Features(tokens=ids, input_ids=ids))

        def _split_generators(self, dl_manager):
            return [datasets.SplitGenerator("train")]

        def _generate_examples(self):
            for number, window in enumerate(_windows(loader, folder)):
                tokens = window.tolist()
                yield number, {"tokens": tokens, "input_ids": [EOS, *tokens[:-1]]}

    return Lists(cache_dir=cache)


def _load(side: str, loader: str, work: str, streaming: bool):
    folder, cache = f"{work}/{loader}", f"{work}/cache"
    if side == "tokenmill":
        more = {"eos_id": EOS} if loader == "token_bin" else {}
        given = {"data_dir": folder, "cache_dir": cache, "split": "train", "streaming": streaming}
        return tokenmill.load_dataset(f"loaders/{loader}", "16k", **given, **more)
    builder = _list_builder(loader, folder, cache)
    if streaming:
        return builder.as_streaming_dataset("train")
    builder.download_and_prepare()
    return builder.as_dataset("train")


def _prepare(side: str, loader: str, work: str) -> None:
    dataset = _load(side, loader, work, streaming=False)
    sample = dataset.select(range(0, len(dataset), 257)).with_format("numpy")[:]
    print(len(dataset), sample["tokens"].sum(), sample["input_ids"].sum())


def _stream(side: str, loader: str, work: str) -> None:
    # Both sides import these, so neither is charged for them.
    installed = [__import__(name).__name__ for name in ("datasets", "torch") if find_spec(name)]
    results = {}
    for kind, count in STREAMED_ROWS.items():
        if kind == "torch" and kind not in installed:
            continue
        seconds = []
        for _ in range(3 if kind == "python" else 1):  # only this race is close
            began = time.perf_counter()
            dataset = _load(side, loader, work, streaming=True).take(count)
            rows = dataset if kind == "python" else dataset.with_format(kind)
            if kind == "arrow":
                ends = [row["input_ids"][0][-1].as_py() for row in rows]
            else:
                ends = [int(row["input_ids"][-1]) for row in rows]
            seconds.append(time.perf_counter() - began)
        results[kind] = statistics.median(seconds), ends
    print(json.dumps(results))


def _write(work: str, blocks: str) -> None:
    ids = real_tokens(Path(work, "built"))
    write_longcrawl(Path(work, "longcrawl64"), ids, int(blocks) * CHUNK)
    Path(work, "token_bin").mkdir()
    np.resize(ids, int(blocks) * CHUNK * ROW).tofile(Path(work, "token_bin", "train.bin"))


def _race_preparing(loader: str, work: Path, blocks: int) -> None:
    print(f"{loader}, preparing {blocks * CHUNK * ROW / 1e6:.0f}M tokens")

    def before(name: str) -> None:
        shutil.rmtree(work / "cache", ignore_errors=True)
        warm(work / loader)

    commands = {side: [*OURSELVES, "prepare", side, loader, work] for side in SIDES}
    commands["floor"] = [sys.executable, "-c", FLOOR, work / "cache", str(8 * blocks * CHUNK * ROW)]
    prepared = compare(commands, 3, before)
    ceiling = prepared["lists"].median / prepared.pop("floor").median
    print(f"       {loader}, importing and writing alone: {ceiling:.2f}x")
    if len({line for runs in prepared.values() for line in runs.stdout}) != 1:
        sys.exit("The two sides prepared different rows.")
    at_least(f"{loader} prepared", prepared["lists"].median / prepared["tokenmill"].median, 10)


def _race_streaming(loader: str, work: Path) -> None:
    print(f"{loader}, streaming")
    commands = {side: [*OURSELVES, "stream", side, loader, work] for side in SIDES}
    streamed = compare(commands, 5, lambda name: warm(work / loader))
    ours, lists = (list(map(json.loads, streamed[side].stdout)) for side in SIDES)
    for kind, (_, ends) in ours[0].items():
        if any(result[kind][1] != ends for result in ours + lists):
            sys.exit("The two sides streamed different rows.")
        ratios = [theirs[kind][0] / mine[kind][0] for mine, theirs in zip(ours, lists, strict=True)]
        spread = f"{min(ratios):.2f}x to {max(ratios):.2f}x"
        claim = f"{loader} streamed, {len(ends):,} rows as {kind} ({spread})"
        at_least(claim, statistics.median(ratios), 1)


def main(arguments: list[str]) -> None:
    if len(arguments) > 1:
        {"write": _write, "prepare": _prepare, "stream": _stream}[arguments[0]](*arguments[1:])
        return
    blocks = int(arguments[0]) if arguments else BLOCKS
    work = DATA / "loaders"
    shutil.rmtree(work, ignore_errors=True)
    try:
        run([*OURSELVES, "write", work, blocks])
        for loader in ("token_bin", "longcrawl64"):
            _race_preparing(loader, work, blocks)
            _race_streaming(loader, work)
    finally:
        shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1:])
