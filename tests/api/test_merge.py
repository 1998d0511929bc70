import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenmill
from tests.support.array_tokens import ArrayTokens
from tests.support.exports import (
    EOS,
    build_two_sources,
    documents,
    flat,
    tree,
    write_megatron,
    write_ranges,
    write_raw,
)
from tokenmill import DataError, NotFoundError, UsageError, merge, merge_expanded
from tokenmill.loaders.gollem_v5 import parts as expanded


@pytest.fixture
def parts(tmp_path):
    contents = {"corpus": b"CCcc", "fineweb": b"0123456789abcdefghij", "openstax": b"Oo"}
    for name, content in contents.items():
        (tmp_path / f"{name}.bin").write_bytes(content)
    ranges = write_ranges(tmp_path / "overlap.jsonl", [(12, 14), (2, 6), (4, 8), (8, 10), (2, 6)])
    return {name: tmp_path / f"{name}.bin" for name in contents} | {"overlap": ranges}


def test_merge_expanded_gives_the_golden_bytes_and_warns_of_other_counts(parts, tmp_path, cli):
    flags = flat([f"--{name}", path] for name, path in parts.items())
    done = cli("merge-expanded", *flags, "--out", tmp_path / "out.bin", "--os-repeat", 4)
    assert (tmp_path / "out.bin").read_bytes() == b"CCcc01abefghijOoOoOoOo"
    assert "the corpus has 2 tokens, not 5,396,605,407" in done.stderr


def test_strict_refuses_other_counts_before_writing(parts, tmp_path):
    before = tree(tmp_path)
    with pytest.raises(DataError, match="has 5 tokens, not 57,241,804"):
        merge_expanded(**parts, out=tmp_path / "out.bin", strict=True)
    assert tree(tmp_path) == before


def test_the_published_counts_pass_strict_and_add_up(tmp_path, caplog):
    parts = expanded.Parts.in_folder(str(tmp_path))
    sizes = 5_396_605_407, 2_756_248_149 + 57_241_804, 35_185_551
    for path, size in zip((parts.corpus, parts.fineweb, parts.openstax), sizes, strict=True):
        with open(path, "wb") as sparse:
            sparse.seek(2 * size - 2)
            sparse.write((size % 12288).to_bytes(2, "little"))
    write_ranges(tmp_path / os.path.basename(parts.overlap), [(2**32, 2**32 + 2 * 57_241_804)])
    view = expanded.expanded(parts, strict=True)
    assert (len(view), view.eos_id, view.num_documents) == (8_293_595_760, 12285, None)
    ends = 5_396_605_407, 5_396_605_407 + 2_756_248_149, len(view)
    assert [view[end - 1] for end in ends] == [size % 12288 for size in sizes]
    assert not caplog.text


@pytest.mark.parametrize("name", ["corpus", "fineweb", "openstax"])
def test_a_part_of_odd_size_or_a_missing_one_is_refused(parts, tmp_path, name):
    parts[name].write_bytes(parts[name].read_bytes() + b"x")
    with pytest.raises(DataError, match=rf"{name}\.bin is \d+ bytes"):
        merge_expanded(**parts, out=tmp_path / "out.bin")
    parts[name].unlink()
    with pytest.raises(NotFoundError, match=rf"{name}\.bin"):
        merge_expanded(**parts, out=tmp_path / "out.bin")
    assert not (tmp_path / "out.bin").exists()


@pytest.mark.parametrize("name", ["corpus", "fineweb", "openstax", "overlap"])
def test_no_input_of_merge_expanded_can_be_its_output(parts, tmp_path, name):
    before = tree(tmp_path)
    with pytest.raises(UsageError, match="is also the input"):
        merge_expanded(**parts, out=parts[name])
    assert tree(tmp_path) == before


def test_openstax_can_be_left_out_but_not_repeated_negatively(parts, tmp_path):
    merge_expanded(**parts, out=tmp_path / "out.bin", os_repeat=0)
    assert (tmp_path / "out.bin").read_bytes() == b"CCcc01abefghij"
    with pytest.raises(UsageError, match="os_repeat"):
        merge_expanded(**parts, out=tmp_path / "out.bin", os_repeat=-1)


bound = st.integers(0, 60)


@given(st.lists(st.tuples(bound, bound).map(sorted), max_size=6), st.integers(0, 3))
def test_skip_and_repeat_equal_a_plain_reference(tmp_path_factory, ranges, times):
    folder = tmp_path_factory.mktemp("merge")
    a, b = write_raw(folder / "a.bin", range(1000, 1060)), write_raw(folder / "b.bin", [7000, 8000])
    skips = write_ranges(folder / "r.jsonl", [(2 * start, 2 * stop) for start, stop in ranges])
    merge([a, b], folder / "out.bin", skip={a: skips}, repeat={a: times})
    kept = [1000 + i for i in range(60) if not any(start <= i < stop for start, stop in ranges)]
    assert np.fromfile(folder / "out.bin", "<u2").tolist() == [*kept * times, 7000, 8000]


def test_bounds_are_kept_and_the_dtype_holds_every_input(tmp_path):
    a = write_megatron(tmp_path / "a", [[1, EOS, 2, EOS], [3, EOS], [4, 5, EOS]])
    b = write_megatron(tmp_path / "b", [[70_000, EOS]], "<i4")
    skips = write_ranges(tmp_path / "r.jsonl", [(8, 12)])
    written = merge([a, b], tmp_path / "out.bin", skip={a: skips}, repeat={b: 2}, expect_tokens=11)
    assert documents(tmp_path / "out") == [[1, EOS, 2, EOS], [4, 5, EOS], *[[70_000, EOS]] * 2]
    assert (written.dtype, written.documents) == ("uint32", 4)


def test_an_input_without_an_index_loses_the_bounds_unless_its_eos_is_given(tmp_path, caplog):
    paths = [
        write_megatron(tmp_path / "a", [[1, 2]]),
        write_raw(tmp_path / "b.bin", [900, EOS] * 2),
    ]
    assert merge(paths, tmp_path / "flat.bin").documents is None
    assert "--eos-id" in caplog.text
    merge(paths, tmp_path / "out.bin", eos_id=EOS)
    assert documents(tmp_path / "out") == [[1, 2], [900, EOS], [900, EOS]]
    with pytest.raises(UsageError, match=r"out\.idx would be read with"):
        merge(paths, tmp_path / "out.bin")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"expect_tokens": 5}, DataError, r"4 tokens \(4 from a\.bin\), not the 5"),
        ({"repeat": {"a.bin": 0}}, DataError, "no tokens"),
        ({"repeat": {"b.bin": 2}}, UsageError, "not one of the inputs"),
        ({"repeat": {"a.bin": 2, "./a.bin": 3}}, UsageError, "twice"),
        ({"repeat": {"a.bin": "1.5"}}, UsageError, "whole number"),
        ({"skip": {"a.bin": "absent.jsonl"}}, NotFoundError, "absent"),
    ],
)
def test_a_merge_that_is_not_what_was_meant_writes_nothing(
    tmp_path, monkeypatch, options, error, message
):
    monkeypatch.chdir(tmp_path)
    write_raw(tmp_path / "a.bin", [1000, 2000, 3000, 4000])
    with pytest.raises(error, match=message):
        merge("a.bin", "out.bin", **options)
    assert os.listdir() == ["a.bin"]


def test_the_command_takes_paths_with_equals_signs_and_several_skips(tmp_path, cli):
    write_raw(tmp_path / "lang=en.bin", [1000, 2000, 3000, 4000])
    write_ranges(tmp_path / "n=1.jsonl", [(0, 2)])
    write_ranges(tmp_path / "n=2.jsonl", [(4, 6)])
    skips = "--skip", "lang=en.bin=n=1.jsonl", "--skip", "lang=en.bin=n=2.jsonl"
    cli("merge", "lang=en.bin", "--out", "o.bin", *skips, "--repeat", "lang=en.bin=2", cwd=tmp_path)
    assert np.fromfile(tmp_path / "o.bin", "<u2").tolist() == [2000, 4000] * 2


def test_a_split_that_is_left_out_of_a_merge_is_pointed_out(tmp_path, cli):
    (tmp_path / "in").mkdir()
    write_raw(tmp_path / "in/train.bin", range(1000, 1100))
    write_raw(tmp_path / "in/val.bin", range(2000, 2050))
    done = cli("merge", tmp_path / "in/*.bin", "--out", tmp_path / "out.bin")
    assert "Wrote 100 uint16 tokens" in done.stdout
    assert "Only the train split" in done.stderr


def test_an_npy_is_not_written_beside_the_document_table_of_other_tokens(tmp_path):
    (tmp_path / "out.csv.gz").write_bytes(b"")
    with pytest.raises(UsageError, match="describes other tokens"):
        merge(write_raw(tmp_path / "in.bin", range(1000, 1100)), tmp_path / "out.npy")


def test_a_gollem_part_of_another_width_is_refused_and_pointed_to_merge(parts, tmp_path):
    write_raw(parts["corpus"], range(1000, 1100), "<u4")
    with pytest.raises(DataError, match=r"(?s)holds uint32.*only `tokenmill merge` takes --dtype"):
        merge_expanded(**parts, out=tmp_path / "out.bin")


@pytest.mark.parametrize("name", ["merged.bin", "merged.tokens"])
def test_a_merge_keeps_its_tokenizer_so_that_mixes_are_still_checked(tmp_path, name):
    built, out = build_two_sources(tmp_path), tmp_path / name
    info = tokenmill.open_tokens(built).info
    other = ArrayTokens(range(99), tokenizer="0" * 16)
    merge([built, write_raw(tmp_path / "unstated.bin", [1, 2, EOS])], out, dtype="uint16")
    assert tokenmill.open_tokens(out).info.tokenizer == info.tokenizer

    merge(built, out)
    merge(out, tmp_path / "again.bin")
    for merged in out, tmp_path / "again.bin":
        assert tokenmill.open_tokens(merged).vocab_size == info.vocab_size
        tokenmill.TokenStream({"a": built, "b": merged}, 8, 2)
        with pytest.raises(UsageError, match="different tokenizers"):
            tokenmill.TokenStream({"a": other, "b": merged}, 8, 2)


def test_other_tokens_written_over_a_merge_do_not_inherit_its_tokenizer(tmp_path):
    merge(build_two_sources(tmp_path), tmp_path / "out.bin")
    merge(write_megatron(tmp_path / "other", [[1, 2, EOS]]), tmp_path / "out.bin")
    assert tokenmill.open_tokens(tmp_path / "out.bin").info.tokenizer is None
