"""The flat formats. Each writer streams an arrangement's ids once, and its lengths as needed.

Counts are known before the first byte, so headers are written first and nothing is held whole.
"""

import functools
import itertools
import os
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenmill.errors import DataError, UsageError
from tokenmill.exporters import selection
from tokenmill.exporters.arrangement import DocumentOrder
from tokenmill.exporters.copying import ArrayFeed, read_ids
from tokenmill.exporters.options import ExportOptions, Written
from tokenmill.formats import datatrove, llmc, megatron, origin, raw
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Ids, Offsets, TokenInfo
from tokenmill.formats.table import sidecars_of
from tokenmill.output.guard import Inputs
from tokenmill.output.landing import Family, Stage, land_file, land_folder
from tokenmill.report import log
from tokenmill.splits import TRAIN, VALIDATION, is_held_out

LLMC_SHARD_TOKENS = 100_000_000

_LABEL = re.compile(r"^(?:\d+_)?(.+)\.ds$")  # the NAME of datatrove's 00000_NAME.ds
_BIN = rf"\.(bin|idx|bin{re.escape(origin.SUFFIX)})"  # a .bin, and what readers take to describe it
_GPT2 = (50257, 50256)  # GPT-2's vocabulary size and EOS


@dataclass(frozen=True)
class Export:
    """What a writer is given: the data, the options and where the files go."""

    corpus: Corpus
    options: ExportOptions
    out: str
    into_folder: bool  # `out` is a folder, or was spelled as one
    inputs: Inputs

    @functools.cached_property
    def split_names(self) -> list[str]:
        """The splits to write, the main one first."""
        names = selection.choose_splits(self.corpus, self.options)
        selection.refuse_losses(self.corpus, self.options, names)
        return names

    @functools.cached_property
    def splits(self) -> Mapping[str, DocumentOrder]:
        """The documents of each split, in the order in which they are written."""
        return {
            name: selection.arrange(self.corpus, self.options, name) for name in self.split_names
        }

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        sources = selection.chosen_sources(self.corpus, self.options, self.split_names[0])
        return selection.output_dtype(next(iter(sources.values())), self.options)

    @property
    def main(self) -> DocumentOrder:
        return next(iter(self.splits.values()))

    @property
    def info(self) -> TokenInfo:
        return self.main.sources[0].info

    @property
    def name(self) -> str:
        split = next(iter(self.splits))
        return self.options.name or ("val" if split == VALIDATION else split)

    def file(self, suffix: str) -> str:
        """Return the path of a one-file output: `out` itself, or a name in the folder `out`."""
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
        """Return the word for a split in nanoGPT's and llm.c's file names."""
        return "val" if split == VALIDATION else selection.role(self.corpus, self.options, split)

    def land(self, label: str, pattern: str) -> AbstractContextManager[Stage]:
        """Stage files that will replace those in the folder `out` whose names match `pattern`."""
        return land_folder(self.out, self.inputs, Family(label, pattern))

    def written(self, files: Iterable[str]) -> Written:
        """Count what was written. A sidecar that names the tokenizer is not listed."""
        indexed = self.main.sources[0].num_documents is not None
        return Written(
            sorted(file for file in files if not file.endswith(".bin" + origin.SUFFIX)),
            self.dtype.name,
            sum(split.size for split in self.splits.values()),
            sum(split.documents for split in self.splits.values()) if indexed else None,
            {name: split.taken for name, split in self.splits.items()},
        )


def _write(stage: Stage, name: str, pieces: Iterable[Ids | bytes]) -> None:
    with stage.open(name) as file:
        for piece in pieces:
            file.write(piece if isinstance(piece, bytes) else piece.data)


def index_path(path: str) -> str:
    return path.removesuffix(".bin") + ".idx"


def _preprocess_meta(path: str) -> list[str]:
    folder, name = os.path.split(path)
    return [os.path.join(folder, raw.META)] if name in raw.META_COUNTS else []


def _write_origin(
    stage: Stage, name: str, info: TokenInfo, size: int, dtype: np.dtype[Any]
) -> None:
    """Record beside the token file `name` which tokenizer made it, if that is known."""
    if info.tokenizer:
        stage.write(name + origin.SUFFIX, origin.origin_bytes(info, size, dtype))


@contextmanager
def _land_tokens(
    path: str,
    ids: DocumentOrder,
    dtype: np.dtype[Any],
    inputs: Inputs,
    companions: list[str],
    misleading: list[str],
) -> Iterator[Stage]:
    """Land one token file, and replace or remove the sidecar that names its tokenizer."""
    info, sidecar = ids.sources[0].info, path + origin.SUFFIX
    if info.tokenizer or os.path.lexists(sidecar):
        companions = [*companions, sidecar]
    with land_file(path, inputs, companions, misleading) as stage:
        yield stage
        _write_origin(stage, os.path.basename(path), info, ids.size, dtype)


def write_ids(path: str, ids: DocumentOrder, dtype: np.dtype[Any], inputs: Inputs) -> list[str]:
    """Write one headerless file."""
    sidecars = [other for other in sidecars_of(path) if other != path + origin.SUFFIX]
    stale = [*sidecars, *_preprocess_meta(path)]
    path = os.path.realpath(path) if os.path.islink(path) else path
    with _land_tokens(path, ids, dtype, inputs, [], stale) as stage:
        _write(stage, os.path.basename(path), read_ids(ids, dtype))
    return [path]


def write_pair(path: str, ids: DocumentOrder, dtype: np.dtype[Any], inputs: Inputs) -> list[str]:
    """Write a headerless file and its Megatron index."""
    if ids.longest > megatron.MAX_LENGTH:
        raise DataError(
            f"A document has {ids.longest:,} tokens, and a Megatron index allows "
            f"{megatron.MAX_LENGTH:,}. Check --eos-id."
        )
    index = index_path(path)
    stored = np.dtype("<i4") if dtype == np.uint32 else dtype  # as the index will say
    with _land_tokens(path, ids, dtype, inputs, [index], _preprocess_meta(path)) as stage:
        _write(stage, os.path.basename(path), read_ids(ids, stored))
        chunks = megatron.index_chunks(ids.lengths, ids.documents, stored)
        _write(stage, os.path.basename(index), chunks)
    return [path, index]


def write_megatron(export: Export) -> Written:
    prefix = re.sub(r"\.(bin|idx)$", "", export.file(".bin"))
    return export.written(write_pair(f"{prefix}.bin", export.main, export.dtype, export.inputs))


def write_raw(export: Export) -> Written:
    if not (most := export.options.shard_tokens):
        path = export.file(".bin")
        return export.written(write_ids(path, export.main, export.dtype, export.inputs))
    if export.main.sources[0].num_documents is None and export.main.documents == 1:
        sizes = [min(most, export.main.size - start) for start in range(0, export.main.size, most)]
    else:
        sizes = [size for _, size in _whole_document_shards(export.main.lengths(), most)]
    ids = ArrayFeed(read_ids(export.main, export.dtype))
    with export.land(f"raw {export.name}", rf"{re.escape(export.name)}_\d+{_BIN}") as stage:
        for number, size in enumerate(sizes):
            name = f"{export.name}_{number:05d}.bin"
            _write(stage, name, ids.take(size))
            _write_origin(stage, name, export.info, size, export.dtype)
    return export.written(stage.paths)


def _whole_document_shards(lengths: Iterable[Offsets], most: int) -> list[tuple[int, int]]:
    """Count each shard's documents and tokens. Only a longer document makes one exceed `most`."""
    shards, documents, size = [], 0, 0
    for page in lengths:
        ends, done, base = np.cumsum(page), 0, 0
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


def write_datatrove(export: Export) -> Written:
    most = export.options.shard_tokens
    shards = _whole_document_shards(export.main.lengths(), most or export.main.size)
    landing: AbstractContextManager[Stage]
    if export.out.endswith(".ds") and not export.into_folder:
        if most or export.options.name:
            raise UsageError("With --shard-tokens or --name, --out is a folder, not a .ds file.")
        names, pattern = [os.path.basename(export.out)], None
        beside = [export.out + datatrove.INDEX, export.out + datatrove.METADATA]
        landing = land_file(export.out, export.inputs, beside, [f"{export.out}.loss"])
    else:
        names = [f"{number:05d}_{export.name}.ds" for number in range(len(shards))]
        pattern = rf"\d+_{re.escape(export.name)}\.ds(\.index|\.metadata|\.loss)?"
        landing = export.land(f"datatrove {export.name}", pattern)

    tokenizer = export.corpus.origin.tokenizer_name if export.corpus.origin else None
    ids, lengths = ArrayFeed(read_ids(export.main, export.dtype)), ArrayFeed(export.main.lengths())
    with landing as stage:
        _refuse_other_split(export, stage.folder, names)
        if pattern:
            _refuse_other_files(stage.folder, pattern)
        for name, (documents, size) in zip(names, shards, strict=True):
            _write(stage, name, ids.take(size))
            ends = _running_totals(lengths.take(documents))
            _write(stage, name + datatrove.INDEX, map(datatrove.index_bytes, ends))
            metadata = datatrove.metadata_bytes(tokenizer, size, export.dtype)
            stage.write(name + datatrove.METADATA, metadata)
    return export.written(stage.paths)


def _refuse_other_files(folder: str, own: str) -> None:
    """Refuse a folder with a `.ds` that this export, whose names match `own`, would not replace."""
    for name in sorted(os.listdir(folder)):
        if name.endswith(".ds") and not re.fullmatch(own, name):
            raise UsageError(
                f"{folder} holds {name}, and a trainer reads every .ds in a folder. Move that file "
                "or choose another --out. To add to the folder, name a .ds file in it as --out."
            )


def _refuse_other_split(export: Export, folder: str, names: list[str]) -> None:
    """Keep held-out and training files apart, since datatrove's loader reads every `.ds`."""
    held_out = is_held_out(export.split_names[0])
    labels = {match[1] for match in map(_LABEL.search, names) if match}
    for name in sorted(os.listdir(folder)):
        match = _LABEL.search(name)
        if match and match[1] not in labels and is_held_out(match[1]) != held_out:
            raise UsageError(
                f"{folder} holds {name}, and a trainer reads every .ds in a folder, so it would "
                "train on held-out data. Give each split a folder of its own."
            )


def _running_totals(lengths: Iterable[Ids]) -> Iterator[Ids]:
    total = 0
    for page in lengths:
        ends = np.cumsum(page, dtype="<i8") + total
        total = int(ends[-1])
        yield ends


def write_nanogpt(export: Export) -> Written:
    largest, dtype = 0, export.dtype
    meta = (
        r"|meta\.pkl"
        if TRAIN in map(export.word, export.splits) or not export.options.split
        else ""
    )
    with export.land("nanogpt", rf"{export.scope}{_BIN}|preprocess_meta\.txt{meta}") as stage:
        for split, arrangement in export.splits.items():
            name = f"{export.word(split)}.bin"
            with stage.open(name) as file:
                for ids in read_ids(arrangement, dtype):
                    file.write(ids.data)
                    largest = max(largest, int(ids.max()))
            _write_origin(stage, name, export.info, arrangement.size, dtype)
        vocabulary = export.info.vocab_size
        if meta and vocabulary is None and largest >= _GPT2[0]:
            vocabulary = largest + 1
            log.warning("The data does not state its vocabulary: meta.pkl says %d.", vocabulary)
        if vocabulary is not None and largest >= vocabulary:
            raise DataError(
                f"{export.corpus.location} holds the id {largest:,}, past its vocabulary of "
                f"{vocabulary:,}. Run `tokenmill verify` on it."
            )
        if meta and vocabulary is not None and (vocabulary, export.info.eos_id) != _GPT2:
            stage.write("meta.pkl", pickle.dumps({"vocab_size": vocabulary}, protocol=4))
    if export.dtype == np.uint32:
        log.warning("Stock nanoGPT reads uint16: change it to np.uint32 in get_batch, in train.py.")
    _note_missing_validation(export, "nanoGPT needs a val.bin")
    return export.written(stage.paths)


def write_llmc(export: Export) -> Written:
    name = export.options.name or "data"
    shards = {}
    with export.land(f"llmc {name}", rf"{re.escape(name)}_{export.scope}_\d+\.bin") as stage:
        # The trainer does not start without validation shards, so they land last.
        for split, arrangement in reversed(list(export.splits.items())):
            ids = ArrayFeed(_delimiter_first(export, arrangement))
            sizes = _llmc_shards(arrangement.size, export.options.shard_tokens or LLMC_SHARD_TOKENS)
            shards[export.word(split)] = len(sizes)
            for number, size in enumerate(sizes):
                file = llmc.shard_name(name, export.word(split), number)
                header = llmc.header_bytes(size, export.dtype)
                _write(stage, file, itertools.chain([header], ids.take(size)))
    if export.dtype == np.uint32:
        log.info(
            "These shards are uint32, which llm.c's Llama 3 trainer reads. "
            "Its GPT-2 trainer and modded-nanogpt need --dtype uint16."
        )
    if shards.get(TRAIN) == 1:
        log.warning(
            "There is one training shard. llm.c takes that, but modded-nanogpt opens a second "
            "before its first batch: for it, pass --shard-tokens %d or less.",
            -(-export.main.size // 2),
        )
    _note_missing_validation(export, "llm.c needs validation shards")
    return export.written(stage.paths)


def _delimiter_first(export: Export, arrangement: DocumentOrder) -> Iterator[Ids]:
    """Yield one EOS and then the ids. The shards end one token early, which drops the last EOS."""
    already = export.corpus.format == "llmc" and arrangement.sources[0].num_documents is None
    already |= arrangement.without_eos  # each document begins with a BOS that is the same token
    if not already and not export.info.row_length and arrangement.last_id() == export.info.eos_id:
        yield np.array([export.info.eos_id], export.dtype)
    yield from read_ids(arrangement, export.dtype)


def _llmc_shards(total: int, most: int) -> list[int]:
    """Size the shards, evening out a short last one: less than a batch breaks the trainer."""
    full, rest = divmod(total, most)
    if full and 0 < rest < most // 2:
        return [most] * (full - 1) + [(most + rest + 1) // 2, (most + rest) // 2]
    return [min(most, total - start) for start in range(0, total, most)]


def _note_missing_validation(export: Export, need: str) -> None:
    if VALIDATION not in export.splits and export.options.split is None:
        log.warning("%s, and this export has no validation tokens.", need)
