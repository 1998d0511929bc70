import contextlib
import difflib
import json

import pytest

from tests.golden import cases


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    with contextlib.chdir(folder):
        cases.write_inputs()
    return folder


def _lines(result):
    return json.dumps(result, indent=1, sort_keys=True, ensure_ascii=False).splitlines()


@pytest.mark.parametrize("name", cases.CASES)
def test_the_result_is_the_recorded_one(name, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(inputs)
    expected = json.loads(cases.expected_file(name).read_text("utf-8"))
    assert expected
    found = cases.CASES[name](str(tmp_path / "out"))
    difference = difflib.unified_diff(
        _lines(expected), _lines(found), "recorded", "now", lineterm=""
    )
    assert found == expected, "\n".join(difference)
