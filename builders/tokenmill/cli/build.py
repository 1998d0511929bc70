"""`tokenmill build`."""

from typing import Any

import click

import tokenmill
from tokenmill.cli.flags import (
    SectionedCommand,
    argument,
    encoding,
    file_splits,
    option,
    quoting,
    recipe,
    separator,
    sources,
    switch,
)
from tokenmill.cli.pairs import grouped, pairs, typed_pairs

_SECTIONS = {
    "Output": "--out",
    "Tokenizer": "--tokenizer",
    "Sources": "--source",
    "Size and splits": "--tokens",
    "Reading text": "--text-field",
    "Conversations": "--messages",
    "Reading ids": "--eos-id",
    "Running": "--workers",
}


@click.command(cls=SectionedCommand, sections=_SECTIONS)
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@option("--out DIR", "The dataset's folder, local or in a bucket.", required=True)
@switch("--overwrite", "Replace the dataset, once the new one is whole.")
@switch("--dry-run", "Estimate tokens, download and disk; write nothing.")
@option("--dtype D", "uint16 or uint32; the narrowest by default.")
@option("--shard-tokens N", "The most tokens in a shard.", default="100M")
@option("--tokenizer NAME_OR_PATH", "A Hub name, folder or tokenizer.json.")
@option("--eos TOKEN", "The token that ends each document.")
@switch("--bos", "Start each document with BOS, whatever the tokenizer does.")
@switch("--no-bos", "Add no BOS, though the tokenizer's template has one.")
@switch("--no-eos", "Add no EOS. With --bos, a BOS alone parts the documents.")
@option("--allow-special TOKEN", "Store this token as its id, wherever it is spelt.", multiple=True)
@sources
@option("--weight NAME=W", "A source's share of the tokens.", multiple=True)
@recipe
@option("--subset S", "The part of a loader's or a Hub repo's data: sample-10BT.")
@option("--config C", "A loader's config, such as 16k; or a subset.")
@option("--data-dir DIR", "Where a loader's or recipe's data is.")
@argument
@switch("--trust-remote-code", "Let a loader script of your own run.")
@switch("--partial", "Read a copy from which numbered files are missing.")
@option("--tokens N", "Stop at this many training tokens: 400M.")
@switch("--in-order", "With --tokens, take the start of the input, not a sample.")
@option("--val-ratio R", "The share of documents for validation; 0 for none.", default=0.01)
@option("--val-tokens N", "The most validation tokens (10M from holdouts).")
@switch("--train-on-all", "Train on files named val or test too.")
@file_splits
@option("--text-field F", "The field of text or ids, if not `text`: a.b.")
@option("--keep [NAME=]FIELD", "Store a field as a column; '*' keeps every other.", multiple=True)
@separator
@encoding
@quoting
@option("--on-error fail|skip", "`skip` drops damaged input, and records it. Default: fail.")
@option("--messages FIELD", "The field of conversations, in place of text.")
@option("--prompt FIELD", "A field of the prompt, which is not trained on.", multiple=True)
@option("--completion FIELD", "The field of the answer to --prompt.")
@option("--chat-template FILE|none", "A Jinja template; the tokenizer's by default.")
@option("--allow-dropped NAME", "Accept that conversations lose this.", multiple=True)
@option("--eos-id ID", "Ends each document, in token files with no index.", type=int)
@switch("--add-eos", "Add the EOS to documents of ids that lack it.")
@option("--workers N", "Processes; one for every four cores by default.", type=int)
@option("--ray ADDRESS", "Run on a Ray cluster.")
@option("--part I/N", "Build one share, for a job array; I from 0.")
def build(**flags: Any) -> None:
    """Turn text or token ids into shards. Run it again to resume.

    An INPUT is a file, folder, glob, URL, hf://datasets/OWNER/NAME[@REV], loaders/<name>, or a
    loader script. A dataset or a view is copied, or retokenised if --tokenizer is another.
    """
    from tokenmill.memory import tune_for_tokenising  # it imports NumPy

    flags["source"] = grouped("--source", flags["source"])
    flags["weight"] = pairs("--weight", flags["weight"])
    flags["argument"] = typed_pairs("--argument", flags["argument"])
    flags["bos"] = flags["bos"] or None  # without the flag, the tokenizer decides
    tune_for_tokenising()
    print(tokenmill.build(**flags))
