"""What builds, exports and pushes write, and the order of the loaders' rows.

`expected/` holds one JSON file for each case. Token files are there as hashes, manifests as JSON
and cards as lines, so that a difference can be read. Parquet and zarr files are hashed by their
content, because their bytes depend on the version of the library that compresses them.

`python -m tests.golden.cases` records the cases that have no file yet. After a change that is
meant, `python -m tests.golden.cases "export llmc"` records the named cases again.
"""

import json
import os
import random
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
import zarr

import tokenmill
from tests.support.gpt_u import write_gpt_u
from tests.support.hub import Hub
from tokenmill import sparse

EXPECTED = Path(__file__).absolute().with_name("expected")
RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"
WORDS = ["mill", "token", "grain", "naïve", "水車", "\n", "<|endoftext|>", "42", "  ", "the"]


def _texts(count, seed):
    rng = random.Random(seed)
    return [f"{n} " + " ".join(rng.choices(WORDS, k=rng.randrange(1, 40))) for n in range(count)]


def _ids(count, seed):
    return np.array(random.Random(seed).choices(range(1, 300), k=count), "<u2")


def write_inputs():
    """Fill the current folder, in which every case then runs."""
    for name in ("bpe", "ids", "gollem", "longcrawl"):
        os.mkdir(name)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(RELEASED / "data" / name, f"bpe/{name}")
    rows = [json.dumps({"text": text}) + "\n" for text in [*_texts(150, 1), "", None]]
    Path("web.jsonl").write_text("".join(rows))
    Path("books.txt").write_text("\n===\n".join(_texts(60, 2)), "utf-8", newline="\n")
    Path("code.json").write_text(json.dumps([{"text": text} for text in _texts(90, 3)]))
    for seed, name in enumerate(["train-0", "train-1", "val-0"]):
        ids = [_ids(5 + n % 17, 100 * seed + n).tolist() for n in range(40)]
        pq.write_table(pa.table({"input_ids": ids}), f"ids/{name}.parquet")
    for seed, name in enumerate(["train", "fineweb_edu_clean", "openstax_clean", "val"]):
        _ids(700, seed).tofile(f"gollem/{name}.bin")
    Path("gollem/fineweb_overlap_docs.jsonl").write_text('{"bin_byte_start":20,"bin_byte_end":90}')
    for name, count in (("train", 20), ("heldout", 5)):
        rows = _ids(count * 96, count).reshape(count, 96)
        zarr.create_array(f"longcrawl/{name}.zarr", data=rows, chunks=(8, 32), zarr_format=2)
    with sparse.open_writer("games/a.binpack", features=50) as writer:
        writer.write([np.arange(n % 5) * 7 + n % 3 for n in range(90)], targets=np.arange(90) / 4)
    write_gpt_u(Path("gpt_u"), files=3, documents=12, words=20)
    sources = {"web": "web.jsonl", "code": "code.json"}
    weights = {"web": 3, "code": 1}
    tokenmill.build(
        [], "mix", "bpe", source=sources, weight=weights, val_ratio=0.1, shard_tokens=3000
    )


def _hash(value):
    return xxhash.xxh64_hexdigest(value if isinstance(value, bytes) else json.dumps(value).encode())


def _summary(name, data):
    if name.endswith(".parquet"):
        table = pq.read_table(pa.BufferReader(data))
        return _hash([list(map(str, table.schema.types)), table.to_pylist()])
    if name.endswith(".json"):  # the size and hash of a Parquet input depend on its writer
        data, hidden = re.subn(rb'(\.parquet"),\s*"size": ?\d+,\s*"hash": ?"\w+"', rb"\1", data)
        values = json.loads(data)
        if hidden:
            del values["checksum"]  # which covers them
        return values
    if name.endswith((".md", ".tokenizer")):
        return data.decode().splitlines()
    return _hash(data)


def summaries(files):
    """Summarise each file, except the work records, which are private and may change."""
    return {
        name: _hash(data) if name.startswith("tokenizer") else _summary(name, data)
        for name, data in sorted(files.items())
        if not name.startswith(".")
    }


def written(folder):
    folder = Path(folder)
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    found = summaries({name: path.read_bytes() for name, path in paths.items() if path.is_file()})
    for array in sorted(folder.glob("*.zarr")):
        found = {name: value for name, value in found.items() if not name.startswith(array.name)}
        opened = zarr.open_array(array, mode="r")
        found[array.name] = _hash([str(opened.dtype), opened.chunks, opened[...].tolist()])
    return found


def _build(inputs, tokenizer=None, **options):
    return lambda out: written(tokenmill.build(inputs, out, tokenizer, **options))


def _export(format, name="", **options):
    def run(out):
        tokenmill.export("mix", format, os.path.join(out, name) if name else out, **options)
        return written(out)

    return run


def _push(path, config=None, **options):
    def run(out):
        with Hub() as hub, hub.client(Path(out).absolute()):
            tokenmill.push(path, "me/golden", config, **options)
            return summaries(hub.files("me/golden"))

    return run


def _rows(loader, config=None, **options):
    def run(out):
        found = {}
        for streaming in (True, False):
            splits = tokenmill.load_dataset(
                f"loaders/{loader}", config, streaming=streaming, cache_dir=out, **options
            )
            for split, rows in splits.items():
                rows = [{key: np.asarray(row[key]).tolist() for key in sorted(row)} for row in rows]
                found[f"{split}, streaming={streaming}"] = f"{len(rows)} rows, {_hash(rows)}"
        return found

    return run


_TEXT = {"data_files": {"train": ["web.jsonl", "code.json"]}}
_LONGCRAWL = {"data_dir": "longcrawl", "context_size": 16}
CASES = {
    "build a mix": lambda out: written("mix"),
    "build to a budget": _build("web.jsonl", "bpe", tokens=4000, val_ratio=0.1, shard_tokens=1500),
    "build plain text": _build("books.txt", "bpe", separator="===", dtype="uint32", val_ratio=0),
    "build ids": _build("ids", shard_tokens=600),
    "build windows": _build(
        "loaders/longcrawl64", data_dir="longcrawl", argument={"context_size": 16}
    ),
    "build positions": _build("loaders/binpack", data_dir="games", shard_tokens=70),
    "export raw": _export("raw", "all.bin"),
    "export nanogpt": _export("nanogpt", shuffle=True, seed=5),
    "export llmc": _export("llmc", shard_tokens=5000),
    "export megatron": _export("megatron", "pair", weight={"web": 1, "code": 2}, tokens=5000),
    "export datatrove": _export("datatrove"),
    "export zarr": _export("zarr", row_length=64),
    "export parquet": _export("parquet", config=["documents", "512"]),
    "push a dataset": _push("mix", "512"),
    "push other tools' files": _push("gollem/train.bin", dtype="uint16", eos_id=7),
    "rows of token_bin": _rows("token_bin", data_dir="mix", context_size=32),
    "rows of token_bin, shuffled": _rows("token_bin", data_dir="mix", context_size=32, seed=3),
    "documents of token_bin": _rows("token_bin", "documents", data_dir="mix"),
    "rows of longcrawl64": _rows("longcrawl64", **_LONGCRAWL),
    "rows of longcrawl64, shuffled": _rows("longcrawl64", seed=2, columns="hf", **_LONGCRAWL),
    "rows of gollem_v5": _rows("gollem_v5", data_dir="gollem", context_size=64),
    "documents of text_corpus": _rows("text_corpus", **_TEXT),
    "rows of text_corpus": _rows("text_corpus", "512", tokenizer="bpe", **_TEXT),
    "documents of gpt_u": _rows("gpt_u", "mix", data_dir="gpt_u"),
    "rows of gpt_u": _rows("gpt_u", "512", data_dir="gpt_u", tokenizer="bpe", context_size=32),
    "rows of binpack": _rows("binpack", data_dir="games"),
}


def expected_file(name):
    return EXPECTED / (re.sub(r"\W+", "_", name) + ".json")


def record(names):
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_inputs()
        for number, name in enumerate(names):
            result = json.dumps(CASES[name](f"out{number}"), indent=1, ensure_ascii=False)
            expected_file(name).write_text(result + "\n", "utf-8", newline="\n")


if __name__ == "__main__":
    record(sys.argv[1:] or [name for name in CASES if not expected_file(name).exists()])
