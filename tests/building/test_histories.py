"""Whatever a folder has been through, the last run leaves a fresh serial build's bytes."""

import contextlib
import gzip
import os
import random

import pytest

from tests.support import builds
from tests.support.faults import disk_faults
from tests.support.kills import published
from tokenmill import StorageError
from tokenmill.building import dispatch, executors
from tokenmill.tokens.held_out import RESERVE

SEEDS = [*range(2), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 40))]


@pytest.mark.parametrize("seed", SEEDS)
def test_faults_raises_touches_and_lost_files_leave_no_trace(build, tmp_path, monkeypatch, seed):
    rng, files = random.Random(seed), []
    for number in range(3):
        texts = [text * (rng.random() > 0.1) for text in builds.texts(rng.randint(20, 120), number)]
        file = builds.write_jsonl(tmp_path / "mix" / f"{number}.jsonl", texts)
        data = file.read_bytes().replace(b'{"text": "1-7', b"{") + b'{"text": null}\n'
        file.unlink()
        files.append(file.with_suffix(rng.choice([".jsonl", ".jsonl.gz"])))
        files[-1].write_bytes(gzip.compress(data) if files[-1].suffix == ".gz" else data)
    own = rng.choice([files, files[1:]])
    if seed % 2:  # the second source has held-out files, of which both sources have copies
        for split, number in [("val", 1), ("test", 2)]:
            path = tmp_path / "mix" / f"{split}.jsonl"
            own = [*own, builds.write_jsonl(path, builds.texts(15, number))]
    options = {
        "inputs": None,
        "source": {"a": files, "b": own},
        "weight": {"a": rng.randint(1, 5), "b": 1},
        "val_ratio": rng.choice([0.1, 0.5]),
        "val_tokens": rng.choice([None, 700, 5000]),
        "shard_tokens": rng.choice([900, 4000]),
        "on_error": "skip",
    }
    out, tokens = tmp_path / "out", 0
    with monkeypatch.context() as eager:
        eager.setattr(dispatch, "_TOKENS_A_BYTE", 0)  # run ahead, and trim
        eager.setattr(executors._ThreadExecutor, "slots", 4)
        for _ in range(5):
            tokens += rng.choice([1, rng.randint(1, 6000)])
            overwrite = rng.random() < 0.2
            with disk_faults(rng.randint(0, 400), stay=True), contextlib.suppress(StorageError):
                build(tokens=tokens, overwrite=overwrite, **options)
            if rng.random() < 0.3:
                os.utime(rng.choice(own), (tokens, tokens))
            lost = sorted([*out.glob("[tv]*/*/*/*"), *out.glob(".tokenmill/units/*/*/*")])
            lost += sorted(path for path in out.glob(f"{RESERVE}/**/*") if path.is_file())
            if lost and rng.random() < 0.5:
                rng.choice(lost).unlink()
        build(tokens=tokens, **options)
    monkeypatch.setattr(executors._ThreadExecutor, "slots", 1)
    fresh = build("fresh", tokens=tokens, **options)
    assert published(out) == published(fresh)
    assert published(out / RESERVE) == published(fresh / RESERVE)
