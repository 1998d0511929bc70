"""The size of cache that a refusal advises is enough to fetch remote data about once a pass."""

import re

import numpy as np
import pytest

import tokenmill
from tests.support.array_tokens import ArrayTokens
from tokenmill import TokenStream, UsageError


def build(folder, tokens):
    """Documents so short that the index is half as large as the ids."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, 40, tokens // 20)
    ids = random.integers(0, 8000, lengths.sum(), "<u2")
    tokenmill.build(ArrayTokens(ids, lengths), folder, val_ratio=0)
    return folder


def advised(url, **options):
    with pytest.raises(UsageError, match="at least") as refusal:
        TokenStream(url, cache_limit="2MB", **options)
    return int(re.search(r"at least ([\d_]+)", str(refusal.value))[1])


def size_of(folder, pattern):
    return sum(file.stat().st_size for file in folder.rglob(pattern))


def test_the_index_counts_where_rows_read_it_and_too_little_for_it_warns(hub, tmp_path, caplog):
    data = build(tmp_path / "data", 2_000_000)
    url, options = hub.serve(data), {"batch_size": 8, "cache_dir": tmp_path / "cache"}
    ids, index = size_of(data, "*.bin"), size_of(data, "*.idx")
    for_ids, for_both = advised(url, **options), advised(url, boundaries=True, **options)
    assert ids < for_ids < ids + index < for_both
    TokenStream(url, boundaries=True, cache_limit=for_both, **options)
    assert "again and again" not in caplog.text
    TokenStream(url, boundaries=True, cache_limit=for_ids, **options)
    assert f"at least {for_both:_}" in caplog.text


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return build(tmp_path_factory.mktemp("large") / "data", 40_000_000)


@pytest.mark.full
@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "boundaries": True},
        {"shuffle": "blocks", "boundaries": True},
        {"shuffle": False, "boundaries": True},
        {"shuffle": False, "batch_size": 256},
    ],
    ids=str,
)
def test_a_pass_through_the_advised_cache_fetches_the_data_once(hub, large, tmp_path, options):
    url = hub.serve(large)
    options = {"context_size": "32k", "batch_size": 16, "epochs": 1} | options
    stream = TokenStream(
        url, cache_limit=advised(url, cache_dir=tmp_path, **options), cache_dir=tmp_path, **options
    )
    assert sum(1 for _ in stream) > 3
    once = size_of(large, "*.bin")
    if options.get("boundaries"):
        once += size_of(large, "*.idx")
    assert hub.bytes_sent() < 1.5 * once
