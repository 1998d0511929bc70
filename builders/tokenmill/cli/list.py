"""`tokenmill list`."""

import json

import click

import tokenmill
from tokenmill.cli.flags import switch
from tokenmill.report import table


@click.command("list")
@switch("--json", "Print all that is known of each, as JSON.")
def list_loaders(**flags: bool) -> None:
    """Show the bundled loaders."""
    loaders = tokenmill.list_loaders()
    if flags["json"]:
        print(json.dumps(loaders, indent=2))
        return
    rows = [
        (
            each["path"],
            each["kind"],
            (each["license"] or "") + (" (gated)" if each["gated"] else ""),
            each["title"],
        )
        for each in loaders.values()
    ]
    print(table([("loader", "holds", "licence", "what it is"), *rows], left=4))
    print("\nFor descriptions, repos, the fields worth keeping and where each card is, add --json.")
