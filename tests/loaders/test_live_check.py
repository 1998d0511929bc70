"""`.ci/live`, run against the stand-in."""

import runpy
import sys
from pathlib import Path

import pytest

from tests.loaders.test_catalogue_text import REPOS, repo_files, repo_of
from tests.loaders.test_pythia_pile import pile  # noqa: F401 (a fixture)
from tests.support.token_files import write_llmc


@pytest.fixture
def live(hub, capsys, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "")
    monkeypatch.setenv("https_proxy", hub.url)  # so that nothing can leave this machine
    main = runpy.run_path(str(Path(__file__).parents[2] / ".ci" / "live"))["main"]

    def run(*names):
        status = main(list(names))
        print(out := capsys.readouterr().out, file=sys.stderr)  # shown if the test fails
        lines = (line.partition(":")[0].split() for line in out.splitlines())
        return status, {name: verdict for verdict, name in lines}

    return run


def test_gated_entries_and_those_with_no_data_are_skipped(hub, live):
    hub.add(repo_of("fineweb_2"), repo_files("fineweb_2"))
    hub.add(repo_of("starcoder"), repo_files("starcoder"), gated=True)
    verdicts = {"fineweb_2": "ok", "starcoder": "skipped", "token_bin": "skipped"}
    assert live(*verdicts) == (0, verdicts)


def test_a_missing_or_rearranged_repo_fails_and_the_rest_are_still_tried(hub, live):
    hub.add(repo_of("c4"), {"README.md": repo_files("c4")["README.md"]})
    hub.add(repo_of("pile"), repo_files("pile"))
    verdicts = {"dclm": "FAILED", "c4": "FAILED", "pile": "ok"}
    assert live(*verdicts) == (1, verdicts)


@pytest.mark.full
@pytest.mark.usefixtures("pile")
def test_every_entry_that_has_a_stand_in_gives_a_row(hub, live, tmp_path):
    write_llmc(tmp_path / "fineweb_train_000001", [list(range(1000))] * 40)
    hub.add(repo_of("fineweb_gpt2"), tmp_path)
    for name in REPOS:
        hub.add(repo_of(name), repo_files(name))
    names = [*REPOS, "fineweb_gpt2", "pythia_pile"]
    assert live(*names) == (0, dict.fromkeys(names, "ok"))
