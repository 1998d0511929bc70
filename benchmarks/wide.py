"""Every job in every shape: `python -m benchmarks.wide [SIZE] [--job WORD] [--shape WORD]`.

Each job runs on SIZE bytes of text, and on ten times as many. Its cost for a byte is the difference
in processor time over the difference in bytes, which leaves start-up out. That is printed against
the main path's: a build of ordinary documents. Growth is the larger run's time over the smaller's.

A command does what its Python call does, so the calls are timed. `push` is left out: it is an
export to Parquet, and then the network. `demo` and `list` take no data, and `merge-expanded` is a
`merge`. The two trainers pass over their sample many times, so their cost has no target.
"""

import argparse
import gc
import json
import logging
import os
import resource
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import tokenmill
from benchmarks.build import saved_gpt2
from benchmarks.corpus import ensure
from benchmarks.harness import DATA, at_most
from tokenmill.counts import parse_count

MOST_COST, MOST_GROWTH = 10, 13
LEAST_SECONDS = 0.5  # the growth of a shorter run is mostly noise
TRAINERS = ("train-tokenizer", "train-scorer")  # these fit a sample, so one shape is enough
CONTEXT, ROWS = 1024, 16
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"


@dataclass(frozen=True)
class Shape:
    characters: int = 4000  # in a document
    column_bytes: int = 0  # of a wide column, beside `n` and `url`
    is_chat: bool = False
    shard_tokens: int | None = None
    source_bytes: int | None = None  # of text in each source
    view: Callable[[Path, Path], object] | None = None  # of the shape "usual"


SHAPES = {
    "usual": Shape(),
    "short": Shape(characters=100),
    "long": Shape(characters=200_000),
    "many shards": Shape(shard_tokens=30_000),
    "many sources": Shape(source_bytes=100_000),
    "wide columns": Shape(column_bytes=20_000),
    "masks": Shape(is_chat=True),
    "filtered view": Shape(view=partial(tokenmill.select, where="n % 8 > 0")),
    "grouped view": Shape(view=partial(tokenmill.select, group_by="'g' || n % 30")),
    "ordered view": Shape(view=partial(tokenmill.select, order_by="hash(n)")),
    "joined view": Shape(view=partial(tokenmill.select, concat_by="hash(n // 5)")),
    "repeated view": Shape(view=partial(tokenmill.select, repeat=1.1)),
    "cut view": Shape(view=partial(tokenmill.dedup, passages=True)),
}


@dataclass(frozen=True)
class Case:
    """One shape at one size."""

    shape: Shape
    files: list[Path]  # of text
    data: Path  # their build, or a view of it
    size: int  # bytes of text and columns

    @property
    def rule(self) -> dict[str, Any]:
        return {"overlong": "split"} if self.shape.is_chat else {}


@cache
def _text(size: int) -> str:
    parts, total = [], 0
    with ensure("corpus.jsonl").open() as lines:
        while total < size:
            parts.append(json.loads(next(lines))["text"].replace("<|endoftext|>", ""))
            total += len(parts[-1])
    return "".join(parts)[:size]


def _rows(shape: Shape, size: int) -> Iterator[dict[str, Any]]:
    text, step = _text(size), shape.characters + shape.column_bytes
    for n, at in enumerate(range(0, size, step)):
        own = text[at : at + shape.characters]
        row: dict[str, Any] = {"n": n, "url": f"https://example.org/{n}"}
        if shape.is_chat:
            turns = enumerate(own[low : low + 1000] for low in range(0, len(own), 1000))
            roles = "user", "assistant"
            row["messages"] = [{"role": roles[k % 2], "content": f"({part})"} for k, part in turns]
        else:
            row["text"] = own
        if shape.column_bytes:
            row["wide"] = text[at + shape.characters : at + step]
        yield row


def make_case(shape: Shape, size: int, folder: Path) -> Case:
    folder.mkdir()
    lines = [json.dumps(row) + "\n" for row in _rows(shape, size)]
    count = max(size // (shape.source_bytes or size), 1)
    for number, path in enumerate(files := [folder / f"s{n}.jsonl" for n in range(count)]):
        path.write_text("".join(lines[number::count]))
    (folder / "template.jinja").write_text(TEMPLATE)
    build(case := Case(shape, files, folder / "data", size), case.data)
    if shape.view is None:
        return case
    shape.view(case.data, folder / "view")
    return replace(case, data=folder / "view")


def build(case: Case, out: Path) -> object:
    shape, sources = case.shape, {path.stem: path for path in case.files}
    options: dict[str, Any] = {"keep": ["n", "url", *(["wide"] if shape.column_bytes else [])]}
    if shape.is_chat:
        template = case.files[0].with_name("template.jinja")
        options |= {"messages": "messages", "chat_template": template}
    if shape.shard_tokens:
        options["shard_tokens"] = shape.shard_tokens
    return tokenmill.build(None, out, saved_gpt2(), source=sources, val_ratio=0, **options)


def _stream(case: Case, **options: Any) -> tokenmill.TokenStream:
    return tokenmill.TokenStream(case.data, CONTEXT, ROWS, **case.rule, **options)


def _steps(case: Case) -> int:
    """About one pass."""
    return case.size // (4 * CONTEXT * ROWS) + 1


def read(case: Case, out: Path, **options: Any) -> object:
    return sum(1 for _ in islice(_stream(case, **options), _steps(case)))


def locate(case: Case, out: Path) -> object:
    rows = (row for step in map(_stream(case).locate, range(_steps(case))) for row in step)
    return sum(len(span.columns) for row in rows for span in row.spans)


def _state(case: Case) -> dict[str, Any]:
    (stream := _stream(case)).seek(_steps(case))
    return stream.state_dict()


def load(case: Case, out: Path, kind: str | None = None, streaming: bool = True) -> object:
    options = {"data_dir": str(case.data), "cache_dir": str(out), "streaming": streaming}
    rows = tokenmill.load_dataset("loaders/token_bin", "1k", split="train", **options, **case.rule)
    if not streaming:
        return len(rows)
    return sum(1 for _ in rows.with_format(kind).iter(ROWS))


def export(case: Case, out: Path, format: str, **options: Any) -> object:
    if format == "zarr":
        options["row_length"] = min(CONTEXT, case.shape.characters // 8)
    if case.shape.is_chat and format != "parquet":
        options["drop_mask"] = True
    return tokenmill.export(case.data, format, out, **options)


def merge(case: Case, out: Path) -> object:
    return tokenmill.merge([case.data], out.with_suffix(".bin"), drop_mask=case.shape.is_chat)


def decontaminate(case: Case, out: Path) -> object:
    text = _text(100_000)
    items = (json.dumps({"text": text[at : at + 300]}) for at in range(0, len(text), 20_000))
    (against := out.with_suffix(".jsonl")).write_text("\n".join(items))
    return tokenmill.decontaminate(case.data, out, against=against)


@cache
def _scorer(work: Path) -> object:
    case = make_case(Shape(), 200_000, work / "scorer-data")
    return tokenmill.train_scorer(case.data, work / "scorer", label="n % 2")


@cache
def _other_tokenizer(work: Path) -> Path:
    case = make_case(Shape(), 1_000_000, work / "tokenizer-data")
    tokenmill.train_tokenizer(case.files, work / "tokenizer", vocab_size=4096)
    return work / "tokenizer"


Job = Callable[[Case, Path], object]

ON_TEXT: dict[str, Job] = {
    "build": build,
    "train-tokenizer": lambda c, out: tokenmill.train_tokenizer(c.files, out, vocab_size=1024),
    "preprocess": lambda c, out: tokenmill.preprocess(
        shutil.copy(c.files[0], out.with_suffix(".txt")), out, saved_gpt2()
    ),
    "text loader": lambda c, out: len(
        tokenmill.load_dataset(
            "loaders/text_corpus",
            "1k",
            data_files=list(map(str, c.files)),
            tokenizer=str(saved_gpt2()),
            cache_dir=str(out),
            split="train",
        )
    ),
}
ON_TOKENS: dict[str, Job] = {
    "build, a copy": lambda c, out: tokenmill.build(c.data, out),
    "build, retokenised": lambda c, out: tokenmill.build(
        c.data, out, _other_tokenizer(out.parent.parent)
    ),
    "mix": lambda c, out: tokenmill.mix(c.data, tokens=c.size // 10, max_passes=2),
    "pack": lambda c, out: tokenmill.pack(c.data, context_size=CONTEXT, cache_dir=out, **c.rule),
    "annotate --signals": lambda c, out: tokenmill.annotate(c.data, out, signals=True),
    "annotate --scorer": lambda c, out: tokenmill.annotate(
        c.data, out, scorer={"grade": _scorer(out.parent.parent)}
    ),
    "train-scorer": lambda c, out: tokenmill.train_scorer(c.data, out, label="tokens % 2"),
    "select by a column": lambda c, out: tokenmill.select(
        c.data, out, where="coalesce(url, '') NOT LIKE '%1'"
    ),
    "select by text": lambda c, out: tokenmill.select(c.data, out, where="text LIKE '%e%'"),
    "select --order-by": lambda c, out: tokenmill.select(c.data, out, order_by="hash(n)"),
    "dedup": lambda c, out: tokenmill.dedup(c.data, out),
    "dedup --exact": lambda c, out: tokenmill.dedup(c.data, out, exact=True),
    "dedup --passages": lambda c, out: tokenmill.dedup(c.data, out, passages=True),
    "decontaminate": decontaminate,
    "overlap": lambda c, out: tokenmill.overlap(c.data, out.with_suffix(".txt"), against=c.data),
    "inspect": lambda c, out: tokenmill.inspect(c.data),
    "inspect --html": lambda c, out: tokenmill.inspect(c.data, html=out.with_suffix(".html")),
    "verify": lambda c, out: tokenmill.verify(c.data),
    "show --html": lambda c, out: tokenmill.show(
        c.data, state=_state(c), html=out.with_suffix(".html")
    ),
    "find": lambda c, out: tokenmill.find(c.data, "a trailing comma", state=_state(c)),
    **{
        f"export {name}": partial(export, format=name)
        for name in ("raw", "nanogpt", "llmc", "megatron", "datatrove", "zarr", "jsonl", "parquet")
    },
    "export --shuffle": partial(export, format="megatron", shuffle=True),
    "merge": merge,
    "open_tokens": lambda c, out: tokenmill.open_tokens(c.data)[:],
    "stream": read,
    "stream, boundaries": partial(read, packing="concat", boundaries=True),
    "stream, best-fit": partial(read, packing="best-fit"),
    "locate": locate,
    "eval_batches": lambda c, out: sum(
        1 for _ in tokenmill.eval_batches(c.data, CONTEXT, ROWS, split="train", **c.rule)
    ),
    "loader, prepared": partial(load, streaming=False),
    **{
        f"loader, {k or 'python'}": partial(load, kind=k) for k in (None, "arrow", "numpy", "torch")
    },
}


def cpu_seconds(job: Job, case: Case, scratch: Path) -> float:
    def now() -> float:
        both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in both)

    scratch.mkdir()
    gc.collect()
    gc.freeze()  # or a job would pay for going through what the others imported
    try:
        began = now()
        job(case, scratch / "out")
        return now() - began
    finally:
        shutil.rmtree(scratch)


def measure(work: Path, size: int, jobs: dict[str, Job], shapes: dict[str, Shape]) -> None:
    def timed(job: Job, cases: list[Case]) -> list[float]:
        return [cpu_seconds(job, case, work / "scratch") for case in cases]

    def cases_of(name: str, shape: Shape) -> list[Case]:
        return [make_case(shape, size * times, work / f"{name} {times}") for times in (1, 10)]

    usual = cases_of("main", Shape())
    main = np.median([np.diff(timed(build, usual)) for _ in range(5)])
    print(f"The main path takes {main / (9 * size) * 1e9:.1f} ns a byte.")
    print(f"{'job':20}{'shape':15}{'small, s':>9}{'large, s':>9}{'growth':>8}{'cost':>8}")
    warmed, costs, growths = set(), {}, {}
    for shape_name, shape in shapes.items():
        cases = cases_of(shape_name, shape)
        is_plain_text = not (shape.view or shape.is_chat or shape.shard_tokens)
        for name, job in jobs.items():
            if name in ON_TEXT and (shape.view or not (is_plain_text or job is build)):
                continue
            if name in TRAINERS and shape != Shape():
                continue
            try:
                if name not in warmed:  # which imports, compiles and loads what the job needs
                    timed(job, cases[:1])
                    warmed.add(name)
                small, large = timed(job, cases)
            except tokenmill.UsageError as error:
                print(f"{name:20}{shape_name:15}refused: {str(error)[:60]}")
                continue
            cost = costs[name, shape_name] = max(large - small, 0) / main
            if large > LEAST_SECONDS:
                growths[name, shape_name] = large / small
            figures = f"{small:9.2f}{large:9.2f}{large / small:7.1f}x{cost:7.1f}x"
            print(f"{name:20}{shape_name:15}{figures}", flush=True)
        for case in cases:
            shutil.rmtree(case.data.parent)
    for figures, what, most in ((costs, "cost", MOST_COST), (growths, "growth", MOST_GROWTH)):
        worst = sorted(figures, key=figures.__getitem__, reverse=True)
        worst = [key for key in worst if what == "growth" or key[0] not in TRAINERS]
        for job, shape in [key for key in worst if figures[key] > most] or worst[:1]:
            at_most(f"the {what} of {job} on {shape}", figures[job, shape], most, "x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", default="500k", help="bytes of text in the smaller run")
    parser.add_argument("--job", action="append", help="only jobs whose name holds this")
    parser.add_argument("--shape", action="append", help="only shapes whose name holds this")
    given = parser.parse_args()

    def among(table: dict[str, Any], words: list[str] | None) -> dict[str, Any]:
        return {name: v for name, v in table.items() if any(w in name for w in words or [""])}

    logging.getLogger("tokenmill").setLevel(logging.ERROR)
    os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as work:
        jobs, shapes = among(ON_TEXT | ON_TOKENS, given.job), among(SHAPES, given.shape)
        measure(Path(work), parse_count(given.size, "SIZE"), jobs, shapes)


if __name__ == "__main__":
    main()
