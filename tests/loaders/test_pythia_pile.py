import struct

import numpy as np
import pytest

import tokenmill
from tests.support.hub_repos import Sparse
from tests.support.token_files import cut_into_parts, write_megatron
from tokenmill import DataError, TokenStream, UsageError

NAME, REPO = "loaders/pythia_pile", "EleutherAI/pile-standard-pythia-preshuffled"
ROWS, LENGTH, PART = 143_000 * 1024, 2049, 30 * 10**9


def ids(start, stop):
    """Every token of the stand-in is a function of its place."""
    places = np.arange(start, stop, dtype=np.uint64)
    return ((places * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)) % 50_277).astype("<u2")


def rows(first, last):
    return ids(first * LENGTH, last * LENGTH).reshape(-1, LENGTH)


def part(number):
    def read(start, stop):
        first = (number * PART + start) // 2
        return ids(first, first + (stop - start) // 2 + 1).tobytes()[start % 2 :][: stop - start]

    return Sparse(min(PART, 2 * ROWS * LENGTH - number * PART), read, label=str(number))


@pytest.fixture
def pile(hub):
    index = {
        0: struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 8, ROWS, 1),
        34 + 4 * ROWS - 4: struct.pack("<i", LENGTH),
        34 + 12 * ROWS - 8: struct.pack("<q", 2 * LENGTH * (ROWS - 1)),
    }
    files = {f"document-{number:05}-of-00020.bin": part(number) for number in range(21)}
    hub.add(REPO, files | {"document.idx": Sparse(42 + 12 * ROWS, index), "README.md": b""})
    return hub


@pytest.mark.parametrize("step", [0, PART // (2 * LENGTH * 1024), 142_999])
def test_a_step_is_pythias_and_costs_under_20_mb(pile, step):
    stream = TokenStream(NAME, 2048, 1024, shuffle=False)
    batch, stored = stream[step], rows(1024 * step, 1024 * step + 1024)
    assert (batch["input_ids"] == stored[:, :-1]).all()
    assert (batch["targets"] == stored[:, 1:]).all()
    assert pile.bytes_sent() < 20e6
    assert pile.bytes_sent("document.idx") < 100


def test_the_name_works_wherever_a_path_to_tokens_does(pile):
    tokens = tokenmill.open_tokens(NAME)
    assert (len(tokens), tokens.num_documents, tokens.eos_id) == (ROWS * LENGTH, ROWS, 0)
    assert (tokens.document(-1) == rows(ROWS - 1, ROWS)).all()
    assert tokenmill.inspect(NAME)["splits"].keys() == {"train"}
    with pytest.raises(UsageError, match="states that its eos_id is 0"):
        tokenmill.open_tokens(NAME, eos_id=2)
    assert pile.bytes_sent() < 20e6


@pytest.mark.parametrize(
    ("config", "expected"),
    [(None, rows(0, 2)), ("1k", rows(0, 1)[:, :-1].reshape(2, -1)), ("4k", ids(0, 8192))],
)
def test_each_kind_of_config_gives_rows(pile, tmp_path, config, expected):
    given = {"split": "train", "streaming": True, "cache_dir": tmp_path}
    if config == "4k":
        with pytest.raises(UsageError, match="join_samples=True"):
            tokenmill.load_dataset(NAME, config, **given)
    loaded = tokenmill.load_dataset(NAME, config, join_samples=config == "4k", **given)
    assert [token for row in loaded.take(2) for token in row["tokens"]] == expected.ravel().tolist()


@pytest.fixture
def copy(tmp_path):
    cut_into_parts(write_megatron(tmp_path / "copy" / "document", rows(0, 8).tolist()), [9000])
    return tmp_path / "copy"


def test_a_downloaded_copy_and_another_subset_stream_the_same_steps(hub, copy):
    hub.add("EleutherAI/pile-deduped-pythia-preshuffled", copy)
    for arguments in {"data_dir": copy}, {"subset": "deduped"}:
        corpus = tokenmill.load_dataset_builder(NAME, **arguments).corpus()
        assert (
            TokenStream(corpus, 2048, 4, shuffle=False)[1]["targets"] == rows(4, 8)[:, 1:]
        ).all()
    with pytest.raises(UsageError, match="one of standard, deduped"):
        tokenmill.load_dataset(NAME, subset="dedup", streaming=True)


def test_other_data_is_not_taken_for_samples(tmp_path):
    write_megatron(tmp_path / "document", [[1] * 2048, [2] * 2049])
    with pytest.raises(DataError, match="rows of 2,049"):
        tokenmill.load_dataset_builder(NAME, data_dir=tmp_path).corpus()


def test_a_build_copies_the_first_samples_and_downloads_little_more(pile, tmp_path):
    tokenmill.build(NAME, tmp_path / "out", tokens=8 * LENGTH, workers=1)
    stream = TokenStream(tmp_path / "out", 2048, 4, shuffle=False, packing="rows")
    assert (stream[1]["input_ids"] == rows(4, 8)[:, :-1]).all()
    assert pile.bytes_sent("document") < 100e6
