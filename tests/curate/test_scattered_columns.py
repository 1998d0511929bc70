"""Columns that are read for many documents at once are those that each has when asked alone."""

import numpy as np
import pytest

import tokenmill
from tokenmill.tokens import kept_columns, view_columns
from tokenmill.tokens.kept_columns import column_values
from tokenmill.tokens.open import open_corpus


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


def test_groups_that_each_draw_on_many_sources_read_each_schema_once(built, tmp_path, monkeypatch):
    tokenmill.select(built, tmp_path / "seven", group_by="'a' || (document % 7)")
    tokenmill.build(tmp_path / "seven", tmp_path / "base")
    tokenmill.select(tmp_path / "base", tmp_path / "view", group_by="'b' || (document % 5)")
    expected = kept_columns.column_schema(open_corpus(tmp_path / "base").sources("train").values())
    reads, real = [], kept_columns.first_columns
    for module in (kept_columns, view_columns):
        monkeypatch.setattr(module, "first_columns", lambda one: reads.append(one) or real(one))
    groups = open_corpus(tmp_path / "view").sources("train").values()
    assert [group.column_table(0, 1).schema for group in groups] == [expected] * 5
    assert len(reads) < 5 * 7 / 2
