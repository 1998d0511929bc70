"""What `export` takes from its input, and what it refuses."""

import json
from pathlib import Path

import numpy as np
import pytest

import tokenmill
from tests.support import binpack
from tests.support.array_tokens import ArrayTokens
from tests.support.exports import (
    EOS,
    build_two_sources,
    cut_after_eos,
    documents,
    flat,
    llmc_ids,
    tree,
    write_megatron,
    write_ranges,
    write_raw,
)
from tokenmill import DataError, UsageError, export
from tokenmill.tokens.open import open_corpus


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked")
    rows = ({"input_ids": [n, 2, 3, EOS], "labels": [-100, -100, 3, EOS]} for n in range(20))
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tokenmill.build(folder / "rows.jsonl", folder / "data")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return build_two_sources(tmp_path_factory.mktemp("built"))


def is_code(ids):
    return np.asarray(ids) < 40  # the upper-case letters


def test_a_mix_holds_its_shares_throughout_and_says_which_source_ran_out(data, tmp_path, caplog):
    written = export(data, "raw", tmp_path / "mix.bin", weight={"web": 3, "code": 1}, in_order=True)
    ids = np.fromfile(tmp_path / "mix.bin", "<u2")
    assert np.ptp(np.cumsum(is_code(ids) - 0.25)) < 900
    mixed = cut_after_eos(ids)
    assert [one for one in mixed if not is_code(one[0])] == documents(data, source="web")
    code = [one for one in mixed if is_code(one[0])]
    assert code == documents(data, source="code")[: len(code)]
    assert written.splits["train"]["code"] == len(flat(code))
    assert "web ran out" in caplog.text


def test_the_weights_of_the_build_are_the_default(tmp_path):
    data = build_two_sources(tmp_path, weight={"web": 1, "code": 9})
    taken = export(data, "raw", tmp_path / "mix.bin").splits["train"]
    assert taken["web"] / sum(taken.values()) == pytest.approx(0.1, abs=0.005)


def test_a_weight_of_zero_leaves_a_source_out_of_both_splits(data, tmp_path):
    written = export(data, "nanogpt", tmp_path, weight={"web": 0, "code": 1})
    assert [list(taken) for taken in written.splits.values()] == [["code"], ["code"]]


def test_tokens_gives_the_shortest_run_of_whole_documents_and_spares_validation(data, tmp_path):
    export(data, "nanogpt", tmp_path / "all")
    export(data, "nanogpt", tmp_path / "part", tokens="5k", weight={"web": 1, "code": 1})
    part = cut_after_eos(np.fromfile(tmp_path / "part/train.bin", "<u2"))
    assert len(flat(part[:-1])) < 5000 <= len(flat(part))
    assert tree(tmp_path / "part")["val.bin"] == tree(tmp_path / "all")["val.bin"]


def test_asking_for_more_tokens_than_there_are_says_so(data, tmp_path, caplog):
    export(data, "raw", tmp_path / "x.bin", tokens="1B")
    assert "of the 1,000,000,000 tokens asked for" in caplog.text


def test_shuffle_permutes_whole_documents_by_the_seed(data, tmp_path):
    orders = []
    for seed in 0, 0, 1:
        export(data, "megatron", tmp_path / "x", source="web", shuffle=True, seed=seed)
        orders.append(documents(tmp_path / "x"))
    plain = documents(data, source="web")
    assert orders[0] == orders[1] != orders[2] != plain
    assert sorted(orders[0]) == sorted(orders[2]) == sorted(plain)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("llmc", {}),
        ("datatrove", {}),
        ("raw", {"tokens": "9k"}),
        ("megatron", {"weight": {"web": 3, "code": 1}}),
    ],
)
def test_documents_are_shuffled_if_read_in_order_or_taken_in_part(data, tmp_path, format, options):
    found = {}
    for name in "default", "shuffle", "in_order":
        flags = {} if name == "default" else {name: True}
        export(data, format, f"{tmp_path / name}/", **options, **flags)
        found[name] = tree(tmp_path / name)
    assert found["default"] == found["shuffle"] != found["in_order"]


def test_a_whole_export_that_trainers_sample_from_keeps_its_order(data, tmp_path):
    export(data, "megatron", tmp_path / "x", source="web")
    assert documents(tmp_path / "x") == documents(data, source="web")


@pytest.mark.parametrize(
    "format", ["raw", "nanogpt", "llmc", "megatron", "datatrove", "zarr", None]
)
def test_a_loss_mask_is_dropped_only_on_request(masked, tmp_path, format):
    def write(**options):
        if format is None:
            return tokenmill.merge(masked, tmp_path / "out.bin", **options)
        options |= {"row_length": 4} if format == "zarr" else {}
        return export(masked, format, tmp_path / "out", **options)

    with pytest.raises(UsageError, match="--drop-mask"):
        write()
    assert not tree(tmp_path)
    assert write(drop_mask=True).tokens == 80


@pytest.mark.parametrize(
    ("format", "out", "options"),
    [
        ("raw", "a.bin", {}),
        ("raw", "a", {"shard_tokens": 9000}),
        ("megatron", "a", {}),
        ("nanogpt", "a", {}),
    ],
)
def test_an_export_states_its_tokenizer_as_a_merge_does(data, tmp_path, format, out, options):
    tokenmill.merge(data, tmp_path / "merged.bin")
    export(data, format, tmp_path / out, **options)
    merged, exported = (tokenmill.open_tokens(tmp_path / name) for name in ("merged.bin", out))
    assert exported.info == merged.info
    assert exported.info.tokenizer == tokenmill.open_tokens(data).info.tokenizer is not None


@pytest.mark.parametrize("format", ["nanogpt", "parquet"])
def test_weights_for_the_groups_of_a_view_leave_validation_whole(data, tmp_path, format):
    view = Path(__file__).parents[1] / "released" / "0.2.0" / "view"
    grouped = tokenmill.select(data, tmp_path / "groups", group_by="'g' || (document % 2)")
    options = {"drop_mask": format != "parquet"}
    for number, path in enumerate([view, grouped]):
        corpus = open_corpus(path)
        weights = dict(zip(corpus.splits["train"], range(1, 9), strict=False))
        written = export(path, format, tmp_path / str(number), weight=weights, **options)
        held_out = {name: len(tokens) for name, tokens in corpus.splits["validation"].items()}
        assert written.splits["validation"] == held_out


def test_a_row_length_is_read_as_a_context_is(tmp_path):
    tokens = ArrayTokens(np.arange(5000, dtype="<u2"), [2500, 2500])
    assert export(tokens, "zarr", tmp_path, row_length="2k").tokens == 2 * 2048


def test_stretches_are_copied_exactly_across_buffers_and_pages(data, tmp_path, monkeypatch):
    export(data, "raw", tmp_path / "whole.bin", shuffle=True)
    for size, long in (97, 1), (1000, 10**9):
        monkeypatch.setattr("tokenmill.exporters.copying.BUFFER_TOKENS", size)
        monkeypatch.setattr("tokenmill.exporters.copying._LONG_STRETCH", long)
        export(data, "raw", tmp_path / "cut.bin", shuffle=True)
        assert tree(tmp_path)["cut.bin"] == tree(tmp_path)["whole.bin"]


def test_narrowing_checks_every_id_and_names_the_place(tmp_path):
    ids = np.random.default_rng(0).integers(0, 65536, 2_500_000)
    source = write_raw(tmp_path / "wide.bin", ids, "<u4")
    export(source, "raw", tmp_path / "narrow.bin", dtype="uint16")
    assert np.array_equal(np.fromfile(tmp_path / "narrow.bin", "<u2"), ids)
    ids[2_400_001] = 65536
    write_raw(source, ids, "<u4")
    before = tree(tmp_path)
    with pytest.raises(DataError, match=r"Token 2,400,001 of .*wide\.bin has the id 65,536"):
        export(source, "raw", tmp_path / "narrow.bin", dtype="uint16")
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    ("ids", "dtype", "format"), [([1, -100], "i4", "raw"), ([1, 2**31], "u4", "megatron")]
)
def test_an_id_that_would_change_sign_is_refused(tmp_path, ids, dtype, format):
    with pytest.raises(DataError, match=f"has the id {ids[1]:,}"):
        export(ArrayTokens(ids, [2], dtype=dtype), format, tmp_path / "x")
    assert not tree(tmp_path)


def test_an_eos_inside_a_document_stays_inside_it(tmp_path):
    lists = [[1, EOS, 2, EOS], [3, EOS]]
    source = write_megatron(tmp_path / "in", lists, "<i8")
    export(source, "datatrove", tmp_path / "x.ds", eos_id=EOS, in_order=True)
    assert documents(tmp_path / "x.ds") == lists


def test_a_headerless_file_needs_an_eos_only_where_documents_matter(tmp_path):
    source = write_raw(tmp_path / "in.bin", [300, EOS, 400, 500, EOS] * 20)
    assert export(source, "raw", tmp_path / "head.bin", tokens=7, in_order=True).tokens == 7
    with pytest.raises(UsageError, match="--eos-id, or --in-order"):
        export(source, "raw", tmp_path / "head.bin", tokens=7)
    with pytest.raises(UsageError, match="--eos-id"):
        export(source, "megatron", tmp_path / "x")
    assert export(source, "megatron", tmp_path / "x", eos_id=EOS).documents == 40


def test_dtype_also_reads_an_input_that_does_not_show_its_width(tmp_path):
    source = write_raw(tmp_path / "in.bin", [9, 0], "<u2")
    export(source, "raw", tmp_path / "a.bin", dtype="uint16")
    export(source, "raw", tmp_path / "b.bin", dtype="uint16", input_dtype="uint32")
    assert (tree(tmp_path)["a.bin"], tree(tmp_path)["b.bin"]) == (b"\x09\0\0\0", b"\x09\0")


@pytest.mark.parametrize("damage", ["cut short", "index disagrees"])
def test_damaged_input_is_refused_before_a_byte_is_written(tmp_path, damage):
    source = write_megatron(tmp_path / "in", [[1, 2, 3]] * 50)
    if damage == "cut short":
        source.write_bytes(source.read_bytes()[:-2])
    else:
        with open(tmp_path / "in.idx", "r+b") as index:
            index.seek(34 + 4 * 20)
            index.write(b"\x04")
    with pytest.raises(DataError, match=r"in\.(bin|idx)"):
        export(source, "nanogpt", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "tfrecord"}, "Choose: raw, nanogpt"),
        ({"weight": {"web": 1}}, "No weight is given for 'code'"),
        ({"weight": {"web": 1, "cod": 1}}, "sources are: code, web"),
        ({"weight": {"web": 1, "code": -1}}, "code"),
        ({"weight": {"web": 1, "code": 1}, "source": "web"}, "--source"),
        ({"source": "books"}, "code, web"),
        ({"split": "test"}, "train, validation"),
        ({"seed": 3}, "Pass --shuffle"),
        ({"shuffle": True, "in_order": True}, "--in-order"),
        ({"format": "zarr", "in_order": True}, "--in-order does not apply"),
        ({"tokens": "many"}, "--tokens"),
        ({"name": "../up"}, "--name"),
        ({"dtype": "int64"}, "uint16 or uint32"),
        ({"row_length": 8}, "only to zarr"),
        ({"format": "megatron", "shard_tokens": 8}, "does not apply to megatron"),
        ({"format": "llmc", "shard_tokens": "3B"}, "int32"),
        ({"out": "s3://bucket/x"}, "not a local path"),
    ],
)
def test_a_wrong_option_is_refused_with_the_way_out(data, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        export(data, **{"format": "raw", "out": tmp_path / "x", **options})
    assert not list(tmp_path.iterdir())


def test_the_command_prints_what_it_wrote(data, tmp_path, cli):
    weights = "--weight", "web=1", "--weight", "code=1"
    done = cli("export", data, "--format", "llmc", "--out", tmp_path, *weights, "--shuffle")
    total = sum(map(len, llmc_ids(tmp_path, "train") + llmc_ids(tmp_path, "val")))
    assert done.stdout.startswith(f"Wrote {total:,} uint16 tokens in ")
    assert "ran out" in done.stderr
    cli("export", data, "--format", "raw", "--out", tmp_path / "x", "--weight", "web", status=2)


def test_a_loader_of_stored_tokens_is_exported_from_its_parts(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    for name, token in ("train", 1), ("fineweb_edu_clean", 2), ("openstax_clean", 3), ("val", 4):
        write_raw(parts / f"{name}.bin", [token * 1000] * 2)
    write_ranges(parts / "fineweb_overlap_docs.jsonl", [(0, 2)])
    export("loaders/gollem_v5", "llmc", tmp_path / "out", data_dir=parts, in_order=True)
    assert llmc_ids(tmp_path / "out", "train") == [[1000, 1000, 2000, *[3000] * 8]]
    with pytest.raises(UsageError, match="the input"):
        export("loaders/gollem_v5", "raw", parts / "val.bin", data_dir=parts)
    with pytest.raises(UsageError, match="--tokenizer is for a loader of text"):
        export("loaders/gollem_v5", "raw", tmp_path / "x.bin", data_dir=parts, tokenizer="any")


def test_remote_data_exports_to_the_same_bytes_as_local(data, tmp_path, hub):
    for name, path in ("local", data), ("remote", hub.serve(data)):
        export(path, "megatron", tmp_path / name / "x", shuffle=True)
    assert tree(tmp_path / "remote") == tree(tmp_path / "local")


def test_features_are_never_parted_from_their_targets(tmp_path):
    binpack.write(tmp_path / "in/a.binpack", *binpack.random_records(20, 30))
    tokenmill.build("loaders/binpack", tmp_path / "built", data_dir=tmp_path / "in")
    with pytest.raises(UsageError, match="no place for targets"):
        export(tmp_path / "built", "megatron", tmp_path / "x")
    with pytest.raises(UsageError, match="no place for targets"):
        tokenmill.merge(tmp_path / "built", tmp_path / "x.bin")


@pytest.mark.parametrize("format", ["nanogpt", "llmc"])
@pytest.mark.parametrize("split", [None, "val", "validation"])
def test_a_validation_file_is_exported_as_validation_beside_the_training_data(
    tmp_path, format, split
):
    train, held_out = list(range(1000, 1100)), list(range(2000, 2050))
    export(write_raw(tmp_path / "train.bin", train), format, tmp_path / "out", in_order=True)
    export(
        write_raw(tmp_path / "val.bin", held_out),
        format,
        tmp_path / "out",
        split=split,
        in_order=True,
    )
    assert tokenmill.open_tokens(tmp_path / "out")[:].tolist() == train
    assert tokenmill.open_tokens(tmp_path / "out", "validation")[:].tolist() == held_out


def test_an_open_view_is_training_data_unless_it_is_called_validation(tmp_path):
    view = ArrayTokens(np.arange(1000, 1100, dtype="<u2"))
    assert list(export(view, "nanogpt", tmp_path).splits) == ["train"]
    assert list(export(view, "nanogpt", tmp_path, split="val").splits) == ["validation"]
