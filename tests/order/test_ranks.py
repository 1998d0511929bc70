from functools import partial

import numpy as np
import pytest

from tests.support.streams import counting
from tokenmill import TokenStream, UsageError, eval_batches, sparse
from tokenmill.order import rank_slice


def test_a_rank_gets_a_contiguous_slice():
    assert rank_slice(12, 2, 3) == slice(8, 12)
    assert rank_slice(12, None, None) == slice(0, 12)


@pytest.mark.parametrize(
    ("rank", "world_size", "message"),
    [
        (0, 5, "such as 15"),
        (3, 3, "below"),
        (-1, 3, "rank"),
        (None, 2, "pass rank"),
        (0, 0, "world"),
    ],
)
def test_a_wrong_split_is_refused(rank, world_size, message):
    with pytest.raises(UsageError, match=message):
        rank_slice(12, rank, world_size)


def test_under_a_launcher_the_rank_must_be_given(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    for rank, world_size in [(None, None), (None, 4), (1, None)]:
        with pytest.raises(UsageError, match="WORLD_SIZE is 4"):
            rank_slice(12, rank, world_size)
    assert rank_slice(12, 0, 1) == slice(0, 12)


@pytest.mark.parametrize(
    "variable", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"]
)
def test_under_srun_or_mpirun_no_rank_is_refused(monkeypatch, variable):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv(variable, "1")
    assert rank_slice(12, None, None) == slice(0, 12)
    monkeypatch.setenv(variable, "4")
    assert rank_slice(12, 0, 1) == slice(0, 12)
    with pytest.raises(UsageError, match=f"{variable} is 4.*rank=0, world_size=1"):
        rank_slice(12, None, None)


def test_in_a_process_group_every_stream_needs_a_rank_even_if_it_is_older(tmp_path):
    torch = pytest.importorskip("torch")
    from torch.testing._internal.distributed.fake_pg import FakeStore

    with sparse.open_writer(tmp_path / "a.binpack", features=9) as writer:
        writer.write([np.arange(2)] * 8, targets=np.zeros(8))
    makers = [
        partial(TokenStream, counting(99), 4, 2),
        partial(eval_batches, counting(99), 4, 2, split="train"),
        partial(sparse.SparseStream, tmp_path / "a.binpack", 2),
    ]
    older = [make() for make in makers]
    torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    try:
        for make, stream in zip(makers, older, strict=True):
            for action in (make, partial(next, iter(stream))):
                with pytest.raises(UsageError, match="group of 2 processes"):
                    action()
            assert len(make(rank=1, world_size=2)[0]["targets"]) == 1
    finally:
        torch.distributed.destroy_process_group()


def test_a_second_loop_over_a_finished_sparse_stream_is_refused(tmp_path):
    with sparse.open_writer(tmp_path / "a.binpack", features=9) as writer:
        writer.write([np.arange(2)] * 8, targets=np.zeros(8))
    stream = sparse.SparseStream(tmp_path / "a.binpack", 2, epochs=1)
    assert len(list(stream)) == 4
    with pytest.raises(UsageError, match=r"epochs.*seek\(0\)"):
        iter(stream)
    stream.seek(0)
    assert len(list(stream)) == 4
