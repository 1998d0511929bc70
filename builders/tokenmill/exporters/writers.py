"""The flat formats. Each writer streams an arrangement's ids once, and its lengths as needed.

Counts are known before the first byte, so headers are written first and nothing is held whole.
"""

import itertools
import os
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenmill.errors import DataError, UsageError
from tokenmill.exporters.arrangement import Arrangement
from tokenmill.exporters.copying import Cutter, read_ids
from tokenmill.exporters.guard import Inputs
from tokenmill.exporters.landing import Family, Stage, land_file, land_folder
from tokenmill.exporters.options import ExportOptions
from tokenmill.exporters.selection import VALIDATION, role
from tokenmill.formats import datatrove, dolma, llmc, megatron, raw
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Ids, Offsets, TokenInfo
from tokenmill.report import log

LLMC_SHARD_TOKENS = 100_000_000

_GPT2 = (50257, 50256)  # its vocabulary size and EOS


@dataclass(frozen=True)
class Job:
    corpus: Corpus
    options: ExportOptions
    splits: Mapping[str, Arrangement]  # the main split comes first
    dtype: np.dtype[Any]
    out: str
    into_folder: bool  # `out` is a folder, or was spelled as one
    inputs: Inputs

    @property
    def main(self) -> Arrangement:
        return next(iter(self.splits.values()))

    @property
    def info(self) -> TokenInfo:
        return self.main.sources[0].info

    @property
    def name(self) -> str:
        split = next(iter(self.splits))
        return self.options.name or ("val" if split == VALIDATION else split)

    def file(self, suffix: str) -> str:
        """The path of a one-file output: `out` itself, or a name in the folder `out`."""
        if self.into_folder or self.options.name:
            return os.path.join(self.out, self.name + suffix)
        return self.out

    @property
    def scope(self) -> str:
        """A pattern for the splits whose files are replaced: both, unless one was named."""
        if self.options.split is None:
            return "(train|val)"
        return re.escape(self.word(next(iter(self.splits))))

    def word(self, split: str) -> str:
        """What nanoGPT's and llm.c's file names call a split."""
        return "val" if split == VALIDATION else role(self.corpus, self.options, split)

    def land(self, label: str, pattern: str) -> AbstractContextManager[Stage]:
        return land_folder(self.out, self.inputs, Family(label, pattern))


def _write(stage: Stage, name: str, pieces: Iterable[Ids | bytes]) -> None:
    with stage.open(name) as file:
        for piece in pieces:
            file.write(piece if isinstance(piece, bytes) else piece.data)


def index_path(path: str) -> str:
    return path.removesuffix(".bin") + ".idx"


def _preprocess_meta(path: str) -> list[str]:
    folder, name = os.path.split(path)
    return [os.path.join(folder, raw.META)] if name in raw.META_COUNTS else []


def write_ids(path: str, ids: Arrangement, dtype: np.dtype[Any], inputs: Inputs) -> list[str]:
    """One headerless file."""
    stale = [index_path(path)] if path.endswith(".bin") else []
    stale += [path + datatrove.INDEX, path + datatrove.METADATA] if path.endswith(".ds") else []
    stale += [path.removesuffix(".npy") + dolma.TABLE] if path.endswith(".npy") else []
    stale += _preprocess_meta(path)
    path = os.path.realpath(path) if os.path.islink(path) else path
    with land_file(path, inputs, misleading=stale) as stage:
        _write(stage, os.path.basename(path), read_ids(ids, dtype))
    return stage.paths


def write_pair(path: str, ids: Arrangement, dtype: np.dtype[Any], inputs: Inputs) -> list[str]:
    """A headerless file and its Megatron index."""
    if ids.longest > megatron.MAX_LENGTH:
        raise DataError(
            f"A document has {ids.longest:,} tokens, and a Megatron index allows "
            f"{megatron.MAX_LENGTH:,}. Check --eos-id."
        )
    index = index_path(path)
    stored = np.dtype("<i4") if dtype == np.uint32 else dtype  # as the index will say
    with land_file(path, inputs, [index], _preprocess_meta(path)) as stage:
        _write(stage, os.path.basename(path), read_ids(ids, stored))
        chunks = megatron.index_chunks(ids.lengths, ids.documents, stored)
        _write(stage, os.path.basename(index), chunks)
    return stage.paths


def write_megatron(job: Job) -> list[str]:
    prefix = re.sub(r"\.(bin|idx)$", "", job.file(".bin"))
    return write_pair(f"{prefix}.bin", job.main, job.dtype, job.inputs)


def write_raw(job: Job) -> list[str]:
    if not (most := job.options.shard_tokens):
        return write_ids(job.file(".bin"), job.main, job.dtype, job.inputs)
    if job.main.sources[0].num_documents is None and job.main.documents == 1:
        sizes = [min(most, job.main.size - start) for start in range(0, job.main.size, most)]
    else:
        sizes = [size for _, size in _whole_document_shards(job.main.lengths(), most)]
    ids = Cutter(read_ids(job.main, job.dtype))
    with job.land(f"raw {job.name}", rf"{re.escape(job.name)}_\d+\.(bin|idx)") as stage:
        for number, size in enumerate(sizes):
            _write(stage, f"{job.name}_{number:05d}.bin", ids.take(size))
    return stage.paths


def _whole_document_shards(lengths: Iterable[Offsets], most: int) -> list[tuple[int, int]]:
    """Documents and tokens for each shard. Only a longer document makes one exceed `most`."""
    shards, documents, size = [], 0, 0
    for batch in lengths:
        ends, done, base = np.cumsum(batch), 0, 0
        while done < len(ends):
            fit = int(np.searchsorted(ends, base + max(0, most - size), "right"))
            if fit == done and size:
                shards.append((documents, size))
                documents = size = 0
                continue
            fit = max(fit, done + 1)
            documents, size = documents + fit - done, size + int(ends[fit - 1]) - base
            done, base = fit, int(ends[fit - 1])
    return [*shards, (documents, size)]


def write_datatrove(job: Job) -> list[str]:
    most = job.options.shard_tokens
    shards = _whole_document_shards(job.main.lengths(), most or job.main.size)
    landing: AbstractContextManager[Stage]
    if job.out.endswith(".ds") and not job.into_folder:
        if most or job.options.name:
            raise UsageError("With --shard-tokens or --name, --out is a folder, not a .ds file.")
        names = [os.path.basename(job.out)]
        beside = [job.out + datatrove.INDEX, job.out + datatrove.METADATA]
        landing = land_file(job.out, job.inputs, beside, [f"{job.out}.loss"])
    else:
        names = [f"{number:05d}_{job.name}.ds" for number in range(len(shards))]
        pattern = rf"\d+_{re.escape(job.name)}\.ds(\.index|\.metadata|\.loss)?"
        landing = job.land(f"datatrove {job.name}", pattern)

    tokenizer = job.corpus.manifest.tokenizer_name if job.corpus.manifest else None
    ids, lengths = Cutter(read_ids(job.main, job.dtype)), Cutter(job.main.lengths())
    with landing as stage:
        for name, (documents, size) in zip(names, shards, strict=True):
            _write(stage, name, ids.take(size))
            ends = _running_totals(lengths.take(documents))
            _write(stage, name + datatrove.INDEX, map(datatrove.index_bytes, ends))
            metadata = datatrove.metadata_bytes(tokenizer, size, job.dtype)
            stage.write(name + datatrove.METADATA, metadata)
    if others := {name for name in os.listdir(stage.folder) if name.endswith(".ds")} - {*names}:
        log.warning("A trainer given %s reads %s too.", stage.folder, min(others))
    return stage.paths


def _running_totals(lengths: Iterable[Ids]) -> Iterator[Ids]:
    total = 0
    for batch in lengths:
        ends = np.cumsum(batch, dtype="<i8") + total
        total = int(ends[-1])
        yield ends


def write_nanogpt(job: Job) -> list[str]:
    largest = 0
    meta = r"|meta\.pkl" if "train" in map(job.word, job.splits) or not job.options.split else ""
    with job.land("nanogpt", rf"{job.scope}\.(bin|idx)|preprocess_meta\.txt{meta}") as stage:
        for split, arrangement in job.splits.items():
            with stage.open(f"{job.word(split)}.bin") as file:
                for ids in read_ids(arrangement, job.dtype):
                    file.write(ids.data)
                    largest = max(largest, int(ids.max()))
        vocabulary = job.info.vocab_size
        if meta and vocabulary is None and largest >= _GPT2[0]:
            vocabulary = largest + 1
            log.warning("The data does not state its vocabulary: meta.pkl says %d.", vocabulary)
        if vocabulary is not None and largest >= vocabulary:
            raise DataError(
                f"{job.corpus.location} holds the id {largest:,}, past its vocabulary of "
                f"{vocabulary:,}. Run `tokenmill verify` on it."
            )
        if meta and vocabulary is not None and (vocabulary, job.info.eos_id) != _GPT2:
            stage.write("meta.pkl", pickle.dumps({"vocab_size": vocabulary}, protocol=4))
    if job.dtype == np.uint32:
        log.warning("Stock nanoGPT reads uint16: change it to np.uint32 in get_batch, in train.py.")
    _note_missing_validation(job, "nanoGPT needs a val.bin")
    return stage.paths


def write_llmc(job: Job) -> list[str]:
    name = job.options.name or "data"
    with job.land(f"llmc {name}", rf"{re.escape(name)}_{job.scope}_\d+\.bin") as stage:
        # The trainer does not start without validation shards, so they land last.
        for split, arrangement in reversed(list(job.splits.items())):
            ids = Cutter(_delimiter_first(job, arrangement))
            sizes = _llmc_shards(arrangement.size, job.options.shard_tokens or LLMC_SHARD_TOKENS)
            for number, size in enumerate(sizes):
                file = llmc.shard_name(name, job.word(split), number)
                header = llmc.header_bytes(size, job.dtype)
                _write(stage, file, itertools.chain([header], ids.take(size)))
    if job.dtype == np.uint32:
        log.info(
            "These shards are uint32, which llm.c's Llama 3 trainer reads. "
            "Its GPT-2 trainer and modded-nanogpt need --dtype uint16."
        )
    _note_missing_validation(job, "llm.c needs validation shards")
    return stage.paths


def _delimiter_first(job: Job, arrangement: Arrangement) -> Iterator[Ids]:
    """One EOS ahead of the ids. The shards end one token early, which drops the last EOS."""
    already = job.corpus.format == "llmc" and arrangement.sources[0].num_documents is None
    if not already and not job.info.row_length and arrangement.last_id() == job.info.eos_id:
        yield np.array([job.info.eos_id], job.dtype)
    yield from read_ids(arrangement, job.dtype)


def _llmc_shards(total: int, most: int) -> list[int]:
    """A last shard smaller than a batch breaks the trainer: if it is short, even out two."""
    full, rest = divmod(total, most)
    if full and 0 < rest < most // 2:
        return [most] * (full - 1) + [(most + rest + 1) // 2, (most + rest) // 2]
    return [most] * full + [rest] * bool(rest)


def _note_missing_validation(job: Job, need: str) -> None:
    if VALIDATION not in job.splits and job.options.split is None:
        log.warning("%s, and this export has no validation tokens.", need)
