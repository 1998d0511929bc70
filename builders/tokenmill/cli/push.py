"""`tokenmill push`."""

from typing import Any

import click

import tokenmill
from tokenmill.cli.flags import argument, option, switch
from tokenmill.cli.pairs import typed_pairs
from tokenmill.report import log, printable


@click.command()
@click.argument("path")
@click.argument("repo_id")
@option("--config C", "Also write Parquet: 1k, 16k, documents.", multiple=True)
@option("--overlong RULE", "drop, truncate or split conversations longer than a Parquet row.")
@option("--columns hf", "Parquet holds input_ids and labels.")
@switch("--public", "Let anyone read it. A public repository is refused without this.")
@switch("--private", "Keep it private, which is the default.")
@switch("--prune", "Delete the splits and configs of earlier pushes that this does not name.")
@switch("--dry-run", "List what would change.")
@option("--tokenizer NAME_OR_PATH", "For data that does not have its own.")
@option("--dtype D", "The width of a headerless input's ids.")
@option("--eos-id ID", "Ends each document, if the input does not say.", type=int)
@switch("--no-eos", "Push ids that have no index and no EOS, without documents.")
@option("--split NAME", "Push only this split.")
@option("--source NAME", "Push only this source.")
@option("--data-dir DIR", "Where a loader's data is.")
@argument
@switch("--trust-remote-code", "Run the loader script that PATH names.")
def push(**flags: Any) -> None:
    """Publish a dataset on the Hugging Face Hub. Run it again to resume.

    PATH is a built dataset, any token files, loaders/<name>, a recipe file, or a loader script or
    its folder. REPO_ID is OWNER/NAME.
    """
    flags["argument"] = typed_pairs("--argument", flags["argument"])
    pushed = tokenmill.push(**flags)
    changes = {"add": pushed.added, "replace": pushed.replaced, "remove": pushed.removed}
    counts = ", ".join(f"{len(names):,} to {verb}" for verb, names in changes.items())
    if flags["dry_run"]:
        for verb, names in changes.items():
            for name in names:
                print(f"{verb:8}{printable(name)}")
        print(f"Dry run on {pushed.url}: {counts}, {pushed.unchanged:,} unchanged.")
    else:
        done = "%d files added, %d replaced, %d removed, %d unchanged."
        log.info(done, *map(len, changes.values()), pushed.unchanged)
        print(pushed.url)
