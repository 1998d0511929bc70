import pickle

import numpy as np
import pytest

import tokenmill
from tests.support import token_files
from tests.support.streams import documents
from tokenmill import DataError
from tokenmill.stream.packing import finder
from tokenmill.stream.packing.finder import DocumentFinder, search_index
from tokenmill.stream.packing.pieces import Pieces


def _files(folder, write, suffix, **options):
    for number, count in enumerate([150, 3, 90]):
        docs = token_files.documents(count, number)
        docs[2::17] = [doc[:0] for doc in docs[2::17]]
        write(folder / f"part{number}{suffix}", docs, **options)
    return folder


def _view(folder, **options):
    base = _files(folder, token_files.write_megatron, ".bin")
    return tokenmill.select(base, folder.with_name(folder.name + "-view"), **options)


DATA = {
    "megatron": lambda at: _files(at, token_files.write_megatron, ".bin"),
    "four bytes an id": lambda at: _files(at, token_files.write_megatron, ".bin", dtype="<i4"),
    "sentences": lambda at: _files(at, token_files.write_megatron, ".bin", sentence=7),
    "datatrove": lambda at: _files(at, token_files.write_datatrove, ".ds"),
    "a view": lambda at: _view(at, where="document % 3 > 0"),
    "joined documents": lambda at: _view(at, concat_by="document // 2"),
}


@pytest.mark.parametrize("most_held", [0, 50, 1000])
@pytest.mark.parametrize("kind", DATA)
def test_marks_give_what_a_search_of_the_index_does(tmp_path, monkeypatch, kind, most_held):
    for name, value in {"_MOST_HELD": most_held, "_SHORTEST_PAGE": 4, "_READ_FOR_A_ROW": 3}.items():
        monkeypatch.setattr(finder, name, value)
    monkeypatch.setattr(finder, "_LONG_PAGE", 10)
    monkeypatch.setattr(finder, "_held", {})
    tokens, rng = tokenmill.open_tokens(DATA[kind](tmp_path)), np.random.default_rng(0)
    found = DocumentFinder(tokens)
    for turn in range(40):
        starts = np.append(rng.integers(0, len(tokens), 8), [0, len(tokens) - 1])
        stops = np.minimum(starts + rng.integers(1, 300, 10), len(tokens))
        rows = [search_index(tokens, *row) for row in zip(starts, stops, strict=True)]
        if turn == 39:
            found = pickle.loads(pickle.dumps(found))
        with monkeypatch.context() as patch:
            if turn == 38:  # by now the whole index is marked
                patch.delattr(finder, "search_index")
            pieces = found.cut(starts, stops)
        assert [a.tolist() for a in pieces] == [a.tolist() for a in Pieces.concatenate(rows)]


def test_damage_far_on_in_the_index_is_the_error_of_the_row_that_lies_there():
    tokens = documents([10] * 1000)
    healthy = tokens.bounds

    def bounds(first, last):
        if last > 900:
            raise DataError("damaged")
        return healthy(first, last)

    tokens.bounds, tokens.document_at = bounds, lambda offset: offset // 10
    found = DocumentFinder(tokens)
    assert found.cut(np.array([5]), np.array([15])).documents.tolist() == [0, 1]
    with pytest.raises(DataError, match="damaged"):
        found.cut(np.array([9500]), np.array([9510]))
