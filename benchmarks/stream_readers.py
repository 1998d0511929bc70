"""The sides of `benchmarks.stream` and `stream_cold`, each run as a process: `NAME JOB FOLDER`.

The jobs are `store` (write the data in this reader's format), `prepare` (that, and a state to
resume from), `resume`, `read`, and `far` (read, with 2 ms added to each read and no hints).

A reader imports what it needs and returns a function from a step to the batches from there on, as
int64 tensors. All read the same tokens, each from its own best format, with no worker processes.
"""

import itertools
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

CONTEXT, ROWS, RESUME_AT, EOS = 1024, 64, 100_000, 50256


def _windows(folder):
    """Rows cut in advance, for the readers that cannot cut their own."""
    ids = np.fromfile(folder / "train.bin", np.uint16)
    return np.lib.stride_tricks.sliding_window_view(ids, CONTEXT + 1)[::CONTEXT]


def _epoch_and_step(folder):
    rows = ((folder / "train.bin").stat().st_size // 2 - 1) // CONTEXT
    return divmod(RESUME_AT, rows // ROWS)


def _shifted(rows):
    return rows[:, :-1].long().contiguous(), rows[:, 1:].long().contiguous()


def tokenmill(folder, prepare):
    from tokenmill import TokenStream

    if prepare == "prepare":
        stream = TokenStream(folder / "built", CONTEXT, ROWS)
        stream.seek(RESUME_AT)
        (folder / "tokenmill.json").write_text(json.dumps(stream.state_dict()))

    def batches(step):
        stream = TokenStream(folder / "built", CONTEXT, ROWS)
        if step:
            stream.load_state_dict(json.loads((folder / "tokenmill.json").read_text()))
        for batch in stream:
            yield torch.from_numpy(batch["input_ids"]), torch.from_numpy(batch["targets"])

    return batches


def nanogpt(folder, prepare):
    """A new memory map each batch, random offsets, and a stack of slices.

    Its checkpoints hold nothing about the data, so an exact resume draws the offsets again.
    """

    def stacked(ids, starts):
        return torch.stack(
            [torch.from_numpy(ids[s : s + CONTEXT].astype(np.int64)) for s in starts]
        )

    def batches(step):
        torch.manual_seed(0)
        choices = (folder / "train.bin").stat().st_size // 2 - CONTEXT
        for _ in range(step):
            torch.randint(choices, (ROWS,))
        while True:
            ids = np.memmap(folder / "train.bin", np.uint16, "r")
            starts = torch.randint(choices, (ROWS,))
            yield stacked(ids, starts), stacked(ids, starts + 1)

    return batches


def _bare(folder, fetch, hint=None):
    def batches(step):
        rows = ((folder / "train.bin").stat().st_size // 2 - 1) // CONTEXT
        order = np.random.default_rng(0).permutation(rows)[: rows // ROWS * ROWS]
        steps = order.reshape(-1, ROWS) * CONTEXT
        for starts, coming in itertools.cycle(zip(steps, np.roll(steps, -4, 0), strict=True)):
            if hint:
                hint(coming)
            ids = fetch(starts)
            yield tuple(torch.from_numpy(x.astype(np.int64)) for x in (ids[:, :-1], ids[:, 1:]))

    return batches


def preads(folder, prepare, hints=False):
    files, sizes = [os.open(folder / "train.bin", os.O_RDONLY)] * ROWS, [2 * CONTEXT + 2] * ROWS

    def fetch(starts):
        data = b"".join(map(os.pread, files, sizes, (2 * starts).tolist()))
        return np.frombuffer(data, np.uint16).reshape(ROWS, -1)

    def hint(starts):
        advice = itertools.repeat(os.POSIX_FADV_WILLNEED)
        list(map(os.posix_fadvise, files, (2 * starts).tolist(), sizes, advice))

    return _bare(folder, fetch, hint if hints else None)


def hinted(folder, prepare):
    """Tells the system of the rows that it will read four steps on."""
    return preads(folder, prepare, hints=True)


def mapped(folder, prepare):
    ids = np.asarray(np.memmap(folder / "train.bin", np.uint16, "r"))
    return _bare(folder, np.lib.stride_tricks.sliding_window_view(ids, CONTEXT + 1).__getitem__)


def megatron(folder, prepare):
    """Its sample and shuffle indexes are built beforehand, and it makes no attention mask."""
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split

    def batches(step):
        config = GPTDatasetConfig(
            random_seed=0,
            sequence_length=CONTEXT,
            blend=([str(folder / "train")], None),
            split="1,0,0",
            path_to_cache=str(folder / "megatron"),
            tokenizer=SimpleNamespace(eod=EOS, vocab_size=EOS + 1, unique_identifiers="gpt2"),
            reset_position_ids=False,
            reset_attention_mask=False,
            eod_mask_loss=False,
            create_attention_mask=False,
        )
        prefix, samples = str(folder / "train"), (RESUME_AT + 100) * ROWS
        stored = IndexedDataset(prefix)
        documents = np.arange(len(stored), dtype=np.int32)
        dataset = GPTDataset(stored, prefix, documents, samples, Split.train, config)
        for first in itertools.count(step * ROWS, ROWS):
            rows = [dataset[row] for row in range(first, first + ROWS)]
            yield tuple(torch.stack([row[name] for row in rows]) for name in ("tokens", "labels"))

    if prepare:
        next(batches(0))
    return batches


def litdata(folder, prepare):
    from litdata.streaming import Cache, StreamingDataLoader, StreamingDataset, TokensLoader

    def make():
        rows = TokensLoader(CONTEXT + 1)
        dataset = StreamingDataset(str(folder / "litdata"), item_loader=rows, shuffle=True)
        return StreamingDataLoader(dataset, batch_size=ROWS, drop_last=True)

    if prepare:
        (folder / "litdata").mkdir()
        cache = Cache(str(folder / "litdata"), chunk_bytes="64MB", item_loader=TokensLoader())
        for number, rows in enumerate(np.array_split(_windows(folder), 256)):
            cache[number] = rows.ravel()
        cache.done()
        cache.merge()
    if prepare == "prepare":
        loader, (epoch, step) = make(), _epoch_and_step(folder)
        loader.current_epoch = epoch
        for _ in itertools.islice(loader, step):
            pass
        (folder / "litdata.json").write_text(json.dumps(loader.state_dict()))

    def batches(step):
        loader = make()
        if step:
            loader.load_state_dict(json.loads((folder / "litdata.json").read_text()))
        while True:
            yield from map(_shifted, loader)

    return batches


def datasets(folder, prepare):
    """Uncompressed Arrow files, its default shuffle buffer, and batches in the numpy format."""
    import pyarrow as pa
    from datasets import load_dataset

    def make(epoch):
        files = str(folder / "arrow" / "*.arrow")
        cache = str(folder / "datasets-cache")
        rows = load_dataset("arrow", data_files=files, streaming=True, cache_dir=cache)["train"]
        rows = rows.shuffle(seed=0).with_format("numpy")
        rows.set_epoch(epoch)
        return rows

    last_epoch, last_step = _epoch_and_step(folder)
    if prepare:
        (folder / "arrow").mkdir()
        for number, rows in enumerate(np.array_split(_windows(folder), 16)):
            table = pa.table({"ids": pa.FixedSizeListArray.from_arrays(rows.ravel(), CONTEXT + 1)})
            with pa.ipc.new_stream(str(folder / "arrow" / f"{number}.arrow"), table.schema) as out:
                out.write_table(table, 256)
    if prepare == "prepare":
        rows = make(last_epoch)
        for _ in itertools.islice(rows.iter(ROWS), last_step):
            pass
        (folder / "datasets.json").write_text(json.dumps(rows.state_dict()))

    def batches(step):
        for epoch in itertools.count(last_epoch if step else 0):
            rows = make(epoch)
            if step and epoch == last_epoch:
                rows.load_state_dict(json.loads((folder / "datasets.json").read_text()))
            for batch in rows.iter(ROWS, drop_last_batch=True):
                yield _shifted(torch.from_numpy(batch["ids"]))

    return batches


def _as_on_a_network_file_system():
    def delayed(read):
        return lambda *arguments: time.sleep(0.002) or read(*arguments)

    os.pread, os.preadv = delayed(os.pread), delayed(os.preadv)
    os.posix_fadvise = lambda *arguments: None


def main(name, job, folder):
    folder = Path(folder)
    sys.path.append(str(folder.parent / "stream-peers"))
    torch.set_num_threads(1)
    if job == "far":
        _as_on_a_network_file_system()
    prepare = job if job in ("store", "prepare") else None
    batches = globals()[name](folder, prepare)
    if prepare:
        return
    began = time.perf_counter()
    stream = batches(RESUME_AT if job == "resume" else 0)
    batch = next(stream)
    result = {"first": time.perf_counter() - began}
    if job != "resume":
        began, steps = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < 1:
            batch, steps = next(stream), steps + 1
        result["rate"] = steps * ROWS * CONTEXT / seconds
        inputs, targets = batch
        assert inputs.shape == (ROWS, CONTEXT) and inputs.dtype == targets.dtype == torch.int64
        assert torch.equal(inputs[:, 1:], targets[:, :-1])
        result["rows"] = targets[:4].tolist()
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
