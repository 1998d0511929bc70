"""The files that `export` writes in each format."""

import json
import os
import pickletools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenmill
from tests.support.array_tokens import ArrayTokens
from tests.support.exports import (
    EOS,
    build_two_sources,
    byte_tokenizer,
    cut_after_eos,
    documents,
    flat,
    llmc_ids,
    tree,
    write_megatron,
    write_raw,
)
from tokenmill import UsageError, export
from tokenmill.exporters import writers


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return build_two_sources(tmp_path_factory.mktemp("built"))


def test_raw_is_one_source_unchanged(data, tmp_path):
    written = export(data, "raw", tmp_path / "web.bin", source="web")
    expected = documents(data, source="web")
    assert np.fromfile(tmp_path / "web.bin", "<u2").tolist() == flat(expected)
    assert (written.tokens, written.documents) == (len(flat(expected)), len(expected))
    assert list(tree(tmp_path)) == ["web.bin", "web.bin.tokenizer"]


@pytest.mark.parametrize("format", ["megatron", "datatrove"])
@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_indexed_formats_read_back_as_the_same_documents(data, tmp_path, format, dtype):
    export(data, format, tmp_path / "out", source="code", split="val", dtype=dtype, in_order=True)
    split = "validation" if format == "datatrove" else "train"  # its file is named for the split
    assert documents(tmp_path / "out", split) == documents(data, "validation", "code")
    assert tokenmill.open_tokens(tmp_path / "out", split).dtype.itemsize == np.dtype(dtype).itemsize


def test_megatron_is_one_pair_with_the_bytes_of_a_plain_writer(tmp_path):
    lists = [[1, 2, 3], [4, 50256]]
    write_megatron(tmp_path / "plain", lists)
    export(ArrayTokens(np.array(flat(lists), "u2"), [3, 2]), "megatron", tmp_path / "ours.bin")
    files = tree(tmp_path)
    assert (files["ours.bin"], files["ours.idx"]) == (files["plain.bin"], files["plain.idx"])
    assert len(files["ours.idx"]) == 82


def test_nanogpt_has_both_splits_and_the_vocabulary_of_another_tokenizer(data, tmp_path):
    export(data, "nanogpt", tmp_path)
    for split, name in ("train", "train.bin"), ("validation", "val.bin"):
        written = cut_after_eos(np.fromfile(tmp_path / name, "<u2"))
        assert sorted(written) == sorted(documents(data, split))
    opcodes = pickletools.genops((tmp_path / "meta.pkl").read_bytes())
    assert [arg for _, arg, _ in opcodes if arg is not None][-2:] == ["vocab_size", 257]


def test_nanogpt_needs_no_meta_for_gpt2_and_an_old_one_goes(data, tmp_path):
    export(data, "nanogpt", tmp_path)
    export(ArrayTokens([5, 50256], dtype="u2", vocab_size=50257, eos_id=50256), "nanogpt", tmp_path)
    assert list(tree(tmp_path, hidden=False)) == ["train.bin"]


def test_nanogpt_past_65536_ids_requires_uint32_and_says_what_to_change(tmp_path, caplog):
    wide = ArrayTokens([5, 7], dtype="u4", vocab_size=100_278)
    for dtype in None, "uint16":
        with pytest.raises(UsageError, match=r"--dtype uint32.*np\.uint32"):
            export(wide, "nanogpt", tmp_path / "out", dtype=dtype)
    assert not (tmp_path / "out").exists()
    export(wide, "nanogpt", tmp_path / "out", dtype="uint32")
    assert np.fromfile(tmp_path / "out/train.bin", "<u4").tolist() == [5, 7]
    assert "get_batch" in caplog.text


@pytest.mark.parametrize("dtype", ["<u2", "<u4"])
def test_llmc_puts_the_delimiter_before_each_document(data, tmp_path, dtype):
    options = {"name": "mine", "shard_tokens": 3000, "dtype": dtype, "in_order": True}
    export(data, "llmc", tmp_path, source="web", **options)
    for split in "train", "val":
        expected = flat([EOS, *one[:-1]] for one in documents(data, split, "web"))
        assert flat(llmc_ids(tmp_path, split, dtype)) == expected
    assert (tmp_path / "mine_train_000001.bin").stat().st_size == 1024 + 3000 * int(dtype[-1])


@pytest.mark.parametrize(
    ("total", "sizes"),
    [(7, [7]), (200, [100, 100]), (201, [100, 51, 50]), (260, [100, 100, 60])],
)
def test_llmc_never_ends_with_a_sliver_of_a_shard(tmp_path, total, sizes):
    export(
        ArrayTokens(np.arange(total, dtype="u2")), "llmc", tmp_path, shard_tokens=100, in_order=True
    )
    shards = llmc_ids(tmp_path, "train")
    assert (list(map(len, shards)), flat(shards)) == (sizes, list(range(total)))


def test_llmc_shards_convert_back_to_the_documents_they_came_from(data, tmp_path):
    export(data, "llmc", tmp_path / "a", source="web", shard_tokens=3000, in_order=True)
    export(tmp_path / "a", "megatron", tmp_path / "pair", eos_id=EOS)
    assert documents(tmp_path / "pair") == documents(data, source="web")
    export(tmp_path / "a", "llmc", tmp_path / "b", eos_id=EOS, shard_tokens=3000, in_order=True)
    assert tree(tmp_path / "b") == tree(tmp_path / "a")


@given(st.lists(st.lists(st.integers(0, 12), min_size=1), min_size=1), st.integers(1, 15))
def test_shards_take_whole_documents_while_they_fit(batches, most):
    expected = [[0, 0]]
    for length in flat(batches):
        if expected[-1][1] and length and expected[-1][1] + length > most:
            expected.append([0, 0])
        expected[-1] = [expected[-1][0] + 1, expected[-1][1] + length]
    shards = writers._whole_document_shards(map(np.array, batches), most)
    assert list(map(list, shards)) == expected


@pytest.mark.parametrize("format", ["datatrove", "raw"])
def test_sharded_output_reads_back_in_order(data, tmp_path, format):
    written = export(data, format, tmp_path, source="code", shard_tokens=2000, in_order=True)
    assert tokenmill.open_tokens(tmp_path)[:].tolist() == flat(documents(data, source="code"))
    shards = [np.fromfile(path, "<u2") for path in written.files if path.endswith((".ds", ".bin"))]
    assert len(shards) > 10
    assert all(len(shard) <= 2000 and shard[-1] == EOS for shard in shards)


def test_parquet_takes_the_chosen_split_and_source(data, tmp_path):
    import pyarrow.parquet as pq

    written = export(data, "parquet", tmp_path, split="train", source="code")
    tables = [pq.read_table(path) for path in written.files if path.endswith(".parquet")]
    assert flat(table["tokens"].to_pylist() for table in tables) == documents(data, source="code")


@pytest.mark.parametrize("kind", ["nanogpt", "llmc", "zarr"])
def test_a_third_split_gets_files_of_its_own(tmp_path, kind):
    (tmp_path / "in").mkdir()
    for name, token in {"train": 7, "val": 8, "test": 9}.items():
        write_raw(tmp_path / "in" / f"{name}.bin", ([token] * 15 + [EOS]) * 4)
    given = {"input_dtype": "uint16", "eos_id": EOS} | ({"row_length": 8} if kind == "zarr" else {})
    export(tmp_path / "in", kind, tmp_path / "out", **given)
    before = tree(tmp_path / "out", hidden=False)
    (file,) = export(tmp_path / "in", kind, tmp_path / "out", split="test", **given).files
    assert before.items() <= tree(tmp_path / "out", hidden=False).items()
    assert "test" in os.path.basename(file)
    assert set(tokenmill.open_tokens(file, dtype="uint16")[:].tolist()) - {EOS} == {9}


def test_parquet_refuses_a_width_that_its_shards_would_not_have(data, tmp_path):
    with pytest.raises(tokenmill.UsageError, match="--dtype is uint32"):
        export(data, "parquet", tmp_path / "out", dtype="uint32")
    assert not list(tmp_path.iterdir())


def build_with_bos(folder, bos_token="<|endoftext|>", **options):
    tokenizer = byte_tokenizer(folder / "tokenizer")
    config = json.loads((tokenizer / "tokenizer_config.json").read_text())
    (tokenizer / "tokenizer_config.json").write_text(json.dumps(config | {"bos_token": bos_token}))
    (folder / "a.jsonl").write_text("".join(f'{{"text": "{"ab" * n}"}}\n' for n in range(1, 60)))
    return tokenmill.build(folder / "a.jsonl", folder / "data", tokenizer, val_ratio=0.2, **options)


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "tokens": 900, "shard_tokens": 400}])
def test_llmc_has_one_delimiter_a_document_however_the_data_was_built(tmp_path, options):
    written = {}
    for name, flags in {"plain": {}, "bos": {"bos": True}}.items():
        built = build_with_bos(tmp_path / name, **flags)
        written[name] = export(built, "llmc", tmp_path / name / "out", **options).splits
        assert tree(tmp_path / name / "out") == tree(tmp_path / "plain" / "out")
        assert written[name] == written["plain"]


def test_llmc_keeps_a_bos_that_is_not_the_eos(tmp_path):
    built = build_with_bos(tmp_path, "!", bos=True)
    export(built, "llmc", tmp_path / "out", in_order=True)
    assert flat(llmc_ids(tmp_path / "out", "train")) == [EOS, *flat(documents(built))[:-1]]


def test_one_llmc_training_shard_gets_a_warning_whose_advice_gives_two(data, tmp_path, caplog):
    export(data, "llmc", tmp_path)
    (warning,) = [record for record in caplog.records if "modded-nanogpt opens" in record.message]
    caplog.clear()
    export(data, "llmc", tmp_path, shard_tokens=warning.args[0])
    export(data, "llmc", tmp_path, split="validation")
    assert len(llmc_ids(tmp_path, "train")) == 2
    assert not caplog.text
