"""`tokenmill build` against `tokenizers`, with the tokenizers that people train with now.

`python -m benchmarks.tokenizers_speed`; the peer takes about a minute a run. A Llama-3-style and a
SentencePiece-style tokenizer are not on every mirror of the Hub, so they are read from `--files`.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.build import PEERS, build_command, remove, same_ids
from benchmarks.corpus import ensure
from benchmarks.harness import DATA, at_least, compare
from tokenmill import train_tokenizer
from tokenmill.tokenizer import choose_dtype, load_tokenizer

ON_THE_HUB = {"smollm2": "HuggingFaceTB/SmolLM2-135M", "pythia": "EleutherAI/pythia-70m"}
NAMES = [*ON_THE_HUB, "dolma2", "llama", "nanochat"]
FILES = Path(__file__).resolve().parents[2] / "shared" / "fixtures" / "tokenizers"


def _race(name: str, tokenizer: str, source: Path, repeats: dict[str, int]) -> None:
    from huggingface_hub import hf_hub_download

    spec = load_tokenizer(tokenizer)
    dtype = choose_dtype(spec).name
    file = hf_hub_download(tokenizer, "tokenizer.json") if name in ON_THE_HUB else tokenizer
    print(f"{name} on {source.name}", flush=True)
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        ours, theirs = Path(folder, "tokenmill"), Path(folder, "tokenizers")
        peer = [sys.executable, PEERS / "with_tokenizers.py", source, file, theirs]
        commands = {
            "tokenmill": build_command(source, tokenizer, ours),
            "tokenizers": [*peer, str(spec.eos_id), dtype],
        }
        runs = compare(commands, repeats, before=lambda side: remove(Path(folder, side)))
        if not same_ids(ours, theirs, dtype):
            sys.exit(f"tokenizers and tokenmill gave different ids for {name}.")
    ratio = runs["tokenizers"].median / runs["tokenmill"].median
    at_least(f"build with {name} against tokenizers, ids equal", ratio, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", choices=["corpus", "large"], default="corpus")
    parser.add_argument("--tokenizers", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--files", type=Path, default=FILES, help="has dolma2.json and llama.json")
    parser.add_argument("--repeats", type=int, default=3, help="of tokenmill")
    parser.add_argument("--slow-repeats", type=int, default=1, help="of tokenizers")
    parser.add_argument("--file", type=Path, help="your own JSONL or Parquet, with a `text` field")
    options = parser.parse_args()

    DATA.mkdir(parents=True, exist_ok=True)
    source = options.file or ensure(f"{options.corpus}.parquet")
    repeats = {"tokenmill": options.repeats, "tokenizers": options.slow_repeats}
    for name in options.tokenizers:
        file = options.files / f"{name}.json"
        if name == "nanochat":  # each run of nanochat trains its own, with this pattern and size
            settings = {"vocab_size": 32_768, "pattern": name, "sample_bytes": "20M"}
            trained = train_tokenizer(source, DATA / name, overwrite=True, **settings)
            file = Path(trained, "tokenizer.json")
        if name in ON_THE_HUB or file.exists():
            _race(name, ON_THE_HUB.get(name, str(file)), source, repeats)
        else:
            print(f"not run: {name}, since there is no {file}")


if __name__ == "__main__":
    main()
