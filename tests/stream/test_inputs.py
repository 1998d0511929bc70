import numpy as np
import pytest

import tokenmill
from tests.support.loading import small_tokenizer, two_sources  # noqa: F401
from tests.support.streams import counting, plain, saved_at
from tokenmill import TokenStream, UsageError


@pytest.fixture
def built(two_sources):  # noqa: F811
    return two_sources


@pytest.fixture
def extra(built):
    return tokenmill.open_tokens(built, "validation")


def rows_by_source(stream):
    counts = np.bincount(stream[0]["source"], minlength=len(stream.sources))
    return dict(zip(stream.sources, counts.tolist(), strict=True))


def test_a_built_dataset_is_mixed_by_its_manifests_weights(built):
    assert rows_by_source(TokenStream(built, 16, 100)) == {"code": 25, "web": 75}
    assert rows_by_source(TokenStream(built, 16, 100, weights={"code": 1})) == {
        "code": 100,
        "web": 0,
    }


def test_rows_are_the_stored_tokens_across_shards(built):
    ids = np.concatenate([np.fromfile(f, "<u2") for f in sorted(built.glob("train/web/*/*.bin"))])
    rows = (len(ids) - 1) // 50
    batch = TokenStream(built, 50, rows, source="web", shuffle=False)[0]
    assert (batch["targets"].ravel() == ids[1 : rows * 50 + 1]).all()


def test_nested_sources_are_named_and_weighed_through_their_entry(built, extra):
    stream = TokenStream({"old": built, "new": extra}, 16, 100, weights={"old": 4, "new": 1})
    assert rows_by_source(stream) == {"new": 20, "old/code": 20, "old/web": 60}
    with pytest.raises(UsageError, match="'old/web' twice"):
        TokenStream({"old": built}, 16, 100, weights={"old": 1, "old/web": 1})


def test_a_dataset_that_a_remix_nests_continues_where_it_was(built, extra):
    def web_rows(stream, name):
        places = [place for step in range(12) for place in stream.locate(step)]
        return [place.row for place in places if place.source == name]

    first = TokenStream(built, 16, 8, spread_sources=False)
    second = TokenStream({"old": built, "new": extra}, 16, 8, weights={"old": 1, "new": 1})
    second.load_state_dict(saved_at(first, 5), remix=True)
    assert plain(second[4])["targets"] == plain(first[4])["targets"]
    continued = web_rows(second, "old/web")
    assert len(continued) == 51 and continued == web_rows(first, "web")[:51]


@pytest.mark.parametrize("field", ["tokenizer", "vocab_size", "eos_id"])
def test_sources_from_different_tokenizers_are_refused(field):
    data = {"a": counting(99, **{field: 500}), "b": counting(99), "c": counting(99, **{field: 600})}
    with pytest.raises(UsageError, match="'a' and 'c' come from different tokenizers"):
        TokenStream(data, 4, 2)


@pytest.mark.parametrize("data", [{}, {"": "x"}, {1: "x"}, 5])
def test_what_is_not_data_is_refused(data):
    with pytest.raises(UsageError):
        TokenStream(data, 4, 2)


def test_no_split_means_train_and_never_validation(built):
    assert plain(TokenStream(built, 8, 4, split=None)[0]) == plain(TokenStream(built, 8, 4)[0])


def test_a_weight_of_none_is_not_taken_for_a_schedule(built):
    with pytest.raises(UsageError, match="The weight of 'code' is None"):
        TokenStream(built, 8, 4, weights={"code": None, "web": 1})
