import contextlib
import json

import pytest

from tests.golden import cases


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    with contextlib.chdir(folder):
        cases.write_inputs()
    return folder


@pytest.mark.parametrize("name", cases.CASES)
def test_the_result_is_that_of_the_release(name, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(inputs)
    expected = json.loads(cases.EXPECTED.read_text())[name]
    assert expected
    assert cases.CASES[name](str(tmp_path / "out")) == expected
