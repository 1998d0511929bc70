"""`tokenmill train-tokenizer`."""

from typing import Any

import click

import tokenmill
from tokenmill.cli.flags import (
    encoding,
    file_splits,
    option,
    quoting,
    recipe,
    separator,
    sources,
    switch,
)
from tokenmill.cli.pairs import grouped, pairs


@click.command()
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@option("--out DIR", "The folder for the tokenizer's files.", required=True)
@option("--vocab-size N", "Ids in all, special tokens included.", required=True)
@option("--sample-bytes N", "The most text to train on; it is held in memory.", default="200M")
@option(
    "--pattern P",
    "How text is split: qwen3.5, qwen2, llama3, nanochat, o200k, nemotron, gpt2, or a regex.",
    default="qwen3.5",
)
@option("--special-token T", "A special token besides <|endoftext|>.", multiple=True)
@sources
@option("--weight NAME=W", "A source's share of the sample.", multiple=True)
@recipe
@option("--subset S", "The part of a Hub repo's data: sample-10BT.")
@option("--config C", "The same as --subset.")
@switch("--partial", "Read a copy from which numbered files are missing.")
@switch("--train-on-all", "Train on files named val or test too.")
@option("--data-dir DIR", "Where a recipe's data is.")
@file_splits
@option("--val-ratio R", "As for `build`, whose validation documents are left out.", default=0.01)
@option("--text-field F", "The field of text, if not `text`: a.b.")
@separator
@encoding
@quoting
@option("--on-error fail|skip", "`skip` drops damaged input, with a warning. Default: fail.")
@switch("--overwrite", "Replace a tokenizer that is already there.")
def train_tokenizer(**flags: Any) -> None:
    """Train a byte-level BPE on a sample of text.

    The sample has the mix's proportions. An INPUT is a file, folder, glob, URL, or hf://datasets/OWNER/NAME[@REV].
    """
    flags["source"] = grouped("--source", flags["source"])
    flags["weight"] = pairs("--weight", flags["weight"])
    print(tokenmill.train_tokenizer(**flags))
