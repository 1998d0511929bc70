"""The pages with many sources, and the commands that read or copy a wide column.

`python -m benchmarks.pages [sources] [wide]`. Each figure is a ratio within this run.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tokenmill
from benchmarks import harness

MILL = [sys.executable, "-m", "tokenmill"]
WIDTH, WIDE_DOCUMENTS = 20_000, 100_000  # bytes in each value of the wide column, and its values


def built(folder: Path, count: int, width: int = 0) -> Path:
    """Build `count` documents of 20 ids, with a number and perhaps a wide string beside each."""
    rng, numbers = np.random.default_rng(0), np.arange(count)
    ids = pa.LargeListArray.from_arrays(np.arange(count + 1) * 20, rng.integers(1, 400, count * 20))
    columns = {"input_ids": ids, "n": numbers}
    if width:
        letters = pa.py_buffer(rng.integers(97, 123, count * width, np.uint8))  # random text
        offsets = pa.py_buffer(np.arange(count + 1) * width)
        columns["html"] = pa.LargeStringArray.from_buffers(count, offsets, letters)
    folder.mkdir()
    pq.write_table(pa.table(columns), folder / "rows.parquet", 1000)
    tokenmill.build(folder / "rows.parquet", folder / "data", keep=list(columns)[1:])
    return folder / "data"


def sources(folder: Path) -> None:
    data, seconds = built(folder / "narrow", 30_000), {}
    for count in (100, 1000):
        view = tokenmill.select(data, folder / f"{count}", group_by=f"'g' || (n % {count})")
        stream = tokenmill.TokenStream(view, 64, 1024)
        stream.seek(1000)
        for page in (None, folder / "step.html"):
            began = time.process_time()
            tokenmill.show(view, state=stream.state_dict(), html=page)
            seconds[count, bool(page)] = time.process_time() - began
    most = seconds[1000, True]
    harness.at_most(f"1,000 sources ({most:.1f} s), to 100", most / seconds[100, True], 10, "x")
    harness.at_most("1,000 sources, the page to the text", most / seconds[1000, False], 10, "x")


def wide(folder: Path) -> None:
    peaks: dict[str, list[float]] = {"inspect --html": [], "build VIEW": []}
    for count in (WIDE_DOCUMENTS // 10, WIDE_DOCUMENTS):
        data = built(folder / f"{count}", count, WIDTH)
        view = tokenmill.select(data, data.with_name("view"), where="n % 2 = 0").path
        inspect = [*MILL, "inspect", data, "--html", folder / "page.html"]
        peaks["inspect --html"].append(harness.run(inspect).peak_mb)
        copy = [*MILL, "build", view, "--out", data.with_name("copy")]
        peaks["build VIEW"].append(harness.run(copy).peak_mb)
    for name, (small, large) in peaks.items():
        harness.at_most(f"{name}, with {WIDTH * WIDE_DOCUMENTS / 1e9:g} GB of columns", large, 1000)
        harness.at_most(f"{name}, memory at ten times the documents", large / small, 2, "x")


if __name__ == "__main__":
    harness.run_parts(sources, wide)
