"""What the cards in dataset_cards/ say agrees with the loaders."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

import tokenmill
from tests.support.longcrawl import random_rows, write_array
from tokenmill.counts import CONTEXTS, format_bytes
from tokenmill.hf.config import LoaderConfig
from tokenmill.hf.load import loader_builder, loader_names
from tokenmill.loaders.gollem_v5 import parts as expanded
from tokenmill.loaders.gpt_u import gpt_u
from tokenmill.recipes import load_recipe

ROOT = Path(__file__).parents[2]


def card(name):
    return (ROOT / "dataset_cards" / f"{name}.md").read_text(encoding="utf-8")


def table_rows(name):
    """The cells of each table row, under each name in backticks in its first cell."""
    rows = {}
    for line in card(name).splitlines():
        if line.startswith("| `"):
            first, *cells = (cell.strip() for cell in line.strip("|").split("|"))
            for key in re.findall("`([^`]+)`", first):
                rows.setdefault(key, []).extend(cells)
    return rows


def numbers(cells):
    return [int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", " ".join(cells))]


@pytest.fixture
def builder(tmp_path):
    def make(name, config=None):
        return loader_builder(
            f"loaders/{name}", config, data_dir=tmp_path, cache_dir=tmp_path / "c"
        )

    return make


def test_each_loader_has_a_card_that_the_list_shows_and_that_holds_on_the_hub(cli):
    assert sorted(file.stem for file in (ROOT / "dataset_cards").glob("*.md")) == [*loader_names()]
    listed, shown = json.loads(cli("list", "--json").stdout), cli("list").stdout
    assert listed == tokenmill.list_loaders()
    for name in loader_names():
        assert f"loaders/{name} " in shown
        assert listed[name]["description"] in " ".join(card(name).split())
        assert listed[name]["description"] and listed[name]["title"] in shown
        assert not re.findall(r"\]\((?!https://|#)", card(name)), "a relative link"
    kinds = {name: listed[name]["kind"] for name in ("gpt_u", "longcrawl64", "binpack")}
    assert kinds == {"gpt_u": "text", "longcrawl64": "tokens", "binpack": "other"}


@pytest.mark.parametrize(
    "name",
    [
        "binpack",
        "fineweb_gpt2",
        "gollem_v5",
        "gpt_u",
        "longcrawl64",
        "pythia_pile",
        "text_corpus",
        "token_bin",
    ],
)
def test_a_card_names_the_loaders_configs_columns_and_arguments(builder, name):
    text, rows, made = card(name), table_rows(name), builder(name)
    assert yaml.safe_load(text.split("---\n")[1])["pretty_name"]
    assert CONTEXTS.keys() & rows.keys() <= made.builder_configs.keys()
    for config in made.BUILDER_CONFIGS:
        assert config.name in rows
        if size := getattr(config, "context_size", None):
            assert size in numbers(rows[config.name])
            assert 'columns="hf"' in text
            assert "two tokens ahead" in " ".join(text.split())
        for column in builder(name, config.name).info.features:
            assert f"`{column}`" in text
    inherited = made.BUILDER_CONFIG_CLASS.__mro__[1]
    shared = inherited.arguments() if issubclass(inherited, LoaderConfig) else ["data_files"]
    for argument in set(made.BUILDER_CONFIG_CLASS.arguments()) - set(shared):
        assert f"`{argument}" in text


def test_longcrawl64s_figures_are_those_of_arrays_of_the_published_shape(builder, tmp_path):
    for array, rows in (("train.zarr", 6_609_334), ("heldout.zarr", 52_131)):
        metadata = write_array(tmp_path / array, random_rows(1, 8)) / ".zarray"
        metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"shape": [rows, 65536]}))
    text, rows = card("longcrawl64"), table_rows("longcrawl64")
    for config in builder("longcrawl64").builder_configs:
        train, validation = builder("longcrawl64", config).opened().values()
        assert numbers(rows[config]) == [train.options.context, train.rows, validation.rows]
    assert f"{train.rows + validation.rows:,} web documents" in text
    assert f"{len(train.shards):,} row blocks" in text
    assert format_bytes(train.nbytes + validation.nbytes) in text
    assert format_bytes(validation.nbytes) in text


def test_gollem_v5s_figures_are_those_of_parts_of_the_published_sizes(builder, tmp_path):
    rows = table_rows("gollem_v5")
    parts = expanded.Parts.in_folder(str(tmp_path))
    files = [parts.corpus, parts.overlap, parts.fineweb, parts.openstax]
    corpus, skipped, kept, openstax = (numbers(rows[Path(file).name])[-1] for file in files)
    assert [corpus, skipped, kept, openstax] == list(expanded.PUBLISHED.values())
    sizes = {parts.corpus: corpus, parts.fineweb: skipped + kept, parts.openstax: openstax}
    for file, tokens in sizes.items():
        Path(file).touch()
        os.truncate(file, 2 * tokens)
    Path(parts.overlap).write_text(json.dumps({"bin_byte_start": 0, "bin_byte_end": 2 * skipped}))
    for config, size in CONTEXTS.items():
        assert numbers(rows[config]) == [size, builder("gollem_v5", config).opened()["train"].rows]
    [tokens] = builder("gollem_v5").corpus().sources().values()
    for figure in (f"{len(tokens):,}", f"{tokens.vocab_size:,}", format_bytes(2 * len(tokens))):
        assert figure in card("gollem_v5")
    assert numbers(rows["input_ids"])[-1] == tokens.eos_id


def test_gpt_us_shares_are_its_recipes():
    rows = table_rows("gpt_u")
    assert gpt_u.MIX == {"dclm": 0.45, "edu": 0.35, "code": 0.2}
    assert (gpt_u.SEED, gpt_u.PYTHON_SHARE) == (20453760, 0.27)
    assert (gpt_u.STREAM_DOMAIN["code_py"], gpt_u.STREAM_SHARE["code_py"]) == ("code", 0.054)
    assert gpt_u.SOURCES["edu"] == ("HuggingFaceFW/fineweb-edu", "sample/10BT/*.parquet")
    for name, weight in load_recipe("gpt-u").weights.items():
        assert {f"{float(weight):g}", f"{float(100 * weight):g}%"} & set(rows[name])
