import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support import builds, token_files
from tests.support.builds import stored
from tests.support.kills import published
from tokenmill import DataError, TokenmillError, UsageError

DOCS = [list(map(int, ids)) for ids in token_files.documents(40)]
HELD = [list(map(int, ids)) for ids in token_files.documents(30, seed=1)]


def write(kind, path, docs=DOCS):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = getattr(token_files, f"write_{kind}")
    return writer(path.with_suffix(""), [np.array(ids) for ids in docs])


@pytest.mark.parametrize(
    ("kind", "name", "given"),
    [
        ("megatron", "web.bin", "web.bin"),
        ("megatron", "web.bin", "web.idx"),
        ("megatron", "web.bin", "web"),
        ("megatron", "web.bin", "*"),
        ("megatron", "web.bin", ""),
        ("raw", "web.bin", "*.bin"),
        ("llmc", "web.bin", "web.bin"),
        ("npy", "web.npy", ""),
        ("datatrove", "web.ds", ""),
        ("dolma", "web.npy", ""),
    ],
)
def test_token_files_are_copied_as_ids_however_they_are_named(tmp_path, kind, name, given):
    write(kind, tmp_path / "in" / name)
    out = tokenmill.build(tmp_path / "in" / given, tmp_path / "out", eos_id=token_files.EOS)
    assert stored(out) == DOCS


def test_the_names_that_a_shell_expands_keep_their_splits(tmp_path):
    write("megatron", tmp_path / "in" / "web_train.bin")
    write("megatron", tmp_path / "in" / "web_val.bin", HELD)
    out = tokenmill.build(sorted((tmp_path / "in").iterdir()), tmp_path / "out")
    assert (stored(out), stored(out, "validation")) == (DOCS, HELD)
    assert "own validation data is stored apart" in str(out)
    alone = tokenmill.build(tmp_path / "in" / "web_val.bin", tmp_path / "alone")
    assert list(alone.tokens) == ["validation"]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_columns_of_ids_are_split_as_token_files_are(tmp_path, suffix):
    (folder := tmp_path / "in").mkdir()
    for name, docs in {"web_train": DOCS, "web_val": HELD, "web_test": DOCS[:2]}.items():
        path, rows = folder / f"{name}.{suffix}", [{"tokens": ids} for ids in docs]
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    out = tokenmill.build(folder, tmp_path / "out")
    assert [stored(out, s) for s in ("train", "validation", "test")] == [DOCS[2:], HELD, DOCS[:2]]


def test_token_files_can_be_named_as_sources(tmp_path):
    source = {
        "a": write("megatron", tmp_path / "a.bin"),
        "b": write("megatron", tmp_path / "b.bin", HELD),
    }
    out = tokenmill.build(None, tmp_path / "out", source=source, weight={"a": 3, "b": 1})
    assert (stored(out, source="a"), stored(out, source="b")) == (DOCS, HELD)


def test_a_built_dataset_is_copied_with_its_splits_and_tokenizer(build, tmp_path):
    first = build("first")
    again = build("again", first, tokenizer=None, shard_tokens="1M")
    for split in ("train", "validation"):
        assert stored(again, split) == stored(first, split)
    assert published(again)["tokenizer.json"] == published(first)["tokenizer.json"]
    with pytest.raises(UsageError, match="lies in the output folder"):
        build("first", first, overwrite=True)


def test_ids_of_two_tokenizers_are_not_mixed(build, tmp_path):
    other = builds.train(tmp_path / "other", vocab_size=300)
    source = {"a": build("a"), "b": build("b", tokenizer=other)}
    with pytest.raises(UsageError, match="different tokenizers"):
        build("both", None, source=source, tokenizer=None)


def test_ids_with_no_index_are_cut_at_the_tokenizers_eos(build, tok, docs, tmp_path, caplog):
    ids = builds.encode(tok, docs)
    raw = write("raw", tmp_path / "raw.bin", ids)
    assert stored(build(inputs=raw, dtype="uint16")) == ids
    with pytest.raises(UsageError, match="--eos-id"):
        build("unsaid", raw, tokenizer=None, dtype="uint16")
    with pytest.raises(UsageError, match=r"id 9999.*--eos-id"):
        build("whole", raw, tokenizer=None, dtype="uint16", eos_id=9999)
    with pytest.raises(UsageError, match=r"--separator has no effect.*Leave it out"):
        build("cut", raw, dtype="uint16", separator="x")


def test_text_is_still_text_when_it_is_called_bin_or_lies_beside_ids(build, tok, tmp_path):
    text = "The mill grinds slowly, and the river turns its wheel. " * 9
    write("megatron", tmp_path / "both" / "train.bin")
    for path in (tmp_path / "notes.bin", tmp_path / "both" / "input.txt"):
        path.write_text(text)
    for name in ("notes.bin", "both"):
        assert stored(build(f"{name}-out", tmp_path / name, val_ratio=0)) == builds.encode(
            tok, [text]
        )


def test_ids_beside_text_or_cut_short_are_refused(build, corpus, tmp_path):
    ids = write("megatron", tmp_path / "ids" / "web.bin")
    with pytest.raises(TokenmillError, match="token ids") as refusal:
        build(inputs=[corpus, ids])
    assert "--encoding" not in str(refusal.value)
    ids.write_bytes(ids.read_bytes()[:-2])
    with pytest.raises(DataError, match=r"web\.bin"):
        build(inputs=ids.parent)
    with pytest.raises(UsageError, match="missing matches no file"):
        build(inputs=[corpus, tmp_path / "missing"])
    with pytest.raises(UsageError, match="--eos-id"):
        build(eos_id=0)


def test_an_edit_between_the_samples_of_a_token_file_is_seen_and_a_touch_is_not(tmp_path):
    ids = np.tile(np.arange(1000, dtype="<u2"), 2000)
    ids.tofile(path := tmp_path / "web.bin")

    def run(**options):
        return tokenmill.build(path, tmp_path / "out", dtype="uint16", eos_id=999, **options)

    run()
    path.touch()
    assert "is up to date" in str(run())
    ids[20_001] = 7
    ids.tofile(path)
    with pytest.raises(UsageError, match=r"has changed.*--overwrite"):
        run()
    assert tokenmill.open_tokens(run(overwrite=True))[20_001] == 7


@pytest.mark.parametrize("given", ["train", "train/default", "train/**"])
def test_a_part_of_a_dataset_with_kept_columns_is_copied_as_ids(tmp_path, tok, given):
    (tmp_path / "a.jsonl").write_text('{"text": "A page.", "url": "a.org"}\n')
    built = tokenmill.build(tmp_path / "a.jsonl", tmp_path / "data", tok, keep="url", val_ratio=0)
    copy = tokenmill.open_tokens(tokenmill.build(tmp_path / "data" / given, tmp_path / "copy"))
    assert copy[:].tolist() == tokenmill.open_tokens(built)[:].tolist()
    assert copy.columns(0)["url"] == "a.org"
