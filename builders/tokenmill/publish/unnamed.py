"""What a repository holds from earlier pushes, and this push does not name: keep it, or refuse.

A split stays if only a part of a dataset is pushed, and both have one tokenizer and layout. A
config's Parquet stays for each split whose tokens and weights do not change. Anything else would
be stale beside the new data, so the push is refused until `--prune` allows its deletion.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokenmill.building.provenance import without_literals
from tokenmill.cards import ParquetConfig
from tokenmill.errors import UsageError
from tokenmill.formats.manifest import TOKENIZER_FILES, Manifest, is_shard_file
from tokenmill.publish.parquet import config_and_split, is_parquet_file, stored_rows
from tokenmill.publish.publication import Publication
from tokenmill.splits import TRAIN

_SHARED_BY_SPLITS = (
    "dtype",
    "tokenizer",
    "vocab_size",
    "eos_id",
    "bos_id",
    "row_length",
    "columns",
)


def unchanged_splits(old: Manifest | None, new: Manifest) -> list[str]:
    """List the splits that hold the same tokens in both manifests, under the same weights."""

    def content(manifest: Manifest, split: str) -> dict[str, list[str]]:
        sources = manifest.splits.get(split, {})
        return {name: [shard.checksum for shard in sources[name].shards] for name in sources}

    if old is None or (old.weights, old.eos_id) != (new.weights, new.eos_id):
        return []
    return [split for split in new.splits if content(old, split) == content(new, split)]


def with_kept_splits(new: Publication, old: Manifest | None, owned: Collection[str]) -> Publication:
    """Add the splits of `old` that `new` lacks, if it is a part of a dataset and they fit it."""
    if old is None or not new.is_part or not _fit_together(old, new.manifest):
        return new
    others = {split: of for split, of in old.splits.items() if split not in new.manifest.splits}
    files = replace(old, splits=others).shard_files()
    if not others or not all(name in owned for name in files):
        return new
    return replace(new, manifest=_joined(without_literals(old), new.manifest), kept=[*files])


def _fit_together(old: Manifest, new: Manifest) -> bool:
    shared = _source_names(old.splits.values()) & _source_names(new.splits.values())
    return (
        all(getattr(old, fact) == getattr(new, fact) for fact in _SHARED_BY_SPLITS)
        and old.files == new.files
        and all(old.kept.get(name) == new.kept.get(name) for name in shared)
    )


def _source_names(splits: Iterable[Mapping[str, Any]]) -> set[str]:
    return {name for sources in splits for name in sources}


def _joined(old: Manifest, new: Manifest) -> Manifest:
    """Lay `new` over `old`. The one that supplies the training split supplies the mix."""
    splits = dict(sorted((old.splits | new.splits).items()))
    main = new if TRAIN in new.splits else old
    if splits == old.splits and main.weights == old.weights:
        return old
    staying = _source_names(of for split, of in old.splits.items() if split not in new.splits)
    earlier = [one for one in old.inputs if one not in new.inputs and staying & {*one.sources}]
    names = _source_names(splits.values())
    return replace(
        main,
        splits=splits,
        kept={name: types for name, types in (old.kept | new.kept).items() if name in names},
        inputs=[*new.inputs, *earlier],
        command=[],
    )


def with_kept_configs(
    new: Publication,
    entries: Sequence[Mapping[str, Any]],
    unchanged: Collection[str],
    owned: Collection[str],
    url: str,
) -> Publication:
    """Add the Parquet that `new` does not replace. `entries` are the configs in the old card."""
    folders: dict[tuple[str, str, str], list[str]] = {}
    for name in sorted(filter(is_parquet_file, owned)):
        folders.setdefault((*config_and_split(name), name.rsplit("/", 2)[0]), []).append(name)
    listed = [file["path"] for entry in entries for file in entry["data_files"]]
    configs, kept = {config.name: config for config in new.configs}, list(new.kept)
    for pattern in listed:
        for (name, split, folder), files in folders.items():
            config = configs.get(name)
            is_named = config is not None and split in config.rows
            if pattern.startswith(f"{folder}/") and split in unchanged and not is_named:
                columns, rows = stored_rows(url, files)
                config = config or ParquetConfig(name, columns, {}, {})
                # In 0.2, masked rows had `tokens` too, and `labels` one token ahead of `input_ids`.
                is_outdated = {"tokens", "labels"} <= set(columns)
                if config.columns == columns and not is_outdated:
                    configs[name] = replace(
                        config,
                        rows=dict(sorted((config.rows | {split: rows}).items())),
                        patterns=dict(sorted((config.patterns | {split: pattern}).items())),
                    )
                    kept += files
    if kept == list(new.kept):
        return new
    order = dict.fromkeys([*(entry["config_name"] for entry in entries), *configs])
    return replace(new, configs=[configs[name] for name in order if name in configs], kept=kept)


def refuse_deleting(stale: Iterable[str], named: Publication, place: str) -> None:
    """Refuse if one of the `stale` files belongs to something that `named` does not replace."""
    splits, configs = named.manifest.splits, {config.name: config for config in named.configs}
    lost = []
    for name in stale:
        if is_shard_file(name):
            split, source = name.split("/")[:2]
            if split not in splits:
                lost.append(f"the split {split}")
            elif source not in splits[split]:
                lost.append(f"the source {source}")
        elif is_parquet_file(name):
            config, split = config_and_split(name)
            if config not in configs:
                lost.append(f"the config {config}")
            elif split not in splits and split not in configs[config].rows:
                lost.append(f"the {split} split of the config {config}")
        elif name in TOKENIZER_FILES:
            lost.append(name)
    if lost:
        raise UsageError(
            f"{place} holds {', '.join(dict.fromkeys(lost))}, which this command does not name, "
            "and which cannot stay beside the new data. Nothing was changed. Name that too "
            "(--config, --tokenizer, or no --split and --source), or pass --prune to delete it."
        )
