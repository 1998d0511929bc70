import json
import pickle
import shutil

import numpy as np
import pytest

import tokenmill
from tests.support import binpack, builds
from tests.support.array_tokens import ArrayTokens
from tests.support.loading import prose, write_jsonl
from tests.support.longcrawl import random_rows, write_longcrawl
from tests.support.token_files import EOS, INDEXED, WRITERS, documents, flat, write_raw
from tokenmill import DataError, UsageError, inspect, open_tokens, verify

DOCS = documents(200)


def histogram(lengths):
    bins = [(2**k, 2 ** (k + 1) - 1) for k in range(30)]
    counts = {low: sum(low <= length <= high for length in lengths) for low, high in bins}
    return {low: count for low, count in counts.items() if count}


def shown_histogram(found):
    return {one["from"]: one["documents"] for one in found["lengths"]["bins"] if one["documents"]}


def test_a_built_dataset_is_described_by_split_and_source(two_sources):
    found = json.loads(json.dumps(inspect(two_sources)))
    assert (found["format"], found["dtype"], found["documents"]) == ("tokenmill", "uint16", 1000)
    assert found["tokens"] == sum(f.stat().st_size for f in two_sources.rglob("*.bin")) // 2
    lengths = []
    for split in ("train", "validation"):
        assert found["splits"][split]["tokens"] == len(open_tokens(two_sources, split))
        for source in ("code", "web"):
            tokens = open_tokens(two_sources, split, source)
            counts = found["splits"][split]["sources"][source]
            assert (counts["tokens"], counts["documents"]) == (len(tokens), tokens.num_documents)
            lengths += np.diff(tokens.bounds(0, tokens.num_documents)).tolist()
    assert shown_histogram(found) == histogram(lengths)
    assert any(text.startswith(found["sample"]["text"][:15]) for text in prose(400, 1))


def test_a_split_or_source_narrows_the_description(two_sources):
    found = inspect(two_sources, split="val", source="web")
    assert found["tokens"] == len(open_tokens(two_sources, "validation", "web"))
    assert list(found["splits"]) == ["validation"]
    assert inspect(two_sources, source="code")["documents"] == 400
    with pytest.raises(UsageError, match="It has: code, web"):
        inspect(two_sources, source="books")


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_described_and_passes(tmp_path, name):
    path = WRITERS[name](tmp_path / "x", DOCS)
    found = inspect(path)
    assert (found["format"], found["tokens"]) == (name, len(flat(DOCS)))
    assert found["documents"] == (200 if name in INDEXED else None)
    assert (found["eos_id"], found["likely_eos"]["id"]) == (None, EOS)
    assert shown_histogram(found) == histogram(list(map(len, DOCS)))
    assert inspect(path, eos_id=EOS)["documents"] == 200
    assert verify(path)["warnings"] == verify(path, eos_id=EOS, vocab_size=50257)["warnings"] == []


def test_the_lengths_of_a_large_index_are_sampled_and_said_to_be():
    found = inspect(ArrayTokens(np.ones(3_000_000, np.uint8), np.ones(3_000_000)))
    assert found["lengths"]["basis"] == "a sample of documents"
    assert list(shown_histogram(found)) == [1]


def test_a_tokenizer_decodes_and_checks_data_that_has_none(tmp_path, two_sources, small_tokenizer):
    path = write_raw(tmp_path / "x", [open_tokens(two_sources)[:]])
    assert inspect(path)["sample"]["text"] is None
    assert inspect(path, tokenizer=small_tokenizer)["sample"] == inspect(two_sources)["sample"]
    assert "EOS" in verify(path, tokenizer=small_tokenizer)["checked"]
    with pytest.raises(DataError, match="outside the vocabulary of 300"):
        verify(write_raw(tmp_path / "other", DOCS), tokenizer=small_tokenizer)


def test_a_partial_array_is_said_to_be_one(tmp_path):
    write_longcrawl(tmp_path, random_rows(10, 64), random_rows(2, 64), (4, 32))
    assert verify(tmp_path)["documents"] == 12
    (tmp_path / "train.zarr" / "1.1").unlink()
    assert "has 2 of its 3 row blocks complete" in " ".join(inspect(tmp_path)["notes"])
    assert inspect(tmp_path, partial=True)["documents"] == 8
    assert verify(tmp_path, partial=True)["documents"] == 8
    with pytest.raises(DataError, match=r"1\.1 is missing"):
        verify(tmp_path)


def test_a_built_dataset_passes(two_sources):
    found = verify(two_sources)
    assert (found["documents"], found["warnings"]) == (1000, [])
    assert "checksums" in found["checked"]


@pytest.mark.parametrize("suffix", [".bin", ".idx", ".sum"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damage_to_any_file_of_a_shard_is_named(tmp_path, two_sources, suffix, damage):
    copy = shutil.copytree(two_sources, tmp_path / "copy")
    file = max(copy.glob(f"train/web/*/*{suffix}"))
    data = file.read_bytes()
    file.unlink()
    if damage != "remove":
        file.write_bytes(data[:-2] + (bytes([data[-2] ^ 1, data[-1]]) if damage == "flip" else b""))
    with pytest.raises(DataError, match=file.name) as caught:
        verify(copy)
    assert file.name in pickle.loads(pickle.dumps(caught.value)).problems[0]
    assert verify(copy, source="code")["documents"] == 400


def test_odd_but_sound_builds_raise_no_alarm(tmp_path, small_tokenizer):
    texts = [*prose(30), "!" * 3000, "\0" * 3000, "a!" * 3000]
    corpus = write_jsonl(tmp_path / "corpus.jsonl", texts)
    tokenizer = shutil.copytree(small_tokenizer, tmp_path / "tokenizer")
    config = dict.fromkeys(("eos_token", "bos_token"), "<|endoftext|>")
    (tokenizer / "tokenizer_config.json").write_text(json.dumps(config))
    tokenmill.build(corpus, tmp_path / "bos", tokenizer, bos=True, val_ratio=0, workers=1)
    tokenmill.build(
        "loaders/token_bin",
        tmp_path / "windows",
        config="512",
        data_dir=tmp_path / "bos",
        workers=1,
    )
    for name in ("bos", "windows"):
        assert verify(tmp_path / name)["warnings"] == []


def test_binpack_is_handed_to_its_own_reader(tmp_path):
    path = tmp_path / "positions" / "a.binpack"
    path.parent.mkdir()
    binpack.write(path, *binpack.random_records(300, 40))
    assert (inspect(path)["format"], inspect(path.parent)["documents"]) == ("binpack", 300)
    tokenmill.build("loaders/binpack", tmp_path / "built", data_dir=path.parent, workers=1)
    for data in (path, tmp_path / "built"):
        found = verify(data)
        assert (found["documents"], found["warnings"]) == (300, [])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataError, match=r"a\.binpack"):
        verify(path)


def test_parts_of_a_built_dataset_open_as_megatron_pairs_unless_it_is_unfinished(
    tmp_path, two_sources
):
    copy = shutil.copytree(two_sources, tmp_path / "copy")
    whole = open_tokens(copy / "manifest.json", source="web")
    assert (open_tokens(copy / "train" / "web")[:] == whole[:]).all()
    with pytest.raises(DataError, match="holds a built dataset"):
        inspect(tmp_path)
    (copy / "INCOMPLETE").touch()
    for path in (copy, copy / "train", next(copy.rglob("*.bin"))):
        with pytest.raises(DataError, match="is incomplete"):
            inspect(path)


def test_documents_that_begin_with_a_bos_and_have_no_eos_verify(tmp_path):
    tokenizer, data = builds.train(tmp_path / "tokenizer"), tmp_path / "data"
    (tokenizer / "tokenizer_config.json").write_text(json.dumps({"bos_token": builds.EOS}))
    texts = builds.texts(50)
    text = builds.write_jsonl(tmp_path / "text.jsonl", texts)
    tokenmill.build(text, data, tokenizer, bos=True, no_eos=True, val_ratio=0, workers=1)
    tokens = open_tokens(data)
    assert (tokens.num_documents, tokens.eos_id, tokens.document(7)[0]) == (50, None, 0)
    for found in verify(data), verify(data, tokenizer=tokenizer):
        assert "BOS" in found["checked"] and "EOS" not in found["checked"]
        assert found["warnings"] == []
    assert "Documents end with no EOS." in inspect(data)["notes"]
    assert inspect(data)["sample"]["text"].startswith(builds.EOS + texts[0][:5])
