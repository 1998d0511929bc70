"""Isolation, judged by logits. `.ci/full` runs this on the oldest transformers, and on 4.57 too."""

from itertools import pairwise

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("accelerate")

import transformers  # noqa: E402

from tests.support.streams import counting  # noqa: E402
from tokenmill import UsageError  # noqa: E402
from tokenmill.stream.pytorch import TorchStream  # noqa: E402
from tokenmill.stream.trainer import StreamTrainer, hf_inputs  # noqa: E402

OLDEST = transformers.__version__.startswith("4.50")
SIZES = {
    "vocab_size": 300,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.5,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
OWN_SIZES = {
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "qwen2_moe": {"num_experts": 4, "moe_intermediate_size": 8, "num_experts_per_tok": 2},
}


def tiny(kind="llama", attention="sdpa", **sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | OWN_SIZES.get(kind, {}) | sizes)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def packed(packing="best-fit", **options):
    tokens = counting(19 * 12, lengths=[5, 9, 2, 3] * 12, eos_id=299)
    return TorchStream(tokens, 16, 4, packing=packing, boundaries=True, **options)


def assert_isolated(model, batch, logits, tolerance=1e-3):
    """Each document has the logits that it gets alone."""
    ids, edges = batch["input_ids"].flatten(), batch["cu_seqlens"].tolist()
    alone = [model(ids[None, a:b]).logits[0] for a, b in pairwise(edges)]
    real = batch["document_ids"].flatten() >= 0
    assert (logits.flatten(0, 1) - torch.cat(alone))[real].abs().max() < tolerance


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("packing", ["best-fit", "concat"])
def test_hf_inputs_keeps_documents_apart_without_knowing_the_model(attention, packing):
    model, batch = tiny(attention=attention), next(iter(packed(packing)))
    inputs = {name: value.to("cpu") for name, value in hf_inputs(batch).items()}
    assert_isolated(model, batch, model(**inputs).logits)
    with pytest.raises(AssertionError):
        assert_isolated(model, batch, model(batch["input_ids"]).logits)


@pytest.mark.parametrize(
    "kind", ["llama", *(pytest.param(k, marks=pytest.mark.full) for k in ("gpt_neox", "qwen2_moe"))]
)
def test_given_the_model_it_is_isolated_and_left_as_it_was(kind):
    model, batch = tiny(kind).train(), next(iter(packed()))
    model.lm_head.eval() if kind == "llama" else None
    modes, generator = [each.training for each in model.modules()], torch.get_rng_state()
    inputs = hf_inputs(batch, model=model)
    assert modes == [each.training for each in model.modules()]
    assert torch.equal(generator, torch.get_rng_state())
    assert_isolated(model, batch, model(**inputs).logits)


@pytest.mark.full
@pytest.mark.parametrize(("kind", "sizes"), [("gpt2", {}), ("mistral", {"sliding_window": 4})])
def test_models_that_the_oldest_release_cannot_isolate_are_refused_there(kind, sizes):
    model, batch = tiny(kind, **sizes), next(iter(packed()))
    if OLDEST:
        with pytest.raises(UsageError, match="Upgrade transformers"):
            hf_inputs(batch, model=model)
    else:
        assert_isolated(model, batch, model(**hf_inputs(batch, model=model)).logits)


@pytest.mark.full
def test_a_recurrent_model_is_refused_unless_each_document_has_its_row():
    model = tiny("rwkv", "eager", attention_hidden_size=16)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    with pytest.raises(UsageError, match='packing="documents"'):
        hf_inputs(next(iter(packed())), model=model)
    batch = next(iter(packed("documents")))
    assert "attention_mask" not in hf_inputs(batch, model=model)


def test_another_ignore_index_becomes_that_of_transformers():
    usual, other = (hf_inputs(next(iter(packed(ignore_index=n)))) for n in (-100, -1))
    assert all(torch.equal(usual[name], other[name]) for name in ("labels", "shift_labels"))


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_the_trainer_keeps_documents_apart_and_takes_the_mean_over_targets(tmp_path, attention):
    model, data, seen = tiny(attention=attention), packed(), []
    hook = model.register_forward_hook(lambda _, __, output: seen.append(output.logits.detach()))
    args = transformers.TrainingArguments(
        tmp_path,
        max_steps=1,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        learning_rate=0,
        use_cpu=True,
        report_to="none",
        save_strategy="no",
    )
    loss = StreamTrainer(model=model, args=args, train_dataset=data).train().training_loss
    hook.remove()
    batch, logits = next(iter(data)), torch.cat(seen)
    assert_isolated(model, batch, logits)
    expected = torch.nn.functional.cross_entropy(logits.transpose(1, 2), batch["targets"])
    assert loss == pytest.approx(expected.item(), rel=1e-5)
