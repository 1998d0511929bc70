import json

import numpy as np
import pytest

import tokenmill
from tests.support.builds import encode, stored, write_jsonl
from tokenmill import UsageError


def test_ids_with_no_eos_are_refused_until_a_flag_settles_it(tmp_path, build, tok, docs):
    whole = encode(tok, docs)
    bare = [whole[0], *(ids[:-1] for ids in whole[1:])]
    path = write_jsonl(tmp_path / "ids.jsonl", bare, "input_ids")
    with pytest.raises(UsageError, match=r"--add-eos.*--no-eos"):
        build(inputs=path)
    assert stored(build("added", path, add_eos=True)) == whole
    assert stored(kept := build("kept", path, no_eos=True)) == bare
    assert tokenmill.open_tokens(kept).eos_id is None
    assert stored(build("copied", kept)) == bare


def test_an_added_eos_is_a_target_if_the_id_before_it_is(tmp_path, build):
    rows = [{"input_ids": [5, 6], "loss_mask": [0, 1]}, {"input_ids": [7], "loss_mask": [0]}]
    (path := tmp_path / "ids.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tokens = tokenmill.open_tokens(build(inputs=path, add_eos=True))
    assert (tokens[:].tolist(), tokens.mask[:].tolist()) == ([5, 6, 0, 7, 0], [0, 1, 1, 0, 0])


def test_packed_windows_need_no_eos(tmp_path, build):
    rows = np.arange(1, 41).reshape(5, 8).tolist()
    assert stored(build(inputs=write_jsonl(tmp_path / "ids.jsonl", rows, "input_ids"))) == rows


def test_add_eos_is_refused_where_it_can_do_nothing(tmp_path, build):
    with pytest.raises(UsageError, match="--add-eos applies to ids"):
        build(add_eos=True)
    path = write_jsonl(tmp_path / "ids.jsonl", [[1, 2]], "input_ids")
    with pytest.raises(UsageError, match="--tokenizer"):
        build(inputs=path, tokenizer=None, add_eos=True)
