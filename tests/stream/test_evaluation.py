import numpy as np
import pytest

import tokenmill
from tests.support.array_tokens import ArrayTokens
from tests.support.loading import small_tokenizer, two_sources  # noqa: F401
from tests.support.streams import EOS, counting, documents, plain, three_sources, write_counting
from tokenmill import DataError, UsageError, eval_batches
from tokenmill.tokenizer import decode, load_tokenizer


def targets_of(batches):
    return [t for batch in batches for t in batch["targets"].ravel().tolist() if t != -100]


def test_the_tail_is_padded():
    assert [plain(batch) for batch in eval_batches(counting(9, eos_id=EOS), 3, 2)] == [
        {"input_ids": [[0, 1, 2], [3, 4, 5]], "targets": [[1, 2, 3], [4, 5, 6]], "source": [0, 0]},
        {
            "input_ids": [[6, 7, EOS], [EOS] * 3],
            "targets": [[7, 8, -100], [-100] * 3],
            "source": [0, 0],
        },
    ]


@pytest.mark.parametrize(("context", "size"), [(1, 6), (4, 6), (7, 12), (5000, 3)])
def test_ranks_make_equal_steps_and_together_see_every_target_once_in_order(context, size):
    ranks = [eval_batches(three_sources(), context, size, None, rank, 3) for rank in range(3)]
    batches = [batch for step in zip(*ranks, strict=True) for batch in step]
    assert [(one.rank, one.world_size) for one in ranks] == [(0, 3), (1, 3), (2, 3)]
    assert len(batches) == 3 * len(ranks[0]) and ranks[0].sources == ["a", "b", "c"]
    for number, tokens in enumerate(three_sources().values()):
        mine = [batch for batch in batches if (batch["source"] == number).all()]
        assert targets_of(mine) == tokens[1:].tolist()


def test_boundaries_keep_documents_apart_in_full_short_and_empty_rows():
    batches = eval_batches(documents([3, 2, 2]), 4, 3, boundaries=True, ignore_index=-1)
    assert [*map(plain, batches)] == [
        {
            "input_ids": [[0, 1, 2, 3], [4, 5, EOS, EOS], [EOS] * 4],
            "targets": [[1, 2, -1, 4], [-1, 6, -1, -1], [-1] * 4],
            "position_ids": [[0, 1, 2, 0], [0, 0, 0, 1], [0, 1, 2, 3]],
            "document_ids": [[0, 0, 0, 1], [1, 2, -1, -1], [-1] * 4],
            "cu_seqlens": [0, 3, 4, 5, 6, 8, 12],
            "max_seqlen": 4,
            "source": [0, 0, 0],
        }
    ]
    (idle,) = eval_batches(documents([3, 2, 2]), 4, 3, rank=2, world_size=3, boundaries=True)
    assert idle["document_ids"].tolist() == [[-1] * 4] and (idle["targets"] == -100).all()


@pytest.mark.parametrize("value", [0, 50256, -1.0, "-1", None])
def test_an_ignore_index_that_could_be_a_token_is_refused(value):
    with pytest.raises(UsageError, match="ignore_index"):
        eval_batches(counting(9), 3, 2, ignore_index=value)


def test_evaluating_twice_gives_the_same_batches():
    batches = eval_batches(three_sources(), 16, 4, source="b")
    assert [*map(plain, batches)] == [*map(plain, batches)] != []
    assert targets_of(batches) == three_sources()["b"][1:].tolist()


def test_rows_of_an_array_are_windows_and_their_remainders_count():
    (batch,) = eval_batches(ArrayTokens(np.arange(10).reshape(2, 5), eos_id=EOS), 3, 4)
    assert batch["targets"].tolist() == [[0, 1, 2], [3, 4, -100], [5, 6, 7], [8, 9, -100]]
    assert batch["input_ids"].tolist() == [[EOS, 0, 1], [EOS, 3, EOS], [EOS, 5, 6], [EOS, 8, EOS]]


def test_bytes_add_up_to_the_text_of_the_targets(two_sources):  # noqa: F811
    spec = load_tokenizer(two_sources)
    batches = eval_batches(two_sources, 32, 8, source="web")
    ids = tokenmill.open_tokens(two_sources, "validation", "web")[1:]
    assert targets_of(batches) == ids.tolist()
    text = decode(spec, ids[ids != spec.eos_id])
    assert sum(batch["bytes"].sum() for batch in batches) == len(text.encode())


def test_a_named_file_is_evaluated_but_a_folders_train_is_not(tmp_path):
    write_counting(tmp_path / "train.bin", 100)
    assert len(targets_of(eval_batches(tmp_path / "train.bin", 8, 2, dtype="uint16"))) == 99
    with pytest.raises(UsageError, match="no split 'validation'"):
        eval_batches(tmp_path, 8, 2, dtype="uint16")
    write_counting(tmp_path / "val.bin", 50)
    assert len(targets_of(eval_batches(tmp_path, 8, 2, dtype="uint16"))) == 49


def test_a_tokenizer_can_be_named_and_a_wrong_one_is_noticed(small_tokenizer):  # noqa: F811
    batches = eval_batches(counting(400), 100, 2, tokenizer=small_tokenizer)
    assert (batches[0]["bytes"] == 1).all()
    with pytest.raises(DataError, match="another one"):
        batches[1]


def test_data_with_no_target_is_refused():
    with pytest.raises(UsageError, match="nothing to evaluate"):
        eval_batches(counting(1), 4, 2)
