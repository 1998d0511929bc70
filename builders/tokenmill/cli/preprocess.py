"""`tokenmill preprocess`."""

from typing import Any

import click

import tokenmill
from tokenmill.cli.flags import option
from tokenmill.report import printable


@click.command()
@option(
    "--input FILE",
    "Text; a line <|endoftext|> ends a document.",
    default="data/raw/hindi_corpus.txt",
)
@option("--output_dir --output-dir DIR", "Where the files go.", default="data")
@option(
    "--tokenizer NAME_OR_PATH", "Loaded as AutoTokenizer loads it.", default="sarvamai/sarvam-1"
)
@option("--val_ratio --val-ratio R", "The share of tokens for val.bin.", default=0.01)
@option("--batch_size --batch-size N", "Only recorded in preprocess_meta.txt.", default=4096)
@option("--eos TOKEN", "Ends each document, if the tokenizer has no EOS.")
@option("--encoding NAME", "The text's encoding, if it is not UTF-8 or UTF-16.")
def preprocess(**flags: Any) -> None:
    """Turn one text file into uint32 train.bin and val.bin."""
    print(printable("\n".join(tokenmill.preprocess(**flags))))
