"""The real Megatron and datatrove read what we write, and we read what they write.

Needs torch, `datatrove` 0.10 and `megatron-core` 0.16 (which may be installed with `--no-deps`).
"""

import numpy as np
import pytest

import tokenmill
from tests.support.exports import EOS, build_two_sources, documents, flat
from tokenmill import export, merge

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module", params=["uint16", "uint32"])
def data(tmp_path_factory, request):
    return build_two_sources(tmp_path_factory.mktemp("built"), dtype=request.param)


def megatron_reads(prefix):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    read = []
    for mmap in True, False:
        dataset = IndexedDataset(str(prefix), mmap=mmap)
        assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
        read.append([dataset[i].tolist() for i in range(len(dataset))])
    assert read[0] == read[1]
    return read[0]


def test_megatron_and_memmap_read_the_shards_of_a_build_as_they_are(data):
    shards = sorted((data / "train").rglob("*.bin"))
    assert len(shards) > 4
    assert flat(megatron_reads(shard.with_suffix("")) for shard in shards) == documents(data)
    dtype = tokenmill.open_tokens(data).dtype
    assert flat(np.memmap(shard, dtype, "r").tolist() for shard in shards) == flat(documents(data))


def test_megatron_reads_an_export_and_a_merge(data, tmp_path):
    export(data, "megatron", tmp_path / "mix", shuffle=True)
    assert sorted(megatron_reads(tmp_path / "mix")) == sorted(documents(data))
    merge(data, tmp_path / "twice.bin", repeat={data: 2})
    assert megatron_reads(tmp_path / "twice") == documents(data) * 2


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.int32, np.int64])
def test_we_read_what_megatron_writes_with_several_sequences_a_document(tmp_path, dtype):
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    written = [[[1, 2, 3], [4, 5]], [[6]], [[7], [8], [9, 100]]]
    builder = IndexedDatasetBuilder(str(tmp_path / "x.bin"), dtype=dtype)
    for sequences in written:
        for sequence in sequences:
            builder.add_item(torch.tensor(sequence))
        builder.end_document()
    builder.finalize(str(tmp_path / "x.idx"))
    assert documents(tmp_path / "x") == list(map(flat, written))
    export(tmp_path / "x", "megatron", tmp_path / "back")
    assert megatron_reads(tmp_path / "back") == list(map(flat, written))


def test_datatrove_reads_the_shards_of_an_export(data, tmp_path):
    from datatrove.pipeline.tokens.merger import load_doc_ends
    from datatrove.utils.dataset import DatatroveFolderDataset

    export(data, "datatrove", tmp_path, source="web", shard_tokens=4000, in_order=True)
    dtype, read, windows = tokenmill.open_tokens(data).dtype, [], []
    for shard in sorted(tmp_path.glob("*.ds")):
        ids, ends = np.fromfile(shard, dtype), load_doc_ends(open(f"{shard}.index", "rb"))  # noqa: SIM115
        read += [part.tolist() for part in np.split(ids, ends)[:-1]]
        windows += ids[: len(ids) // 65 * 65].reshape(-1, 65).tolist()
    assert read == documents(data, source="web")
    loader = DatatroveFolderDataset(str(tmp_path), 64, "*.ds", token_size=dtype.itemsize)
    assert [loader[i]["input_ids"].tolist() for i in range(len(loader))] == windows


def test_datatrove_merges_an_export_and_we_read_the_result(data, tmp_path):
    from datatrove.pipeline.tokens.merger import DocumentTokenizerMerger

    export(data, "datatrove", tmp_path / "ours", shard_tokens=4000, in_order=True)
    folders = str(tmp_path / "ours"), str(tmp_path / "theirs")
    DocumentTokenizerMerger(*folders, "merged", max_tokens_per_file=9000, seed=0).run()
    assert sorted(documents(tmp_path / "theirs")) == sorted(documents(data))


def test_we_read_what_datatrove_tokenises(data, tmp_path):
    from datatrove.data import Document
    from datatrove.pipeline.tokens.tokenizer import DocumentTokenizer
    from tokenizers import Tokenizer

    texts, tokenizer = ["one", "two words", "naïve\n"], str(data / "tokenizer.json")
    step = DocumentTokenizer(
        str(tmp_path), tokenizer, eos_token="<|endoftext|>", shuffle_documents=False
    )
    step.run(Document(text, str(number)) for number, text in enumerate(texts))
    encode = Tokenizer.from_file(tokenizer).encode
    assert documents(tmp_path) == [[*encode(text).ids, EOS] for text in texts]
