import pytest

from tokenmill import UsageError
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


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])
def test_under_srun_or_mpirun_no_rank_is_a_warning(monkeypatch, caplog, variable):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv(variable, "1")
    rank_slice(12, None, None)
    monkeypatch.setenv(variable, "4")
    rank_slice(12, 0, 1)
    assert not caplog.messages
    assert rank_slice(12, None, None) == slice(0, 12)
    (message,) = caplog.messages
    assert f"{variable} is 4" in message and "same batch" in message
