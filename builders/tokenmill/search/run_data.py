"""Open the data for `show` and `find`, as their flags say or as a run's state does."""

from tokenmill.errors import UsageError
from tokenmill.splits import TRAIN
from tokenmill.stream.inputs import Data, OpenedSource, open_inputs
from tokenmill.stream.saved_run import Saved, SavedRun, open_saved_run
from tokenmill.stream.spec import StreamSpec


def open_looked_at(
    path: Data,
    state: Saved | None,
    source: str | None,
    split: str | None,
    dtype: str | None,
    eos_id: int | None,
    partial: bool,
) -> tuple[list[OpenedSource], SavedRun | None]:
    """Open the sources, and the run if there is a state. A run opens all, whatever `source` is."""
    if state is None:
        spec = StreamSpec.parse(
            split=split or TRAIN, source=source, dtype=dtype, eos_id=eos_id, partial=partial
        )
        return open_inputs(path, spec), None
    if split is not None or eos_id is not None or partial:
        raise UsageError("The state says how to open the data: drop --split, --eos-id, --partial.")
    run = open_saved_run(path, state, dtype)
    return run.inputs, run
