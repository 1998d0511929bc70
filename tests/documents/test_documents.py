import numpy as np
import pyarrow as pa
import pytest

from tokenmill.documents.documents import Documents
from tokenmill.ragged import Ragged


def numbered(numbers):
    """Document n is n times the id n, and each kind of column says n again."""
    ids = np.repeat(numbers, numbers).astype(np.uint16)
    columns = {
        "score": np.array(numbers, np.float32),
        "url": pa.array([f"u{n}" for n in numbers], pa.string()),
        "mask": Ragged.from_lengths(ids % 2 == 0, numbers),
    }
    return Documents.from_ids(ids, numbers, columns)


def plain(documents):
    score, url, mask = documents.columns.values()
    return [
        (documents.content.row(i).tolist(), score[i], url[i].as_py(), mask.row(i).tolist())
        for i in range(len(documents))
    ]


def test_columns_follow_their_documents():
    documents = numbered([3, 0, 1, 4, 2])
    head, rest = documents.split(2)
    assert plain(head) == plain(numbered([3, 0]))
    assert plain(Documents.concatenate([rest, head])) == plain(numbered([1, 4, 2, 3, 0]))
    assert plain(documents.take(np.array([4, 4, 0]))) == plain(numbered([2, 2, 3]))
    assert plain(documents.keep(documents.lengths > 2)) == plain(numbered([3, 4]))
    assert [len(part) for part in documents.split(99)] == [5, 0]


def test_tokenising_keeps_the_columns():
    text = Documents.from_texts(pa.array(["a", "né"]), {"score": np.array([1, 2])})
    assert text.span(1, 2).texts.to_pylist() == ["né"]
    ids = text.with_ids(Ragged.from_lengths(np.array([5, 6, 7]), [1, 2]))
    assert (ids.is_text, ids.columns["score"].tolist()) == (False, [1, 2])


def test_a_column_of_another_length_is_refused():
    with pytest.raises(ValueError, match="score"):
        Documents.from_texts(pa.array(["a"]), {"score": np.zeros(2)})
