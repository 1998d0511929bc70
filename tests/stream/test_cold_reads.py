"""Local data that is slow to read. The clock is simulated, so nothing here is timed."""

import threading

import numpy as np
import pytest

from tests.support.array_tokens import ArrayTokens
from tests.support.streams import EOS, plain
from tokenmill import TokenStream
from tokenmill.formats.protocol import Tokens
from tokenmill.storage import read_ahead

LENGTHS = np.random.default_rng(0).integers(1, 40, 4000)


class Disk(ArrayTokens):
    """A read waits `latency` seconds, unless it was hinted and hints work."""

    gather = Tokens.gather

    def __init__(self, monkeypatch, latency, hints_work):
        super().__init__(np.arange(LENGTHS.sum()), LENGTHS, eos_id=EOS)
        self.latency, self.hints_work, self.now = latency, hints_work, 0.0
        self.hinted, self.waits, self.on_threads = set(), 0, 0
        self._state = threading.local()
        monkeypatch.setattr(read_ahead, "perf_counter", lambda: self.now)
        monkeypatch.setattr(read_ahead, "thread_time", lambda: 0.0)
        monkeypatch.setattr(read_ahead, "_net_preemptions", lambda: 0)
        on_threads = read_ahead._on_threads

        def watched(read, first, stop):
            def in_flight(first, stop):
                self._state.in_flight = True
                read(first, stop)
                self._state.in_flight = False

            on_threads(in_flight, first, stop)

        monkeypatch.setattr(read_ahead, "_on_threads", watched)

    def prefetch(self, start, stop):
        self.hinted.add((start, stop))

    def read_into(self, out, start):
        super().read_into(out, start)
        if getattr(self._state, "in_flight", False):
            self.on_threads += 1
        elif self.latency and not (self.hints_work and (start, start + len(out)) in self.hinted):
            self.now += self.latency
            self.waits += 1


def read(tokens, steps=range(40), **options):
    stream = TokenStream(tokens, 16, 32, **options)
    return [plain(stream[step]) for step in steps]


OPTIONS = [
    {},
    {"boundaries": True},
    {"shuffle": "offsets"},
    *({"packing": name} for name in ("best-fit", "documents", "windows")),
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_each_kind_of_disk_is_read_in_its_own_way_and_gives_the_same_batches(monkeypatch, options):
    expected = read(warm := Disk(monkeypatch, 0, True), **options)
    assert not warm.hinted and not warm.on_threads

    assert read(ssd := Disk(monkeypatch, 100e-6, True), **options) == expected
    assert ssd.waits < 20 and not ssd.on_threads

    for latency, most_waits in ((2e-3, 20), (200e-6, 300)):
        assert read(network := Disk(monkeypatch, latency, False), **options) == expected
        assert network.waits < most_waits and network.on_threads > 900


def test_rows_are_hinted_steps_before_they_are_read_but_not_past_the_last(monkeypatch):
    disk = Disk(monkeypatch, 100e-6, True)
    stream = TokenStream(disk, 16, 32, epochs=0.05)
    stream[0]
    hinted = {start for start, _ in disk.hinted}
    assert hinted == {start for batch in stream for start in batch["input_ids"][:, 0].tolist()}
    assert len(stream) == 7


def test_a_worker_that_takes_every_third_step_has_those_hinted(monkeypatch):
    disk = Disk(monkeypatch, 100e-6, True)
    stream = TokenStream(disk, 16, 4)
    for step in (20, 23, 26):
        stream[step]
    hinted = {start for start, _ in disk.hinted}
    starts = {n: {place.spans[0].start for place in stream.locate(n)} for n in range(40, 60)}
    assert [step for step in starts if starts[step] & hinted] == [41, 44, 47, 50, 53, 56, 59]


def test_hints_stop_once_the_data_is_in_the_page_cache(monkeypatch):
    disk = Disk(monkeypatch, 2e-3, False)
    stream = TokenStream(disk, 16, 32)
    stream[0]
    disk.latency = 0
    for step in range(1, 40):
        stream[step]
    disk.hinted.clear()
    disk.on_threads = 0
    stream[40], stream[41]
    assert not disk.hinted and not disk.on_threads


def test_a_read_that_fails_ahead_of_time_is_the_error_of_its_own_step(monkeypatch):
    disk = Disk(monkeypatch, 2e-3, False)
    stream, healthy = TokenStream(disk, 16, 32, shuffle=False), disk.read_into

    def read_into(out, start):
        if start == 3 * 32 * 16:
            raise OSError("a bad sector")
        healthy(out, start)

    disk.read_into = read_into
    assert [stream[step]["input_ids"][0, 0] for step in range(3)] == [0, 512, 1024]
    with pytest.raises(OSError, match="bad sector"):
        stream[3]
