"""Each text corpus of the catalogue, against a stand-in that is laid out as its repo is."""

import json
import re

import pytest
import yaml
from tokenizers import Tokenizer

import tokenmill
from tests.support.documents import COMPRESSORS, noise, parquet, write
from tests.support.exports import byte_tokenizer
from tokenmill import UsageError, documents
from tokenmill.catalogue import list_loaders

ROWS = 40
CRAWLS = {"default": "data/*/*", "sample-10BT": "sample/10BT/*"}
DCLM = "global-shard_0{}_of_10/local-shard_0_of_10/shard_00000000_processed.jsonl.zst"
SHARD = "train-00000-of-00001.parquet"


def by_split(pattern, *splits):
    return [{"split": split, "path": pattern.format(split)} for split in splits]


def in_folders(*names):
    """Configs that are each a folder. The first is the one that is read."""
    files = {f"{name}/{SHARD}": None if n else "train" for n, name in enumerate(names)}
    return {name: f"{name}/train-*" for name in names}, files


def languages(first, second):
    configs = {n: by_split(f"data/{n}/{{}}/*", "train", "test") for n in (second, first)}
    files = {f"data/{first}/{split}/000_00000.parquet": split for split in ("train", "test")}
    return configs, files | {f"data/{second}/train/000_00000.parquet": None}


def crawl():
    files = {f"data/CC-MAIN-2024-{week}/000_00000.parquet": "train" for week in (10, 18)}
    return CRAWLS, files | {"sample/10BT/000_00000.parquet": None}


# The configs of the repo's card, and the split that each file is in if no subset is named.
REPOS = {
    "fineweb": crawl(),
    "fineweb_edu": crawl(),
    "fineweb_2": languages("deu_Latn", "fra_Latn"),
    "finepdfs": languages("eng_Latn", "deu_Latn"),
    "finemath": in_folders("finemath-3plus", "finemath-4plus"),
    "dclm": ({}, {DCLM.format(n): "train" for n in (1, 2)}),
    "olmo_mix": (
        {"default": "data/*/**/*", "pes2o": "data/pes2o/*"},
        {"data/pes2o/pes2o-0025.json.gz": "train", "data/dclm/raw/shard_0.jsonl.zstd": "train"},
    ),
    "smollm_corpus": in_folders("fineweb-edu-dedup", "cosmopedia-v2", "python-edu"),
    "climbmix": (
        {},
        {f"shard_0000{n}.parquet": s for n, s in enumerate(["train", "train", "validation"])},
    ),
    "c4": (
        {n: by_split(f"{n}/c4-{{}}.*.json.gz", "train", "validation") for n in ("en", "de")},
        {f"en/c4-{s}.00000-of-00001.json.gz": s for s in ("train", "validation")}
        | {"de/c4-train.00000-of-00001.json.gz": None},
    ),
    "pile": (
        {},
        {"train/00.jsonl.zst": "train", "val.jsonl.zst": "validation", "test.jsonl.zst": "test"},
    ),
    "openwebtext": in_folders("plain_text"),
    "tinystories": (
        {},
        {f"data/{s}-00000-of-00001-2d5a1467.parquet": s for s in ("train", "validation")}
        | dict.fromkeys(["TinyStories-train.txt", "TinyStories_all_data.tar.gz"]),
    ),
    "wikipedia": in_folders("20231101.en", "20231101.de"),
    "starcoder": ({}, {f"{language}/{SHARD}": "train" for language in ("c-sharp", "python")}),
    "pg19": (
        {},
        {f"data/{s}-00000-of-00001-9c1b.parquet": s for s in ("train", "validation", "test")},
    ),
}
SOME_ALWAYS = [
    pytest.param(
        name, marks=() if name in ("fineweb_edu", "climbmix", "pile") else pytest.mark.full
    )
    for name in REPOS
]


def texts(path):
    return [f"{path} has this as its document {n}." for n in range(ROWS)]


def stored(name, path):
    field = "content" if name == "starcoder" else "text"
    if path.endswith(".parquet"):
        return parquet({field: texts(path), "int_score": [n % 5 for n in range(ROWS)]})
    lines = "".join(json.dumps({field: text}) + "\n" for text in texts(path)).encode()
    return COMPRESSORS.get(path.rpartition(".")[2].removesuffix("d"), bytes)(lines)


def repo_files(name):
    configs, files = REPOS[name]
    listed = [{"config_name": key, "data_files": value} for key, value in configs.items()]
    front = yaml.safe_dump({"license": "other"} | ({"configs": listed} if listed else {}))
    return {path: stored(name, path) for path in files} | {
        "README.md": f"---\n{front}---\n".encode()
    }


def expected(name, split):
    return sorted(text for path, s in REPOS[name][1].items() if s == split for text in texts(path))


def repo_of(name):
    return list_loaders()[name]["repos"][0]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    path = str(byte_tokenizer(tmp_path_factory.mktemp("tokenizer") / "bytes") / "tokenizer.json")
    return Tokenizer.from_file(path), path


@pytest.fixture
def load(tmp_path):
    def load(name, *config, **options):
        return tokenmill.load_dataset(
            f"loaders/{name}", *config, streaming=True, cache_dir=tmp_path / "cache", **options
        )

    return load


NEEDED = {"fineweb_2": "deu_Latn"}  # the subsets of loaders that have no default


def read(splits):
    return {split: sorted(row["text"] for row in rows) for split, rows in splits.items()}


@pytest.mark.parametrize("name", SOME_ALWAYS)
def test_a_name_gives_documents_a_batch_and_shards(hub, tmp_path, load, tokenizer, name):
    made, path = tokenizer
    hub.add(repo_of(name), repo_files(name))
    subset = NEEDED.get(name)
    found = read(load(name, subset=subset, val_ratio=0.2))
    assert found["validation"] and found.get("test", []) == expected(name, "test")
    if own := expected(name, "validation"):
        assert (found["train"], found["validation"]) == (expected(name, "train"), own)
    else:
        assert sorted(found["train"] + found["validation"]) == expected(name, "train")

    windows = load(name, "512", subset=subset, tokenizer=path, split="train", val_ratio=0.2)
    (tokens,) = next(windows.iter(1))["tokens"]
    assert (
        len(tokens) == 512
        and made.decode(tokens[: tokens.index(made.token_to_id("<|endoftext|>"))]) in found["train"]
    )

    tokenmill.build(
        f"loaders/{name}", tmp_path / "out", path, subset=subset, val_ratio=0.2, workers=1
    )
    for split in ("train", "validation"):
        built = tokenmill.open_tokens(tmp_path / "out", split=split)
        ids = (built.document(n).tolist() for n in range(built.num_documents))
        assert sorted(map(made.decode, ids)) == found[split]


@pytest.mark.parametrize("name", SOME_ALWAYS)
def test_a_downloaded_copy_gives_the_same_training_files(tmp_path, load, name):
    for path, data in repo_files(name).items():
        write(tmp_path / "copy" / path, data)
    found = read(load(name, subset=NEEDED.get(name), data_dir=tmp_path / "copy", val_ratio=0))
    assert found["train"] == expected(name, "train")


@pytest.mark.parametrize(
    ("name", "subset", "folder"),
    [
        ("fineweb_edu", "sample-10BT", "sample/10BT"),
        ("fineweb_2", "deu_Latn", "data/deu_Latn/train"),
        ("dclm", "global-shard_02_of_10", "global-shard_02_of_10"),
        ("starcoder", "c-sharp", "c-sharp"),
    ],
)
def test_a_subset_is_found_on_the_hub_and_in_a_copy_with_no_card(
    hub, tmp_path, load, name, subset, folder
):
    hub.add(repo_of(name), files := repo_files(name))
    for path in files.keys() - {"README.md"}:
        write(tmp_path / "copy" / path, files[path])
    wanted = sorted(text for path in files if path.startswith(folder) for text in texts(path))
    for place in ({}, {"data_dir": tmp_path / "copy"}):
        assert read(load(name, subset=subset, val_ratio=0, **place))["train"] == wanted
        with pytest.raises(UsageError, match="'absent'"):
            read(load(name, subset="absent", **place))


def test_a_corpus_of_many_languages_has_no_default_one(hub, load, tmp_path, tokenizer):
    hub.add(repo_of("fineweb_2"), repo_files("fineweb_2"))
    with pytest.raises(UsageError, match="fra_Latn"):
        load("fineweb_2")
    with pytest.raises(UsageError, match="--subset"):
        tokenmill.build("loaders/fineweb_2", tmp_path / "out", tokenizer[1])


def test_a_subset_without_text_is_refused(load):
    with pytest.raises(UsageError, match="no text"):
        read(load("smollm_corpus", subset="python-edu"))


def test_a_budget_downloads_a_small_part_of_the_corpus(hub, tmp_path, tokenizer, monkeypatch):
    monkeypatch.setattr(documents, "UNIT_BYTES", 100_000)
    data = parquet({"text": noise(100, 1000)})
    files = {f"data/CC-MAIN-2024-10/{n:03}_00000.parquet": data for n in range(200)}
    hub.add(repo_of("fineweb_edu"), files | {"README.md": repo_files("fineweb_edu")["README.md"]})
    built = tokenmill.build("loaders/fineweb_edu", tmp_path / "out", tokenizer[1], tokens="150k")
    assert built.tokens["train"]["default"] >= 150_000
    assert hub.bytes_sent("parquet") < 10 * len(data)


@pytest.mark.parametrize("name", REPOS)
def test_a_card_agrees_with_its_loader(tmp_path, name):
    listed = list_loaders()[name]
    builder = tokenmill.load_dataset_builder(f"loaders/{name}", cache_dir=tmp_path)
    with open(listed["card"], encoding="utf-8") as file:
        card = file.read()
    assert (listed["license"], listed["description"]) == (builder.LICENSE, builder.DESCRIPTION)
    assert [f"hf://datasets/{repo}" for repo in listed["repos"]] == [builder.DATA]
    assert builder.CITATION in card and "128k" in builder.builder_configs
    assert builder.SUBSET is None or f"`{builder.SUBSET}` (the default" in card
    assert listed["gated"] == (name == "starcoder")
    assert listed["keep"] == re.findall(r"--keep (\S+)", card)
    assert ("The fields for" in card) == bool(listed["keep"])
