import random

import pytest

from tokenmill import DataError, TokenmillError
from tokenmill.cards import ParquetConfig, render_card
from tokenmill.cards.owner_text import merge_card, owners_part, split_card
from tokenmill.cards.render import END
from tokenmill.formats.manifest import InputRecord, Manifest, Shard, StoredSource


def generated(tokens, *configs, license=None):
    splits = {"train": {"a": StoredSource([Shard("a", tokens, 1, 0, "")], [0, 1])}}
    manifest = Manifest("uint16", splits, inputs=[InputRecord("a", ["a"], license=license)])
    parquet = [
        ParquetConfig(n, ("tokens",), {"train": 1}, {"train": f"{n}/{tokens}"}) for n in configs
    ]
    return render_card(manifest, "org/data", parquet)


OLD, NEW = generated(111, "1k", "2k", license="mit"), generated(222, "1k", "2k")


def merged(card, new=NEW):
    data = card if isinstance(card, bytes) else card.encode()
    return merge_card(new, owners_part(data, split_card(OLD)[0], "README.md"), "README.md")


@pytest.mark.parametrize("card", ["", OLD, "---\n---\n", "\n"])
def test_a_card_with_nothing_of_the_owners_becomes_the_generated_one(card):
    assert merged(card) == NEW


def test_a_generated_value_follows_the_data_until_the_owner_changes_it():
    assert (
        split_card(merged(OLD.replace("license: mit", "license: other")))[0]["license"] == "other"
    )
    assert split_card(merged(OLD, generated(1, license="odc-by")))[0]["license"] == "odc-by"


def test_the_owners_choice_of_default_config_is_kept():
    card = OLD.replace("  default: true\n", "").replace("name: 2k\n", "name: 2k\n  default: true\n")
    assert [c.get("default") for c in split_card(merged(card))[0]["configs"]] == [None, True]


def test_the_owners_metadata_stays_as_it_was_typed():
    def edited(card):
        typed = "# Ask before changing.\nlanguage: [no]  # Norwegian\nversion: 1.10\n"
        return card.replace("configs:", f"{typed}# Two sizes.\nconfigs:")

    assert merged(edited(OLD), OLD) == edited(OLD)
    assert merged(edited(OLD)) == edited(NEW)
    anchored = OLD.replace("license: mit", "license: &l mit\nlicense_name: *l")
    assert split_card(merged(anchored))[0]["license_name"] == "mit"


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_card_with_a_bom_and_other_line_ends_merges_as_a_clean_one(line_end):
    card = OLD + "\nMine: é.\n"
    assert (
        merged(card.replace("\n", line_end).encode("utf-8-sig"))
        == merged(card)
        == NEW + "\nMine: é.\n"
    )


def test_text_after_a_deleted_end_marker_is_never_lost():
    once = merged(OLD.replace(END, "Mine."))
    assert "Mine." in once and "222 tokens" in once
    assert merge_card(NEW, owners_part(once.encode(), split_card(NEW)[0], "card"), "card") == once


@pytest.mark.parametrize(
    "card", ["---\na: [\n---\n", "---\n- a\n---\n", "---\nconfigs: 1k\n---\n", "é".encode("cp1252")]
)
def test_a_card_that_cannot_be_read_is_an_error_that_names_it(card):
    with pytest.raises(DataError, match=r"README\.md"):
        merged(card)


def test_a_mutated_card_keeps_the_owners_text_or_is_an_error():
    chance, kept = random.Random(0), 0
    for _ in range(200):
        at = chance.randrange(len(OLD) if chance.random() < 0.3 else OLD.index("<!--") + 20)
        junk = chance.choice(["", "\n", "[", ": ", "- ", "&a ", "*a", "!!int ", "\n---\n", "\0"])
        try:
            card = merged(OLD[:at] + junk + OLD[at + chance.randrange(9) :] + "\nMine.\n")
        except TokenmillError:
            continue
        kept += 1
        assert (
            "Mine." in card and "222 tokens" in card and "tokenmill" in split_card(card)[0]["tags"]
        )
    assert 30 < kept < 190
