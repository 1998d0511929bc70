import struct

import numpy as np
import pytest

from tests.support.token_files import all_documents, documents, write_megatron
from tokenmill import DataError, UsageError, open_tokens
from tokenmill.formats.megatron import index_bytes, index_chunks


def test_the_index_of_two_documents_is_the_published_82_bytes(tmp_path):
    path = write_megatron(tmp_path / "x", [[1, 2, 3], [4, 50256]])
    written = index_bytes([3, 2], "uint16")
    assert len(written) == 82
    assert written == path.with_suffix(".idx").read_bytes()


def test_an_index_written_in_pieces_is_the_same_index():
    pieces = index_chunks(lambda: [[3, 1], [], [7, 0, 2]], 5, "uint32")
    assert b"".join(pieces) == index_bytes([3, 1, 7, 0, 2], "int32")


def test_what_an_index_cannot_describe_is_refused():
    with pytest.raises(DataError, match="2,147,483,648 tokens"):
        index_bytes([2**31], "uint16")
    with pytest.raises(UsageError, match="uint64"):
        index_bytes([1], "uint64")


def test_a_pair_that_megatron_deepspeed_wrote_reads_as_published(fixtures):
    tokens = open_tokens(fixtures / "megatron" / "ag_news_prompt_inputs_document")
    assert (tokens.dtype, tokens.num_documents, len(tokens)) == (np.int32, 100, 5945)
    assert sum(map(sum, all_documents(tokens))) == 165_370_737
    assert tokens[:3].tolist() == [10560, 19248, 7733]


@pytest.mark.parametrize("dtype", ["u1", "<u2", "<i4", "<i8"])
def test_a_document_may_be_several_sequences_or_none(tmp_path, dtype):
    docs = [[], *documents(9, vocab_size=200, eos=255), [], [], [5], []]
    tokens = open_tokens(write_megatron(tmp_path / "x", docs, dtype, sentence=7))
    assert tokens.dtype == dtype
    assert all_documents(tokens) == docs
    assert tokens.document_at(len(tokens) - 1) == len(docs) - 2


def test_the_modes_of_a_multimodal_index_are_passed_over(tmp_path):
    docs = documents(5)
    path = write_megatron(tmp_path / "x", docs)
    index = path.with_suffix(".idx")
    index.write_bytes(index.read_bytes() + bytes(5))
    assert all_documents(open_tokens(path)) == docs


@pytest.mark.parametrize(
    ("at", "patch", "message"),
    [
        (0, b"TNTIDX\0\0", "not a Megatron index"),
        (9, b"\2", "version 2"),
        (17, b"\7", "floating-point"),
        (17, b"\4", "describes 2 int32 tokens|last sequence"),
        (18, struct.pack("<Q", 2**60), "its header describes"),
        (34, b"\2", "lengths and offsets"),
    ],
)
def test_an_index_that_contradicts_itself_is_refused(tmp_path, at, patch, message):
    path = write_megatron(tmp_path / "x", [[1, 2, 3], [4, 50256]])
    with path.with_suffix(".idx").open("r+b") as index:
        index.seek(at)
        index.write(patch)
    with pytest.raises(DataError, match=message):
        all_documents(open_tokens(path))


def test_the_document_at_an_offset_is_found_however_uneven_the_lengths(tmp_path):
    lengths = np.random.default_rng(0).integers(0, 3, 50_000)
    lengths[[7, 30_000]] = 10**7, 10**6
    (tmp_path / "x.idx").write_bytes(index_bytes(lengths, "uint16"))
    with (tmp_path / "x.bin").open("wb") as file:
        file.truncate(2 * lengths.sum())
    tokens, ends = open_tokens(tmp_path / "x"), np.cumsum(lengths)
    for number in [7, 30_000, *np.flatnonzero(lengths)[::-97]]:
        first, last = int(ends[number] - lengths[number]), int(ends[number] - 1)
        assert tokens.document_at(first) == tokens.document_at(last) == number


def test_opening_a_large_remote_pair_fetches_a_few_bytes(tmp_path, hub):
    docs = [[number % 50_000, 1] for number in range(60_000)]
    write_megatron(tmp_path / "site" / "x", docs)
    tokens = open_tokens(hub.serve(tmp_path / "site") + "/x", cache_dir=tmp_path / "cache")
    assert (len(tokens), tokens.num_documents) == (120_000, 60_000)
    assert sum(request.sent for request in hub.requests) < 100
    assert tokens.document(-1).tolist() == docs[-1]


def test_offsets_past_32_bits_read_the_right_tokens(tmp_path):
    lengths = [2**31 - 1, 2**31 - 1, 5, 3]
    (tmp_path / "x.idx").write_bytes(index_bytes(lengths, "uint16"))
    with (tmp_path / "x.bin").open("wb") as file:
        file.seek(2 * sum(lengths[:3]))
        file.write(np.array([7, 8, 9], "<u2").tobytes())
    tokens = open_tokens(tmp_path / "x")
    assert tokens.document(3).tolist() == [7, 8, 9]
    assert tokens.document_at(2**32 + 3) == 3


@pytest.mark.parametrize("table", ["only its first entry", "empty", "not in the format"])
def test_without_a_document_table_each_sequence_is_a_document(tmp_path, table):
    docs = documents(40)
    index = write_megatron(tmp_path / "x", docs).with_suffix(".idx")
    data = index.read_bytes()
    head, sequences = data[:26], data[34 : 34 + 12 * len(docs)]
    index.write_bytes(
        {
            "only its first entry": head + (1).to_bytes(8, "little") + sequences + bytes(8),
            "empty": head + bytes(8) + sequences,
            "not in the format": head + sequences,
        }[table]
    )
    tokens = open_tokens(tmp_path)
    assert all_documents(tokens) == docs
    assert tokens.document_at(len(tokens) - 1) == 39


CACHES = [
    "web/cache/GPTDataset_indices/ab12-GPTDataset-train-shuffle_index.npy",
    "indices/ab12-GPTDataset-valid-document_index.npy",
    "indices/ab12-BlendedDataset-train-dataset_sample_index.npy",
    "index-cache/ab12_doc_idx.npy",
    "index-cache/ab12_index.npy",
    "web_train_indexmap_100ns_2048sl_1234s_packedpi_ac_sample_idx.npy",
    "web_train_indexmap_3ep_512msl_0.10ssp_1234s.npy",
    "web.jsonl.idx.npy",
]


@pytest.mark.parametrize("cache", CACHES)
def test_a_trainers_index_cache_is_never_taken_for_tokens(tmp_path, cache):
    docs = documents(9)
    write_megatron(tmp_path / "web", docs)
    (tmp_path / cache).parent.mkdir(parents=True, exist_ok=True)
    np.save(tmp_path / cache, np.arange(500, dtype=np.uint32))
    everything = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    for path in tmp_path, tmp_path / "web", tmp_path / "web*", tmp_path / "**", everything:
        assert all_documents(open_tokens(path)) == docs
    with pytest.raises(DataError, match="index cache"):
        open_tokens(tmp_path / cache)
