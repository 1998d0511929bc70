"""The commands that write a view, and the one that trains a scorer for `annotate`."""

import json
from collections.abc import Callable
from typing import Any

import click

import tokenmill
from tokenmill.cli.flags import as_json, option, reading_tokens, spreading, switch
from tokenmill.cli.pairs import pairs

_TOKENIZER = option("--tokenizer NAME_OR_PATH", "For data that does not hold its own.")


def _joining(command: Callable[..., None]) -> Callable[..., None]:
    on = "The column that matches its rows to documents, or COLUMN = SQL."
    command = option("--encoding E", "That of the joined file, if it is not Unicode.")(command)
    command = option("--on COLUMN", on, multiple=True)(command)
    return option("--join FILE", "More columns: Parquet, CSV or JSON, or a folder of it.")(command)


def _to_a_view(command: Callable[..., None]) -> Callable[..., None]:
    command = switch("--overwrite", "Replace a different view that is at --out.")(command)
    command = option("--out VIEW", "The view's folder.", required=True)(command)
    return click.argument("path", metavar="PATH...", nargs=-1, required=True)(command)


@click.command()
@_to_a_view
@switch("--signals", "Add the quality signals, and flaw: the first published rule that is broken.")
@option("--scorer NAME=DIR", "Add the score of a model from `train-scorer`.", multiple=True)
@option(
    "--function NAME=MODULE:FUNCTION",
    "Add what your function gives. It takes a list of texts, and gives a value for each.",
    multiple=True,
)
@switch("--keep-finished", "Keep a stopped run's work, although its function has changed.")
@_joining
@_TOKENIZER
@spreading
@reading_tokens
def annotate(scorer: tuple[str, ...], function: tuple[str, ...], **flags: Any) -> None:
    """Add columns: quality signals, scores, or your own values.

    PATH is token data or a view. Every split gets the columns, and `select` can then name them.
    Run it again to resume.
    """
    flags |= {"scorer": pairs("--scorer", scorer), "function": pairs("--function", function)}
    print(tokenmill.annotate(**flags))


@click.command("train-scorer")
@click.argument("path", metavar="[PATH]...", nargs=-1)
@option("--out DIR", "The scorer's folder.", required=True)
@option("--label SQL", "What to learn of PATH: a number, or true or false. Nulls are left out.")
@option("--good PATH", "Token data to score high.", multiple=True)
@option("--bad PATH", "Token data to score low.", multiple=True)
@option("--tokens N", "Learn from a sample of at most this many tokens; 30M by default.")
@_joining
@_TOKENIZER
@as_json
@reading_tokens
def train_scorer(as_json: bool, **flags: Any) -> None:
    """Fit a quality model over ids, for annotate to apply.

    Pass PATH with --label, or else --good with --bad. It reports its quality on held-out examples.
    """
    scorer = tokenmill.train_scorer(**flags)
    print(json.dumps(scorer.report, indent=1) if as_json else scorer)


@click.command()
@_to_a_view
@option("--where SQL", "Keep the documents of which this is true.", multiple=True)
@option("--group-by SQL", "Make a source of each value that this gives.")
@option("--order-by SQL", "Put the documents in this order: 'repo, path DESC'.")
@option("--concat-by SQL", "Make one document of those that share this key.")
@option("--repeat SQL", "Give each document this many times. A fraction is drawn.")
@_joining
@option("--skip RANGES.jsonl", "Drop the documents that `overlap` found.", multiple=True)
@option("--tokens N", "Then keep a sample of this many tokens: 400M.")
@option("--seed S", "Chooses the sample, or the fractions of --repeat; 0 by default.")
@switch("--keep-validation", "Leave every split but train as it is.")
@_TOKENIZER
@reading_tokens
def select(**flags: Any) -> None:
    """Filter, regroup, arrange or sample documents, with no copy.

    PATH is token data or a view. The SQL may name the columns that `build --keep` stored, and
    split, source, document, tokens (the document's length) and text.
    """
    print(tokenmill.select(**flags))


@click.command()
@_to_a_view
@option("--against PATH", "Also remove what this old data holds.", multiple=True)
@switch("--exact", "Remove only documents that have the same ids.")
@option("--threshold T", "The similarity at which a document goes; 0.8 by default.", type=float)
@option("--prefer SOURCE", "Keep this source's copy.", multiple=True)
@switch("--passages", "Cut repeated passages out of documents, instead of removing duplicates.")
@option("--min-tokens N", "The shortest run that counts as a repeat; 50 by default.")
@option("--spare SOURCE", "Cut no passage from this source.", multiple=True)
@_TOKENIZER
@spreading
@reading_tokens
def dedup(**flags: Any) -> None:
    """Remove exact and near duplicates. Run it again to resume.

    PATH is token data or a view. Line ends, wrapping and case do not matter. A training document
    that matches a held-out one goes too.
    """
    print(tokenmill.dedup(**flags))


class _AgainstSeveral(click.Command):
    """`--against a b`, as a shell's glob gives it, is `--against a --against b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelt: list[str] = []
        for word in args:
            if spelt[-2:-1] == ["--against"] and not word.startswith("-"):
                spelt.append("--against")
            spelt.append(word)
        return super().parse_args(ctx, spelt)


@click.command(cls=_AgainstSeveral)
@_to_a_view
@option(
    "--against INPUT...",
    "Benchmarks: files, folders, globs or hf://datasets/OWNER/NAME.",
    multiple=True,
    required=True,
)
@option("--text-field F", "Seek only this field; by default all but metadata.", multiple=True)
@_TOKENIZER
@as_json
@spreading
@reading_tokens
def decontaminate(as_json: bool, **flags: Any) -> None:
    """Remove the documents that quote an item of a benchmark.

    PATH is token data or a view. A document goes if it holds all or much of a text, or a short
    question with its answers. Case, punctuation and spacing do not matter.
    """
    view = tokenmill.decontaminate(**flags)
    print(json.dumps(view.report, indent=1) if as_json else view)
