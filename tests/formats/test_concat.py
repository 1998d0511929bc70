import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.array_tokens import ArrayTokens
from tests.support.token_files import all_documents, documents, flat, write_llmc, write_raw
from tokenmill import UsageError, open_tokens, storage
from tokenmill.formats.concat import Concat
from tokenmill.formats.flat import FlatTokens
from tokenmill.formats.protocol import TokenInfo

PARTS = st.lists(st.lists(st.lists(st.integers(0, 999), max_size=4), max_size=4), min_size=1)


def in_memory(docs):
    return ArrayTokens(flat(docs), list(map(len, docs)), dtype="<u2")


@given(PARTS, st.data())
def test_joined_parts_read_as_their_documents_end_to_end(parts, data):
    joined, docs = Concat([in_memory(part) for part in parts]), flat(parts)
    assert joined[:].tolist() == flat(docs)
    assert all_documents(joined) == docs
    first, last = sorted(data.draw(st.tuples(*[st.integers(0, len(docs))] * 2)))
    expected = [len(flat(docs[:number])) for number in range(first, last + 1)]
    assert joined.bounds(first, last).tolist() == expected
    owners = [number for number, doc in enumerate(docs) for _ in doc]
    assert [joined.document_at(offset) for offset in range(len(joined))] == owners


@pytest.mark.parametrize("size", [1, 17, 900])
@pytest.mark.parametrize("wide", [False, True])
def test_gather_gives_every_window_across_files_headers_and_views(tmp_path, size, wide):
    groups = [documents(12, seed) for seed in range(5)]
    parts = [
        open_tokens(write_raw(tmp_path / "a", groups[0])),
        open_tokens(write_llmc(tmp_path / "b", groups[1], "<u4" if wide else "<u2")),
        in_memory([]),
        Concat([in_memory(groups[2]), open_tokens(write_llmc(tmp_path / "c", groups[3]))]),
        open_tokens(write_llmc(tmp_path / "d", groups[4])),
    ]
    joined = pickle.loads(pickle.dumps(Concat(parts)))
    windows = np.lib.stride_tricks.sliding_window_view(flat(flat(groups)), size)
    starts = np.random.default_rng(0).permutation(len(windows))
    out = np.empty(windows.shape, "<u4" if wide else "<u2")
    assert joined.dtype == out.dtype
    joined.gather(starts, out)
    assert (out == windows[starts]).all()
    copy, again = pickle.loads(pickle.dumps(joined)), np.empty_like(out[:1])
    copy.gather(starts[:1], again)
    assert (again == out[:1]).all()
    assert joined.locate(len(parts[0]) + 3) == (str(tmp_path / "b.bin"), 3)


def test_a_file_is_not_touched_until_it_is_read(tmp_path):
    info, path = TokenInfo(np.dtype("<u2")), write_raw(tmp_path / "there", [[5, 6]])
    absent = FlatTokens(storage.open_blob(tmp_path / "absent", 4), info, name="absent", length=2)
    there = FlatTokens(storage.open_blob(path, 4), info, name="there", length=2)
    joined, out = Concat([absent] * 100_000 + [there]), np.empty((1, 2), "<u2")
    joined.gather(np.array([200_000]), out)
    assert out.tolist() == [[5, 6]]


def test_only_what_all_parts_state_is_stated_of_the_whole():
    one = ArrayTokens([[1, 2]], dtype="<u2", eos_id=2, vocab_size=10)
    other = ArrayTokens([70_000], dtype="<i4", eos_id=3, vocab_size=80_000)
    joined = Concat([one, other])
    assert joined.info == TokenInfo(np.dtype("<i4"), vocab_size=80_000)
    assert (joined[:].tolist(), joined.num_documents) == ([1, 2, 70_000], None)
    with pytest.raises(UsageError, match="no document index"):
        joined.document(0)


@pytest.mark.parametrize(
    "arguments", [([0.5],), (np.ones((1, 1, 1), int),), ([1, 2], [1]), ([1], [2, -1])]
)
def test_an_array_that_is_not_ids_and_their_lengths_is_refused(arguments):
    with pytest.raises(UsageError):
        ArrayTokens(*arguments)


@pytest.mark.parametrize("seed", range(5))
def test_ranges_are_read_end_to_end_from_files_arrays_and_across_them(tmp_path, seed):
    ids = np.arange(90, dtype="<u2")
    np.save(tmp_path / "a.npy", ids[:30])
    np.save(tmp_path / "c.npy", ids[60:])
    first, last = (open_tokens(tmp_path / name) for name in ("a.npy", "c.npy"))
    random = np.random.default_rng(seed)
    for tokens in (first, Concat([first]), Concat([first, ArrayTokens(ids[30:60]), last])):
        starts, lengths = random.integers(0, len(tokens) - 9, 12), random.integers(1, 10, 12)
        out = np.empty(lengths.sum(), "<u2")
        tokens.prefetch_ranges(starts, lengths)
        tokens.read_ranges(starts, lengths, out)
        assert out.tolist() == [
            s + n for s, k in zip(starts, lengths, strict=True) for n in range(k)
        ]
    assert tokens.backing().files == 2
