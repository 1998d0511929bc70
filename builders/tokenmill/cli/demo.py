"""`tokenmill demo`."""

import click

import tokenmill
from tokenmill.cli.flags import option


@click.command()
@option("--out DIR", "Where to put what it makes.", default="tokenmill-demo")
def demo(out: str) -> None:
    """Try everything on Python's own source and docs, offline."""
    print(tokenmill.demo(out))
