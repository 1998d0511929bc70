"""Builds that release 0.2.0 left behind, finished and not, with their work records.

`released_builds.tar.xz` was made by running this file with that release installed. Never remake it
with a later one.
"""

import contextlib
import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import tokenmill
from tokenmill import StorageError, sparse, storage

ARCHIVE = Path(__file__).with_suffix(".tar.xz")
TEXTS = [f"{n} " + "the mill grinds " * (1 + n % 7) for n in range(80)]
HELD = [f"held {n} " + "the wheel turns " * (1 + n % 5) for n in range(9)]
RECIPE = """
seed = 3
[sources.odd]
files = "web.jsonl"
weight = 2
filters = [{field = "odd", equals = true}]
[sources.even]
files = "web.jsonl"
weight = 1
filters = [{field = "odd", equals = false}]
"""
TEXT = {"tokenizer": "bpe", "val_ratio": 0.2, "shard_tokens": 300}


def _dataset(out, **more):
    import datasets

    splits = {"train": TEXTS, "test-hard_1": HELD}
    rows = {name: datasets.Dataset.from_dict({"text": texts}) for name, texts in splits.items()}
    return tokenmill.build(datasets.DatasetDict(rows), out, **TEXT | more)


def _build(inputs, **options):
    return lambda out, **more: tokenmill.build(inputs, out, **options | more)


# Each runs in the folder of the inputs.
CASES = {
    "text": _build("web.jsonl", **TEXT, bos=True, on_error="skip"),
    "mix": _build("mix.toml", **TEXT, tokens=1000),
    "positions": _build("loaders/binpack", data_dir="games", shard_tokens=40, tokens=150),
    "dataset": _dataset,
    "ids": _build("ids.bin", dtype="uint16", eos_id=9, shard_tokens=100),
}
# Their training files are clean, have a copy of a test document, or are named by a glob.
WITH_TEST_FILES = {
    "apart": _build("apart", **TEXT),
    "leaky": _build("leaky", **TEXT),
    "glob": _build("apart/*.jsonl", **TEXT),
}


@contextlib.contextmanager
def _stopped_at_a_third_shard():
    write = storage.write_bytes

    def failing(location, data):
        if location.endswith("-00002.sum"):
            raise StorageError("stopped")
        write(location, data)

    with mock.patch.object(storage, "write_bytes", failing), contextlib.suppress(StorageError):
        yield


def _record():
    os.mkdir("bpe")
    shutil.copy(ARCHIVE.parents[1] / "released" / "0.1.0" / "data" / "tokenizer.json", "bpe")
    config = {"eos_token": "<|endoftext|>", "bos_token": "<|endoftext|>"}
    Path("bpe/tokenizer_config.json").write_text(json.dumps(config))
    rows = (json.dumps({"text": text, "odd": n % 2 == 1}) + "\n" for n, text in enumerate(TEXTS))
    Path("web.jsonl").write_text("".join(rows))
    os.utime("web.jsonl", (1, 1))  # a whole second, which an archive keeps exactly
    Path("mix.toml").write_text(RECIPE)
    with sparse.open_writer("games/a.binpack", features=50) as writer:
        writer.write([np.arange(n % 5) * 7 + n % 3 for n in range(120)], targets=np.arange(120) / 4)
    np.tile(np.arange(10, dtype="<u2"), 60).tofile("ids.bin")
    for folder, train in [("apart", TEXTS), ("leaky", [*TEXTS, HELD[-1]])]:
        os.mkdir(folder)
        for split, texts in {"train": train, "val": HELD[:5], "test": HELD[5:]}.items():
            lines = (json.dumps({"text": text}) + "\n" for text in texts)
            Path(folder, f"{split}.jsonl").write_text("".join(lines))
    for name, build in WITH_TEST_FILES.items():
        build(f"finished/{name}")
    for name, build in CASES.items():
        build(f"finished/{name}")
        with _stopped_at_a_third_shard():
            build(f"unfinished/{name}")

    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 1
        return entry

    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(".", filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _record()
