import json
import random
from dataclasses import replace

import pytest

from tokenmill import DataError
from tokenmill.formats import manifest as module
from tokenmill.formats.manifest import InputFile, InputRecord, Manifest, Shard, StoredSource

SHARD = Shard("train/web/0000/0000000-00000", 10, 2, 33, "ab" * 8)
MANIFEST = Manifest(
    "uint16",
    {"train": {"web": StoredSource([SHARD], [0, 0, 0, 2])}},
    vocab_size=50,
    eos_id=3,
    weights={"web": "1/3"},
    inputs=[InputRecord("web", ["web"], [InputFile("naïve.jsonl", 5, "cd")])],
)


def parse_manifest(data, location):
    values = module._parse_values(data, location)
    return values and module.manifest_of(values, location)


def with_shard(**changes):
    return replace(MANIFEST, splits={"train": {"web": StoredSource([SHARD._replace(**changes)])}})


def test_it_reads_back_however_an_editor_saved_it():
    data = MANIFEST.to_bytes()
    pretty = json.dumps(json.loads(data), indent=4, sort_keys=True, ensure_ascii=False)
    for saved in (data, data.replace(b"\n", b"\r\n"), pretty.encode("utf-8-sig")):
        assert parse_manifest(saved, "m") == MANIFEST


def test_a_mutated_manifest_gives_the_same_values_or_an_error():
    rng, data = random.Random(0), MANIFEST.to_bytes()
    for _ in range(3000):
        at = rng.randrange(len(data))
        mutated = data[:at] + rng.choice([b"", b"7", b"[", b'"', rng.randbytes(1)]) + data[at + 1 :]
        try:
            found = parse_manifest(rng.choice([mutated, data[:at]]), "m")
        except DataError:
            continue
        assert found == MANIFEST


@pytest.mark.parametrize(
    "manifest",
    [
        with_shard(path="../train/web/0000/0000000-00000"),
        with_shard(path="../../0000/0000000-00000"),
        with_shard(path="/etc/0000/0000000-00000"),
        with_shard(path="https://example.invalid/0000/0000000-00000"),
        with_shard(tokens=-1),
        with_shard(tokens=1.5),
        with_shard(documents=2**63),
        replace(MANIFEST, files={"../secret": "00"}),
        replace(MANIFEST, dtype="object"),
        replace(MANIFEST, weights={"web": "1e999999999"}),
        replace(MANIFEST, splits={"../x": MANIFEST.splits["train"]}),
    ],
)
def test_a_valid_checksum_does_not_excuse_impossible_values(manifest):
    with pytest.raises(DataError, match="not a valid manifest"):
        parse_manifest(manifest.to_bytes(), "m")


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(DataError, match="Upgrade"):
        parse_manifest(MANIFEST.to_bytes().replace(b'"version": 3', b'"version": 99'), "m")


def test_another_tools_manifest_is_not_ours():
    assert parse_manifest(b'{"name": "an app"}', "m") is None
