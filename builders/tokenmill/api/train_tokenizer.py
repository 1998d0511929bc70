"""`tokenmill.train_tokenizer`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tokenmill import recipes, storage
from tokenmill.api.build import inputs_and_recipe
from tokenmill.api.tokenizer_sample import SourceSample, Texts, draw
from tokenmill.building.spec import VAL_RATIO, BuildSpec, check_val_ratio
from tokenmill.counts import Count, format_bytes, parse_count
from tokenmill.documents import ReadOptions
from tokenmill.errors import UsageError
from tokenmill.ragged import Ragged
from tokenmill.report import log, printable, progress, table
from tokenmill.splits import Naming
from tokenmill.storage.marker import INCOMPLETE
from tokenmill.tokenizer import Encoder, tokenizer_files
from tokenmill.tokenizer.train import DEFAULT_PATTERN, TrainOptions, train

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainedTokenizer:
    """The result of `train_tokenizer`, which can be passed wherever a tokenizer's path can."""

    path: str
    vocab_size: int
    engine: str
    sample_bytes: dict[str, int]  # by source
    bytes_per_token: dict[str, float]
    measured_on: dict[str, str]  # "validation", or "sample" if there was too little of that

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        rows = [
            [name, format_bytes(size), f"{self.bytes_per_token[name]:.2f}", self.measured_on[name]]
            for name, size in self.sample_bytes.items()
        ]
        return printable(
            f"Wrote a tokenizer of {self.vocab_size:,} ids to {self.path}. "
            f"It runs on {self.engine}.\n"
            + table([["source", "sample", "bytes per token", "measured on"], *rows])
        )


def train_tokenizer(
    inputs: Path | Sequence[Path] | None = None,
    out: Path | None = None,
    *,
    vocab_size: Count,
    sample_bytes: Count = "200M",
    pattern: str = DEFAULT_PATTERN,
    special_token: str | Sequence[str] | None = None,
    source: Mapping[str, Path | Sequence[Path]] | None = None,
    weight: Mapping[str, Any] | None = None,
    recipe: Path | None = None,
    config: str | None = None,
    data_dir: Path | None = None,
    file_splits: Any = None,
    val_ratio: float = VAL_RATIO,
    text_field: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    quoting: str | None = None,
    on_error: str | None = None,
    overwrite: bool = False,
    subset: str | None = None,
    partial: bool = False,
    train_on_all: bool = False,
) -> TrainedTokenizer:
    """Train a byte-level BPE on a sample of `inputs` or of a recipe, and save it in `out`.

    The keywords are the flags of `tokenmill train-tokenizer`. Pass the `val_ratio` that `build`
    will get, and none of its validation documents is trained on.
    """
    specials = (special_token,) if isinstance(special_token, str) else tuple(special_token or ())
    options = TrainOptions(parse_count(vocab_size, "--vocab-size"), pattern, specials)
    size = parse_count(sample_bytes, "--sample-bytes")
    val_ratio = check_val_ratio(val_ratio)
    reading = ReadOptions(text_field, separator, encoding, quoting=quoting)
    folder = _out_folder(out, overwrite)
    config = BuildSpec(config=config, subset=subset).subset_or_config()
    mix = _recipe(inputs, source, recipe, config)
    mix = mix.with_options(weight or None, reading, on_error=on_error)
    groups = recipes.resolve(
        mix,
        data_dir=data_dir,
        file_splits=file_splits,
        exclude=[folder],
        naming=Naming.of(train_on_all),
        partial=partial,
        flags=reading,
    )

    samples = draw(groups, size, val_ratio, mix.seed)
    spec = train(storage.public(folder), _batches(samples), options)
    if spec.vocab_size < options.vocab_size:
        log.warning(
            "The sample has only enough different words for %s ids. Give it more text for %s.",
            f"{spec.vocab_size:,}",
            f"{options.vocab_size:,}",
        )
    # tokenizer.json goes last: a folder that has it is whole.
    for name, data in sorted(tokenizer_files(spec, parse_special=True).items(), reverse=True):
        storage.write_bytes(storage.join(folder, name), data)

    encoder = Encoder(spec)
    if encoder.reason:
        log.warning("This tokenizer will run on the slower engine: %s.", encoder.reason)
    measures = {name: _measure(encoder, sample) for name, sample in samples.items()}
    return TrainedTokenizer(
        path=folder,
        vocab_size=spec.vocab_size,
        engine=encoder.engine,
        sample_bytes={name: sample.train.size for name, sample in samples.items()},
        bytes_per_token={name: ratio for name, (ratio, _) in measures.items()},
        measured_on={name: where for name, (_, where) in measures.items()},
    )


def _out_folder(out: Path | None, overwrite: bool) -> str:
    if out is None:
        raise UsageError("Say where to save the tokenizer: pass `out`, a folder.")
    if not storage.is_writable(os.fspath(out)):
        raise UsageError(f"Cannot write to {storage.public(out)}. --out must be a folder.")
    folder = storage.pin(out)
    if storage.stat(folder):
        raise UsageError(f"{folder} is a file. --out must be a folder.")
    if any(storage.stat(storage.join(folder, name)) for name in ("manifest.json", INCOMPLETE)):
        raise UsageError(
            f"{folder} is a dataset, which needs its own tokenizer. Pass another --out."
        )
    if not overwrite and storage.stat(storage.join(folder, "tokenizer.json")):
        raise UsageError(f"{folder} holds a tokenizer. Pass --overwrite, or another --out.")
    return folder


def _recipe(inputs: Any, source: Any, recipe: Path | None, config: str | None) -> recipes.Recipe:
    listed, recipe = inputs_and_recipe(inputs, recipe)
    for value in listed:
        if not isinstance(value, str | os.PathLike):
            raise UsageError(f"An input is a path, a glob or a URL, not {type(value).__name__}.")
    if recipe is None:
        return recipes.from_inputs(listed, source, config=config)
    if listed or source or config:
        raise UsageError("A recipe names its own inputs. Pass --recipe, or inputs, not both.")
    return recipes.load_recipe(os.fspath(recipe))


def _batches(samples: Mapping[str, SourceSample]) -> Iterator[pa.Array]:
    with progress("counting words", sum(s.train.size for s in samples.values()), "B") as advance:
        for sample in samples.values():
            for batch in sample.train.batches:
                yield batch
                advance(batch.buffers()[2].size)


def _measure(encoder: Encoder, sample: SourceSample) -> tuple[float, str]:
    texts, where = sample.unseen, "validation"
    if texts.size < 50_000:
        texts, where = Texts(texts.limit), "sample"
        for batch in sample.train.batches:
            texts.add(Ragged.from_arrow(batch))
    tokens = sum(len(encoder.tokenise(batch).values) - len(batch) for batch in texts.batches)
    return texts.size / tokens, where
