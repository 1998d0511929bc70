"""Headerless ids, as nanoGPT writes them, and how to tell them from files that are something else.

A `preprocess_meta.txt` beside `train.bin` and `val.bin` states their width and size. A `meta.pkl`
is never opened.
"""

import codecs
import re
import struct

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.layout import Layout, check_size, sidecar_lines
from tokenmill.formats.width import WidthError
from tokenmill.storage import shown

META = "preprocess_meta.txt"
META_COUNTS = {"train.bin": "train_tokens", "val.bin": "val_tokens"}

_BUILD = "Turn it into token files with `tokenmill build`."
_UNPACK = "Unpack it if it holds token ids; if it holds text, give it to `tokenmill build`."
_NOT_TOKENS = {
    b"LITPKDS": "a lit-gpt packed dataset, which is not supported. Build from its text instead.",
    b"BINPACK\0": "a BINPACK file of features. Read it with loaders/binpack or tokenmill.sparse.",
    b"BINP": "a Stockfish .binpack, which is not supported.",
    b"MMIDIDX\0": "a Megatron index. Name the .bin that it describes.",
    b"PAR1": f"a Parquet file, which cannot be read in place. {_BUILD}",
    b"ARROW1": f"an Arrow file, which cannot be read in place. {_BUILD}",
    b"\x1f\x8b\x08": f"compressed with gzip. {_UNPACK}",
    b"\x28\xb5\x2f\xfd": f"compressed with zstd. {_UNPACK}",
    b"\xfd7zXZ\0": f"compressed with xz. {_UNPACK}",
    b"PK\x03\x04": "a zip archive, such as a checkpoint or an .npz, not token ids.",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the data.",
    b"<!DOCTYPE": "a web page, saved in place of the data. Fetch it again.",
    b"<!doctype": "a web page, saved in place of the data. Fetch it again.",
    b"<html": "a web page, saved in place of the data. Fetch it again.",
    b"<?xml": "a server's error message, saved in place of the data. Fetch it again.",
    struct.pack("<i", 20240326): "an llm.c checkpoint, not token ids.",
    struct.pack("<i", 20240328): "an llm.c tokenizer, not token ids.",
    struct.pack("<i", 20240522): "an llm.c multiple-choice benchmark, not a run of token ids.",
}
_MAGICS = tuple(_NOT_TOKENS)
_OTHER_SUFFIXES = (".txt", ".md", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".arrow", ".bz2")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def refuse_other_content(file: storage.File, head: bytes, width_given: bool) -> None:
    name = file.name.lower()
    if head.startswith(_MAGICS):
        what = next(what for magic, what in _NOT_TOKENS.items() if head.startswith(magic))
        raise DataError(f"{shown(file.url)} is {what}")
    if name.endswith(_PICKLE_SUFFIXES):
        raise DataError(
            f"{shown(file.url)} is a pickle, which could run code, so it is never opened."
        )
    if name.endswith(_OTHER_SUFFIXES):
        raise DataError(f"{shown(file.url)} is not a file of token ids. {_BUILD}")
    if not width_given and len(head) >= 64 and _is_text(head):
        raise WidthError(
            f"{shown(file.url)} holds text, not token ids.",
            f"{_BUILD} If it does hold ids, pass dtype (--dtype), such as uint8 for a byte-level "
            "vocabulary.",
        )


def _is_text(head: bytes) -> bool:
    if _CONTROL.search(head) or b" " not in head:
        return False
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return True


def layout(file: storage.File, meta: storage.File | None) -> Layout:
    """`meta` is given for a `train.bin` or `val.bin` that has a `preprocess_meta.txt`."""
    if meta is None:
        return Layout(file, "raw", None)
    pairs = (line.partition(":") for line in sidecar_lines(meta))
    values = {key.strip().lower(): value.strip() for key, _, value in pairs}
    stated = re.search(r"\b(u?int(?:16|32))\b", values.get("dtype", "").lower())
    key = META_COUNTS[file.name.rpartition("/")[2]]
    count = values.get(key, "0").replace(",", "")
    if not stated or not re.fullmatch("[0-9]{1,19}", count):
        raise DataError(
            f"{shown(meta.url)} should have the lines `dtype: uint32` (or uint16) and "
            f"`{key}: COUNT`. Restore it, or move it aside."
        )
    dtype = np.dtype(stated[1])
    if key in values:
        check_size(file, int(count), dtype, META)
    return Layout(file, "raw", dtype, META, tokenizer_name=values.get("tokenizer"))
