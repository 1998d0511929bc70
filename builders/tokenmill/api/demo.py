"""`tokenmill.demo`: the whole path on text that every Python has, with no network."""

import json
import logging
import os
import shlex
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tokenmill
from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.report import log, printable, table
from tokenmill.tokenizer import Encoder, load_tokenizer

if TYPE_CHECKING:
    from tokenmill.building.summary import BuildResult

_VOCAB_SIZE = 8192
_ROW_LENGTH = 16_384
_MARK = ".tokenmill-demo"
_STEPS = 40
_QUIZ_FILE = "benchmark/quiz.jsonl"
# A benchmark. Two of its items have leaked, spelt otherwise, into `bisect.py` and a help topic.
_QUIZ = (
    "Return the index where to insert item X in list A (assuming A is sorted)?",
    "Assert statements: are a convenient way to insert debugging assertions into a program?",
    "Which module of the standard library turns a list of grains into a list of flour?",
)


def _code() -> Iterator[tuple[str, str]]:
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        if not path.name.startswith("_sysconfigdata"):  # which holds this machine's paths
            yield path.name, path.read_text("utf-8", "replace")


def _docs() -> Iterator[tuple[str, str]]:
    """Yield the topics of `help()`, cut at their paragraphs into pages of a few kB."""
    from pydoc_data.topics import topics

    for topic, text in sorted(topics.items()):
        paragraphs = text.split("\n\n")
        for first in range(0, len(paragraphs), 8):
            yield topic, "\n\n".join(paragraphs[first : first + 8])


def _write_text(folder: Path) -> dict[str, Path]:
    lines = {
        name: "".join(
            json.dumps({"text": text, "title": title}) + "\n" for title, text in texts
        ).encode()
        for name, texts in (("code", _code()), ("docs", _docs()))
    }
    quiz = ({"question": question} for question in _QUIZ)
    storage.write_bytes(folder / _QUIZ_FILE, "".join(json.dumps(q) + "\n" for q in quiz).encode())
    for name, data in lines.items():
        storage.write_bytes(folder / f"{name}.jsonl", data)
    storage.write_bytes(folder / "corpus.jsonl", b"".join(lines.values()))
    return {name: folder / f"{name}.jsonl" for name in lines}


def _write_long_rows(data: Path, array: Path) -> None:
    """Write an array in LongCrawl64's layout. Few documents are so long, so rows are windows."""
    with tempfile.TemporaryDirectory() as folder:
        windows = tokenmill.build(
            "loaders/token_bin",
            Path(folder, "rows"),
            config="16k",
            data_dir=data,
            argument={"source": "code"},
            workers=1,
        )
        level = log.level
        log.setLevel(logging.WARNING)  # the export's notes are about these temporary windows
        try:
            tokenmill.export(windows, format="zarr", out=array, row_length=_ROW_LENGTH)
        finally:
            log.setLevel(level)


def demo(out: str | os.PathLike[str] = "tokenmill-demo") -> str:
    """Train a tokenizer, then build, clean and load shards. Returns the report that is printed."""
    folder = Path(os.path.expanduser(out))
    if storage.is_remote(os.fspath(out)) or folder.is_file():
        raise UsageError(f"{out} is not a local folder. Choose another --out.")
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise UsageError(f"{out} holds other files. Choose a new folder with --out.")
    storage.write_bytes(folder / _MARK, b"")
    tokenizer, data, array = folder / "tokenizer", folder / "data", folder / "longcrawl"

    log.info("Training a tokenizer on Python's own library and help topics")
    sources = _write_text(folder)
    tokenmill.train_tokenizer(
        folder / "corpus.jsonl", out=tokenizer, vocab_size=_VOCAB_SIZE, overwrite=True
    )
    log.info("Building shards")
    built = tokenmill.build(
        None,
        data,
        tokenizer,
        source=sources,
        keep="title",
        val_ratio=0.05,
        overwrite=True,
        workers=1,
    )
    engine = Encoder(load_tokenizer(tokenizer)).engine
    tokenmill.verify(data)
    _write_long_rows(data, array)

    log.info("Cleaning them")
    unique = tokenmill.dedup(data, folder / "unique", workers=1)
    clean = tokenmill.decontaminate(unique, folder / "clean", against=folder / _QUIZ_FILE)
    tokenmill.inspect(clean, html=folder / "clean.html")

    log.info("Loading them")
    with tempfile.TemporaryDirectory() as cache:
        row, long_row = (
            next(
                iter(
                    tokenmill.load_dataset(
                        name,
                        size,
                        data_dir=str(path),
                        cache_dir=cache,
                        split="train",
                        streaming=True,
                    )
                )
            )
            for name, size, path in (
                ("loaders/token_bin", "1k", data),
                ("loaders/longcrawl64", "16k", array),
            )
        )
    rows, context = _look_at_a_step(folder)["input_ids"].shape
    return printable(
        f"\nbuild tokenised two sources into {data}, using the library {engine}:\n"
        f"{_counts(built)}\n"
        "verify read it all, and found nothing wrong.\n"
        f"dedup removed {_total(unique.removed_documents)} documents as near copies of others.\n"
        f"decontaminate removed {_total(clean.removed_documents)} that hold a question of "
        f"{folder / _QUIZ_FILE}.\n"
        f"What stays is {folder / 'clean'}, a view: it lists documents, and copies no tokens.\n"
        f"loaders/token_bin gives `datasets` the shards as rows of {len(row['tokens']):,} ids.\n"
        f"loaders/longcrawl64 gives rows of {len(long_row['tokens']):,} from {array}, a small "
        "array in that corpus's layout.\n"
        f"TokenStream gives training batches of {rows} rows of {context:,} tokens.\n\n"
        "Paste any of these:\n\n"
        + "".join(f"  {line}\n" for line in _lines_to_paste(folder))
        + f"\nOpen these in a browser: {folder / 'clean.html'} shows what the cleaning removed, "
        f"and {folder / 'step.html'} a training step."
    )


def _counts(built: "BuildResult") -> str:
    rows = [
        [split, source, f"{tokens:,}", f"{built.documents[split][source]:,}"]
        for split, sources in built.tokens.items()
        for source, tokens in sources.items()
    ]
    return table([["split", "source", "tokens", "documents"], *rows], left=2)


def _total(by_source: dict[str, int]) -> str:
    return f"{sum(by_source.values()):,}"


def _look_at_a_step(folder: Path) -> dict[str, Any]:
    """Save a run's state, draw one of its steps, and return that step's batch."""
    weights = {0: {"code": 4, "docs": 1}, 24: {"code": 1, "docs": 1}}
    stream = tokenmill.TokenStream(
        folder / "clean",
        1024,
        24,
        weights=weights,
        packing={"docs": "best-fit"},
        rank=0,
        world_size=1,
    )
    stream.seek(_STEPS)
    storage.write_bytes(folder / "state.json", json.dumps(stream.state_dict()).encode())
    tokenmill.show(folder / "clean", state=folder / "state.json", step=8, html=folder / "step.html")
    return stream[8]


def _lines_to_paste(folder: Path) -> list[str]:
    python = (
        os.path.relpath(sys.executable) if sys.prefix.startswith(os.getcwd()) else sys.executable
    )
    data = str(folder / "data")
    load = (
        "from tokenmill import load_dataset; "
        f'print(load_dataset("loaders/token_bin", "2k", data_dir={json.dumps(data)}))'
    )
    mill = [python, "-m", "tokenmill"]
    build = ["build", str(folder / "corpus.jsonl"), "--tokenizer", str(folder / "tokenizer")]
    return [
        shlex.join([*mill, "inspect", data]),
        shlex.join([*mill, "show", data, "--source", "docs", "--document", "0"]),
        shlex.join(
            [
                *mill,
                "find",
                str(folder / "clean"),
                "a trailing comma",
                "--state",
                str(folder / "state.json"),
            ]
        ),
        shlex.join([*mill, *build, "--out", str(folder / "mine")]),
        shlex.join([python, "-c", load]),
    ]
