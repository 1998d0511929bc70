"""A batch as the keywords of a Hugging Face model, with packed documents kept apart.

How to keep them apart depends on the model, its attention and the release of transformers. Most
models find documents in `position_ids`, but only without a cache. Flash attention needs their
lengths. Older models need a whole mask, and recurrent ones cannot do it at all. So where the model
is at hand, each way is tried on a few tokens, and the first that leaks nothing is used.
"""

import importlib
import importlib.util
import weakref
from collections.abc import Callable
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.utils import is_flash_attn_2_available, is_torch_greater_or_equal

from tokenmill.errors import UsageError
from tokenmill.stream.batches import IGNORE
from tokenmill.stream.trainers.pytorch import Tensors

Inputs = dict[str, Any]
Isolation = Callable[[Tensors, Any], Inputs]  # from a batch and a model, the keywords to add

_PROBE_LENGTH = 16
_MOST_LEAK = 0.1  # of what leaks with no boundary. Rounding alone moves a mixture of experts a bit.

_found: "weakref.WeakKeyDictionary[Any, tuple[Any, Isolation]]" = weakref.WeakKeyDictionary()


def hf_inputs(batch: Tensors, shift_labels: bool = True, *, model: Any = None) -> Inputs:
    """Turn a batch into the keywords of a causal language model, which shifts `labels` itself.

    So `labels` lines up with `input_ids`, and cannot hold a row's last target. `shift_labels` is
    `targets` under the name that spares it the shift, for models that take loss keywords.

    A batch with boundaries also gets what keeps its documents from attending to each other. With
    `model`, that is tested on the model once, and the tensors are moved to its device.
    """
    if model is None:
        inputs = labelled(batch, shift_labels)
        return inputs | _for_any_model(batch, shift_labels) if "position_ids" in batch else inputs
    device = next(model.parameters()).device
    batch = {name: tensor.to(device) for name, tensor in batch.items()}
    return labelled(batch, shift_labels) | isolating(batch, model)


def labelled(batch: Tensors, shift_labels: bool) -> Inputs:
    targets = batch["targets"].masked_fill(batch["targets"] < 0, IGNORE)
    labels = torch.cat([torch.full_like(targets[:, :1], IGNORE), targets[:, :-1]], dim=1)
    inputs = {"input_ids": batch["input_ids"], "labels": labels}
    if shift_labels:
        inputs["shift_labels"] = targets
    if "position_ids" in batch:
        inputs["position_ids"] = batch["position_ids"]
    return inputs


def isolating(batch: Tensors, model: Any, sharded: Any = None) -> Inputs:
    """Return the keywords that keep documents apart. `sharded` is an FSDP or DeepSpeed wrapper."""
    inner = next((each for each in model.modules() if isinstance(each, PreTrainedModel)), None)
    if inner is None or "position_ids" not in batch:
        return {}  # a model of the user's own has only `position_ids` to go by
    attention = inner.config._attn_implementation
    if inner not in _found or _found[inner][0] != attention:
        decoder = inner.base_model.forward if sharded is None else sharded
        _found[inner] = attention, _first_that_works(inner, decoder, batch["input_ids"].device)
    return _found[inner][1](batch, inner)


def _by_positions(batch: Tensors, model: Any) -> Inputs:
    is_flash = "flash" in (model.config._attn_implementation or "")
    return {"use_cache": False, **(_lengths(batch, int(batch["max_seqlen"])) if is_flash else {})}


def _lengths(batch: Tensors, longest: Any) -> Inputs:
    """Give flash attention the documents' lengths. Without them it handles only one row."""
    edges = batch["cu_seqlens"]
    return {
        "cu_seq_lens_q": edges,
        "cu_seq_lens_k": edges,
        "max_length_q": longest,
        "max_length_k": longest,
    }


def _by_mask(batch: Tensors, model: Any) -> Inputs:
    config = model.config.get_text_config()
    window = getattr(config, "use_sliding_window", True) and getattr(config, "sliding_window", None)
    if window and window < batch["input_ids"].shape[1]:
        return _refused(batch, model)  # our mask would replace the one that has the window
    return {"use_cache": False, "attention_mask": _mask(batch["position_ids"], model.dtype)}


def _mask(positions: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Make the additive attention mask, under which a token sees back to its position 0."""
    places = torch.arange(positions.shape[1], device=positions.device)
    distance = places[:, None] - places
    hidden = (distance < 0) | (distance > positions[:, None, :, None])
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)


def _refused(batch: Tensors, model: Any) -> Inputs:
    later_starts = (batch["position_ids"] == 0) & (batch["document_ids"] >= 0)
    if later_starts[:, 1:].any():
        raise UsageError(
            f"In this release of transformers, {type(model).__name__} lets a document see those "
            'before it in its row. Upgrade transformers, use packing="documents", which gives '
            "each its own row, or accept that and pass boundaries=False."
        )
    return {}


def _first_that_works(model: Any, decoder: Any, device: torch.device) -> Isolation:
    """Find a way to keep documents apart: change one, and see if the next one's outputs move."""
    half = _PROBE_LENGTH // 2
    places = torch.arange(_PROBE_LENGTH, device=device)
    ids = torch.stack([places, places.where(places >= half, places + _PROBE_LENGTH)])
    ids = (ids + 5) % model.config.get_text_config().vocab_size
    packed = {
        "input_ids": ids,
        "position_ids": (places % half).repeat(2, 1),
        "document_ids": (places // half).repeat(2, 1),
        "cu_seqlens": torch.arange(0, ids.numel() + 1, half, dtype=torch.int32, device=device),
        "max_seqlen": torch.tensor(half),
    }

    def leak(**keywords: Any) -> float:
        one, other = decoder(input_ids=ids, **keywords)[0][:, half:].float()
        return float((one - other).abs().mean())

    modes = {module: module.training for module in model.modules()}
    model.eval()  # or dropout would move the outputs too
    try:
        with torch.no_grad():
            allowed = _MOST_LEAK * leak()
            for way in (_by_positions, _by_mask):
                try:
                    if leak(position_ids=packed["position_ids"], **way(packed, model)) <= allowed:
                        return way
                except (IndexError, RuntimeError, TypeError, ValueError):
                    continue  # how models refuse a keyword, or a mask of four dimensions
            return _refused
    finally:
        for module, training in modes.items():
            module.training = training


def _for_any_model(batch: Tensors, takes_keywords: bool) -> Tensors:
    """Keep documents apart as this release's usual models need, using only tensors."""
    inputs = {"use_cache": torch.tensor(False)}
    masks = "transformers.masking_utils"
    reads_positions = (
        importlib.util.find_spec(masks)
        and hasattr(importlib.import_module(masks), "find_packed_sequence_indices")
        and is_torch_greater_or_equal("2.6")
    )
    if reads_positions:
        has_lengths = takes_keywords and "max_seqlen" in batch
        return inputs | _lengths(batch, batch["max_seqlen"]) if has_lengths else inputs
    if is_flash_attn_2_available():
        raise UsageError(
            "On this release of transformers, flash attention and the other kinds need different "
            "inputs to keep documents apart. Call hf_inputs(batch, model=model)."
        )
    return inputs | {"attention_mask": _mask(batch["position_ids"], torch.float32)}
