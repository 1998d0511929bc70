"""A real Ray cluster on loopback: a head that runs no tasks, and worker nodes to kill."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.s3 import free_ports

HOST = "127.0.0.2"  # Ray would swap 127.0.0.1 for the machine's outward address
ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
}


class Cluster:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))  # socket paths must be short
        port, closed = free_ports(2)
        # Even with usage statistics off, a head asks the clouds' metadata servers where it runs
        # unless it finds this file, and then reports that they are off. Neither may leave here.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        self._private = {
            "HOME": str(self.folder),
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{closed}/",
        }
        self.address = f"{HOST}:{port}"
        self.nodes = []
        head = ["--head", f"--port={port}", "--include-dashboard=false", "--num-cpus=0"]
        self._start(*head, f"--temp-dir={self.folder}")

    def add_node(self, *prefix):
        """`prefix` is a command that the node runs under."""
        return self._start(f"--address={self.address}", "--num-cpus=2", prefix=prefix)

    def _start(self, *flags, prefix=()):
        ray = Path(sys.executable).with_name("ray")
        common = [f"--node-ip-address={HOST}", "--disable-usage-stats", "--block"]
        common += ["--object-store-memory=200000000", "--min-worker-port=0", "--max-worker-port=0"]
        common += ["--dashboard-agent-listen-port=0"]
        log = self.folder / f"node-{len(self.nodes)}.log"
        with log.open("w") as output:
            node = subprocess.Popen(
                [*prefix, ray, "start", *flags, *common],
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | ENV | self._private | {"PYTHONUNBUFFERED": "1"},
            )
        self.nodes.append(node)
        deadline = time.monotonic() + 180
        while "Ray runtime started" not in log.read_text():
            assert node.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        return node

    def kill(self, node):
        if node.poll() is None:
            family = psutil.Process(node.pid)
            for process in [family, *family.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            node.wait()

    def close(self):
        for node in reversed(self.nodes):
            self.kill(node)
        shutil.rmtree(self.folder, ignore_errors=True)
