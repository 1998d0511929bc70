"""`tokenmill show`."""

from typing import Any

import click

import tokenmill
from tokenmill.cli.flags import option, switch
from tokenmill.report import printable


@click.command()
@click.argument("path", metavar="PATH...", nargs=-1, required=True)
@option("--document I", "Show this document.")
@option("--offset N", "Show what begins at this token.")
@option("--state FILE", "A stream's state, as JSON.")
@option("--step N", "Show this step's rows. Default: the last before the state.")
@option("--tokens N", "At most this many tokens a passage.")
@switch("--ids", "Print ids rather than text.")
@option("--tokenizer NAME_OR_PATH", "For data that does not hold its own.")
@option("--split NAME", "Default: train.")
@option("--source NAME", "Only this source.")
@option("--dtype D", "The width of a headerless file's ids.")
@option("--eos-id ID", "Ends each document, in data with no index.", type=int)
@switch("--partial", "Use the complete blocks of a partial zarr array.")
def show(path: tuple[str, ...], **flags: Any) -> None:
    """Print a document, the text at an offset, or the rows of a training step.

    PATH is token files. With --state, it is all that the stream read.
    """
    click.echo(printable(tokenmill.show(list(path), **flags)))
