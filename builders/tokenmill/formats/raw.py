"""Headerless ids, as nanoGPT writes them, and how to tell them from files that are something else.

A `preprocess_meta.txt` beside `train.bin` and `val.bin` states their width and size. A `meta.pkl`
is never opened.
"""

import re
from collections.abc import Iterable

import numpy as np

from tokenmill.errors import DataError
from tokenmill.formats.layout import Layout, UnknownFile, check_size, sidecar_lines
from tokenmill.formats.width import WidthError
from tokenmill.storage import shown, signatures

META = "preprocess_meta.txt"
META_COUNTS = {"train.bin": "train_tokens", "val.bin": "val_tokens"}

_BUILD = "Turn it into token files with `tokenmill build`."
_TEXT_SUFFIXES = (".txt", ".md", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".arrow", ".bz2")
_NOT_IDS = (".sum", ".tgt", ".ds.loss")


def refuse_other_content(found: UnknownFile) -> None:
    """Refuse a file whose name or first bytes show that it is not bare ids."""
    file, head, width_given = found.file, found.head, found.options.dtype is not None
    if other := signatures.recognise(file.name, head):
        raise other.error(shown(file.url))
    if file.name.lower().endswith(_TEXT_SUFFIXES):
        raise DataError(f"{shown(file.url)} is not a file of token ids. {_BUILD}")
    if file.name.lower().endswith(_NOT_IDS):
        raise DataError(
            f"{shown(file.url)} describes a token file, and holds no ids. Name that file instead."
        )
    if not width_given and len(head) >= 64 and b" " in head and signatures.is_plain_text(head):
        raise WidthError(
            f"{shown(file.url)} holds text, not token ids.",
            f"{_BUILD} If it does hold ids, pass dtype (--dtype), such as uint8 for a byte-level "
            "vocabulary.",
        )


def read(found: UnknownFile) -> Layout:
    """Take a file that no other format recognised for bare ids, unless it is something else."""
    refuse_other_content(found)
    file, meta = found.file, found.beside(META) if found.name in META_COUNTS else None
    if meta is None:
        return Layout(file, "raw", None)
    values = meta_values(sidecar_lines(meta, found.options))
    stated = re.search(r"\b(u?int(?:16|32))\b", values.get("dtype", "").lower())
    key = META_COUNTS[found.name]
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


def meta_values(lines: Iterable[str]) -> dict[str, str]:
    """Read the `key: value` lines of a `preprocess_meta.txt`."""
    pairs = (line.partition(":") for line in lines)
    return {key.strip().lower(): value.strip() for key, _, value in pairs}
