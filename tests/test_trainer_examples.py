"""The manual's examples that need more than the demo: the README's `Trainer`, and JAX."""

import importlib.util
import re
import shutil
import subprocess
import sys

import pytest

from tests.test_docs import ROOT, demo, environment  # noqa: F401

TINY_MODEL = """
from transformers import AutoModelForCausalLM, LlamaConfig
config = LlamaConfig(
    vocab_size=8192, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
)
model = AutoModelForCausalLM.from_config(config)
before = model.lm_head.weight.detach().clone()
"""
JAX_CHECK = """
assert train_step._cache_size() == 1
untrained = 0.1 * jax.random.normal(jax.random.key(0), table.shape)
assert loss(table, **arrays) < loss(untrained, **arrays)
"""


def example(page, word):
    blocks = re.findall(
        r"^```python notest\n(.*?)^```$", (ROOT / page).read_text("utf-8"), re.M | re.S
    )
    (code,) = (block for block in blocks if word in block)
    return code


@pytest.mark.full
@pytest.mark.skipif(not importlib.util.find_spec("accelerate"), reason="needs accelerate")
def test_the_readmes_first_example_trains_a_stock_trainer(demo, tmp_path):  # noqa: F811
    shutil.copytree(demo[0] / "tokenmill-demo" / "longcrawl", tmp_path / "data")  # read by default
    code = example("README.md", "Trainer(").replace("max_steps=1000", "max_steps=1")
    check = "assert not model.lm_head.weight.cpu().equal(before)"
    subprocess.check_call(
        [sys.executable, "-c", TINY_MODEL + code + check],
        cwd=tmp_path,
        env=environment(tmp_path) | {"HF_HUB_OFFLINE": "1"},
    )


@pytest.mark.full
@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_the_jax_example_learns_and_compiles_once(demo, tmp_path):  # noqa: F811
    subprocess.check_call(
        [sys.executable, "-c", example("docs/trainers.md", "jax.jit") + JAX_CHECK],
        cwd=demo[0],
        env=environment(tmp_path) | {"JAX_PLATFORMS": "cpu"},
    )
