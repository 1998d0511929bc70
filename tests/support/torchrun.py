"""Jobs of several processes on the CPU, which meet on loopback."""

import os
import subprocess
import sys
from pathlib import Path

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
