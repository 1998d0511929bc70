"""`datasets.map`, batched, in one process a core, then written out straight from Arrow."""

import json
import os
import sys
import tempfile

import datasets
import numpy as np
from transformers import AutoTokenizer

path, name, out = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True, model_max_length=2**62)
# The JSON loader of `datasets` fails on the large corpus, at a line of over a megabyte.
kind = "parquet" if path.endswith(".parquet") else "text"


def encode(texts):
    if kind == "text":
        texts = [json.loads(line)["text"] for line in texts]
    rows = tokenizer(texts, add_special_tokens=False, return_attention_mask=False)["input_ids"]
    return {"ids": [np.array([*row, tokenizer.eos_token_id], np.uint16) for row in rows]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=os.path.dirname(out)) as cache, open(out, "wb") as file:
        text = datasets.load_dataset(kind, data_files=path, split="train", cache_dir=cache)
        ids = text.map(
            encode,
            input_columns="text",
            remove_columns=text.column_names,
            features=datasets.Features(ids=datasets.Sequence(datasets.Value("uint16"))),
            batched=True,
            batch_size=200,
            num_proc=os.cpu_count(),
        )
        for chunk in ids.data["ids"].chunks:
            chunk.flatten().to_numpy().tofile(file)
