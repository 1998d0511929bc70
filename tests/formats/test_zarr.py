import json
import os
import pickle
import shutil
from collections import Counter

import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

from tests.support.longcrawl import random_rows, write_array, write_longcrawl
from tests.support.token_files import all_documents
from tokenmill import DataError, UsageError, open_tokens
from tokenmill.tokens.open import open_corpus

ROWS = random_rows(11, 150, vocab_size=300)
CHUNKS = (4, 64)
SHARDED = {"version": 3, "shards": (8, 128)}
LAYOUTS = {
    "as LongCrawl64": {},
    "v2 nested keys": {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "v2 by column": {"order": "F", "compressors": numcodecs.Zstd()},
    "v2 big-endian": {"dtype": ">u4", "compressors": numcodecs.Zlib()},
    "v2 plain": {"compressors": None},
    "v2 lz4": {"compressors": numcodecs.LZ4()},
    "v3": {"version": 3},
    "v3 defaults": {"version": 3, "compressors": "auto", "dtype": "<i4"},
    "v3 dotted keys": {"version": 3, "chunk_key_encoding": {"name": "default", "separator": "."}},
    "v3 transposed": {"version": 3, "filters": [codecs.TransposeCodec(order=(1, 0))]},
    "v3 checked": {"version": 3, "compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
    "v3 sharded": SHARDED,
    "v3 table first": {"version": 3, "shards": {"shape": (8, 128), "index_location": "start"}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("partial", [False, True])
def test_what_zarr_writes_is_read_back_row_by_row(tmp_path, layout, partial):
    path = write_array(tmp_path / "a", ROWS, CHUNKS, **LAYOUTS[layout])
    tokens = pickle.loads(pickle.dumps(open_tokens(path, partial=partial)))
    assert all_documents(tokens) == ROWS.tolist()
    assert (tokens.info.row_length, tokens.info.block_tokens) == (150, 600)


def test_an_array_that_zarrs_wrote_reads_as_published(fixtures):
    tokens = open_tokens(fixtures / "zarr" / "sharded.zarr")
    assert all_documents(tokens) == np.arange(64).reshape(8, 8).tolist()


@pytest.mark.parametrize("size", [1, 64, 149, 700])
def test_any_window_is_right_whatever_was_decoded_before(tmp_path, size):
    path = write_array(tmp_path / "a", ROWS, CHUNKS)
    windows = np.lib.stride_tricks.sliding_window_view(ROWS.ravel(), size)
    starts = np.random.default_rng(0).permutation(len(windows))
    for start in starts[:25].tolist():
        assert (open_tokens(path)[start : start + size] == windows[start]).all()
    for some in (starts, starts[:3]):
        out = np.empty((len(some), size), np.uint16)
        open_tokens(path).gather(some, out)
        assert (out == windows[some]).all()


@pytest.mark.parametrize("options", [{}, {"version": 3, "shards": (200,)}])
def test_a_one_dimensional_array_is_a_run_of_tokens(tmp_path, options):
    path = write_array(tmp_path / "a", ROWS.ravel(), (100,), **options)
    tokens = open_tokens(path, partial=True)
    assert (tokens[:].tolist(), tokens.num_documents) == (ROWS.ravel().tolist(), None)


@pytest.mark.parametrize("version", [2, 3])
def test_a_group_is_read_if_it_has_one_array(tmp_path, version):
    group = zarr.open_group(tmp_path / "train.zarr", mode="w", zarr_format=version)
    group.attrs["eos_id"] = 7
    group.create_array("0.0", data=ROWS)
    for path in (tmp_path, tmp_path / "train.zarr"):
        tokens = open_tokens(path)
        assert (all_documents(tokens), tokens.eos_id) == (ROWS.tolist(), 7)
    group.create_array("masks", data=ROWS)
    with pytest.raises(DataError, match=r"2 arrays: 0\.0, masks"):
        open_tokens(tmp_path)


def test_a_folder_of_arrays_has_splits(tmp_path):
    write_longcrawl(tmp_path, ROWS, ROWS[:3], CHUNKS)
    assert open_tokens(tmp_path).num_documents == 11
    for path in (tmp_path, tmp_path / "heldout.zarr", tmp_path / "heldout.zarr" / ".zarray"):
        assert open_tokens(path, "validation").num_documents == 3


def test_only_longcrawls_own_layout_implies_gpt2(tmp_path):
    for name, attributes in [
        ("train.zarr", {}),
        ("mine.zarr", {}),
        ("heldout.zarr", {"eos_id": 0}),
    ]:
        options = {"shape": (5000, 65536), "chunks": (2048, 2048), "attributes": attributes}
        zarr.create_array(tmp_path / name, dtype="<u2", zarr_format=2, **options)
    assert open_tokens(tmp_path).eos_id == 50256
    assert open_tokens(tmp_path / "mine.zarr").eos_id is None
    assert open_tokens(tmp_path, "validation").eos_id == 0
    with pytest.raises(UsageError, match="eos_id is 0"):
        open_tokens(tmp_path, eos_id=50256)


def test_a_resaved_longcrawl_keeps_its_vocabulary_unless_another_eos_is_given(tmp_path):
    zarr.create_array(tmp_path / "train.zarr", shape=(9, 65536), chunks=(4, 4096), dtype="<u2")
    zarr.create_array(tmp_path / "heldout.zarr", shape=(9, 4096), chunks=(4, 4096), dtype="<u2")
    assert open_tokens(tmp_path).eos_id == 50256
    assert open_tokens(tmp_path, eos_id=50256).vocab_size == 50257
    assert open_tokens(tmp_path, eos_id=2).vocab_size is None
    assert open_tokens(tmp_path, "validation").eos_id is None


def test_a_missing_chunk_is_an_error_and_never_zeros(tmp_path):
    path = write_array(tmp_path / "a", ROWS, CHUNKS)
    (path / "1.2").rename(tmp_path / "aside")
    tokens = open_tokens(path)
    with pytest.raises(DataError, match=r"1\.2 is missing.*partial=True"):
        tokens.document(4)
    (tmp_path / "aside").rename(path / "1.2")
    assert tokens.document(4).tolist() == ROWS[4].tolist()


def test_a_chunk_left_out_of_its_shard_is_missing_too(tmp_path):
    path = write_array(tmp_path / "a", ROWS, CHUNKS, **SHARDED)
    zarr.open_array(path)[4:8, :64] = 0
    with pytest.raises(DataError, match=r"\(its chunk 1, 0\) is missing"):
        open_tokens(path).document(4)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-4], "its blosc header says"),
        (lambda data: b"", "less than a blosc header"),
        (lambda data: data[:16] + b"\xff" * (len(data) - 16), "blosc"),
        (lambda data: numcodecs.Blosc().encode(bytes(100)), "holds 100 bytes, not 512"),
        (lambda data: numcodecs.Blosc().encode(bytes(10_000)), "more than a chunk"),
    ],
)
def test_a_damaged_chunk_is_named(tmp_path, damage, cause):
    path = write_array(tmp_path / "a", ROWS, CHUNKS)
    (path / "1.1").write_bytes(damage((path / "1.1").read_bytes()))
    with pytest.raises(DataError, match=rf"1\.1 is damaged: .*{cause}"):
        open_tokens(path)[:]


def test_an_id_past_the_vocabulary_is_named_with_its_chunk(tmp_path):
    rows = ROWS.copy()
    rows[9, 70] = 50257
    path = write_array(tmp_path / "a", rows, CHUNKS)
    assert open_tokens(open_corpus(path, vocab_size=50258)).document(9)[70] == 50257
    with pytest.raises(DataError, match=r"2\.1 holds the id 50257 in row 9, column 70"):
        open_tokens(open_corpus(path, vocab_size=50257))[:]


def test_a_codec_that_could_run_code_is_refused(tmp_path):
    path = write_array(tmp_path / "a", ROWS, CHUNKS)
    values = json.loads((path / ".zarray").read_text()) | {"filters": [{"id": "pickle"}]}
    (path / ".zarray").write_text(json.dumps(values))
    with pytest.raises(DataError, match="codec 'pickle' is not one of"):
        open_tokens(path)


@pytest.mark.parametrize("place", ["disk", "web", "hub"])
@pytest.mark.parametrize(
    ("options", "lost", "kept"),
    [
        ({}, "train.zarr/1.1", [0, 1, 2, 3, 8, 9, 10]),
        ({}, "train.zarr/2.0", range(8)),
        (SHARDED, "train.zarr/c/0/1", [8, 9, 10]),
    ],
)
def test_a_partial_copy_gives_its_complete_blocks(
    tmp_path, hub, caplog, place, options, lost, kept
):
    path = write_longcrawl(tmp_path / "data", ROWS, None, CHUNKS, **options)
    whole = open_tokens(path).identity()
    (path / lost).unlink()
    local = open_tokens(path, partial=True).identity()
    hub.add("org/crawl", path)
    location = {"disk": path, "web": hub.serve(path), "hub": "hf://datasets/org/crawl"}[place]
    tokens = open_tokens(location, partial=True)
    assert all_documents(tokens) == ROWS[kept].tolist()
    assert f"using {-(-len(kept) // 4)} of its 3 row blocks" in caplog.text
    assert tokens.identity() == local != whole


@pytest.mark.parametrize(("rows", "cause"), [(2**40, "too large"), (2**20, "one by one")])
def test_a_claim_of_endless_rows_is_refused_before_any_is_looked_for(tmp_path, hub, rows, cause):
    zarr.create_array(tmp_path / "train.zarr", shape=(rows, 8), chunks=(1, 8), dtype="<u2")
    with pytest.raises(DataError, match=cause):
        open_tokens(hub.serve(tmp_path), partial=True)
    assert len(hub.requests) < 30


def test_a_copy_of_heldout_alone_still_gives_validation(tmp_path):
    write_longcrawl(tmp_path, ROWS[:4], ROWS, CHUNKS)
    (tmp_path / "train.zarr" / "0.1").unlink()
    assert list(open_corpus(tmp_path, partial=True).splits) == ["validation"]
    shutil.rmtree(tmp_path / "heldout.zarr")
    with pytest.raises(DataError, match="no complete row block"):
        open_tokens(tmp_path, partial=True)


def test_over_http_no_chunk_is_requested_twice(tmp_path, hub):
    tokens = open_tokens(hub.serve(write_longcrawl(tmp_path / "data", ROWS, None, CHUNKS)))
    tokens.identity()
    tokens.prefetch(0, len(tokens))
    assert all_documents(tokens) == ROWS.tolist()
    asked = Counter(r.file for r in hub.requests if r.path[-1].isdigit())
    assert list(asked.values()) == [1] * 9


def test_identity_follows_content(tmp_path):
    paths = [
        write_array(tmp_path / str(n), r, CHUNKS) for n, r in enumerate([ROWS, ROWS, ROWS + 1])
    ]
    same, copy, other = (open_tokens(path).identity() for path in paths)
    assert same == copy != other


@pytest.mark.parametrize("options", [{}, {"version": 3, "shards": (8, 16)}])
def test_remote_chunks_are_downloaded_once_for_a_cache_folder(tmp_path, hub, options):
    rows = random_rows(8, 32)
    hub.add("o/n", write_array(tmp_path / "a", rows, (4, 8), **options))
    sent = []
    for _ in range(2):
        hub.requests.clear()
        tokens = open_tokens("hf://datasets/o/n", cache_dir=tmp_path / "cache")
        assert tokens.identity() and (tokens[:] == rows.ravel()).all()
        sent.append(hub.bytes_sent(r"\d[./]\d"))
    assert sent[0] >= rows.nbytes and sent[1] == 0


def test_a_chunk_that_was_damaged_on_its_way_is_not_kept(tmp_path, hub):
    rows = random_rows(4, 8)
    hub.add("o/n", write_array(tmp_path / "a", rows, (4, 8)))
    hub.fail("corrupt", r"0\.0", at=12)
    with pytest.raises(DataError, match="damaged"):
        open_tokens("hf://datasets/o/n", cache_dir=tmp_path / "cache").identity()
    assert (open_tokens("hf://datasets/o/n", cache_dir=tmp_path / "cache")[:] == rows.ravel()).all()


@pytest.mark.parametrize("options", [{}, {"version": 3, "shards": (4, 16)}])
@pytest.mark.parametrize("read_first", [False, True])
def test_an_array_that_is_written_again_under_a_reader_is_an_error(tmp_path, options, read_first):
    tokens = open_tokens(write_array(tmp_path, random_rows(8, 16), (4, 8), **options))
    if read_first:
        tokens.document(0)
    write_array(tmp_path, random_rows(8, 16, seed=1), (4, 8), **options)
    for reader in tokens, pickle.loads(pickle.dumps(tokens)):
        with pytest.raises(DataError, match="replaced or removed after it was opened"):
            reader.document(7)


def test_touching_the_files_of_an_open_array_is_harmless(tmp_path):
    rows = random_rows(8, 16)
    tokens = open_tokens(write_array(tmp_path, rows, (4, 8)))
    tokens.document(0)
    for file in tmp_path.iterdir():
        os.utime(file, (1, 1))
    assert (tokens.document(7) == rows[7]).all()
