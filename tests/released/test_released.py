import json
import re
from pathlib import Path

import pytest

import tokenmill
from tests.released import record

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(HERE.glob("[0-9]*")), ids=lambda folder: folder.name)
def release(request):
    return request.param, json.loads((request.param / "expected.json").read_text())


def test_its_dataset_opens_whole(release):
    folder, expected = release
    tokenmill.verify(folder / "data")
    assert len(expected["documents"]) == 4
    assert record.documents(folder / "data") == expected["documents"]


def test_its_recipe_builds_the_same_documents(release, tmp_path):
    folder, expected = release
    built = tokenmill.build(folder / "recipe.toml", tmp_path / "out", val_ratio=0.2)
    assert record.documents(built) == expected["documents"]
    tokenmill.TokenStream({"old": folder / "data", "new": built}, 16, 4)  # one tokenizer still


def test_its_states_continue_in_the_same_order(release):
    folder, expected = release
    streams = [record.open_stream(folder, n) for n in range(len(expected["streams"]))]
    saved = [*expected["streams"], expected["sparse"]]
    for stream, then in zip([*streams, record.open_sparse(folder)], saved, strict=True):
        stream.load_state_dict(then["state"])
        assert record.continuation(stream) == then["then"]


@pytest.mark.parametrize("folder", [p.parent for p in sorted(HERE.glob("*/view"))], ids=lambda p: p.name)
def test_its_columns_masks_views_and_growing_states_are_whole(folder, tmp_path):
    expected = json.loads((folder / "expected.json").read_text())["version 2"]
    for name in ("mix", "view"):
        tokenmill.verify(folder / name)
        assert record.contents(folder / name) == expected[name]
    tokenmill.build(folder / "mix.toml", tmp_path / "out", val_ratio=0.2)
    assert record.contents(tmp_path / "out") == expected["mix"]
    stream = record.open_growing(folder)
    stream.load_state_dict(expected["state"])
    assert record.continuation(stream) == expected["then"]


@pytest.mark.parametrize("folder", [p.parent for p in sorted(HERE.glob("*/pieces"))], ids=lambda p: p.name)
def test_its_pieces_own_columns_scorer_and_restricted_state_are_whole(folder, tmp_path):
    expected = json.loads((folder / "expected.json").read_text())["version 3"]
    for name in ("pages", "pieces"):
        tokenmill.verify(folder / name)
        assert record.contents(folder / name) == expected[name]
    assert record.held_out(folder) == expected["held out"]
    assert record.scores(folder, tmp_path / "view") == pytest.approx(expected["scores"], abs=2e-4)
    stream = record.open_restricted(folder)
    stream.load_state_dict(expected["state"])
    assert record.continuation(stream) == expected["then"]


def changed_on_purpose():
    return {line for line in (HERE / "changed.txt").read_text().splitlines() if line[0] != "#"}


def test_released_names_arguments_flags_and_configs_are_still_there_unless_listed():
    released = {
        line for path in HERE.glob("*/surface.txt") for line in path.read_text().splitlines()
    }
    assert released - set(record.surface()) == changed_on_purpose()


def test_each_argument_that_was_changed_on_purpose_is_in_the_changelog():
    changelog = (HERE.parents[1] / "CHANGELOG.md").read_text()
    for line in changed_on_purpose():
        argument = re.search(r"\((\w+)", line)[1]
        assert re.search(rf"`(--)?{argument.replace('_', '[_-]')}\b", changelog), line


def test_the_reference_lists_every_public_name_and_flag():
    reference = (HERE.parents[1] / "docs" / "reference.md").read_text()
    usages = {usage.split()[0]: usage for usage in re.split(r"\ntokenmill ", reference)[1:]}
    for line in record.surface():
        if match := re.fullmatch(r"tokenmill (\S+) (--\S+)", line):
            assert re.search(rf"{match[2]}(?![\w-])", usages[match[1]]), line
        elif re.fullmatch(r"tokenmill\.(sparse\.)?\w+", line):
            assert f"`{line.rpartition('.')[2]}" in reference, line
