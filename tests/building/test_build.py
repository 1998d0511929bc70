import gzip
import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import tokenmill
from tests.support import builds
from tests.support.builds import reference, stored
from tests.support.kills import published
from tokenmill import DataError, TokenmillError, UsageError


def manifest(out):
    return json.loads((out / "manifest.json").read_text())


def test_shards_hold_what_tokenizers_gives_with_one_eos_a_document(build, tok, docs):
    out, expected = build(), reference(tok, docs, 0.1)
    assert len(expected["validation"]) > 10
    for split, documents in expected.items():
        assert stored(out, split) == documents
        tokens = tokenmill.open_tokens(out, split)
        assert [tokens.document(i).tolist() for i in range(tokens.num_documents)] == documents
    assert (tokens.dtype, tokens.vocab_size, tokens.eos_id) == (np.uint16, 320, 0)


def test_every_container_gives_the_same_documents(build, corpus, docs, tok):
    corpus.with_suffix(".jsonl.gz").write_bytes(gzip.compress(corpus.read_bytes()))
    corpus.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(corpus.read_bytes()))
    pq.write_table(pa.table({"text": docs}), corpus.with_suffix(".parquet"), row_group_size=17)
    for suffix in (".jsonl.gz", ".jsonl.zst", ".parquet"):
        out = build(suffix, corpus.with_suffix(suffix))
        assert stored(out) == reference(tok, docs, 0.1)["train"]


def test_the_manifest_counts_what_is_stored_and_names_nothing_local(build, docs, tmp_path):
    out = build()
    sources = [of["default"] for of in manifest(out)["splits"].values()]
    shards = [shard for source in sources for shard in source["shards"]]
    assert sum(s["text_bytes"] for s in shards) == sum(len(d.encode()) for d in docs)
    assert sum(s["documents"] for s in shards) == len(docs)
    lengths = [len(d).bit_length() for d in stored(out)]
    assert sources[0]["lengths"] == np.bincount(lengths).tolist()
    assert [file["name"] for file in manifest(out)["inputs"][0]["files"]] == ["corpus.jsonl"]
    assert not any(tmp_path.parent.name.encode() in data for data in published(out).values())


def test_only_a_longer_document_exceeds_the_shard_size(build, docs, tok):
    out = build(shard_tokens=100, val_ratio=0)
    shards = manifest(out)["splits"]["train"]["default"]["shards"]
    assert {s["documents"] for s in shards if s["tokens"] > 100} == {1}
    assert max(s["documents"] for s in shards) > 1
    assert stored(out) == builds.encode(tok, docs)
    assert not (out / "validation").exists()


def test_a_shard_larger_than_a_checksum_block_verifies(tmp_path):
    rows = np.random.default_rng(0).integers(1, 60_000, (900, 777))
    pq.write_table(pa.table({"tokens": list(rows)}), tmp_path / "ids.parquet")
    tokenmill.build(tmp_path / "ids.parquet", tmp_path / "out", tokens=600_000)
    tokenmill.verify(tmp_path / "out")
    assert stored(tmp_path / "out") == rows[:773].tolist()


@pytest.mark.parametrize("options", [{}, {"tokens": 20_000}])
def test_any_number_of_workers_writes_the_same_bytes(build, options):
    assert published(build("three", workers=3, **options)) == published(build(**options))


def test_workers_need_no_main_guard_and_keep_special_tokens_as_text(tmp_path, tok):
    docs = [f"{n} {builds.EOS} spelled out" for n in range(4)]
    for name in "ab":
        builds.write_jsonl(tmp_path / f"{name}.jsonl", docs)
    (tmp_path / "script.py").write_text(
        "import tokenmill\nprint('top')\n"
        f"tokenmill.build(None, 'out', {str(tok)!r}, workers=2, val_ratio=0,"
        " source={'a': 'a.jsonl', 'b': 'b.jsonl'})"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path) == b"top\n"
    assert stored(tmp_path / "out") == builds.encode(tok, docs) * 2
    assert all(ids.count(0) == 1 for ids in stored(tmp_path / "out"))


def test_the_command_in_the_manifest_rebuilds_the_same_bytes(cli, tmp_path, tok, docs):
    builds.write_jsonl(tmp_path / "my data.jsonl", docs, key="body")
    (tmp_path / tok.name).symlink_to(tok)
    flags = ["--text-field", "body", "--tokens", "5k", "--dtype", "uint32", "--in-order"]
    done = cli(
        "build", tmp_path / "my data.jsonl", "--out", tmp_path / "a", "--tokenizer", tok, *flags
    )
    assert "gigatoken" in done.stdout
    command = manifest(tmp_path / "a")["command"]
    cli(*command[1:], "--out", "b", cwd=tmp_path)
    assert published(tmp_path / "a") == published(tmp_path / "b")
    assert shlex.join(command[:3]) in (tmp_path / "a" / "README.md").read_text()


def test_the_summary_counts_what_was_dropped_and_passed_over(tmp_path, tok, caplog):
    builds.write_jsonl(tmp_path / "in" / "a.jsonl", ["one", "", None, "", "\ud800"])
    (tmp_path / "in" / "README.md").write_text("About")
    for _ in range(2):  # the second time, the output lies among the inputs
        summary = str(tokenmill.build(tmp_path / "in", tmp_path / "in" / "out", tok))
        for words in ("2 empty", "1 rows with null", "1 lone surrogates", "README.md"):
            assert words in summary
    assert "up to date" in summary
    assert "validation split of default is empty" in caplog.text


def test_skipped_damage_is_recorded_and_a_stopped_build_may_take_that_advice(build, corpus):
    corpus.write_text(corpus.read_text() + "{broken\n" + json.dumps({"text": "last"}))
    with pytest.raises(DataError, match=r"corpus.jsonl.*301"):
        build()
    out = build(on_error="skip")
    (loss,) = manifest(out)["losses"]
    line, byte = map(int, re.match(r"corpus.jsonl, line (\d+) .*? byte (\d+)", loss).groups())
    assert corpus.read_bytes()[byte:].splitlines()[line - 1] == b"{broken"
    assert published(out) == published(build("fresh", on_error="skip"))


def test_bos_starts_every_document(build, tok, docs, tmp_path):
    (tmp_path / "bos").mkdir()
    (tmp_path / "bos" / "tokenizer.json").write_bytes((tok / "tokenizer.json").read_bytes())
    config = {"bos_token": builds.EOS, "eos_token": builds.EOS}
    (tmp_path / "bos" / "tokenizer_config.json").write_text(json.dumps(config))
    out = build(tokenizer=tmp_path / "bos", bos=True, val_ratio=0)
    assert stored(out) == [[0, *ids] for ids in builds.encode(tok, docs)]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"inputs": "absent.jsonl"}, TokenmillError, "absent.jsonl"),
        ({"inputs": []}, UsageError, "nothing to build"),
        ({"inputs": 7}, UsageError, "not int"),
        ({"tokenizer": None}, UsageError, "--tokenizer"),
        ({"tokenizer": "./no/such/tokenizer"}, TokenmillError, "no/such/tokenizer"),
        ({"val_ratio": -0.1}, UsageError, "--val-ratio"),
        ({"val_ratio": float("nan")}, UsageError, "--val-ratio"),
        ({"tokens": "lots"}, UsageError, "--tokens"),
        ({"shard_tokens": 0}, UsageError, "--shard-tokens"),
        ({"workers": 0}, UsageError, "--workers"),
        ({"dtype": "int8"}, UsageError, "--dtype"),
        ({"on_error": "ignore"}, UsageError, "--on-error"),
        ({"weight": {"web": 1}}, UsageError, "web"),
        ({"part": "2/2"}, UsageError, "--part"),
        ({"part": "0/2", "tokens": 5}, UsageError, "--tokens"),
        ({"text_field": "body"}, DataError, "--text-field"),
    ],
)
def test_a_bad_option_leaves_the_output_as_it_was(build, tmp_path, options, error, words):
    before = published(build())
    for name in ("out", "new"):
        with pytest.raises(error, match=words):
            build(name, overwrite=True, **options)
    assert published(tmp_path / "out") == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("content", ["", '{"text": ""}\n'])
def test_empty_input_leaves_the_output_as_it_was(build, tmp_path, content):
    before = published(build())
    (tmp_path / "empty.jsonl").write_text(content)
    with pytest.raises(TokenmillError, match=r"empty\.jsonl"):
        build(inputs=tmp_path / "empty.jsonl", overwrite=True)
    assert published(tmp_path / "out") == before


def test_the_exit_status_tells_bad_data_from_wrong_usage(cli, tmp_path, tok):
    (tmp_path / "bad.jsonl").write_text("{oops\n")
    command = ["build", tmp_path / "bad.jsonl", "--out", tmp_path / "out", "--tokenizer", tok]
    assert "bad.jsonl" in cli(*command, status=1).stderr
    assert "NAME=VALUE" in cli(*command, "--weight", "3", status=2).stderr
