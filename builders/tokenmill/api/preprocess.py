"""`preprocess`: turn one text file into uint32 `train.bin` and `val.bin`."""

import os

from tokenmill import storage
from tokenmill.counts import Count, parse_count
from tokenmill.output.landing import local_output
from tokenmill.scripts import preprocess as preset

_INPUT = "data/raw/hindi_corpus.txt"
_TOKENIZER = "sarvamai/sarvam-1"


def preprocess(
    input: str | os.PathLike[str] = _INPUT,
    output_dir: str | os.PathLike[str] = "data",
    tokenizer: str | os.PathLike[str] = _TOKENIZER,
    val_ratio: float = 0.01,
    batch_size: Count = 4096,
    *,
    eos: str | None = None,
    encoding: str | None = None,
) -> tuple[str, str]:
    """Write `train.bin`, `val.bin` and `preprocess_meta.txt`, and return the first two paths.

    A line that reads `<|endoftext|>` ends a document. `val.bin` is the last `val_ratio` of the
    tokens. `eos` names the token that follows each document, if the tokenizer has none.
    """
    options = preset.PreprocessOptions(
        os.fspath(tokenizer), val_ratio, parse_count(batch_size, "batch_size"), eos, encoding
    )
    preset.preprocess(storage.pin(input), local_output(output_dir), options)
    folder = os.path.expanduser(output_dir)
    return os.path.join(folder, "train.bin"), os.path.join(folder, "val.bin")


def preprocess_to_binary(
    input_file: str | os.PathLike[str] = _INPUT,
    output_dir: str | os.PathLike[str] = "data",
    tokenizer_name: str | os.PathLike[str] = _TOKENIZER,
    val_ratio: float = 0.01,
    batch_size: Count = 4096,
) -> tuple[str, str]:
    """Call `preprocess` with the argument names of the script that it replaces."""
    return preprocess(input_file, output_dir, tokenizer_name, val_ratio, batch_size)
