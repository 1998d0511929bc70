"""`tokenmill inspect` and `tokenmill verify`, and how a description is laid out for people."""

import json
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

import tokenmill
from tokenmill.cli.flags import Decorator, as_json, option, reading_tokens, spreading
from tokenmill.report import printable, table
from tokenmill.splits import TRAIN

_BAR = 32
_COLUMNS = 96


def _reading(command: Callable[..., None]) -> Callable[..., None]:
    declared: list[Decorator] = [
        click.argument("paths", metavar="PATH...", nargs=-1, required=True),
        option("--split NAME", "Only this split."),
        option("--source NAME", "Only this source."),
        option("--tokenizer NAME_OR_PATH", "For data that does not hold its own."),
        reading_tokens,
    ]
    for declare in reversed(declared):
        command = declare(command)
    return command


@click.command()
@_reading
@as_json
@option("--html FILE", "Also write it as a page, with more detail.")
def inspect(paths: Sequence[str], as_json: bool, **flags: Any) -> None:
    """Say what token data holds.

    It gives the format, counts, document lengths and a sample. PATH is a file, prefix, folder,
    glob or URL.
    """
    found = tokenmill.inspect(paths, **flags)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    text = "\n".join(_positions(found) if found["format"] == "binpack" else _tokens(found))
    encoding = sys.stdout.encoding or "utf-8"
    text = text if encoding.lower().startswith("utf") else text.replace("█", "#")
    text += f"\n\nWrote {flags['html']}." if flags["html"] else ""
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


@click.command()
@_reading
@option("--vocab-size N", "For data that does not state its vocabulary.")
@spreading
def verify(paths: Sequence[str], **flags: Any) -> None:
    """Read all of the data, and report what is wrong.

    It finds damage, and what would ruin a training run. PATH is a file, prefix, folder, glob
    or URL.
    """
    found = tokenmill.verify(paths, **flags)
    if flags["part"] is not None:
        print(found["summary"])
        return
    counts = [f"{found[noun]:,} {noun}" for noun in ("tokens", "documents") if found[noun]]
    print(f"ok: {' in '.join(counts)}. Checked: {', '.join(found['checked'])}.")


def _tokens(found: dict[str, Any]) -> Iterator[str]:
    eos, likely = found["eos_id"], found["likely_eos"]
    if likely:
        eos = f"not stated; probably {likely['id']} ({likely['because']})"
    yield found["location"]
    yield from _facts(
        {
            "format": f"{found['format']} ({found['evidence']})",
            "dtype": found["dtype"],
            "tokenizer": found["tokenizer"],
            "vocabulary": found["vocab_size"] and f"{found['vocab_size']:,}",
            "EOS": "not stated" if eos is None else eos,
            "rows": found["row_length"] and f"{found['row_length']:,} tokens each",
        }
    )
    yield ""
    yield _counts(found)
    if view := found.get("view"):
        yield "\nMade by"
        for command, removed in zip(view["commands"], view["removed_by"], strict=True):
            yield f"  {command}"
            for why, gone in (removed or {}).items() if len(view["commands"]) > 1 else ():
                yield f"    removed for {why}: {gone['documents']:,}, of {gone['tokens']:,} tokens"
        rows = [[why, *(f"{n:,}" for n in gone.values())] for why, gone in view["removed"].items()]
        if rows:
            yield from ["", table([["removed for", "documents", "tokens"], *rows])]
    if columns := found.get("columns"):
        yield "\nColumns, with the first document's values"
        rows = [[name, one["type"], f"{one['first']!r:.60}"] for name, one in columns.items()]
        yield table(rows, left=3)
    if (lengths := found["lengths"]) and not found["row_length"]:
        yield f"\nDocument lengths in tokens ({lengths['basis']})"
        yield from _histogram(lengths["bins"])
    sample = found["sample"]
    if sample["text"] is None:
        yield "\nFirst ids (--tokenizer decodes them)"
        yield from _wrapped(" ".join(map(str, sample["ids"][:32])))
    else:
        yield f"\nFirst {len(sample['ids'])} tokens"
        yield from _wrapped(sample["text"])
    if found["notes"]:
        yield from ["", *found["notes"]]


def _counts(found: dict[str, Any]) -> str:
    def row(split: str, source: str, counts: dict[str, Any], whole: int | None) -> list[str]:
        tokens, documents, text = counts["tokens"], counts["documents"], counts.get("text_bytes")
        weight = weights.get(source) if whole and split == TRAIN else None
        return [
            split,
            source,
            f"{tokens:,}",
            f"{tokens / whole:.1%}" if whole else "",
            "" if weight is None else f"{weight / (sum(weights.values()) or 1):.1%}",
            "" if documents is None else f"{documents:,}",
            f"{tokens / documents:,.0f}" if documents else "",
            f"{text / tokens:.2f}" if text and tokens else "",
            f"{counts['target_share']:.1%}" if "target_share" in counts else "",
            "" if found["format"] in ("zarr", "view") else f"{counts['files']:,}",
        ]

    trained = found["splits"].get(TRAIN, {}).get("sources", {})
    weights = found["weights"] or {}
    if "view" in found:  # a view keeps the weight of a source that it has emptied
        weights = {name: weight for name, weight in weights.items() if name in trained}
    rows = []
    for split, counts in found["splits"].items():
        several = len(counts["sources"]) > 1
        for name, source in counts["sources"].items():
            shown = name if several or name != "default" else ""
            rows.append(row(split, shown, source, counts["tokens"] if several else None))
        if several:
            rows.append(row(split, "(all)", counts, None))
    if len(found["splits"]) > 1:
        rows.append(row("total", "", found, None))
    titles = "split,source,tokens,share,weight,documents,mean length,bytes/token,targets,files"
    columns = [cells for cells in zip(titles.split(","), *rows, strict=True) if any(cells[1:])]
    return table(list(zip(*columns, strict=True)), left=1 + (columns[1][0] == "source"))


def _positions(found: dict[str, Any]) -> Iterator[str]:
    sample = found["sample"]
    splits = ", ".join(f"{name} {one['documents']:,}" for name, one in found["splits"].items())
    yield found["location"]
    yield from _facts(
        {
            "format": "binpack (its BINPACK header)",
            "files": f"{found['files']:,}, of {found['bytes']:,} bytes",
            "positions": f"{found['documents']:,} ({splits})",
            "features": f"{found['features']:,}",
        }
    )
    yield f"\nIn a sample of {sample['positions']:,} positions"
    yield from _facts(
        {
            "features set": "{fewest_features} to {most_features}, mean {mean_features}".format_map(
                sample
            ),
            "targets": "{lowest_target} to {highest_target}".format_map(sample),
            "the first": " ".join(map(str, sample["first_indices"])),
        }
    )


def _facts(facts: dict[str, Any]) -> Iterator[str]:
    facts = {name: value for name, value in facts.items() if value is not None}
    width = max(map(len, facts))
    return (f"  {name:{width}}  {value}" for name, value in facts.items())


def _histogram(bins: list[dict[str, int]]) -> Iterator[str]:
    counts = [one["documents"] for one in bins]
    low, high = (max(len(f"{one[end]:,}") for one in bins) for end in ("from", "to"))
    for one, count in zip(bins, counts, strict=True):
        bar = "█" * -(-_BAR * count // max(counts))
        yield (
            f"  {one['from']:{low},} to {one['to']:{high},}  {bar:{_BAR}}  "
            f"{count:{len(f'{max(counts):,}')},}  {count / sum(counts):6.1%}"
        )


def _wrapped(text: str) -> Iterator[str]:
    lines = [part for line in text.split("\n") for part in textwrap.wrap(line, _COLUMNS) or [""]]
    return (f"  | {line}".rstrip() for line in lines[:12])
