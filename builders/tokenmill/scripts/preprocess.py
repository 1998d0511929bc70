"""Turn a text corpus into `train.bin` and `val.bin`: one pass, with the tail moved over at the end.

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
from tokenmill.formats import raw
from tokenmill.formats.protocol import Ids
from tokenmill.output.guard import Inputs
from tokenmill.output.landing import Family, land_folder
from tokenmill.report import log, progress
from tokenmill.scripts.paragraphs import paragraphs
from tokenmill.tokenizer import Encoder, TokenizerSpec, load_tokenizer
from tokenmill.tokenizer.from_transformers import auto_tokenizer
from tokenmill.tokenizer.load import is_for_auto_tokenizer

_TRAIN, _VAL, _META = "train.bin", "val.bin", raw.META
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
    family = Family(
        "the output of preprocess", fixed=(_TRAIN, _VAL, _META), recognise=_earlier_output
    )
    with land_folder(folder, Inputs(files=[text]), family) as stage:
        spec = _load(options.tokenizer, options.eos)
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
            "vocab_size": spec.vocab_size,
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
    log.warning(
        "These files are uint32. Stock nanoGPT reads uint16 and would train on them without "
        "complaint: change np.uint16 to np.uint32 in its get_batch."
    )


def _earlier_output(folder: str) -> list[str]:
    """List the files that `preprocess` or the old script wrote: those that their record fits."""
    path = os.path.join(folder, _META)
    text = storage.read_bytes(path).decode(errors="replace") if storage.stat(path) else ""
    values = raw.meta_values(text.splitlines())
    if not all(key in values for key in raw.META_COUNTS.values()):
        return []
    ours = [_META]
    for name, key in raw.META_COUNTS.items():
        file = storage.stat(os.path.join(folder, name))
        if file and str(file.size // _DTYPE.itemsize) == values[key].replace(",", ""):
            ours.append(name)
    return ours


def _encoded(text: str, spec: TokenizerSpec, encoding: str | None) -> Iterator[Ids]:
    """Yield the ids of each batch of documents, reading the next batch meanwhile."""
    encoder = Encoder(spec, dtype=_DTYPE, parse_special=True)
    batches = paragraphs(read_lines(text, encoding), storage.public(text))
    for number, batch in enumerate(read_ahead(batches, lambda batch: batch.nbytes)):
        if not number:
            encoder.cross_check(batch)
        yield encoder.tokenise(batch).values


def _load(name: str, eos: str | None) -> TokenizerSpec:
    """Load the tokenizer as `AutoTokenizer` builds it, which is what the old script used.

    That can differ from the saved `tokenizer.json`, which `build` follows.
    """
    name = os.path.expanduser(name)
    if not is_for_auto_tokenizer(name):
        return load_tokenizer(name, eos)
    return replace(load_tokenizer(auto_tokenizer(name, name), eos), exact_scores=True)
