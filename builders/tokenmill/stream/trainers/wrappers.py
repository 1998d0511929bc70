"""What accelerate and Lightning do to a loader, and which of their set-ups cannot be right.

Both take a batch from the loader before the training loop asks for it, and neither tells the
dataset. So a `TorchStream` has to find out that one of them is driving it.
"""

import sys
import traceback
from typing import Any

from tokenmill.errors import UsageError
from tokenmill.order.loops import second_loop_error
from tokenmill.stream.token_stream import TokenStream

_LIGHTNING = ("pytorch_lightning", "lightning.pytorch")


def accelerate_loader(dataset: object) -> Any:
    """Find the loader from `Accelerator.prepare` that is starting a loop over `dataset`, if any."""
    if (state := sys.modules.get("accelerate.state")) is None:
        return None
    loader = state.GradientState().active_dataloader
    wrapped = getattr(loader, "dataset", None)
    return loader if getattr(wrapped, "dataset", wrapped) is dataset else None


def check_accelerate(loader: Any, stream: TokenStream) -> None:
    """Refuse a prepared loader that would lose rows on several processes."""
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
    """Count the steps that the loader takes before it gives the loop the first of them."""
    if stream.step == stream.steps:  # accelerate cannot iterate over an empty loader
        raise second_loop_error(stream.steps)
    if loader.use_stateful_dataloader:
        return 0  # it saves the position before it reads ahead
    return int(sys.modules["accelerate.state"].PartialState().num_processes)


def lightning_trainer() -> Any:
    """Find the Lightning `Trainer` that is calling, if one is.

    Lightning gives a dataset no handle on its trainer, so this looks for one among the callers.
    """
    loaded = (sys.modules.get(name) for name in _LIGHTNING)
    if kinds := tuple(module.Trainer for module in loaded if module is not None):
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if isinstance(owner := frame.f_locals.get("self"), kinds):
                return owner
    return None


def check_lightning(trainer: Any, dataset: object, stream: TokenStream, placed: bool) -> None:
    """Refuse a Lightning run that would repeat batches or never end.

    `placed` is whether the dataset was given a position, by a state or by `seek`.
    """
    loader = trainer.train_dataloader
    if getattr(loader, "dataset", loader) is not dataset or not trainer.training:
        return
    # There is a checkpoint, but the trainer's own step has not been restored from it yet.
    if trainer.ckpt_path and not trainer.global_step and not placed:
        raise UsageError(
            "estimated_stepping_batches starts the loader before Lightning has read its position "
            "from the checkpoint, so the batches would start again. Use trainer.max_steps, or the "
            "stream's own `steps`. If the checkpoint is from step 0, call data.seek(0) first."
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
            f"The stream ends after {steps:,} optimiser steps, but Lightning would go on to "
            "further epochs. Pass max_epochs=1, lower max_steps, or give the stream more epochs."
        )
