"""`export`: any token data to the format that a trainer reads."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.api.given_loader import GivenLoader, about_built, built, refuse_loader_flags
from tokenmill.cards import About
from tokenmill.counts import Count, parse_context, parse_count
from tokenmill.errors import StorageError, UsageError
from tokenmill.exporters import selection
from tokenmill.exporters.export import within_memory
from tokenmill.exporters.options import ExportOptions, Written
from tokenmill.exporters.table import refuse_unused, writer_named
from tokenmill.exporters.writers import Export
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import read_manifest
from tokenmill.formats.options import parse_dtype
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.width import UnknownWidthError
from tokenmill.hf.load import is_loader
from tokenmill.order.weights import Weights, exact_weights
from tokenmill.output.guard import Inputs
from tokenmill.output.landing import local_output
from tokenmill.report import log
from tokenmill.splits import TRAIN
from tokenmill.stream.packing.conversations import Overlong
from tokenmill.tokens.open import open_corpus, under_own_split

if TYPE_CHECKING:
    from tokenmill.building.build import Build


def export(
    path: str | os.PathLike[str] | Tokens | type,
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
    tokenizer: Any = None,
    argument: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
    in_order: bool = False,
    drop_mask: bool = False,
    prune: bool = False,
    overlong: Overlong | None = None,
) -> Written:
    """Write `path` in the format that a trainer reads, such as nanogpt, megatron or parquet.

    Several sources are interleaved by document, in the shares of `weight` or else the dataset's
    own. Documents are shuffled if the trainer reads in order or a part is taken, unless `in_order`.
    `dtype` is the output's. `row_length` is for zarr, and `config`, `columns`, `overlong` and
    `prune` are for parquet.
    `path` may be a loader, as in `push`. A loader of text is tokenised first, with `tokenizer`.
    The format jsonl writes text, and takes `tokenizer` for tokens that do not name their own.
    """
    loader, configs = None, [config] if isinstance(config, str) else list(config)
    if is_loader(path):
        given = {"data_dir": data_dir, "dtype": input_dtype, "eos_id": eos_id}
        given = {k: v for k, v in {**given, "partial": partial or None}.items() if v is not None}
        loader = GivenLoader(path, trust_remote_code, {**(argument or {}), **given}, tokenizer)
        loader, configs = loader.with_own_config(configs)
    else:
        refuse_loader_flags(
            data_dir=data_dir, argument=argument, trust_remote_code=trust_remote_code
        )
    writer, decodes_with = writer_named(format), None
    if tokenizer is not None and (loader is None or loader.has_tokens):
        if "tokenizer" not in writer.takes:
            raise UsageError(
                "--tokenizer is for a loader of text, and this is tokens. Leave it out, or "
                "retokenise them first with `tokenmill build --tokenizer`."
            )
        decodes_with = tokenizer
    options = ExportOptions(
        format=writer,
        split=split,
        source=source,
        name=name,
        dtype=parse_dtype(dtype),
        shard_tokens=None if shard_tokens is None else parse_count(shard_tokens, "--shard-tokens"),
        tokens=None if tokens is None else parse_count(tokens, "--tokens"),
        weights=exact_weights(weight) if weight else None,
        shuffle=shuffle,
        in_order=in_order,
        drop_mask=drop_mask,
        prune=prune,
        seed=parse_count(seed, "--seed", minimum=0),
        row_length=None if row_length is None else parse_context(row_length, "--row-length"),
        config=tuple(configs),
        columns=columns,
        overlong=overlong,
        tokenizer=decodes_with,
    )
    refuse_unused(options)
    target = local_output(out)
    into_folder = os.path.isdir(target) or os.fspath(out).endswith(("/", os.sep))
    with contextlib.ExitStack() as scratch:
        if loader is None:
            data: Any = os.fspath(path) if isinstance(path, os.PathLike) else path
            corpus = _open(data, input_dtype, options.dtype, eos_id=eos_id, partial=partial)
            inputs = Inputs([data])
        elif loader.has_tokens:
            corpus = loader.stored()
            inputs = Inputs([corpus.location])
        else:
            folder = scratch.enter_context(_scratch_near(target))
            build = _to_build(loader, options, folder)
            inputs = Inputs(files=[file.url for feed in build.feeds for file in feed.files])
            corpus = built(build, folder)
        corpus, split = under_own_split(corpus, split)
        options = dataclasses.replace(options, split=split)
        if write := options.format.write:
            with within_memory("Take a sample with --tokens, export by --source, pass --in-order"):
                return write(Export(corpus, options, target, into_folder, inputs))
        inputs.refuse_folder(target)
        about = loader.about() if loader else about_built(corpus)
        return _export_parquet(corpus, options, target, about)


def _open(data: Any, dtype: DTypeLike | None, output_dtype: Any, **stated: Any) -> Corpus:
    try:
        return open_corpus(data, dtype=dtype, **stated)
    except UnknownWidthError:
        if output_dtype is None:
            raise
    corpus = open_corpus(data, dtype=output_dtype, **stated)
    log.info("The input does not show its width, so it is read as %s too.", output_dtype)
    return corpus


def _scratch_near(target: str) -> "tempfile.TemporaryDirectory[str]":
    """Make a temporary folder on the output's disk, since `TMPDIR` may lack room for tokens."""
    folder = next(above for above in Path(target).parents if above.is_dir())
    try:
        return tempfile.TemporaryDirectory(prefix=".tokenmill-export-", dir=folder)
    except OSError as error:
        raise StorageError(f"Cannot write in {folder}: {error.strerror}.") from error


def _to_build(loader: GivenLoader, options: ExportOptions, folder: str) -> "Build":
    """Plan a build of what the export needs. `--tokens` keeps it from reading a whole corpus."""
    if options.source is not None and not loader.is_plain:
        arguments = {**loader.arguments, "source": options.source}
        loader = dataclasses.replace(loader, arguments=arguments)
    budget = options.tokens if options.split in (None, TRAIN) else None
    in_order = options.in_order and budget is not None
    return loader.to_build(folder, tokens=budget, weight=options.weights, in_order=in_order)


def _export_parquet(corpus: Corpus, options: ExportOptions, out: str, about: About) -> Written:
    from tokenmill.publish.folder import export_parquet
    from tokenmill.publish.publication import is_part
    from tokenmill.publish.scratch import scratch_folder

    if options.split or options.source or options.weights:
        main = selection.choose_splits(corpus, options)[0]
        chosen = {
            split: sources
            for split in ([main] if options.split else corpus.splits)
            if (sources := selection.chosen_sources(corpus, options, split))
        }
        weights = selection.mix_weights(corpus, options)
        kept = {name: w for name, w in (weights or {}).items() if name in chosen[main]} or None
        corpus = dataclasses.replace(corpus, splits=chosen, weights=kept)
    with scratch_folder() as scratch:
        names = export_parquet(
            corpus,
            out,
            os.path.join(scratch, "built"),
            list(options.config),
            options.columns,
            about,
            is_part=is_part(corpus, options.split),
            prune=options.prune,
            overlong=options.overlong,
            dtype=None if options.dtype is None else options.dtype.name,
        )
    parts = corpus.all_tokens()
    counts = [part.num_documents for part in parts]
    manifest = read_manifest(out)
    assert manifest is not None
    return Written(
        [storage.join(out, name) for name in names],
        manifest.dtype,
        sum(map(len, parts)),
        None if None in counts else sum(count or 0 for count in counts),
        {split: {k: len(v) for k, v in found.items()} for split, found in corpus.splits.items()},
    )
