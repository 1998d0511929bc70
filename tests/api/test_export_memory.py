"""What an export holds in memory, however large its input is."""

import tracemalloc

import numpy as np
import pytest

import tokenmill
from tests.support.exports import (
    tree,
)
from tokenmill import export
from tokenmill.formats.protocol import TokenInfo, Tokens


class Computed(Tokens):
    """Any number of documents of 8 tokens, which take no memory."""

    info = TokenInfo(np.dtype("<u2"), eos_id=7)

    def __init__(self, count, indexed=True):
        self._count, self._indexed = count, indexed

    def __len__(self):
        return 8 * self._count

    def read_into(self, out, start):
        out[:] = np.tile(np.arange(8, dtype="<u2"), len(out) // 8 + 2)[start % 8 :][: len(out)]

    @property
    def num_documents(self):
        return self._count if self._indexed else None

    def bounds(self, first, last):
        return 8 * np.arange(first, last + 1)

    def identity(self):
        return str(self._count)


@pytest.mark.parametrize(
    ("tokens", "format", "options"),
    [
        (Computed(10**12), "raw", {"shuffle": True}),
        (Computed(5 * 10**6, indexed=False), "megatron", {"shuffle": True}),
        (Computed(5 * 10**6), "zarr", {"row_length": 8}),
    ],
)
def test_a_small_sample_of_huge_data_takes_little_memory(tmp_path, tokens, format, options):
    export(Computed(100), format, tmp_path / "imports", **options)
    tracemalloc.start()
    try:
        written = export(tokens, format, tmp_path / "out", tokens=800, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert written.tokens == 800
    assert peak < 15e6  # 8 bytes a document would be 40 MB or more


def test_running_out_of_memory_is_an_error_with_a_way_out(tmp_path):
    with pytest.raises(tokenmill.TokenmillError, match=r"not enough memory.*--tokens"):
        export(Computed(10**17), "raw", tmp_path / "all.bin", shuffle=True)
    assert not tree(tmp_path)
