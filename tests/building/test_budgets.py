import json
import random

import pytest

import tokenmill
from tests.support import builds
from tests.support.builds import inodes, reference, stored
from tests.support.kills import published
from tokenmill.building.worker import Worker


@pytest.mark.parametrize("seed", range(12))
def test_a_budget_takes_the_shortest_run_of_documents_that_reaches_it(build, tok, docs, seed):
    rng = random.Random(seed)
    lengths = [len(ids) for ids in reference(tok, docs, 0.1)["train"]]
    tokens = max(sum(lengths[: rng.randrange(len(lengths))]) + rng.choice([-1, 0, 1]), 1)
    out = build(tokens=tokens, in_order=True, shard_tokens=rng.choice([300, 2500, 10**6]))
    for split, documents in reference(tok, docs, 0.1, tokens).items():
        assert stored(out, split) == documents


@pytest.mark.parametrize("seed", range(8))
def test_running_ahead_and_trimming_changes_no_byte(build, corpus, docs, monkeypatch, seed):
    rng = random.Random(seed)
    lines = [json.dumps({"text": rng.choice([text, text, text, ""])}) for text in docs]
    corpus.write_text("\n".join(rng.choice([line] * 30 + ["{broken"]) for line in lines))
    options = {
        "tokens": rng.randrange(1, 20_000),
        "val_tokens": rng.choice([None, 700]),
        "shard_tokens": rng.choice([400, 10**6]),
        "on_error": "skip",
    }
    early = "tokenmill.building.dispatch._Queue._worth_starting_early"
    monkeypatch.setattr(early, lambda *_: False)
    serial = build("serial", **options)
    monkeypatch.setattr(early, lambda *_: True)
    assert published(build("eager", **options)) == published(serial)


def test_damage_past_the_budget_is_no_error_however_far_workers_run(build, corpus, monkeypatch):
    corpus.write_text(corpus.read_text() + "{broken\n")
    monkeypatch.setattr("tokenmill.building.executors._ThreadExecutor.slots", 50)
    early = "tokenmill.building.dispatch._Queue._worth_starting_early"
    monkeypatch.setattr(early, lambda *_: True)
    assert sum(map(len, stored(build(tokens=9000, in_order=True)))) >= 9000


@pytest.mark.parametrize("tokens", range(3000, 24_000, 3000))
def test_the_unit_that_holds_the_cut_waits_for_its_true_cap(build, monkeypatch, tokens):
    ran, run = [], Worker.run
    monkeypatch.setattr(Worker, "run", lambda *given: ran.append(given[1].number) or run(*given))
    build(tokens=tokens, in_order=True)
    assert sorted(ran) == list(range(len(ran)))  # none ran too far, and again to be trimmed


def test_a_budget_samples_units_unless_told_to_go_in_order(build, tok, docs):
    everything = reference(tok, docs, 0.1)["train"]
    taken = stored(build(tokens=12_000))
    assert all(ids in everything for ids in taken)
    assert max(map(everything.index, taken)) > len(taken) + 20


@pytest.mark.parametrize("in_order", [False, True])
def test_raising_the_budget_extends_the_dataset_to_a_fresh_builds_bytes(build, in_order):
    before = inodes(build(tokens=13_000, in_order=in_order))
    out = build(tokens=24_000, in_order=in_order)
    assert published(out) == published(build("fresh", tokens=24_000, in_order=in_order))
    redone = [name for name in before if inodes(out)[name] != before[name]]
    assert len(before) > 6
    assert 1 <= len(redone) <= 2  # the last shard of each split


def test_each_source_gets_its_share_to_within_a_document(tmp_path, tok):
    docs = {"long": builds.texts(200, 1, 300), "short": builds.texts(2000, 2, 5), "off": ["x"]}
    files = {name: builds.write_jsonl(tmp_path / f"{name}.jsonl", docs[name]) for name in docs}
    weights = {"long": 0.7, "short": 0.3, "off": 0}
    result = tokenmill.build(
        None, tmp_path / "out", tok, source=files, weight=weights, tokens="20k"
    )
    assert set(result.tokens["train"]) == {"long", "short"}
    for name, share in (("long", 14_000), ("short", 6000)):
        lengths = [len(ids) for ids in stored(result, "train", name)]
        assert sum(lengths[:-1]) < share <= sum(lengths) == result.tokens["train"][name]
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert manifest["weights"] == {"long": "7/10", "short": "3/10"}


def test_without_weights_shares_follow_input_bytes(tmp_path, tok):
    files = {
        name: builds.write_jsonl(tmp_path / f"{name}.jsonl", builds.texts(count, count))
        for name, count in (("big", 300), ("small", 100))
    }
    got = tokenmill.build(None, tmp_path / "out", tok, source=files, tokens=20_000).tokens["train"]
    size = {name: path.stat().st_size for name, path in files.items()}
    assert 0 <= got["big"] - 20_000 * size["big"] / sum(size.values()) < 300


def test_a_source_that_runs_out_is_named_and_not_repeated(build, tok, docs, caplog):
    out = build(tokens="1B")
    assert sorted(stored(out)) == sorted(reference(tok, docs, 0.1)["train"])
    assert "default ran out" in caplog.text
    assert "1,000,000,000" in caplog.text


def test_val_tokens_bounds_validation_and_leaves_training_alone(build, tok, docs):
    out, expected = build(val_tokens=1000), reference(tok, docs, 0.1)
    held = stored(out, "validation")
    assert held == expected["validation"][: len(held)]
    assert sum(map(len, held[:-1])) < 1000 <= sum(map(len, held))
    assert stored(out) == expected["train"]


def test_a_dry_run_estimates_and_writes_nothing(tmp_path, tok, corpus, monkeypatch):
    monkeypatch.setattr("tokenmill.building.estimate._SAMPLE_BYTES", 30_000)
    guess = tokenmill.build(corpus, tmp_path / "out", tok, dry_run=True)
    assert not (tmp_path / "out").exists()
    real = tokenmill.build(corpus, tmp_path / "out", tok).tokens["train"]["default"]
    assert guess.tokens["train"]["default"] == pytest.approx(real, rel=0.1)
    for tokens, verdict in ((real // 2, "yes"), (real * 2, "NO")):
        assert verdict in str(
            tokenmill.build(corpus, tmp_path / "x", tok, tokens=tokens, dry_run=True)
        )
