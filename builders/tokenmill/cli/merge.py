"""`tokenmill merge` and `tokenmill merge-expanded`."""

from collections.abc import Sequence
from typing import Any

import click

import tokenmill
from tokenmill.cli.export import drop_mask, print_written
from tokenmill.cli.flags import option, switch


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@option("--out FILE", "The .bin to write.", required=True)
@option("--skip PATH=RANGES.jsonl", "Leave these ranges out of an input.", multiple=True)
@option("--repeat PATH=N", "Write an input N times.", multiple=True)
@option("--expect-tokens N", "Write nothing unless the total is exactly this.")
@option("--split NAME", "Take this split of each input.")
@option("--source NAME", "Take only this source of each input.")
@option("--dtype D", "The width of headerless inputs' ids.")
@option("--eos-id ID", "Find the documents of inputs that have no index.", type=int)
@drop_mask
def merge(paths: Sequence[str], **flags: Any) -> None:
    """Join token files, with skips and repeats.

    Each PATH is token data. They are written in order. To shuffle or mix by weight, use `export`.
    """
    times = _by_path(flags["repeat"], paths, "--repeat")
    if twice := [path for path, counts in times.items() if len(counts) > 1]:
        raise click.BadParameter(f"{twice[0]!r} is given twice.", param_hint="--repeat")
    flags["repeat"] = {path: counts[0] for path, counts in times.items()}
    flags["skip"] = _by_path(flags["skip"], paths, "--skip")
    print_written(tokenmill.merge(paths, **flags))


@click.command()
@option("--corpus FILE", "The base corpus, uint16.", required=True)
@option("--fineweb FILE", "FineWeb-Edu, uint16.", required=True)
@option("--openstax FILE", "OpenStax, uint16.", required=True)
@option("--overlap FILE", "The ranges to leave out of FineWeb.", required=True)
@option("--out FILE", "The .bin to write.", required=True)
@option("--os-repeat N", "How many times OpenStax is written.", default=4)
@switch("--strict", "Refuse parts whose counts are not the published ones.")
def merge_expanded(**flags: Any) -> None:
    """Write the GoLLeM-v5 expanded corpus from its parts."""
    print_written(tokenmill.merge_expanded(**flags))


def _by_path(pairs: Sequence[str], paths: Sequence[str], flag: str) -> dict[str, list[str]]:
    """Split each PATH=VALUE. Either side may hold `=`, so an input's own spelling decides."""
    found: dict[str, list[str]] = {}
    for pair in pairs:
        spelled = [path for path in paths if pair.startswith(f"{path}=")]
        path = max(spelled, key=len, default=pair.partition("=")[0])
        if not path or not (value := pair[len(path) + 1 :]):
            raise click.BadParameter(f"{pair!r} is not PATH=VALUE.", param_hint=flag)
        found.setdefault(path, []).append(value)
    return found
