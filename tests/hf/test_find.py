"""Anyone's loader: scripts, folders, classes and recipes, and who may run them."""

import gzip
import pickle
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import datasets
import pytest

import tokenmill
from tests.support.loading import EOS, column, copied, write_ids, write_jsonl
from tokenmill import UsageError
from tokenmill.hf.load import is_loader, loader_input, loader_name

ROOT = Path(__file__).parents[2]
SCRIPT = """
import gzip, os
import datasets
from .shout import shout

open(os.path.join(os.path.dirname(__file__), "..", "ran"), "w").close()


class Config(datasets.BuilderConfig):
    def __init__(self, suffix="", **arguments):
        super().__init__(**arguments)
        self.suffix = suffix


class Mine(datasets.GeneratorBasedBuilder):
    BUILDER_CONFIG_CLASS = Config
    BUILDER_CONFIGS = [Config(name="plain"), Config(name="loud", suffix="!")]
    DEFAULT_CONFIG_NAME = "plain"

    def _info(self):
        return datasets.DatasetInfo(features=datasets.Features({"text": datasets.Value("string")}))

    def _split_generators(self, dl_manager):
        folder = dl_manager.manual_dir or ""
        path = dl_manager.download_and_extract(os.path.join(folder, "lines.txt.gz"))
        return [datasets.SplitGenerator(datasets.Split.TRAIN, gen_kwargs={"paths": [path]})]

    def _generate_examples(self, paths):
        with open(paths[0], encoding="utf-8") as lines:
            for number, line in enumerate(lines):
                yield number, {"text": shout(line.strip()) + self.config.suffix}
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_MODULES_CACHE", tmp_path / "modules")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def mine(tmp_path):
    folder = tmp_path / "mine"
    folder.mkdir()
    (folder / "mine.py").write_text(SCRIPT)
    (folder / "shout.py").write_text("shout = str.upper")
    (folder / "lines.txt.gz").write_bytes(gzip.compress(b"one\ntwo\n"))
    return folder


def texts(path, *arguments, **more):
    rows = tokenmill.load_dataset(path, *arguments, split="train", trust_remote_code=True, **more)
    return column(rows, "text")


@pytest.mark.parametrize("streaming", [True, False])
def test_a_plain_script_runs_with_its_configs_files_and_neighbours(mine, streaming):
    assert texts("mine", streaming=streaming) == ["ONE", "TWO"]
    assert texts(mine / "mine.py", "loud", streaming=streaming) == ["ONE!", "TWO!"]
    assert texts("./mine/", suffix="?", streaming=streaming) == ["ONE?", "TWO?"]
    assert sorted(file.name for file in mine.iterdir()) == ["lines.txt.gz", "mine.py", "shout.py"]


OLD_SCRIPT = """
import datasets
from datasets.tasks import QuestionAnsweringExtractive


class Old(datasets.GeneratorBasedBuilder):
    def _info(self):
        text, at = datasets.Value("string"), datasets.Value("int32")
        answers = datasets.Sequence({"text": text, "at": at})
        return datasets.DatasetInfo(
            features=datasets.Features({"answers": answers}),
            task_templates=[QuestionAnsweringExtractive(answers_column="answers")],
        )

    def _split_generators(self, dl_manager):
        return [datasets.SplitGenerator("train")]

    def _generate_examples(self):
        yield "a", {"answers": [{"text": "x", "at": 1}, {"text": "y", "at": 2}]}
        yield "b", {"answers": {"text": ["z"], "at": [3]}}
        yield "c", {"answers": []}
"""


@pytest.mark.parametrize("streaming", [True, False])
def test_a_script_written_for_datasets_2_runs(streaming):
    Path("old.py").write_text(OLD_SCRIPT)
    rows = tokenmill.load_dataset("old.py", streaming=streaming, trust_remote_code=True)["train"]
    assert [row["answers"] for row in copied(rows)] == [
        {"text": ["x", "y"], "at": [1, 2]},
        {"text": ["z"], "at": [3]},
        {"text": [], "at": []},
    ]
    assert not hasattr(datasets, "tasks")


def test_an_edit_to_a_script_or_its_data_is_not_served_from_the_cache(mine, tmp_path):
    assert texts(mine) == ["ONE", "TWO"]
    (mine / "shout.py").write_text("shout = str.title")
    assert texts(mine) == ["One", "Two"]
    (tmp_path / "d").mkdir()
    for word in ("three", "eleven"):
        (tmp_path / "d/lines.txt.gz").write_bytes(gzip.compress(word.encode()))
        assert texts(mine, data_dir="d") == [word.title()]


def test_a_scripts_stream_can_be_read_by_a_fresh_process(mine):
    rows = tokenmill.load_dataset(mine, split="train", streaming=True, trust_remote_code=True)
    assert column(copied(rows), "text") == ["ONE", "TWO"]
    Path("rows.pickle").write_bytes(pickle.dumps(rows))
    # A spawned worker is given its parent's `sys.path`.
    code = (
        f"import pickle, sys; sys.path = {sys.path}; print(*pickle.load(open('rows.pickle', 'rb')))"
    )
    assert "TWO" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_script_that_cannot_stream_is_prepared_for_a_build(mine):
    Path("lines.txt").write_text("packed\n")
    with tarfile.open(mine / "lines.tar", "w") as archive:
        archive.add("lines.txt")
    script = SCRIPT.replace('"lines.txt.gz"))', '"lines.tar")) + "/lines.txt"')
    (mine / "mine.py").write_text(script)
    assert column(loader_input(mine, trust_remote_code=True)["train"], "text") == ["PACKED"]


@pytest.mark.parametrize("trust", [False, None, "no"])
def test_without_trust_a_script_is_refused_and_does_not_run(mine, tmp_path, trust):
    for call in (tokenmill.load_dataset, tokenmill.load_dataset_builder, loader_input):
        with pytest.raises(UsageError, match="trust_remote_code"):
            call("mine", trust_remote_code=trust)
    assert not (tmp_path / "ran").exists()


def test_a_script_at_a_url_is_neither_run_nor_fetched(hub):
    for url in ("hf://datasets/me/mine/mine.py", f"{hub.url}/mine.py?download=true"):
        with pytest.raises(UsageError, match="never run from a URL"):
            texts(url)
    assert hub.requests == []


def test_other_python_files_are_data(mine):
    assert is_loader(mine) and loader_name(mine) == "mine.py"
    assert not is_loader(mine / "shout.py") and not is_loader("mine/*.py")
    with pytest.raises(UsageError, match="defines no complete builder"):
        texts(mine / "shout.py")


def test_an_edited_copy_of_a_bundled_loader_is_run_or_refused(tmp_path):
    shutil.copytree(ROOT / "loaders/token_bin", "loaders/token_bin")
    write_ids(tmp_path / "d/train.bin", 1024)
    given = {"data_dir": "d", "eos_id": EOS}
    stock = tokenmill.load_dataset_builder("loaders/token_bin", **given).info.description
    script = Path("loaders/token_bin/token_bin.py")
    script.write_text(script.read_text().replace(stock, "Edited."))
    with pytest.raises(UsageError, match="differs from the installed"):
        tokenmill.load_dataset("loaders/token_bin", **given)
    rows = tokenmill.load_dataset("loaders/token_bin", trust_remote_code=True, **given)["train"]
    assert (rows.info.description, len(rows)) == ("Edited.", 1)


def test_a_recipe_loads_as_its_mix(tmp_path):
    write_jsonl(tmp_path / "r/a.jsonl", ["aa", "ab"])
    write_jsonl(tmp_path / "r/b.jsonl", ["ba"])
    Path("r/mix.toml").write_text('[sources.a]\nfiles = "a.jsonl"\n[sources.b]\nfiles = "b.jsonl"')
    rows = tokenmill.load_dataset("r/mix.toml", split="train", val_ratio=0)
    assert list(zip(rows["src"], rows["text"], strict=True)) == [
        ("a", "aa"),
        ("b", "ba"),
        ("a", "ab"),
    ]
