"""How a flag is declared, and the flags that more than one command has."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def option(usage: str, help: str, **settings: Any) -> Decorator:
    """Declare a flag that takes a value. `usage` is written as the help shows it: `--out DIR`."""
    *spellings, value = usage.split()
    return click.option(*spellings, metavar=value, help=help, show_default=True, **settings)


class SectionedCommand(click.Command):
    """A command whose help lists its flags under titles. `sections` has the first flag of each."""

    def __init__(self, *given: Any, sections: dict[str, str], **settings: Any) -> None:
        super().__init__(*given, **settings)
        self._titles = {first: title for title, first in sections.items()}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        title, sections = "Options", dict[str, list[tuple[str, str]]]()
        for param in self.get_params(ctx):
            title = self._titles.get(param.opts[0], title)
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def switch(name: str, help: str) -> Decorator:
    return click.option(name, is_flag=True, help=help)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
sources = option("--source NAME=PATH", "A named input.", multiple=True)
recipe = option("--recipe gpt-u|FILE.toml", "Take sources and weights from it.")
file_splits = option("--file-splits F", "A saved split of a recipe's files.")
separator = option(
    "--separator LINE",
    "The line that ends a document in plain text; inline:TEXT to split inside lines too, "
    "or none to keep each file whole.",
)
encoding = option("--encoding E", "For text that is not UTF-8 or UTF-16: cp1252.")
quoting = option("--quoting csv|none", "Whether quotes in CSV or TSV enclose a field.")
argument = option("--argument NAME=VALUE", "For the loader: partial=true.", multiple=True)


def reading_tokens(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags for the facts that other tools' token files may not state."""
    command = switch("--partial", "Use the complete row blocks of a partial zarr array.")(command)
    command = option("--eos-id ID", "For data that does not state its EOS.", type=int)(command)
    return option("--dtype D", "The width of a headerless file's ids.")(command)


def spreading(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that say where a scan of the data runs."""
    command = option("--part I/N", "Do one share, for a job array; I from 0.")(command)
    command = option("--ray ADDRESS", "Run on a Ray cluster.")(command)
    return option("--workers N", "Processes; every core is used by default.", type=int)(command)
