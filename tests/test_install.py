import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def test_the_wheel_holds_every_module_recipe_and_card(tmp_path):
    places = {
        "builders/tokenmill": "tokenmill",
        "loaders": "tokenmill/loaders",
        "dataset_cards": "tokenmill/dataset_cards",
    }
    for top in places:
        shutil.copytree(ROOT / top, tmp_path / top, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    wanted = {
        f"{place}/{path.relative_to(tmp_path / top)}"
        for top, place in places.items()
        for path in (tmp_path / top).rglob("*.*")
    }
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "."]
    subprocess.run(pip, cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wanted == {name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name}


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import tokenmill", {"numpy", "click"}),
        ("import tokenmill.cli.main", {"numpy", "pyarrow", "pydantic", "rich"}),
        ("from tokenmill import TokenStream, open_tokens", {"pyarrow", "tokenizers"}),
        ("from tokenmill import build", {"pandas", "ray", "pyarrow.compute"}),
        ("from tokenmill import export, merge, verify", {"pyarrow", "tokenizers", "loky"}),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_needed(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & (
        unwanted | {"datasets", "huggingface_hub", "torch", "transformers", "zarr"}
    )


@pytest.mark.full
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_the_demo_outside_the_checkout_without_torch(origin, tmp_path):
    def run(*words, **options):
        return subprocess.run(list(map(str, words)), cwd=tmp_path, text=True, **options)

    run(sys.executable, "-m", "venv", "env", check=True)
    pip, requirement = tmp_path / "env/bin/pip", f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone", check=True)
        run(pip, "wheel", "--quiet", "--no-deps", "./clone", check=True)
        (requirement,) = tmp_path.glob("tokenmill-*.whl")
    run(pip, "install", "--quiet", requirement, check=True)
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    output = run(
        "env/bin/tokenmill", "demo", env=offline, stdout=subprocess.PIPE, check=True
    ).stdout
    assert "gigatoken" in output
    recipe = "from tokenmill.recipes import load_recipe; load_recipe('gpt-u')"
    assert run("env/bin/python", "-c", recipe).returncode == 0
    assert (
        "No module named" in run("env/bin/python", "-c", "import torch", capture_output=True).stderr
    )
