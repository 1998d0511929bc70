"""The manual's example of fine-tuning runs on TRL, whose batches hold just the stored targets."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import environment

PAGE = Path(__file__).resolve().parents[1] / "docs" / "chat.md"
CHECK = """
assert trainer.state.global_step == 4
for labels in next(iter(trainer.get_train_dataloader()))["labels"]:
    print("targets:", tokenizer.decode(labels[labels != -100]))
"""


@pytest.mark.full
@pytest.mark.skipif(not importlib.util.find_spec("trl"), reason="needs TRL")
def test_sft_trainer_trains_on_the_answers_alone(cli, tmp_path):
    text = PAGE.read_text("utf-8")
    build = re.search(r"^```sh\n(.*?)^```$", text, re.M | re.S)[1]
    train = re.search(r"^```python notest\n(.*?)^```$", text, re.M | re.S)[1]
    cli("demo", cwd=tmp_path)
    options = {"cwd": tmp_path, "env": environment(tmp_path), "text": True}
    subprocess.check_output(["bash", "-euc", build], **options)
    output = subprocess.check_output([sys.executable, "-c", train + CHECK], **options)
    targets = re.findall(r"^targets: (.*)", output, re.M)
    assert len(targets) == 8
    assert all(re.fullmatch(r"\d+\.<\|endoftext\|>", each) for each in targets), targets
