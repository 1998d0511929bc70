"""`tokenmill export`."""

import os
from typing import TYPE_CHECKING, Any

import click

import tokenmill
from tokenmill.cli.flags import argument, option, switch
from tokenmill.cli.pairs import pairs, typed_pairs
from tokenmill.report import printable

if TYPE_CHECKING:
    from tokenmill.exporters.options import Written

_FILES_SHOWN = 6

drop_mask = switch("--drop-mask", "Write data that has a loss mask without it.")


class _FormatOption(click.Option):
    """`--format`, whose help lists the writers. They are slow to import, so only the help does."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from tokenmill.exporters.table import OUTPUT_FORMATS

        self.help = ", ".join(writer.name for writer in OUTPUT_FORMATS) + "."
        return super().get_help_record(ctx)


@click.command()
@click.argument("path")
@option("--format F", "", required=True, cls=_FormatOption)
@option("--out OUT", "A file (raw, jsonl), a prefix (megatron), else a folder.", required=True)
@option("--split NAME", "Export only this split.")
@option("--source NAME", "Export only this source.")
@option("--weight NAME=W", "A source's share of the tokens.", multiple=True)
@option("--tokens N", "Take a sample of whole documents that reaches this many.")
@switch(
    "--shuffle", "Shuffle the documents. The default for llmc, datatrove, --tokens and weights."
)
@switch("--in-order", "Never shuffle: take the first documents, in their stored order.")
@option("--seed S", "Chooses the shuffle.", default=0)
@drop_mask
@option("--name N", "What to call the files in OUT.")
@option("--shard-tokens N", "The most in one file (llmc: 100M by default).")
@option("--dtype D", "The output's width: uint16 or uint32.")
@option("--input-dtype D", "The width of a headerless input's ids.")
@option("--eos-id ID", "Ends each document, if the input has no index.", type=int)
@option("--data-dir DIR", "Where the data is, if PATH is a loader.")
@argument
@switch("--trust-remote-code", "Run the loader script that PATH names.")
@option("--tokenizer NAME_OR_PATH", "For a loader of text. jsonl: for tokens that name none.")
@switch("--partial", "Take the complete row blocks of a partial zarr copy.")
@option("--row-length N", "zarr: tokens in a row (65536 by default).")
@option("--config C", "parquet: 1k, documents... Or a plain script's own.", multiple=True)
@option("--overlong RULE", "parquet: drop, truncate or split conversations longer than a row.")
@option("--columns hf", "parquet: write input_ids and labels.")
@switch("--prune", "parquet: delete the splits and configs that this does not name.")
def export(**flags: Any) -> None:
    """Write tokens in the format that a trainer reads.

    PATH is a built dataset, any token files, loaders/<name>, a recipe file, or a loader script or
    its folder.
    """
    flags["weight"] = pairs("--weight", flags["weight"])
    flags["argument"] = typed_pairs("--argument", flags["argument"])
    print_written(tokenmill.export(**flags), as_text=flags["format"] == "jsonl")


def print_written(written: "Written", *, as_text: bool = False) -> None:
    documents = "" if written.documents is None else f" in {written.documents:,} documents"
    tokens = f"{written.tokens:,} {written.dtype} tokens"
    if as_text:
        tokens = f"the text of {written.tokens:,} tokens"
    lines = [f"Wrote {tokens}{documents}."]
    for split, sources in written.splits.items():
        total = sum(sources.values())
        shares = ", ".join(f"{name} {size / (total or 1):.1%}" for name, size in sources.items())
        lines.append(f"  {split}: {total:,}" + (f" ({shares})" if len(sources) > 1 else ""))
    lines += written.files[:_FILES_SHOWN]
    if more := written.files[_FILES_SHOWN:]:
        lines.append(f"and {len(more):,} more in {os.path.commonpath(written.files)}")
    print(printable("\n".join(lines)))
