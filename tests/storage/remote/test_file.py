import io
import random
import time

import pytest

from tests.support.hub_repos import Sparse
from tokenmill import StorageError, storage
from tokenmill.storage.remote.file import READ_AHEAD

MB = 1 << 20
DATA = random.Random(0).randbytes(MB + 13) * 96


@pytest.fixture
def file(hub):
    hub.add("org/d", {"a.bin": Sparse(len(DATA), lambda start, stop: DATA[start:stop])})
    return storage.list_files("hf://datasets/org/d")[0]


def asked(hub):
    """Bytes requested, which is never less than were sent."""
    ranges = [r.range[6:].split("-") for r in hub.requests if r.kind == "cdn"]
    return sum(int(last) + 1 - int(first) for first, last in ranges)


def check(stream, start, size):
    stream.seek(start)
    same = stream.read(size) == DATA[start : start + size]
    assert same


def test_any_sequence_of_calls_gives_what_a_local_file_gives(hub, file):
    hub.chaos(0.1)
    rng, local = random.Random(0), io.BytesIO(DATA)
    with storage.open_read(file) as remote:
        for _ in range(250):
            size = rng.choice([0, 1, 100, 70_000, 900_000])
            call, *args = rng.choice(
                [
                    ("read", size),
                    ("read", size),
                    ("readline",),
                    ("seek", rng.randrange(len(DATA) + MB)),
                    ("seek", -size, 2),
                    ("seek", max(-size, -local.tell()), 1),
                ]
            )
            same = getattr(remote, call)(*args) == getattr(local, call)(*args)
            assert same and remote.tell() == local.tell()


@pytest.mark.parametrize("consumed", [1, 10, 60])
def test_stopping_early_wastes_at_most_a_tenth_and_one_buffer(hub, file, consumed):
    with storage.open_read(file) as stream:
        for start in range(0, consumed * MB, MB):
            check(stream, start, MB)
        time.sleep(0.1)
    assert consumed * MB < asked(hub) <= 1.1 * consumed * MB + READ_AHEAD


def test_a_glance_at_a_header_fetches_next_to_nothing(hub, file):
    with storage.open_read(file) as stream:
        check(stream, 0, 4)
        check(stream, 0, 1024)
    assert asked(hub) <= 1 << 16


def test_nothing_is_fetched_past_the_stop_until_it_is_read(hub, file):
    with storage.open_read(file, 5, 20 * MB + 5) as stream:
        check(stream, 5, 20 * MB)
        assert asked(hub) == 20 * MB
        check(stream, 20 * MB + 5, 100)
        assert asked(hub) <= 20.1 * MB


def test_the_download_goes_on_while_the_consumer_works(hub, file):
    with storage.open_read(file) as stream:
        for start in range(0, 4 * MB, MB):
            check(stream, start, MB)
        # Segments arrive in any order, so a total of bytes sent does not show that these have.
        ahead = [segment.download for segment in stream._held if segment.start < 8 * MB]
        deadline = time.monotonic() + 20
        while not all(download.done() for download in ahead):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        hub.fail(400, times=100)
        check(stream, 4 * MB, 4 * MB)
        with pytest.raises(StorageError, match="400"):
            stream.read()


@pytest.mark.parametrize("announced", [True, False])
def test_interleaved_columns_take_few_requests_and_little_waste(hub, file, announced):
    columns = [(2 * MB, 62 * MB), (75 * MB, 81 * MB)]
    with storage.open_read(file) as stream:
        if announced:
            storage.will_read(stream, columns)
        for step in range(60):
            check(stream, (2 + step) * MB, MB)
            if step % 10 == 0:
                check(stream, (75 + step // 10) * MB, MB)
    assert asked(hub) <= (66 * MB if announced else 1.2 * 66 * MB + READ_AHEAD)
    assert hub.count("cdn") <= 33
    assert hub.count("resolve") == 1


def test_near_ranges_share_a_request_and_far_ones_skip_the_gap(hub, file):
    near = [(start, start + 100_000) for start in range(0, 20 * MB, 105_000)]
    far = [(start, start + MB) for start in range(30 * MB, 90 * MB, 10 * MB)]
    with storage.open_read(file) as stream:
        storage.will_read(stream, near + far)
        for start, stop in near + far:
            check(stream, start, stop - start)
    assert asked(hub) <= 26.5 * MB
    assert hub.count("cdn") <= 25
