import multiprocessing

import pytest


@pytest.fixture(autouse=True)
def no_workers_left():
    """End the DataLoader workers that a test leaves running.

    If the garbage collector finds their loader, it waits 5 s for each of them, on any thread of a
    later test. On a thread of the stand-in Hub, that makes requests time out.
    """
    before = set(multiprocessing.active_children())
    yield
    for worker in set(multiprocessing.active_children()) - before:
        worker.terminate()
        worker.join()
