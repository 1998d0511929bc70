"""A job of several processes whose context grows, killed in each phase."""

import numpy as np
import pytest

from tests.support.torchrun import finished, killed_after, printed_losses, torchrun

pytest.importorskip("torch")

JOB = """
import json, sys, time
from pathlib import Path
import torch, torch.distributed as dist
from tiny_gpt import tiny_gpt
from train_torch import save, train_step
from tokenmill.stream.pytorch import TorchStream

folder, out, wait_at = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo")
data = TorchStream(
    {name: folder / f"{name}.bin" for name in "ab"}, {0: 256, 5: "1k", 10: "4k"},
    batch_tokens=16384, weights={"a": 2, "b": 1}, dtype="uint16",
)
model = tiny_gpt(64, 4096)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
parts = {"model": model, "optimizer": optimizer, "data": data}
if (out / "checkpoint.pt").exists():
    for name, state in torch.load(out / "checkpoint.pt", weights_only=True).items():
        parts[name].load_state_dict(state)
wrapped = torch.nn.parallel.DistributedDataParallel(model)
for step, batch in zip(range(data.stream.step, 15), data):
    assert batch["input_ids"].shape[1] == (256, 1024, 4096)[step // 5]
    loss = train_step(wrapped, optimizer, data, batch, 4, "cpu")
    if dist.get_rank() == 0:
        print(json.dumps({"step": step, "loss": loss}), flush=True)
        time.sleep(600 * (step == wait_at))  # so that the kill falls in this phase
        if step % 2:
            save(out, **parts)
dist.destroy_process_group()
"""


@pytest.mark.full
def test_a_job_killed_in_each_phase_has_the_same_losses_on_other_processes(tmp_path):
    rng = np.random.default_rng(0)
    for name in "ab":  # the range of ids drifts, so that other rows would give another loss
        highest = rng.integers(2, 65, 2000).repeat(200)
        rng.integers(0, highest).astype("<u2").tofile(tmp_path / f"{name}.bin")
    (script := tmp_path / "job.py").write_text(JOB)
    unbroken = printed_losses(finished(torchrun(script, 1, tmp_path, tmp_path / "whole", -1)))

    runs = [
        killed_after(torchrun(script, processes, tmp_path, tmp_path / "broken", step), step)
        for processes, step in [(2, 3), (4, 7), (1, 12)]
    ]
    runs.append(printed_losses(finished(torchrun(script, 2, tmp_path, tmp_path / "broken", -1))))

    assert [(min(run), max(run)) for run in runs] == [(0, 3), (2, 7), (6, 12), (12, 14)]
    for run in runs:
        assert run == pytest.approx({step: unbroken[step] for step in run}, abs=1e-4)
