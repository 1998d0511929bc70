"""The catalogue's largest repos at their real file counts, for a caller with no login."""

import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokenmill
from tests.support.hub_repos import Content

TEXT = "Some text. " * 1000
# As a real file does, it holds more than the batch that the first row comes in.
FILE = Content(gzip.compress((json.dumps({"text": TEXT}) + "\n").encode() * 2000, 1))


@pytest.fixture(autouse=True)
def anonymous(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "")


def add_c4(hub, languages, shards):
    names = [f"l{number:03}" for number in range(languages)]
    train = "multilingual/c4-{}.tfrecord-{:05}-of-{:05}.json.gz"
    files = [train.format(name, n, shards) for name in names for n in range(shards)]
    files += [train.format(f"{name}-validation", 0, 1) for name in names]
    splits = [
        {"split": split, "path": [f"multilingual/c4-{name}{end}.*.json.gz" for name in names]}
        for split, end in [("train", ""), ("validation", "-validation")]
    ]
    card = json.dumps({"configs": [{"config_name": "multilingual", "data_files": splits}]})
    hub.add("allenai/c4", dict.fromkeys(files, FILE) | {"README.md": f"---\n{card}\n---\n"})


def add_dclm(hub, shards):
    name = "global-shard_{:02}_of_10/local-shard_{}_of_10/shard_{:08}_processed.jsonl.gz"
    files = [name.format(1 + f // 10, f % 10, n) for f in range(100) for n in range(shards)]
    hub.add("mlfoundations/dclm-baseline-1.0", dict.fromkeys(files, FILE))


def first_text(name, **options):
    rows = tokenmill.load_dataset(f"loaders/{name}", split="train", streaming=True, **options)
    return next(iter(rows))["text"]


def pages(hub):
    return [(r.path, str(r.query)) for r in hub.requests if "/tree/" in r.path]


@pytest.mark.parametrize(
    ("languages", "shards"), [(108, 10), pytest.param(108, 546, marks=pytest.mark.full)]
)
def test_c4s_multilingual_gives_a_row_within_100_calls(hub, languages, shards):
    add_c4(hub, languages, shards)
    assert first_text("c4", subset="multilingual") == TEXT
    assert hub.count("api") <= 100
    assert len(set(pages(hub))) == len(pages(hub))


@pytest.mark.full
def test_64_ranks_open_dclm_within_250_calls_and_a_second_run_lists_nothing(hub):
    add_dclm(hub, 278)
    code = "import tokenmill; tokenmill.load_dataset('loaders/dclm', streaming=True)"

    def rank(_):
        subprocess.run([sys.executable, "-c", code], check=True)

    with ThreadPoolExecutor(8) as ranks:  # eight at a time, to fit a small machine's memory
        list(ranks.map(rank, range(64)))
    assert hub.count("api") <= 250
    hub.requests.clear()
    rank(0)
    assert pages(hub) == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "repo", "folders", "files"),
    [
        ("fineweb", "HuggingFaceFW/fineweb", 100, 270),
        ("olmo_mix", "allenai/olmo-mix-1124", 100, 290),
    ],
)
def test_a_repo_of_tens_of_thousands_of_files_gives_a_row_within_50_calls(
    hub, name, repo, folders, files
):
    names = [f"data/part{f}/{n:05}.jsonl.gz" for f in range(folders) for n in range(files)]
    card = json.dumps({"configs": [{"config_name": "default", "data_files": "data/*/*"}]})
    hub.add(repo, dict.fromkeys(names, FILE) | {"README.md": f"---\n{card}\n---\n"})
    assert first_text(name, val_ratio=0) == TEXT
    assert hub.count("api") <= 50
