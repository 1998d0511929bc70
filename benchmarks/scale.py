"""The driver's own cost at 100,000 units: planning, committing, the manifest, and opening it.

The inputs are simulated: 6.7 TB of file sizes, and an executor that answers each task at once with
the two shards that a unit of that size would give. Everything else is the real code.
"""

import shutil
import sys
import time
from concurrent.futures import Future

from benchmarks.harness import DATA, at_most, run

UNITS = 100_000
OUT = DATA / "scale"


def drive() -> None:
    from tokenmill import documents, storage
    from tokenmill.building.build import make_build
    from tokenmill.building.dispatch import run_feeds
    from tokenmill.building.file_feeds import file_feeds
    from tokenmill.building.results import Outcome, make_manifest
    from tokenmill.building.saved_plan import make_plan, save_plan
    from tokenmill.building.spec import BuildSpec
    from tokenmill.building.widening import KnownTypes
    from tokenmill.cards import render_card
    from tokenmill.formats.manifest import InputFile, Shard, shard_path
    from tokenmill.recipes import Group

    class Simulated:
        slots = 256

        def submit(self, task, watch):
            outcome = Outcome(
                hashes=[InputFile(n, task.unit.size, "0" * 16) for n in task.unit.files]
            )
            for dest, tokens in zip(task.caps, (15_000_000, 150_000), strict=True):
                path = shard_path(*dest, task.number, 0)
                checksum = f"{task.number:016x}"
                outcome.shards[dest] = [Shard(path, tokens, tokens // 1000, 4 * tokens, checksum)]
                outcome.lengths[dest] = [0] * 10 + [tokens // 1000]
            future = Future()
            future.set_result(outcome)
            return future

    began = time.perf_counter()
    names = [f"crawl/part-{number:06d}.jsonl.zst" for number in range(UNITS)]
    files = tuple(storage.File(f"/{name}", name, documents.UNIT_BYTES, "0") for name in names)
    options = documents.ReadOptions()
    group = Group("web", {"web": ()}, None, options, files, None, False, None, None, None, ())
    build = make_build(
        BuildSpec(tokenizer="openai-community/gpt2"), file_feeds([group], KnownTypes()), None
    )
    assert len(build.feeds[0].units) == UNITS
    save_plan(str(OUT), make_plan(build))
    planned = time.perf_counter()
    outcomes = run_feeds(build, Simulated())
    committed = time.perf_counter()
    manifest = make_manifest(build, outcomes)
    assert len(manifest.shard_files()) == 6 * UNITS
    storage.write_bytes(OUT / "manifest.json", manifest.to_bytes())
    storage.write_bytes(OUT / "README.md", render_card(manifest).encode())
    print(planned - began, committed - planned, time.perf_counter() - committed)


def main() -> None:
    driver = run([sys.executable, "-m", "benchmarks.scale", "drive"])
    planning, committing, manifest = map(float, driver.stdout[0].split())
    at_most(f"planning {UNITS:,} units", planning, 10, " s")
    print(f"  handing out and committing: {committing / UNITS * 1e6:.0f} microseconds a unit")
    at_most("writing the manifest and card", manifest, 10, " s")
    at_most("the driver's memory", driver.peak_mb, 500)
    opened = run(
        [sys.executable, "-c", f"import tokenmill as t; print(len(t.open_tokens({str(OUT)!r})))"]
    )
    assert int(opened.stdout[0]) == UNITS * 15_000_000
    at_most("opening the result, as a process", opened.median, 10, " s")
    at_most("its memory", opened.peak_mb, 500)
    shutil.rmtree(OUT)


if __name__ == "__main__":
    drive() if sys.argv[1:] == ["drive"] else main()
