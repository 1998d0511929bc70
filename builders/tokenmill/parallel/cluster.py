"""A pool that runs its calls as Ray tasks. Ray places them, and retries those of a lost node."""

import contextlib
import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar
from urllib.parse import urlsplit

from tokenmill import storage
from tokenmill.errors import NotFoundError, StorageError, TokenmillError, UsageError

T = TypeVar("T")

_RETRIES = 10
_CONNECT_SECONDS = 5
_PROBE_SECONDS = 120


@contextlib.contextmanager
def connect(address: str) -> Iterator[None]:
    """Join the cluster for the length of the block, unless this process has joined one."""
    try:
        import ray
    except ImportError:
        raise UsageError("--ray needs Ray. Install tokenmill with its `ray` extra.") from None
    if ray.is_initialized():
        yield
        return
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if url.port:  # Ray itself would go on trying for minutes
            socket.create_connection((url.hostname, url.port), _CONNECT_SECONDS).close()
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError) as error:
        raise StorageError(
            f"Cannot reach a Ray cluster at {address}: {error}. Start one with "
            "`ray start --head`, and pass the address that it prints."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def _look(probe: str, nonce: bytes, inputs: Sequence[str]) -> str | None:
    """Run on a node, and say which file it cannot see, if any."""
    try:
        if storage.read_bytes(probe) != nonce:
            return f"sees another file at {probe}"
    except NotFoundError:
        return f"cannot see the output folder ({storage.parent(probe)} is not there)"
    return next((f"cannot see the input {i}" for i in inputs if storage.stat(i) is None), None)


def check_nodes(work: str, inputs: Sequence[str] = ()) -> None:
    """Refuse a cluster in which some node cannot see the folder `work`, or one of `inputs`."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    probe, nonce = storage.join(work, "probe"), os.urandom(16)
    storage.write_bytes(probe, nonce)
    try:
        for node, answer in [
            (
                node["NodeManagerAddress"],
                ray.remote(_look)
                .options(
                    num_cpus=0,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
                )
                .remote(probe, nonce, inputs),
            )
            for node in nodes
        ]:
            try:
                problem = ray.get(answer, timeout=_PROBE_SECONDS)
            except ray.exceptions.RayError as error:
                problem = f"cannot run tokenmill ({str(error).strip().splitlines()[-1]})"
            if problem:
                raise StorageError(
                    f"The Ray node {node} {problem}. Every node needs the same tokenmill, and "
                    "the inputs and --out on a shared file system or in a bucket."
                )
    finally:
        storage.remove(probe)


def _attempt(function: Callable[..., T], *arguments: Any) -> T | TokenmillError:
    """Call `function`, and return a `TokenmillError` as a value, which Ray does not wrap."""
    try:
        return function(*arguments)
    except TokenmillError as error:
        return error


class RayPool:
    """Calls functions on the cluster. `shared` is sent once, and is the first argument of each."""

    def __init__(self, shared: object, workers: int | None) -> None:
        import ray

        self._ray, self._workers, self._shared = ray, workers, ray.put(shared)
        self._remote = ray.remote(_attempt).options(num_cpus=1, max_retries=_RETRIES)
        self.running: set[Any] = set()

    @property
    def slots(self) -> int:
        """Count the cluster's cores afresh, so that nodes which join later get work."""
        return self._workers or 2 * max(int(self._ray.cluster_resources().get("CPU", 0)), 1)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        reference = self._remote.remote(function, self._shared, *arguments)
        self.running.add(reference)
        future: Future[T] = Future()

        def settle(done: Future[T | TokenmillError]) -> None:
            self.running.discard(reference)
            if failure := done.exception():
                future.set_exception(
                    TokenmillError(
                        f"Ray gave up on a unit: {str(failure).strip().splitlines()[-1]} "
                        "Finished work is kept: run the same command again."
                    )
                )
            elif isinstance(result := done.result(), TokenmillError):
                future.set_exception(result)
            else:
                future.set_result(result)

        reference.future().add_done_callback(settle)
        return future


@contextlib.contextmanager
def ray_pool(shared: object, workers: int | None) -> Iterator[RayPool]:
    """Yield a pool on the connected cluster. Leaving the block cancels what is running."""
    import ray

    pool = RayPool(shared, workers)
    try:
        yield pool
    finally:
        for reference in list(pool.running):
            ray.cancel(reference, force=True)
