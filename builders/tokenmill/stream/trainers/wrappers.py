"""What accelerate and Lightning do to a loader, and which of their set-ups cannot be right.

Both take a batch from the loader before the training loop asks for it, and neither tells the
dataset. So a `TorchStream` has to find out that one of them is driving it.
"""

import sys
import traceback
from typing import Any

from tokenmill.errors import UsageError
from tokenmill.stream.token_stream import TokenStream

_LIGHTNING = ("pytorch_lightning.", "lightning.pytorch.")


def accelerate_loader(dataset: object) -> Any:
    """The loader from `Accelerator.prepare` that is starting to iterate over `dataset`, if any."""
    if (state := sys.modules.get("accelerate.state")) is None:
        return None
    loader = state.GradientState().active_dataloader
    wrapped = getattr(loader, "dataset", None)
    return loader if getattr(wrapped, "dataset", wrapped) is dataset else None


def check_accelerate(loader: Any, stream: TokenStream) -> None:
    if sys.modules["accelerate.state"].PartialState().num_processes == 1:
        return
    if stream.world_size > 1:
        harm = "would divide the batches among the ranks a second time, and lose most rows"
    elif loader.use_stateful_dataloader:
        harm = "saves a position past batches that it has only read ahead"
    else:
        return
    raise UsageError(
        f"On several processes, a loader from accelerator.prepare {harm}. Leave the loader out of "
        "prepare: a TorchStream takes its own rank's rows. Move each batch to accelerator.device, "
        "and save its position with accelerator.register_for_checkpointing(data)."
    )


def accelerate_lead(loader: Any, stream: TokenStream) -> int:
    """How many steps the loader takes before it gives the loop the first of them."""
    if stream.step == stream.steps:
        raise UsageError(
            f"The stream has given all its {stream.steps:,} steps, and accelerate cannot iterate "
            "over an empty loader. Stop here, or give the stream more epochs."
        )
    if loader.use_stateful_dataloader:
        return 0  # it saves the position before it reads ahead
    return int(sys.modules["accelerate.state"].PartialState().num_processes)


def lightning_trainer() -> Any:
    """The Lightning `Trainer` that is calling, if one is."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        in_lightning = frame.f_globals.get("__name__", "").startswith(_LIGHTNING)
        if in_lightning and hasattr(owner := frame.f_locals.get("self"), "fit_loop"):
            return owner
    return None


def check_lightning(trainer: Any, dataset: object, stream: TokenStream, placed: bool) -> None:
    """`placed` is whether the dataset was given a position, by a state or by `seek`."""
    loader = trainer.train_dataloader
    if getattr(loader, "dataset", loader) is not dataset or not trainer.training:
        return
    callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}
    if trainer.ckpt_path and not placed and {"estimated_stepping_batches", "setup_data"} <= callers:
        raise UsageError(
            "estimated_stepping_batches starts the loader before Lightning has read its position "
            "from the checkpoint, so the batches would start again. Use trainer.max_steps, or the "
            "stream's own `steps`."
        )
    resumed = trainer.ckpt_path and trainer.global_step
    if resumed and not placed and not hasattr(loader, "load_state_dict"):
        raise UsageError(
            f"Lightning resumes at step {trainer.global_step:,}, but it does not save the position "
            "of a plain DataLoader, so the batches would start again. For this run, call "
            f"data.seek({trainer.fit_loop.epoch_loop.batch_progress.total.ready}) first. From then "
            "on, pass the TorchStream itself or torchdata's StatefulDataLoader."
        )
    if stream.steps is None or trainer.max_epochs != -1:
        return
    steps = -(-stream.steps // trainer.accumulate_grad_batches)
    if not trainer.reload_dataloaders_every_n_epochs and not 0 <= trainer.max_steps <= steps:
        raise UsageError(
            f"The stream ends after {steps:,} optimiser steps, and Lightning would then run empty "
            "epochs for ever. Pass max_epochs=1, lower max_steps, or give the stream more epochs."
        )
