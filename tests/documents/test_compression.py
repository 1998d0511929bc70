import io
import tarfile
import zipfile

import pytest
import zstandard

from tests.support.documents import (
    COMPRESSORS,
    TEXTS,
    jsonl,
    mutations,
    noise,
    read,
    skipping,
    small_batches,
    write,
)
from tokenmill import DataError
from tokenmill.documents import compression

DATA = jsonl(TEXTS).encode()
each_codec = pytest.mark.parametrize(("suffix", "compress"), COMPRESSORS.items(), ids=COMPRESSORS)


@each_codec
@pytest.mark.parametrize("input_bytes", [1, 7, 1 << 17])
def test_every_member_is_read(tmp_path, monkeypatch, suffix, compress, input_bytes):
    monkeypatch.setattr(compression, "_INPUT_BYTES", input_bytes)
    small_batches(monkeypatch, 50)
    data = compress(DATA[:100]) + compress(b"") + compress(DATA[100:])
    assert read(write(tmp_path / f"a.json.{suffix.upper()}", data)) == TEXTS


@each_codec
def test_a_file_cut_at_any_byte_is_an_error(tmp_path, suffix, compress):
    data = compress(DATA)
    for size in range(len(data)):
        with pytest.raises(DataError, match=r"a\.txt"):
            read(write(tmp_path / f"a.txt.{suffix}", data[:size]))


@each_codec
def test_junk_after_the_end_is_an_error(tmp_path, suffix, compress):
    with pytest.raises(DataError, match="stream is"):
        read(write(tmp_path / f"a.jsonl.{suffix}", compress(DATA) + b"some other data here"))


@each_codec
def test_skipping_keeps_the_whole_lines_before_a_cut(tmp_path, suffix, compress):
    texts = noise(300, 1000)
    data = compress(jsonl(texts[:100]).encode()) + compress(jsonl(texts[100:]).encode())[:-20_000]
    documents, (loss,) = skipping(write(tmp_path / f"a.jsonl.{suffix}", data))
    assert 100 <= len(documents) < 300
    assert documents == texts[: len(documents)]
    assert f"byte {len(data)}" in loss
    assert "cut short" in loss


@each_codec
def test_a_mutated_archive_gives_the_right_documents_or_an_error(tmp_path, suffix, compress):
    if suffix == "zst":
        compress = zstandard.ZstdCompressor(write_checksum=True).compress
    refused = 0
    for data in mutations(compress(DATA), 200):
        try:
            assert read(write(tmp_path / f"a.jsonl.{suffix}", data)) == TEXTS
        except DataError:
            refused += 1
    assert refused > 150


def test_zstd_with_a_long_window_skippable_frames_and_runs_is_read(tmp_path):
    parameters = zstandard.ZstdCompressionParameters(window_log=31, write_checksum=True)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    text = "a" * 500_000 + noise(1, 300_000)[0]
    frame = stream.compress(text.encode()) + stream.flush()
    assert zstandard.get_frame_parameters(frame).window_size == 1 << 31
    skippable = b"\x50\x2a\x4d\x18\x03\0\0\0abc"
    assert read(write(tmp_path / "a.txt.zst", skippable + frame + skippable)) == [text]


@each_codec
def test_a_small_archive_of_much_text_comes_in_bounded_chunks(monkeypatch, suffix, compress):
    small_batches(monkeypatch, 1 << 16)
    codec = {"gz": "gzip", "zst": "zstd"}.get(suffix, suffix)
    chunks = compression.decompress(codec, io.BytesIO(compress(bytes(1 << 21))).read)
    assert list(map(len, chunks)) == [1 << 16] * 32


def test_content_outranks_the_name(tmp_path):
    assert read(write(tmp_path / "unpacked by a browser.jsonl.gz", DATA)) == TEXTS
    assert read(write(tmp_path / "a.jsonl", COMPRESSORS["gz"](DATA) + bytes(512))) == TEXTS


def test_tar_and_zip_are_refused_by_name(tmp_path):
    path = write(tmp_path / "a.txt", "text")
    with (
        tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar,
        zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped,
    ):
        tar.add(path)
        zipped.write(path)
    for name, kind in ("a.tar.gz", "tar"), ("a.zip", "zip"):
        with pytest.raises(DataError, match=f"is a {kind} archive"):
            read(tmp_path / name)
