"""`export`: any token data to the format that a trainer reads."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count, parse_count
from tokenmill.errors import UsageError
from tokenmill.exporters import selection
from tokenmill.exporters.export import export_corpus
from tokenmill.exporters.guard import Inputs
from tokenmill.exporters.landing import local_output
from tokenmill.exporters.options import ExportOptions, Written
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.layout import parse_dtype
from tokenmill.formats.manifest import read_manifest
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.width import UnknownWidthError
from tokenmill.hf.load import is_loader, loader_builder
from tokenmill.order.weights import Weights, exact_weights
from tokenmill.report import log
from tokenmill.tokens.open import open_corpus, under_own_split


def export(
    path: str | os.PathLike[str] | Tokens,
    format: str,
    out: str | os.PathLike[str],
    *,
    split: str | None = None,
    source: str | None = None,
    weight: Weights | None = None,
    tokens: Count | None = None,
    shuffle: bool = False,
    seed: int = 0,
    name: str | None = None,
    shard_tokens: Count | None = None,
    dtype: DTypeLike | None = None,
    input_dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    partial: bool = False,
    row_length: Count | None = None,
    config: str | Sequence[str] = (),
    columns: str | None = None,
) -> Written:
    """Write `path` as raw, nanogpt, llmc, megatron, datatrove, zarr or parquet.

    Several sources are interleaved by document, in the shares of `weight` or else the dataset's
    own. `dtype` is the output's. `row_length` is for zarr; `config` and `columns` for parquet.
    `path` may name a loader of stored tokens, with its `data_dir`.
    """
    options = ExportOptions(
        format=str(format).lower().replace(".", ""),
        split=split,
        source=source,
        name=name,
        dtype=parse_dtype(dtype),
        shard_tokens=None if shard_tokens is None else parse_count(shard_tokens, "--shard-tokens"),
        tokens=None if tokens is None else parse_count(tokens, "--tokens"),
        weights=exact_weights(weight) if weight else None,
        shuffle=shuffle,
        seed=parse_count(seed, "--seed", minimum=0),
        row_length=None if row_length is None else parse_count(row_length, "--row-length"),
        config=(config,) if isinstance(config, str) else tuple(config),
        columns=columns,
    )
    target = local_output(out)
    data = os.fspath(path) if isinstance(path, os.PathLike) else path
    if isinstance(data, str) and is_loader(data):
        given = {"data_dir": data_dir, "dtype": input_dtype, "eos_id": eos_id}
        corpus = _behind_loader(data, {**given, "partial": partial or None})
        data = corpus.location
    elif data_dir is not None:
        raise UsageError("--data-dir is for a loader, such as loaders/gollem_v5.")
    else:
        opened = functools.partial(open_corpus, data, eos_id=eos_id, partial=partial)
        try:
            corpus = opened(dtype=input_dtype)
        except UnknownWidthError:
            if options.dtype is None:
                raise
            corpus = opened(dtype=options.dtype)
            log.info("The input does not show its width, so it is read as %s too.", options.dtype)
    corpus, split = under_own_split(corpus, split)
    options = dataclasses.replace(options, split=split)
    inputs = Inputs([data])
    if options.format == "parquet":
        inputs.refuse_folder(target)
        return _export_parquet(corpus, options, target)
    into_folder = os.path.isdir(target) or os.fspath(out).endswith(("/", os.sep))
    return export_corpus(corpus, options, target, into_folder, inputs)


def _behind_loader(name: str, arguments: Mapping[str, Any]) -> Corpus:
    from tokenmill.hf.base import TokensBuilder

    builder = loader_builder(name, None, **arguments)
    if not isinstance(builder, TokensBuilder):
        raise UsageError(
            f"{name} does not read stored tokens. Run `tokenmill build {name}`, and export that."
        )
    return builder.corpus()


def _export_parquet(corpus: Corpus, options: ExportOptions, out: str) -> Written:
    from tokenmill.publish.folder import export_parquet

    if options.split or options.source or options.weights:
        main = selection.choose_splits(corpus, options, paired=True)[0]
        chosen = {
            split: sources
            for split in ([main] if options.split else corpus.splits)
            if (sources := selection.chosen_sources(corpus, options, split))
        }
        weights = selection.mix_weights(corpus, options)
        kept = {name: weights[name] for name in chosen[main]} if weights else None
        corpus = dataclasses.replace(corpus, splits=chosen, weights=kept)
    names = export_parquet(corpus, out, list(options.config), options.columns)
    parts = [part for sources in corpus.splits.values() for part in sources.values()]
    counts = [part.num_documents for part in parts]
    manifest = read_manifest(out)
    assert manifest is not None
    if options.dtype is not None and options.dtype.name != manifest.dtype:
        log.warning("--dtype does not apply to parquet: its shards are %s.", manifest.dtype)
    return Written(
        [storage.join(out, name) for name in names],
        manifest.dtype,
        sum(map(len, parts)),
        None if None in counts else sum(count or 0 for count in counts),
        {split: {k: len(v) for k, v in found.items()} for split, found in corpus.splits.items()},
    )
