"""States that released loaders saved continue with the rows that those releases gave."""

import json
import shutil
from itertools import islice
from pathlib import Path

import pytest

from tests.released import record_loaders
from tests.released.record_loaders import marks, open_loader
from tests.support.loading import copied

RECORDED = sorted(Path(record_loaders.__file__).parent.glob(f"*/{record_loaders.STATES}"))


@pytest.fixture(scope="module", params=RECORDED, ids=lambda path: path.parents[1].name)
def release(request, tmp_path_factory):
    """A copy, so that neither the place nor the times of the files are those recorded."""
    copy = tmp_path_factory.mktemp("released") / "copy"
    shutil.copytree(request.param.parents[1], copy, copy_function=shutil.copyfile)
    return copy, request.param.read_text()


@pytest.mark.parametrize("case", list(record_loaders.cases()))
def test_a_state_continues_in_its_order_and_can_be_saved_again(release, case):
    folder, recorded = release
    saved = json.loads(recorded)[case]
    first, second = open_loader(folder, case), open_loader(folder, case)
    first.load_state_dict(saved["state"])
    rows = iter(first)
    begun = marks(islice(rows, 2))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    rest = marks(rows)
    assert begun + rest == saved["then"].split()
    if "shuffled" not in case:  # the release's shuffle had a buffer, which its states leave out
        assert marks(second) == rest


@pytest.mark.parametrize("case", ["glob over a test file: plain", "masked: shuffled"])
def test_a_state_continues_in_a_copy_such_as_a_spawned_worker_gets(release, case):
    folder, recorded = release
    saved, rows = json.loads(recorded)[case], copied(open_loader(folder, case))
    rows.load_state_dict(saved["state"])
    assert marks(rows) == saved["then"].split()
