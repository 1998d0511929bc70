"""The stream under the real accelerate and Lightning. A batch is known by its first id."""

import json

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.utils.data import DataLoader  # noqa: E402
from torchdata.stateful_dataloader import StatefulDataLoader  # noqa: E402

from tests.support.streams import counting  # noqa: E402
from tests.support.torchrun import finished, torchrun  # noqa: E402
from tokenmill import UsageError  # noqa: E402
from tokenmill.stream.pytorch import TorchStream  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def make(**options):
    """Eight steps an epoch."""
    return TorchStream(counting(8 * 4 * 8 + 1), 8, 4, shuffle=False, **options)


def step_of(batch):
    return int(batch["input_ids"][0, 0]) // 32


@pytest.fixture
def accelerator():
    accelerate = pytest.importorskip("accelerate")

    def fresh(stateful=False):
        accelerate.state.AcceleratorState._reset_state(True)
        accelerate.state.GradientState._reset_state()
        config = accelerate.DataLoaderConfiguration(use_stateful_dataloader=stateful)
        return accelerate.Accelerator(cpu=True, dataloader_config=config)

    yield fresh
    accelerate.state.AcceleratorState._reset_state(True)
    accelerate.state.GradientState._reset_state()


@pytest.mark.parametrize(("stateful", "workers"), [(False, 0), (True, 0), (True, 2)])
def test_a_prepared_loader_resumes_exactly_up_to_its_last_step(
    accelerator, tmp_path, stateful, workers
):
    seen = []
    for stop, epochs in [(1, 1), (4, 1), (7, 1), (8, 1), (11, 2)]:
        host, data = accelerator(stateful), make(epochs=epochs)
        loader = host.prepare(DataLoader(data, batch_size=None, num_workers=workers))
        if not stateful:
            host.register_for_checkpointing(data)
        if seen:
            host.load_state(tmp_path)
        for batch in loader:
            seen.append(step_of(batch))
            if len(seen) == stop:
                host.save_state(tmp_path)
                break
    assert seen == [*range(8), *range(3)]


def test_a_prepared_loader_loses_nothing_to_a_break_and_says_when_it_is_finished(accelerator):
    loader = accelerator().prepare(DataLoader(make(epochs=1), batch_size=None))
    assert [step_of(next(iter(loader))), *map(step_of, loader)] == [*range(8)]
    with pytest.raises(UsageError, match="all its 8 steps"):
        next(iter(loader))


def test_a_skip_under_accelerate_begins_after_the_batch_that_it_holds(accelerator):
    data = make()
    batches = iter(accelerator().prepare(DataLoader(data, batch_size=None)))
    seen = [step_of(next(batches))]
    with pytest.raises(UsageError, match="batches that it has given"):
        data.skip(3, at=1)
    data.skip(3)
    seen += [step_of(next(batches)) for _ in range(3)]
    assert seen == [0, 1, 5, 6] == [step_of(data.stream[step]) for step in range(4)]


TWO_RANKS = """
import json, pathlib, sys
from accelerate import Accelerator
from torch.utils.data import DataLoader
from tokenmill import UsageError
from tokenmill.stream.pytorch import TorchStream

folder, rows = pathlib.Path(sys.argv[1]), []
accelerator = Accelerator(cpu=True)
data = TorchStream(folder / "ids.npy", 8, 4, epochs=1)
accelerator.register_for_checkpointing(data)
try:
    next(iter(accelerator.prepare(DataLoader(data, batch_size=None))))
except UsageError as error:
    refusal = str(error)
for _, batch in zip(range(3), data):
    rows += batch["input_ids"][:, 0].tolist()
accelerator.save_state(folder / "state")
accelerator.wait_for_everyone()
data.seek(0)
accelerator.load_state(folder / "state")
rows += [row for batch in data for row in batch["input_ids"][:, 0].tolist()]
(folder / f"{accelerator.process_index}.json").write_text(json.dumps([refusal, rows]))
accelerator.wait_for_everyone()
"""


@pytest.mark.full
def test_on_two_ranks_prepare_is_refused_and_its_advice_gives_every_row_once(tmp_path):
    np.save(tmp_path / "ids.npy", np.arange(257, dtype=np.uint16))
    (tmp_path / "job.py").write_text(TWO_RANKS)
    finished(torchrun(tmp_path / "job.py", 2, tmp_path))
    (refusal, one), (_, other) = (json.loads((tmp_path / f"{n}.json").read_text()) for n in (0, 1))
    assert "Leave the loader out of prepare" in refusal
    assert sorted(one + other) == [*range(0, 256, 8)]


@pytest.fixture
def fit(tmp_path):
    """Train with Lightning, and return the steps of the batches that the model saw."""
    lightning = pytest.importorskip("pytorch_lightning")

    class Model(lightning.LightningModule):
        def __init__(self, estimates):
            super().__init__()
            self.layer, self.seen, self.estimates = torch.nn.Linear(1, 1), [], estimates

        def training_step(self, batch, index):
            self.seen.append(step_of(batch))
            return self.layer(torch.ones(1)).sum()

        def configure_optimizers(self):
            assert not self.estimates or self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), 0.1)

    def run(loader, start=None, estimates=False, **options):
        saver = lightning.callbacks.ModelCheckpoint(
            tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1, enable_version_counter=False
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="cpu", callbacks=[saver], **quiet, **options)
        checkpoint = start and tmp_path / f"step={start}.ckpt"
        trainer.fit(model := Model(estimates), loader, ckpt_path=checkpoint)
        return model.seen

    return run


LOADERS = {
    "itself": lambda data: data,
    "stateful": lambda data: StatefulDataLoader(data, None),
    "workers": lambda data: StatefulDataLoader(data, None, num_workers=2),
}


@pytest.mark.full
@pytest.mark.parametrize("epochs", [None, 1])
@pytest.mark.parametrize("loader", LOADERS.values(), ids=LOADERS)
def test_lightning_resumes_again_and_again(fit, loader, epochs):
    seen = []
    for start, stop in [(None, 3), (3, 4), (4, 8)]:
        seen += fit(loader(make(epochs=epochs)), start, max_steps=stop)
    assert seen == [*range(8)]


@pytest.mark.full
@pytest.mark.parametrize("loader", LOADERS.values(), ids=LOADERS)
def test_lightning_resumes_a_finished_run_and_its_own_second_epoch_is_refused(fit, loader):
    assert fit(loader(make(epochs=1)), max_epochs=1) == [*range(8)]
    assert fit(loader(make(epochs=1)), 8, max_epochs=1) == []
    assert fit(loader(make(epochs=1.5)), 8, max_epochs=2) == [*range(4)]
    with pytest.raises(UsageError, match="epochs"):
        fit(loader(make(epochs=1)), max_epochs=2)


@pytest.mark.full
def test_lightning_resumes_within_gradient_accumulation(fit):
    assert fit(make(), max_steps=2, accumulate_grad_batches=2) == [0, 1, 2, 3]
    assert fit(make(), 1, max_steps=3, accumulate_grad_batches=2) == [2, 3, 4, 5]


@pytest.mark.full
def test_lightning_set_ups_that_would_repeat_or_hang_are_refused(fit):
    assert fit(DataLoader(make(), None), max_steps=3) == [0, 1, 2]
    with pytest.raises(UsageError, match=r"data\.seek\(3\)"):
        fit(DataLoader(data := make(), None), 3, max_steps=5)
    data.seek(3)
    assert fit(DataLoader(data, None), 3, max_steps=5) == [3, 4]

    assert fit(make(epochs=1), max_epochs=1, estimates=True) == [*range(8)]
    with pytest.raises(UsageError, match="estimated_stepping_batches"):
        fit(LOADERS["workers"](make(epochs=1)), 3, max_epochs=1, estimates=True)
    with pytest.raises(UsageError, match="max_epochs=1"):
        fit(make(epochs=1), max_steps=9)
    with pytest.raises(TypeError, match="no length"):
        len(make())
