"""How long `tokenmill --help` takes, and `tokenmill inspect` on 10,000 shards.

The built dataset is tokenised with GPT-2, so `inspect` loads a real tokenizer to
decode its sample. Other tools' shards have no manifest, so each must be opened and checked.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import tokenmill
from benchmarks import harness
from tokenmill.formats import llmc
from tokenmill.formats.manifest import MANIFEST, StoredSource, read_manifest, shard_path


def make_built(folder: Path, shards: int) -> Path:
    """A real build of one shard, with that shard then linked under many names."""
    text, built = folder / "text.txt", folder / "built"
    text.write_text(Path(argparse.__file__).read_text("utf-8")[:4000], "utf-8")
    tokenmill.build(text, built, "openai-community/gpt2", val_ratio=0, workers=1)
    manifest = read_manifest(str(built))
    assert manifest is not None
    source = manifest.splits["train"]["default"]
    (first,) = source.shards
    copies = [first._replace(path=shard_path("train", "default", n, 0)) for n in range(shards)]
    for copy in copies[1:]:
        (built / copy.path).parent.mkdir(exist_ok=True)
        for suffix in (".bin", ".idx", ".sum"):
            os.link(built / (first.path + suffix), built / (copy.path + suffix))
    many = StoredSource(copies, [count * shards for count in source.lengths])
    (built / MANIFEST).write_bytes(
        replace(manifest, splits={"train": {"default": many}}).to_bytes()
    )
    return built


def make_others(folder: Path, built: Path) -> dict[str, Path]:
    """The same shards as Megatron pairs and as llm.c files."""
    others = {"Megatron": folder / "megatron", "llm.c": folder / "llmc"}
    for path in others.values():
        path.mkdir()
    for number, shard in enumerate(sorted(built.rglob("*.bin"))):
        for suffix in (".bin", ".idx"):
            os.link(shard.with_suffix(suffix), others["Megatron"] / f"{number}{suffix}")
        ids = np.fromfile(shard, "<u2")
        content = llmc.header_bytes(len(ids), ids.dtype) + ids.tobytes()
        (others["llm.c"] / llmc.shard_name("text", "train", number)).write_bytes(content)
    return others


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=10_000)
    shards = parser.parse_args().shards
    harness.DATA.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="startup-", dir=harness.DATA))
    try:
        built = make_built(folder, shards)
        datasets = {"built": built} | make_others(folder, built)
        commands: dict[str, harness.Command] = {
            "python -c pass": [sys.executable, "-c", "pass"],
            "--help": [*harness.TOKENMILL, "--help"],
        }
        for name, path in datasets.items():
            commands[f"inspect, {name}"] = [*harness.TOKENMILL, "inspect", path, "--json"]
        results = harness.compare(commands, repeats=5)
        stored = sum(shard.stat().st_size for shard in built.rglob("*.bin")) // 2
    finally:
        shutil.rmtree(folder)

    harness.at_most("tokenmill --help", results["--help"].median, 0.3, " s")
    for name in datasets:
        runs = results[f"inspect, {name}"]
        found = json.loads(runs.stdout[0])
        if (found["files"], found["tokens"]) != (shards, stored):
            sys.exit(f"inspect, {name}: {found['files']} files of {found['tokens']} tokens")
        harness.at_most(f"inspect on {shards:,} {name} shards", runs.median, 1, " s")


if __name__ == "__main__":
    main()
