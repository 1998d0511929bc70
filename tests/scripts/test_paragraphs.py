import sys

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenmill import DataError
from tokenmill.scripts import paragraphs as module
from tokenmill.scripts.paragraphs import SEPARATOR, paragraphs


def documents(batches):
    arrays = (pa.array(batch, pa.large_string()) for batch in batches)
    return [text for batch in paragraphs(arrays, "corpus.txt") for text in batch.to_pylist()]


def reference(lines):
    found = [[]]
    for line in map(str.strip, lines):
        if line == SEPARATOR:
            found.append([])
        elif line:
            found[-1].append(line)
    return [" ".join(parts) for parts in found if parts]


line = st.sampled_from([SEPARATOR, f" {SEPARATOR}\t", f"a{SEPARATOR}", "", " "]) | st.text("aé \0")


@settings(max_examples=300)
@given(st.lists(st.lists(line, max_size=6), max_size=6))
def test_documents_equal_a_plain_reference_however_the_lines_are_batched(batches):
    assert documents(batches) == reference(line for batch in batches for line in batch)


def test_exactly_the_characters_that_python_strips_are_stripped():
    points = [chr(i) for i in range(sys.maxunicode + 1) if not 0xD800 <= i < 0xE000]
    lines = [f"{point}x{point}" for point in points]
    assert documents([lines]) == reference(lines)


def test_a_document_past_the_limit_is_refused_with_its_line_before_the_rest_is_read(monkeypatch):
    monkeypatch.setattr(module, "MAX_DOCUMENT_BYTES", 1000)
    batches = iter([["a", SEPARATOR, "b"], *[["x" * 100]] * 100])
    with pytest.raises(DataError, match=r"corpus\.txt: the document that starts at line 3"):
        documents(batches)
    assert len(list(batches)) > 80
