"""Write a dataset card from a manifest, so that the same dataset always gets the same card.

The generated text lies between two marker lines; `owner_text.py` replaces only that part of a card.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import zip_longest
from typing import Any, NamedTuple

from tokenmill.cards.escaping import code, fenced, prose, shell_word, table
from tokenmill.counts import format_bytes
from tokenmill.formats.manifest import CHAT_TEMPLATE, Manifest, StoredSource
from tokenmill.report import printable
from tokenmill.splits import TRAIN
from tokenmill.storage.hub_address import REPO_ID, HubAddress

BEGIN = "<!-- tokenmill:begin. Text up to the end marker is generated; write yours outside. -->"
END = "<!-- tokenmill:end -->"

# The Hub rejects a card whose `license` is not on its list, so others appear only in the text.
_LICENSES = {
    *("apache-2.0", "mit", "bsd", "bsd-2-clause", "bsd-3-clause", "mpl-2.0", "unlicense"),
    *("gpl", "gpl-2.0", "gpl-3.0", "lgpl-2.1", "lgpl-3.0", "agpl-3.0", "gfdl", "other"),
    *("cc0-1.0", "cc-by-2.0", "cc-by-3.0", "cc-by-4.0", "cc-by-sa-3.0", "cc-by-sa-4.0"),
    *("cc-by-nc-4.0", "cc-by-nc-sa-4.0", "cc-by-nd-4.0", "cc-by-nc-nd-4.0"),
    *("odc-by", "odbl", "pddl", "cdla-permissive-2.0", "cdla-sharing-1.0", "openrail"),
}
_LOSSES_SHOWN = 10


@dataclass(frozen=True)
class ParquetConfig:
    """One `datasets` config that is stored as Parquet."""

    name: str
    columns: tuple[str, ...]
    rows: dict[str, int]  # by split
    patterns: dict[str, str]  # by split: a glob of its files


class About(NamedTuple):
    """What a loader says of its data."""

    description: str = ""
    citation: str = ""
    homepage: str = ""
    license: str = ""
    tokenizer: str = ""  # named on the card even if its files could not be fetched


def render_card(
    manifest: Manifest,
    repo_id: str | None = None,
    configs: Sequence[ParquetConfig] = (),
    about: About = About(),  # noqa: B008
) -> str:
    """Write the README.md of a dataset. Without `repo_id`, its snippets run inside the folder."""
    if about.license:
        inputs = [replace(one, license=one.license or about.license) for one in manifest.inputs]
        manifest = replace(manifest, inputs=inputs)
    sections = [
        *_summary(manifest, repo_id, about),
        *_usage(manifest, repo_id, configs),
        *_contents(manifest),
        *_lengths(manifest),
        *_inputs(manifest),
        *_rebuilding(manifest),
        *_credit(about),
    ]
    body = "\n\n".join([BEGIN, *sections, END])
    return f"---\n{dump_yaml(_metadata(manifest, configs))}---\n\n{body}\n"


def dump_yaml(metadata: dict[str, Any]) -> str:
    import yaml  # a slow import

    return yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)


def _metadata(manifest: Manifest, configs: Sequence[ParquetConfig]) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "tags": ["tokenmill", "chess" if manifest.targets else "pretokenized"]
    }
    if not manifest.targets:
        metadata["task_categories"] = ["text-generation"]
    licenses = sorted({(entry.license or "").lower() for entry in manifest.inputs})
    if licenses and _LICENSES.issuperset(licenses):
        metadata["license"] = licenses[0] if len(licenses) == 1 else licenses
    if repos := sorted(
        {str(entry.repo) for entry in manifest.inputs if REPO_ID.fullmatch(entry.repo or "")}
    ):
        metadata["source_datasets"] = repos
    if not configs:
        return metadata | {"viewer": False}  # it would show the manifest as if that were the data
    metadata["configs"] = [
        {
            "config_name": config.name,
            "data_files": [{"split": s, "path": path} for s, path in config.patterns.items()],
            **({"default": True} if config is configs[0] else {}),
        }
        for config in configs
    ]
    return metadata


def _nouns(manifest: Manifest) -> tuple[str, str]:
    return ("features", "positions") if manifest.targets else ("tokens", "documents")


def _summary(manifest: Manifest, repo_id: str | None, about: About) -> Iterator[str]:
    tokens, documents = _nouns(manifest)
    shards = list(manifest.shards())
    kind = "Sparse positions" if manifest.targets else "Tokenised dataset"
    yield f"# {code(repo_id.split('/')[-1]) if repo_id else kind}"
    if description := prose(about.description):
        yield description
    yield (
        f"{sum(shard.tokens for shard in shards):,} {tokens} in "
        f"{sum(shard.documents for shard in shards):,} {documents}, stored as {manifest.dtype} "
        f"({format_bytes(sum(manifest.shard_files().values()))}). Made with tokenmill."
    )
    if manifest.targets:
        features = manifest.vocab_size or 0
        yield f"A position is its ascending indices among {features:,} features, and a target."
        return
    tokenizer = manifest.tokenizer_name or about.tokenizer
    facts = {
        "Tokenizer": tokenizer and code(tokenizer),
        "Tokenizer's content hash": manifest.tokenizer and code(manifest.tokenizer),
        "Vocabulary size": manifest.vocab_size and f"{manifest.vocab_size:,}",
        "EOS id": None if manifest.eos_id is None else str(manifest.eos_id),
    }
    yield "\n".join(f"- {name}: {value or 'not stated'}" for name, value in facts.items())
    if manifest.options.get("documents") == "unknown":
        yield "The input had no document bounds and no known EOS, so it is cut at fixed lengths."
    if manifest.verbatim:
        eos = (
            "an EOS added where it was missing"
            if manifest.options.get("add_eos")
            else "no EOS added"
        )
        dropped = "" if manifest.dropped else " and nothing dropped"
        yield f"The input was token ids, copied as they were, with {eos}{dropped}."
    else:
        start = "has no BOS" if manifest.bos_id is None else f"starts with BOS ({manifest.bos_id})"
        end = "has no EOS" if manifest.omits_eos else "ends with one EOS"
        if CHAT_TEMPLATE not in manifest.files:
            yield f"Each document {start} and {end}."
    if CHAT_TEMPLATE in manifest.files:
        yield f"A conversation has the ids that {code(CHAT_TEMPLATE)} gives, with nothing added."
    if manifest.is_masked:
        sources = [source for of in manifest.splits.values() for source in of.values()]
        share = _share(sum(s.target_tokens for s in sources), sum(s.tokens for s in sources))
        yield (
            f"It has a loss mask, under which {share} of the tokens are targets. A shard's `.mask` "
            "has a byte for each token, which is 1 for a target."
        )
    if kept := dict.fromkeys(name for types in manifest.kept.values() for name in types):
        yield f"A shard's `.parquet` has its documents' columns: {', '.join(map(code, kept))}."
    if commands := manifest.options.get("selected_by"):
        yield "Its documents are those that these commands kept. Strings in SQL are left out."
        yield fenced("sh", [" ".join(map(shell_word, words)) for words in commands])


def _usage(
    manifest: Manifest, repo_id: str | None, configs: Sequence[ParquetConfig]
) -> Iterator[str]:
    if not manifest.splits:
        return
    yield "## Use"
    if not repo_id:
        yield "From inside this folder:"
    if configs:
        yield from _parquet(repo_id, configs, manifest.is_masked)
    split = TRAIN if TRAIN in manifest.splits else next(iter(manifest.splits))
    arguments = json.dumps(HubAddress(repo_id).url if repo_id else ".")
    if split != TRAIN:
        arguments += f", split={json.dumps(split, ensure_ascii=False)}"
    blocks = ', shuffle="blocks"' if repo_id else ""
    if manifest.targets:
        size = min(8192, sum(source.documents for source in manifest.splits[split].values()))
        lines = [
            "from tokenmill.sparse import SparseStream",
            "",
            f"stream = SparseStream({arguments}, batch_size={size}{blocks})",
            'batch = stream[0]  # "indices", "values" and "targets"',
        ]
    else:
        lines = ["import tokenmill", "", f"first = tokenmill.open_tokens({arguments}).document(0)"]
        if shape := _batch_shape(manifest, list(manifest.splits[split].values())):
            lines += [
                "stream = tokenmill.TokenStream(",
                f"    {arguments}, {shape}{blocks}",
                ")",
                'batch = stream[0]  # "input_ids", and "targets" one token ahead',
            ]
    if configs:
        yield "With tokenmill, straight from the shards:"
    yield fenced("python", lines)
    yield (
        f"A `.bin` shard is headerless little-endian {manifest.dtype}, so `numpy.memmap` reads it. "
        "Its `.idx` is a Megatron index, and its `.sum` holds checksums."
        + (" Its `.tgt` holds a float32 target for each position." if manifest.targets else "")
    )


def _batch_shape(manifest: Manifest, sources: list[StoredSource]) -> str | None:
    """Choose the example's batch: 8 rows of 1,024 tokens, or what the smallest source can fill."""
    room = manifest.row_length or min(source.tokens for source in sources) - 1
    if room < 1 or (manifest.row_length and manifest.eos_id is None):
        return None
    context = 1 << min(10, room.bit_length() - 1)
    rows = min(s.documents if manifest.row_length else (s.tokens - 1) // context for s in sources)
    return f"context_size={context}, batch_size={min(8, rows)}"


def _parquet(repo_id: str | None, configs: Sequence[ParquetConfig], masked: bool) -> Iterator[str]:
    first = configs[0]
    arguments = f"{json.dumps(repo_id) if repo_id else 'os.getcwd()'}, {json.dumps(first.name)}"
    split = json.dumps(next(iter(first.rows)))
    yield fenced(
        "python",
        [
            *([] if repo_id else ["import os", ""]),
            "from datasets import load_dataset",
            "",
            f"rows = load_dataset({arguments}, split={split}, streaming=True)",
            "row = next(iter(rows))",
        ],
    )
    yield table(
        ["config", "columns", "split", "rows"],
        (
            [code(config.name), ", ".join(map(code, config.columns)), code(split), f"{rows:,}"]
            for config in configs
            for split, rows in config.rows.items()
        ),
        numbers_from=3,
    )
    if any({"tokens", "input_ids"} <= set(config.columns) for config in configs):
        yield (
            "`input_ids` is an EOS followed by `tokens` less its last, so `tokens` are the "
            "targets. Hugging Face models shift labels themselves: renaming `tokens` to `labels` "
            "would train two tokens ahead. For those models, pass `tokens` as both `input_ids` and "
            '`labels`, which is what `columns="hf"` and `--columns hf` give.'
        )
    elif any("labels" in config.columns for config in configs):
        same = "`input_ids` and `labels` are equal" + (" but for the mask's -100" if masked else "")
        yield f"{same}: Hugging Face models shift labels themselves."
    if any("position_ids" in config.columns for config in configs):
        yield (
            "Rows of one context hold conversations packed by best fit, and padding. "
            "`position_ids` starts again at each, and the label of its first token is -100."
        )


def _share(part: float | Fraction, whole: float | Fraction) -> str:
    return f"{float(part / whole):.1%}" if whole else "-"


def _contents(manifest: Manifest) -> Iterator[str]:
    weights = {name: Fraction(weight) for name, weight in (manifest.weights or {}).items()}
    rows = []
    for split, sources in manifest.splits.items():
        total = sum(source.tokens for source in sources.values())
        for name, source in sorted(sources.items()):
            row = [code(split), code(name), f"{source.tokens:,}", f"{source.documents:,}"]
            row.append(_share(source.tokens, total))
            if weights:
                row.append(_share(weights.get(name, 0), sum(weights.values())))
            rows.append(row)
        if len(sources) > 1:
            documents = sum(source.documents for source in sources.values())
            row = [code(split), "all", f"{total:,}", f"{documents:,}", ""]
            rows.append([*row, ""] if weights else row)
    yield "## Contents"
    header = ["split", "source", *_nouns(manifest), "share", *(["weight"] if weights else [])]
    yield table(header, rows, numbers_from=2)
    if weights:
        yield "A share is of what is stored. A weight is the source's default share when reading."


def _lengths(manifest: Manifest) -> Iterator[str]:
    tokens, documents = _nouns(manifest)
    by_split = [
        [sum(counts) for counts in zip_longest(*(s.lengths for s in sources.values()), fillvalue=0)]
        for sources in manifest.splits.values()
    ]
    rows = [
        [f"{1 << k - 1:,} to {(1 << k) - 1:,}" if k > 1 else str(k), *(f"{n:,}" for n in counts)]
        for k, counts in enumerate(zip_longest(*by_split, fillvalue=0))
        if any(counts)
    ]
    yield f"## Lengths of {documents}"
    if manifest.row_length:
        yield f"Each has {manifest.row_length:,} {tokens}."
    else:
        yield table([tokens, *map(code, manifest.splits)], rows, numbers_from=0)


def _inputs(manifest: Manifest) -> Iterator[str]:
    if not manifest.inputs:
        return
    yield "## Where it came from"
    yield table(
        ["sources", "input", "revision", "licence", "files read"],
        (
            [
                ", ".join(map(code, entry.sources)),
                code(entry.repo or entry.name),
                code(entry.revision) if entry.revision else "-",
                code(entry.license) if entry.license else "not stated",
                f"{len(entry.files):,} of {max(entry.listed, len(entry.files)):,}"
                if entry.files
                else "-",
            ]
            for entry in manifest.inputs
        ),
        numbers_from=4,
    )
    yield "The terms of each input apply to what was made from it."
    changes = {
        "empty": "Empty documents dropped",
        "null": "Rows without text dropped",
        "surrogates": "Lone surrogates replaced by U+FFFD",
        "padding": "Ids dropped as padding",
        "held_out_copies": "Copies of held-out documents dropped from train",
        "held_out_by_hash": "Documents held out by the hash of another source's validation",
    }
    notes = [f"- {changes.get(k) or code(k)}: {n:,}" for k, n in manifest.dropped.items() if n]
    notes += [f"- Skipped: {code(loss)}" for loss in manifest.losses[:_LOSSES_SHOWN]]
    if len(manifest.losses) > _LOSSES_SHOWN:
        notes.append(
            f"- `manifest.json` lists {len(manifest.losses) - _LOSSES_SHOWN:,} more losses."
        )
    if notes:
        yield "\n".join(notes)


def _credit(about: About) -> Iterator[str]:
    homepage, citation = about.homepage.strip(), printable(about.citation.replace("\r", "")).strip()
    if homepage or citation:
        yield "## Credit"
    if homepage:
        is_link = re.fullmatch(r"https?://[\w./%~+=?&#:-]+", homepage)
        yield f"Homepage: {f'<{homepage}>' if is_link else code(homepage)}"
    if citation:
        # A line that begins a comment could pass for one of the card's markers.
        yield fenced("bibtex", [re.sub("(?m)^<!--", " <!--", citation)])


def _rebuilding(manifest: Manifest) -> Iterator[str]:
    if first := manifest.options.get("built_by"):
        yield "## How it was tokenised"
        yield fenced("sh", [" ".join(map(shell_word, first))])
    if earlier := manifest.options.get("retokenised_from"):
        yield (
            f"The text was then decoded from the ids of {code(earlier[-1])}, and tokenised again "
            f"with {code(manifest.tokenizer_name or '')}."
        )
    if not manifest.command:
        return
    yield "## Rebuild it"
    yield "Local inputs are named without their folders; `manifest.json` has their hashes."
    yield fenced("sh", [" ".join(map(shell_word, [*manifest.command, "--out", "rebuilt"]))])
