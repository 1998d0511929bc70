import numpy as np
import pytest

from tests.support.token_files import documents, flat, write_raw
from tokenmill import UsageError, open_tokens
from tokenmill.formats.width import WidthError, judge
from tokenmill.tokens.open import open_corpus

random = np.random.default_rng(0)
CASES = {
    "GPT-2": (flat(documents(40)), ["<u2", "<u4", "<i8"]),
    "a large vocabulary": (flat(documents(40, vocab_size=262_000, eos=1)), ["<u4", "<i8"]),
    "only added tokens": (random.integers(128_000, 128_256, 500), ["<u4"]),
    "characters": (random.integers(0, 65, 500), ["<u2", "<u4"]),
    "four bases": (random.integers(0, 4, 500), ["<u2", "<u4"]),
    "mostly padding": (flat([*doc, *[0] * 500] for doc in documents(20)), ["<u2", "<u4"]),
    "five tokens": ([24231, 229, 50256, 12957, 50256], ["<u2", "<u4"]),
}


@pytest.mark.parametrize(
    ("ids", "dtype"),
    [pytest.param(i, d, id=f"{name} {d}") for name, (i, ds) in CASES.items() for d in ds],
)
def test_a_headerless_file_shows_its_width(tmp_path, ids, dtype):
    path = write_raw(tmp_path / "x", [ids], dtype)
    tokens = open_tokens(path)
    assert (tokens.dtype, tokens[:].tolist()) == (dtype, list(ids))
    assert "no header; read as" in open_corpus(path).evidence


@pytest.mark.parametrize(
    "ids", [[0] * 4000, [7, 0], flat([number, 11] for number in range(100, 900))]
)
def test_where_the_bytes_fit_either_width_the_user_is_asked(tmp_path, ids):
    path = write_raw(tmp_path / "x", [ids])
    with pytest.raises(UsageError, match="--dtype"):
        open_tokens(path)
    assert open_tokens(path, dtype="uint16")[:].tolist() == ids


@pytest.mark.parametrize(("stored", "given"), [("uint32", "uint16"), ("uint16", "uint32")])
def test_a_dtype_that_the_bytes_deny_is_refused(tmp_path, stored, given):
    path = write_raw(tmp_path / "x", [flat(documents(40))[:800]], stored)
    with pytest.raises(WidthError, match=f"holds {stored}, not {given}"):
        open_tokens(path, dtype=given)


def test_one_shard_of_another_width_is_named(tmp_path):
    for number in range(40):
        write_raw(tmp_path / f"s{number}", documents(30, number), "<u4" if number == 22 else "<u2")
    with pytest.raises(WidthError, match=r"s22\.bin holds uint32, not uint16"):
        open_tokens(tmp_path)


@pytest.mark.parametrize(("dtype", "cut"), [("uint16", 1), ("uint32", 1), ("uint32", 2)])
def test_a_file_cut_inside_a_token_is_refused(tmp_path, dtype, cut):
    path = write_raw(tmp_path / "x", documents(40), dtype)
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(WidthError, match=f"not a whole number of {dtype} tokens"):
        open_tokens(path)


def test_no_stretch_of_real_tokens_is_taken_for_another_width(fixtures):
    lines = (fixtures / "gpt2-vocab" / "cases.out").read_text().split()
    bloom = np.fromfile(fixtures / "megatron" / "ag_news_prompt_inputs_document.bin", "<u4")
    for ids in (np.array(lines, "<u2"), np.array(lines, "<u4"), bloom):
        samples = [ids[at : at + 256].tobytes() for at in range(0, len(ids) - 256, 4)]
        assert set(judge(samples).widths.tolist()) == {ids.itemsize}
