import shutil

import numpy as np
import pytest

import tokenmill
from tests.support import builds
from tests.support.builds import encode, stored, texts, write_jsonl
from tests.support.kills import published
from tokenmill import DataError
from tokenmill.tokens.held_out import RESERVE, held_out_tokens
from tokenmill.tokens.open import open_corpus

VALIDATION, TEST = texts(40, 1), texts(20, 2)


def known(out):
    """Every held-out document that `dedup` is told of."""
    found = held_out_tokens(open_corpus(out))
    return {tuple(t.document(i).tolist()) for t in found for i in range(t.num_documents)}


def as_set(tok, documents):
    return set(map(tuple, encode(tok, documents)))


@pytest.fixture
def leaky(tmp_path, docs):
    """A corpus whose training file has a copy of every validation and test document."""
    mixed = np.random.default_rng(0).permutation(len(docs) + 60)
    train = [[*docs, *VALIDATION, *TEST][at] for at in mixed]
    for split, documents in {"train": train, "val": VALIDATION, "test": TEST}.items():
        write_jsonl(tmp_path / "leaky" / f"{split}.jsonl", documents)
    return tmp_path / "leaky", [text for text in train if text in docs]


@pytest.mark.parametrize("options", [{}, {"val_tokens": 200}, {"val_ratio": 0}])
def test_no_copy_of_a_held_out_document_is_trained_on_stored_or_not(tmp_path, tok, leaky, options):
    built = tokenmill.build(leaky[0], tmp_path / "out", tok, **options)
    assert stored(built) == encode(tok, leaky[1])
    assert (len(stored(built, "validation")) == 40) == (not options)
    assert known(built) == as_set(tok, VALIDATION + TEST)
    assert "60 copies of held-out documents" in str(built)
    assert "test" not in built.tokens
    tokenmill.verify(built)


def test_train_on_all_holds_nothing_out_by_name(build, leaky):
    assert len(stored(build(inputs=leaky[0], train_on_all=True, val_ratio=0))) == 420


def test_the_hash_of_one_source_holds_documents_out_of_every_other(tmp_path, build, tok, docs):
    write_jsonl(tmp_path / "edu/train.jsonl", docs[:200])
    write_jsonl(tmp_path / "edu/val.jsonl", docs[200:220])
    sources = {"crawl": tmp_path / "in", "edu": tmp_path / "edu"}
    out = build(inputs=None, source=sources, val_tokens=3000)
    assert stored(out, source="edu") == builds.reference(tok, docs[:200], 0.1)["train"]
    crawl = builds.reference(tok, docs[:200] + docs[220:], 0.1)
    assert stored(out, source="crawl") == crawl["train"]
    assert known(out) == as_set(tok, docs[200:220]) | set(map(tuple, crawl["validation"]))


def test_the_bytes_do_not_depend_on_parts_workers_or_an_extension(build, leaky):
    whole = build("whole", leaky[0])
    for part in ("1/2", "0/2", None):
        parts = build("parts", leaky[0], part=part)
    assert (published(parts), known(parts)) == (published(whole), known(whole))
    build("grown", leaky[0], tokens=3000)
    fresh = build("fresh", leaky[0], tokens=9000, workers=2)
    assert published(build("grown", leaky[0], tokens=9000)) == published(fresh)


def test_a_lost_reserve_is_made_again_and_an_overwrite_replaces_it(build, tok, leaky):
    out = build(inputs=leaky[0])
    before = builds.inodes(out)
    shutil.rmtree(out / RESERVE)
    assert known(build(inputs=leaky[0])) == as_set(tok, VALIDATION + TEST)
    assert builds.inodes(out) == before
    write_jsonl(leaky[0] / "test.jsonl", TEST[:5])
    with pytest.raises(tokenmill.UsageError, match=r"test\.jsonl.*--overwrite"):
        build(inputs=leaky[0])
    assert known(build(inputs=leaky[0], overwrite=True)) == as_set(tok, VALIDATION + TEST[:5])


def test_ids_and_datasets_lose_their_copies_too(tmp_path, build, tok, docs):
    import datasets

    splits = {"train": docs + TEST, "test": TEST}
    rows = {name: datasets.Dataset.from_dict({"text": some}) for name, some in splits.items()}
    out = build("rows", datasets.DatasetDict(rows), val_ratio=0)
    assert stored(out) == encode(tok, docs)
    (tmp_path / "bins").mkdir()
    for name, some in splits.items():
        write_jsonl(tmp_path / f"ids/{name}.jsonl", encode(tok, some), "input_ids")
        np.concatenate(encode(tok, some)).astype("<u2").tofile(tmp_path / f"bins/{name}.bin")
    for name in ("ids", "bins"):
        assert stored(build(f"{name}-out", tmp_path / name, dtype="uint16")) == encode(tok, docs)


def test_a_corpus_that_is_all_held_out_is_an_error(tmp_path, build):
    for split in ("train", "val"):
        write_jsonl(tmp_path / f"same/{split}.jsonl", VALIDATION)
    with pytest.raises(DataError, match="--train-on-all"):
        build(inputs=tmp_path / "same")


def test_a_test_split_that_a_loader_is_given_is_held_out(tmp_path, build, tok, docs):
    files = {
        "train": write_jsonl(tmp_path / "a.jsonl", docs + TEST),
        "test": write_jsonl(tmp_path / "b.jsonl", TEST),
    }
    out = build(inputs="loaders/text_corpus", argument={"data_files": files}, val_ratio=0)
    assert (stored(out), known(out)) == (encode(tok, docs), as_set(tok, TEST))


def test_a_copy_of_a_dataset_inherits_all_that_it_holds_out(build, tok, leaky):
    copy = build("copy", build(inputs=leaky[0], val_tokens=200))
    assert (stored(copy), known(copy)) == (encode(tok, leaky[1]), as_set(tok, VALIDATION + TEST))


@pytest.mark.parametrize("by_source", [True, False])
def test_a_mix_of_datasets_inherits_what_each_holds_out(tmp_path, build, tok, docs, by_source):
    tests = {"a": TEST[:10], "b": TEST[10:]}
    for name, train in {"a": docs[:50] + tests["b"], "b": docs[50:100]}.items():
        write_jsonl(tmp_path / name / "train.jsonl", train)
        write_jsonl(tmp_path / name / "test.jsonl", tests[name])
    built = {name: build(f"{name}-out", tmp_path / name, val_ratio=0) for name in tests}
    mix = build("mix", None, source=built) if by_source else build("mix", [*built.values()])
    assert (stored(mix), known(mix)) == (encode(tok, docs[:100]), as_set(tok, TEST))
