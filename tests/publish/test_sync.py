"""What belongs to the repository's owner stays theirs."""

import json
import random
import shutil

import pytest

import tokenmill
from tests.support.published import REPO, metadata
from tokenmill import DataError, TokenmillError, UsageError
from tokenmill.publish.ledger import LEDGER, parse_ledger

THEIRS = {
    "LICENSE": b"Terms",
    "train/web/0000/0000777-00000.bin": b"named like a shard",
    "parquet/1k/notes.parquet": b"beside ours",
    "extra/rows.csv": b"a\n1\n",
}
CARD = """\
---
license: mit
language: [no]
tags: [mine]
configs:
- config_name: extra
  data_files: extra/*.csv
---
# My corpus

Collected on Tuesdays.
"""


def edit(hub, changes):
    hub.add(REPO, hub.files(REPO) | changes)


@pytest.mark.parametrize("many_commits", [False, True])
def test_only_files_of_an_earlier_push_are_removed(hub, mix, other_mix, request, many_commits):
    if many_commits:
        request.getfixturevalue("small_commits")
    hub.add(REPO, THEIRS, private=True)
    first = tokenmill.push(mix, REPO, ["1k", "2k"])
    second = tokenmill.push(other_mix, REPO, "1k", prune=True)
    files = hub.files(REPO)
    assert THEIRS.items() <= files.items()
    assert {".bin", ".parquet"} <= {name[name.rfind(".") :] for name in second.removed}
    assert set(second.removed) <= set(first.added) - files.keys()
    assert [config["config_name"] for config in metadata(files)["configs"]] == ["1k"]


@pytest.mark.parametrize("name", ["tokenizer.json", "manifest.json", "INCOMPLETE"])
def test_a_file_of_the_owners_that_is_in_the_way_is_not_overwritten(hub, mix, name):
    hub.add(REPO, {name: b"{}"}, private=True)
    with pytest.raises(UsageError, match=f"holds {name}, which tokenmill did not write"):
        tokenmill.push(mix, REPO)
    assert hub.files(REPO) == {name: b"{}"}


def test_a_shard_that_was_changed_or_deleted_on_the_hub_is_sent_again(hub, mix):
    tokenmill.push(mix, REPO, "1k")
    whole = hub.files(REPO)
    files = dict(whole)
    shard, index, parquet = (min(n for n in files if n.endswith(s)) for s in ("bin", "idx", "quet"))
    files[shard], files[index] = files[shard][::-1], files[index][::-1]
    del files[parquet]
    hub.add(REPO, files)
    pushed = tokenmill.push(mix, REPO, "1k")
    assert (pushed.added, pushed.replaced, hub.files(REPO)) == ([parquet], [shard, index], whole)


def test_a_ledger_cannot_claim_what_tokenmill_never_writes(hub, mix):
    tokenmill.push(mix, REPO)
    ledger = json.loads(hub.files(REPO)[LEDGER])
    ledger["files"] += ["LICENSE", ".gitattributes", "README.md"]
    edit(hub, {"LICENSE": b"Terms", LEDGER: json.dumps(ledger)})
    assert tokenmill.push(mix, REPO).removed == []
    edit(hub, {LEDGER: "[1, 2"})
    with pytest.raises(DataError, match="damaged"):
        tokenmill.push(mix, REPO)


def test_a_mutated_ledger_names_only_our_kinds_of_file_or_is_an_error(hub, mix):
    tokenmill.push(mix, REPO, "1k")
    original, chance, parsed = hub.files(REPO)[LEDGER], random.Random(0), 0
    for _ in range(500):
        data = bytearray(original)
        at = chance.randrange(len(data))
        data[at : at + chance.randrange(4)] = chance.choice(
            [b"/../", b"0", b'"', b"]", b"\xff", b""]
        )
        try:
            files = parse_ledger(bytes(data), LEDGER).files
        except TokenmillError:
            continue
        parsed += 1
        assert not any(name.startswith("/") or ".." in name.split("/") for name in files)
    assert 50 < parsed < 450


def test_what_the_owner_wrote_in_the_card_is_kept_across_pushes(hub, mix, other_mix):
    hub.add(REPO, {"README.md": CARD}, private=True)
    tokenmill.push(mix, REPO, "1k")
    edit(hub, {"README.md": hub.files(REPO)["README.md"] + "\n## Thanks\n\nTo Zoë.\n".encode()})
    assert tokenmill.push(mix, REPO, "1k").replaced == []
    tokenmill.push(other_mix, REPO, "2k", prune=True)
    files = hub.files(REPO)
    card, found = files["README.md"].decode(), metadata(files)
    assert "---\n# My corpus\n\nCollected on Tuesdays.\n\n<!-- tokenmill:begin" in card
    assert card.endswith("tokenmill:end -->\n\n## Thanks\n\nTo Zoë.\n")
    assert card.count("## Contents") == 1 and "`1k`" not in card
    assert "license: mit\nlanguage: [no]\n" in card and found["tags"][-1] == "mine"
    assert [(c["config_name"], c.get("default")) for c in found["configs"]] == [
        ("extra", None),
        ("2k", None),
    ]


def test_what_was_written_in_the_local_card_is_published(hub, mix, tmp_path):
    copy = shutil.copytree(mix, tmp_path / "copy")
    card = copy / "README.md"
    card.write_text(
        card.read_text().replace("---\n", "---\nlicense: mit\n", 1) + "\nLocal notes.\n"
    )
    tokenmill.push(copy, REPO, "1k")
    files = hub.files(REPO)
    assert files["README.md"].endswith(b"\nLocal notes.\n")
    assert metadata(files)["license"] == "mit" and "viewer" not in metadata(files)


def test_a_card_that_cannot_be_merged_stops_the_push_before_any_upload(hub, mix):
    for card, message in [
        (CARD.replace("extra\n", "1k\n"), "config '1k'"),
        (CARD.replace("config_name: extra", "name: extra"), "Hub refuses the card"),
    ]:
        hub.add(REPO, {"README.md": card}, private=True)
        with pytest.raises(TokenmillError, match=message):
            tokenmill.push(mix, REPO, "1k")
    assert hub.count("upload", "commit") == 0


def test_a_pushed_dataset_gets_another_config_without_a_local_copy(hub, mix):
    pushed = tokenmill.push(mix, REPO)
    assert metadata(hub.files(REPO))["viewer"] is False
    again = tokenmill.push(pushed.url, REPO, "1k")
    assert again.replaced == ["README.md"] and all(n.startswith("parquet/") for n in again.added)
    assert "viewer" not in metadata(hub.files(REPO))
