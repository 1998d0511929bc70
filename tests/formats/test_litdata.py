import json

import numpy as np
import pytest

from tests.support.token_files import all_documents, documents, flat, mutations, write_litdata
from tokenmill import DataError, inspect, open_tokens, verify

A, B, C = (documents(30, seed) for seed in range(3))
APPENDED = {"chunk-0-0.bin": A, "chunk-1-0.bin": B, "chunk-0-1.bin": C}


@pytest.mark.parametrize("dtype", ["<u2", "<i4", "<i8"])
def test_chunks_read_as_documents_in_the_order_of_their_index(tmp_path, dtype):
    write_litdata(tmp_path, APPENDED, dtype)
    tokens = open_tokens(tmp_path)
    assert (tokens.dtype, all_documents(tokens)) == (dtype, A + B + C)
    assert open_tokens(tmp_path / "index.json")[:].tolist() == flat(A + B + C)
    assert all_documents(open_tokens(tmp_path / "chunk-1-*.bin")) == B
    assert inspect(tmp_path)["format"] == "litdata"
    assert verify(tmp_path)["documents"] == 90


def test_folders_of_chunks_are_splits(tmp_path):
    write_litdata(tmp_path / "train", {"chunk-0-0.bin": A})
    write_litdata(tmp_path / "val", {"chunk-0-0.bin": B})
    assert all_documents(open_tokens(tmp_path)) == A
    assert all_documents(open_tokens(tmp_path, "validation")) == B


def test_a_listed_chunk_that_is_missing_is_refused_and_an_unlisted_one_passed_over(
    tmp_path, caplog
):
    write_litdata(tmp_path, {"chunk-5-0.bin": C})
    write_litdata(tmp_path, {"chunk-0-0.bin": A, "chunk-0-1.bin": B})
    assert all_documents(open_tokens(tmp_path)) == A + B
    assert "chunk-5-0.bin is not read" in caplog.text
    (tmp_path / "chunk-0-1.bin").unlink()
    with pytest.raises(DataError, match=r"chunk-0-1\.bin, which is missing"):
        open_tokens(tmp_path)


@pytest.mark.parametrize("docs", [A, A[:1]])
@pytest.mark.parametrize("dtype", [None, "uint16"])
def test_a_chunk_without_its_index_is_never_read_as_ids(tmp_path, docs, dtype):
    (write_litdata(tmp_path, {"renamed.bin": docs}) / "index.json").unlink()
    with pytest.raises(DataError, match=r"litdata chunk, and no index\.json"):
        open_tokens(tmp_path / "renamed.bin", dtype=dtype)


def test_ids_that_start_as_a_chunk_would_are_still_ids(tmp_path):
    ids = [1, 12, 5000, *flat(A)]
    np.array(ids, "<u4").tofile(tmp_path / "x.bin")
    assert open_tokens(tmp_path / "x.bin")[:].tolist() == ids


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"compression": "zstd"}, "compressed litdata"),
        ({"encryption": {"algorithm": "rsa"}}, "encrypted litdata"),
        ({"data_format": ["str", "int"]}, "litdata chunks that are not bare ids"),
        ({"data_format": ["no_header_tensor:1"]}, "litdata chunks that are not bare ids"),
        ({"data_format": ["no_header_tensor:16"]}, "litdata index.json describes"),
    ],
)
def test_chunks_of_anything_but_bare_ids_are_refused_by_name(tmp_path, config, cause):
    write_litdata(tmp_path, APPENDED, **config)
    with pytest.raises(DataError, match=cause):
        open_tokens(tmp_path)


def test_an_index_with_any_value_replaced_gives_the_same_ids_or_an_error(tmp_path):
    index = write_litdata(tmp_path, {"chunk-0-0.bin": A}) / "index.json"
    text = index.read_text()
    for key in json.loads(text)["chunks"][0]:
        for value in None, -1, 0, 7, 2**70, "x", [], 1.5:
            values = json.loads(text)
            values["chunks"][0][key] = value
            index.write_text(json.dumps(values))
            try:
                assert all_documents(open_tokens(tmp_path)) == A
            except DataError:
                assert key != "chunk_bytes"


def test_a_mutated_table_never_gives_other_tokens(tmp_path):
    chunk = write_litdata(tmp_path, {"chunk-0-0.bin": A}) / "chunk-0-0.bin"
    refused = 0
    for data in mutations(chunk.read_bytes(), 100, 0, reach=4 * len(A)):
        chunk.write_bytes(data)
        try:
            tokens = open_tokens(tmp_path)
            tokens.bounds(0, len(A))
            assert flat(all_documents(tokens)) == flat(A)
        except DataError:
            refused += 1
    assert refused > 70
