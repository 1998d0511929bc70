"""Files that litdata and megatron-core wrote read back exactly. `.ci/full` installs both."""

import types

import numpy as np
import pytest

from tests.support.token_files import EOS, all_documents, documents, flat
from tokenmill import DataError, TokenStream, open_tokens, verify

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

DOCS = documents(300)


def write_with_litdata(folder, items, **options):
    from litdata.streaming.writer import BinaryWriter

    folder.mkdir()
    writer = BinaryWriter(str(folder), chunk_bytes=4000, **options)
    for number, item in enumerate(items):
        writer[number] = item
    writer.done()
    writer.merge()
    return folder


@pytest.mark.parametrize(
    "kind",
    ["numpy.uint16", "numpy.uint32", "numpy.int64", "torch.uint16", "torch.int32", "torch.int64"],
)
def test_token_chunks_read_as_litdata_reads_them(tmp_path, kind):
    import torch
    from litdata import StreamingDataset, TokensLoader

    library, dtype = kind.split(".")
    items = [np.array(doc, dtype) for doc in DOCS]
    items = list(map(torch.from_numpy, items)) if library == "torch" else items
    folder = write_with_litdata(tmp_path / "data", items, item_loader=TokensLoader())
    assert len(list(folder.glob("*.bin"))) > 3

    tokens = open_tokens(folder)
    assert (tokens.dtype, all_documents(tokens)) == (dtype, DOCS)
    assert verify(folder)["tokens"] == len(flat(DOCS))
    theirs = StreamingDataset(str(folder), item_loader=TokensLoader(block_size=1))
    assert [theirs[at].item() for at in range(0, len(theirs), 97)] == tokens[::97].tolist()


def test_litdatas_other_chunks_are_refused_by_name(tmp_path):
    from litdata import TokensLoader

    arrays = [np.array(doc, np.uint16) for doc in DOCS]
    for folder in (
        write_with_litdata(tmp_path / "text", [{"text": f"number {n}"} for n in range(99)]),
        write_with_litdata(tmp_path / "framed", arrays),
        write_with_litdata(
            tmp_path / "zstd",
            arrays,
            item_loader=TokensLoader(),
            compression="zstd",
            compression_level="chunk",
        ),
    ):
        with pytest.raises(DataError, match="litdata chunks"):
            open_tokens(folder, dtype="uint16")


def write_with_megatron(prefix, ends_documents=True):
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype=np.uint16)
    for doc in DOCS:
        builder.add_item(torch.tensor(doc))
        if ends_documents:
            builder.end_document()
    builder.finalize(f"{prefix}.idx")


@pytest.mark.parametrize("cache", [None, "indices"])
def test_a_pair_reads_the_same_after_megatron_has_made_its_cache(tmp_path, cache):
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split

    prefix = str(tmp_path / "web_text_document")
    write_with_megatron(prefix)
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=16,
        blend=([prefix], None),
        split="9,1,0",
        path_to_cache=cache and str(tmp_path / cache),
        tokenizer=types.SimpleNamespace(eod=EOS, vocab_size=EOS + 1, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    for split in Split.train, Split.valid:
        chosen = np.arange(len(DOCS), dtype=np.int32)
        assert len(GPTDataset(IndexedDataset(prefix), prefix, chosen, None, split, config))
    assert len(list(tmp_path.rglob("*.npy"))) == 6

    for path in prefix, tmp_path, f"{tmp_path}/**", f"{prefix}*":
        assert all_documents(open_tokens(path)) == DOCS
    batch = TokenStream(tmp_path, 16, 1, shuffle=False)[0]
    assert batch["input_ids"][0].tolist() == flat(DOCS)[:16]


def test_a_writer_that_never_ends_a_document_gives_one_for_each_sequence(tmp_path):
    write_with_megatron(tmp_path / "document", ends_documents=False)
    assert all_documents(open_tokens(tmp_path)) == DOCS
