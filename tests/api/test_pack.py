import numpy as np
import pytest

import tokenmill
from tokenmill.formats.megatron import index_bytes

LENGTHS = np.arange(1 << 18) % 7 + 1


@pytest.fixture
def pair(tmp_path):
    (np.arange(LENGTHS.sum()) % 50_000).astype("<u2").tofile(tmp_path / "a.bin")
    (tmp_path / "a.idx").write_bytes(index_bytes(LENGTHS, "<u2"))
    return tmp_path / "a.bin"


def tables(cache):
    return {file: file.stat().st_mtime_ns for file in cache.glob("packings/*/table")}


def test_a_stream_finds_what_the_command_packed(cli, pair, tmp_path):
    cache = tmp_path / "cache"
    sizes = ["--context-size", "16", "--context-size", "32"]
    printed = cli("pack", pair, *sizes, "--cache-dir", cache).stdout
    assert len(packed := tables(cache)) == 2
    stream = tokenmill.TokenStream(pair, 32, 1, packing="best-fit", epochs=1, cache_dir=cache)
    assert printed.split()[-3:] == ["default", "32", f"{len(stream):,}"]
    assert tables(cache) == packed


def test_an_index_that_was_edited_between_its_samples_is_packed_again(pair, tmp_path):
    def spans():
        options = {"packing": "documents", "shuffle": False, "cache_dir": tmp_path / "cache"}
        (place,) = tokenmill.TokenStream(pair, 16, 1, **options).locate(77_777 * 6 // 7)
        return [(span.document, span.stop - span.start) for span in place.spans]

    assert spans() == [(77_778, 2)]
    edited = LENGTHS.copy()
    edited[77_778:77_780] = 3, 2
    (tmp_path / "a.idx").write_bytes(index_bytes(edited, "<u2"))
    assert spans() == [(77_778, 3)]


@pytest.mark.parametrize("options", [{"context_size": []}, {"context_size": 8, "packing": "tight"}])
def test_wrong_options_are_refused(pair, options):
    with pytest.raises(tokenmill.UsageError):
        tokenmill.pack(pair, **options)
