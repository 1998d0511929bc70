"""Which rows of a step belong to a data-parallel rank.

A launcher's own rank is never adopted. Under tensor or pipeline parallelism it is not the
data-parallel one, and in a sweep the tasks are separate runs. So where several processes were
started, a stream that was given no rank is refused.
"""

import os
import sys

from tokenmill.counts import parse_count
from tokenmill.errors import UsageError

# How many processes torchrun, srun, and Open MPI, MPICH and MVAPICH have started.
# SLURM_NTASKS would not do: a batch script that runs one process has it too.
_PROCESS_COUNTS = (
    "WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
)


def parse_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Check this process's rank and the number of ranks, and return both."""
    if rank is None or world_size is None:
        for variable in _PROCESS_COUNTS:
            value = os.environ.get(variable, "").strip()
            if value.isdecimal() and int(value) > 1:
                raise _same_batch_error(f"{variable} is {value}")
        refuse_process_group()
    ranks = 1 if world_size is None else parse_count(world_size, "world_size")
    if rank is None and ranks > 1:
        raise UsageError(f"world_size is {ranks}, so pass rank too, from 0 to {ranks - 1}.")
    mine = 0 if rank is None else parse_count(rank, "rank", minimum=0)
    if mine >= ranks:
        raise UsageError(f"rank is {mine}; it must be below world_size, which is {ranks}.")
    return mine, ranks


def refuse_process_group() -> None:
    """Refuse to go on if torch has a group of several processes, as under `mp.spawn`.

    A stream with no rank also calls this for each batch, since it may be older than the group.
    """
    if (processes := process_group_size()) > 1:
        raise _same_batch_error(f"torch.distributed has a group of {processes} processes")


def process_group_size() -> int:
    """Count the processes in torch's default group, without importing torch. 1 if it has none."""
    dist = sys.modules.get("torch.distributed")
    is_initialized = getattr(dist, "is_initialized", None)  # some builds of torch lack it
    return int(dist.get_world_size()) if dist and is_initialized and is_initialized() else 1


def rank_slice(batch_size: int, rank: int | None, world_size: int | None) -> slice:
    """Return the `rank`-th of `world_size` equal, contiguous slices of a global batch."""
    mine, ranks = parse_ranks(rank, world_size)
    rows, left_over = divmod(batch_size, ranks)
    if left_over:
        raise UsageError(
            f"batch_size is {batch_size}, which {ranks} ranks cannot divide evenly. It counts the "
            f"rows of all ranks together: use a multiple of {ranks}, such as {(rows + 1) * ranks}."
        )
    return slice(mine * rows, (mine + 1) * rows)


def _same_batch_error(evidence: str) -> UsageError:
    return UsageError(
        f"{evidence}, so pass both rank and world_size (the data-parallel ones): without them "
        "every process would get the same batch. If that is what you want, or the processes are "
        "separate runs, pass rank=0, world_size=1."
    )
