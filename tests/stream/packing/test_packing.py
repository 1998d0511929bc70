import numpy as np
import pytest

from tests.support.array_tokens import ArrayTokens
from tests.support.streams import counting
from tokenmill import TokenStream, UsageError, eval_batches
from tokenmill.tokens.compose import as_samples

STORED = np.arange(12 * 9).reshape(12, 9)


def test_stored_samples_give_their_own_inputs_and_targets_with_no_eos():
    batch = TokenStream(as_samples(counting(STORED.size), 9), 8, 4, shuffle=False)[2]
    assert batch["input_ids"].tolist() == STORED[8:, :-1].tolist()
    assert batch["targets"].tolist() == STORED[8:, 1:].tolist()


def test_a_shorter_context_never_crosses_a_stored_row():
    batch = TokenStream(ArrayTokens(STORED), 3, 4, shuffle=False, packing="rows")[0]
    assert batch["input_ids"].tolist() == [[0, 1, 2], [3, 4, 5], [9, 10, 11], [12, 13, 14]]
    assert (batch["targets"] == batch["input_ids"] + 1).all()


@pytest.mark.parametrize("context", [3, 8, 20])
def test_evaluation_has_every_target_of_stored_samples_once(context):
    batches = eval_batches(as_samples(counting(STORED.size), 9), context, 5)
    targets = np.concatenate([batch["targets"].ravel() for batch in batches])
    assert targets[targets >= 0].tolist() == STORED[:, 1:].ravel().tolist()


def test_data_with_no_rows_of_one_length_is_refused():
    with pytest.raises(UsageError, match="rows of one length"):
        TokenStream(counting(99), 8, 4, packing="rows")
