import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.array_tokens import ArrayTokens
from tests.support.loading import cut, rectangles
from tokenmill import UsageError
from tokenmill.tokens.windows import Windows


def chunked(array, chunks):
    tokens = ArrayTokens(array, block_tokens=chunks[0] * array.shape[1])
    tokens.chunk_columns = chunks[1]
    return tokens


@given(st.data(), st.integers(1, 9), st.integers(1, 30), st.sampled_from(["rows", "rectangles"]))
def test_any_slice_of_the_windows_equals_the_plain_reference(data, height, width, order):
    array = np.arange(height * width).reshape(height, width)
    context = data.draw(st.integers(1, width))
    chunks = data.draw(st.tuples(st.integers(1, 5), st.integers(1, 12)))
    expected = cut(array, context) if order == "rows" else rectangles(array, context, chunks)
    windows = Windows(chunked(array, chunks), context, order)

    assert [windows.document(i).tolist() for i in range(windows.num_documents)] == expected
    start, stop = sorted(data.draw(st.tuples(*[st.integers(0, len(windows))] * 2)))
    assert windows[start:stop].tolist() == np.ravel(expected)[start:stop].tolist()
    some = data.draw(st.lists(st.integers(0, len(expected) - 1)))
    assert windows.take(np.array(some, np.int64)).tolist() == [expected[i] for i in some]
    offset = data.draw(st.integers(0, len(windows) - 1))
    assert windows.locate(offset).offset == windows[offset]
    assert windows.document_at(offset) == offset // context


def test_flat_data_is_cut_across_documents_and_its_remainder_dropped():
    windows = Windows(ArrayTokens(np.arange(11), [3, 8]), 4)
    assert windows[:].tolist() == list(range(8))
    assert (windows.num_documents, windows.info.row_length) == (2, 4)


def test_identity_follows_context_and_order():
    tokens = chunked(np.arange(64).reshape(4, 16), (2, 4))
    views = [Windows(tokens, 2), Windows(tokens, 4), Windows(tokens, 4, "rectangles")]
    assert len({view.identity() for view in views}) == 3


@pytest.mark.parametrize(
    ("context", "order", "message"),
    [(11, "rows", "longer than the data's rows of 10"), (0, "rows", "at least 1"), (2, "x", "'x'")],
)
def test_impossible_windows_are_refused(context, order, message):
    with pytest.raises(UsageError, match=message):
        Windows(ArrayTokens(np.zeros((2, 10), int)), context, order)
