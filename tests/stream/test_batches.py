import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.array_tokens import ArrayTokens
from tests.support.streams import EOS, documents, plain
from tokenmill import TokenStream


def test_boundaries_of_concatenated_rows_come_from_the_index():
    data = ArrayTokens([1, 0, 2, 0, 3, 4, 5, 0, 6], [4, 0, 4, 1], eos_id=0)
    assert plain(TokenStream(data, 3, 2, shuffle=False, boundaries=True)[0]) == {
        "input_ids": [[1, 0, 2], [0, 3, 4]],
        "targets": [[0, 2, 0], [-100, 4, 5]],
        "source": [0, 0],
        "position_ids": [[0, 1, 2], [0, 0, 1]],
        "document_ids": [[0, 0, 0], [0, 2, 2]],
        "cu_seqlens": [0, 3, 4, 6],
        "max_seqlen": 3,
    }


@pytest.mark.parametrize("packing", ["concat", "documents", "best-fit"])
@given(
    lengths=st.lists(st.integers(0, 5) | st.integers(0, 70), max_size=60),
    context=st.integers(1, 60),
)
def test_boundaries_agree_with_looking_up_every_token(packing, lengths, context):
    lengths = [*lengths, 200]
    owner = [*np.repeat(np.arange(len(lengths)), lengths).tolist(), None]
    batch = TokenStream(documents(lengths), context, 3, packing=packing, boundaries=True)[1]
    inputs = batch["input_ids"].ravel().tolist()
    ids = [-1 if token == EOS else owner[token] for token in inputs]
    starts = [at for at in range(len(ids)) if at % context == 0 or ids[at] != ids[at - 1]]
    assert batch["document_ids"].ravel().tolist() == ids
    assert batch["cu_seqlens"].tolist() == [*starts, len(ids)]
    assert batch["cu_seqlens"].dtype == np.int32
    assert batch["max_seqlen"] == batch["position_ids"].max() + 1
    positions = [at - max(start for start in starts if start <= at) for at in range(len(ids))]
    assert batch["position_ids"].ravel().tolist() == positions
    targets = [t + 1 if t != EOS and owner[t] == owner[t + 1] else -100 for t in inputs]
    assert batch["targets"].ravel().tolist() == targets


def test_a_window_is_one_document_and_keeps_all_its_targets():
    data = ArrayTokens(np.arange(8).reshape(2, 4), eos_id=EOS)
    batch = TokenStream(data, 4, 2, shuffle=False, boundaries=True)[0]
    assert batch["targets"].ravel().tolist() == list(range(8))
    assert batch["document_ids"].tolist() == [[0] * 4, [1] * 4]


def test_micro_batches_are_what_more_ranks_would_get():
    def batch(rank, world_size):
        data = documents([5, 9, 2] * 20)
        return TokenStream(data, 8, 12, 0, rank, world_size, boundaries=True)[2]

    parts = TokenStream.micro_batches(batch(0, 1), 4)
    assert [plain(part) for part in parts] == [plain(batch(rank, 3)) for rank in range(3)]
    last = TokenStream.micro_batches(batch(0, 1), 10)[-1]
    assert plain(last) == plain(batch(5, 6))
