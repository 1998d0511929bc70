"""`StreamDataLoader`: a `TokenStream` as a data loader of torchtitan 0.4.

torchtitan takes flat micro-batches of a fixed number of tokens. A step of the stream is cut into as
many of them as it fills, so with `batch_tokens` a step of the stream is an optimiser step, on any
number of ranks and at any context.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import grain.python as grain
import numpy as np
from torchtitan.components.data import DatasetBuildContext, TextCollator, TextSequence
from torchtitan.components.data.loader import BaseDataLoader

from tokenmill.errors import UsageError
from tokenmill.stream.batches import Batch, micro_batches
from tokenmill.stream.token_stream import TokenStream

_SET_BY_TORCHTITAN = {"rank", "world_size", "batch_size", "ignore_index"}
_PREFETCH = 2


class StreamDataLoader(BaseDataLoader):
    """A torchtitan loader. Set `config.dataloader = StreamDataLoader.Config(data=...)`."""

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        data: Any
        """The data to read, as `TokenStream` takes it."""
        batch_tokens: int | None = None
        """`training.num_tokens_per_train_step`. By default, a micro-batch on each rank."""
        options: dict[str, Any] = field(default_factory=dict)
        """Further keywords of `TokenStream`, such as `weights`, `split` or `context_size`."""
        skips: dict[int, int] = field(default_factory=dict)
        """`{at: n}`, for `TokenStream.skip`."""
        remix: bool = False
        """Whether a loaded state may have other sources or schedules than this config."""
        repeat: bool = True
        """False is one epoch. torchtitan's validator sets this."""

    def __init__(
        self,
        config: Config,
        *,
        dp_world_size: int,
        dp_rank: int,
        tokenizer: Any,
        max_context_length: int,
        num_tokens_per_microbatch: int,
    ) -> None:
        if taken := sorted(_SET_BY_TORCHTITAN.union(["batch_tokens"]) & config.options.keys()):
            raise UsageError(f"torchtitan decides {taken[0]}. Leave it out of options.")
        defaults: dict[str, Any] = {"context_size": max_context_length, "boundaries": True}
        if not config.repeat:
            defaults["epochs"] = 1
        self.stream = TokenStream(
            config.data,
            rank=dp_rank,
            world_size=dp_world_size,
            batch_tokens=config.batch_tokens or num_tokens_per_microbatch * dp_world_size,
            **defaults | config.options,
        )
        for at, n in config.skips.items():
            self.stream.skip(n, at)
        self.max_num_documents, self._remix = config.max_num_documents, config.remix
        self._size = num_tokens_per_microbatch
        self._given = 0  # tokens of this rank's part of the stream's next step
        self._check(tokenizer, max_context_length)
        context = DatasetBuildContext(
            tokenizer=tokenizer,
            max_context_length=max_context_length,
            num_tokens_per_microbatch=num_tokens_per_microbatch,
            read_options=grain.ReadOptions(),
            max_num_documents=config.max_num_documents,
            num_mtp_layers=config.num_mtp_layers,
        )
        self._collate = TextCollator.Config().build(context=context)

    def _check(self, tokenizer: Any, longest: int) -> None:
        stream = self.stream
        for context in stream.context_sizes.values():
            if context > longest or self._size % context:
                raise UsageError(
                    f"A context of {context:,} must be at most max_context_length ({longest:,}), "
                    f"and divide the {self._size:,} tokens of a micro-batch. Change one of them."
                )
        if (tokens := stream.tokens_before(1)) % (self._size * stream.world_size):
            raise UsageError(
                f"batch_tokens is {tokens:,}, which {stream.world_size} ranks cannot take in "
                f"micro-batches of {self._size:,}. Set it to training.num_tokens_per_train_step."
            )
        if tokenizer is not None and (stream.vocab_size or 0) > tokenizer.get_vocab_size():
            raise UsageError(
                f"The data has {stream.vocab_size:,} ids, but torchtitan's tokenizer has "
                f"{tokenizer.get_vocab_size():,}. Point hf_assets_path at the data's tokenizer."
            )

    def __iter__(self) -> Iterator[Any]:
        stream = self.stream
        for batch in stream._read_ahead(_PREFETCH):
            parts = micro_batches(batch, self._size // batch["input_ids"].shape[1])
            stream.seek(stream.step - 1)  # until its last micro-batch is given
            for part in parts[self._given // self._size :]:
                self._given += self._size
                if part is parts[-1]:
                    stream.seek(stream.step + 1)
                    self._given = 0
                yield self._collate([self._flat(part)])

    def _flat(self, batch: Batch) -> Any:
        ids = batch["input_ids"]
        positions = batch.get("position_ids", np.indices(ids.shape)[1]).ravel()
        padding = batch.get("document_ids", np.zeros_like(ids)).ravel() < 0
        documents = int((positions[~padding] == 0).sum())
        if documents > (self.max_num_documents or documents):
            raise UsageError(
                f"A micro-batch holds {documents:,} documents, and max_num_documents is "
                f"{self.max_num_documents:,}. Raise it."
            )
        return TextSequence(
            input_ids=ids.ravel(),
            labels=batch["targets"].ravel(),
            positions=positions,
            padding_mask=padding,
        )

    def state_dict(self) -> dict[str, Any]:
        """Return the state as one string, which a distributed checkpoint keeps whole."""
        within = [self._given, self._size, self.stream.world_size] if self._given else None
        return {"tokenmill": json.dumps({"stream": self.stream.state_dict(), "within": within})}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not state_dict:
            return
        if "tokenmill" not in state_dict:
            raise UsageError(
                "This checkpoint is from another data loader. To start the stream afresh, exclude "
                '"dataloader" from loading.'
            )
        saved = json.loads(state_dict["tokenmill"])
        given, *cut = saved["within"] or [0]
        if given and cut != [self._size, self.stream.world_size]:
            raise UsageError(
                "This checkpoint was saved within a step of the stream, so it resumes only with "
                f"{cut[1]} ranks and micro-batches of {cut[0]:,} tokens. To avoid that, set "
                "batch_tokens to training.num_tokens_per_train_step."
            )
        self.stream.load_state_dict(saved["stream"], self._remix)
        self._given = given
