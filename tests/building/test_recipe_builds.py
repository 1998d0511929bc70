import json
import math
import re
import shutil

import pytest

import tokenmill
from tests.support import builds, small_units
from tests.support.builds import stored
from tests.support.gpt_u import DOMAINS, REPOS, WEIGHTS, write_gpt_u
from tests.support.kills import kill_when, published
from tokenmill import documents
from tokenmill.documents import limits
from tokenmill.storage.remote.file import READ_AHEAD

BUDGET = {"tokens": 60_000, "val_tokens": 4000}


@pytest.fixture(scope="module")
def mix(tmp_path_factory):
    return write_gpt_u(tmp_path_factory.mktemp("gpt-u"))


@pytest.fixture
def gpt_u(build):
    return lambda name="out", **options: build(name, None, recipe="gpt-u", **BUDGET | options)


def assert_shortest_runs(out, mix, tok):
    for split, total in (("train", BUDGET["tokens"]), ("validation", BUDGET["val_tokens"])):
        for source, weight in WEIGHTS.items():
            got = stored(out, split, source)
            assert got == builds.encode(tok, mix.documents(source, split)[: len(got)])
            assert (
                sum(map(len, got[:-1])) < math.ceil(round(total * weight, 6)) <= sum(map(len, got))
            )


def test_each_stream_gives_its_share_in_file_order_and_validation_is_the_holdout(gpt_u, mix, tok):
    assert_shortest_runs(gpt_u(data_dir=mix.folder), mix, tok)


def test_the_loader_and_the_recipe_build_the_same_shards(build, gpt_u, mix):
    out = build("loader", "loaders/gpt_u", config="mix", data_dir=mix.folder, **BUDGET)
    assert stored(out) == stored(gpt_u(data_dir=mix.folder))


def test_the_manifest_pins_each_repo_and_lists_the_files_read(gpt_u, mix, hub, tok):
    commits = mix.serve(hub)
    out = gpt_u()
    assert_shortest_runs(out, mix, tok)
    inputs = json.loads((out / "manifest.json").read_text())["inputs"]
    assert {i["repo"]: i["revision"] for i in inputs} == {REPOS[d]: commits[d] for d in REPOS}
    for entry in inputs:
        domain = DOMAINS[entry["sources"][0]]
        names = [file["name"] for file in entry["files"]]
        assert names and names == mix.files(domain)[: len(names)]
        assert [file["name"] for file in entry["holdout"]] == mix.files(domain, "validation")


@pytest.mark.parametrize("cache", ["", "{}", "stale"])
def test_a_holdout_file_is_fetched_once_and_not_for_training(gpt_u, mix, hub, tok, tmp_path, cache):
    mix.serve(hub)
    if cache == "stale":  # from before the repos gained their last files
        names = {domain: sorted(mix.files(domain)) for domain in REPOS}
        cache = json.dumps({d: {"train": n[:-1], "holdout": n[-1:]} for d, n in names.items()})
    (tmp_path / "splits.json").write_text(cache)
    out = gpt_u(tokens="1B", val_ratio=0, file_splits=tmp_path / "splits.json")
    for domain in REPOS:
        assert hub.bytes_sent(re.escape(min(mix.files(domain))))
        (name,) = mix.files(domain, "validation")
        if name.endswith(".zst"):  # Parquet is read in ranges, which overlap in files this small
            assert hub.bytes_sent(re.escape(name)) == (mix.folder / domain / name).stat().st_size
    for source in WEIGHTS:
        held = builds.encode(tok, mix.documents(source, "validation"))
        trained = set(map(tuple, stored(out, source=source)))
        assert trained and trained.isdisjoint(map(tuple, held))


def test_a_rerun_keeps_to_the_commit_that_the_build_began_on(gpt_u, mix, hub, tmp_path):
    mix.serve(hub)
    whole = published(gpt_u("fresh"))
    gpt_u(tokens=20_000)
    other = write_gpt_u(tmp_path / "later", seed=1)
    other.serve(hub)
    assert published(gpt_u()) == whole
    assert stored(gpt_u(overwrite=True)) != stored(tmp_path / "fresh")


def test_a_bad_network_and_a_kill_change_no_byte(gpt_u, mix, hub, tok, tmp_path):
    mix.serve(hub)
    whole, out = published(gpt_u("clean")), tmp_path / "out"
    flags = ["--tokens", 60_000, "--val-tokens", 4000, "--val-ratio", 0.1, "--shard-tokens", 2500]
    command = ["build", "--recipe", "gpt-u", "--tokenizer", tok, "--out", out, *flags]
    for fault in (429, 503, "hangup"):
        hub.fail(fault, "/tree/")
    for fault in (429, 503, "drop", "hangup"):
        hub.fail(fault, r"GET .*\.(zst|parquet)", times=2, skip=1)

    def under_way():
        return len(list(out.glob("train/*/*/*.sum"))) > 8

    assert kill_when(command, under_way, program=small_units.PROGRAM)
    for fault in (429, 503, "drop"):
        hub.fail(fault, r"GET .*\.(zst|parquet)", times=2, skip=1)
    assert published(gpt_u()) == whole


@pytest.mark.full
def test_little_more_is_fetched_than_is_used(build, hub, tok, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(documents, "UNIT_BYTES", 64 << 20)
    monkeypatch.setattr(limits, "BATCH_BYTES", 8 << 20)
    big = write_gpt_u(tmp_path / "big", files=4, documents=24_000, words=1200)
    big.serve(hub)
    options = {"tokens": "400M", "val_ratio": 0, "shard_tokens": "100M", "workers": 2}
    out = build("out", None, recipe="gpt-u", **options)
    sources = json.loads((out / "manifest.json").read_text())["splits"]["train"]
    for domain, streams in {
        "dclm": ["dclm"],
        "edu": ["edu"],
        "code": ["code_py", "code_other"],
    }.items():
        share = max(
            sum(shard["documents"] for shard in sources[s]["shards"]) / len(big.documents(s))
            for s in streams
        )
        needed = share * sum((big.folder / domain / n).stat().st_size for n in big.files(domain))
        fetched = sum(hub.bytes_sent(re.escape(name)) for name in big.files(domain))
        with capsys.disabled():
            print(f"\n{domain}: fetched {fetched:,} for {needed:,.0f} needed ({share:.0%} of it)")
        assert share < 0.9
        assert needed * 0.8 < fetched <= 1.2 * needed + READ_AHEAD
    shutil.rmtree(out)


def test_the_code_files_are_fetched_once_for_both_streams(gpt_u, mix, hub):
    mix.serve(hub)
    gpt_u(tokens="1B", val_ratio=0)
    for name in mix.files("code"):
        assert 0 < hub.bytes_sent(re.escape(name)) < 2 * (mix.folder / "code" / name).stat().st_size


def test_a_dry_run_says_which_source_is_too_small(mix, hub, tok, tmp_path):
    mix.serve(hub)
    real = tokenmill.build(None, tmp_path / "all", tok, recipe="gpt-u").tokens["train"]
    tokens = int(1.2 * min(real[name] / WEIGHTS[name] for name in real))
    guess = tokenmill.build(
        None, tmp_path / "out", tok, recipe="gpt-u", tokens=tokens, dry_run=True
    )
    verdicts = dict(re.findall(r"train +(\w+) .* (yes|NO)", str(guess)))
    assert verdicts == {n: "yes" if real[n] >= tokens * w else "NO" for n, w in WEIGHTS.items()}
    assert re.search(r"about [1-9][\d.]* kB of download", str(guess))
    assert not (tmp_path / "out").exists()


def test_a_hub_repo_by_name_and_config(build, mix, hub, tok):
    mix.serve(hub)
    out = build(inputs=f"hf://datasets/{REPOS['edu']}", config="sample-10BT", val_ratio=0)
    held = mix.held["edu"]
    assert stored(out) == builds.encode(tok, [text for name in sorted(held) for text in held[name]])
