import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.array_tokens import ArrayTokens
from tests.support.streams import EOS, documents
from tokenmill import TokenStream
from tokenmill.stream.packing.best_fit import best_fit

lengths_of_documents = st.lists(st.integers(0, 30), max_size=30).map(lambda some: [*some, 9])


def whole_pass(data, context, packing, **options):
    rows = len(TokenStream(data, context, 1, packing=packing, epochs=1, **options))
    return TokenStream(data, context, rows, packing=packing, **options)[0]


def split(lengths):
    return [part.tolist() for part in np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])]


def padded(row, context, filler):
    return row[:context] + [filler] * (context - len(row))


@given(lengths_of_documents, st.integers(1, 9))
def test_windows_lie_inside_one_document_behind_an_eos(lengths, context):
    batch = whole_pass(documents(lengths), context, "windows", shuffle=False)
    windows = [
        document[at : at + context]
        for document in split(lengths)
        for at in range(0, len(document) - context + 1, context)
    ]
    assert batch["targets"].tolist() == windows
    assert batch["input_ids"].tolist() == [[EOS, *window[:-1]] for window in windows]


@given(lengths_of_documents, st.integers(1, 12))
def test_documents_come_one_a_row_and_long_ones_lose_no_target(lengths, context):
    batch = whole_pass(documents(lengths), context, "documents", shuffle=False)
    rests = [doc[at:] for doc in split(lengths) for at in range(0, len(doc) - 1, context)]
    assert batch["input_ids"].tolist() == [padded(rest, context, EOS) for rest in rests]
    assert batch["targets"].tolist() == [padded(rest[1:], context, -100) for rest in rests]


@given(lengths_of_documents, st.integers(1, 40))
def test_best_fit_drops_no_token_and_no_target_crosses_a_document(lengths, context):
    batch = whole_pass(documents(lengths), context, "best-fit")
    inputs, targets = batch["input_ids"], batch["targets"]
    assert sorted(inputs[inputs != EOS].tolist()) == list(range(sum(lengths)))
    assert sorted(targets[targets != -100]) == [t for doc in split(lengths) for t in doc[1:]]
    assert (targets == inputs + 1)[targets != -100].all()


def test_best_fit_cuts_no_document_that_fits_in_a_row():
    batch = whole_pass(documents([5, 3, 4, 2, 9]), 8, "best-fit", shuffle=False)
    assert batch["input_ids"].tolist() == [
        [14, 15, 16, 17, 18, 19, 20, 21],
        [0, 1, 2, 3, 4, 5, 6, 7],
        [8, 9, 10, 11, 12, 13, 22, EOS],
    ]
    assert batch["targets"][1].tolist() == [1, 2, 3, 4, -100, 6, 7, -100]


def by_trying_every_bin(sizes, capacity):
    loads, chosen = [], [-1] * len(sizes)
    for item in sorted(np.flatnonzero(sizes), key=lambda item: -sizes[item]):
        roomy = [at for at, load in enumerate(loads) if load + sizes[item] <= capacity]
        if not roomy:
            roomy, loads = [len(loads)], [*loads, 0]
        chosen[item] = max(roomy, key=loads.__getitem__)
        loads[chosen[item]] += sizes[item]
    return chosen


@pytest.mark.parametrize("capacity", [1, 2, 20, 2**15 - 1, 2**15, 2**16, 2**28])
@pytest.mark.parametrize("lists", [1, 9])
def test_best_fit_agrees_with_trying_every_bin(capacity, lists):
    sizes = np.random.default_rng(capacity).integers(0, capacity, (lists, 100))
    sizes[-1, :80] = capacity - 1  # each opens a bin
    expected = [by_trying_every_bin(items, capacity) for items in sizes.tolist()]
    assert best_fit(sizes, capacity).tolist() == expected


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_best_fit_over_many_groups_keeps_every_token_and_pads_little(shuffle):
    lengths = np.random.default_rng(0).lognormal(3.5, 1.2, 9000).astype(int)
    inputs = whole_pass(documents(lengths), 128, "best-fit", shuffle=shuffle)["input_ids"]
    assert (np.sort(inputs[inputs != EOS]) == np.arange(lengths.sum())).all()
    assert (inputs == EOS).mean() < 0.02


def test_groups_that_give_no_row_are_passed_over():
    batch = whole_pass(documents([4] + [1] * 5000 + [4]), 4, "windows", shuffle=False)
    assert batch["targets"][:, 0].tolist() == [0, 5004]


def test_without_an_index_documents_end_at_each_eos():
    data = ArrayTokens([5, 6, 0, 7, 8, 9, 0], eos_id=0)
    batch = whole_pass(data, 4, "documents", shuffle=False)
    assert batch["targets"].tolist() == [[6, 0, -100, -100], [8, 9, 0, -100]]


def test_a_document_of_one_token_is_an_input_under_best_fit_and_no_row_of_its_own():
    data = documents([1, 3, 1, 5])
    packed = whole_pass(data, 5, "best-fit", shuffle=False)
    assert packed["input_ids"].tolist() == [[5, 6, 7, 8, 9], [0, 1, 2, 3, 4]]
    assert packed["targets"].tolist() == [[6, 7, 8, 9, -100], [-100, 2, 3, -100, -100]]
    single = whole_pass(data, 5, "documents", shuffle=False)
    assert single["input_ids"].tolist() == [[1, 2, 3, EOS, EOS], [5, 6, 7, 8, 9]]
