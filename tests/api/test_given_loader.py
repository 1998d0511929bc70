"""`export` and `push` of a script, its folder, a builder class and a recipe file."""

import json

import pytest

import tokenmill
from tests.support.exports import tree
from tests.support.published import REPO, byte_tokenizer, metadata, parquet_rows, write_texts
from tokenmill import UsageError

SCRIPT = """
import tokenmill

class Mine(tokenmill.TextBuilder):
    DESCRIPTION = "Hex of <b>chance</b>, [see](http://x).\\n\\n<!-- tokenmill:end -->"
    CITATION = "@misc{mine,\\n<!-- tokenmill:end -->\\n``` author = {Ada}}"
    HOMEPAGE = "https://example.org/mine"
    LICENSE = "mit"
    DATA = "../texts"
    TOKENIZER = "../tokenizer"
"""
PLAIN = """
import datasets

class Plain(datasets.GeneratorBasedBuilder):
    BUILDER_CONFIGS = [datasets.BuilderConfig(name) for name in ("ab", "cd")]

    def _info(self):
        return datasets.DatasetInfo(description="Two letters, over and over.", citation="@misc{p}")

    def _split_generators(self, manager):
        return [datasets.SplitGenerator("train")]

    def _generate_examples(self):
        yield from ((n, {"body": self.config.name * n}) for n in range(1, 60))
"""


@pytest.fixture
def home(tmp_path):
    byte_tokenizer(tmp_path / "tokenizer")
    write_texts(tmp_path / "texts" / "a.jsonl", 40, 0)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "mine.py").write_text(SCRIPT)
    (tmp_path / "plain.py").write_text(PLAIN)
    return tmp_path


def each_form(home):
    class InPlace(tokenmill.TextBuilder):
        DATA = str(home / "texts")

    recipe = home / "mix.toml"
    recipe.write_text(f"[sources.default]\nfiles = {json.dumps(str(home / 'texts'))}\n")
    trusted, told = {"trust_remote_code": True}, {"tokenizer": home / "tokenizer"}
    return [
        (home / "mine" / "mine.py", trusted),
        (home / "mine", trusted),
        (InPlace, told),
        (recipe, told),
        ("loaders/text_corpus", told | {"data_dir": home / "texts"}),
    ]


def test_every_form_of_a_loader_exports_and_pushes_what_a_build_holds(home, hub):
    built = tokenmill.build(home / "texts", home / "built", home / "tokenizer")
    ids = tokenmill.open_tokens(built)[:]
    for number, (loader, options) in enumerate(each_form(home)):
        tokenmill.export(loader, "raw", home / "out" / "ids.bin", **options)
        assert (home / "out" / "ids.bin").read_bytes() == ids.tobytes()
        pushed = tokenmill.push(loader, f"org/{number}", **options)
        assert tokenmill.open_tokens(pushed)[:].tolist() == ids.tolist()
    assert not list(home.rglob(".tokenmill-export-*"))


def test_a_script_runs_only_when_trusted_and_no_export_replaces_its_text(home, hub):
    before = tree(home / "texts")
    with pytest.raises(UsageError, match="trust-remote-code"):
        tokenmill.export(home / "mine", "raw", home / "ids.bin")
    with pytest.raises(UsageError, match="trust-remote-code"):
        tokenmill.push(home / "mine", REPO)
    with pytest.raises(UsageError, match="is also the input"):
        tokenmill.export(home / "mine", "raw", home / "texts" / "a.jsonl", trust_remote_code=True)
    assert tree(home / "texts") == before and not hub.repos


def test_the_card_carries_what_the_loader_says_as_text(home, hub):
    tokenmill.push(home / "mine", REPO, trust_remote_code=True)
    card = hub.files(REPO)["README.md"].decode()
    for words in ("Hex of ", "author = {Ada}", "<https://example.org/mine>", "Tokenizer: `token"):
        assert words in card
    assert "<b>" not in card and "[see]" not in card and str(home) not in card
    assert metadata(hub.files(REPO))["license"] == "mit"
    assert not tokenmill.push(home / "mine", REPO, trust_remote_code=True).replaced


def test_a_plain_script_takes_its_own_config_and_ours(home, hub):
    options = {"trust_remote_code": True, "tokenizer": home / "tokenizer"}
    options["argument"] = {"text_field": "body", "val_ratio": 0}
    tokenmill.push(home / "plain.py", REPO, ["cd", "documents"], **options)
    files = hub.files(REPO)
    rows = [row["tokens"] for row in parquet_rows(files, "documents", "train")]
    assert len(rows) == 59 and rows[0] == [ord("c") - 33, ord("d") - 33, 256]
    assert b"Two letters" in files["README.md"] and b"@misc{p}" in files["README.md"]
    written = tokenmill.export(
        home / "plain.py", "raw", home / "x", config="ab", tokens=7, **options
    )
    assert written.tokens == 3 + 5
    with pytest.raises(UsageError, match="one at a time"):
        tokenmill.push(home / "plain.py", REPO, ["ab", "cd"], **options)


def test_a_dataset_built_from_a_bundled_loader_is_credited(tmp_path, hub):
    tokenmill.build(
        write_texts(tmp_path / "a.jsonl", 9, 0), tmp_path / "t", byte_tokenizer(tmp_path)
    )
    tokenmill.export(tmp_path / "t", "zarr", tmp_path / "arrays", row_length=16)
    with pytest.raises(UsageError, match="--data-dir is for a loader"):
        tokenmill.push(tmp_path / "t", REPO, data_dir=tmp_path)
    arguments = {"data_dir": tmp_path / "arrays", "argument": {"context_size": 8}}
    built = tokenmill.build("loaders/longcrawl64", tmp_path / "built", **arguments)
    tokenmill.push(built, REPO)
    assert b"Buckman" in hub.files(REPO)["README.md"]
