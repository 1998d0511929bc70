"""A budget draws on many files, and on every part of a mix in proportion."""

import dataclasses
import gzip
import importlib
import json
import os
import random
from collections import Counter

import pytest
from tokenizers import Tokenizer

import tokenmill
from tests.support import olmo_mix
from tests.support.builds import inodes, stored
from tests.support.documents import COMPRESSORS, parquet
from tests.support.kills import published
from tests.support.published import byte_tokenizer
from tokenmill import documents
from tokenmill.building import sampling
from tokenmill.building.sampling import Sample
from tokenmill.building.worker import Worker
from tokenmill.documents import limits

SIZES = {"books": 120_000, "code": 240_000, "web": 440_000}  # bytes of text, and so tokens


@pytest.fixture(scope="module")
def bytewise(tmp_path_factory):
    return byte_tokenizer(tmp_path_factory.mktemp("bytes"))


def shares(folder, tokenizer):
    decode = Tokenizer.from_file(str(tokenizer / "tokenizer.json")).decode
    found = olmo_mix.tokens_by_part(folder, decode)
    return {part: count / found.total() for part, count in found.items()}


@pytest.fixture
def mix(tmp_path, bytewise, monkeypatch):
    """Build from three compressed files, with draws that suit their size."""
    monkeypatch.setattr(sampling, "_SMALLEST_DRAW", 500)
    monkeypatch.setattr(sampling, "_USUAL_DRAW", 2000)
    (tmp_path / "mix").mkdir()
    for part, size in SIZES.items():
        data = gzip.compress(olmo_mix.documents(part, size), 1)
        (tmp_path / "mix" / f"{part}.jsonl.gz").write_bytes(data)

    def build(name, tokens, **options):
        options = {"val_ratio": 0.05, "shard_tokens": 30_000, "workers": 1} | options
        tokenmill.build(tmp_path / "mix", tmp_path / name, bytewise, tokens=tokens, **options)
        return tmp_path / name

    return build


@pytest.mark.parametrize("seed", range(10))
def test_100m_tokens_of_olmo_mix_are_dealt_within_3_points_of_each_share(seed):
    parts = [name for name, (count, _) in olmo_mix.PARTS.items() for _ in range(count)]
    sizes = [int(olmo_mix.PARTS[name][1] * 1e9 / olmo_mix.PARTS[name][0]) for name in parts]
    sample, left, taken = Sample.of(sizes, 64_000, seed), 10**8, Counter()
    assert sorted(sample.order) == list(range(len(sizes)))
    quotas, number = sample.quotas(left), 0
    while left > 0:
        taken[parts[sample.order[number]]] += min(left, quotas[number])
        left, number = left - quotas[number], number + 1
    assert number >= 16
    assert {name: taken[name] / 1e8 for name in olmo_mix.PARTS} == pytest.approx(
        olmo_mix.SHARES, abs=0.03
    )


def test_a_higher_budget_lowers_no_quota():
    sample = Sample.of([10**n for n in range(3, 10)] * 5, 64_000, 0)
    before = sample.quotas(0)
    for budget in (int(1.3**n) for n in range(30, 110)):
        now = sample.quotas(budget)
        assert all(quota >= before[number] for number, quota in now.items())
        before = now
    assert before == {}


def test_a_few_compressed_files_each_give_their_share_and_the_total_is_met(mix, bytewise):
    out = mix("out", 200_000)
    expected = {part: size / sum(SIZES.values()) for part, size in SIZES.items()}
    assert shares(out, bytewise) == pytest.approx(expected, abs=0.03)
    lengths = list(map(len, stored(out)))
    assert sum(lengths[:-1]) < 200_000 <= sum(lengths)


@pytest.mark.parametrize("tokens", [150_000, 500_000])
def test_the_others_make_up_for_a_file_that_holds_less_than_its_size_suggests(
    mix, tmp_path, tokens, monkeypatch
):
    (tmp_path / "mix/books.jsonl.gz").write_bytes(
        gzip.compress(olmo_mix.documents("books", 10_000)) + bytes(300_000)
    )
    taken = stored(out := mix("out", tokens))
    assert sum(map(len, taken[:-1])) < tokens <= sum(map(len, taken))
    assert len(set(map(tuple, taken))) == len(taken)
    early = "tokenmill.building.dispatch._Queue._worth_starting_early"
    monkeypatch.setattr(early, lambda *_: True)
    assert published(mix("eager", tokens)) == published(out)


def test_a_budget_beyond_the_input_takes_every_document_once(mix):
    assert sorted(stored(mix("out", 900_000))) == sorted(stored(mix("all", None)))


def test_a_higher_budget_keeps_the_full_shards_and_gives_a_fresh_builds_bytes(mix):
    out = mix("out", 300_000)
    before = {name: made for name, made in inodes(out).items() if "train" in name}
    mix("out", 450_000)
    assert published(out) == published(mix("fresh", 450_000))
    firsts = [name for name in before if name.endswith("-00000.bin")]
    assert len(firsts) == 3
    assert all(inodes(out)[name] == before[name] for name in firsts)


@pytest.mark.parametrize("stop_at", [1, 2, 3])
def test_a_stopped_sample_resumes_to_the_same_bytes(mix, monkeypatch, stop_at):
    calls, run = [], Worker.run

    def failing(*given):
        calls.append(outcome := run(*given))
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return outcome

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Worker, "run", failing)
        mix("out", 100_000)
    assert published(mix("out", 100_000)) == published(mix("fresh", 100_000))


def test_an_edited_file_of_which_only_the_start_was_taken_is_built_again(mix, tmp_path):
    out, path = mix("out", 100_000), tmp_path / "mix/web.jsonl.gz"
    before, size = published(out), path.stat().st_size
    other = gzip.compress(olmo_mix.documents("web", 300_000, seed=1), 1)
    path.write_bytes(other.ljust(size, b"\0"))
    os.utime(path, (0, 0))
    assert published(mix("out", 100_000)) == published(mix("fresh", 100_000)) != before


def test_a_build_that_took_whole_units_stays_up_to_date_and_extends_in_its_order(
    mix, tmp_path, bytewise, monkeypatch
):
    def as_released(spec, out):
        return dataclasses.replace(spec, whole_units=True)

    with monkeypatch.context() as patch:
        patch.setattr(importlib.import_module("tokenmill.api.build"), "as_begun", as_released)
        out = mix("out", 100_000)
    before, taken = inodes(out), stored(out)
    assert len(shares(out, bytewise)) == 1
    assert inodes(mix("out", 100_000)) == before
    assert stored(mix("out", 200_000))[: len(taken)] == taken
    assert len(shares(mix("out", 200_000, overwrite=True), bytewise)) == 3


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.zst", "parquet"])
def test_only_the_starts_of_remote_files_are_fetched_and_they_give_a_local_builds_documents(
    hub, tmp_path, bytewise, monkeypatch, suffix
):
    monkeypatch.setattr(documents, "UNIT_BYTES", 64 << 20)
    monkeypatch.setattr(sampling, "_SMALLEST_TABLE_DRAW", 64_000)
    texts = [random.Random(n).randbytes(1000).hex() for n in range(3000)]
    data = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    if suffix == "parquet":
        data = parquet({"text": texts}, row_group_size=50)
    elif suffix == "jsonl.zst":
        data = COMPRESSORS["zst"](data)
    (tmp_path / "in").mkdir()
    for name in "abc":
        (tmp_path / "in" / f"{name}.{suffix}").write_bytes(data)
    hub.add("org/d", tmp_path / "in")
    for name, place in (("local", tmp_path / "in"), ("remote", "hf://datasets/org/d")):
        tokenmill.build(place, tmp_path / name, bytewise, tokens=192_000, workers=1)
    assert stored(tmp_path / "remote") == stored(tmp_path / "local")
    previewed, *others = (hub.bytes_sent(f"^{name}") for name in "abc")
    assert 0 < min(others) <= max(others) < len(data) / 3
    assert previewed < len(data) / 3 + limits.CHUNK_BYTES


@pytest.mark.full
def test_100m_tokens_of_olmo_mix_are_a_fair_sample_for_little_more_than_their_bytes(
    hub, tmp_path, bytewise, monkeypatch
):
    monkeypatch.undo()  # units and batches of the real size
    monkeypatch.setenv("HF_TOKEN", "")
    stored_share = olmo_mix.add_olmo_mix(hub, text_bytes=6_000_000)
    out = tmp_path / "out"
    built = tokenmill.build("loaders/olmo_mix", out, bytewise, tokens="100M")
    found = dict.fromkeys(olmo_mix.PARTS, 0) | shares(out, bytewise)
    assert found == pytest.approx(olmo_mix.SHARES, abs=0.03)
    assert len(json.loads((out / "manifest.json").read_text())["inputs"][0]["files"]) >= 16
    used = stored_share * sum(split["default"] for split in built.tokens.values())
    assert hub.bytes_sent(r"\.gz") <= 1.5 * used
