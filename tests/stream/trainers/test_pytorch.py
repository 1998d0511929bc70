import io
import itertools
import subprocess
import sys
import threading

import pytest

torch = pytest.importorskip("torch")

from torch.utils.data import DataLoader  # noqa: E402
from torchdata.stateful_dataloader import StatefulDataLoader  # noqa: E402

from tests.support.array_tokens import ArrayTokens  # noqa: E402
from tests.support.streams import plain, three_sources, write_counting  # noqa: E402
from tokenmill import DataError, TokenStream, UsageError  # noqa: E402
from tokenmill.stream.pytorch import TorchStream  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")


def make(**options):
    return TorchStream(three_sources(), 4, {0: 6, 5: 12}, **options)


def expected(start, stop, **options):
    stream = TokenStream(three_sources(), 4, {0: 6, 5: 12}, **options)
    return [plain(stream[step]) for step in range(start, stop)]


def take(batches, count=None):
    return [plain(batch) for batch in itertools.islice(batches, count)]


def through_a_checkpoint(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_any_number_of_workers_gives_each_batch_once_in_order(workers):
    loader = DataLoader(make(epochs=1), batch_size=None, num_workers=workers)
    assert take(loader) == expected(0, 31)


def test_spawned_workers_read_files_from_a_loaded_state(tmp_path):
    data = TorchStream(write_counting(tmp_path / "a.bin", 999), 8, 4, dtype="uint16")
    data.load_state_dict(data.state_dict(7))
    loader = StatefulDataLoader(data, None, num_workers=2, multiprocessing_context="spawn")
    assert take(loader, 5) == [plain(data.stream[step]) for step in range(7, 12)]


@pytest.mark.parametrize("prefetch", [0, 3])
def test_a_state_counts_batches_handed_out_and_not_those_read_ahead(prefetch):
    data, resumed = make(prefetch=prefetch), make()
    assert take(data, 4) == expected(0, 4)
    resumed.load_state_dict(through_a_checkpoint(data.state_dict()))
    assert take(resumed, 3) == take(data, 3) == expected(4, 7)


def test_the_next_batches_are_read_before_they_are_asked_for():
    seen, changed = set(), threading.Condition()

    def note(starts):
        with changed:
            seen.update(starts)
            changed.notify()

    class Watched(ArrayTokens):  # how rows are shared out among these calls depends on timing
        def read_into(self, out, start):
            note([start])
            super().read_into(out, start)

        def gather(self, starts, out):
            note(starts.tolist())
            super().gather(starts, out)

    next(iter(TorchStream(Watched(range(99)), 4, 2, shuffle=False, prefetch=0)))
    assert seen == {0, 4}
    batches = iter(TorchStream(Watched(range(99)), 4, 2, shuffle=False, prefetch=2))
    next(batches)
    with changed:
        assert changed.wait_for(lambda: seen >= set(range(0, 24, 4)), timeout=30)


def test_a_program_that_ends_in_mid_iteration_ends_quietly():
    code = (
        "import torch\n"
        "from tests.support.array_tokens import ArrayTokens\n"
        "from tokenmill.stream.pytorch import TorchStream\n"
        "torch.callback = lambda: None\n"  # so the program's names outlive our modules
        "batches = iter(TorchStream(ArrayTokens(range(99)), 4, 2))\n"
        "next(batches)"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "Traceback" not in ended.stderr


def test_loading_a_state_in_mid_iteration_drops_what_was_read_ahead():
    data = make(weights={"a": 1})
    batches = iter(data)
    take(batches, 2)
    data.load_state_dict(make().state_dict(3), remix=True)
    assert take(batches, 2) == expected(3, 5, weights={0: None, 3: {"a": 1}})


def test_an_error_in_the_reading_thread_reaches_the_loop(tmp_path):
    data = TorchStream(write_counting(tmp_path / "a.bin", 999), 8, 4, dtype="uint16")
    (tmp_path / "a.bin").write_bytes(b"")
    with pytest.raises(DataError):
        next(iter(data))


@pytest.mark.parametrize("workers", [0, 3])
def test_a_stateful_loader_resumes_again_and_again(workers):
    state, seen = None, []
    for count in (1, 4, 0, 5, 3):
        loader = StatefulDataLoader(make(), batch_size=None, num_workers=workers)
        if state:
            loader.load_state_dict(state)
        seen += take(iter(loader), count)
        state = through_a_checkpoint(loader.state_dict())
    assert seen == expected(0, 13)


@pytest.mark.parametrize("every", [1, 3])
def test_a_stateful_loaders_state_resumes_on_other_ranks_and_workers(every):
    state, step = None, 0
    for world_size, workers in [(2, 2), (1, 3), (3, 0), (1, 1)]:
        place = {"rank": world_size - 1, "world_size": world_size}
        data = make(**place)
        if state:
            data.load_state_dict(state)
        loader = StatefulDataLoader(data, None, num_workers=workers, snapshot_every_n_steps=every)
        assert take(loader, 5) == expected(step, step + 5, **place)
        state, step = through_a_checkpoint(loader.state_dict()), step + 5


def test_under_a_plain_loader_with_workers_a_stale_state_is_refused():
    data = make()
    take(DataLoader(data, batch_size=None, num_workers=2), 5)
    with pytest.raises(UsageError, match=r"state_dict\(step\)"):
        data.state_dict()
    data.load_state_dict(data.state_dict(5))
    assert take(DataLoader(data, batch_size=None, num_workers=1), 2) == expected(5, 7)


def test_under_a_launcher_a_stream_with_no_process_group_is_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="init_process_group"):
        make()


def test_rank_and_world_size_come_from_the_group():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=4, world_size=6, store=FakeStore())
    try:
        assert take(make(), 2) == expected(0, 2, rank=4, world_size=6)
        evens = torch.distributed.new_group([0, 2, 4])
        assert take(make(group=evens), 2) == expected(0, 2, rank=2, world_size=3)
        with pytest.raises(UsageError, match="not in group"):
            make(group=torch.distributed.new_group([1, 3]))
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_persistent_workers_follow_a_seek_and_lose_nothing_that_they_read_ahead(kind):
    data = make(epochs=1)
    loader = kind(data, batch_size=None, num_workers=2, persistent_workers=True)
    assert take(loader, 3) == expected(0, 3)
    for step in (3, 30, 0):
        data.seek(step)
        assert take(loader, 5) == expected(step, min(step + 5, 31))
    data.load_state_dict(data.state_dict(2))
    with pytest.raises(UsageError, match="new DataLoader"):
        take(loader, 1)


@pytest.mark.parametrize(
    "how", [{}, {"num_workers": 2}, {"num_workers": 3, "persistent_workers": True}]
)
@pytest.mark.parametrize(("epochs", "steps"), [(1, 31), (2, 61)])
def test_a_finished_loader_resumes_at_its_end(how, epochs, steps):
    every = {"snapshot_every_n_steps": 4} if "persistent_workers" in how else {}
    loader = StatefulDataLoader(make(epochs=1), None, **how, **every)
    assert len(take(loader)) == len(loader) == 31
    resumed = StatefulDataLoader(make(epochs=epochs), None, **how, **every)
    resumed.load_state_dict(through_a_checkpoint(loader.state_dict()))
    if not (every and epochs == 1):  # there torchdata replays the last steps, as a first loop
        assert take(resumed) == expected(31, steps)
    with pytest.raises(UsageError, match=r"epochs.*seek\("):
        take(resumed)


@pytest.mark.parametrize(
    "how", [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}]
)
def test_a_second_loop_that_would_repeat_or_be_empty_is_refused_until_a_seek(how):
    loader = DataLoader(data := make(epochs=0.2), None, **how)
    assert take(loader) == expected(0, 8)
    with pytest.raises(UsageError, match=r"epochs.*seek\("):
        take(loader)
    data.seek(2)
    assert take(loader, 3) == expected(2, 5)
    if how:
        for again in (loader, data):
            with pytest.raises(UsageError, match="repeat"):
                take(again, 1)


def test_a_second_loop_after_a_resume_in_mid_run_is_refused():
    loader = StatefulDataLoader(make(epochs=0.2), None, num_workers=1)
    take(loader, 3)
    resumed = StatefulDataLoader(make(epochs=0.2), None, num_workers=1)
    resumed.load_state_dict(loader.state_dict())
    assert take(resumed) == expected(3, 8)
    with pytest.raises(UsageError, match="epochs"):
        take(resumed)


def test_a_finished_state_whose_skip_new_workers_would_lose_is_refused():
    data = make(epochs=1)
    data.skip(2, at=3)
    loader = StatefulDataLoader(data, None, num_workers=2)
    steps = len(take(loader))
    resumed = StatefulDataLoader(make(epochs=2), None, num_workers=2)
    resumed.load_state_dict(state := loader.state_dict())
    with pytest.raises(UsageError, match="on the dataset"):
        take(resumed, 1)
    (data := make(epochs=2)).load_state_dict(state)
    assert take(DataLoader(data, None, num_workers=2), 1) == [plain(data.stream[steps])]
    assert data.stream.skips == {3: 2}


def skipping(steps, at, n):
    stream = TokenStream(three_sources(), 4, {0: 6, 5: 12})
    stream.skip(n, at)
    return [plain(stream[step]) for step in steps]


@pytest.mark.parametrize("inner", [False, True])
def test_a_skip_in_mid_iteration_drops_what_was_read_ahead(inner):
    data = make()
    batches = iter(data)
    take(batches, 2)
    (data.stream if inner else data).skip(2)
    assert take(batches, 3) == skipping(range(2, 5), 2, 2) != expected(2, 5)


def test_a_skip_that_running_workers_would_miss_is_refused():
    data = make()
    loader = DataLoader(data, None, num_workers=1, persistent_workers=True)
    take(loader, 2)
    with pytest.raises(UsageError, match="would not skip"):
        data.skip(2, at=4)
    data.stream.skip(2, at=4)
    with pytest.raises(UsageError, match="they did not"):
        data.state_dict(2)
    data.seek(2)
    with pytest.raises(UsageError, match="new DataLoader"):
        take(loader, 1)
    assert take(DataLoader(data, None, num_workers=1), 4) == skipping(range(2, 6), 4, 2)


def test_workers_follow_a_growing_context_and_caps():
    options = {"context_size": {0: 2, 3: 8}, "batch_tokens": 16, "max_passes": 0.25}
    loader = DataLoader(TorchStream(three_sources(), **options), None, num_workers=2)
    batches = take(loader)
    assert batches == take(TokenStream(three_sources(), **options))
    assert [len(batch["targets"][0]) for batch in batches[2:4]] == [2, 8]


def test_a_stream_made_before_the_process_group_is_refused():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    early, whole = make(), make(rank=0, world_size=1)
    torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    try:
        with pytest.raises(UsageError, match="made before the 2 processes"):
            take(early, 1)
        assert take(whole, 1) == expected(0, 1, rank=0, world_size=1)
    finally:
        torch.distributed.destroy_process_group()
