"""`tokenmill mix`."""

import json
from typing import Any

import click

import tokenmill
from tokenmill.cli.flags import as_json, option, reading_tokens
from tokenmill.cli.pairs import pairs


@click.command()
@click.argument("path", metavar="PATH...", nargs=-1, required=True)
@option("--tokens N", "The length of the run: 1T.", required=True)
@option("--max-passes P", "How often a source may be read; 4 by default.", default="4")
@option("--weight NAME=W", "A source's wanted weight; all are equal by default.", multiple=True)
@option("--context-size N", "Count a pass in rows of this length, as the run will.")
@option("--packing P", "The run's packing, if it is not the data's default.")
@option("--overlong RULE", "drop, truncate or split: for conversations longer than a row.")
@as_json
@reading_tokens
def mix(path: tuple[str, ...], weight: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Choose weights for a run, with a limit on repeats.

    PATH is token data or a view. --json prints what TokenStream takes as weights=.
    """
    found = tokenmill.mix(list(path), weight=pairs("--weight", weight), **flags)
    print(json.dumps(found, indent=1) if as_json else found)
