"""`tokenmill build` against other ways to turn text into GPT-2 ids: `python -m benchmarks.build`.

By default, 300 MB of JSONL and Parquet against a ten-line script on `tokenizers` 1.0, the floor,
tiktoken and `transformers`. With `--corpus large`, about 1 GB in three formats against every peer;
the slowest then take twenty minutes a run. Each peer is a script in benchmarks/peers.

The closest race alone, on both corpora, takes about two minutes:
`python -m benchmarks.build --corpus corpus large --formats jsonl --peers tokenizers-1 --repeats 5`.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.corpus import ensure
from benchmarks.harness import (
    DATA,
    TOKENMILL,
    Command,
    at_least,
    at_most,
    compare,
    compile_bytecode,
    peer_python,
    releases,
    warm,
)

PEERS = Path(__file__).parent / "peers"
GPT2, EOS = "openai-community/gpt2", 50256
FORMATS = {"corpus": ["jsonl", "parquet"], "large": ["jsonl", "jsonl.zst", "parquet"]}
TARGETS = {
    "corpus": {"tokenizers-1": 1, "floor": 0.85, "tiktoken": 3.5, "transformers": 20},
    "large": {
        "tokenizers-1": 1.25,
        "floor": 0.9,
        "tiktoken": 5,
        "transformers": 25,
        "datasets": 20,
        "datatrove": 15,
    },
}
# The packages that set each rival's speed. Their releases are printed with its times.
PACKAGES = {
    "tokenmill": ["gigatoken", "tokenizers"],
    "tokenizers-1": ["tokenizers", "pyarrow"],
    "floor": ["gigatoken"],
    "tiktoken": ["tiktoken"],
    "transformers": ["transformers", "tokenizers"],
    "datasets": ["datasets", "transformers", "tokenizers"],
    "datatrove": ["datatrove", "tokenizers"],
}
SCRIPTS = {"floor": "gigatoken", "tokenizers-1": "tokenizers_1"}
SLOW = {"tiktoken", "transformers", "datasets", "datatrove"}
# They class some recent characters otherwise than `tokenizers`, which the other peers run.
INEXACT = {"floor", "tiktoken"}


def build_command(source: Path, tokenizer: str | Path, out: Path) -> Command:
    return [*TOKENMILL, "build", source, "--tokenizer", tokenizer, "--out", out, "--val-ratio", "0"]


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def shards(out: Path, dtype: str) -> Iterator[np.ndarray]:
    for path in sorted(out.glob("train/**/*.bin")):
        yield np.fromfile(path, dtype)


def same_ids(out: Path, flat: Path, dtype: str, without: int | None = None) -> bool:
    with flat.open("rb") as file:
        for ids in shards(out, dtype):
            ids = ids if without is None else ids[ids != without]
            if not np.array_equal(ids, np.fromfile(file, dtype, len(ids))):
                return False
        return not file.read(1)


def _differing_documents(out: Path, flat: Path, has_eos: bool) -> int:
    """Compare one document at a time; after one that differs, find the start of the next."""
    theirs, at, differing = flat.read_bytes(), 0, 0
    for ids in shards(out, "<u2"):
        rows = [
            row[: None if has_eos else -1] for row in np.split(ids, np.flatnonzero(ids == EOS) + 1)
        ]
        for row, following in zip_longest(rows[:-1], rows[1:-1]):
            if theirs.startswith(row.tobytes(), at):
                at += row.nbytes
            else:
                differing += 1
                found = -1 if following is None else theirs.find(following.tobytes(), at)
                if found < 0 or differing > 10:
                    sys.exit(f"{flat.name} and tokenmill gave different ids.")
                at = found
    return differing + (at != len(theirs))


def _check(peer: str, work: Path) -> None:
    ours, theirs = work / "tokenmill", work / peer
    if same_ids(ours, theirs, "<u2", EOS if peer == "floor" else None):
        print(f"  {peer} gave the same ids")
    elif peer in INEXACT:
        count = _differing_documents(ours, theirs, has_eos=peer != "floor")
        print(f"  {peer} gave the same ids in all but {count} documents")
    else:
        sys.exit(f"{peer} and tokenmill gave different ids.")


def datatrove_python() -> Path:
    packages = ["datatrove==0.10.*", "orjson", "pyarrow", "regex", "tokenizers<1", "zstandard"]
    return peer_python("datatrove", [*packages, "spacy", "xxhash<4"])  # it hashes `str`


@cache
def saved_gpt2() -> Path:
    """A tokenizer on the disk, as the peers have it, so that no run waits for a server."""
    return Path(hf_hub_download(GPT2, "tokenizer.json")).parent


def _python(peer: str) -> str | Path:
    if peer == "tokenizers-1":  # which `transformers` does not allow beside it
        return peer_python(peer, ["tokenizers==1.*", "pyarrow", "numpy"])
    return datatrove_python() if peer == "datatrove" else sys.executable


def _peer_command(peer: str, source: Path, work: Path) -> Command:
    script = PEERS / f"with_{SCRIPTS.get(peer, peer)}.py"
    tokenizer = GPT2 if peer in ("transformers", "datasets") else work / "gpt2.json"
    return [_python(peer), script, source, tokenizer, work / peer]


def _race(source: Path, targets: dict[str, float | None], repeats: dict[str, int]) -> None:
    print(f"{source.name}, {source.stat().st_size / 1e6:,.0f} MB on disk", flush=True)
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        work = Path(folder)
        # Without its added token, "<|endoftext|>" in a document is text for these peers too.
        config = json.loads(Path(hf_hub_download(GPT2, "tokenizer.json")).read_bytes())
        (work / "gpt2.json").write_text(json.dumps(config | {"added_tokens": []}))
        commands = {"tokenmill": build_command(source, saved_gpt2(), work / "tokenmill")}
        commands |= {peer: _peer_command(peer, source, work) for peer in targets}
        for name, command in commands.items():
            print(f"  {name} uses {releases(command[0], PACKAGES[name])}", flush=True)
            if name not in SLOW:  # to the others, a second of compiling is nothing
                compile_bytecode(command)

        def before(name: str) -> None:
            remove(work / name)
            warm(source)

        runs = compare(commands, repeats, before)
        for peer in targets:
            _check(peer, work)
    for peer, target in targets.items():
        claim = f"build of {source.name} against {peer}"
        ratio = runs[peer].median / runs["tokenmill"].median
        if target is None:
            print(f"       {claim}: {ratio:.2f}x")
        else:
            at_least(claim, ratio, target)
    at_most(f"peak memory on {source.name}", runs["tokenmill"].peak_mb, 1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", nargs="+", choices=FORMATS, default=["corpus"])
    parser.add_argument("--formats", nargs="+", choices=FORMATS["large"])
    parser.add_argument("--peers", nargs="*", choices=TARGETS["large"])
    parser.add_argument("--repeats", type=int, default=3, help="of tokenmill and the fast peers")
    parser.add_argument("--slow-repeats", type=int, default=1, help=f"of {', '.join(sorted(SLOW))}")
    parser.add_argument("--file", type=Path, help="your own JSONL or Parquet, with a `text` field")
    options = parser.parse_args()

    DATA.mkdir(parents=True, exist_ok=True)
    for corpus in options.corpus:
        stated = TARGETS[corpus]
        peers = stated if options.peers is None else options.peers
        repeats = {
            name: options.slow_repeats if name in SLOW else options.repeats
            for name in ("tokenmill", *peers)
        }
        names = [f"{corpus}.{kind}" for kind in options.formats or FORMATS[corpus]]
        for source in [options.file.resolve()] if options.file else map(ensure, names):
            _race(source, {peer: stated.get(peer) for peer in peers}, repeats)


if __name__ == "__main__":
    main()
