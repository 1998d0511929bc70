"""`tokenmill overlap`."""

from typing import Any

import click

import tokenmill
from tokenmill.cli.flags import option
from tokenmill.report import printable


@click.command()
@click.argument("path")
@option("--out RANGES.jsonl", "Ranges that `merge --skip` takes.", required=True)
@option("--against PATH", "By default, PATH's validation split.")
@option("--ngram N", "Match on a shared run of N tokens, such as 13.")
@option("--eos-id ID", "Ends each document, if the data has no index.", type=int)
@option("--split NAME", "The split of PATH to compare.")
@option("--source NAME", "Compare only this source of PATH.")
@option("--against-split NAME", "The split of the other side to compare.")
@option("--dtype D", "The width of headerless inputs' ids.")
def overlap(**flags: Any) -> None:
    """Find the documents that also occur in other token data.

    PATH is the data whose documents are reported.
    """
    found = tokenmill.overlap(**flags)
    share = found.tokens / (found.scanned or 1)
    print(
        f"{found.documents:,} documents overlap: {found.tokens:,} of {found.scanned:,} tokens "
        f"({share:.2%}).\n{printable(found.file)}"
    )
