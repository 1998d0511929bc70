"""A copy keeps the history of its tokens, and no filter's strings are published."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import tokenmill
from tests.support.published import REPO, byte_tokenizer, files_in, metadata
from tokenmill.building.provenance import SQL_FLAGS, without_literals
from tokenmill.cli.main import app
from tokenmill.formats.manifest import Manifest, read_manifest

SECRET = "clinic.example/jäne"
RECIPE = """tokenizer = "tok"
[sources.web]
files = "pages.jsonl"
license = "cc-by-nc-4.0"
keep = ["url"]
filters = [{ field = "url", not_in = ["clinic.example/joe"] }]
"""


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    folder = tmp_path_factory.mktemp("provenance")
    byte_tokenizer(folder / "tok")
    urls = [SECRET, "clinic.example/joe", *(f"u{n}" for n in range(60))]
    rows = (json.dumps({"text": f"page {n} " * n, "url": url}) for n, url in enumerate(urls, 1))
    (folder / "pages.jsonl").write_text("\n".join(rows))
    (folder / "mix.toml").write_text(RECIPE)
    tokenmill.build(folder / "mix.toml", folder / "base", val_ratio=0.2)
    where = f"url <> '{SECRET}' AND tokens > 20"
    tokenmill.select(folder / "base", folder / "view", where=where, group_by="'g' || tokens % 2")
    return folder / "view"


def test_a_view_that_is_built_exported_or_pushed_gives_one_dataset(view, tmp_path, hub):
    tokenmill.build(view, tmp_path / "built")
    tokenmill.export(view, "parquet", tmp_path / "exported")
    built, exported = (read_manifest(str(tmp_path / name)) for name in ("built", "exported"))
    assert replace(built, command=[]) == exported == read_manifest(tokenmill.push(view, REPO).url)
    base = read_manifest(str(view.parent / "base"))
    assert [replace(one, sources=["web"]) for one in built.inputs] == base.inputs
    assert built.inputs[0].sources == ["g0", "g1"]
    assert built.tokenizer_name == base.tokenizer_name
    assert built.options["built_by"] == base.command


def test_history_survives_further_copies_and_joins(view, tmp_path):
    tokenmill.build(view, tmp_path / "copy")
    tokenmill.select(tmp_path / "copy", tmp_path / "again", where="tokens < 300")
    sources = {"a": tmp_path / "again", "b": view.parent / "base"}
    for name, given in ("one", {"inputs": tmp_path / "again"}), ("two", {"source": sources}):
        tokenmill.build(out=tmp_path / name, **given)
        files = files_in(tmp_path / name)
        assert metadata(files)["license"] == "cc-by-nc-4.0"
        assert b"tokens > 20" in files["README.md"] and b"tokens < 300" in files["README.md"]


@pytest.mark.parametrize("name", ["base", "view"])
def test_no_published_file_names_what_a_filter_removed(view, tmp_path, hub, name):
    assert b"clinic.example" in (view.parent / name / "manifest.json").read_bytes()
    tokenmill.push(view.parent / name, REPO, "documents")
    tokenmill.export(view.parent / name, "parquet", tmp_path / "out")
    for files in hub.files(REPO), files_in(tmp_path / "out"):
        assert not [path for path, data in files.items() if b"clinic.example/joe" in data]
        assert name == "base" or not [path for path, data in files.items() if b"clinic" in data]


def test_a_copy_that_recorded_a_filter_in_full_is_pushed_without_its_strings(view, tmp_path, hub):
    copy = shutil.copytree(view.parent / "base", tmp_path / "copy")
    manifest = read_manifest(str(copy))
    options = {"selected_by": [["tokenmill", "select", "--where", "url <> 'private'"]]}
    (copy / "manifest.json").write_bytes(replace(manifest, options=options).to_bytes())
    tokenmill.push(copy, REPO)
    assert not any(b"private" in hub.files(REPO)[name] for name in ("README.md", "manifest.json"))


def test_a_released_view_is_published_without_its_strings(tmp_path):
    released = Path(__file__).parents[1] / "released" / "0.2.0" / "view"
    tokenmill.export(released, "parquet", tmp_path / "out")
    stored = json.loads((released / "manifest.json").read_text())["view"]["commands"]
    published = read_manifest(str(tmp_path / "out")).options["selected_by"]
    assert len(published) == len(stored) > 0
    assert not any("'" in word.replace("'...'", "") for words in published for word in words)


@pytest.mark.parametrize(
    ("sql", "published"),
    [
        ("é = 'it''s ü' AND n > 3", "é = '...' AND n > 3"),
        (r"a IN (E'x\'y', $t$x'$t$, $$y$$)", "a IN ('...', '...', '...')"),
        ("a LIKE '%--x/*' -- jane's page\nOR b /* joe */ < 2", "a LIKE '...' OR b  < 2"),
    ],
)
def test_every_spelling_of_a_string_is_blanked(sql, published):
    manifest = Manifest("uint16", {}, options={"selected_by": [["select", "--where", sql]]})
    (words,) = without_literals(manifest).options["selected_by"]
    assert words[2].split() == published.split()


def test_every_flag_that_takes_sql_is_known():
    options = [option for command in app.commands.values() for option in command.params]
    assert {option.opts[0] for option in options if option.metavar == "SQL"} <= set(SQL_FLAGS)
