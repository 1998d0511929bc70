"""Loading scripts that were written for `datasets` 3 and before."""

import functools
import gzip
import http.server
import sys
import threading
import zipfile
from pathlib import Path

import datasets
import pytest

import tokenmill
from tests.support.loading import column, copied
from tokenmill import UsageError

SCRIPT = """
import os
import datasets

class Tales(datasets.GeneratorBasedBuilder):
    def _info(self):
        return datasets.DatasetInfo(features=datasets.Features(dict(text=datasets.Value("string"))))

    def _split_generators(self, manager):
        with open(os.path.join(os.environ["RUNS"]), "a") as runs:
            runs.write("x")
        here = os.path.dirname(__file__)
        return [datasets.SplitGenerator("train", gen_kwargs=dict(paths=PATHS))]

    def _generate_examples(self, paths):
        for path in paths:
            with open(path, encoding="utf-8") as file:
                yield str(path), dict(text=file.read())
"""
IN_A_ZIP = """manager.extract([
    os.path.join(folder, name)
    for folder in [manager.download_and_extract("all.zip")] for name in sorted(os.listdir(folder))
], num_proc=3)"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNS", str(tmp_path / "runs"))
    monkeypatch.setattr(datasets.config, "HF_MODULES_CACHE", tmp_path / "modules")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(sys, "path", sys.path.copy())


def script(paths, name="tales/tales.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(SCRIPT.replace("PATHS", paths))
    return Path(name)


def rows(path, **more):
    return tokenmill.load_dataset(path, split="train", trust_remote_code=True, **more)


def write_zip(path, *texts):
    with zipfile.ZipFile(path, "w") as archive:
        for number, text in enumerate(texts):
            archive.writestr(f"{number}.txt.gz", gzip.compress(text.encode()))


def test_several_processes_prepare_a_script():
    path = script(IN_A_ZIP)
    write_zip("tales/all.zip", "Once.", "Twice.")
    assert column(rows(path, num_proc=2), "text") == ["Once.", "Twice."]


def test_gzip_files_inside_a_zip_are_streamed_and_built(small_tokenizer):
    path = script(IN_A_ZIP)
    write_zip("tales/all.zip", "Once.", "Twice.")
    assert column(copied(rows(path, streaming=True)), "text") == ["Once.", "Twice."]
    built = tokenmill.build(path, "out", small_tokenizer, trust_remote_code=True, val_ratio=0)
    assert tokenmill.open_tokens(built).num_documents == 2


@pytest.mark.parametrize("name", ["tales/tales.py", "tales.py"])
@pytest.mark.parametrize(
    "paths",
    [
        "manager.download(['data/one.txt'])",
        "[os.path.join(here, 'data', 'one.txt')]",
        "manager.iter_files(manager.download('data'))",
    ],
)
def test_a_script_is_prepared_again_when_its_data_changes_and_only_then(name, paths):
    path = script(paths, name)
    (path.parent / "data").mkdir()
    for runs, text in enumerate(["Once.", "Twice upon a time.", "Thrice."], 1):
        (path.parent / "data/one.txt").write_text(text)
        assert column(rows(path), "text") == column(rows(path), "text") == [text]
        assert len(Path("runs").read_text()) == runs


def test_a_changed_archive_is_unpacked_again_even_after_a_stream_has_read_it():
    path = script(IN_A_ZIP, "tales.py")
    for text in ("Once.", "Twice upon a time.", "Thrice."):
        write_zip("all.zip", text)
        assert column(rows(path, streaming=True), "text") == column(rows(path), "text") == [text]


def test_a_build_takes_the_data_as_it_is_now(small_tokenizer):
    path = script("manager.download(['one.txt'])")
    sizes = []
    for text in ("Once.", "Twice upon a time."):
        Path("tales/one.txt").write_text(text)
        given = {"trust_remote_code": True, "val_ratio": 0, "overwrite": True}
        built = tokenmill.build(path, "out", small_tokenizer, **given)
        sizes.append(len(tokenmill.open_tokens(built)))
    assert sizes[0] < sizes[1]


@pytest.mark.parametrize("keyword", ["config", "tokens", "workers", "value"])
@pytest.mark.parametrize("load", [tokenmill.load_dataset, tokenmill.load_dataset_builder])
def test_a_keyword_of_build_is_a_usage_error(load, keyword):
    for path in (script("[]"), "loaders/token_bin"):
        with pytest.raises(UsageError, match=keyword):
            load(path, trust_remote_code=True, **{keyword: "1k"})


def test_a_script_with_two_of_our_builders_is_refused():
    Path("two.py").write_text(
        "from tokenmill import TextBuilder\nclass A(TextBuilder): pass\nclass B(TextBuilder): pass"
    )
    with pytest.raises(UsageError, match="A, B"):
        rows("two.py")


def test_a_folder_with_the_name_of_a_bundled_loader_is_not_passed_over():
    Path("loaders/text_corpus").mkdir(parents=True)
    Path("loaders/text_corpus/a.txt").write_text("mine")
    with pytest.raises(UsageError, match="absolute path"):
        rows("loaders/text_corpus", data_dir="loaders/text_corpus")


def test_a_build_downloads_a_zip_whose_server_sends_only_whole_files(small_tokenizer, tmp_path):
    write_zip("all.zip", "Once.", "Twice.")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        path = script(IN_A_ZIP.replace("all.zip", f"http://127.0.0.1:{server.server_port}/all.zip"))
        built = tokenmill.build(path, "out", small_tokenizer, trust_remote_code=True, val_ratio=0)
        server.shutdown()
    assert tokenmill.open_tokens(built).num_documents == 2
