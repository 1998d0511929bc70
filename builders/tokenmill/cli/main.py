"""The `tokenmill` program: the table of commands, and how an error becomes an exit status."""

import atexit
import errno
import gc
import io
import logging
import os
import sys
from collections import Counter
from typing import NoReturn

import click

from tokenmill import __version__
from tokenmill.cli.build import build
from tokenmill.cli.curate import annotate, decontaminate, dedup, select, train_scorer
from tokenmill.cli.demo import demo
from tokenmill.cli.export import export
from tokenmill.cli.find import find
from tokenmill.cli.inspect import inspect, verify
from tokenmill.cli.list import list_loaders
from tokenmill.cli.merge import merge, merge_expanded
from tokenmill.cli.mix import mix
from tokenmill.cli.overlap import overlap
from tokenmill.cli.pack import pack
from tokenmill.cli.preprocess import preprocess
from tokenmill.cli.push import push
from tokenmill.cli.show import show
from tokenmill.cli.train_tokenizer import train_tokenizer
from tokenmill.errors import TokenmillError, UsageError
from tokenmill.report import log, printable

_SECTIONS: dict[str, list[click.Command]] = {
    "Prepare": [demo, list_loaders, build, train_tokenizer, mix, pack],
    "Clean": [annotate, train_scorer, select, dedup, decontaminate, overlap],
    "Look": [inspect, verify, show, find],
    "Publish": [export, merge, push],
    "Old scripts": [preprocess, merge_expanded],
}


def _refuse_repeats(ctx: click.Context, command: click.Command, words: list[str]) -> None:
    """Refuse a flag that takes one value and is given twice, of which click would keep the last."""
    parser = command.make_parser(click.Context(command, ctx, resilient_parsing=True))
    _, _, given = parser.parse_args(list(words))
    for option, count in Counter(given).items():
        takes_one = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
        if takes_one and count > 1:
            raise UsageError(
                f"{option.opts[0]} is given {count} times, and takes one value. Give it once."
            )


class _Program(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            _refuse_repeats(ctx, command, words)
        return name, command, words

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{one.name:{width}}", one.get_short_help_str(100)) for one in commands]
                )

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)  # click's own 1 would pass for bad data


@click.group(
    cls=_Program,
    commands=[command for section in _SECTIONS.values() for command in section],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="tokenmill %(version)s")
def app() -> None:
    """Tokenise once. Choose context size, mix and number of GPUs when reading."""


class _Notes(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return prefix + printable(record.getMessage())


def _fail(message: str, status: int) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(status)


def _out_of_memory(detail: str) -> str:
    return (
        f"Out of memory{f' ({detail})' if detail else ''}. Give this command more memory, or less "
        "to do at once: fewer --workers, or a part of the data (--tokens, --source, --split)."
    )


def _collect_garbage_rarely() -> None:
    """Skip most collections during imports, and those at exit: they free nothing in 0.3 s."""
    gc.set_threshold(200_000, 10, 10)
    atexit.register(gc.freeze)


def main() -> None:
    _collect_garbage_rarely()
    handler = logging.StreamHandler()
    handler.setFormatter(_Notes())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no command multiplies matrices
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # decoded text must not crash an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tokenmill")
    except TokenmillError as error:
        _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except MemoryError as error:  # NumPy's and Arrow's too, which say how much they asked for
        _fail(_out_of_memory(str(error)), 1)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            _fail(_out_of_memory(""), 1)
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
