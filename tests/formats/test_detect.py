import gzip
import os
import pickle

import numpy as np
import pytest

from tests.support import token_files as files
from tests.support.token_files import INDEXED, WRITERS, all_documents, documents, flat
from tokenmill import DataError, UsageError, open_tokens
from tokenmill.formats import datatrove, dolma, llmc
from tokenmill.tokens.open import open_corpus

DOCS = documents(30)
every_format = pytest.mark.parametrize("name", WRITERS)


@every_format
@pytest.mark.parametrize("dtype", ["<u2", "<u4"])
def test_each_format_is_recognised_and_read_in_place(tmp_path, name, dtype):
    docs = DOCS if dtype == "<u2" else documents(30, vocab_size=128_000, eos=128_001)
    path = WRITERS[name](tmp_path / "x", docs, dtype)
    assert open_corpus(path).format == name
    tokens = pickle.loads(pickle.dumps(open_tokens(path)))
    assert tokens[:].tolist() == flat(docs)
    assert tokens.dtype.itemsize == np.dtype(dtype).itemsize
    if name in INDEXED:
        assert all_documents(tokens) == docs
    else:
        assert tokens.num_documents is None


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "raw"])
@pytest.mark.parametrize(("change", "cause"), [(-4, "cut short"), (4, "appended|cut short")])
def test_a_file_of_another_size_than_stated_is_refused_on_opening(tmp_path, name, change, cause):
    path = WRITERS[name](tmp_path / "x", DOCS)
    os.truncate(path, path.stat().st_size + change)
    with pytest.raises(DataError, match=rf"{path.name} is .* ({cause})"):
        open_tokens(path)


@every_format
def test_identity_follows_content_and_not_name_or_time(tmp_path, name):
    def identity(folder, docs):
        for number, part in enumerate((docs[:10], docs[10:])):
            os.utime(WRITERS[name](tmp_path / folder / f"{folder}{number}", part), (len(folder), 1))
        return open_tokens(tmp_path / folder).identity()

    changed = [*DOCS[:15], [DOCS[15][0] + 1, *DOCS[15][1:]], *DOCS[16:]]
    recut = [DOCS[0][:1], DOCS[0][1:] + DOCS[1], *DOCS[2:]]
    assert identity("a", DOCS) == identity("moved", DOCS) != identity("changed", changed)
    assert (identity("recut", recut) != identity("a", DOCS)) == (name in INDEXED)


@every_format
def test_a_dtype_of_another_width_is_refused(tmp_path, name):
    with pytest.raises(DataError, match="uint16, not uint32"):
        open_tokens(WRITERS[name](tmp_path / "x", DOCS), dtype="uint32")


def test_the_layout_helpers_write_what_the_tools_write(tmp_path):
    path = files.write_llmc(tmp_path / "x", DOCS, "<u4")
    assert path.read_bytes()[:1024] == llmc.header_bytes(len(flat(DOCS)), "uint32")
    assert llmc.shard_name("web", "validation", 3) == "web_val_000003.bin"
    assert datatrove.metadata_bytes("gpt2", 1_234_567, "uint16") == b"gpt2|2\n1234567\n1.23 MT"
    with pytest.raises(UsageError, match="at most"):
        llmc.header_bytes(2**31, "uint16")


def test_a_two_dimensional_npy_has_a_document_a_row(tmp_path):
    rows = np.arange(24).reshape(4, 6)
    np.save(tmp_path / "x.npy", rows)
    tokens = open_tokens(tmp_path / "x.npy")
    assert (all_documents(tokens), tokens.info.row_length) == (rows.tolist(), 6)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(3), "float64"),
        (np.ones((2, 2, 2), int), r"\(2, 2, 2\)"),
        (np.ones((2, 3), int).T, "by column"),
        (np.ones(3, ">u2"), "big-endian"),
    ],
)
def test_an_npy_that_cannot_be_read_as_ids_says_why(tmp_path, array, message):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(DataError, match=message):
        open_tokens(tmp_path / "x.npy")


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_ever_unpickled(tmp_path):
    witness = MakesAFolder(tmp_path / "unpickled")
    np.save(tmp_path / "x.npy", np.array([witness]), allow_pickle=True)
    files.write_raw(tmp_path / "gpt" / "train", DOCS)
    (tmp_path / "gpt" / "meta.pkl").write_bytes(pickle.dumps(witness))
    assert open_tokens(tmp_path / "gpt")[:].tolist() == flat(DOCS)
    for path in (tmp_path / "x.npy", tmp_path / "gpt" / "meta.pkl"):
        with pytest.raises(DataError, match="never"):
            open_tokens(path)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"LITPKDS\1" + bytes(99), "lit-gpt .* not supported"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (b"PAR1\x15" + bytes(19), "Parquet.*tokenmill build"),
        (gzip.compress(b"ids", mtime=0), "gzip"),
        (b"PK\3\4" + bytes(40), "zip archive"),
        (b"BINPACK\0" + bytes(12), "loaders/binpack"),
        ("Some prose, and नमस्ते.\n".encode() * 99, "holds text"),
    ],
    ids=range(8),
)
def test_what_is_not_token_ids_is_named(tmp_path, content, message):
    (tmp_path / "x.bin").write_bytes(content)
    with pytest.raises(DataError, match=message):
        open_tokens(tmp_path / "x.bin")


def test_text_is_read_as_bytes_when_the_user_says_so(tmp_path):
    (tmp_path / "x.bin").write_bytes(b"byte level ids " * 99)
    assert open_tokens(tmp_path / "x.bin", dtype="uint8")[:4].tolist() == list(b"byte")


META = "tokenizer: a/b\nvocab_size: 9\ndtype: uint32\ntrain_tokens: 2\nval_tokens: 0\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_preprocess_meta_gives_the_width_however_it_was_saved(tmp_path, encoding, newline):
    files.write_raw(tmp_path / "train", [[7, 11]], "<u4")
    files.write_raw(tmp_path / "val", [[]], "<u4")
    (tmp_path / "preprocess_meta.txt").write_text(META, encoding, newline=newline)
    corpus = open_corpus(tmp_path)
    assert (corpus.format, list(corpus.splits)) == ("nanogpt", ["train"])
    assert corpus.evidence == "preprocess_meta.txt states uint32; tokenised with a/b"
    tokens = open_tokens(tmp_path / "train.bin")
    assert tokens[:].tolist() == [7, 11]
    assert tokens.vocab_size is None  # the stated one leaves out added tokens


def test_a_file_that_preprocess_meta_does_not_describe_is_refused(tmp_path):
    files.write_raw(tmp_path / "train", [[7, 11, 13]], "<u4")
    (tmp_path / "preprocess_meta.txt").write_text(META)
    with pytest.raises(DataError, match=r"preprocess_meta\.txt describes 2 uint32"):
        open_tokens(tmp_path)


@pytest.mark.parametrize("metadata", [None, "gpt2\n{}\n", "\ufeffgpt2|4\r\n{}\r\n1 kT\r\n"])
def test_datatrove_takes_its_width_from_whichever_sidecar_there_is(tmp_path, metadata):
    path = files.write_datatrove(tmp_path / "x", DOCS, "<u4")
    (tmp_path / "x.ds.metadata").unlink()
    if metadata:
        (tmp_path / "x.ds.metadata").write_bytes(metadata.format(len(flat(DOCS))).encode())
    assert all_documents(open_tokens(path)) == DOCS


def test_the_empty_file_of_an_idle_datatrove_task_is_no_fault(tmp_path):
    files.write_datatrove(tmp_path / "00000", DOCS)
    files.write_datatrove(tmp_path / "00001", [])
    assert all_documents(open_tokens(tmp_path)) == DOCS


def test_dolma_without_its_table_is_plain_ids(tmp_path):
    path = files.write_dolma(tmp_path / "x", DOCS, "<u4")
    (tmp_path / "x.csv.gz").unlink()
    tokens = open_tokens(path)
    assert (tokens[:].tolist(), tokens.num_documents) == (flat(DOCS), None)


def test_a_dolma_table_too_large_to_parse_on_opening_is_checked_when_read(tmp_path, monkeypatch):
    monkeypatch.setattr(dolma, "_PARSED_ON_OPENING", 0)
    path = files.write_dolma(tmp_path / "x", DOCS)
    assert all_documents(open_tokens(path)) == DOCS
    os.truncate(path, path.stat().st_size - 2)
    tokens = open_tokens(path)
    with pytest.raises(DataError, match="do not belong together"):
        all_documents(tokens)


@pytest.mark.parametrize("given", ["x.ds", "*", ""])
def test_datatrove_data_with_a_loss_mask_is_refused_until_that_is_moved(tmp_path, given):
    files.write_datatrove(tmp_path / "x", DOCS)
    np.arange(len(flat(DOCS))).astype(bool).tofile(loss := tmp_path / "x.ds.loss")
    with pytest.raises(UsageError, match=r"x\.ds\.loss.*move"):
        open_tokens(tmp_path / given)
    loss.unlink()
    assert all_documents(open_tokens(tmp_path / given)) == DOCS
