"""Every `python` and `sh` block in the manual runs, page by page, beside the demo's output."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import chart

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("dataset_cards/*.md")),
]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# After stock `datasets` has streamed part of a Parquet file, a thread of pyarrow's may abort
# Python as it shuts down (datasets#7566). Such a page ends once its last example has passed.
STOCK_STREAM = re.compile(r"\bdatasets\.load_dataset\(.*streaming=True")
LEAVE_AT_ONCE = "import os; os._exit(0)"


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(scope="module")
def demo(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("demo")
    output = cli("demo", cwd=folder, env=os.environ | {"HF_HUB_OFFLINE": "1"}).stdout
    return folder, output


def environment(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    caches = {"HF_DATASETS_CACHE": tmp_path / "datasets", "TOKENMILL_CACHE_DIR": tmp_path / "cache"}
    return os.environ | {"PATH": path} | {key: str(value) for key, value in caches.items()}


def test_the_lines_that_the_demo_ends_with_work(demo, tmp_path):
    folder, output = demo
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    _, lines, last = output.rsplit("\n\n", 2)
    pages = re.findall(r"\S+\.html", last)
    assert len(pages) == 2 and all((folder / page).is_file() for page in pages)
    assert re.search(r"dedup removed [1-9]\d* documents.*\ndecontaminate removed [12] ", output)
    lines = lines.splitlines()
    assert len(lines) == 5
    for line in lines:
        assert subprocess.check_output(line, shell=True, cwd=tmp_path, env=environment(tmp_path))


def test_the_demo_leaves_other_folders_alone(cli, tmp_path):
    (tmp_path / "corpus.jsonl").write_text("mine")
    assert "other files" in cli("demo", "--out", tmp_path, status=2).stderr
    assert (tmp_path / "corpus.jsonl").read_text() == "mine"


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name)
def test_the_examples_run(page, demo, tmp_path):
    blocks = BLOCK.findall(page.read_text())
    if any("torch" in code for _, code in blocks):
        pytest.importorskip("torch")
    shutil.copytree(demo[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = [
        code if language == "python" else f"_shell(['bash', '-euo', 'pipefail', '-c', {code!r}])"
        for language, code in blocks
    ]
    if any(STOCK_STREAM.search(code) for _, code in blocks):
        script.append(LEAVE_AT_ONCE)
    (tmp_path / "page.py").write_text(
        "\n".join(["from subprocess import check_call as _shell", *script])
    )
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=environment(tmp_path),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page_and_ci_runs_its_test_command():
    readme = (ROOT / "README.md").read_text()
    assert set(re.findall(r"\]\((docs/[\w-]+\.md)\)", readme)) == set(
        map(name, ROOT.glob("docs/*.md"))
    )
    (command,) = re.findall(r"^.*\.venv/bin/pytest.*$", readme, re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()


def test_the_chart_shows_the_figures_of_the_benchmark_page():
    page = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    assert (ROOT / "docs" / "speed.svg").read_text("utf-8") == chart.draw(page)
