"""`NAME.bin.tokenizer`: which tokenizer made the ids of a file that `merge` wrote.

Neither a headerless file nor a Megatron index has room for that, and without it a mix of this file
with data from another tokenizer could not be refused. It is one small JSON object, which also
states the file's width and size, so that one left beside other tokens is noticed.
"""

import json
from typing import Any

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.layout import Layout, check_size, sidecar_lines
from tokenmill.formats.options import OpenOptions
from tokenmill.formats.protocol import TokenInfo

SUFFIX = ".tokenizer"

_VERSION = 1


def origin_bytes(info: TokenInfo, tokens: int, dtype: np.dtype[Any]) -> bytes:
    facts = {name: getattr(info, name) for name in ("tokenizer", "vocab_size", "eos_id")}
    values = {"version": _VERSION, "tokens": tokens, "dtype": dtype.name, **facts}
    return (json.dumps(values, indent=1) + "\n").encode()


def with_origin(layout: Layout, sidecar: storage.File, options: OpenOptions) -> Layout:
    """Add to `layout` the tokenizer, vocabulary and EOS that `sidecar` states."""
    try:
        values = json.loads("".join(sidecar_lines(sidecar, options)))
        tokenizer, tokens, *ids = map(values.get, ("tokenizer", "tokens", "vocab_size", "eos_id"))
        valid = (
            values["version"] == _VERSION
            and values["dtype"] in ("uint16", "uint32")
            and (type(tokenizer), type(tokens)) == (str, int)
            and all(one is None or (type(one) is int and one >= 0) for one in ids)
        )
    except (AttributeError, KeyError, RecursionError, ValueError):
        valid = False
    if not valid:
        raise DataError(
            f"{storage.shown(sidecar.url)} is damaged, or from a newer tokenmill. Merge again or "
            "upgrade. If you remove it, mixes with other tokenizers can no longer be refused."
        )
    dtype = np.dtype(values["dtype"])
    check_size(layout.file, tokens, dtype, sidecar.name.rpartition("/")[2])
    if layout.dtype is None:
        layout = layout._replace(dtype=dtype, stated_by=f"the {SUFFIX} file")
    return layout._replace(tokenizer=tokenizer, vocab_size=ids[0], eos_id=ids[1])
