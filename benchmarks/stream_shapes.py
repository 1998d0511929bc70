"""A stream in other shapes than the plain one, each against the plain one in the same process.

`python -m benchmarks.stream_shapes [boundaries|sources|views|groups|locate]...`. The sides take
many short turns, and the figure is the median ratio of their processor times. Batches are
64 x 1,024, and documents average 300 tokens unless a line says otherwise.
"""

import logging
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tokenmill
from benchmarks.build import saved_gpt2
from benchmarks.harness import at_least, at_most, run_parts
from benchmarks.views import linked

EOS, STEPS = 50256, 500


def write_ids(path: Path, documents: int, mean: int) -> Path:
    """Write documents of random ids, with a number and a URL each."""
    rng = np.random.default_rng(0)
    ends = (rng.geometric(1 / (mean - 1), documents) + 1).cumsum()
    ids = rng.integers(0, 50_000, ends[-1], np.uint16)
    ids[ends - 1] = EOS
    columns = {
        "input_ids": pa.LargeListArray.from_arrays(np.append(0, ends), ids),
        "n": np.arange(documents),
        "url": [f"https://example.org/{n}" for n in range(documents)],
    }
    pq.write_table(pa.table(columns), path, 20_000, use_dictionary=False, compression="none")
    return path


def _built(work: Path, documents: int = 200_000, mean: int = 300) -> Path:
    ids, out = write_ids(work / "ids.parquet", documents, mean), work / f"data{mean}"
    tokenmill.build(ids, out, saved_gpt2(), keep=["n", "url"], val_ratio=0, shard_tokens="1B")
    return out


def ratio(one: Callable[[], object], other: Callable[[], object], turns: int = 9) -> float:
    """Return the processor time of `one` over that of `other`, after a turn that is not timed."""
    times = [(_cpu(one), _cpu(other)) for _ in range(turns + 1)]
    return statistics.median(first / second for first, second in times[1:])


def _cpu(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def _reading(data: Path, steps: int = STEPS, **options: Any) -> Callable[[], object]:
    stream = tokenmill.TokenStream(data, 1024, 64, **options)
    return lambda: sum(1 for _ in islice(stream, steps))


def boundaries(work: Path) -> None:
    data = _built(work)
    for name, each in {"200k": data, "20M": linked(data, work / "large", 100)}.items():
        rate = ratio(_reading(each), _reading(each, boundaries=True))
        at_least(f"boundaries=True over {name} documents, against the plain rate", rate, 0.5)


def sources(work: Path) -> None:
    data = _built(work)
    for count in (2, 480):
        tokenmill.select(data, work / f"view{count}", group_by=f"'g' || (n % {count})")
        tokenmill.build(work / f"view{count}", work / f"built{count}")
    for kind, options in [
        ("built", {}),
        ("built", {"boundaries": True}),
        ("built", {"packing": "best-fit"}),
        ("built", {"shuffle": "blocks"}),
        ("view", {}),
    ]:
        few, many = (_reading(work / f"{kind}{count}", 2000, **options) for count in (2, 480))
        at_least(f"480 sources against two, {kind} {options or ''}", ratio(few, many, 3), 0.4)


def views(work: Path) -> None:
    one = _built(work)
    for name, data in {"200k": one, "40M": linked(one, work / "large", 200)}.items():
        tokenmill.select(data, half := work / f"half{name}", where="document % 2 = 0")
        rate = ratio(_reading(data), _reading(half))
        at_least(f"every other of {name} documents, against the base's rate", rate, 0.5)


def groups(work: Path) -> None:
    """Documents of 20 tokens. The larger base has more columns than a process holds in memory."""
    small = _built(work, 600_000, 20)
    outs = (work / f"out{n}" for n in range(1000))
    jobs: dict[str, Callable[[Path], object]] = {
        "select": lambda view: tokenmill.select(view, next(outs), where="url LIKE '%1'"),
        "build": lambda view: tokenmill.build(view, next(outs)),
    }
    for size, data in {"600k": small, "6M": linked(small, work / "large", 10)}.items():
        views = [
            tokenmill.select(data, next(outs), group_by=f"'g' || (n % {count})")
            for count in (1000, 10)
        ]
        for name, job in jobs.items():
            job(views[1])  # which imports what the job needs
            many, few = (_cpu(partial(job, Path(view))) for view in views)
            claim = f"{name} of {size} documents in 1,000 groups ({many:.1f} s), against 10"
            at_most(claim, many / few, 3, "x")
    copy = tokenmill.build(tokenmill.select(small, next(outs), group_by="n % 1000"), next(outs))
    seconds = _cpu(partial(_copy_durably, Path(copy.path), next(outs)))
    print(f"       writing and flushing that many files, and nothing else: {seconds:.1f} s")


def _copy_durably(folder: Path, out: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        (target := out / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb", buffering=0) as file:
            file.write(path.read_bytes())
            os.fsync(file.fileno())


def locate(work: Path) -> None:
    data = _built(work)
    tokenmill.select(data, work / "half", where="document % 2 = 0")

    def located(stream: tokenmill.TokenStream, columns: bool) -> object:
        spans = (span for step in range(20) for row in stream.locate(step) for span in row.spans)
        return [span.columns if columns else span for span in spans]

    for name, each in {"a dataset": data, "a view": work / "half"}.items():
        sides = (partial(located, tokenmill.TokenStream(each, 1024, 64), c) for c in (True, False))
        at_most(f"locate with columns in {name}, against without", ratio(*sides, 3), 3, "x")


if __name__ == "__main__":
    logging.getLogger("tokenmill").setLevel(logging.ERROR)  # streams say when their rows repeat
    run_parts(boundaries, sources, views, groups, locate)
