"""Columns that are read for many documents at once are those that each has when asked alone."""

import numpy as np
import pytest

import tokenmill
from tokenmill.tokens.kept_columns import column_values


@pytest.mark.parametrize(
    "options",
    [None, {"order_by": "hash(id)", "group_by": "lang"}, {"concat_by": "document // 2"}],
    ids=str,
)
def test_scattered_documents_and_located_spans_have_their_own_columns(built, tmp_path, options):
    data = built if options is None else tokenmill.select(built, tmp_path / "view", **options)
    tokens = tokenmill.open_tokens(data)
    every = tokens.column_table(0, tokens.num_documents).to_pylist()
    for count in (1, 5, 300):
        documents = np.random.default_rng(count).integers(0, len(every), count).tolist()
        assert column_values(tokens, documents) == [every[number] for number in documents]
    for row in tokenmill.TokenStream(data, 64, 6).locate(3):
        source = tokenmill.open_tokens(data, source=row.source)
        assert [s.columns for s in row.spans] == [source.columns(s.document) for s in row.spans]
