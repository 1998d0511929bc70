"""Mixes of text sources, held to dealing their documents or windows one by one."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from tests.support.array_tokens import ArrayTokens
from tests.support.loading import prose, write_jsonl
from tokenmill import storage
from tokenmill.documents import ReadOptions, plan_units
from tokenmill.hf.rows import text
from tokenmill.hf.rows.corpus import token_tables
from tokenmill.hf.rows.row_format import RowFormat
from tokenmill.hf.rows.stored import RowOptions
from tokenmill.hf.rows.text_source import TextSource
from tokenmill.tokenizer import Encoder, load_tokenizer

WEIGHTS = {"a": Fraction(1, 2), "b": Fraction(1, 8), "c": Fraction(3, 8)}
TEXTS = {"a": prose(200, 1), "b": [t[:20] for t in prose(1500, 2)], "c": prose(300, 3)}


@pytest.fixture
def sources(tmp_path):
    found = []
    for name, texts in TEXTS.items():
        files = storage.list_files(str(write_jsonl(tmp_path / f"{name}.jsonl", texts)))
        units = plan_units(files, ReadOptions(), 9000)
        found.append(TextSource(name, WEIGHTS[name], units, ReadOptions(), ()))
    return found


@pytest.fixture
def window_feed(sources, small_tokenizer, monkeypatch):
    monkeypatch.setattr(text, "TABLE_TOKENS", 8000)
    spec = load_tokenizer(small_tokenizer)
    return text.TextWindowTables(
        sources, spec, RowFormat("default", 64, spec.eos_id, (*TEXTS,)), None
    )


def rows_of(feed, shards=None):
    return [row for table, _ in feed.read(shards or feed.shards) for row in table.to_pylist()]


def test_the_next_document_is_from_the_source_furthest_behind_in_bytes(sources):
    left, given, expected = {n: list(t) for n, t in TEXTS.items()}, dict.fromkeys(TEXTS, 0), []
    while live := [name for name in left if left[name]]:
        name = min(live, key=lambda name: given[name] / WEIGHTS[name])
        expected.append({"text": left[name].pop(0), "src": name})
        given[name] += len(expected[-1]["text"].encode())
    assert rows_of(text.TextTables(sources, True, None)) == expected


def test_mixed_windows_equal_those_of_the_stored_tokens(window_feed):
    encoder = Encoder(window_feed.tokenizer)
    stored = {
        name: ArrayTokens(encoder.tokenise(pa.array(texts, pa.large_string())).values)
        for name, texts in TEXTS.items()
    }
    feed = token_tables(stored, WEIGHTS, RowOptions(64, window_feed.tokenizer.eos_id, src=True))
    assert rows_of(window_feed) == rows_of(feed)


def test_every_shard_holds_the_mixs_shares(window_feed):
    assert len(window_feed.shards) > 1
    for shard in window_feed.shards:
        names = [row["src"] for row in rows_of(window_feed, [shard])[:40]]
        assert np.unique(names, return_counts=True)[1].tolist() == [20, 5, 15]


def test_a_cursor_leads_to_the_tables_that_followed_it(sources, window_feed):
    for feed in (text.TextTables(sources, True, None), window_feed):
        whole = list(feed.read(feed.shards))
        assert len(whole) > 8
        for done, (_, cursor) in list(enumerate(whole, 1))[::-3]:
            assert list(feed.read(feed.shards, cursor)) == whole[done:]
