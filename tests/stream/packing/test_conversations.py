"""Whole conversations in a row. Each id is its own offset, so a batch shows what was read."""

from collections import Counter

import numpy as np
import pytest

import tokenmill
from tests.support.streams import conversations, documents, loaded, plain, saved_at
from tokenmill import StorageError, TokenStream, UsageError, eval_batches
from tokenmill.stream.packing import documents as packed_documents
from tokenmill.stream.packing import grouped
from tokenmill.stream.state import _checksum

CONTEXT = 12


def random_conversations(seed, longest=40):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, longest + 1, 150)
    return conversations(lengths, np.repeat(rng.random(1200) < 0.3, 6)[: lengths.sum()])


def expected_targets(data, overlong):
    """The plain reference: a conversation at a time."""
    found = []
    for number in range(data.num_documents):
        ids = data.document(number).tolist()
        if len(ids) > CONTEXT and overlong != "split":
            ids = ids[:CONTEXT] if overlong == "truncate" else []
        found += [token for token in ids[1:] if data.mask[token]]
    return found


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("packing", [None, "documents"])
@pytest.mark.parametrize("overlong", ["drop", "truncate", "split"])
def test_each_kept_target_comes_once_and_every_row_has_one(
    overlong, packing, saved, tmp_path, monkeypatch
):
    monkeypatch.setattr(packed_documents, "_MAX_GROUP", 7)
    if saved:
        monkeypatch.setattr(grouped, "_SAVED_FROM_MASK", 1)
    for seed in range(3):
        data = random_conversations(seed)
        options = {"packing": packing, "overlong": overlong, "cache_dir": tmp_path}
        stream = TokenStream(data, CONTEXT, 1, epochs=1, **options)
        batches, wanted = list(stream), expected_targets(data, overlong)
        assert all((batch["targets"] >= 0).any() for batch in batches)
        for each in (batches, eval_batches(data, CONTEXT, 4, split="train", **options)):
            targets = np.concatenate([batch["targets"].ravel() for batch in each])
            inputs = np.concatenate([batch["input_ids"].ravel() for batch in each])
            assert sorted(targets[targets >= 0]) == wanted
            assert (inputs[targets >= 0] + 1 == targets[targets >= 0]).all()

        lengths = np.diff(data.bounds(0, data.num_documents))
        spans = [span for step in range(len(stream)) for span in stream.locate(step)[0].spans]
        rows_of = Counter(span.document for span in spans)
        for span in spans:
            if lengths[span.document] <= CONTEXT:
                assert (span.stop - span.start, rows_of[span.document]) == (
                    lengths[span.document],
                    1,
                )
        (entry,) = stream.plan()
        read = {token for span in spans for token in range(span.start, span.stop)}
        assert entry["overlong"] == (lengths > CONTEXT).sum()
        assert entry["lost_tokens"] == len(data) - len(read)
        assert entry["lost_targets"] == len(expected_targets(data, "split")) - len(wanted)


def test_a_masked_source_has_boundaries_by_default_and_other_data_has_none():
    chat = random_conversations(0, CONTEXT)
    assert "position_ids" in TokenStream(chat, CONTEXT, 2)[0]
    assert "position_ids" in eval_batches(chat, CONTEXT, 2, split="train")[0]
    for other in ({"boundaries": False}, {"packing": "concat"}):
        assert "position_ids" not in TokenStream(chat, CONTEXT, 2, **other)[0]
    assert not TokenStream(documents([5] * 20), CONTEXT, 2, packing="best-fit").boundaries


@pytest.mark.parametrize(
    "make",
    [
        lambda data: TokenStream(data, CONTEXT, 1),
        lambda data: TokenStream(data, CONTEXT, 1, packing="best-fit"),
        lambda data: TokenStream(data, {0: 4 * CONTEXT, 900: CONTEXT}, 1),
        lambda data: eval_batches(data, CONTEXT, 1, split="train"),
        lambda data: tokenmill.pack(data, context_size=CONTEXT),
    ],
)
def test_long_conversations_are_refused_with_their_count(make):
    with pytest.raises(UsageError, match=r'^2 of the 4 conversations.*overlong="drop"'):
        make(conversations([12, 13, 5, 30]))


def test_a_row_for_each_document_splits_long_ones_and_says_how_many(caplog):
    stream = TokenStream(conversations([12, 13, 5, 30]), CONTEXT, 1, packing="documents", epochs=1)
    assert len(stream) == 7 and "2 of the 4 conversations" in caplog.text


def test_overlong_is_refused_if_it_is_misspelt_applies_to_nothing_or_leaves_nothing():
    with pytest.raises(UsageError, match="'cut'"):
        TokenStream(conversations([5]), CONTEXT, 1, overlong="cut")
    with pytest.raises(UsageError, match="loss mask"):
        TokenStream(documents([50]), CONTEXT, 1, overlong="drop")
    mix = {"chat": conversations([30, 30]), "web": documents([50], 10**6)}
    with pytest.raises(UsageError, match=r"'chat' has no conversation.*Raise context_size"):
        TokenStream(mix, CONTEXT, 1, overlong="drop")


def test_a_state_keeps_its_packing_and_its_boundaries():
    data = random_conversations(1, CONTEXT)
    first = TokenStream(data, CONTEXT, 2, packing="concat")
    second = loaded(saved_at(first, 3), data, CONTEXT, 2)
    third = loaded(saved_at(second, 5), data, CONTEXT, 2)
    assert plain(next(third)) == plain(first[5])
    with pytest.raises(UsageError, match="packing='concat'"):
        loaded(saved_at(first, 3), data, CONTEXT, 2, packing="best-fit")


def test_a_state_of_version_2_keeps_its_rows_without_targets():
    data = random_conversations(1)
    unmasked = documents(np.diff(data.bounds(0, data.num_documents)))
    first = TokenStream(unmasked, CONTEXT, 2, packing="best-fit")
    state = saved_at(first, 3) | {"version": 2}
    del state["checksum"], state["sources"][0]["overlong"]
    state["sources"][0]["identity"] = data.identity()
    resumed = loaded(state | {"checksum": _checksum(state)}, data, CONTEXT, 2, overlong="drop")
    again = loaded(saved_at(resumed, 4), data, CONTEXT, 2, overlong="drop")
    assert all((again[n]["input_ids"] == first[n]["input_ids"]).all() for n in range(20))


def test_another_rule_is_refused_only_if_it_gives_other_rows():
    long, short = random_conversations(1), random_conversations(1, CONTEXT)
    state = saved_at(TokenStream(long, CONTEXT, 2, overlong="drop"), 3)
    with pytest.raises(UsageError, match="overlong='drop'"):
        loaded(state, long, CONTEXT, 2, overlong="split")
    first = TokenStream(short, CONTEXT, 2)
    resumed = loaded(saved_at(first, 3), short, CONTEXT, 2, overlong="split")
    assert plain(next(resumed)) == plain(first[3])


def test_pack_fails_if_it_cannot_keep_its_work(tmp_path, monkeypatch):
    monkeypatch.setattr(grouped, "_SAVED_FROM", 1)
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="--cache-dir"):
        tokenmill.pack(documents([5] * 9), context_size=8, cache_dir=tmp_path / "file" / "cache")
