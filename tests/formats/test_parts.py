import pickle

import numpy as np
import pytest

from tests.support.token_files import all_documents, cut_into_parts, documents, flat, write_megatron
from tokenmill import DataError, inspect, open_tokens

DOCS = documents(200)
IDS = flat(DOCS)


def parted(tmp_path, cuts=(1000, 3000, 5000), **numbering):
    return cut_into_parts(write_megatron(tmp_path / "web", DOCS), cuts, **numbering)


@pytest.mark.parametrize(("first", "total"), [(0, 3), (0, 4), (1, 4)])
@pytest.mark.parametrize("name", ["", "web", "web.idx", "web-*.bin", "*"])
def test_parts_that_are_cut_inside_tokens_read_as_the_whole_bin(tmp_path, first, total, name):
    parted(tmp_path, (1001, 1002, 4097), first=first, total=total)
    tokens = pickle.loads(pickle.dumps(open_tokens(tmp_path / name)))
    assert tokens[:].tolist() == IDS
    assert all_documents(tokens) == DOCS


def test_rows_are_gathered_within_and_across_parts(tmp_path, hub):
    parted(tmp_path / "site", (1001, 1002, 4097))
    hub.add("o/n", tmp_path / "site")
    starts = np.array([0, 495, 500, 501, 2040, len(IDS) - 20, 484])
    for place in sorted((tmp_path / "site").iterdir()), "hf://datasets/o/n":
        out = np.empty((len(starts), 20), "<u2")
        open_tokens(place, cache_dir=tmp_path / "cache").gather(starts, out)
        assert out.tolist() == [IDS[start : start + 20] for start in starts]


@pytest.mark.parametrize("lost", range(4))
@pytest.mark.parametrize("name", ["", "web", "web.idx"])
def test_a_missing_part_is_refused(tmp_path, lost, name):
    parted(tmp_path)[lost].unlink()
    with pytest.raises(DataError, match=rf"web-0000{lost}-of-00003.bin is missing|lacks a part"):
        open_tokens(tmp_path / name)


def test_some_parts_that_are_named_read_as_plain_ids_with_a_warning(tmp_path, caplog):
    tokens = open_tokens(parted(tmp_path)[:2])
    assert (tokens[:].tolist(), tokens.num_documents) == (IDS[:1500], None)
    assert "web-00002-of-00003.bin is not among the files" in caplog.text


def test_parts_beside_the_bin_that_they_were_joined_into_are_not_read_twice(tmp_path):
    parted(tmp_path)
    write_megatron(tmp_path / "web", DOCS)
    assert all_documents(open_tokens(tmp_path)) == DOCS


def test_numbered_files_with_an_index_each_stay_apart(tmp_path):
    for number in range(2):
        write_megatron(tmp_path / f"web-0000{number}-of-00002", DOCS[number::2])
    assert all_documents(open_tokens(tmp_path)) == DOCS[::2] + DOCS[1::2]
    assert inspect(tmp_path)["files"] == 2


def test_parts_have_the_same_identity_with_and_without_their_index(tmp_path):
    parted(tmp_path)
    indexed = open_tokens(tmp_path).identity()
    (tmp_path / "web.idx").unlink()
    assert open_tokens(tmp_path).identity() == indexed
