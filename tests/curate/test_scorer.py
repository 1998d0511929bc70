import gzip
import json
import math
import random
import shutil
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import tokenmill
from tests.support import builds
from tests.support.kills import published
from tests.support.views import rows
from tokenmill import DataError, NotFoundError, UsageError, annotate, train_scorer
from tokenmill.curate.annotating.features import PAIR_BITS, PAIR_FACTOR, PAIRS


def graded(count, seed):
    """Texts of 40 words, in which `grade` tenths are from the first half of the vocabulary."""
    rng, half = random.Random(seed), len(builds.WORDS) // 2
    for number in range(count):
        grade = rng.randint(0, 10)
        words = rng.choices(builds.WORDS[:half], k=4 * grade)
        words += rng.choices(builds.WORDS[half:], k=40 - 4 * grade)
        yield {"text": " ".join(rng.sample(words, 40)), "grade": grade, "id": number}


def build(folder, records, tok, keep=("grade", "id")):
    (file := folder.with_suffix(".jsonl")).write_text("\n".join(map(json.dumps, records)))
    return tokenmill.build(file, folder, tok, keep=list(keep), val_ratio=0).path


@pytest.fixture(scope="module")
def data(tmp_path_factory, tok):
    return build(tmp_path_factory.mktemp("scorer") / "data", graded(300, 0), tok)


@pytest.fixture(scope="module")
def unseen(tmp_path_factory, tok):
    extremes = [{"text": text, "grade": None, "id": -1} for text in ("a", "a b " * 300)]
    return build(tmp_path_factory.mktemp("scorer") / "data", [*graded(100, 1), *extremes], tok)


@pytest.fixture(scope="module")
def scorer(data, tmp_path_factory):
    return train_scorer(data, tmp_path_factory.mktemp("scorer") / "high", label="grade > 5")


def scores(data, scorer, out):
    return [(row["grade"], row["s"]) for row in rows(annotate(data, out, scorer={"s": scorer}))]


def test_scores_equal_the_manuals_formula_on_the_saved_arrays(unseen, scorer, tmp_path):
    idf, weights = (np.load(f"{scorer.path}/{name}.npy") for name in ("idf", "weights"))
    bias = json.loads(published(scorer)["scorer.json"])["bias"]
    for row in rows(annotate(unseen, tmp_path / "view", scorer={"s": scorer})):
        ids = row["ids"][:-1]
        pairs = [(a << 32 | b) * PAIR_FACTOR % 2**64 >> 64 - PAIR_BITS for a, b in pairwise(ids)]
        counts = Counter([*pairs, *(PAIRS + one for one in ids)])
        values = {f: (1 + math.log(count)) * float(idf[f]) for f, count in counts.items()}
        total = sum(value * float(weights[f]) for f, value in values.items())
        total /= math.hypot(*values.values()) or 1
        assert row["s"] == pytest.approx(1 / (1 + math.exp(-total - bias)), abs=1e-5)


def test_a_class_is_learnt_and_reported(unseen, scorer, tmp_path):
    assert scorer.report["held_out"] == 60 and scorer.report["auc"] > 0.95
    assert f"AUC {scorer.report['auc']:.3f}" in str(scorer)
    found = scores(unseen, scorer, tmp_path / "view")[:100]
    assert sum((grade > 5) == (score > 0.5) for grade, score in found) >= 90


def test_a_teachers_scores_on_a_sample_reach_the_rest(data, unseen, tmp_path):
    lines = (f"{row['id']},{row['grade'] * 10}\n" for row in rows(data)[::2])
    (file := tmp_path / "teacher.csv").write_text("id,mark\n" + "".join(lines))
    scorer = train_scorer(data, tmp_path / "scorer", label="mark", join=file, on="id")
    assert scorer.report["examples"] == 150 and scorer.report["spearman"] > 0.9
    found = scores(unseen, scorer, tmp_path / "view")[:100]
    assert np.mean([abs(10 * grade - score) for grade, score in found]) < 8


def test_good_and_bad_weigh_the_same_whatever_their_sizes(data, unseen, tmp_path):
    good = tokenmill.select(data, tmp_path / "good", where="grade > 6 AND id < 60")
    bad = tokenmill.select(data, tmp_path / "bad", where="grade < 4")
    scorer = train_scorer(out=tmp_path / "scorer", good=good, bad=bad)
    found = scores(unseen, scorer, tmp_path / "view")[:100]
    assert all((score > 0.5) == (grade > 5) for grade, score in found if abs(grade - 5) > 1)


def test_labels_that_are_noise_get_no_credit_from_copies(tok, tmp_path):
    noise = [row | {"grade": row["id"] % 2} for row in graded(200, 2)]
    data = build(tmp_path / "data", noise * 3, tok)
    assert train_scorer(data, tmp_path / "scorer", label="grade").report["auc"] < 0.7


def test_a_sample_is_bounded_and_repeatable(data, tmp_path):
    first, second = (
        train_scorer(data, tmp_path / name, label="grade", tokens="5k") for name in "ab"
    )
    assert 5000 <= first.report["tokens"] < 5300 and "--tokens" in str(first)
    assert published(first) == published(second)


def test_data_of_another_tokenizer_is_refused(data, scorer, tmp_path):
    other = build(tmp_path / "other", graded(30, 0), builds.train(tmp_path / "bpe", 1, 300))
    with pytest.raises(UsageError, match="another tokenizer"):
        annotate(other, tmp_path / "view", scorer={"s": scorer})
    with pytest.raises(UsageError, match="different tokenizers"):
        train_scorer(out=tmp_path / "scorer", good=data, bad=other)


def test_ids_beyond_the_vocabulary_are_refused(tok, scorer, tmp_path):
    np.save(tmp_path / "a.npy", np.full((3, 9), 60_000, np.uint16))
    with pytest.raises(DataError, match="60000"):
        annotate(tmp_path / "a.npy", tmp_path / "view", scorer={"s": scorer}, tokenizer=tok)


@pytest.mark.parametrize("name", ["scorer.json", "idf.npy", "weights.npy"])
def test_a_damaged_scorer_is_refused(data, scorer, tmp_path, name):
    file = shutil.copytree(scorer, tmp_path / "scorer") / name
    file.write_bytes(file.read_bytes()[:-8] + b"\1" * 8)
    with pytest.raises(DataError, match="damaged"):
        annotate(data, tmp_path / "view", scorer={"s": file.parent})
    with pytest.raises(NotFoundError, match="train-scorer"):
        annotate(data, tmp_path / "view", scorer={"s": tmp_path})


def test_only_a_scorer_is_replaced(data, scorer, tmp_path):
    folder = shutil.copytree(scorer, tmp_path / "scorer")
    assert "rmse" in train_scorer(data, folder, label="grade").report
    (folder / "scorer.json").unlink()
    with pytest.raises(UsageError, match="npy"):
        train_scorer(data, folder, label="grade")
    with pytest.raises(UsageError, match="folder of its own"):
        train_scorer(data, data, label="grade")


@pytest.mark.parametrize(
    ("label", "words"),
    [
        (None, "Say what to learn"),
        ("source", "must give a number"),
        ("nullif(grade, grade)", "null for every"),
        ("grade >= 0", "have the label 1"),
        ("id < 3", "3 good and 297 bad"),
        ("grade / id", "infinite for document 0"),
        ("absent", "The columns are"),
    ],
)
def test_a_label_that_cannot_be_learnt_is_refused(data, tmp_path, label, words):
    with pytest.raises(tokenmill.TokenmillError, match=words):
        train_scorer(data, tmp_path / "scorer", label=label)
    assert not (tmp_path / "scorer").exists()


@pytest.mark.full
def test_the_commands_tell_science_news_from_business(fixtures, tmp_path, cli):
    packed = fixtures / "labelled" / "ag-news-business-science.jsonl.gz"
    (file := tmp_path / "news.jsonl").write_bytes(gzip.decompress(packed.read_bytes()))
    cli("train-tokenizer", file, "--vocab-size", 8000, "--out", tmp_path / "bpe")
    data = tokenmill.build(file, tmp_path / "data", tmp_path / "bpe", keep=["value"]).path
    said = cli("train-scorer", data, "--label", "value", "--out", tmp_path / "s", "--json")
    assert json.loads(said.stdout)["auc"] > 0.92
    cli("annotate", data, "--scorer", f"science={tmp_path / 's'}", "--out", tmp_path / "view")
    held_out = rows(tmp_path / "view", "validation")
    assert np.mean([(row["science"] > 0.5) == row["value"] for row in held_out]) > 0.75
