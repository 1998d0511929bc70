"""Which rows of a step belong to a data-parallel rank."""

import os

from tokenmill.counts import parse_count
from tokenmill.errors import UsageError
from tokenmill.report import log

# How many tasks srun, Open MPI's mpirun and MPICH's mpiexec have started. SLURM_NTASKS would not
# do: a batch script that runs one process has it too.
_TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def parse_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """This process's rank, and how many there are."""
    if (launched := _processes("WORLD_SIZE")) > 1 and (rank is None or world_size is None):
        # The launcher's numbers are not adopted: under tensor or pipeline parallelism they are
        # not the data-parallel ones, and part of every batch would go unread.
        raise UsageError(
            f"WORLD_SIZE is {launched}, so pass both rank and world_size (the data-parallel ones): "
            "without them every process would get the same batch. "
            "If that is what you want, pass rank=0, world_size=1."
        )
    ranks = 1 if world_size is None else parse_count(world_size, "world_size")
    if rank is None and ranks > 1:
        raise UsageError(f"world_size is {ranks}, so pass rank too, from 0 to {ranks - 1}.")
    mine = 0 if rank is None else parse_count(rank, "rank", minimum=0)
    if mine >= ranks:
        raise UsageError(f"rank is {mine}; it must be below world_size, which is {ranks}.")
    name = max(_TASK_COUNTS, key=_processes)
    if rank is None and world_size is None and _processes(name) > 1:
        # Not an error, because the tasks may be the separate runs of a sweep.
        log.warning(
            "%s is %d, but this stream has no rank, so every task gets the same batch. Pass "
            "rank and world_size; if the tasks are separate runs, pass rank=0, world_size=1.",
            *(name, _processes(name)),
        )
    return mine, ranks


def rank_slice(batch_size: int, rank: int | None, world_size: int | None) -> slice:
    """The `rank`-th of `world_size` equal, contiguous slices of a global batch."""
    mine, ranks = parse_ranks(rank, world_size)
    rows, left_over = divmod(batch_size, ranks)
    if left_over:
        raise UsageError(
            f"batch_size is {batch_size}, which {ranks} ranks cannot divide evenly. It counts the "
            f"rows of all ranks together: use a multiple of {ranks}, such as {(rows + 1) * ranks}."
        )
    return slice(mine * rows, (mine + 1) * rows)


def _processes(variable: str) -> int:
    value = os.environ.get(variable, "").strip()
    return int(value) if value.isdecimal() else 1
