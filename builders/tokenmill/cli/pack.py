"""`tokenmill pack`."""

from typing import Any

import click

import tokenmill
from tokenmill.cli.flags import option
from tokenmill.report import printable, table


@click.command()
@click.argument("path", metavar="PATH...", nargs=-1, required=True)
@option("--context-size N", "Tokens a row. May be repeated.", multiple=True, required=True)
@option("--packing P", "best-fit, documents, windows or concat.", default="best-fit")
@option("--overlong RULE", "drop, truncate or split: for conversations longer than a row.")
@option("--cache-dir DIR", "Where the result is kept. Default: the usual cache.")
@option("--split NAME", "Default: train.")
@option("--source NAME", "Only this source.")
@option("--dtype D", "The width of a headerless file's ids.")
@option("--eos-id ID", "Ends each document, in data with no index.", type=int)
def pack(path: tuple[str, ...], **flags: Any) -> None:
    """Pack documents into rows before a run starts.

    PATH is token files. Give TokenStream the same packing, context size and cache folder.
    """
    lines = [
        [name, f"{size:,}", f"{rows:,}"]
        for name, by_size in tokenmill.pack(list(path), **flags).items()
        for size, rows in by_size.items()
    ]
    click.echo(printable(table([["source", "context", "rows"], *lines])))
