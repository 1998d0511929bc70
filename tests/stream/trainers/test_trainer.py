import contextlib
import dataclasses
import json
from importlib import import_module

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("accelerate")

from transformers import TrainerCallback, TrainingArguments  # noqa: E402

from tests.support.loading import small_tokenizer, two_sources  # noqa: E402, F401
from tests.support.streams import conversations, counting  # noqa: E402
from tests.support.torchrun import EXAMPLES, finished, killed_after, printed_losses, torchrun  # noqa: E402
from tokenmill import UsageError, eval_batches  # noqa: E402
from tokenmill.stream.pytorch import TorchStream  # noqa: E402
from tokenmill.stream.trainer import StreamTrainer, hf_inputs  # noqa: E402

SMALL = ["--context-size", "16", "--batch-size", "8", "--micro-batch", "2", "--save-every", "3"]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield import_module
    torch.set_num_threads(threads)


@pytest.fixture
def built(two_sources):  # noqa: F811
    return str(two_sources)


def logged_losses(history):
    return [entry["loss"] for entry in history if "loss" in entry]


@pytest.fixture
def train(example, tmp_path):
    """Train with the Trainer, and return the rows that the model saw."""

    def run(data, steps, checkpoint=None, remix=False, callbacks=None, **options):
        options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, **options}
        args = TrainingArguments(
            tmp_path, max_steps=steps, save_steps=2, use_cpu=True, report_to="none", **options
        )
        model, seen = example("tiny_gpt").tiny_gpt(300, 4, width=8), []
        model.transformer.wte.register_forward_pre_hook(lambda _, ids: seen.extend(ids[0].tolist()))
        trainer = StreamTrainer(model=model, args=args, train_dataset=data, callbacks=callbacks)
        trainer.train(checkpoint, remix=remix)
        return seen

    return run


def rows(data, steps):
    return [row for step in steps for row in data.stream[step]["input_ids"].tolist()]


def test_both_examples_compute_the_same_losses(example, built, tmp_path, capsys):
    arguments = [built, *SMALL, "--steps", "4", "--out"]
    example("train_torch").main([*arguments, str(tmp_path / "torch")])
    printed = capsys.readouterr().out
    plain = list(printed_losses(printed).values())
    trainer = example("train_trainer").main([*arguments, str(tmp_path / "trainer")])
    assert len(plain) == 4 and plain[-1] < plain[0]
    assert logged_losses(trainer.state.log_history) == pytest.approx(plain, abs=1e-4)
    assert list(json.loads(printed.splitlines()[-1])["validation"]) == ["code", "web"]


@pytest.mark.parametrize("shift_labels", [True, False])
def test_labels_are_shifted_once_and_keep_their_masks(example, shift_labels):
    data = counting(16 * 9, lengths=[5, 9, 2] * 9, eos_id=299)
    batch = next(iter(TorchStream(data, 8, 4, packing="documents")))
    model = example("tiny_gpt").tiny_gpt(300, 8, width=8)
    output = model(**hf_inputs(batch, shift_labels))
    kept = slice(None) if shift_labels else slice(-1)
    expected = torch.nn.functional.cross_entropy(
        output.logits[:, kept].transpose(1, 2), batch["targets"][:, kept]
    )
    assert (batch["targets"] == -100).any()
    assert output.loss.item() == pytest.approx(expected.item(), abs=1e-6)


def test_the_trainer_resumes_a_ramp_with_other_workers(train):
    def data():
        return TorchStream(counting(299), 4, {0: 2, 2: 4})

    assert train(data(), 4, dataloader_num_workers=2) == rows(data(), range(4))
    assert train(data(), 7, True) == rows(data(), range(4, 7))


def test_the_trainer_resumes_with_another_micro_batch(train):
    def data():
        return TorchStream(counting(299), 4, 4)

    train(data(), 2)
    whole = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 1}
    assert train(data(), 4, True, **whole) == rows(data(), range(2, 4))


def test_the_trainer_checks_the_checkpoints_data_and_can_remix(train):
    first = TorchStream({"a": counting(99)}, 4, 4)
    first.seek(10)
    train(first, 2)
    more = TorchStream({"a": counting(99), "b": counting(99, 100)}, 4, 4)
    with pytest.raises(UsageError, match="remix=True"):
        train(more, 4, True)
    seen = train(more, 4, True, remix=True)
    assert sorted(row for row in seen if row[0] < 100) == sorted(rows(first, [12]))


def test_the_trainer_gets_whole_conversations_with_labels_in_line(example, tmp_path):
    chat = conversations([4, 3, 7, 5] * 9, np.arange(171) % 2)
    chat.info = dataclasses.replace(chat.info, eos_id=299)
    args = TrainingArguments(tmp_path, max_steps=2, per_device_train_batch_size=4, use_cpu=True)
    model = example("tiny_gpt").tiny_gpt(300, 16, width=8)
    data = TorchStream(chat, 8, 4, packing="documents")
    inputs = next(iter(StreamTrainer(model, args, train_dataset=data).get_train_dataloader()))
    ids, labels = inputs["input_ids"][:, 1:], inputs["labels"][:, 1:]
    assert labels.tolist() == ids.where((ids % 2 == 1) & (ids != 299), -100).tolist()
    assert "position_ids" in inputs


def test_a_checkpoint_with_no_state_is_refused_until_the_stream_seeks(train, tmp_path):
    train(TorchStream(counting(299), 4, 4), 2)
    (tmp_path / "checkpoint-2" / "stream_state.json").unlink()
    data = TorchStream(counting(299), 4, 4)
    with pytest.raises(UsageError, match=r"data\.seek\(2\)"):
        train(data, 3, True)
    data.seek(2)
    assert train(data, 3, True) == rows(data, [2])


@pytest.mark.parametrize(("rank", "world_size"), [(2, 4), (0, 1), (0, 2), (1, 2)])
def test_the_ranks_of_one_replica_must_get_the_same_rows(
    example, tmp_path, monkeypatch, rank, world_size
):
    """This is process 2 of 4, and so in the second of two tensor-parallel replicas."""
    args = TrainingArguments(tmp_path, max_steps=1, per_device_train_batch_size=2, use_cpu=True)
    monkeypatch.setattr(TrainingArguments, "world_size", 4)
    monkeypatch.setattr(TrainingArguments, "process_index", 2)
    monkeypatch.setattr(StreamTrainer, "get_tp_size", lambda _: 2, raising=False)

    def set_up(trainer, real=StreamTrainer.create_accelerator_and_postprocess):
        real(trainer)  # which would look for real devices if it saw the size
        args.tp_size = 2  # where older releases keep it

    monkeypatch.setattr(StreamTrainer, "create_accelerator_and_postprocess", set_up)
    data = TorchStream(counting(299), 4, 2 * world_size, rank=rank, world_size=world_size)
    model = example("tiny_gpt").tiny_gpt(300, 4, width=8)
    refused = pytest.raises(UsageError, match="process_index // 2 and world_size=2")
    with contextlib.nullcontext() if (rank, world_size) == (1, 2) else refused:
        assert StreamTrainer(model, args, train_dataset=data).train_dataset is data


def test_a_batch_size_that_the_trainer_would_not_make_is_refused(train):
    with pytest.raises(UsageError, match="batch_size is 6, but an optimiser step takes 4"):
        train(TorchStream(counting(299), 4, 6), 2)


def test_the_trainer_follows_growth_caps_and_a_callbacks_skip_across_a_resume(train):
    def data():
        return TorchStream(counting(299), {0: 2, 3: 4}, batch_tokens=8, max_passes=0.25)

    class Skip(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 1:
                first.skip(2)

    first, planned = data(), data()
    planned.skip(2, at=1)
    seen = train(first, 2, callbacks=[Skip()], dataloader_num_workers=1)
    with pytest.raises(UsageError, match=f"max_steps={len(planned)},"):
        train(data(), 99, True)
    seen += train(data(), len(planned), True)
    assert 4 < len(planned) < 9 and first.stream.step == 0
    assert seen == rows(planned, range(len(planned))) != rows(data(), range(len(planned)))


def test_a_later_phase_that_accumulation_cannot_split_is_refused_at_the_start(train):
    with pytest.raises(UsageError, match="From step 50 on"):
        train(TorchStream(counting(299), {0: 1, 50: 4}, batch_tokens=4), 51)


def evaluating(example, built, folder, held_out, boundaries=None, **options):
    data = TorchStream(built, 16, 4, boundaries=boundaries)
    args = TrainingArguments(
        folder,
        max_steps=2,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=24,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        use_cpu=True,
        load_best_model_at_end=True,
        report_to="none",
        metric_for_best_model="all_loss" if isinstance(held_out, dict) else "web_loss",
    )
    model = example("tiny_gpt").tiny_gpt(data.stream.vocab_size, 16, width=8)
    return StreamTrainer(model, args, train_dataset=data, eval_dataset=held_out, **options)


def test_evaluation_gives_each_sources_loss_and_bits_per_byte(example, built, tmp_path):
    trainer = evaluating(example, built, tmp_path, eval_batches(built, 16, 64))
    trainer.train()
    (logged,) = (entry for entry in trainer.state.log_history if "eval_loss" in entry)
    sums = {}
    for source in ("code", "web"):
        (batch,) = eval_batches(built, 16, 2048, source)
        logits = trainer.model(torch.from_numpy(batch["input_ids"])).logits.transpose(1, 2)
        targets = torch.from_numpy(batch["targets"])
        nats = torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
        sums[f"eval_{source}"] = np.array([nats, (targets >= 0).sum(), batch["bytes"].sum()])
    for name, (nats, count, size) in {**sums, "eval": sum(sums.values())}.items():
        assert logged[f"{name}_loss"] == pytest.approx(nats / count, rel=1e-5)
        assert logged[f"{name}_bits_per_byte"] == pytest.approx(nats / np.log(2) / size, rel=1e-5)


def test_a_dict_of_streams_and_ordinary_datasets_is_evaluated(example, built, tmp_path):
    held_out = {
        "all": TorchStream(built, 16, 8, split="validation", epochs=0.2),
        "plain": [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}],
    }
    metrics = evaluating(example, built, tmp_path, held_out).evaluate()
    assert {"eval_all_loss", "eval_all_web_loss", "eval_plain_loss"} <= metrics.keys()
    assert "eval_all_bits_per_byte" not in metrics


def test_an_evaluation_that_cannot_be_right_is_refused_before_training(example, built, tmp_path):
    for held_out, options, message in [
        (TorchStream(built, 16, 4, split="validation"), {}, "runs for ever"),
        (eval_batches(built, 16, 4, rank=1, world_size=2), {}, "rank 1 of 2"),
        (eval_batches(built, 16, 4), {"compute_metrics": dict}, "compute_metrics"),
        (eval_batches(built, 16, 4), {"boundaries": True}, "boundaries=True"),
    ]:
        with pytest.raises(UsageError, match=message):
            evaluating(example, built, tmp_path, held_out, **options)


RECORDING_EXAMPLE = """
import pathlib, torch, train_torch

def recording(model, optimizer, data, batch, *rest, train_step=train_torch.train_step):
    name = f"{data.stream.step - 1}-{data.stream.rank}-of-{data.stream.world_size}.pt"
    torch.save(batch["targets"], pathlib.Path(__file__).with_name(name))
    return train_step(model, optimizer, data, batch, *rest)

train_torch.train_step = recording
train_torch.main()
"""


@pytest.mark.full
def test_a_torchrun_job_killed_on_two_processes_resumes_on_one(example, built, tmp_path, capsys):
    script = tmp_path / "recording.py"
    script.write_text(RECORDING_EXAMPLE)
    job = torchrun(script, 2, built, *SMALL, "--steps", 10**6, "--out", tmp_path / "a")
    before = killed_after(job, step=7)

    steps = len(before) + 6
    again = torchrun(script, 1, built, *SMALL, "--steps", steps, "--out", tmp_path / "a")
    after = printed_losses(finished(again))
    example("train_torch").main(
        [built, *SMALL, "--steps", str(steps), "--out", str(tmp_path / "b")]
    )
    unbroken = printed_losses(capsys.readouterr().out)

    assert 6 <= min(after) <= len(before)
    stream = TorchStream(built, 16, 8).stream
    for ranks, losses in [(2, before), (1, after)]:
        assert losses == pytest.approx({step: unbroken[step] for step in losses}, abs=1e-4)
        for step in losses:
            parts = [torch.load(tmp_path / f"{step}-{rank}-of-{ranks}.pt") for rank in range(ranks)]
            assert torch.cat(parts).tolist() == stream[step]["targets"].tolist()
    one, other = ((tmp_path / run / "stream_state.json").read_text() for run in "ab")
    assert one == other


@pytest.mark.full
def test_the_trainer_on_two_processes_is_not_sharded_twice(example, built, tmp_path):
    arguments = [built, *SMALL, "--steps", "6", "--out"]
    finished(torchrun(EXAMPLES / "train_trainer.py", 2, *arguments, tmp_path / "two"))
    alone = example("train_trainer").main([*arguments, str(tmp_path / "one")])
    saved = json.loads((tmp_path / "two" / "checkpoint-6" / "trainer_state.json").read_text())
    losses = logged_losses(alone.state.log_history)
    assert logged_losses(saved["log_history"]) == pytest.approx(losses, abs=1e-4)
