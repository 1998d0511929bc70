"""Jobs of several processes on the CPU, which meet on loopback."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

EXAMPLES = Path(__file__).parents[2] / "examples"


def torchrun(script, processes, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    local = ["--local-addr", "127.0.0.1", "--nproc-per-node", str(processes)]
    path = os.pathsep.join(filter(None, [str(EXAMPLES), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [*launcher, *local, script, *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": path},
    )


def finished(job):
    output, _ = job.communicate(timeout=600)
    assert job.returncode == 0
    return output


def printed_losses(text):
    lines = [json.loads(line) for line in text.splitlines() if line.startswith('{"step"')]
    return {line["step"]: line["loss"] for line in lines}


def killed_after(job, step):
    """Kill every process of the job once it has printed this step's loss. Give all its losses."""
    losses = {}
    try:
        while step not in losses:
            line = job.stdout.readline()
            assert line, "the job ended by itself"
            losses |= printed_losses(line)
    finally:
        for process in [*psutil.Process(job.pid).children(recursive=True), job]:
            process.send_signal(signal.SIGKILL)
        losses |= printed_losses(job.communicate()[0])
    return losses
