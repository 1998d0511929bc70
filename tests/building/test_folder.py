"""Whose files are whose, and the states in which a rerun can find its folder."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import builds
from tests.support.kills import published
from tokenmill import DataError, StorageError, UsageError, storage


def stop_at(monkeypatch, step, ending):
    """Fail `storage.<step>` once, on a file whose name has this ending."""
    real = getattr(storage, step)

    def fail(location, *rest, **options):
        if str(location).endswith(ending):
            monkeypatch.setattr(storage, step, real)
            raise StorageError("stopped")
        return real(location, *rest, **options)

    monkeypatch.setattr(storage, step, fail)
    return pytest.raises(StorageError, match="stopped")


@pytest.mark.parametrize("then", [{"tokens": 6000}, {"overwrite": True}])
def test_a_copy_of_a_split_beside_it_is_not_deleted(build, then):
    out = build(tokens=3000)
    shutil.copytree(out / "train", out / "train.bak")
    copy = published(out / "train.bak")
    build(**{"tokens": 3000} | then)
    assert copy
    assert published(out / "train.bak") == copy


def test_every_edit_of_the_card_or_tokenizer_is_kept(build, monkeypatch):
    out = build(tokens=2000)
    (out / "README.md").write_text("first")
    (out / "tokenizer_config.json").write_text("{}")
    build(tokens=3000)
    with stop_at(monkeypatch, "write_bytes", ".sum"):
        build(tokens=4000)
    (out / "README.md").write_text("second")
    kept = {"README.old.md": b"first", "README.old2.md": b"second"}
    kept["tokenizer_config.old.json"] = b"{}"
    assert published(build(tokens=4000)) == published(build("fresh", tokens=4000)) | kept


def test_a_card_written_just_before_a_kill_is_not_taken_for_an_edit(build, monkeypatch):
    with stop_at(monkeypatch, "atomic_write", "manifest.json"):
        build(tokens=2000)
    assert published(build(tokens=3000)) == published(build("fresh", tokens=3000))


def test_a_tokenizer_put_beside_copied_ids_outlives_an_overwrite(build, tmp_path):
    pq.write_table(pa.table({"tokens": [[1, 2]]}), ids := tmp_path / "ids.parquet")
    (build(inputs=ids, tokenizer=None) / "tokenizer.json").write_text("mine")
    assert published(build(inputs=ids, tokenizer=None, overwrite=True))["tokenizer.json"] == b"mine"


@pytest.mark.parametrize(
    ("step", "ending"),
    [("remove", "manifest.json"), ("move", "README.md"), ("move", ".sum"), ("remove", "swap")],
)
def test_a_swap_is_finished_when_the_tokenizer_is_the_outputs_own(build, monkeypatch, step, ending):
    out = build(tokens=2000)
    options = {"tokenizer": out, "tokens": 3000}
    fresh = published(build("fresh", **options))
    with stop_at(monkeypatch, step, ending):
        build(overwrite=True, **options)
    assert published(build(overwrite=True, **options)) == fresh


def test_an_extension_resumes_when_the_tokenizer_is_the_outputs_own(build, monkeypatch):
    out = build(tokens=2000)
    fresh = published(build("fresh", tokenizer=out, tokens=6000))
    with stop_at(monkeypatch, "write_bytes", ".sum"):
        build(tokenizer=out, tokens=6000)
    assert published(build(tokenizer=out, tokens=6000)) == fresh


def test_an_extension_that_meets_damage_can_be_given_up(build, corpus):
    corpus.write_bytes(corpus.read_bytes() + b"{broken\n")
    before = published(build(tokens=3000, in_order=True))
    with pytest.raises(DataError, match=r"corpus\.jsonl"):
        build(tokens=10**6, in_order=True)
    with pytest.raises(UsageError, match="--tokens was 1000000"):
        build(tokens=2000, in_order=True)
    assert published(build(tokens=3000, in_order=True)) == before


@pytest.mark.parametrize("damage", ["missing", "edited"])
def test_an_unfinished_build_with_no_sound_plan_can_be_overwritten(build, monkeypatch, damage):
    with stop_at(monkeypatch, "atomic_write", "README.md"):
        build(tokens=3000)
    out = build("fresh", tokens=2000).with_name("out")
    plan = out / ".tokenmill" / "plan.json"
    plan.write_bytes(plan.read_bytes().replace(b'"files": [[["', b'"files": [[["e'))
    if damage == "missing":
        plan.unlink()
    with pytest.raises(UsageError, match=r"gone or damaged.*--overwrite"):
        build(tokens=3000)
    assert published(build(tokens=2000, overwrite=True)) == published(out.with_name("fresh"))


def test_a_damaged_manifest_or_work_record_is_mended_by_a_rerun(build):
    whole = published(out := build(tokens=6000))
    for path in (out / "manifest.json", next(out.glob(".tokenmill/units/*/*/*.json"))):
        path.write_bytes(path.read_bytes()[:100])
    assert published(build(tokens=6000)) == whole


def test_the_last_run_is_refused_while_a_part_is_still_running(build, tmp_path):
    part = tmp_path / "out" / ".tokenmill" / "part-1-of-2"
    with storage.lock(part), pytest.raises(UsageError, match=r"Another.*part-1-of-2"):
        build()


def test_files_of_one_name_in_two_folders_are_told_apart(build, tmp_path):
    for name in "abc":
        builds.write_jsonl(tmp_path / name / "part.jsonl", [name * 9])
    out = build(inputs=[tmp_path / "a", tmp_path / "b"])
    (entry,) = json.loads((out / "manifest.json").read_text())["inputs"]
    assert [file["name"] for file in entry["files"]] == ["a/part.jsonl", "b/part.jsonl"]
    with pytest.raises(UsageError, match=r"c/part\.jsonl is new"):
        build(inputs=[tmp_path / name for name in "abc"])


def test_the_recorded_command_keeps_a_globs_pattern(build, tmp_path):
    manifest = json.loads(
        (build(inputs=tmp_path / "i*" / "corpus.jsonl") / "manifest.json").read_text()
    )
    assert manifest["command"][2] == "i*/corpus.jsonl"
