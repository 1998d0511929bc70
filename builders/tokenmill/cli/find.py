"""`tokenmill find`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from tokenmill.cli.flags import as_json, option, reading_tokens
from tokenmill.counts import parse_count
from tokenmill.report import columns_in_brief, plain, printable

if TYPE_CHECKING:
    from tokenmill.api.find import Hit

_STEPS_SHOWN = 12


@click.command()
@click.argument("path", metavar="PATH...", nargs=-1, required=True)
@click.argument("text")
@option("--state FILE", "A stream's state, as JSON: also say which steps read each hit.")
@option("--steps N", "Among the first N steps. Default: those before the state's.")
@option("--limit N", "Stop after this many hits.")
@option("--tokenizer NAME_OR_PATH", "For data that does not hold its own.")
@option("--split NAME", "Default: train.")
@option("--source NAME", "Only this source.")
@as_json
@reading_tokens
def find(path: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Find a text, and the steps that trained on it.

    PATH is token data or a view. With --state, it is all that the stream read. TEXT is matched
    exactly, from word edge to word edge, however it was tokenised.
    """
    from tokenmill.api.find import hits

    found, count = hits(list(path), **flags), 0
    for count, hit in enumerate(found, 1):
        if as_json:
            click.echo(f"{',' if count > 1 else '['}\n{json.dumps(plain(asdict(hit)))}", nl=False)
        else:
            click.echo(printable("\n".join(_lines(hit, flags["state"] is not None))))
    if as_json:
        click.echo("\n]" if count else "[]")
    elif flags["limit"] is not None and count == parse_count(flags["limit"], "--limit"):
        click.echo(f"Stopped at the --limit of {count:,}. There may be more.")
    else:
        places = "place" if count == 1 else "places"
        click.echo(f"Found in {count:,} {places}." if count else "Not found.")


def _lines(hit: "Hit", has_state: bool) -> Iterator[str]:
    document = "" if hit.document is None else f", document {hit.document}"
    yield f"=== source {hit.source}{document}, tokens {hit.offset} to {hit.stop}"
    if hit.columns:
        yield f"    {columns_in_brief(hit.columns)}"
    yield f"    {' '.join(hit.text.split())}"
    for visit in hit.steps[:_STEPS_SHOWN]:
        yield f"    step {visit.step}, row {visit.row}{'' if visit.whole else ' (a part of it)'}"
    if len(hit.steps) > _STEPS_SHOWN:
        yield f"    and {len(hit.steps) - _STEPS_SHOWN:,} more, which --json lists"
    if has_state and not hit.steps:
        yield "    none of these steps read it"
