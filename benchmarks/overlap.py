"""`overlap` against our own GPT-2 build, in tokens a second, as whole processes.

The large side is the built corpus. The small side is its validation split plus planted copies of
training documents. Both ways round are timed, each counted by the tokens of the large side alone.
Memory is measured again with the large side four times over.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import tokenmill
from benchmarks import corpus, harness
from tests.support.array_tokens import ArrayTokens

NGRAM = 13
PLANTED = 100
SAMPLED = 300


def prepare(folder: Path) -> dict[str, Any]:
    """Write the small side and the fourfold large one. Return the answers of a plain search."""
    train, validation = (tokenmill.open_tokens(folder / "data", s) for s in ("train", "validation"))
    rng = np.random.default_rng(0)
    planted = rng.choice(train.num_documents, PLANTED, replace=False).tolist()
    small = [
        *map(validation.document, range(validation.num_documents)),
        *map(train.document, planted),
    ]
    lengths = [len(document) for document in small]
    side = ArrayTokens(np.concatenate(small), lengths, eos_id=train.eos_id)
    tokenmill.export(side, "megatron", folder / "small")
    tokenmill.merge(folder / "data", folder / "fourfold.bin", repeat={folder / "data": 4})

    def runs(document: np.ndarray) -> set[bytes]:
        body = document[:-1].tobytes()
        return {body[at : at + 2 * NGRAM] for at in range(0, len(body) - 2 * NGRAM + 1, 2)}

    whole, shared = {document.tobytes() for document in small}, set().union(*map(runs, small))
    sampled = [*planted, *rng.choice(train.num_documents, SAMPLED).tolist()]
    return {
        "tokens": len(train),
        "built": len(train) + len(validation),
        "small": len(side),
        "exact": [i for i in range(train.num_documents) if train.document(i).tobytes() in whole],
        "planted": list(range(len(small) - PLANTED, len(small))),
        "n-gram": [(i, not shared.isdisjoint(runs(train.document(i)))) for i in sampled],
    }


def found(path: Path) -> list[int]:
    return [json.loads(line)["document"] for line in path.read_text().splitlines()[1:]]


def measure(folder: Path, text: Path, repeats: int) -> None:
    def build(out: str) -> list[str | Path]:
        flags = ["--tokenizer", "openai-community/gpt2", "--out", folder / out]
        return [*harness.TOKENMILL, "build", text, *flags]

    def overlap(path: str, against: str, mode: str) -> list[str | Path]:
        flags = ["--against", folder / against, "--out", folder / f"{path} {mode}.jsonl"]
        flags += ["--eos-id", "50256", *(["--ngram", str(NGRAM)] if mode == "n-gram" else [])]
        return [*harness.TOKENMILL, "overlap", folder / path, *flags]

    harness.run(build("data"))
    answers = prepare(folder)
    print(f"{answers['tokens']:,} tokens against {answers['small']:,}")

    commands = {"build": build("again")}
    for mode in "exact", "n-gram":
        commands[f"{mode}, large in small"] = overlap("data", "small", mode)
        commands[f"{mode}, small in large"] = overlap("small", "data", mode)
    runs = harness.compare(commands, repeats, lambda _: shutil.rmtree(folder / "again", True))
    fourfold = {
        mode: harness.run(overlap("fourfold", "small", mode)) for mode in ("exact", "n-gram")
    }

    by_run = set(found(folder / "data n-gram.jsonl"))
    if (
        found(folder / "data exact.jsonl") != answers["exact"]
        or found(folder / "small exact.jsonl") != answers["planted"]
        or any((document in by_run) != shares for document, shares in answers["n-gram"])
        or len(found(folder / "fourfold n-gram.jsonl")) != 4 * len(by_run)
    ):
        sys.exit("overlap and the plain reference disagree.")

    build_speed = answers["built"] / runs["build"].median
    for name in list(commands)[1:]:
        speed = answers["tokens"] / runs[name].median
        claim = f"{name} ({speed / 1e6:.0f} Mtok/s) against build ({build_speed / 1e6:.0f})"
        harness.at_least(claim, speed / build_speed, 3 if name.startswith("exact") else 0.5)
    for mode, larger in fourfold.items():
        growth = larger.peak_mb / runs[f"{mode}, large in small"].peak_mb
        harness.at_most(f"{mode} memory with the large side four times over", growth, 1.2, "x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", default="corpus.jsonl")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    text = corpus.ensure(arguments.corpus)
    with tempfile.TemporaryDirectory(dir=harness.DATA) as folder:
        measure(Path(folder), text, arguments.repeats)


if __name__ == "__main__":
    main()
