"""What kept columns and views cost: `python -m benchmarks.views [keep|threshold|scale|longer]...`.

`keep` builds the corpus with and without three columns. `threshold` goes from a new threshold to a
first batch of the large corpus, by a view and by a rebuild. `scale` selects from 10 and 100 million
documents. Those are hard links to one shard of a million, so its tokens come from the page cache.
They average 300 tokens; `longer` measures a view's rate with documents of 900.
"""

import json
import os
import statistics
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tokenmill
from benchmarks.build import GPT2, build_command, remove
from benchmarks.corpus import ensure
from benchmarks.harness import (
    DATA,
    TOKENMILL,
    Command,
    at_least,
    at_most,
    compare,
    run,
    run_parts,
    warm,
)
from tokenmill.formats.manifest import MANIFEST, StoredSource, read_manifest, shard_path

KEEP = ["--keep", "id", "--keep", "url", "--keep", "score"]
SHARD = 1_000_000

READ = """
import sys, time, tokenmill
stream, steps = tokenmill.TokenStream(sys.argv[1], 1024, 64), int(sys.argv[2])
next(stream)
for _ in range(steps):  # which opens the files
    next(stream)
began = time.perf_counter()
for _ in range(steps):
    next(stream)
print(steps * 64 * 1024 / (time.perf_counter() - began) / 1e6)
"""
THRESHOLD = """
import sys, tokenmill
data, out = sys.argv[1:]
if data.endswith(".toml"):
    tokenmill.build(data, out, val_ratio=0)
else:
    tokenmill.select(data, out, where="score >= 2.5")
print(len(tokenmill.open_tokens(out)), next(tokenmill.TokenStream(out))["input_ids"].shape)
"""


def _fields(number: int) -> dict[str, object]:
    key = number * 0x9E3779B97F4A7C15 % 2**64
    url = f"https://site{key % 5003}.example/{key:x}/page-{number}"
    return {"id": f"<urn:uuid:{key:032x}>", "url": url, "score": key % 1009 / 200}


def with_fields(name: str) -> Path:
    """A corpus whose rows also have an id, a url and a score."""
    if not (path := DATA / f"fields-{name}").exists():
        with ensure(name).open() as lines, (partial := DATA / "fields.partial").open("w") as out:
            for number, line in enumerate(lines):
                print(f"{line.rstrip()[:-1]}, {json.dumps(_fields(number))[1:]}", file=out)
        partial.rename(path)
    return path


def keep(work: Path) -> None:
    source = with_fields("corpus.jsonl")
    commands = {
        name: [*build_command(source, GPT2, work / name), *flags]
        for name, flags in {"plain": [], "kept": KEEP}.items()
    }
    runs = compare(commands, 7, lambda name: (remove(work / name), warm(source)))
    at_most(
        "a build with three columns, against one without",
        runs["kept"].median / runs["plain"].median,
        1.15,
        "x",
    )
    plain, kept = (sorted((work / name).rglob("*.bin")) for name in commands)
    if [path.read_bytes() for path in plain] != [path.read_bytes() for path in kept]:
        sys.exit("The two builds gave different ids.")


def threshold(work: Path) -> None:
    source = with_fields("large.jsonl")
    run([*build_command(source, GPT2, work / "base"), *KEEP])
    (work / "mix.toml").write_text(
        f'tokenizer = "{GPT2}"\n[sources.default]\nfiles = {json.dumps(str(source))}\n'
        'filters = [{field = "score", min = 2.5}]\n'
    )
    script = [sys.executable, "-c", THRESHOLD]
    commands = {
        "view": [*script, work / "base", work / "view"],
        "rebuild with a filter": [*script, work / "mix.toml", work / "rebuild with a filter"],
        "rebuild of all": build_command(source, GPT2, work / "rebuild of all"),
    }
    runs = compare(
        commands, 3, lambda name: (remove(work / name), warm(source), warm(work / "base"))
    )
    if runs["view"].stdout != runs["rebuild with a filter"].stdout:
        sys.exit("The view and the rebuild have different tokens.")
    for name in list(commands)[1:]:
        at_least(
            f"a new threshold by a view, against a {name}",
            runs[name].median / runs["view"].median,
            10,
        )


def linked(one: Path, out: Path, times: int) -> Path:
    """Make a dataset that holds the shards of `one` several times, as hard links."""
    manifest = read_manifest(str(one))
    source = manifest.splits["train"]["default"]
    copies = []
    for number, shard in enumerate(source.shards * times):
        copies.append(shard._replace(path=shard_path("train", "default", number, 0)))
        (out / copies[-1].path).parent.mkdir(parents=True, exist_ok=True)
        for suffix in shard.sizes(manifest.width):
            os.link(one / (shard.path + suffix), out / (copies[-1].path + suffix))
    for path in one.glob("tokenizer*.json"):
        os.link(path, out / path.name)
    whole = StoredSource(copies, [count * times for count in source.lengths])
    (out / MANIFEST).write_bytes(replace(manifest, splits={"train": {"default": whole}}).to_bytes())
    return out


def _one_shard(work: Path, mean_length: int) -> Path:
    rng = np.random.default_rng(0)
    lengths = rng.geometric(1 / mean_length, SHARD)
    ids = rng.integers(0, 50_000, lengths.sum(), np.uint16)
    table = pa.Table.from_pylist(list(map(_fields, range(SHARD))))
    lists = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), ids)
    pq.write_table(table.append_column("tokens", lists), work / "one.parquet", SHARD)
    options = {"keep": KEEP[1::2], "dtype": "uint16", "shard_tokens": "1B"}
    return Path(tokenmill.build(work / "one.parquet", work / "one", **options))


def scale(work: Path) -> None:
    one = _one_shard(work, 300)
    small, large = linked(one, work / "10M", 10), linked(one, work / "100M", 100)

    def select(base: Path, name: str, where: str) -> Command:
        return [*TOKENMILL, "select", base, "--out", work / name, "--where", where]

    commands = {
        "10M by score": select(small, "score", "score >= 2.5"),
        "10M by score and url": select(small, "url", "score >= 1 AND url NOT LIKE '%site7.%'"),
        "10M, every other": select(small, "half", "document % 2 = 0"),
        "100M by score": select(large, "large", "score >= 2.5"),
    }
    runs = compare(commands, 3, lambda _: warm(one))
    on_10m = list(runs.values())[:-1]
    at_most("select over 10M documents", max(each.median for each in on_10m), 10, " s")
    at_most("its memory", max(each.peak_mb for each in on_10m), 1000)
    at_most("100M against 10M", runs["100M by score"].median / on_10m[0].median, 10, "x")
    sizes = (sum(p.stat().st_size for p in (work / n).iterdir()) for n in ("score", "url", "half"))
    at_most("bytes of a view, for each document of its base", max(sizes) / 1e7, 16, "")

    starts = compare({name: _read(work / name, 0) for name in ("half", "large")}, 5)
    at_most("a first batch, as a whole process", starts["half"].median, 1, " s")
    run(select(large, "large", "document % 2 = 0"))
    for data, name in ((small, "half"), (large, "large")):
        _rates(data, work / name)


def longer(work: Path) -> None:
    base = linked(_one_shard(work, 900), work / "10M", 10)
    tokenmill.select(base, work / "half", where="document % 2 = 0")
    warm(work / "one")
    _rates(base, work / "half")


def _read(data: Path, steps: int) -> Command:
    return [sys.executable, "-c", READ, data, str(steps)]


def _rates(data: Path, selected: Path) -> None:
    runs = compare({data.name: _read(data, 3000), "its view": _read(selected, 3000)}, 5)
    base, view = (statistics.median(map(float, each.stdout)) for each in runs.values())
    claim = f"at {data.name}, the view's rate ({view:.0f} Mtok/s) against its base's"
    at_least(claim, view / base, 0.5)


if __name__ == "__main__":
    run_parts(keep, threshold, scale, longer)
