import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tokenmill import UsageError
from tokenmill.cli.main import app


def test_running_out_of_memory_is_a_message():
    code = (
        "import numpy, sys, tokenmill; from tokenmill.cli.main import main; "
        "tokenmill.list_loaders = lambda: numpy.empty(1 << 60, 'u1'); "
        "sys.argv[1:] = ['list']; main()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: Out of memory (Unable to allocate 1.00 EiB")


def test_no_line_of_the_help_is_cut_off(cli):
    text = cli("--help", env=os.environ | {"COLUMNS": "80"}).stdout
    lines = [line for line in text.partition("Prepare:")[2].splitlines() if line.startswith(" ")]
    assert len(lines) == len(app.commands) and all(re.search(r"\w\.$", line) for line in lines)


@pytest.mark.parametrize("name", app.commands)
def test_a_flag_of_one_value_is_refused_if_it_is_given_twice(name):
    for option in app.commands[name].params:
        first, last = option.opts[0], option.opts[-1]
        if first.startswith("-") and not (option.multiple or option.is_flag):
            with pytest.raises(UsageError, match=f"{first} is given 2 times"):
                app.main([name, first, "1", "data", f"{last}=2"], standalone_mode=False)


def test_a_value_that_looks_like_its_flag_is_no_repeat(tmp_path):
    with pytest.raises(UsageError, match="--tokens is '--tokens', not a count"):
        words = ["export", "data", "--format", "raw", "--out", str(tmp_path / "a.bin")]
        app.main([*words, "--tokens", "--tokens"], standalone_mode=False)


def test_a_commands_short_help_flag_works_and_lists_the_formats(cli):
    assert "raw, nanogpt, llmc" in cli("export", "-h").stdout


def test_build_lists_each_flag_once_under_a_title(capsys):
    app.main(["build", "--help"], standalone_mode=False)
    sections = dict(re.findall(r"(?m)^(\w[\w ]+):\n((?:  .*\n)+)", capsys.readouterr().out))
    flags = {title: re.findall(r"(?m)^  (--[\w-]+)", text) for title, text in sections.items()}
    declared = [one.opts[0] for one in app.commands["build"].params if one.opts[0][0] == "-"]
    assert [flag for own in flags.values() for flag in own] == declared
    assert "--prompt" in flags["Conversations"] and max(map(len, flags.values())) < 12


@pytest.mark.parametrize("words", [["dedup"], ["annotate", "--signals"]])
def test_a_command_with_compiled_loops_does_not_load_the_compiler_again(cli, tmp_path, words):
    data = Path(__file__).parents[1] / "released" / "0.2.0" / "data"
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    cli(*words, data, "--out", tmp_path / "first")  # which compiles the loops if need be
    imports = cli(*words, data, "--out", tmp_path / "view", env=environment).stderr
    assert "numba.core" in imports
    assert not [name for name in ("scipy.linalg", "awkward", "pandas") if name in imports]
