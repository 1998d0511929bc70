"""Small inputs for builds, and the plain reference that builds are held to."""

import json
import random
from pathlib import Path

import numpy as np
import xxhash
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

EOS = "<|endoftext|>"
WORDS = ["the", "of", "a", "mill", "token", "grain", "stone", "river", "wheel", "flour", "42"]
WORDS += ["नमस्ते", "日本語", "naïve", "1999", ",", ".", "\n"]


def texts(count, seed=0, longest=120):
    rng = random.Random(seed)
    return [
        f"{seed}-{n} " + " ".join(rng.choices(WORDS, k=rng.randint(1, longest)))
        for n in range(count)
    ]


def write_jsonl(path, documents, key="text"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({key: text}) + "\n" for text in documents))
    return path


def train(path, seed=0, vocab_size=320):
    """A byte-level BPE, saved as `path/tokenizer.json`."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=[EOS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts(200, seed), trainer)
    Path(path).mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(Path(path) / "tokenizer.json"))
    return Path(path)


def encode(folder, documents):
    tokenizer = Tokenizer.from_file(str(Path(folder) / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    eos = tokenizer.token_to_id(EOS)
    return [[*e.ids, eos] for e in tokenizer.encode_batch(documents, add_special_tokens=False)]


def is_validation(documents, ratio):
    return [xxhash.xxh3_64_intdigest(text.encode()) < ratio * 2**64 for text in documents]


def reference(folder, documents, val_ratio=0.01, tokens=None):
    """The documents of each split, one by one until `tokens` is reached."""
    held = is_validation(documents, val_ratio)
    splits, total = {"train": [], "validation": []}, 0
    for ids, is_held in zip(encode(folder, documents), held, strict=True):
        if tokens is not None and total >= tokens:
            break
        splits["validation" if is_held else "train"].append(ids)
        total += 0 if is_held else len(ids)
    return splits


def stored(out, split="train", source="*"):
    """The documents in a built folder, read with numpy alone, in name order."""
    dtype = json.loads((Path(out) / "manifest.json").read_text())["dtype"]
    documents = []
    for path in sorted(Path(out).glob(f"{split}/{source}/*/*.bin")):
        index = path.with_suffix(".idx").read_bytes()
        lengths = np.frombuffer(index, "<i4", int.from_bytes(index[18:26], "little"), 34)
        ids = np.memmap(path, dtype, "r")
        assert lengths.sum() == len(ids)
        documents += [part.tolist() for part in np.split(ids, np.cumsum(lengths)[:-1])]
    return documents


def inodes(out):
    """Something that changes for each `.bin` that is written again."""
    return {
        path.relative_to(out).as_posix(): (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in Path(out).glob("[!.]*/*/*/*.bin")
    }
