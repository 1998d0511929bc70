"""The ten-line script on `tokenizers` 1.0: Arrow's reader, `encode_batch`, `tofile`."""

import sys

import numpy as np
from pyarrow import json
from tokenizers import Tokenizer

path, tokenizer_file, out = sys.argv[1:]
tokenizer, eos = Tokenizer.from_file(tokenizer_file).compile(), np.array([50256])
if path.endswith(".parquet"):
    from pyarrow.parquet import ParquetFile

    batches = ParquetFile(path).iter_batches(800, columns=["text"])
else:
    batches = json.open_json(path, json.ReadOptions(block_size=8 << 20))  # it reads ahead
with open(out, "wb") as file:
    for batch in batches:
        rows = tokenizer.encode_batch(batch["text"].to_pylist(), add_special_tokens=False)
        parts = [part for row in rows for part in (np.from_dlpack(row.ids_dlpack), eos)]
        np.concatenate(parts, dtype=np.uint16, casting="unsafe").tofile(file)
