"""Record the loaders' saved states: `python -m tests.released.record_loaders VERSION`.

A state holds the structure of the `datasets` that saved it, so each major release of `datasets`
has its own file. Run this after `record`, once with each of them; never record one again.
"""

import json
import sys
from itertools import islice
from pathlib import Path

import datasets
import xxhash
from datasets.distributed import split_dataset_by_node
from tokenizers import Tokenizer, processors

import tokenmill
from tests.support import builds
from tokenmill import sparse

STATES = f"loaders/states-datasets-{datasets.__version__.partition('.')[0]}.json"
WINDOWS = {"context_size": 16}
# Arguments that name a file or folder of the release.
PATHS = ("data_dir", "data_files", "tokenizer")
LOADERS = {
    "tokens": ("loaders/token_bin", {"data_dir": "data", **WINDOWS}),
    "seeded": ("loaders/token_bin", {"data_dir": "data", "seed": 3, **WINDOWS}),
    "hf columns": ("loaders/token_bin", {"data_dir": "data", "columns": "hf", "max_rows": 90, **WINDOWS}),
    "raw": ("loaders/token_bin", {"data_files": "raw.bin", "eos_id": 0, "seed": 1, "shuffle": "blocks", **WINDOWS}),
    "zarr": ("loaders/token_bin", {"data_dir": "rows.zarr", "eos_id": 0, "seed": 2, "context_size": 8}),
    "documents": ("loaders/token_bin", {"name": "documents", "data_dir": "data", "seed": 3}),
    "masked": ("loaders/token_bin", {"data_dir": "mix", "context_size": 64}),
    "masked hf": ("loaders/token_bin", {"data_dir": "mix", "source": "chat", "columns": "hf", "seed": 3, "context_size": 32}),
    "masked documents": ("loaders/token_bin", {"name": "documents", "data_dir": "view"}),
    "text": ("loaders/text_corpus", {"data_dir": "loaders/parts", "val_ratio": 0.1}),
    "text windows": ("loaders/text_corpus", {"data_dir": "loaders/parts", "tokenizer": "data", **WINDOWS}),
    "text with a BOS": ("loaders/text_corpus", {"data_dir": "loaders/parts", "tokenizer": "loaders/bos", **WINDOWS}),
    "glob over a test file": ("loaders/text_corpus", {"data_files": "loaders/named/*.jsonl"}),
    "recipe": ("recipe.toml", {}),
    "recipe windows": ("recipe.toml", {"columns": "hf", **WINDOWS}),
    "filtered": ("loaders/text_corpus", {"data_files": "web.jsonl", "filters": [("score", ">=", 0.5)], "keep": ["url"]}),
    "positions": ("loaders/binpack", {"data_dir": "loaders/games"}),
}  # fmt: skip


def in_epoch(dataset, epoch):
    dataset.set_epoch(epoch)
    return dataset


USES = {
    "plain": lambda rows: rows,
    "numpy": lambda rows: rows.with_format("numpy"),
    "epoch 2": lambda rows: in_epoch(rows, 2),
    "shuffled": lambda rows: rows.shuffle(seed=5, buffer_size=4),
    "shuffled, epoch 1": lambda rows: in_epoch(rows.shuffle(seed=5, buffer_size=4), 1),
    "rank 1 of 2": lambda rows: split_dataset_by_node(rows, 1, 2),
    "rank 2 of 3": lambda rows: split_dataset_by_node(rows, 2, 3),
    "rank 1 of 2, epoch 1": lambda rows: in_epoch(split_dataset_by_node(rows, 1, 2), 1),
    "shuffled, rank 0 of 2": lambda rows: split_dataset_by_node(rows.shuffle(seed=5, buffer_size=4), 0, 2),
}  # fmt: skip
# These take every use, and the others only "plain" and "rank 1 of 2, epoch 1".
USED_IN_EVERY_WAY = ("tokens", "seeded", "zarr", "masked", "text", "text windows")


def cases():
    for loader in LOADERS:
        uses = USES if loader in USED_IN_EVERY_WAY else ("plain", "rank 1 of 2, epoch 1")
        yield from (f"{loader}: {use}" for use in uses)


def open_loader(folder, case):
    loader, use = case.split(": ")
    path, given = LOADERS[loader]
    given = {key: str(folder / value) if key in PATHS else value for key, value in given.items()}
    if loader in ("masked", "masked hf"):
        given["overlong"] = "split"  # the upgrade step; a state of 0.2 keeps its own rows
    path = path if path.startswith("loaders/") else str(folder / path)
    return USES[use](tokenmill.load_dataset(path, split="train", streaming=True, **given))


def marks(rows):
    """A short hash of each row: its text, indices or unshifted ids, and its labels and source."""
    found = []
    for row in rows:
        first = next(key for key in ("text", "indices", "tokens", "input_ids") if key in row)
        values = [row[first], row.get("labels"), row.get("src")]
        spelled = json.dumps(values, default=lambda array: array.tolist())
        found.append(xxhash.xxh32_hexdigest(spelled.encode()))
    return found


def write_inputs(folder):
    for number in range(4):
        builds.write_jsonl(folder / f"loaders/parts/{number}.jsonl", builds.texts(20, number, 12))
    for seed, name in enumerate(("a", "test", "val")):
        builds.write_jsonl(folder / f"loaders/named/{name}.jsonl", builds.texts(12, 10 + seed, 6))
    with sparse.open_writer(folder / "loaders/games/a.binpack", features=50) as writer:
        writer.write([[n % 7, 7 + n] for n in range(40)], targets=[n / 4 for n in range(40)])
    tokenizer = Tokenizer.from_file(str(folder / "data/tokenizer.json"))
    tokenizer.add_special_tokens(["<s>"])
    bos = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
    (folder / "loaders/bos").mkdir()
    tokenizer.save(str(folder / "loaders/bos/tokenizer.json"), pretty=False)
    config = {"eos_token": builds.EOS, "bos_token": "<s>", "add_bos_token": True}
    (folder / "loaders/bos/tokenizer_config.json").write_text(json.dumps(config))


def record(folder):
    if not (folder / "loaders").exists():
        write_inputs(folder)
    lines = []
    for case in cases():
        first, second = open_loader(folder, case), open_loader(folder, case)
        list(islice(first, 5))
        state = json.loads(json.dumps(first.state_dict()))
        second.load_state_dict(json.loads(json.dumps(state)))
        found = {"state": state, "then": " ".join(marks(second))}
        lines.append(f"{json.dumps(case)}: {json.dumps(found)}")
    with open(folder / STATES, "x") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(Path(__file__).parent / sys.argv[1])
