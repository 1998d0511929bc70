import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.array_tokens import ArrayTokens
from tokenmill.exporters import rescanned
from tokenmill.tokens.compose import with_bounds


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(1, 35))
def test_every_range_of_bounds_is_that_of_a_whole_scan(ids, stretches):
    tokens = ArrayTokens(ids, dtype="u2", eos_id=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rescanned, "_MOST_AT_ONCE", 7)
        found, expected = rescanned.Rescanned(tokens, stretches), with_bounds(tokens)
    assert found.num_documents == expected.num_documents
    for last in range(expected.num_documents + 1):
        for first in range(last + 1):
            assert found.bounds(first, last).tolist() == expected.bounds(first, last).tolist()
