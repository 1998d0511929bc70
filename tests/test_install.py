import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join([*prefix, *path.parent.relative_to(ROOT / top).parts])
        for top, prefix in (("builders", []), ("loaders", ["tokenmill", "loaders"]))
        for path in (ROOT / top).rglob("*.py")
    }
    assert set(listed) == found


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import tokenmill", {"numpy", "click"}),
        ("import tokenmill.cli.main", {"numpy", "pyarrow", "pydantic", "rich"}),
        ("from tokenmill import TokenStream, open_tokens", {"pyarrow", "tokenizers"}),
        ("from tokenmill import build", {"pandas", "ray"}),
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
