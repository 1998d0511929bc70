"""A loader of text or positions is pushed as a build of it would be, from bounded scratch."""

import math
import tempfile

import pytest

import tokenmill
from tests.support import binpack
from tests.support.gpt_u import write_gpt_u
from tests.support.published import (
    REPO,
    byte_tokenizer,
    files_in,
    loader_rows,
    parquet_rows,
    write_texts,
)
from tokenmill import DataError, UsageError
from tokenmill.building import unstored
from tokenmill.building.provenance import without_literals
from tokenmill.building.worker import Worker
from tokenmill.formats.manifest import read_manifest
from tokenmill.tokens.open import open_corpus

UNIT_BYTES, KEPT_BYTES = 20_000, 100_000


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """After each unit is made: the bytes of shards in the scratch folder."""
    monkeypatch.setattr("tokenmill.documents.UNIT_BYTES", UNIT_BYTES)
    monkeypatch.setattr("tokenmill.sparse.units.UNIT_BYTES", 400)
    monkeypatch.setattr(unstored, "KEPT_BYTES", KEPT_BYTES)
    monkeypatch.setattr("tokenmill.publish.repo.SCRATCH_BYTES", UNIT_BYTES)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    sizes = []

    class Watched(Worker):
        def run(self, *arguments):
            outcome = super().run(*arguments)
            sizes.append(sum(file.stat().st_size for file in scratch.rglob("*.bin")))
            return outcome

    monkeypatch.setattr(unstored, "Worker", Watched)
    return sizes


@pytest.fixture
def texts(tmp_path):
    folder = write_texts(tmp_path / "texts" / "a.jsonl", 800, 0).parent
    return {"data_dir": folder, "tokenizer": byte_tokenizer(tmp_path / "tokenizer")}


def assert_pushed_as_built(hub, loader, out, **given):
    tokenmill.build(loader, out, workers=1, **given)
    built, pushed = files_in(out), hub.files(REPO)
    del built["README.md"]
    built["manifest.json"] = without_literals(read_manifest(str(out))).to_bytes()
    assert {name: pushed[name] for name in built} == built
    assert pushed.keys() - built.keys() <= {"README.md", ".tokenmill-push.json", ".gitattributes"}
    return built


def test_text_is_pushed_from_a_fraction_of_its_size_and_made_twice(hub, runs, texts, tmp_path):
    tokenmill.push("loaders/text_corpus", REPO, dry_run=True, **texts)
    units = len(runs)
    pushed = tokenmill.push("loaders/text_corpus", REPO, **texts)
    assert len(runs) == 3 * units
    assert tokenmill.push("loaders/text_corpus", REPO, **texts).url == pushed.url
    built = assert_pushed_as_built(hub, "loaders/text_corpus", tmp_path / "out", **texts)
    assert max(runs) < KEPT_BYTES + 4 * UNIT_BYTES < sum(map(len, built.values())) / 3


def test_what_fits_in_scratch_is_made_once(hub, runs, texts, monkeypatch):
    monkeypatch.setattr(unstored, "KEPT_BYTES", math.inf)
    pushed = tokenmill.push("loaders/text_corpus", REPO, **texts)
    assert len(runs) == sum(n.startswith("train/") and n.endswith(".bin") for n in pushed.added)


def test_a_mix_with_a_holdout_rule_is_pushed_as_built(hub, runs, texts, tmp_path, monkeypatch):
    monkeypatch.setattr(unstored, "KEPT_BYTES", 0)
    write_gpt_u(tmp_path / "mix", files=3)
    given = texts | {"data_dir": tmp_path / "mix"}
    tokenmill.push("loaders/gpt_u", REPO, **given)
    assert_pushed_as_built(hub, "loaders/gpt_u", tmp_path / "out", **given)


def test_positions_are_pushed_as_built(hub, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(unstored, "KEPT_BYTES", 0)
    dense = binpack.write(tmp_path / "dense" / "a.binpack", *binpack.random_records(50, 30)).parent
    tokenmill.push("loaders/binpack", REPO, data_dir=dense)
    assert len(runs) > 4
    assert_pushed_as_built(hub, "loaders/binpack", tmp_path / "out", data_dir=dense)


def test_text_that_changes_between_the_passes_is_never_published(hub, runs, texts):
    path = texts["data_dir"] / "a.jsonl"

    def edit(request):
        with path.open("r+b") as file:
            file.seek(len('{"text": "'))
            file.write(b"X")

    hub.fail(edit, "repos/create")
    with pytest.raises(DataError, match=r"a\.jsonl changed while"):
        tokenmill.push("loaders/text_corpus", REPO, **texts)
    assert "manifest.json" not in hub.files(REPO)


def test_text_with_no_documents_or_no_tokenizer_creates_nothing(hub, texts):
    with pytest.raises(UsageError, match="--tokenizer"):
        tokenmill.push("loaders/text_corpus", REPO, data_dir=texts["data_dir"])
    (texts["data_dir"] / "a.jsonl").write_text('{"text": ""}\n')
    with pytest.raises(DataError, match="no documents"):
        tokenmill.push("loaders/text_corpus", REPO, **texts)
    assert not hub.repos


def test_a_tokenizer_given_as_an_argument_makes_the_parquet_too(hub, texts):
    given = {"data_dir": texts["data_dir"], "argument": {"tokenizer": str(texts["tokenizer"])}}
    tokenmill.push("loaders/text_corpus", REPO, "512", **given)
    rows = loader_rows("loaders/text_corpus", "512", "train", **texts)
    assert parquet_rows(hub.files(REPO), "512", "train") == rows


def test_a_card_gives_no_command_that_would_build_other_data(texts, tmp_path):
    argument = {"data_files": ["a.jsonl"]}
    out = tokenmill.build("loaders/text_corpus", tmp_path / "out", argument=argument, **texts)
    assert not open_corpus(out).manifest.command
    with pytest.raises(UsageError, match="as --data-dir"):
        tokenmill.build("loaders/text_corpus", tmp_path / "other", argument=texts)
