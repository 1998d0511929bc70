"""A text corpus to `train.bin` and `val.bin`: one pass, with the tail moved over at the end.

The size of `val.bin` is known only once everything is tokenised. So all ids go to the staged
`train.bin`, whose tail is then copied and cut off. Only the validation tokens are written twice.
"""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tokenmill import storage
from tokenmill.documents import read_ahead, read_lines
from tokenmill.errors import DataError, NotFoundError, UsageError
from tokenmill.formats.protocol import Ids
from tokenmill.output.guard import Inputs
from tokenmill.output.landing import Family, land_folder
from tokenmill.report import log, progress
from tokenmill.scripts.paragraphs import paragraphs
from tokenmill.tokenizer import Encoder, TokenizerSpec, load_tokenizer
from tokenmill.tokenizer.from_transformers import auto_tokenizer
from tokenmill.tokenizer.load import is_for_auto_tokenizer
from tokenmill.tokenizer.spec import backend

_TRAIN, _VAL, _META = "train.bin", "val.bin", "preprocess_meta.txt"
_DTYPE = np.dtype("<u4")


@dataclass(frozen=True)
class PreprocessOptions:
    tokenizer: str
    val_ratio: float
    batch_size: int  # only recorded: batches are cut by bytes, which keeps memory flat
    eos: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.val_ratio, int | float) or not 0 <= self.val_ratio <= 1:
            raise UsageError(f"val_ratio is {self.val_ratio!r}; it must be a number from 0 to 1.")


def preprocess(text: str, folder: str, options: PreprocessOptions) -> None:
    if storage.stat(text) is None:
        raise NotFoundError(
            f"{text} is not a file. Name the corpus with --input, and save piped text first."
        )
    family = Family("the output of preprocess", fixed=(_TRAIN, _VAL, _META))
    with land_folder(folder, Inputs(files=[text]), family) as stage:
        spec, base_vocabulary = _load(options.tokenizer, options.eos)
        total = 0
        with stage.open(_TRAIN) as file, progress("tokenising", None) as advance:
            for ids in _encoded(text, spec, options.encoding):
                file.write(ids.data)
                total += len(ids)
                advance(len(ids))
            if not total:
                raise DataError(f"{text} holds no text, so nothing was written.")
        val = int(total * options.val_ratio)
        train = total - val
        with open(stage.staged(_TRAIN), "rb") as tail, stage.open(_VAL) as file:
            tail.seek(train * _DTYPE.itemsize)
            shutil.copyfileobj(tail, file, 1 << 20)
        stage.truncate(_TRAIN, train * _DTYPE.itemsize)
        meta = {
            "tokenizer": options.tokenizer,
            "vocab_size": base_vocabulary,
            "dtype": _DTYPE.name,
            "total_tokens": total,
            "train_tokens": train,
            "val_tokens": val,
            "val_ratio": options.val_ratio,
            "batch_size": options.batch_size,
        }
        lines = "".join(f"{key}: {value}\n" for key, value in meta.items())
        stage.write(_META, lines.encode(errors="surrogateescape"))

    log.info("%s training and %s validation tokens.", f"{train:,}", f"{val:,}")
    if not train or (options.val_ratio and not val):
        log.warning("%s is empty, which np.memmap cannot open.", _VAL if train else _TRAIN)
    if spec.vocab_size > base_vocabulary:
        log.warning(
            "vocab_size in %s is %d, which omits added tokens: ids go up to %d. "
            "Give the model %d embeddings.",
            *(_META, base_vocabulary, spec.vocab_size - 1, spec.vocab_size),
        )
    log.warning(
        "These files are uint32. Stock nanoGPT reads uint16 and would train on them without "
        "complaint: change np.uint16 to np.uint32 in its get_batch."
    )


def _encoded(text: str, spec: TokenizerSpec, encoding: str | None) -> Iterator[Ids]:
    """Read the next batch while this one is tokenised."""
    encoder = Encoder(spec, dtype=_DTYPE, parse_special=True)
    batches = paragraphs(read_lines(text, encoding), storage.public(text))
    for number, batch in enumerate(read_ahead(batches, lambda batch: batch.nbytes)):
        if not number:
            encoder.cross_check(batch)
        yield encoder.tokenise(batch).values


def _load(name: str, eos: str | None) -> tuple[TokenizerSpec, int]:
    """The tokenizer as `AutoTokenizer` builds it, and its size without added tokens.

    That can differ from the saved `tokenizer.json`, which `build` follows.
    """
    name = os.path.expanduser(name)
    if not is_for_auto_tokenizer(name):
        spec = load_tokenizer(name, eos)
        return spec, backend(spec.json, False).get_vocab_size(with_added_tokens=False)
    tokenizer = auto_tokenizer(name, name)
    return replace(load_tokenizer(tokenizer, eos), exact_scores=True), int(tokenizer.vocab_size)
