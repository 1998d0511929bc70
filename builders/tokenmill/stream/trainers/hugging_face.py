"""`StreamTrainer`: the Hugging Face `Trainer`, fed by a `TorchStream`.

One step of the stream is one optimiser step. The stream has already taken this rank's rows, so its
loader does not go through Accelerate, which would shard it again. Each checkpoint gets the stream's
state, and resuming seeks rather than replays.
"""

import copy
import json
import math
import os
from collections.abc import Iterator
from typing import Any

import torch
from accelerate.utils import gather_object
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, IterableDataset
from transformers import Trainer, TrainerCallback, TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.stream.batches import IGNORE, micro_batches
from tokenmill.stream.evaluation import EvalBatches
from tokenmill.stream.state import read_state_file
from tokenmill.stream.token_stream import TokenStream
from tokenmill.stream.trainers.model_inputs import Inputs, isolating, labelled
from tokenmill.stream.trainers.pytorch import Tensors, TorchStream, as_tensors

STATE_FILE = "stream_state.json"


class StreamTrainer(Trainer):
    """A `Trainer` whose `train_dataset` is a `TorchStream`. It needs `max_steps`.

    An `eval_dataset` from `eval_batches` gives the loss and bits per byte of each source.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not isinstance(self.train_dataset, TorchStream):
            raise UsageError("The train_dataset of a StreamTrainer must be a TorchStream.")
        self._check_ranks()
        self._check_batch_size()
        held_out = self.eval_dataset
        for each in held_out.values() if isinstance(held_out, dict) else [held_out]:
            _Evaluation.of(each, self)  # so that it is refused now, and not after hours of training
        self.args.ignore_data_skip = True
        self._origin = 0  # the stream's step at the Trainer's step 0
        self._evaluation: _Evaluation | None = None
        self.add_callback(_SaveState(self))

    def train(
        self, resume_from_checkpoint: Any = None, *args: Any, remix: bool = False, **kwargs: Any
    ) -> Any:
        """Train as `Trainer.train` does. `remix` is passed to `TokenStream.load_state_dict`."""
        stream = self.train_dataset.stream
        folder, self._origin = resume_from_checkpoint, stream.step
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        if folder:
            trained = TrainerState.load_from_json(os.path.join(folder, TRAINER_STATE_NAME))
            if os.path.isfile(path := os.path.join(folder, STATE_FILE)):
                self.train_dataset.load_state_dict(read_state_file(path), remix)
            elif stream.step < trained.global_step:
                raise UsageError(
                    f"{folder} has no {STATE_FILE}, so nothing says which batches it was trained "
                    "on. Resume from another checkpoint. Or, if the stream and its options are as "
                    f"they were, call data.seek({trained.global_step}) first."
                )
            self._origin = stream.step - trained.global_step
        if stream.steps is not None and self._origin + self.args.max_steps > stream.steps:
            raise UsageError(
                f"The stream ends before max_steps, which is {self.args.max_steps:,}, so the "
                "learning rate's schedule would be left unfinished. Pass "
                f"max_steps={stream.steps - self._origin}, or raise the stream's epochs or "
                "max_passes."
            )
        # The position follows the training, so that a callback's `skip(n)` means the next step.
        position = stream.step
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            stream.seek(position)

    @property
    def stream_step(self) -> int:
        """The stream's next step."""
        return int(self._origin + self.state.global_step)

    def get_train_dataloader(self) -> "_MicroBatches":
        return _MicroBatches(self)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        ours = _Evaluation.of(data, self)
        return super().get_eval_dataloader(eval_dataset) if ours is None else ours

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, _Evaluation):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        self._evaluation = dataloader
        try:
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self._evaluation = None
        output.metrics.update(dataloader.metrics(kwargs.get("metric_key_prefix", "eval")))
        return output._replace(num_samples=dataloader.rows)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._evaluation is None:
            return super().prediction_step(model, inputs, *args, **kwargs)
        batch = self._prepare_input(inputs)
        keywords = {name: batch[name] for name in ("input_ids", "position_ids") if name in batch}
        keywords |= self._isolating(batch)
        with torch.no_grad(), self.compute_loss_context_manager():
            output = model(**keywords)
        self._evaluation.add(batch, output["logits"] if isinstance(output, dict) else output[0])
        return None, None, None

    def _isolating(self, batch: Tensors) -> Inputs:
        sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
        inputs = isolating(batch, self.model, self.model_wrapped if sharded else None)
        if "cu_seq_lens_q" in inputs and self.args.n_gpu > 1:
            raise UsageError(
                "DataParallel would cut the document lengths that flash attention needs in two. "
                "Start one process for each GPU, with torchrun."
            )
        return inputs

    def _check_ranks(self) -> None:
        """Refuse a stream unless it gives one batch to the processes of each copy of the model."""
        stream, args = self.train_dataset.stream, self.args
        replicas = self._replicas()
        replica = args.process_index // (args.world_size // replicas)
        if (stream.rank, stream.world_size) != (replica, replicas):
            raise UsageError(
                f"The Trainer has {args.world_size} processes and a data-parallel size of "
                f"{replicas}. Each copy of the model needs rows of its own, the same on all its "
                f"processes, but the stream was made for rank {stream.rank} of "
                f"{stream.world_size}. Make it after the TrainingArguments, with "
                f"rank=args.process_index // {args.world_size // replicas} and "
                f"world_size={replicas}."
            )

    def _replicas(self) -> int:
        """Count the copies of the model. Under tensor parallelism, neighbouring ranks share one."""
        args = self.args
        if not hasattr(self, "get_total_train_batch_size"):  # as in transformers 4.50
            return int(args.world_size // (getattr(args, "tp_size", 0) or 1))
        rows = args.train_batch_size * args.gradient_accumulation_steps
        return int(self.get_total_train_batch_size(args) // rows)

    def _check_batch_size(self) -> None:
        stream, args = self.train_dataset.stream, self.args
        parts = args.gradient_accumulation_steps * stream.world_size
        expected = args.train_batch_size * parts
        if expected not in (sizes := dict.fromkeys(stream.batch_sizes.values())):
            raise UsageError(
                f"The stream's batch_size is {', then '.join(map(str, sizes))}, but an optimiser "
                f"step takes {expected} rows: {args.train_batch_size} a device, times "
                f"{args.gradient_accumulation_steps} accumulation steps, times "
                f"{stream.world_size} ranks. Make them equal."
            )


class _MicroBatches(IterableDataset):
    """The inputs of each forward pass. The Trainer asks for those of one step at a time."""

    def __init__(self, trainer: StreamTrainer) -> None:
        self._trainer = trainer

    def __iter__(self) -> Iterator[Inputs]:
        trainer = self._trainer
        stream, parts = trainer.train_dataset.stream, trainer.args.gradient_accumulation_steps
        step, order = trainer.stream_step, None
        self._check_accumulation(stream, step, parts)
        while stream.steps is None or step < stream.steps:
            if order is not stream.order_key:  # at first, and after a callback's `skip`
                order, batches = stream.order_key, self._batches(step)
            batch, step = next(batches), step + 1
            stream.seek(step)
            for part in micro_batches(batch, len(batch["input_ids"]) // parts):
                yield self._inputs(part)

    def _check_accumulation(self, stream: TokenStream, step: int, parts: int) -> None:
        stop = step + self._trainer.args.max_steps - self._trainer.state.global_step
        for first in [step, *(first for first in stream.batch_sizes if step < first < stop)]:
            if (rows := stream.batch_size_at(first) // stream.world_size) % parts:
                raise UsageError(
                    f"From step {first:,} on, a rank's batch of {rows} rows cannot be split into "
                    f"{parts} accumulation steps. Change one of them."
                )

    def _batches(self, step: int) -> Iterator[Tensors]:
        args = self._trainer.args
        loader = DataLoader(
            self._trainer.train_dataset._copy_at(step),
            batch_size=None,
            num_workers=args.dataloader_num_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            pin_memory=args.dataloader_pin_memory and torch.cuda.is_available(),
            generator=torch.Generator(),  # or it draws from the one that dropout uses
        )
        batches: Iterator[Tensors] = iter(loader)
        return batches

    def _inputs(self, batch: Tensors) -> Inputs:
        trainer = self._trainer
        if "position_ids" in batch:  # a mask is far cheaper to make on the device than to send
            batch = trainer._prepare_input(batch)
        inputs = labelled(batch, trainer.model_accepts_loss_kwargs)
        if "shift_labels" in inputs:
            # Older Trainers divide the loss by a count of `labels`. Models shift the first label
            # away, so the row's last target can be counted there.
            inputs["labels"] = inputs["shift_labels"].roll(1, dims=1)
        return inputs | trainer._isolating(batch)


class _Evaluation(IterableDataset):
    """One pass over held-out batches, with sums by source. Dividing comes last, over all ranks."""

    def __init__(self, batches: EvalBatches | TokenStream, size: int) -> None:
        self._batches, self._size = batches, size
        self._sums = torch.zeros(len(batches.sources), 3, dtype=torch.float64)
        self.rows = 0

    @classmethod
    def of(cls, data: Any, trainer: StreamTrainer) -> "_Evaluation | None":
        """Check and wrap held-out batches. Return None for an ordinary dataset."""
        batches = data.stream if isinstance(data, TorchStream) else data
        if not isinstance(batches, EvalBatches | TokenStream):
            return None
        if isinstance(batches, TokenStream) and batches.steps is None:
            raise UsageError(
                "The eval_dataset runs for ever. Pass tokenmill.eval_batches(...), which gives "
                "every target once."
            )
        stream = trainer.train_dataset.stream
        if (batches.rank, batches.world_size) not in ((0, 1), (stream.rank, stream.world_size)):
            raise UsageError(
                f"The eval_dataset is that of rank {batches.rank} of {batches.world_size}, but "
                f"this is rank {stream.rank} of {stream.world_size}. Pass the training stream's."
            )
        by_default = isinstance(batches, EvalBatches) and batches._boundaries_by_default
        if by_default and stream.boundaries and not batches.boundaries:
            raise UsageError(
                "The model is trained with document boundaries, but would be evaluated without. "
                "Pass boundaries=True to eval_batches, or False if you mean that."
            )
        if trainer.compute_metrics is not None:
            raise UsageError(
                "A StreamTrainer keeps no logits of these batches, so compute_metrics would never "
                "be called. Leave it out, or evaluate on an ordinary dataset."
            )
        batches = copy.copy(batches)
        batches._has_rank = True  # sums over ranks are right even if all read every row
        return cls(batches, trainer.args.eval_batch_size)

    def __iter__(self) -> Iterator[Tensors]:
        for step in range(len(self._batches)):
            yield from micro_batches(as_tensors(self._batches[step]), self._size)

    def add(self, batch: Tensors, logits: torch.Tensor) -> None:
        targets = labelled(batch, shift_labels=True)["shift_labels"]
        nats = cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none")
        sizes = batch.get("bytes", torch.zeros_like(targets))
        by_token = nats.view_as(targets), targets != IGNORE, sizes
        by_row = torch.stack([values.sum(1).cpu().double() for values in by_token], dim=1)
        self._sums.index_add_(0, batch["source"].cpu(), by_row)
        self.rows += len(targets) * self._batches.world_size

    def metrics(self, prefix: str) -> dict[str, float]:
        """Add up the ranks' sums and divide. Ranks that hold the same rows cancel out."""
        sums = torch.tensor(gather_object([self._sums.tolist()]), dtype=torch.float64).sum(0)
        names = [prefix, *(f"{prefix}_{source}" for source in self._batches.sources)]
        metrics = {}
        for name, row in zip(names, [sums.sum(0), *sums], strict=True):
            nats, targets, size = row.tolist()
            if targets:
                metrics[f"{name}_loss"] = nats / targets
            if size:
                metrics[f"{name}_bits_per_byte"] = nats / math.log(2) / size
        return metrics


class _SaveState(TrainerCallback):
    def __init__(self, trainer: StreamTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._trainer.train_dataset.stream.seek(self._trainer.stream_step)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        folder = os.path.join(args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")
        if args.should_save and os.path.isdir(folder):
            saved = self._trainer.train_dataset.state_dict(self._trainer.stream_step)
            storage.write_bytes(os.path.join(folder, STATE_FILE), json.dumps(saved).encode())
