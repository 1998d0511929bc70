import numpy as np
import pytest

import tokenmill
from tests.support.loading import EOS, column, cut, resumed, write_ids
from tests.support.longcrawl import write_array
from tokenmill import UsageError, open_tokens
from tokenmill.formats import megatron


@pytest.fixture
def stream(load, two_sources):
    given = {"data_dir": two_sources, "split": "train", "streaming": True}
    return lambda name="512", **more: load("loaders/token_bin", name, **given | more)


def documents(tokens):
    return [tokens.document(i).tolist() for i in range(tokens.num_documents)]


def of(rows, source):
    return column(row for row in rows if row["src"] == source)


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("streaming", [True, False])
def test_each_source_gives_each_of_its_windows_once(stream, two_sources, split, streaming):
    rows = list(stream(split=split, streaming=streaming))
    for source in ("code", "web"):
        tokens = open_tokens(two_sources, split, source)
        assert of(rows, source) == cut(tokens[:], 512)
    assert all(row["input_ids"] == [tokens.eos_id, *row["tokens"][:-1]] for row in rows)


@pytest.mark.parametrize(("weights", "share"), [(None, 0.75), ({"code": 9, "web": 1}, 0.1)])
def test_shares_hold_in_every_prefix_until_a_source_ends(stream, weights, share):
    web = np.array(column(stream(context_size=32, weights=weights), "src")) == "web"
    both = min(np.flatnonzero(web)[-1], np.flatnonzero(~web)[-1])
    assert both > 500
    assert np.abs(np.cumsum(web) - share * np.arange(1, len(web) + 1))[:both].max() <= 1


def test_source_picks_one_and_weight_0_excludes(stream, two_sources):
    expected = cut(open_tokens(two_sources, source="code")[:], 512)
    assert stream(source="code").column_names == ["tokens", "input_ids"]
    assert (
        column(stream(source="code")) == column(stream(weights={"code": 1, "web": 0})) == expected
    )
    for wrong in ({"source": "cod"}, {"weights": {"cod": 1}}):
        with pytest.raises(UsageError, match=r"no source 'cod'.*code, web"):
            stream(**wrong)


def test_hf_columns_both_hold_the_window(stream):
    rows = list(stream(columns="hf"))
    assert list(rows[0]) == ["input_ids", "labels", "src"]
    assert column(rows, "input_ids") == column(rows, "labels") == column(stream())


def test_a_shuffled_mix_keeps_its_turns_and_resumes_exactly(stream):
    plain, shuffled = list(stream()), list(stream(seed=4))
    assert column(plain, "src") == column(shuffled, "src")
    assert of(plain, "web") != of(shuffled, "web")
    assert sorted(of(plain, "web")) == sorted(of(shuffled, "web"))
    assert resumed(lambda: stream(seed=4), [5, 60]) == shuffled


@pytest.mark.parametrize("seed", [None, 1])
def test_documents_come_whole_and_once(stream, two_sources, seed):
    rows = list(stream("documents", seed=seed))
    for source in ("code", "web"):
        tokens = open_tokens(two_sources, source=source)
        assert sorted(of(rows, source)) == sorted(documents(tokens))
        assert (of(rows, source) == documents(tokens)) == (seed is None)
    assert all(row["input_ids"] == [tokens.eos_id, *row["tokens"][:-1]] for row in rows)
    assert list(stream("documents", seed=seed, streaming=False)) == rows
    assert resumed(lambda: stream("documents", seed=seed), [7, 300]) == rows


@pytest.mark.parametrize("kind", ["raw", "nanogpt", "llmc", "megatron", "datatrove"])
def test_every_exported_format_is_read_in_place(stream, two_sources, tmp_path, kind):
    tokenmill.export(two_sources, format=kind, out=tmp_path / "out", source="web", in_order=True)
    [path] = {file.parent for file in tmp_path.rglob("*") if file.suffix in (".bin", ".ds")} or {
        tmp_path / "out"
    }
    eos = open_tokens(two_sources).eos_id
    ids = open_tokens(two_sources, source="web")[:]
    expected = np.roll(ids, 1) if kind == "llmc" else ids  # its delimiter comes first
    assert column(stream(data_dir=path, eos_id=eos, dtype="uint16")) == cut(expected, 512)


def test_arrays_are_cut_within_rows_and_dolma_files_across_documents(stream, tmp_path):
    ids = write_ids(tmp_path / "dolma.npy", 60 * 20)
    np.save(tmp_path / "flat.npy", ids.astype(np.int64))
    np.save(tmp_path / "rows.npy", ids.reshape(60, 20))
    write_array(tmp_path / "flat.zarr", ids, (100,))
    write_array(tmp_path / "rows.zarr", ids.reshape(60, 20), (16, 8), version=3)
    for name in ("dolma.npy", "flat.npy", "flat.zarr", "rows.npy", "rows.zarr"):
        given = {"data_dir": tmp_path / name, "context_size": 7, "eos_id": EOS}
        expected = cut(ids.reshape(60, 20) if "rows" in name else ids, 7)
        assert column(stream(**given)) == expected
        assert sorted(column(stream(seed=0, **given))) == sorted(expected)


def test_megatrons_own_file_gives_its_documents(stream, fixtures):
    rows = column(
        stream("documents", data_dir=fixtures / "megatron/ag_news_prompt_inputs_document")
    )
    assert (len(rows), sum(map(sum, rows)), rows[0][:3]) == (100, 165_370_737, [10560, 19248, 7733])


def test_document_bounds_come_from_the_index_if_there_is_one(stream, tmp_path):
    np.array([1, 9, 2, 9, 3, 9], "<u2").tofile(tmp_path / "x.bin")
    given = {"data_dir": tmp_path / "x.bin", "eos_id": 9, "dtype": "uint16", "streaming": False}
    assert column(stream("documents", **given)) == [[1, 9], [2, 9], [3, 9]]
    (tmp_path / "x.idx").write_bytes(megatron.index_bytes([4, 0, 2], "uint16"))
    assert column(stream("documents", **given), "input_ids") == [[9, 1, 9, 2], [], [9, 3]]


@pytest.mark.parametrize("name", ["x [1]", "x [1].bin", "*.bin"])
def test_another_index_makes_the_prepared_documents_stale(stream, tmp_path, name):
    np.arange(1, 7, dtype="<u2").tofile(tmp_path / "x [1].bin")
    for lengths in ([2, 4], [5, 1]):
        (tmp_path / "x [1].idx").write_bytes(megatron.index_bytes(lengths, "uint16"))
        found = stream("documents", data_dir=tmp_path / name, streaming=False)
        assert list(map(len, column(found))) == lengths


def test_windows_need_an_eos_unless_nothing_is_shifted(stream, tmp_path):
    ids = write_ids(tmp_path / "train.bin", 1024)
    with pytest.raises(UsageError, match="Pass eos_id"):
        stream(data_dir=tmp_path)
    assert column(stream(data_dir=tmp_path, columns="hf"), "labels") == cut(ids, 512)


def test_data_files_name_the_splits_and_are_not_globs_if_they_exist(stream, tmp_path):
    names = ["b [1].bin", "a é.bin", "train.bin"]
    b, a, held = (write_ids(tmp_path / name, 700, seed) for seed, name in enumerate(names))
    files = {"train": names[:2], "validation": tmp_path / names[2]}
    both = stream(data_dir=tmp_path, data_files=files, eos_id=EOS, split=None)
    assert column(both["train"]) == cut(np.concatenate([b, a]), 512)
    assert column(both["validation"]) == cut(held, 512)


@pytest.mark.parametrize("more", [{}, {"seed": 1}, {"seed": 1, "shuffle": "blocks"}])
def test_remote_rows_equal_local_ones(stream, two_sources, hub, more):
    hub.add("me/tokens", two_sources)
    for place in ("hf://datasets/me/tokens", hub.serve(two_sources)):
        assert list(stream(data_dir=place, **more)) == list(stream(**more))


def test_a_new_commit_makes_the_prepared_copy_stale(stream, hub, tmp_path):
    for seed in range(2):
        ids = write_ids(tmp_path / "train.bin", 2048, seed)
        hub.add("me/raw", {"train.bin": ids.tobytes()})
        found = stream(data_dir="hf://datasets/me/raw", eos_id=EOS, streaming=False)
        assert column(found) == cut(ids, 512)


@pytest.mark.parametrize("name", ["", "/train.bin"])
def test_one_changed_token_on_a_web_server_makes_the_cache_stale(stream, hub, tmp_path, name):
    ids = write_ids(tmp_path / "train.bin", 1_500_000)
    given = {"data_dir": hub.serve(tmp_path) + name, "eos_id": EOS, "streaming": False}
    stream(context_size=1000, **given)
    ids[333_333] += 1
    ids.tofile(tmp_path / "train.bin")
    hub.serve(tmp_path)
    assert stream(context_size=1000, **given)[333]["tokens"][333] == ids[333_333]


@pytest.mark.parametrize("argument", [{"max_rows": 3}, {"seed": 0}])
def test_a_build_refuses_arguments_that_it_would_ignore(two_sources, tmp_path, argument):
    with pytest.raises(UsageError, match="does not take the loader's"):
        tokenmill.build("loaders/token_bin", tmp_path, data_dir=two_sources, argument=argument)


def test_remote_data_is_kept_in_cache_dir_within_cache_limit(stream, hub, tmp_path):
    ids = write_ids(tmp_path / "data" / "train.bin", 24 << 20)
    given = {"data_dir": hub.serve(tmp_path / "data") + "/train.bin", "eos_id": EOS}
    given |= {"cache_dir": tmp_path / "cache", "cache_limit": "32MiB"}
    batches = stream("64k", **given).with_format("numpy").iter(16)
    assert np.array_equal(np.concatenate([b["tokens"] for b in batches]).ravel(), ids)
    kept = sum(file.stat().st_blocks * 512 for file in (tmp_path / "cache").rglob("*"))
    assert 1 << 20 < kept < 33 << 20
    assert hub.bytes_sent("train.bin") < 1.2 * ids.nbytes
    with pytest.raises(UsageError, match="shuffle='blocks'"):
        stream(seed=0, **given)


def test_the_weights_of_one_split_leave_out_no_source_of_another(load, two_sources, tmp_path):
    eos_id = open_tokens(two_sources).eos_id
    (ids := np.arange(1, 2049, dtype="<u2") % 200).tofile(tmp_path / "held.bin")
    files = {"train": two_sources, "validation": tmp_path / "held.bin"}
    given = {"data_files": files, "eos_id": eos_id, "dtype": "uint16", "streaming": True}
    assert column(load("loaders/token_bin", "512", split="validation", **given)) == cut(ids, 512)
